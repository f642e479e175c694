// Padding and cropping.
#pragma once

#include "model/lowering.h"

// In the order of the layer's words.
typedef enum { CD_PAD_CONSTANT, CD_PAD_REFLECT, CD_PAD_REPLICATE, CD_PAD_CIRCULAR } cd_pad_mode;

// Negative amounts crop. Only a constant can pad the channels, and nothing the samples.
typedef struct {
    cd_pad_mode mode;
    double constant;
    int64_t before[CD_AXES], after[CD_AXES];
} cd_padding;

cd_status cd_pad_apply(cd_graph *graph, cd_value x, const cd_padding *padding, cd_value *y);

// `count` positions of one spatial axis: first, first + step and so on, clamped to the input.
cd_value cd_take_every(cd_graph *graph, cd_value x, int axis, int64_t first, int64_t step,
                       int64_t count);
