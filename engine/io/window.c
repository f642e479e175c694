#include "engine/io/window.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/units.h"
#include "engine/io/axes.h"
#include "engine/io/file.h"

enum { PIECE_ELEMENTS = 128 * 1024 };
#define LEAST_WEIGHT 1e-3F

// The windows along one axis.
typedef struct {
    int64_t count, interval;
    int64_t padded, before;        // the input, where it is padded to one window
    int64_t result, result_before; // in the output's pixels; `result` is with that padding
    float *weights;                // across one window's output
} spacing;

// Windows go layer by layer along `axis`, the first on which there are several. Once a layer has
// run, what lies before the next one is final, so only a ring of planes is held.
struct cd_blender {
    cd_window_options options;
    cd_window_needs needs;
    spacing axes[CD_AXES];
    int axis;
    cd_box ring;
    int64_t piece_elements;

    cd_pool pool;
    float *sums; // or NULL, where they are in `file`
    int file;
    float *piece, *finished;
    double *shared;
    float least_weight;

    cd_sampler *sampler;
    int64_t sample;
    int64_t first;   // the window that is sample 0 of the current run
    int64_t cleared; // the planes before this have been set to zero
};

static int64_t start_of(const cd_blender *window, int axis, int64_t index) {
    const spacing *along = &window->axes[axis];
    return cd_min(index * along->interval, along->padded - window->options.input[axis]);
}

static int64_t scaled(const cd_blender *window, int axis, int64_t length) {
    return length * window->options.output[axis] / window->options.input[axis];
}

static cd_status space_out(cd_blender *window, int axis) {
    const cd_window_options *options = &window->options;
    spacing *along = &window->axes[axis];
    int64_t size = options->sample[axis];
    int64_t input = options->input[axis];
    int64_t output = options->output[axis];
    along->padded = cd_max(size, input);
    along->before = (along->padded - size) / 2;
    along->interval = cd_max((int64_t)((double)input * (1 - options->overlap)), 1);
    along->count = cd_ceil_divide(along->padded - input, along->interval) + 1;
    along->result = scaled(window, axis, along->padded);
    along->result_before = scaled(window, axis, along->before);
    window->needs.result[axis] = scaled(window, axis, size);
    if (size * output % input || along->before * output % input ||
        (along->count > 1 && along->interval * output % input))
        return CD_FAIL(CD_BAD_INPUT,
                       "predict.window: the network turns %" PRId64 " pixels into %" PRId64
                       ", so its results for a sample of %" PRId64 " do not lie on one grid; set "
                       "predict.window to the whole sample, or give the network `same` padding",
                       input, output, size);
    return CD_OK;
}

static cd_status lay_out(cd_blender *window) {
    const cd_window_options *options = &window->options;
    cd_window_needs *needs = &window->needs;
    int64_t channels = options->output[CD_C];
    *needs = (cd_window_needs){.result = {1, [CD_C] = channels}, .windows = 1};
    window->axis = CD_W;
    window->ring = cd_box_whole(needs->result);
    for (int axis = CD_W; axis >= CD_D; axis--) {
        CD_TRY(space_out(window, axis));
        needs->windows *= window->axes[axis].count;
        window->ring.end[axis] = window->axes[axis].result;
        window->axis = window->axes[axis].count > 1 ? axis : window->axis;
    }
    needs->layer_windows = needs->windows / window->axes[window->axis].count;
    if (!options->keep)
        window->ring.end[window->axis] = options->output[window->axis];

    window->piece_elements = cd_max(PIECE_ELEMENTS, channels);
    int64_t bytes = cd_box_volume(&window->ring) * (int64_t)sizeof(float);
    bool held = bytes <= options->memory_bytes || !options->scratch_folder;
    needs->resident_bytes =
        4 * window->piece_elements * (int64_t)sizeof(float) + (held ? bytes : 0);
    needs->scratch_bytes = held ? 0 : bytes;
    return CD_OK;
}

cd_status cd_window_foresee(const cd_window_options *options, cd_window_needs *needs) {
    cd_blender window = {.options = *options};
    CD_TRY(lay_out(&window));
    *needs = window.needs;
    return CD_OK;
}

// A Gaussian over the window's input, whose deviation is an eighth of it, taken at the nearest
// pixel.
static void weigh(cd_blender *window) {
    float least = 1;
    for (int axis = CD_D; axis < CD_C; axis++) {
        int64_t input = window->options.input[axis];
        int64_t output = window->options.output[axis];
        float *weights = window->axes[axis].weights = CD_NEW(&window->pool, float, output);
        for (int64_t i = 0; i < output; i++) {
            int64_t nearest = (2 * i + 1) * input / (2 * output);
            double deviations = ((double)nearest - (double)(input - 1) / 2) / ((double)input / 8);
            weights[i] = (float)exp(-deviations * deviations / 2);
        }
        least *= weights[0];
    }
    window->least_weight = fmaxf(least, LEAST_WEIGHT);
}

static cd_status take_room(cd_blender *window) {
    const char *folder = window->options.scratch_folder;
    int64_t bytes = window->needs.scratch_bytes;
    window->piece = CD_NEW(&window->pool, float, window->piece_elements);
    window->finished = CD_NEW(&window->pool, float, window->piece_elements);
    if (window->options.world->ranks > 1)
        window->shared = CD_NEW(&window->pool, double, window->piece_elements);
    if (bytes > cd_folder_free_bytes(folder ? folder : "."))
        return CD_FAIL(CD_NO_FIT,
                       "predict.window needs %s of disk for each rank, and %s has less; "
                       "set memory.scratch",
                       cd_bytes_text(bytes).text, folder);
    if (bytes)
        return cd_file_scratch(folder, &window->file);
    window->sums = malloc((size_t)cd_box_volume(&window->ring) * sizeof(float));
    return window->sums ? CD_OK : CD_FAIL(CD_NO_FIT, "no memory for the sums of predict.window");
}

cd_status cd_window_open(const cd_window_options *options, cd_blender **window) {
    *window = calloc(1, sizeof **window);
    CD_REQUIRE(*window);
    **window = (cd_blender){.options = *options, .file = -1};
    cd_status status = lay_out(*window);
    if (status == CD_OK) {
        weigh(*window);
        status = take_room(*window);
    }
    if (status != CD_OK) {
        cd_window_close(*window);
        *window = NULL;
    }
    return status;
}

void cd_window_close(cd_blender *window) {
    if (!window)
        return;
    cd_file_close(&window->file);
    cd_pool_free(&window->pool);
    free(window->sums);
    free(window);
}

// ---- The sums. Boxes are in the padded result, and have one sample, 0.

typedef cd_status (*piece_action)(cd_blender *window, const cd_view *sums, const void *context);

// Shows the sums of a box piece by piece, in place or through the buffer. A piece holds whole
// pixels.
static cd_status visit(cd_blender *window, cd_box box, bool load, bool store, piece_action act,
                       const void *context) {
    int axis = window->axis;
    int64_t planes = window->ring.end[axis];
    cd_region region = {window->file, "a scratch file", 0, window->ring};
    cd_view all = cd_view_packed(window->sums, CD_F32, &window->ring);
    for (int64_t end = box.end[axis]; box.begin[axis] < end; box.begin[axis] = box.end[axis]) {
        int64_t turn = box.begin[axis] / planes * planes;
        box.end[axis] = cd_min(end, turn + planes);
        cd_pieces pieces = cd_pieces_cut(&box, window->piece_elements);
        for (int64_t index = 0; index < pieces.count; index++) {
            cd_box piece = cd_pieces_at(&pieces, index);
            cd_box held = piece;
            held.begin[axis] -= turn;
            held.end[axis] -= turn;
            cd_view sums = window->sums ? cd_view_part(&all, &held)
                                        : cd_view_packed(window->piece, CD_F32, &held);
            sums.box = piece;
            if (!window->sums && load)
                CD_TRY(cd_region_move(&region, sizeof(float), &held, sums.data, false));
            CD_TRY(act(window, &sums, context));
            if (!window->sums && store)
                CD_TRY(cd_region_move(&region, sizeof(float), &held, sums.data, true));
        }
    }
    return CD_OK;
}

static cd_status copy_out(cd_blender *window, const cd_view *sums, const void *to) {
    (void)window;
    cd_view part = cd_view_part(to, &sums->box);
    cd_array_convert(NULL, sums->data, sums->stride, &part);
    return CD_OK;
}

static cd_status copy_in(cd_blender *window, const cd_view *sums, const void *from) {
    (void)window;
    cd_view part = cd_view_part(from, &sums->box);
    cd_array_convert(NULL, part.data, part.stride, sums);
    return CD_OK;
}

static cd_status clear_planes(cd_blender *window, int64_t end) {
    static const float zero = 0;
    cd_view zeros = {.data = (void *)&zero, .type = CD_F32, .box = window->ring};
    zeros.box.begin[window->axis] = window->cleared;
    zeros.box.end[window->axis] = window->cleared = end;
    return visit(window, zeros.box, false, true, copy_in, &zeros);
}

// ---- A run.

// Where a window of the current run starts in the padded input.
static void window_origin(const cd_blender *window, int64_t sample, int64_t origin[CD_AXES]) {
    int64_t index = window->first + sample;
    origin[CD_N] = origin[CD_C] = 0;
    for (int axis = CD_W; axis >= CD_D; axis--) {
        origin[axis] = start_of(window, axis, index % window->axes[axis].count);
        index /= window->axes[axis].count;
    }
}

// One sample of a view, moved by `shift`, as sample shift[CD_N].
static cd_view moved(const cd_view *view, int64_t sample, const int64_t shift[CD_AXES]) {
    cd_box box = view->box;
    box.begin[CD_N] = sample;
    box.end[CD_N] = sample + 1;
    cd_view part = cd_view_part(view, &box);
    for (int axis = 0; axis < CD_AXES; axis++) {
        part.box.begin[axis] += shift[axis] - (axis == CD_N ? sample : 0);
        part.box.end[axis] += shift[axis] - (axis == CD_N ? sample : 0);
    }
    return part;
}

cd_status cd_window_input(cd_blender *window, const cd_view *view) {
    for (int64_t sample = view->box.begin[CD_N]; sample < view->box.end[CD_N]; sample++) {
        int64_t shift[CD_AXES];
        window_origin(window, sample, shift);
        shift[CD_N] = window->sample;
        for (int axis = CD_D; axis < CD_C; axis++)
            shift[axis] -= window->axes[axis].before;
        cd_view part = moved(view, sample, shift);
        CD_TRY(cd_sampler_read(window->sampler, CD_SOURCE_INPUT, &part));
    }
    return CD_OK;
}

typedef struct {
    cd_view scores;
    int64_t origin[CD_AXES];
} placed_scores;

static float weight_at(const cd_blender *window, int64_t d, int64_t h, int64_t w) {
    float weight = window->axes[CD_D].weights[d] * window->axes[CD_H].weights[h] *
                   window->axes[CD_W].weights[w];
    return weight > window->least_weight ? weight : window->least_weight;
}

static cd_status add_scores(cd_blender *window, const cd_view *sums, const void *context) {
    const placed_scores *placed = context;
    const int64_t *origin = placed->origin;
    const cd_box *box = &sums->box;
    int64_t channels = cd_box_extent(box, CD_C);
    int64_t at[CD_AXES] = {[CD_W] = box->begin[CD_W], [CD_C] = box->begin[CD_C]};
    for (at[CD_D] = box->begin[CD_D]; at[CD_D] < box->end[CD_D]; at[CD_D]++) {
        for (at[CD_H] = box->begin[CD_H]; at[CD_H] < box->end[CD_H]; at[CD_H]++) {
            float *restrict to = (float *)sums->data + cd_view_offset(sums, at);
            const float *from =
                (const float *)placed->scores.data + cd_view_offset(&placed->scores, at);
            for (int64_t w = box->begin[CD_W]; w < box->end[CD_W]; w++) {
                float weight = weight_at(window, at[CD_D] - origin[CD_D], at[CD_H] - origin[CD_H],
                                         w - origin[CD_W]);
                for (int64_t channel = 0; channel < channels; channel++)
                    to[channel] += weight * from[channel];
                to += sums->stride[CD_W];
                from += placed->scores.stride[CD_W];
            }
        }
    }
    return CD_OK;
}

cd_status cd_window_output(cd_blender *window, const cd_view *view) {
    for (int64_t sample = view->box.begin[CD_N]; sample < view->box.end[CD_N]; sample++) {
        placed_scores placed;
        window_origin(window, sample, placed.origin);
        for (int axis = CD_D; axis < CD_C; axis++)
            placed.origin[axis] = scaled(window, axis, placed.origin[axis]);
        placed.scores = moved(view, sample, placed.origin);
        CD_TRY(visit(window, placed.scores.box, true, true, add_scores, &placed));
    }
    return CD_OK;
}

// ---- Finished planes.

// The weights that a pixel was given, over the axes from `axis` on; `at` has its place in a window
// on the axes before.
static float total_weight(const cd_blender *window, const int64_t pixel[CD_AXES], int axis,
                          int64_t at[CD_AXES]) {
    if (axis == CD_C)
        return weight_at(window, at[CD_D], at[CD_H], at[CD_W]);
    const spacing *along = &window->axes[axis];
    int64_t length = window->options.output[axis];
    int64_t interval = cd_max(scaled(window, axis, along->interval), 1);
    float total = 0;
    for (int64_t index = cd_min(cd_max(pixel[axis] - length, 0) / interval, along->count - 1);
         index < along->count; index++) {
        at[axis] = pixel[axis] - scaled(window, axis, start_of(window, axis, index));
        if (at[axis] < 0)
            break;
        if (at[axis] < length)
            total += total_weight(window, pixel, axis + 1, at);
    }
    return total;
}

// The next two work in place on packed sums. Weights do not change which score is highest.
static void classify(const cd_blender *window, cd_view *view) {
    cd_box box = view->box;
    box.end[CD_C] = cd_max(window->options.groups, 1);
    int64_t classes = view->box.end[CD_C] / box.end[CD_C];
    float *values = view->data;
    for (int64_t index = 0, count = cd_box_volume(&box); index < count; index++) {
        const float *scores = values + index * classes;
        float highest = scores[0];
        int64_t best = classes == 1 && highest > 0;
        for (int64_t class = 1; class < classes; class ++) {
            best = scores[class] > highest ? class : best;
            highest = scores[class] > highest ? scores[class] : highest;
        }
        values[index] = (float)best;
    }
    *view = cd_view_packed(values, CD_F32, &box);
}

static void normalise(const cd_blender *window, const cd_view *view) {
    int64_t channels = view->box.end[CD_C];
    float *values = view->data;
    for (int64_t index = 0, count = cd_box_volume(&view->box); index < count; index += channels) {
        int64_t pixel[CD_AXES];
        cd_box_position(&view->box, index, pixel);
        float total = total_weight(window, pixel, CD_D, (int64_t[CD_AXES]){0});
        for (int64_t channel = 0; channel < channels; channel++)
            values[index + channel] /= total;
    }
}

static cd_status sum_over_ranks(cd_blender *window, const cd_view *view) {
    float *values = view->data;
    int count = (int)cd_box_volume(&view->box);
    for (int i = 0; i < count; i++)
        window->shared[i] = values[i];
    CD_TRY(cd_world_sum(window->options.world, window->shared, count));
    for (int i = 0; i < count; i++)
        values[i] = (float)window->shared[i];
    return CD_OK;
}

static cd_status hand_on(cd_blender *window, cd_view *view, const cd_window_calls *calls) {
    if (window->options.argmax && !window->options.keep)
        classify(window, view);
    else
        normalise(window, view);
    if (window->options.keep)
        return visit(window, view->box, false, true, copy_in, view);
    int64_t shift[CD_AXES] = {window->sample};
    for (int axis = CD_D; axis < CD_C; axis++)
        shift[axis] = -window->axes[axis].result_before;
    cd_view result = moved(view, 0, shift);
    return calls->write(calls->context, &result);
}

// Ranks take turns to write. One that fails stays in step until the end.
static cd_status finish_planes(cd_blender *window, int64_t begin, int64_t end,
                               const cd_window_calls *calls) {
    const cd_world *world = window->options.world;
    cd_box box = cd_box_whole(window->needs.result);
    for (int axis = CD_D; axis < CD_C; axis++) {
        box.begin[axis] += window->axes[axis].result_before;
        box.end[axis] += window->axes[axis].result_before;
    }
    box.begin[window->axis] = cd_max(box.begin[window->axis], begin);
    box.end[window->axis] = cd_min(box.end[window->axis], end);
    cd_status status = CD_OK;
    cd_pieces pieces = cd_pieces_cut(&box, window->piece_elements);
    for (int64_t index = 0; index < pieces.count; index++) {
        cd_box piece = cd_pieces_at(&pieces, index);
        cd_view view = cd_view_packed(window->finished, CD_F32, &piece);
        if (status == CD_OK)
            status = visit(window, piece, true, false, copy_out, &view);
        if (world->ranks > 1)
            CD_TRY(sum_over_ranks(window, &view));
        if (status == CD_OK && (window->options.keep || index % world->ranks == world->rank))
            status = hand_on(window, &view, calls);
    }
    return cd_world_agree(world, status);
}

cd_status cd_window_blend(cd_blender *window, cd_sampler *sampler, int64_t sample,
                          const cd_window_calls *calls) {
    int axis = window->axis;
    const spacing *along = &window->axes[axis];
    int64_t layer_windows = window->needs.layer_windows;
    window->sampler = sampler;
    window->sample = sample;
    window->first = window->cleared = 0;
    for (int64_t layer = 0; layer < along->count; layer++) {
        int64_t begin = scaled(window, axis, start_of(window, axis, layer));
        CD_TRY(cd_world_agree(window->options.world,
                              clear_planes(window, begin + window->options.output[axis])));
        for (int64_t left = layer_windows; left > 0;) {
            int64_t count = cd_min(left, window->options.batch);
            CD_TRY(calls->run(calls->context, count));
            window->first += count;
            left -= count;
        }
        int64_t end = layer + 1 < along->count
                          ? scaled(window, axis, start_of(window, axis, layer + 1))
                          : along->result;
        CD_TRY(finish_planes(window, begin, end, calls));
    }
    return CD_OK;
}

cd_status cd_window_read(cd_blender *window, const cd_view *view) {
    CD_REQUIRE(window->options.keep && cd_box_extent(&view->box, CD_N) <= 1);
    if (cd_box_empty(&view->box))
        return CD_OK;
    int64_t shift[CD_AXES] = {0};
    for (int axis = CD_D; axis < CD_C; axis++)
        shift[axis] = window->axes[axis].result_before;
    cd_view to = moved(view, view->box.begin[CD_N], shift);
    return visit(window, to.box, true, false, copy_out, &to);
}
