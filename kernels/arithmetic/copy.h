// Copies that convert, add or take the maximum, and fills.
#pragma once

#include <math.h>

#include "base/device.h"
#include "kernels/arithmetic/lanes.h"

// A NaN wins a maximum.
#define CD_COMBINED(combine, old, value)                                                           \
    ((combine) == CD_COMBINE_ADD     ? (old) + (value)                                             \
     : (old) > (value) || isnan(old) ? (old)                                                       \
                                     : (value))

CD_INLINE void cd_copy_element(const cd_view *to, int64_t to_offset, const cd_view *from,
                               int64_t from_offset, cd_combine combine) {
    if (to->type == CD_F64 || from->type == CD_F64) {
        double value = cd_number_load(from->data, from->type, from_offset);
        if (combine != CD_COMBINE_REPLACE) {
            double old = cd_number_load(to->data, to->type, to_offset);
            value = CD_COMBINED(combine, old, value);
        }
        cd_number_store(to->data, to->type, to_offset, value);
        return;
    }
    float value = cd_float_load(from->data, from->type, from_offset);
    if (combine != CD_COMBINE_REPLACE) {
        float old = cd_float_load(to->data, to->type, to_offset);
        value = CD_COMBINED(combine, old, value);
    }
    cd_float_store(to->data, to->type, to_offset, value);
}

// `index` is below cd_lanes_count of the box of `to`.
CD_INLINE void cd_copy_at(const cd_view *to, const cd_view *from, cd_combine combine,
                          int64_t index) {
    cd_lanes lanes = cd_lanes_at(&to->box, index);
    int64_t to_offset = cd_view_offset(to, lanes.position), from_offset = 0;
    for (int axis = 0; axis < CD_AXES; axis++)
        from_offset += (lanes.position[axis] - to->box.begin[axis]) * from->stride[axis];
    CD_EACH_LANE(lane, &lanes) {
        cd_copy_element(to, to_offset + lane * lanes.step, from, from_offset + lane * lanes.step,
                        combine);
    }
}

CD_INLINE void cd_fill_at(const cd_view *to, double value, int64_t index) {
    cd_lanes lanes = cd_lanes_at(&to->box, index);
    int64_t offset = cd_view_offset(to, lanes.position);
    CD_EACH_LANE(lane, &lanes) {
        cd_number_store(to->data, to->type, offset + lane * lanes.step, value);
    }
}
