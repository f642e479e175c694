#include "engine/save.h"

#include <fcntl.h>
#include <unistd.h>

#include "engine/store/checkpoint.h"
#include "engine/store/replace.h"
#include "engine/store/safetensors.h"

#define PIECE_BYTES CD_MIB

typedef struct {
    bool optimizer, durable;
    cd_replacement replacement;
    cd_tensors file;
    int next; // the tensor that is being written
} destination;

typedef struct {
    cd_pool pool;
    int count;
    destination destinations[CD_SAVE_TARGETS];
    float *stored;
} writer;

static bool takes(bool optimizer, const cd_state *state) {
    return state->role != CD_STATE_CONSTANT && (optimizer || state->role != CD_STATE_OPTIMIZER);
}

int64_t cd_save_bytes(const cd_graph *graph, bool checkpoint) {
    int64_t bytes = 0;
    for (int i = 0; i < cd_graph_state_count(graph); i++)
        if (takes(checkpoint, cd_graph_state_at(graph, i)))
            bytes += cd_shape_volume(&cd_graph_state_at(graph, i)->shape) * (int64_t)sizeof(float);
    return bytes;
}

static void list_states(const cd_graph *graph, bool optimizer, cd_tensors *file) {
    for (int i = 0; i < cd_graph_state_count(graph); i++) {
        const cd_state *state = cd_graph_state_at(graph, i);
        if (!takes(optimizer, state))
            continue;
        cd_entry *tensor = CD_PUSH(&file->pool, file->tensors, file->count);
        *tensor = (cd_entry){.name = state->name,
                             .rank = state->stored_rank,
                             .optimizer = state->role == CD_STATE_OPTIMIZER};
        memcpy(tensor->dims, state->stored, (size_t)state->stored_rank * sizeof(int64_t));
    }
}

// PyTorch's strict loading wants a count of batches beside each batch norm's statistics.
static void list_counters(cd_tensors *file) {
    static const char suffix[] = "running_var";
    for (int i = 0, states = file->count; i < states; i++) {
        const char *name = file->tensors[i].name;
        int stem = (int)strlen(name) - (int)strlen(suffix);
        if (stem >= 0 && strcmp(name + stem, suffix) == 0)
            *CD_PUSH(&file->pool, file->tensors, file->count) = (cd_entry){
                .name = cd_pool_printf(&file->pool, "%.*snum_batches_tracked", stem, name),
                .type = CD_STORED_I64};
    }
}

static cd_status begin(writer *out, const cd_graph *graph, const cd_save_target *target,
                       destination *to) {
    cd_tensors *file = &to->file;
    CD_TRY(cd_replacement_begin(&out->pool, target->path, &to->replacement));
    *file = (cd_tensors){.path = target->path,
                         .descriptor = fileno(to->replacement.file),
                         .record = json_incref(target->record)};
    list_states(graph, to->optimizer, file);
    if (target->checkpoint)
        return cd_checkpoint_begin(file, to->replacement.temporary);
    int states = file->count;
    list_counters(file);
    CD_TRY(cd_safetensors_begin(file));
    int64_t step = json_integer_value(json_object_get(target->record, "step"));
    for (int i = states; i < file->count; i++)
        CD_TRY(cd_tensors_append(file, &file->tensors[i], &step, sizeof step));
    return CD_OK;
}

static cd_status take_piece(void *context, const cd_state *state, const cd_view *piece) {
    writer *out = context;
    int64_t bytes = cd_box_volume(&piece->box) * (int64_t)sizeof(float);
    CD_REQUIRE(bytes <= PIECE_BYTES);
    if (!cd_piece_is_finite(piece))
        return CD_FAIL(CD_FAILED,
                       "%s is no longer finite, so nothing was saved: the training has diverged; "
                       "lower train.lr, or set train.clip_norm",
                       state->name);
    cd_piece_to_stored_order(piece, out->stored);
    for (destination *to = out->destinations; to < out->destinations + out->count; to++) {
        if (!takes(to->optimizer, state))
            continue;
        cd_entry *tensor = &to->file.tensors[to->next];
        int64_t offset = tensor->offset + tensor->appended_bytes;
        CD_TRY(cd_tensors_append(&to->file, tensor, out->stored, bytes));
        to->next += tensor->appended_bytes == cd_entry_bytes(tensor);
        // The disk works while the next piece is gathered, and the final sync has less left to do.
        if (to->durable && bytes >= PIECE_BYTES / 4)
            sync_file_range(to->file.descriptor, offset, bytes, SYNC_FILE_RANGE_WRITE);
    }
    return CD_OK;
}

static cd_status write_all(const cd_setup *setup, const cd_stage *stage,
                           const cd_save_target *targets, writer *out) {
    const cd_graph *graph = stage->steps[0].graph;
    bool optimizer = false, writes = setup->world->rank == 0;
    cd_status status = CD_OK;
    for (int i = 0; i < out->count; i++) {
        optimizer |= out->destinations[i].optimizer;
        if (writes && status == CD_OK)
            status = begin(out, graph, &targets[i], &out->destinations[i]);
    }
    CD_TRY(cd_setup_agree(setup, status));
    out->stored = writes ? cd_pool_allocate(&out->pool, PIECE_BYTES, 1) : NULL;
    for (int state = 0; state < cd_graph_state_count(graph); state++)
        if (takes(optimizer, cd_graph_state_at(graph, state)))
            CD_TRY(cd_session_save(stage->session, state, take_piece, out));
    return CD_OK;
}

static cd_status end(destination *to, const char *kept, cd_status status) {
    to->file.descriptor = -1; // the replacement's
    cd_tensors_close(&to->file);
    return cd_replacement_end(&to->replacement, kept, status);
}

cd_status cd_save(const cd_setup *setup, const cd_stage *stage, const cd_save_target *targets,
                  int count) {
    writer out = {.count = count};
    for (int i = 0; i < count; i++)
        out.destinations[i] = (destination){.optimizer = targets[i].checkpoint, .durable = true};
    cd_status status = write_all(setup, stage, targets, &out);
    for (int i = 0; i < count; i++) {
        if (status == CD_OK && targets[i].checkpoint && setup->world->rank == 0)
            status = cd_checkpoint_end(&out.destinations[i].file);
        status = end(&out.destinations[i], targets[i].kept, status);
    }
    cd_pool_free(&out.pool);
    return cd_setup_agree(setup, status);
}

cd_status cd_save_parked(const cd_setup *setup, const cd_stage *stage, const char *path,
                         cd_weights *parked) {
    *parked = (cd_weights){
        .network = &setup->network, .seed = setup->job->seed, .trained = true, .optimizer = true};
    writer out = {.count = 1, .destinations = {{.optimizer = true}}};
    destination *to = &out.destinations[0];
    cd_status status = write_all(setup, stage, &(cd_save_target){.path = path}, &out);
    // Other nodes see what is on the server.
    if (status == CD_OK && to->replacement.file && setup->world->node_ranks < setup->world->ranks &&
        fdatasync(to->file.descriptor) != 0)
        status = CD_FAIL(CD_FAILED, "cannot write %s", to->replacement.temporary);
    status = cd_setup_agree(setup, status);
    if (status == CD_OK) {
        const char *temporary = cd_pool_printf(&out.pool, "%s" CD_PARTIAL_SUFFIX, path);
        status = cd_setup_agree(setup, cd_tensors_open(temporary, &parked->file));
    }
    for (int i = 0; i < parked->file.count; i++)
        parked->file.tensors[i].optimizer = true; // so that a graph may leave any of them unused
    end(to, NULL, CD_FAILED);                     // it never gets its name
    cd_pool_free(&out.pool);
    return status;
}
