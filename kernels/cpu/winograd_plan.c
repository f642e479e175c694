// Chooses the size of tile and the blocks that are predicted to be fastest.
#include "kernels/cpu/winograd.h"

#define SHARED_BYTES (5 * CD_MIB) // for transformed weights
#define COPIES_BYTES (3 * CD_MIB) // for a copy of them for each worker
#define OWN_BYTES (6 * CD_MIB)    // for all workers together, where their scratch is too small

cd_winograd_layout cd_winograd_lay_out(const cd_cpu *cpu, const cd_correlation *sum,
                                       const cd_winograd *plan) {
    const cd_routines *routines = cpu->routines;
    int64_t width = cd_panel_width(plan->output_block, routines->lanes, routines->panel_vectors);
    cd_winograd_layout layout = {
        .points = (int64_t)plan->points[0] * plan->points[1] * plan->points[2],
        .inputs = cd_round_up(plan->input_block, routines->lanes),
        .outputs = cd_round_up(plan->output_block, routines->lanes),
    };
    if (sum->gradient) {
        layout.out_origin = layout.points * layout.inputs;
        layout.tile_step = cd_odd_lines(layout.out_origin + layout.points * layout.outputs);
        layout.weights_step = cd_odd_lines(plan->output_block * layout.inputs);
        return layout;
    }
    layout.inputs *= cd_winograd_parts(plan);
    // Each point's result overwrites points that are done with.
    layout.in_origin =
        layout.outputs + (layout.points - 1) * cd_max(layout.outputs - layout.inputs, 0);
    layout.tile_step = cd_odd_lines(layout.in_origin + layout.points * layout.inputs);
    layout.weights_step = cd_odd_lines(
        cd_winograd_parts(plan) * plan->input_block *
        cd_round_up(plan->output_block, plan->output_block == sum->out.channels
                                            ? width
                                            : routines->lanes * routines->panel_vectors));
    return layout;
}

// For each vector of points.
static double transform_cycles(const cd_winograd *plan) {
    int sweeps = (plan->points[0] > 1) + (plan->points[1] > 1) + (plan->points[2] > 1);
    return 1.4 + 1.1 * sweeps;
}

static double product_cycles(const cd_cpu *cpu, int64_t rows, int64_t columns, int64_t depth) {
    int64_t vectors = cd_ceil_divide(columns, cpu->routines->lanes);
    double each = cd_multiply_cycles(vectors);
    return (double)cd_round_up(rows, 2) * ((double)vectors * ((double)depth * each + 1) + 3) + 60;
}

static int64_t own_limit(const cd_cpu *cpu, const cd_winograd *plan, int64_t workspace_bytes) {
    int64_t spare = cd_min(workspace_bytes - 4 * plan->shared_floats, OWN_BYTES);
    return cd_max(cpu->scratch_floats, spare / 4 / plan->workers);
}

static bool plan_sum(const cd_cpu *cpu, const cd_correlation *sum, int64_t workspace_bytes,
                     cd_winograd *plan) {
    int64_t lanes = cpu->routines->lanes, panel = lanes * cpu->routines->panel_vectors;
    int64_t parts = cd_winograd_parts(plan);
    int64_t inputs = parts * sum->in.channels, outputs = sum->out.channels;
    int64_t points = (int64_t)plan->points[0] * plan->points[1] * plan->points[2];
    int64_t fitting = (cd_min(workspace_bytes, SHARED_BYTES) / 4 / points - 32) / inputs;
    if (fitting < 2 * lanes || inputs > CD_WINOGRAD_LIST)
        return false;
    plan->input_block = sum->in.channels;
    plan->output_block =
        cd_min(outputs, cd_even_block(outputs, fitting, fitting >= panel ? panel : 2 * lanes));
    cd_winograd_layout layout = cd_winograd_lay_out(cpu, sum, plan);
    plan->shared_floats = points * layout.weights_step;
    plan->own_weights =
        4 * plan->shared_floats * plan->workers <= cd_min(workspace_bytes, COPIES_BYTES);
    plan->shared_floats *= plan->own_weights ? plan->workers : 1;

    // Enough tiles to pay for reading the weights, and if that allows, few enough to stay in L2.
    int64_t tiles = cd_places_volume(plan->tiles), mine = cd_ceil_divide(tiles, plan->workers);
    int64_t most = cd_min(cd_max(110000 / layout.tile_step, 18), 48);
    most = cd_min(most, own_limit(cpu, plan, workspace_bytes) / layout.tile_step);
    if (most < CD_PRODUCT_ROWS || 4 * plan->shared_floats > workspace_bytes)
        return false;
    plan->tile_block = cd_even_block(mine, most, CD_PRODUCT_ROWS);
    plan->own_floats = plan->tile_block * layout.tile_step;

    int64_t blocks = cd_ceil_divide(mine, plan->tile_block);
    double ragged = sum->in.channels < lanes ? 2.8 : 1;
    double vectors = (ragged * (double)layout.inputs + (double)layout.outputs) / (double)lanes;
    double weights = (double)layout.weights_step / (double)lanes;
    double product = product_cycles(cpu, cd_ceil_divide(mine, blocks), plan->output_block, inputs);
    double spill = plan->own_floats > 160000 ? 1.5 : 1;
    double stream = points * layout.weights_step + plan->own_floats > 220000 ? weights * 1.0 : 0;
    plan->cost.cycles = (double)(sum->groups * cd_ceil_divide(outputs, plan->output_block)) *
                        ((double)points * ((double)mine * vectors * transform_cycles(plan) * spill +
                                           (double)blocks * (product + stream) +
                                           weights * 6 / (plan->own_weights ? 1 : plan->workers)) +
                         (double)(mine * (parts + 1)) * 100 + 8000);
    return true;
}

static bool plan_gradient(const cd_cpu *cpu, const cd_correlation *sum, int64_t workspace_bytes,
                          cd_winograd *plan) {
    int64_t lanes = cpu->routines->lanes, inputs = sum->in.channels, outputs = sum->out.channels;
    int64_t tiles = cd_places_volume(plan->tiles), blocks = 0;
    plan->input_block = cd_min(inputs, cd_even_block(inputs, 128, lanes));
    plan->output_block = cd_min(outputs, cd_even_block(outputs, 128, lanes));
    cd_winograd_layout layout;
    for (;;) {
        layout = cd_winograd_lay_out(cpu, sum, plan);
        blocks = sum->groups * cd_winograd_parts(plan) * cd_ceil_divide(inputs, plan->input_block) *
                 cd_ceil_divide(outputs, plan->output_block);
        plan->shares = cd_shares_choose(sum, blocks, cd_ceil_divide(tiles, 24), plan->workers,
                                        workspace_bytes / 2);
        plan->shared_floats = cd_round_up((plan->shares - 1) * cd_correlation_weights(sum), 64);
        int64_t mine = cd_ceil_divide(tiles, plan->shares);
        plan->tile_block =
            cd_even_block(mine, cd_min(cd_max(400000 / layout.tile_step, 20), 48), 1);
        plan->own_floats =
            plan->tile_block * layout.tile_step + layout.points * layout.weights_step;
        if (plan->own_floats <= own_limit(cpu, plan, workspace_bytes))
            break;
        if (cd_max(plan->input_block, plan->output_block) <= 2 * lanes)
            return false;
        if (plan->output_block >= plan->input_block)
            plan->output_block = cd_even_block(outputs, plan->output_block - 1, 2 * lanes);
        else
            plan->input_block = cd_even_block(inputs, plan->input_block - 1, 2 * lanes);
    }
    int64_t mine = cd_ceil_divide(tiles, plan->shares);
    double vectors = (double)(layout.inputs + layout.outputs) / (double)lanes;
    double weights = (double)layout.weights_step / (double)lanes;
    double spill = plan->own_floats > 250000 ? 1.5 : 1;
    double product = product_cycles(cpu, plan->output_block, plan->input_block, plan->tile_block);
    plan->cost.cycles =
        (double)cd_ceil_divide(blocks * plan->shares, plan->workers) *
        ((double)layout.points *
             ((double)mine * vectors * transform_cycles(plan) * spill +
              (double)mine / (double)plan->tile_block * (product + weights * spill) + weights * 6) +
         (double)mine * 200 + 4000);
    return true;
}

// Sets the tiles of a choice of points; false if an axis cannot have them.
static bool cut_tiles(const cd_correlation *sum, cd_winograd *plan) {
    plan->tiles[CD_N] = sum->out.extent[CD_N];
    for (int axis = CD_D; axis < CD_PLACES; axis++) {
        int64_t points = plan->points[axis - CD_D], length = points + 1 - plan->taps[axis - CD_D];
        if (points > 1 && length < 2)
            return false;
        int64_t phases = cd_min(sum->dilation[axis], sum->out.extent[axis]);
        plan->tiles[axis] =
            phases * cd_ceil_divide(sum->out.extent[axis], sum->dilation[axis] * length);
    }
    return true;
}

// Sets the parts for a longest one; false if the window cannot have them.
static bool cut_window(const cd_correlation *sum, int64_t longest, cd_winograd *plan) {
    for (int i = 0; i < CD_SPATIAL; i++) {
        int64_t size = sum->size[CD_D + i], stride = sum->stride[CD_D + i];
        plan->parts[i] = stride > 1 ? cd_min(stride, size) : cd_ceil_divide(size, longest);
        plan->taps[i] = cd_ceil_divide(size, plan->parts[i]);
        if (plan->taps[i] > longest || (stride > 1 && sum->dilation[CD_D + i] > 1))
            return false;
    }
    return plan->taps[0] * plan->taps[1] * plan->taps[2] > 1;
}

// Tries each size of tile, and keeps the best so far in `plan`.
static bool try_points(const cd_cpu *cpu, const cd_correlation *sum, int64_t workspace_bytes,
                       cd_winograd *trial, bool found, cd_winograd *plan) {
    for (int choice = 0; choice < 27; choice++) {
        bool repeated = false;
        for (int i = 0, digits = choice; i < CD_SPATIAL; i++, digits /= 3) {
            trial->points[i] = trial->taps[i] == 1 ? 1 : 4 + digits % 3 * 2;
            repeated |= trial->points[i] == 1 && digits % 3 != 0;
        }
        // Rounding errors grow with the number of points.
        if (repeated || trial->points[0] * trial->points[1] * trial->points[2] > CD_MOST_POINTS ||
            !cut_tiles(sum, trial) ||
            !(sum->gradient ? plan_gradient : plan_sum)(cpu, sum, workspace_bytes, trial))
            continue;
        if (!found || trial->cost.cycles < plan->cost.cycles)
            *plan = *trial;
        found = true;
    }
    return found;
}

bool cd_winograd_plan(const cd_cpu *cpu, const cd_correlation *sum, int64_t workspace_bytes,
                      cd_winograd *plan) {
    int64_t lanes = cpu->routines->lanes;
    if (cd_places_volume(sum->size) == 1 || sum->in.channels == 1 || sum->out.channels < lanes / 2)
        return false;
    cd_winograd trial = {.shares = 1};
    trial.workers =
        cd_cpu_workers(cpu, (double)cd_places_volume(sum->out.extent) *
                                (double)cd_correlation_weights(sum) / (double)lanes / 4);
    bool found = false;
    for (int64_t longest = 7; longest >= 4 && cut_window(sum, longest, &trial);
         longest = cd_max(trial.taps[0], cd_max(trial.taps[1], trial.taps[2])) - 1)
        if (sum->in.channels * (sum->gradient ? 1 : cd_winograd_parts(&trial)) >= lanes / 2)
            found = try_points(cpu, sum, workspace_bytes, &trial, found, plan);
    if (found)
        plan->cost.workspace_bytes =
            4 * (plan->shared_floats +
                 (plan->own_floats > cpu->scratch_floats ? plan->own_floats * plan->workers : 0));
    return found;
}
