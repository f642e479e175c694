// Winograd's method, on any of the three axes. A few tiles at a time are transformed, multiplied
// and transformed back without leaving a core's cache. The gradient is summed over tiles while
// still transformed. A long or strided window is cut into parts, each a short one at stride 1,
// which count as further input channels.
#pragma once

#include "kernels/cpu/correlation.h"

enum { CD_WINOGRAD_LIST = 2048 }; // the most channels or tiles in one product

typedef struct {
    int points[CD_SPATIAL];
    int64_t parts[CD_SPATIAL], taps[CD_SPATIAL]; // of a part; the last ones may have fewer
    int64_t tiles[CD_PLACES];
    int64_t tile_block, input_block, output_block;
    int64_t shares;
    int workers;
    bool own_weights; // each worker transforms them for itself, which is cheaper than sharing a few
    // The workspace holds what the workers share, then each one's own, unless that fits its
    // scratch.
    int64_t shared_floats, own_floats;
    cd_conv_cost cost;
} cd_winograd;

// False if the method does not apply, or does not fit.
bool cd_winograd_plan(const cd_cpu *cpu, const cd_correlation *sum, int64_t workspace_bytes,
                      cd_winograd *plan);
void cd_winograd_run(const cd_cpu *cpu, const cd_correlation *sum, const cd_winograd *plan,
                     const cd_correlation_memory *memory);

static inline int64_t cd_winograd_parts(const cd_winograd *plan) {
    return plan->parts[0] * plan->parts[1] * plan->parts[2];
}

// Where a worker keeps its tiles, in floats.
typedef struct {
    int64_t points;
    int64_t inputs, outputs;       // a point's channels, padded; a sum has all parts at once
    int64_t in_origin, out_origin; // of point 0 in a tile
    int64_t tile_step;
    int64_t weights_step; // between the points of the transformed weights
} cd_winograd_layout;

cd_winograd_layout cd_winograd_lay_out(const cd_cpu *cpu, const cd_correlation *sum,
                                       const cd_winograd *plan);
