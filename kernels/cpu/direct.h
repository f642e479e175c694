// The direct method: matrix products over patches of the input. It takes any shape, and needs no
// memory but each thread's scratch.
#pragma once

#include "kernels/cpu/correlation.h"

enum { CD_DIRECT_LIST = 1024 }; // the most rows, or the greatest depth, of one product

// A step takes a box of output pixels, and a block each of taps, input and output channels.
typedef struct {
    bool depthwise; // vectors hold groups, which then count as the outputs of one group
    int64_t groups, inputs, outputs;
    int64_t pieces[CD_PLACES]; // into which each axis of the output is cut
    int64_t taps[CD_PLACES], input_block, output_block;
    int64_t patch_channels; // the distance between the pixels of a patch
    int64_t shares;
    int workers;
    bool by_pixels; // each worker takes all channels of the pixels that it has in other kernels too
    cd_conv_cost cost;
} cd_direct;

cd_direct cd_direct_plan(const cd_cpu *cpu, const cd_correlation *sum, int64_t workspace_bytes);
void cd_direct_run(const cd_cpu *cpu, const cd_correlation *sum, const cd_direct *plan,
                   const cd_correlation_memory *memory);

// A thread's scratch holds, in this order, a product's B, its partial sums, and a patch.
static inline int64_t cd_direct_matrix_floats(const cd_cpu *cpu) {
    return cpu->scratch_floats / 16 * 5;
}

static inline int64_t cd_direct_patch_floats(const cd_cpu *cpu) {
    return cpu->scratch_floats - 2 * cd_direct_matrix_floats(cpu) - CD_MOST_LANES;
}

// How many input positions a patch holds on an axis. Under a single tap it skips the stride's gaps.
static inline int64_t cd_direct_patch_extent(const cd_correlation *sum, int axis, int64_t outputs,
                                             int64_t taps) {
    return taps == 1 ? outputs
                     : (outputs - 1) * sum->stride[axis] + (taps - 1) * sum->dilation[axis] + 1;
}

// Tasks are the blocks of the result, each in all its shares.
static inline int64_t cd_direct_tap_blocks(const cd_correlation *sum, const cd_direct *plan) {
    int64_t blocks = 1;
    for (int axis = CD_D; axis < CD_PLACES; axis++)
        blocks *= cd_ceil_divide(sum->size[axis], plan->taps[axis]);
    return blocks;
}

// Blocks of taps and input channels: the steps of one output, or the blocks of a gradient's rows.
static inline int64_t cd_direct_windows(const cd_correlation *sum, const cd_direct *plan) {
    return cd_direct_tap_blocks(sum, plan) * cd_ceil_divide(plan->inputs, plan->input_block);
}

// Blocks of output channels, in all groups.
static inline int64_t cd_direct_strips(const cd_direct *plan) {
    return plan->groups * cd_ceil_divide(plan->outputs, plan->output_block);
}
