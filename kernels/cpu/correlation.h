// All three passes of a convolution are one sum, or its gradient:
//
//     out(p, j) = the sum over taps t and channels k of
//                 in(p * stride - before + t * dilation, k) * weight(t, k, j)
//
// The data pass is that sum with x and y swapped and the taps reversed, once for each phase of the
// stride. Only steps through memory differ, so each method is written once.
#pragma once

#include "kernels/cpu/cpu.h"

// The axes of a pixel. Samples are one more axis, on which the window is a single tap.
enum { CD_PLACES = CD_C };

typedef struct {
    int64_t extent[CD_PLACES], step[CD_PLACES], origin;
    int64_t channels; // of one group
} cd_image;

typedef struct {
    bool gradient; // computes the weights from `in` and `out`
    bool narrow;   // `in` is CD_BF16
    cd_image in, out;
    int64_t groups;
    int64_t size[CD_PLACES], stride[CD_PLACES], dilation[CD_PLACES], before[CD_PLACES];
    int64_t weights_origin, tap_step[CD_PLACES], in_step, out_step, group_step;
} cd_correlation;

typedef struct {
    cd_supply in;
    cd_supply other; // the weights; for a gradient, `out`
    cd_sink result;
    float *workspace;
} cd_correlation_memory;

// Taps that tile the input, as a dense layer's do, become channels.
cd_conv_shape cd_correlation_simplify(const cd_conv_shape *given);

// Under a window of one tap, all samples and pixels become one row, which can be cut anywhere.
cd_conv_shape cd_correlation_flatten(const cd_conv_shape *given);

cd_correlation cd_correlation_forward(const cd_conv_shape *shape);
int64_t cd_correlation_phases(const cd_conv_shape *shape);
// A phase that no tap reaches has a size of 0.
cd_correlation cd_correlation_backward(const cd_conv_shape *shape, int64_t phase);

static inline int64_t cd_places_volume(const int64_t extent[CD_PLACES]) {
    return extent[CD_N] * extent[CD_D] * extent[CD_H] * extent[CD_W];
}

static inline int64_t cd_correlation_weights(const cd_correlation *sum) {
    return sum->groups * sum->in.channels * sum->out.channels * cd_places_volume(sum->size);
}

// The offsets of a block of places, row-major, each followed by its `channels`. Returns how many.
int64_t cd_places_list(int64_t *offsets, int64_t origin, const int64_t count[CD_PLACES],
                       const int64_t step[CD_PLACES], int64_t channels, int64_t channel_step);

static inline void cd_wishes_clear(cd_wishes *wishes) {
    wishes->count = wishes->bytes = wishes->next = wishes->done_bytes = 0;
}

// Wishes for the `channels` at each of a block of places, as far as there is room.
void cd_wishes_add(cd_wishes *wishes, cd_supply from, int64_t origin,
                   const int64_t count[CD_PLACES], const int64_t step[CD_PLACES], int64_t channels);

// Workers that divide the pixels of a gradient each sum into a copy of the weights. The first copy
// is the result, and the others open the workspace.
int64_t cd_shares_choose(const cd_correlation *sum, int64_t blocks, int64_t most, int workers,
                         int64_t workspace_bytes);
float *cd_shares_copy(const cd_correlation *sum, const cd_correlation_memory *memory,
                      int64_t share);
void cd_shares_add(const cd_cpu *cpu, const cd_correlation *sum,
                   const cd_correlation_memory *memory, int64_t shares);
