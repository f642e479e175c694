#include "engine/io/augment.h"

#include <inttypes.h>

#include "base/random.h"

// The draws under a position's key; the first two have one for each axis.
enum { DRAW_ORIGIN = 0, DRAW_FLIP = CD_AXES, DRAW_FOREGROUND = 2 * CD_AXES, DRAW_PIXEL };

void cd_crop_extent(const cd_dataset *set, const cd_augment *augment, int file,
                    int64_t extent[CD_AXES]) {
    memcpy(extent, cd_set_extent(set, CD_SOURCE_INPUT, file), CD_AXES * sizeof *extent);
    extent[CD_N] = 1;
    for (int i = CD_SPATIAL - set->options.dims; augment && i < CD_SPATIAL; i++)
        extent[CD_D + i] = augment->crop[i] ? augment->crop[i] : extent[CD_D + i];
}

static int64_t common_divisor(int64_t a, int64_t b) {
    return b ? common_divisor(b, a % b) : a;
}

// A multiple of `step`: drawn, or that nearest to `wanted` if it is given. A crop that is larger
// than the padded sample has the sample in its middle.
static int64_t choose_origin(int64_t size, int64_t pad, int64_t extent, int64_t step,
                             const int64_t *wanted, uint64_t random) {
    int64_t least = cd_ceil_divide(-pad, step);
    int64_t most = cd_floor_divide(size + pad - extent, step);
    if (most < least)
        return (size - extent) / 2 / step * step;
    if (wanted)
        return cd_min(cd_max(cd_floor_divide(*wanted, step), least), most) * step;
    return (least + (int64_t)(random % (uint64_t)(most - least + 1))) * step;
}

cd_status cd_crop_choose(cd_dataset *set, const cd_augment *augment, cd_place place, uint64_t key,
                         cd_source source, cd_crop *crop) {
    const int64_t *input = cd_set_extent(set, CD_SOURCE_INPUT, place.file);
    bool image = set->expected && cd_extent_is_image(set->target.extent);
    const int64_t *target = image ? cd_set_extent(set, CD_SOURCE_TARGET, place.file) : input;
    *crop = (cd_crop){.origin[CD_N] = place.sample, .extent = {1, 1, 1, 1, 1}};
    if (source == CD_SOURCE_INPUT || image)
        cd_crop_extent(set, augment, place.file, crop->extent);
    if (source == CD_SOURCE_TARGET)
        crop->extent[CD_C] = set->target.extent[CD_C];
    if (source == CD_SOURCE_TARGET && !image)
        return CD_OK;

    int64_t pixel[CD_AXES] = {0};
    bool centred = false;
    if (augment && image && cd_random_uniform(key, DRAW_FOREGROUND) < augment->foreground)
        CD_TRY(cd_set_labelled_pixel(set, place, cd_random_mix(key, DRAW_PIXEL), pixel, &centred));
    for (int axis = CD_C - set->options.dims; axis < CD_C; axis++) {
        // `step` pixels of the input are `stride` of the target.
        int64_t divisor = common_divisor(input[axis], target[axis]);
        int64_t step = input[axis] / divisor;
        int64_t stride = target[axis] / divisor;
        if (crop->extent[axis] % step)
            return CD_FAIL(CD_BAD_INPUT,
                           "data.augment.crop is %" PRId64 ", but an input of %" PRId64
                           " has a target of %" PRId64 ", so it must be a multiple of %" PRId64,
                           crop->extent[axis], input[axis], target[axis], step);
        if (augment) {
            int64_t wanted = pixel[axis] * step / stride - crop->extent[axis] / 2;
            crop->origin[axis] = choose_origin(input[axis], augment->pad[axis - CD_D],
                                               crop->extent[axis], step, centred ? &wanted : NULL,
                                               cd_random_mix(key, DRAW_ORIGIN + (uint64_t)axis));
            crop->flip[axis] =
                augment->flip[axis - CD_D] && cd_random_mix(key, DRAW_FLIP + (uint64_t)axis) >> 63;
        }
        if (source == CD_SOURCE_TARGET) {
            crop->origin[axis] = crop->origin[axis] / step * stride;
            crop->extent[axis] = crop->extent[axis] / step * stride;
        }
    }
    return CD_OK;
}

cd_status cd_crop_read(cd_dataset *set, cd_source source, cd_place place, const cd_crop *crop,
                       const cd_view *view) {
    const int64_t *size = cd_set_extent(set, source, place.file);
    cd_box inside = view->box; // what is both in the crop and in the sample
    for (int axis = CD_D; axis < CD_AXES; axis++) {
        int64_t begin = crop->flip[axis] ? crop->origin[axis] + crop->extent[axis] - size[axis]
                                         : -crop->origin[axis];
        inside.begin[axis] = cd_max(inside.begin[axis], cd_max(begin, 0));
        inside.end[axis] = cd_min(inside.end[axis], cd_min(begin + size[axis], crop->extent[axis]));
    }
    float outside = source == CD_SOURCE_TARGET && set->target.classes ? -1 : 0;
    int64_t volume = cd_box_volume(&view->box);
    for (int64_t i = cd_box_volume(&inside) < volume ? 0 : volume; i < volume; i++)
        ((float *)view->data)[i] = outside;
    if (cd_box_empty(&inside))
        return CD_OK;

    cd_view part = cd_view_part(view, &inside);
    part.box.begin[CD_N] = place.sample;
    part.box.end[CD_N] = place.sample + 1;
    cd_view flipped = part;
    for (int axis = CD_D; axis < CD_C; axis++) {
        int64_t length = cd_box_extent(&inside, axis);
        flipped.box.begin[axis] =
            crop->origin[axis] +
            (crop->flip[axis] ? crop->extent[axis] - inside.end[axis] : inside.begin[axis]);
        flipped.box.end[axis] = flipped.box.begin[axis] + length;
        if (crop->flip[axis]) {
            flipped.data = (float *)flipped.data + (length - 1) * part.stride[axis];
            flipped.stride[axis] = -part.stride[axis];
        }
    }
    return source == CD_SOURCE_INPUT ? cd_set_read_values(set, source, place.file, &flipped, &part)
                                     : cd_set_read_targets(set, place.file, &flipped, &part);
}
