// The three passes of a convolution by the direct method, an output element at a time, in double.
#pragma once

#include "kernels/arithmetic/lanes.h"
#include "kernels/arithmetic/window.h"

// The analyser does not see that a box which is not empty has channels.
// NOLINTBEGIN(clang-analyzer-core.DivideZero)

// The sum of `count` products, from two views at their own steps.
CD_INLINE double cd_conv_dot(const cd_view *a, int64_t a_offset, int64_t a_step, const cd_view *b,
                             int64_t b_offset, int64_t b_step, int64_t count) {
    double sum = 0;
    for (int64_t k = 0; k < count; k++)
        sum += cd_number_load(a->data, a->type, a_offset + k * a_step) *
               cd_number_load(b->data, b->type, b_offset + k * b_step);
    return sum;
}

// The sizes of a group, in the boxes at hand.
typedef struct {
    int64_t channels, filters;
} cd_conv_group;

CD_INLINE double cd_conv_forward(const cd_window *window, const cd_view *x, const cd_view *weights,
                                 const cd_box *y, cd_conv_group group, const int64_t at[CD_AXES]) {
    int64_t filter = at[CD_C] - y->begin[CD_C];
    int64_t channel = x->box.begin[CD_C] + filter / group.filters * group.channels;
    cd_span depth = cd_window_taps(window, 0, at[CD_D], &x->box);
    cd_span height = cd_window_taps(window, 1, at[CD_H], &x->box);
    cd_span width = cd_window_taps(window, 2, at[CD_W], &x->box);
    double sum = 0;
    for (int64_t d = depth.begin; d < depth.end; d++)
        for (int64_t h = height.begin; h < height.end; h++)
            for (int64_t w = width.begin; w < width.end; w++) {
                int64_t from[CD_AXES] = {at[CD_N], cd_window_input(window, 0, at[CD_D], d),
                                         cd_window_input(window, 1, at[CD_H], h),
                                         cd_window_input(window, 2, at[CD_W], w), channel};
                int64_t tap = (d * window->size[1] + h) * window->size[2] + w;
                sum += cd_conv_dot(x, cd_view_offset(x, from), 1, weights,
                                   filter * weights->stride[CD_N] + tap * group.channels, 1,
                                   group.channels);
            }
    return sum;
}

CD_INLINE double cd_conv_data(const cd_window *window, const cd_box *x, const cd_view *weights,
                              const cd_view *y, cd_conv_group group, const int64_t at[CD_AXES]) {
    int64_t channel = at[CD_C] - x->begin[CD_C];
    int64_t filter = channel / group.channels * group.filters;
    int64_t first_weight = filter * weights->stride[CD_N] + channel % group.channels;
    cd_span depth = cd_window_readers(window, 0, at[CD_D], &y->box);
    cd_span height = cd_window_readers(window, 1, at[CD_H], &y->box);
    cd_span width = cd_window_readers(window, 2, at[CD_W], &y->box);
    double sum = 0;
    for (int64_t d = depth.begin; d < depth.end; d++)
        for (int64_t h = height.begin; h < height.end; h++)
            for (int64_t w = width.begin; w < width.end; w++) {
                int64_t tap = cd_window_tap(window, at, d, h, w);
                int64_t from[CD_AXES] = {at[CD_N], d, h, w, y->box.begin[CD_C] + filter};
                if (tap >= 0)
                    sum += cd_conv_dot(y, cd_view_offset(y, from), 1, weights,
                                       first_weight + tap * group.channels, weights->stride[CD_N],
                                       group.filters);
            }
    return sum;
}

CD_INLINE double cd_conv_weights(const cd_window *window, const cd_view *x, const cd_box *weights,
                                 const cd_view *y, cd_conv_group group, const int64_t at[CD_AXES]) {
    int64_t filter = at[CD_N] - weights->begin[CD_N];
    int64_t channel = filter / group.filters * group.channels + at[CD_C] - weights->begin[CD_C];
    cd_span outputs[CD_SPATIAL]; // those whose tap falls inside x
    for (int i = 0; i < CD_SPATIAL; i++) {
        int64_t shift = cd_window_input(window, i, 0, at[CD_D + i]);
        outputs[i] =
            cd_span_of_multiples(x->box.begin[CD_D + i] - shift, x->box.end[CD_D + i] - 1 - shift,
                                 window->stride[i], y->box.begin[CD_D + i], y->box.end[CD_D + i]);
    }
    cd_box both = cd_box_intersect(&x->box, &y->box);
    double sum = 0;
    for (int64_t n = both.begin[CD_N]; n < both.end[CD_N]; n++)
        for (int64_t d = outputs[0].begin; d < outputs[0].end; d++)
            for (int64_t h = outputs[1].begin; h < outputs[1].end; h++) {
                int64_t to[CD_AXES] = {n, d, h, outputs[2].begin, y->box.begin[CD_C] + filter};
                int64_t from[CD_AXES] = {n, cd_window_input(window, 0, d, at[CD_D]),
                                         cd_window_input(window, 1, h, at[CD_H]),
                                         cd_window_input(window, 2, to[CD_W], at[CD_W]),
                                         x->box.begin[CD_C] + channel};
                sum += cd_conv_dot(x, cd_view_offset(x, from), window->stride[2] * x->stride[CD_W],
                                   y, cd_view_offset(y, to), y->stride[CD_W],
                                   outputs[2].end - outputs[2].begin);
            }
    return sum;
}

CD_INLINE double cd_conv_sum(const cd_conv *conv, const cd_view operand[CD_CONV_OPERANDS],
                             const int64_t at[CD_AXES]) {
    const cd_view *x = &operand[CD_CONV_X], *w = &operand[CD_CONV_W], *y = &operand[CD_CONV_Y];
    if (cd_box_empty(&x->box) || cd_box_empty(&w->box) || cd_box_empty(&y->box))
        return 0;
    cd_conv_group group;
    group.channels = cd_box_extent(&w->box, CD_C);
    group.filters = cd_box_extent(&y->box, CD_C) * group.channels / cd_box_extent(&x->box, CD_C);
    if (conv->pass == CD_PASS_WEIGHTS)
        return cd_conv_weights(&conv->window, x, &w->box, y, group, at);
    cd_box both = cd_box_intersect(&x->box, &y->box);
    if (at[CD_N] < both.begin[CD_N] || at[CD_N] >= both.end[CD_N])
        return 0;
    return conv->pass == CD_PASS_FORWARD ? cd_conv_forward(&conv->window, x, w, &y->box, group, at)
                                         : cd_conv_data(&conv->window, &x->box, w, y, group, at);
}

// `index` is below the volume of the output's box.
CD_INLINE void cd_conv_at(const cd_conv *conv, const cd_view operand[CD_CONV_OPERANDS],
                          int64_t index) {
    const cd_view *to = &operand[cd_conv_output(conv->pass)];
    const cd_view *bias = &operand[CD_CONV_BIAS], *gate = &operand[CD_CONV_GATE];
    int64_t at[CD_AXES];
    cd_box_position(&to->box, index, at);
    double sum = cd_conv_sum(conv, operand, at);
    if (conv->pass == CD_PASS_FORWARD && !cd_box_empty(&bias->box))
        sum += cd_number_load(bias->data, bias->type, at[CD_C] - bias->box.begin[CD_C]);
    if (conv->pass == CD_PASS_FORWARD && conv->relu && sum < 0)
        sum = 0;
    if (conv->pass == CD_PASS_DATA && !cd_box_empty(&gate->box) &&
        !(cd_number_load(gate->data, gate->type, cd_view_offset(gate, at)) > 0))
        sum = 0;
    cd_number_store(to->data, to->type, cd_view_offset(to, at), sum);
}

// NOLINTEND(clang-analyzer-core.DivideZero)
