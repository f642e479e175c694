#include "kernels/cpu/direct.h"

typedef struct {
    const cd_cpu *cpu;
    const cd_correlation *sum;
    const cd_direct *plan;
    const cd_correlation_memory *memory;
} job;

typedef struct {
    int64_t begin[CD_PLACES], count[CD_PLACES];
} places;

// What one product works on. Channels are counted within the group.
typedef struct {
    places pixels, taps;
    int64_t group, input, inputs, output, outputs;
} step;

// One worker's memory.
typedef struct {
    float *b, *partial, *patch;
    int64_t pixel_list[CD_DIRECT_LIST], window_list[CD_DIRECT_LIST];
    int64_t out_list[CD_DIRECT_LIST], weights_list[CD_DIRECT_LIST];
} bench;

static void set_strip(step *at, const cd_direct *plan, int64_t strip) {
    int64_t blocks = cd_ceil_divide(plan->outputs, plan->output_block);
    at->group = strip / blocks;
    at->output = strip % blocks * plan->output_block;
    at->outputs = cd_min(plan->output_block, plan->outputs - at->output);
}

static void set_pixels(step *at, const job *work, int64_t box) {
    for (int axis = CD_W; axis >= 0; box /= work->plan->pieces[axis--]) {
        int64_t pieces = work->plan->pieces[axis];
        cd_range range = cd_piece(work->sum->out.extent[axis], pieces, box % pieces);
        at->pixels.begin[axis] = range.begin;
        at->pixels.count[axis] = range.end - range.begin;
    }
}

static void set_window(step *at, const job *work, int64_t window) {
    const cd_direct *plan = work->plan;
    int64_t blocks = cd_ceil_divide(plan->inputs, plan->input_block);
    at->input = window % blocks * plan->input_block;
    at->inputs = cd_min(plan->input_block, plan->inputs - at->input);
    window /= blocks;
    for (int axis = CD_W; axis >= 0; axis--) {
        blocks = cd_ceil_divide(work->sum->size[axis], plan->taps[axis]);
        at->taps.begin[axis] = window % blocks * plan->taps[axis];
        at->taps.count[axis] =
            cd_min(plan->taps[axis], work->sum->size[axis] - at->taps.begin[axis]);
        window /= blocks;
    }
}

static int64_t offset_of(const int64_t position[CD_PLACES], const int64_t steps[CD_PLACES]) {
    int64_t offset = 0;
    for (int axis = 0; axis < CD_PLACES; axis++)
        offset += position[axis] * steps[axis];
    return offset;
}

// ---- The input that a step reads: `extent` positions an axis, of which `present` exist.

typedef struct {
    int64_t extent[CD_PLACES], step[CD_PLACES];
    places present;
    int64_t origin, channels; // of the first that exists
} patch;

static patch find_patch(const job *work, const step *at) {
    const cd_correlation *sum = work->sum;
    bool depthwise = work->plan->mode == CD_DIRECT_DEPTHWISE;
    patch found = {.origin = depthwise ? at->output : at->group * sum->in.channels + at->input,
                   .channels = depthwise ? at->outputs : at->inputs};
    for (int axis = 0; axis < CD_PLACES; axis++) {
        int64_t taps = at->taps.count[axis], skip = taps == 1 ? sum->stride[axis] : 1;
        int64_t first = at->pixels.begin[axis] * sum->stride[axis] - sum->before[axis] +
                        at->taps.begin[axis] * sum->dilation[axis];
        found.extent[axis] = cd_direct_patch_extent(sum, axis, at->pixels.count[axis], taps);
        cd_range present = cd_range_of_multiples(-first, sum->in.extent[axis] - 1 - first, skip, 0,
                                                 found.extent[axis]);
        found.present.begin[axis] = present.begin;
        found.present.count[axis] = cd_max(present.end - present.begin, 0);
        found.step[axis] = skip * sum->in.step[axis];
        found.origin += (first + present.begin * skip) * sum->in.step[axis];
    }
    return found;
}

// The copy is fp32, with zeros for padding.
static void copy_patch(const job *work, const patch *from, float *to, int64_t steps[CD_PLACES]) {
    int64_t floats = work->plan->patch_channels;
    for (int axis = CD_W; axis >= 0; floats *= from->extent[axis--])
        steps[axis] = floats;
    const int64_t *count = from->present.count;
    if (cd_places_volume(count) < cd_places_volume(from->extent))
        memset(to, 0, (size_t)floats * sizeof *to);
    if (cd_places_volume(count) == 0)
        return;
    to += offset_of(from->present.begin, steps);
    cd_rows rows = {count[CD_W], from->channels, from->step[CD_W], steps[CD_W]};
    for (int64_t n = 0; n < count[CD_N]; n++)
        for (int64_t d = 0; d < count[CD_D]; d++)
            for (int64_t h = 0; h < count[CD_H]; h++) {
                int64_t line[CD_PLACES] = {n, d, h, 0};
                work->cpu->routines->widen(
                    to + offset_of(line, steps),
                    cd_source_at(work->memory->in, from->origin + offset_of(line, from->step)),
                    &rows);
            }
}

static bool usable_in_place(const job *work, const patch *found) {
    if (work->memory->in.type != CD_F32 ||
        cd_places_volume(found->present.count) < cd_places_volume(found->extent))
        return false;
    if (work->plan->mode != CD_DIRECT_DENSE)
        return found->channels % work->cpu->routines->lanes == 0 && found->step[CD_W] <= 256;
    // A gradient reads down the pixels, and a long step would keep it in a few sets of the cache.
    return !work->sum->gradient || found->step[CD_W] <= 64;
}

// Gives a product its A, its rows and its depth.
static void set_a(cd_product *product, const job *work, const step *at, bench *own) {
    const cd_correlation *sum = work->sum;
    patch found = find_patch(work, at);
    int64_t steps[CD_PLACES], pixel_step[CD_PLACES], tap_step[CD_PLACES];
    if (usable_in_place(work, &found)) {
        product->a = (const float *)work->memory->in.data + found.origin;
        memcpy(steps, found.step, sizeof steps);
    } else {
        product->a = own->patch;
        copy_patch(work, &found, own->patch, steps);
    }
    for (int axis = 0; axis < CD_PLACES; axis++) {
        pixel_step[axis] = steps[axis] * (at->taps.count[axis] == 1 ? 1 : sum->stride[axis]);
        tap_step[axis] = steps[axis] * sum->dilation[axis];
    }
    product->lanewise = work->plan->mode != CD_DIRECT_DENSE;
    int64_t pixels = cd_places_list(own->pixel_list, 0, at->pixels.count, pixel_step, 1, 0);
    int64_t window = cd_places_list(own->window_list, 0, at->taps.count, tap_step,
                                    product->lanewise ? 1 : at->inputs, 1);
    product->rows = sum->gradient ? window : pixels;
    product->depth = sum->gradient ? pixels : window;
    product->a_row = sum->gradient ? own->window_list : own->pixel_list;
    product->a_step = sum->gradient ? own->pixel_list : own->window_list;
}

// ---- The other two operands, as matrices.

static cd_matrix weights_matrix(const job *work, const step *at, bench *own) {
    const cd_correlation *sum = work->sum;
    cd_direct_mode mode = work->plan->mode;
    int64_t output_step = mode == CD_DIRECT_DEPTHWISE ? sum->group_step : sum->out_step;
    int64_t origin = sum->weights_origin + at->group * sum->group_step + at->output * output_step +
                     at->input * sum->in_step + offset_of(at->taps.begin, sum->tap_step);
    return (cd_matrix){
        .row = own->weights_list,
        .rows = cd_places_list(own->weights_list, origin, at->taps.count, sum->tap_step,
                               mode == CD_DIRECT_DENSE ? at->inputs : 1, sum->in_step),
        .columns = mode == CD_DIRECT_DOT ? at->inputs : at->outputs,
        .column_step = mode == CD_DIRECT_DOT ? sum->in_step : output_step,
    };
}

static cd_matrix out_matrix(const job *work, const step *at, bench *own) {
    const cd_image *out = &work->sum->out;
    int64_t origin = out->origin + offset_of(at->pixels.begin, out->step) +
                     at->group * out->channels + at->output;
    return (cd_matrix){
        .row = own->out_list,
        .rows = cd_places_list(own->out_list, origin, at->pixels.count, out->step, 1, 0),
        .columns = at->outputs,
        .column_step = 1,
    };
}

// Runs a product whose A is set and whose B is packed. Its sum goes to `result`, or else stays in
// the partial sums for the next step.
static void multiply(const job *work, cd_product *product, bench *own, int64_t columns,
                     int64_t partial_columns, bool first, const cd_sink *result,
                     const int64_t *result_list) {
    const cd_routines *routines = work->cpu->routines;
    product->columns = result ? columns : cd_round_up(columns, routines->lanes);
    product->b = own->b;
    product->b_step = cd_panel_width(columns, routines->lanes, routines->panel_vectors);
    product->b_panel_step = product->b_step * product->depth;
    product->partial = first ? NULL : own->partial;
    product->partial_step = product->sink_step = cd_round_up(partial_columns, routines->lanes);
    product->sink = result ? *result : (cd_sink){.data = own->partial};
    product->sink_row = result ? result_list : NULL;
    routines->multiply(product);
}

// ---- A block of the output.

static void finish_dots(const job *work, const cd_sink *result, const cd_matrix *out, bench *own) {
    const cd_routines *routines = work->cpu->routines;
    int64_t padded = cd_round_up(work->plan->input_block, routines->lanes);
    routines->add_across(own->patch, own->partial, &(cd_rows){out->rows, padded, padded, 1});
    for (int64_t i = 0, run = 0; i < out->rows; i += run) {
        int64_t gap = work->sum->out.step[CD_W];
        for (run = 1; i + run < out->rows && out->row[i + run] == out->row[i] + run * gap;)
            run++;
        cd_sink to = cd_sink_at(*result, out->row[i], 0);
        routines->narrow(&to, own->patch + i, &(cd_rows){run, 1, 1, gap});
    }
}

// `packed` says that B is still there from the last block.
static void sum_block(const job *work, step *at, bench *own, bool packed) {
    const cd_direct *plan = work->plan;
    bool dot = plan->mode == CD_DIRECT_DOT;
    cd_matrix out = out_matrix(work, at, own);
    cd_sink result = cd_sink_at(work->memory->result, 0, at->group * plan->outputs + at->output);
    int64_t windows = cd_direct_windows(work->sum, plan);
    for (int64_t window = 0; window < windows; window++) {
        set_window(at, work, window);
        if (!packed || windows > 1) {
            cd_matrix weights = weights_matrix(work, at, own);
            work->cpu->routines->pack(own->b, work->memory->other, &weights);
        }
        cd_product product = {0};
        set_a(&product, work, at, own);
        multiply(work, &product, own, dot ? at->inputs : at->outputs,
                 dot ? plan->input_block : at->outputs, window == 0,
                 window == windows - 1 && !dot ? &result : NULL, out.row);
    }
    if (dot)
        finish_dots(work, &result, &out, own);
}

// ---- A block of the gradient, over one share of the pixels.

static void gradient_block(const job *work, step *at, bench *own, int64_t share) {
    const cd_routines *routines = work->cpu->routines;
    cd_range boxes = cd_piece(cd_places_volume(work->plan->pieces), work->plan->shares, share);
    cd_matrix weights = weights_matrix(work, at, own);
    cd_sink result = {.data = cd_shares_copy(work->sum, work->memory, share)};
    bool turned = weights.column_step != 1;
    for (int64_t box = boxes.begin; box < boxes.end; box++) {
        set_pixels(at, work, box);
        cd_matrix out = out_matrix(work, at, own);
        routines->pack(own->b, work->memory->other, &out);
        cd_product product = {0};
        set_a(&product, work, at, own);
        multiply(work, &product, own, at->outputs, at->outputs, box == boxes.begin,
                 box == boxes.end - 1 && !turned ? &result : NULL, weights.row);
    }
    if (turned)
        routines->unpack(result.data, &weights, own->partial,
                         cd_round_up(at->outputs, routines->lanes));
}

static void run_tasks(const void *given, int worker, int workers) {
    const job *work = given;
    const cd_direct *plan = work->plan;
    bench own;
    own.b = cd_cpu_scratch(work->cpu, worker);
    own.partial = own.b + cd_direct_matrix_floats(work->cpu);
    own.patch = own.partial + cd_direct_matrix_floats(work->cpu);
    int64_t strips = cd_direct_strips(plan), windows = cd_direct_windows(work->sum, plan);
    int64_t boxes = cd_places_volume(plan->pieces);
    cd_range tasks =
        cd_piece(strips * (work->sum->gradient ? windows * plan->shares : boxes), workers, worker);
    for (int64_t task = tasks.begin; task < tasks.end; task++) {
        step at;
        if (work->sum->gradient) {
            set_strip(&at, plan, task % strips);
            set_window(&at, work, task / strips % windows);
            gradient_block(work, &at, &own, task / strips / windows);
        } else {
            set_strip(&at, plan, task / boxes);
            set_pixels(&at, work, task % boxes);
            sum_block(work, &at, &own, task > tasks.begin && task % boxes > 0);
        }
    }
}

void cd_direct_run(const cd_cpu *cpu, const cd_correlation *sum, const cd_direct *plan,
                   const cd_correlation_memory *memory) {
    cd_cpu_parallel(cpu, plan->workers, run_tasks, &(job){cpu, sum, plan, memory});
    cd_shares_add(cpu, sum, memory, plan->shares);
}
