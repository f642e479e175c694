// Which taps of a window join which positions.
#pragma once

#include "base/kernel.h"

// The whole numbers k in [begin, end) with low <= k * step <= high, for a positive step.
CD_INLINE cd_span cd_span_of_multiples(int64_t low, int64_t high, int64_t step, int64_t begin,
                                       int64_t end) {
    cd_span range;
    range.begin = cd_max(begin, step == 1 ? low : cd_ceil_divide(low, step));
    range.end = cd_min(end, (step == 1 ? high : cd_floor_divide(high, step)) + 1);
    return range;
}

CD_INLINE int64_t cd_window_input(const cd_window *window, int i, int64_t output, int64_t tap) {
    return output * window->stride[i] - window->pad[i] + tap * window->dilation[i];
}

// The taps of an output on spatial axis i that fall inside `inputs`.
CD_INLINE cd_span cd_window_taps(const cd_window *window, int i, int64_t output,
                                 const cd_box *inputs) {
    int64_t first = cd_window_input(window, i, output, 0);
    return cd_span_of_multiples(inputs->begin[CD_D + i] - first, inputs->end[CD_D + i] - 1 - first,
                                window->dilation[i], 0, window->size[i]);
}

// The positions of `outputs` whose window spans an input.
CD_INLINE cd_span cd_window_readers(const cd_window *window, int i, int64_t input,
                                    const cd_box *outputs) {
    int64_t padded = input + window->pad[i];
    return cd_span_of_multiples(padded - (window->size[i] - 1) * window->dilation[i], padded,
                                window->stride[i], outputs->begin[CD_D + i],
                                outputs->end[CD_D + i]);
}

// The row-major tap by which a pixel among an input's readers reads it, or -1 if the input lies
// between the taps of a dilated window.
CD_INLINE int64_t cd_window_tap(const cd_window *window, const int64_t input[CD_AXES], int64_t d,
                                int64_t h, int64_t w) {
    const int64_t output[CD_SPATIAL] = {d, h, w};
    int64_t tap = 0;
    for (int i = 0; i < CD_SPATIAL; i++) {
        int64_t distance = input[CD_D + i] - cd_window_input(window, i, output[i], 0);
        if (window->dilation[i] != 1) {
            if (distance % window->dilation[i] != 0)
                return -1;
            distance /= window->dilation[i];
        }
        tap = tap * window->size[i] + distance;
    }
    return tap;
}
