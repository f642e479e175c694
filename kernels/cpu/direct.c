#include "kernels/cpu/direct.h"

typedef struct {
    const cd_cpu *cpu;
    const cd_correlation *sum;
    const cd_direct *plan;
    const cd_correlation_memory *memory;
    cd_span boxes; // of a sum: those that this worker has a part in
} job;

typedef struct {
    int64_t begin[CD_PLACES], count[CD_PLACES];
} places;

// What one product works on. Channels are counted within the group.
typedef struct {
    places pixels, taps;
    int64_t group, input, inputs, output, outputs;
    int64_t task, share;
    cd_span turns; // the steps of the task, which are summed
    int64_t turn;
} step;

// One worker's memory.
typedef struct {
    float *b, *partial, *patch;
    int64_t pixel_list[CD_DIRECT_LIST], window_list[CD_DIRECT_LIST];
    int64_t out_list[CD_DIRECT_LIST], weights_list[CD_DIRECT_LIST];
    cd_wishes wishes;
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
        cd_span range = cd_share(work->sum->out.extent[axis], box % pieces, pieces);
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
    bool depthwise = work->plan->depthwise;
    patch found = {.origin = depthwise ? at->output : at->group * sum->in.channels + at->input,
                   .channels = depthwise ? at->outputs : at->inputs};
    for (int axis = 0; axis < CD_PLACES; axis++) {
        int64_t taps = at->taps.count[axis], skip = taps == 1 ? sum->stride[axis] : 1;
        int64_t first = at->pixels.begin[axis] * sum->stride[axis] - sum->before[axis] +
                        at->taps.begin[axis] * sum->dilation[axis];
        found.extent[axis] = cd_direct_patch_extent(sum, axis, at->pixels.count[axis], taps);
        cd_span present = cd_span_of_multiples(-first, sum->in.extent[axis] - 1 - first, skip, 0,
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
                    cd_supply_at(work->memory->in, from->origin + offset_of(line, from->step)),
                    &rows);
            }
}

static bool usable_in_place(const job *work, const patch *found) {
    if (work->memory->in.type != CD_F32 ||
        cd_places_volume(found->present.count) < cd_places_volume(found->extent))
        return false;
    if (work->plan->depthwise)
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
    product->lanewise = work->plan->depthwise;
    int64_t pixels = cd_places_list(own->pixel_list, 0, at->pixels.count, pixel_step, 1, 0);
    int64_t window = cd_places_list(own->window_list, 0, at->taps.count, tap_step, at->inputs, 1);
    product->rows = sum->gradient ? window : pixels;
    product->depth = sum->gradient ? pixels : window;
    product->a_row = sum->gradient ? own->window_list : own->pixel_list;
    product->a_step = sum->gradient ? own->pixel_list : own->window_list;
}

// ---- The other two operands, as matrices.

static int64_t output_step_of(const job *work) {
    return work->plan->depthwise ? work->sum->group_step : work->sum->out_step;
}

static int64_t weights_origin(const job *work, const step *at) {
    const cd_correlation *sum = work->sum;
    return sum->weights_origin + at->group * sum->group_step + at->output * output_step_of(work) +
           at->input * sum->in_step + offset_of(at->taps.begin, sum->tap_step);
}

static cd_matrix weights_matrix(const job *work, const step *at, bench *own) {
    const cd_correlation *sum = work->sum;
    return (cd_matrix){
        .row = own->weights_list,
        .rows = cd_places_list(own->weights_list, weights_origin(work, at), at->taps.count,
                               sum->tap_step, at->inputs, sum->in_step),
        .columns = at->outputs,
        .column_step = output_step_of(work),
    };
}

static int64_t out_origin(const job *work, const step *at) {
    const cd_image *out = &work->sum->out;
    return out->origin + offset_of(at->pixels.begin, out->step) + at->group * out->channels +
           at->output;
}

static cd_matrix out_matrix(const job *work, const step *at, bench *own) {
    return (cd_matrix){
        .row = own->out_list,
        .rows = cd_places_list(own->out_list, out_origin(work, at), at->pixels.count,
                               work->sum->out.step, 1, 0),
        .columns = at->outputs,
        .column_step = 1,
    };
}

static bool same_weights(const step *a, const step *b) {
    return a->turns.end == 1 && a->group == b->group && a->output == b->output;
}

static void wish_for(const job *work, const step *at, const step *next, cd_wishes *wishes) {
    const cd_correlation *sum = work->sum;
    patch found = find_patch(work, next);
    cd_wishes_add(wishes, work->memory->in, found.origin, found.present.count, found.step,
                  found.channels);
    if (sum->gradient) {
        cd_wishes_add(wishes, work->memory->other, out_origin(work, next), next->pixels.count,
                      sum->out.step, next->outputs);
    } else if (!work->plan->depthwise && !same_weights(at, next)) {
        bool turned = sum->in_step == 1;
        int64_t count[CD_PLACES], steps[CD_PLACES];
        memcpy(count, next->taps.count, sizeof count);
        memcpy(steps, sum->tap_step, sizeof steps);
        count[0] = turned ? next->outputs : next->inputs;
        steps[0] = turned ? sum->out_step : sum->in_step;
        cd_wishes_add(wishes, work->memory->other, weights_origin(work, next), count, steps,
                      turned ? next->inputs : next->outputs);
    }
}

// Runs a step's product, whose B is packed. The sum stays in the partial sums, but for the task's
// last one, which goes to `result` if there is one.
static void multiply(const job *work, const step *at, bench *own, const cd_sink *result,
                     const int64_t *result_list) {
    const cd_routines *routines = work->cpu->routines;
    bool done = result && at->turn == at->turns.end - 1;
    int64_t columns = at->outputs, partial_step = cd_round_up(columns, routines->lanes);
    cd_product product = {
        .columns = done ? columns : cd_round_up(columns, routines->lanes),
        .b = own->b,
        .b_step = cd_panel_width(columns, routines->lanes, routines->panel_vectors),
        .partial = at->turn == at->turns.begin ? NULL : own->partial,
        .partial_step = partial_step,
        .sink = done ? *result : (cd_sink){.data = own->partial},
        .sink_row = done ? result_list : NULL,
        .sink_step = partial_step,
        .cold_sink = done,
        .wishes = &own->wishes,
        .wished_bytes = own->wishes.bytes,
    };
    set_a(&product, work, at, own);
    product.b_panel_step = product.b_step * product.depth;
    routines->multiply(&product);
}

static void sum_step(const job *work, const step *at, bench *own, bool packed) {
    if (!packed) {
        cd_matrix weights = weights_matrix(work, at, own);
        work->cpu->routines->pack(own->b, work->memory->other, &weights);
    }
    cd_matrix out = out_matrix(work, at, own);
    cd_sink result =
        cd_sink_at(work->memory->result, 0, at->group * work->plan->outputs + at->output);
    multiply(work, at, own, &result, out.row);
}

static void gradient_step(const job *work, const step *at, bench *own) {
    const cd_routines *routines = work->cpu->routines;
    cd_matrix out = out_matrix(work, at, own), weights = weights_matrix(work, at, own);
    routines->pack(own->b, work->memory->other, &out);
    cd_sink result = {.data = cd_shares_copy(work->sum, work->memory, at->share)};
    bool turned = weights.column_step != 1;
    multiply(work, at, own, turned ? NULL : &result, weights.row);
    if (turned && at->turn == at->turns.end - 1)
        routines->unpack(result.data, &weights, own->partial,
                         cd_round_up(at->outputs, routines->lanes));
}

// A task of a sum is a box of pixels, and takes the windows in turn. A task of a gradient is a
// window, and takes the boxes of one share in turn.
static step first_step(const job *work, int64_t task) {
    const cd_direct *plan = work->plan;
    int64_t strips = cd_direct_strips(plan), windows = cd_direct_windows(work->sum, plan);
    int64_t boxes = work->boxes.end - work->boxes.begin;
    step at = {.task = task, .turns = {0, windows}};
    if (work->sum->gradient) {
        at.share = task / strips / windows;
        at.turns = cd_share(boxes, at.share, plan->shares);
    }
    at.turn = at.turns.begin;
    set_strip(&at, plan, work->sum->gradient ? task % strips : task / boxes);
    set_window(&at, work, work->sum->gradient ? task / strips % windows : 0);
    set_pixels(&at, work, work->sum->gradient ? at.turn : work->boxes.begin + task % boxes);
    return at;
}

static step step_after(const job *work, step at) {
    if (++at.turn == at.turns.end)
        return first_step(work, at.task + 1);
    (work->sum->gradient ? set_pixels : set_window)(&at, work, at.turn);
    return at;
}

static void run_tasks(const void *given, int worker, int workers) {
    job mine = *(const job *)given, *work = &mine;
    const cd_direct *plan = work->plan;
    if (plan->by_pixels) {
        mine.boxes = cd_share(mine.boxes.end, worker, workers);
        if (mine.boxes.begin == mine.boxes.end)
            return;
    }
    bench own;
    own.b = cd_cpu_scratch(work->cpu, worker);
    own.partial = own.b + cd_direct_matrix_floats(work->cpu);
    own.patch = own.partial + cd_direct_matrix_floats(work->cpu);
    int64_t each = work->sum->gradient ? cd_direct_windows(work->sum, plan) * plan->shares
                                       : mine.boxes.end - mine.boxes.begin;
    cd_span tasks = {0, cd_direct_strips(plan) * each};
    if (!plan->by_pixels)
        tasks = cd_share(tasks.end, worker, workers);
    bool packed = false;
    for (step at = first_step(work, tasks.begin); at.task < tasks.end;) {
        step next = step_after(work, at);
        cd_wishes_clear(&own.wishes);
        if (next.task < tasks.end)
            wish_for(work, &at, &next, &own.wishes);
        if (work->sum->gradient)
            gradient_step(work, &at, &own);
        else
            sum_step(work, &at, &own, packed);
        packed = same_weights(&at, &next);
        at = next;
    }
}

void cd_direct_run(const cd_cpu *cpu, const cd_correlation *sum, const cd_direct *plan,
                   const cd_correlation_memory *memory) {
    cd_cpu_parallel(cpu, plan->workers, run_tasks,
                    &(job){cpu, sum, plan, memory, {0, cd_places_volume(plan->pieces)}});
    cd_shares_add(cpu, sum, memory, plan->shares);
}
