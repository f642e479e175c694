// Cuts a correlation into steps that fit a core's cache, and predicts their time.
#include "kernels/cpu/direct.h"

enum {
    BEST_DEPTH = 576,
    MOST_PIXELS = 512,
    GRADIENT_PIXELS = 144,
    FEWEST_PIXELS = 48,
    OWN_PIXELS = 384
};

static int64_t vectors_of(const cd_cpu *cpu, int64_t columns) {
    return cd_ceil_divide(columns, cpu->routines->lanes);
}

static int64_t panel_of(const cd_cpu *cpu) {
    return cpu->routines->lanes * cpu->routines->panel_vectors;
}

// For each row and step of depth. Lanewise products wait on their loads.
static double product_cycles(const cd_cpu *cpu, int64_t columns, bool lanewise) {
    int64_t vectors = vectors_of(cpu, columns);
    return (double)vectors * (lanewise ? 0.8 : cd_multiply_cycles(vectors));
}

static void limit_taps(cd_direct *plan, int64_t most) {
    for (int axis = CD_W; axis >= CD_D; axis--) {
        plan->taps[axis] = cd_even_block(plan->taps[axis], most, 1);
        most /= plan->taps[axis];
    }
}

// Chooses the blocks of taps and channels, whose weights fill a matrix of the scratch.
static void block_weights(const cd_cpu *cpu, const cd_correlation *sum, cd_direct *plan) {
    int64_t floats = cd_direct_matrix_floats(cpu), panel = panel_of(cpu);
    int64_t lanes = cpu->routines->lanes, taps = cd_places_volume(sum->size);
    int64_t most = cd_min(CD_DIRECT_LIST, floats / panel);
    if (!plan->depthwise) {
        int64_t best = cd_min(BEST_DEPTH, most);
        if (sum->gradient) // squarer blocks read each operand less often
            best = cd_min(best, floats / cd_min(cd_round_up(plan->outputs, panel), 256));
        plan->input_block = cd_min(plan->inputs, cd_even_block(plan->inputs, best / taps, lanes));
        limit_taps(plan, most / plan->input_block);
        int64_t depth = cd_places_volume(plan->taps) * plan->input_block;
        plan->output_block = cd_even_block(plan->outputs, cd_min(floats / depth, 512), panel);
    } else {
        limit_taps(plan, most);
        int64_t fitting = floats / cd_places_volume(plan->taps);
        plan->input_block = 1;
        plan->output_block = cd_even_block(plan->outputs, cd_min(fitting, 256), panel);
    }
    plan->output_block = cd_min(plan->output_block, plan->outputs);
}

// Blocks of the result, but for the cuts between pixels.
static int64_t blocks_of(const cd_correlation *sum, const cd_direct *plan) {
    return cd_direct_strips(plan) * (sum->gradient ? cd_direct_windows(sum, plan) : 1);
}

static bool balanced(int64_t tasks, int workers) {
    return tasks % workers == 0 || tasks >= INT64_C(8) * workers;
}

// Where weights outnumber pixels, workers divide the weights, so that each reads its part alone.
static void divide_weights(const cd_cpu *cpu, const cd_correlation *sum, cd_direct *plan) {
    int64_t lanes = cpu->routines->lanes, panel = panel_of(cpu);
    while (!balanced(blocks_of(sum, plan), plan->workers)) {
        if (sum->gradient && plan->input_block > cd_max(plan->output_block, lanes))
            plan->input_block = cd_even_block(plan->inputs, plan->input_block - 1, lanes);
        else if (plan->output_block > panel)
            plan->output_block = cd_even_block(plan->outputs, plan->output_block - 1, panel);
        else
            break;
    }
}

static int64_t patch_pixels(const cd_correlation *sum, const cd_direct *plan,
                            const int64_t box[CD_PLACES]) {
    int64_t pixels = 1;
    for (int axis = 0; axis < CD_PLACES; axis++) // capped far above any scratch, against overflow
        pixels = cd_min(
            pixels * cd_min(cd_direct_patch_extent(sum, axis, box[axis], plan->taps[axis]), CD_GIB),
            CD_GIB);
    return pixels;
}

// The outermost axis without a halo, or else the one whose halo weighs least; -1 for one pixel.
static int axis_to_cut(const cd_correlation *sum, const cd_direct *plan,
                       const int64_t box[CD_PLACES]) {
    int best = -1;
    double best_score = 0;
    for (int axis = 0; axis < CD_PLACES; axis++) {
        int64_t halo = (plan->taps[axis] - 1) * sum->dilation[axis] + 1 - sum->stride[axis];
        if (box[axis] == 1)
            continue;
        if (halo <= 0)
            return axis;
        double score = (double)(box[axis] * sum->stride[axis]) / (double)halo;
        score /= axis == CD_W ? 3 : 1; // long rows stream better
        if (score > best_score) {
            best_score = score;
            best = axis;
        }
    }
    return best;
}

// Halves the taps on an axis where they lie further apart than the box is long, or where the
// box cannot shrink.
static bool thin_taps(const cd_correlation *sum, cd_direct *plan, const int64_t box[CD_PLACES]) {
    for (int axis = CD_D; axis < CD_PLACES; axis++)
        if (plan->taps[axis] > 1 &&
            (cd_places_volume(box) == 1 || box[axis] * sum->stride[axis] <= sum->dilation[axis])) {
            plan->taps[axis] = cd_ceil_divide(plan->taps[axis], 2);
            return true;
        }
    return false;
}

// With nothing to pad or to widen, a sum reads its input where it lies.
static bool needs_patch(const cd_correlation *sum, const cd_direct *plan) {
    bool needs = sum->narrow || sum->gradient || plan->depthwise;
    for (int axis = CD_D; axis < CD_PLACES; axis++)
        needs |= sum->before[axis] > 0 || (sum->out.extent[axis] - 1) * sum->stride[axis] -
                                                  sum->before[axis] +
                                                  (sum->size[axis] - 1) * sum->dilation[axis] >=
                                              sum->in.extent[axis];
    return needs;
}

static void cut_pixels(const cd_cpu *cpu, const cd_correlation *sum, cd_direct *plan,
                       int64_t box[CD_PLACES]) {
    int64_t padded = cd_round_up(plan->output_block, panel_of(cpu));
    int64_t most = cd_min(sum->gradient ? GRADIENT_PIXELS : MOST_PIXELS,
                          cd_direct_matrix_floats(cpu) / padded);
    int64_t most_patch = cd_direct_patch_floats(cpu) / plan->patch_channels;
    int64_t blocks = blocks_of(sum, plan);
    bool patched = needs_patch(sum, plan);
    for (;;) {
        int64_t pixels = cd_places_volume(box);
        bool fits = !patched || patch_pixels(sum, plan, box) <= most_patch;
        int64_t tasks =
            cd_places_volume(plan->pieces) * (sum->gradient || plan->by_pixels ? 1 : blocks);
        int sharers = sum->gradient ? (int)plan->shares : plan->workers;
        if (fits && pixels <= most && (pixels < FEWEST_PIXELS || balanced(tasks, sharers)))
            return;
        if (!fits && thin_taps(sum, plan, box))
            continue;
        int axis = axis_to_cut(sum, plan, box);
        CD_REQUIRE(axis >= 0);
        int64_t extent = sum->out.extent[axis];
        int64_t longest = box[axis] * most / pixels;
        bool windowed = plan->taps[axis] > 1;
        if (windowed)
            longest = cd_ceil_divide(box[axis], 2);
        else if (pixels <= most)
            longest = fits ? box[axis] - 1 : box[axis] * most_patch / patch_pixels(sum, plan, box);
        plan->pieces[axis] = cd_ceil_divide(extent, cd_max(longest, 1));
        box[axis] = cd_ceil_divide(extent, plan->pieces[axis]);
    }
}

static double predict(const cd_cpu *cpu, const cd_correlation *sum, const cd_direct *plan,
                      const int64_t box[CD_PLACES]) {
    int64_t boxes = cd_places_volume(plan->pieces), windows = cd_direct_windows(sum, plan);
    int64_t strips = cd_direct_strips(plan);
    double pixels = (double)cd_places_volume(sum->out.extent) / (double)boxes;
    double window = (double)(cd_places_volume(sum->size) * plan->inputs) / (double)windows;
    double rows = (sum->gradient ? window : pixels) + 1, depth = sum->gradient ? pixels : window;
    int64_t columns = cd_ceil_divide(plan->outputs * plan->groups, strips);
    double vectors = (double)vectors_of(cpu, columns);
    double product =
        rows * (depth * product_cycles(cpu, columns, plan->depthwise) + 2 * vectors + 4);
    double packing = depth * (vectors * (sum->gradient || sum->out_step == 1 ? 3 : 6) + 2);
    if (!sum->gradient && windows == 1)
        packing /= (double)cd_ceil_divide(boxes, plan->workers);
    double patch = (double)(patch_pixels(sum, plan, box) * plan->patch_channels) * 2.5 /
                   (double)cpu->routines->lanes;
    double step = product + packing + patch + 400;
    int64_t tasks = blocks_of(sum, plan) * (sum->gradient ? plan->shares : boxes);
    double task = sum->gradient ? step * (double)cd_ceil_divide(boxes, plan->shares) +
                                      rows * vectors * (plan->shares > 1 ? 8 : 2)
                                : step * (double)windows;
    return task * (double)cd_ceil_divide(tasks, plan->workers);
}

cd_direct cd_direct_plan(const cd_cpu *cpu, const cd_correlation *sum, int64_t workspace_bytes) {
    bool depthwise = sum->groups > 1 && sum->in.channels == 1 && sum->out.channels == 1;
    cd_direct plan = {.depthwise = depthwise, .pieces = {1, 1, 1, 1}, .shares = 1};
    plan.groups = depthwise ? 1 : sum->groups;
    plan.inputs = sum->in.channels;
    plan.outputs = depthwise ? sum->groups : sum->out.channels;
    memcpy(plan.taps, sum->size, sizeof plan.taps);
    int64_t pixels = cd_places_volume(sum->out.extent), box[CD_PLACES];
    plan.workers = cd_cpu_workers(cpu, (double)(pixels + 8) * (double)cd_correlation_weights(sum) /
                                           (double)cpu->routines->lanes);
    block_weights(cpu, sum, &plan);
    if (sum->gradient && pixels > MOST_PIXELS)
        plan.shares = cd_shares_choose(sum, blocks_of(sum, &plan), pixels / 64, plan.workers,
                                       workspace_bytes);
    plan.by_pixels = !sum->gradient && pixels >= (int64_t)OWN_PIXELS * plan.workers;
    if (sum->gradient ? plan.shares == 1 : !plan.by_pixels && pixels < plan.outputs)
        divide_weights(cpu, sum, &plan);

    int64_t channels = depthwise ? plan.output_block : plan.input_block;
    plan.patch_channels = depthwise ? cd_round_up(channels, cpu->routines->lanes) : channels;
    if (plan.patch_channels % 64 == 0)
        plan.patch_channels = cd_odd_lines(channels);
    memcpy(box, sum->out.extent, sizeof box);
    cut_pixels(cpu, sum, &plan, box);
    plan.shares = cd_min(plan.shares, cd_places_volume(plan.pieces));
    plan.cost.workspace_bytes = (plan.shares - 1) * 4 * cd_correlation_weights(sum);
    plan.cost.cycles = predict(cpu, sum, &plan, box);
    return plan;
}
