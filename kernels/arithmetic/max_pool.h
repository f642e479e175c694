// Max pooling and its gradient.
#pragma once

#include <math.h>

#include "kernels/arithmetic/lanes.h"
#include "kernels/arithmetic/window.h"

// A NaN wins. A window with no input gives minus infinity, and the tap -1.
CD_INLINE void cd_max_pool_forward(const cd_window *window, const cd_view *x, const cd_view *y,
                                   const cd_view *taps, const cd_lanes *lanes) {
    const int64_t *at = lanes->position;
    float best[CD_LANES], best_tap[CD_LANES];
    for (int lane = 0; lane < CD_LANES; lane++) {
        best[lane] = -INFINITY;
        best_tap[lane] = -1;
    }
    cd_span depth = cd_window_taps(window, 0, at[CD_D], &x->box);
    cd_span height = cd_window_taps(window, 1, at[CD_H], &x->box);
    cd_span width = cd_window_taps(window, 2, at[CD_W], &x->box);
    if (!cd_lanes_meet(lanes, &x->box))
        depth.end = depth.begin;
    for (int64_t d = depth.begin; d < depth.end; d++)
        for (int64_t h = height.begin; h < height.end; h++)
            for (int64_t w = width.begin; w < width.end; w++) {
                int64_t from = cd_lanes_offset(lanes, x, cd_window_input(window, 0, at[CD_D], d),
                                               cd_window_input(window, 1, at[CD_H], h),
                                               cd_window_input(window, 2, at[CD_W], w));
                float tap = (float)((d * window->size[1] + h) * window->size[2] + w);
                CD_EACH_LANE(lane, lanes) {
                    float value = cd_float_load(x->data, x->type, from + lane * lanes->step);
                    if (best_tap[lane] < 0 || (!(value <= best[lane]) && !isnan(best[lane]))) {
                        best[lane] = value;
                        best_tap[lane] = tap;
                    }
                }
            }
    int64_t to = cd_view_offset(y, at);
    CD_EACH_LANE(lane, lanes) {
        cd_float_store(y->data, y->type, to + lane * lanes->step, best[lane]);
    }
    if (cd_box_empty(&taps->box))
        return;
    to = cd_view_offset(taps, at);
    CD_EACH_LANE(lane, lanes) {
        cd_float_store(taps->data, taps->type, to + lane * lanes->step, best_tap[lane]);
    }
}

CD_INLINE void cd_max_pool_backward(const cd_window *window, const cd_view *y, const cd_view *taps,
                                    const cd_view *x, const cd_lanes *lanes) {
    const int64_t *at = lanes->position;
    float sum[CD_LANES] = {0};
    cd_span depth = cd_window_readers(window, 0, at[CD_D], &y->box);
    cd_span height = cd_window_readers(window, 1, at[CD_H], &y->box);
    cd_span width = cd_window_readers(window, 2, at[CD_W], &y->box);
    if (!cd_lanes_meet(lanes, &y->box))
        depth.end = depth.begin;
    for (int64_t d = depth.begin; d < depth.end; d++)
        for (int64_t h = height.begin; h < height.end; h++)
            for (int64_t w = width.begin; w < width.end; w++) {
                float tap = (float)cd_window_tap(window, at, d, h, w);
                if (tap < 0)
                    continue;
                int64_t from = cd_lanes_offset(lanes, y, d, h, w);
                int64_t chosen = cd_lanes_offset(lanes, taps, d, h, w);
                CD_EACH_LANE(lane, lanes) {
                    if (cd_float_load(taps->data, taps->type, chosen + lane * lanes->step) == tap)
                        sum[lane] += cd_float_load(y->data, y->type, from + lane * lanes->step);
                }
            }
    int64_t to = cd_view_offset(x, at);
    CD_EACH_LANE(lane, lanes) {
        cd_float_store(x->data, x->type, to + lane * lanes->step, sum[lane]);
    }
}

// `index` is below cd_lanes_count of the output's box.
CD_INLINE void cd_max_pool_at(const cd_max_pool *pool, const cd_view operand[3], int64_t index) {
    if (pool->backward) {
        cd_lanes lanes = cd_lanes_at(&operand[2].box, index);
        cd_max_pool_backward(&pool->window, &operand[0], &operand[1], &operand[2], &lanes);
    } else {
        cd_lanes lanes = cd_lanes_at(&operand[1].box, index);
        cd_max_pool_forward(&pool->window, &operand[0], &operand[1], &operand[2], &lanes);
    }
}
