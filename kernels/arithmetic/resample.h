// Separable linear maps between positions: upsampling, average pooling, flips and edge padding.
#pragma once

#include "kernels/arithmetic/lanes.h"
#include "kernels/arithmetic/window.h"

// The inputs that one output reads. The first has one weight, and the others share another.
typedef struct {
    cd_span inputs;
    float first_weight, other_weight;
} cd_resample_row;

CD_INLINE cd_resample_row cd_resample_row_of(const cd_resample_axis *axis, int64_t output) {
    int64_t place = output * axis->scale + axis->offset;
    cd_resample_row row = {{place, place + axis->size}, 1, 0};
    if (axis->mode == CD_RESAMPLE_AVERAGE) {
        int64_t count = cd_min(row.inputs.end, axis->count_end) - cd_max(place, axis->count_begin);
        row.first_weight = row.other_weight = count > 0 ? 1 / (float)count : 0;
        return row;
    }
    place = cd_min(cd_max(place, 0), (axis->inputs - 1) * axis->divisor);
    row.inputs.begin = axis->divisor == 1 ? place : place / axis->divisor;
    row.inputs.end = row.inputs.begin + 1;
    int64_t remainder = place - row.inputs.begin * axis->divisor;
    if (axis->mode == CD_RESAMPLE_LINEAR && remainder != 0) {
        row.inputs.end++;
        row.other_weight = (float)remainder / (float)axis->divisor;
        row.first_weight = 1 - row.other_weight;
    }
    return row;
}

// The outputs in [begin, end) that read an input.
CD_INLINE cd_span cd_resample_readers(const cd_resample_axis *axis, int64_t input, int64_t begin,
                                      int64_t end) {
    // Bounds on output * scale + offset. Clamping sends all that lies outside to the two ends.
    const int64_t far = (int64_t)1 << 60;
    int64_t low = input - axis->size + 1, high = input;
    if (axis->mode != CD_RESAMPLE_AVERAGE) {
        low = input * axis->divisor - (axis->mode == CD_RESAMPLE_LINEAR ? axis->divisor - 1 : 0);
        low = input == 0 ? -far : low;
        high = input == axis->inputs - 1 ? far : (input + 1) * axis->divisor - 1;
    }
    low -= axis->offset;
    high -= axis->offset;
    if (axis->scale > 0)
        return cd_span_of_multiples(low, high, axis->scale, begin, end);
    if (axis->scale < 0)
        return cd_span_of_multiples(-high, -low, -axis->scale, begin, end);
    cd_span all_or_none = {begin, low <= 0 && high >= 0 ? end : begin};
    return all_or_none;
}

// The positions of `from` that a position of the result gathers on spatial axis i.
CD_INLINE cd_resample_row cd_resample_gathered(const cd_resample *resample, int i, int64_t position,
                                               const cd_box *from) {
    const cd_resample_axis *axis = &resample->axis[i];
    int64_t begin = from->begin[CD_D + i], end = from->end[CD_D + i];
    if (resample->transposed) {
        cd_resample_row row = {cd_resample_readers(axis, position, begin, end), 0, 0};
        return row;
    }
    cd_resample_row row = cd_resample_row_of(axis, position);
    if (row.inputs.begin < begin) {
        row.inputs.begin = begin;
        row.first_weight = row.other_weight;
    }
    row.inputs.end = cd_min(row.inputs.end, end);
    return row;
}

CD_INLINE float cd_resample_weight(const cd_resample *resample, int i, int64_t position,
                                   const cd_resample_row *gathered, int64_t from) {
    if (!resample->transposed)
        return from == gathered->inputs.begin ? gathered->first_weight : gathered->other_weight;
    if (resample->axis[i].mode == CD_RESAMPLE_NEAREST)
        return 1;
    cd_resample_row row = cd_resample_row_of(&resample->axis[i], from);
    return position == row.inputs.begin ? row.first_weight : row.other_weight;
}

// `index` is below cd_lanes_count of the box of `to`.
CD_INLINE void cd_resample_at(const cd_resample *resample, const cd_view *from, const cd_view *to,
                              int64_t index) {
    cd_lanes lanes = cd_lanes_at(&to->box, index);
    const int64_t *at = lanes.position;
    cd_resample_row depth = cd_resample_gathered(resample, 0, at[CD_D], &from->box);
    cd_resample_row height = cd_resample_gathered(resample, 1, at[CD_H], &from->box);
    cd_resample_row width = cd_resample_gathered(resample, 2, at[CD_W], &from->box);
    if (!cd_lanes_meet(&lanes, &from->box))
        depth.inputs.end = depth.inputs.begin;
    float sum[CD_LANES] = {0};
    for (int64_t d = depth.inputs.begin; d < depth.inputs.end; d++) {
        float plane = cd_resample_weight(resample, 0, at[CD_D], &depth, d);
        for (int64_t h = height.inputs.begin; h < height.inputs.end; h++) {
            float line = plane * cd_resample_weight(resample, 1, at[CD_H], &height, h);
            for (int64_t w = width.inputs.begin; w < width.inputs.end; w++) {
                float weight = line * cd_resample_weight(resample, 2, at[CD_W], &width, w);
                int64_t offset = cd_lanes_offset(&lanes, from, d, h, w);
                CD_EACH_LANE(lane, &lanes) {
                    sum[lane] +=
                        weight * cd_float_load(from->data, from->type, offset + lane * lanes.step);
                }
            }
        }
    }
    int64_t offset = cd_view_offset(to, at);
    CD_EACH_LANE(lane, &lanes) {
        cd_float_store(to->data, to->type, offset + lane * lanes.step, sum[lane]);
    }
}
