// Where the windows of convolutions and pools lie, and the sizes that they give.
#pragma once

#include "model/lowering.h"

typedef struct {
    cd_window window;          // its `pad` is the padding before the input
    int64_t after[CD_SPATIAL]; // the padding after it
    bool ceil;                 // a last window may overhang that
} cd_geometry;

// The distance from a window's first input to its last, both counted.
int64_t cd_window_span(const cd_window *window, int axis);

// From the options `kernel`, `stride`, `padding` and, if `dilated`, `dilation` of a layer. A stride
// of 0 is the kernel.
cd_geometry cd_geometry_of_layer(const cd_layer *layer, int dims, bool dilated);

// The spatial extents that sliding over `x` gives.
cd_status cd_geometry_slide(const cd_graph *graph, const cd_geometry *geometry, cd_value x,
                            int64_t size[CD_SPATIAL]);
