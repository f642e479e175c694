// Resizing, in exact integer arithmetic.
#pragma once

#include "model/lowering.h"

// Where output o lies in the input, for a scale s.
typedef enum {
    CD_RESIZE_ASYMMETRIC,    // o / s
    CD_RESIZE_HALF_PIXEL,    // (o + 1/2) / s - 1/2
    CD_RESIZE_ALIGN_CORNERS, // o * (inputs - 1) / (inputs * s - 1)
} cd_resize_grid;

typedef enum {
    CD_RESIZE_FLOOR,
    CD_RESIZE_CEIL,
    CD_RESIZE_ROUND_DOWN, // to the nearest, and at a tie down
    CD_RESIZE_ROUND_UP,
    CD_RESIZE_LINEAR,
} cd_resize_method;

typedef struct {
    int64_t numerator, denominator;
} cd_fraction;

// The simplest fraction that a scale from 2^-24 to 2^24 is, to within an fp32 rounding.
cd_fraction cd_fraction_near(double scale);

// The axis has floor(inputs * scale) outputs.
cd_resample_axis cd_resize_axis(int64_t inputs, cd_fraction scale, cd_resize_grid grid,
                                cd_resize_method method);

// Cubic convolution along one axis, with Keys' coefficient `a`, where `linear` would interpolate
// linearly. The edges are repeated.
cd_status cd_resize_cubic(cd_graph *graph, cd_value x, int axis, const cd_resample_axis *linear,
                          double a, cd_value *y);

cd_status cd_resize_apply(cd_graph *graph, cd_value x, const cd_resample_axis axes[CD_SPATIAL],
                          cd_value *y);

// The spatial extents of the layer that the current layer's option `like` names.
cd_status cd_lowering_like(const cd_lowering *lowering, int64_t size[CD_SPATIAL]);
