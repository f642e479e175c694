// Moving blocks of pixels into channels, and back.
#pragma once

#include "kernels/arithmetic/copy.h"

// The position in the other tensor of a position of the result.
CD_INLINE void cd_shuffle_source(const cd_shuffle *shuffle, const int64_t to[CD_AXES],
                                 int64_t from[CD_AXES]) {
    int64_t pixels = shuffle->block[0] * shuffle->block[1] * shuffle->block[2];
    from[CD_N] = to[CD_N];
    if (shuffle->to_space) {
        int64_t pixel = 0;
        for (int i = 0; i < CD_SPATIAL; i++) {
            from[CD_D + i] = to[CD_D + i] / shuffle->block[i];
            pixel = pixel * shuffle->block[i] + to[CD_D + i] % shuffle->block[i];
        }
        from[CD_C] =
            shuffle->block_major ? pixel * shuffle->channels + to[CD_C] : to[CD_C] * pixels + pixel;
        return;
    }
    int64_t pixel = shuffle->block_major ? to[CD_C] / shuffle->channels : to[CD_C] % pixels;
    from[CD_C] = shuffle->block_major ? to[CD_C] % shuffle->channels : to[CD_C] / pixels;
    for (int i = CD_SPATIAL - 1; i >= 0; i--) {
        from[CD_D + i] = to[CD_D + i] * shuffle->block[i] + pixel % shuffle->block[i];
        pixel /= shuffle->block[i];
    }
}

// `index` is below the volume of the box of `to`.
CD_INLINE void cd_shuffle_at(const cd_shuffle *shuffle, const cd_view *from, const cd_view *to,
                             int64_t index) {
    int64_t position[CD_AXES], source[CD_AXES];
    cd_box_position(&to->box, index, position);
    cd_shuffle_source(shuffle, position, source);
    bool present = true;
    for (int axis = 0; axis < CD_AXES; axis++)
        present &= source[axis] >= from->box.begin[axis] && source[axis] < from->box.end[axis];
    int64_t offset = cd_view_offset(to, position);
    if (present)
        cd_copy_element(to, offset, from, cd_view_offset(from, source), CD_COMBINE_REPLACE);
    else
        cd_float_store(to->data, to->type, offset, 0);
}
