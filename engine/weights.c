#include "engine/weights.h"

#include <stdio.h>

#include "model/state.h"

enum { LISTED_NAMES = 4, DIMS_BYTES = 24 * CD_ENTRY_RANK };

static bool starts_afresh(const cd_weights *weights, int layer) {
    return !weights->trained && layer < weights->network->layer_count &&
           weights->network->layers[layer].reinit;
}

static bool belongs_in_file(const cd_weights *weights, const cd_state *state) {
    return weights->file.path && !starts_afresh(weights, state->layer) &&
           (state->role == CD_STATE_PARAMETER || state->role == CD_STATE_BUFFER ||
            (state->role == CD_STATE_OPTIMIZER && weights->optimizer));
}

static const cd_entry *tensor_of(const cd_weights *weights, const cd_state *state) {
    return belongs_in_file(weights, state) ? cd_tensors_find(&weights->file, state->name) : NULL;
}

// ---- Checking.

static const char *show_dims(char text[DIMS_BYTES], const int64_t *dims, int rank) {
    int length = 0;
    text[0] = '\0';
    for (int axis = 0; axis < rank; axis++)
        length += snprintf(text + length, (size_t)(DIMS_BYTES - length), "%s%lld", axis ? ", " : "",
                           (long long)dims[axis]);
    return text;
}

static cd_status check_tensor(const cd_weights *weights, const cd_state *state,
                              const cd_entry *tensor) {
    if (tensor->type >= CD_STORED_I64)
        return CD_FAIL(CD_BAD_INPUT, "%s: %s is not stored as F32, F64, F16 or BF16",
                       weights->file.path, state->name);
    if (tensor->rank == state->stored_rank &&
        memcmp(tensor->dims, state->stored, (size_t)tensor->rank * sizeof(int64_t)) == 0)
        return CD_OK;
    char stored[DIMS_BYTES], wanted[DIMS_BYTES];
    return CD_FAIL(CD_BAD_INPUT, "%s: %s is [%s], and the network needs [%s] for this input%s",
                   weights->file.path, state->name, show_dims(stored, tensor->dims, tensor->rank),
                   show_dims(wanted, state->stored, state->stored_rank),
                   weights->trained ? "" : "; model.reinit lists layers to start afresh");
}

static bool may_go_unused(const cd_weights *weights, const cd_entry *tensor) {
    const char *dot = strrchr(tensor->name, '.');
    if (tensor->optimizer || strcmp(dot ? dot + 1 : tensor->name, "num_batches_tracked") == 0)
        return true;
    for (int i = 0; i < weights->network->layer_count; i++) {
        const char *layer = weights->network->layers[i].name;
        if (starts_afresh(weights, i) && dot == tensor->name + strlen(layer) &&
            strncmp(tensor->name, layer, strlen(layer)) == 0)
            return true;
    }
    return false;
}

typedef struct {
    int count;
    const char *text;
} name_list;

static void list_name(cd_pool *pool, name_list *list, const char *opening, const char *name) {
    if (++list->count <= LISTED_NAMES + 1)
        list->text =
            cd_pool_printf(pool, "%s%s%.120s", list->text, list->count > 1 ? ", " : opening,
                           list->count > LISTED_NAMES ? "and more" : name);
}

static cd_status check_all(cd_pool *pool, const cd_weights *weights, const cd_graph *graph) {
    const cd_tensors *file = &weights->file;
    bool *used = CD_NEW(pool, bool, file->count);
    name_list missing = {.text = ""}, unused = {.text = ""};
    for (int i = 0; i < cd_graph_state_count(graph); i++) {
        const cd_state *state = cd_graph_state_at(graph, i);
        const cd_entry *tensor = cd_tensors_find(file, state->name);
        if (tensor)
            used[tensor - file->tensors] = true;
        if (!belongs_in_file(weights, state))
            continue;
        if (tensor)
            CD_TRY(check_tensor(weights, state, tensor));
        else if (state->role != CD_STATE_OPTIMIZER)
            list_name(pool, &missing, "; it lacks ", state->name);
    }
    for (int i = 0; i < file->count; i++)
        if (!used[i] && !may_go_unused(weights, &file->tensors[i]))
            list_name(pool, &unused, "; the network has no ", file->tensors[i].name);
    if (missing.count + unused.count > 0)
        return CD_FAIL(CD_BAD_INPUT, "%s does not match the network%s%s", file->path, missing.text,
                       unused.text);
    return CD_OK;
}

cd_status cd_weights_check(const cd_weights *weights, const cd_graph *graph) {
    cd_pool pool = {0};
    cd_status status = check_all(&pool, weights, graph);
    cd_pool_free(&pool);
    return status;
}

const cd_state *cd_weights_find_random(const cd_weights *weights, const cd_graph *graph) {
    for (int i = 0; i < cd_graph_state_count(graph); i++) {
        const cd_state *state = cd_graph_state_at(graph, i);
        if (state->role == CD_STATE_PARAMETER && !state->pretrained && !tensor_of(weights, state))
            return state;
    }
    return NULL;
}

int64_t cd_weights_channels(const cd_weights *weights) {
    const cd_network *network = weights->network;
    if (network->layer_count == 0 || starts_afresh(weights, 0))
        return 0;
    const cd_layer *first = &network->layers[0];
    char name[256];
    snprintf(name, sizeof name, "%s.weight", first->name);
    const cd_entry *tensor = cd_tensors_find(&weights->file, name);
    if (tensor && tensor->rank > 2 && strcmp(first->type->name, "conv") == 0 && !first->imported)
        return cd_min(tensor->dims[1], INT32_MAX) * (int64_t)cd_layer_number(first, "groups");
    const json_t *input = json_object_get(weights->file.record, "input");
    return weights->trained ? json_integer_value(json_array_get(input, 0)) : 0;
}

// ---- Reading.

bool cd_piece_is_finite(const cd_view *piece) {
    const float *values = piece->data;
    int64_t count = cd_box_volume(&piece->box);
    int faults = 0;
    for (int64_t i = 0; i < count; i++)
        faults |= values[i] * 0 != 0;
    return !faults;
}

void cd_piece_to_stored_order(const cd_view *piece, float *stored) {
    enum { BLOCK = 16 };
    int64_t channels = cd_box_extent(&piece->box, CD_C), row = piece->stride[CD_N];
    int64_t pixels = channels ? row / channels : 0;
    const float *values = piece->data;
    if (pixels == 1 || channels == 1) {
        memcpy(stored, values, (size_t)cd_box_volume(&piece->box) * sizeof *stored);
        return;
    }
    for (int64_t n = 0; n < cd_box_extent(&piece->box, CD_N); n++, values += row, stored += row)
        for (int64_t block = 0; block < pixels; block += BLOCK)
            for (int64_t channel = 0; channel < channels; channel++)
                for (int64_t pixel = block; pixel < cd_min(block + BLOCK, pixels); pixel++)
                    stored[channel * pixels + pixel] = values[pixel * channels + channel];
}

typedef struct {
    const cd_tensors *file;
    const cd_entry *tensor;
} stored_tensor;

static cd_status read_stored(const void *context, int64_t first, int64_t count, float *values) {
    const stored_tensor *stored = context;
    return cd_tensors_read(stored->file, stored->tensor, first, count, values);
}

cd_status cd_weights_fill(const cd_weights *weights, const cd_state *state, const cd_view *piece) {
    stored_tensor stored = {&weights->file, tensor_of(weights, state)};
    if (!stored.tensor && state->initialize)
        return state->initialize(state, weights->seed, piece);
    if (!stored.tensor) {
        memset(piece->data, 0, (size_t)cd_box_volume(&piece->box) * sizeof(float));
        return CD_OK;
    }
    CD_TRY(cd_state_gather(&state->shape, piece, read_stored, &stored));
    if (!cd_piece_is_finite(piece))
        return CD_FAIL(CD_BAD_INPUT, "%s: %s holds a value that is not finite", weights->file.path,
                       state->name);
    return CD_OK;
}

cd_status cd_weights_read(const cd_weights *weights, const cd_state *state, int64_t first,
                          int64_t count, float *values) {
    cd_box box = cd_box_whole(state->shape.extent);
    int64_t row = cd_box_volume(&box) / box.end[CD_N], channels = box.end[CD_C];
    int64_t pixels = row / channels;
    cd_status status = CD_OK;
    while (count > 0 && status == CD_OK) {
        // The whole channels of one filter that hold the next elements.
        int64_t skipped = first % pixels, run = cd_min(count, row - first % row);
        box.begin[CD_N] = first / row;
        box.end[CD_N] = box.begin[CD_N] + 1;
        box.begin[CD_C] = first % row / pixels;
        box.end[CD_C] = box.begin[CD_C] + cd_ceil_divide(skipped + run, pixels);
        cd_pool pool = {0};
        cd_view piece = cd_view_packed(CD_NEW(&pool, float, cd_box_volume(&box)), CD_F32, &box);
        float *stored = CD_NEW(&pool, float, cd_box_volume(&box));
        status = cd_weights_fill(weights, state, &piece);
        cd_piece_to_stored_order(&piece, stored);
        values = mempcpy(values, stored + skipped, (size_t)run * sizeof *stored);
        cd_pool_free(&pool);
        first += run;
        count -= run;
    }
    return status;
}

static cd_status fill_piece(void *context, const cd_state *state, const cd_view *piece) {
    return cd_weights_fill(context, state, piece);
}

cd_status cd_weights_load(const cd_weights *weights, const cd_graph *graph, cd_session *session) {
    for (int state = 0; state < cd_graph_state_count(graph); state++)
        CD_TRY(cd_session_load(session, state, fill_piece, (void *)weights));
    return CD_OK;
}
