#include "engine/io/pack/resize.h"

#include <math.h>

enum { MOST_ELEMENTS = 1024 * 1024 }; // that are read at once, unless one pixel needs more

typedef struct {
    int64_t from, to; // lengths
    bool nearest;
} stretch;

typedef struct {
    int64_t begin, end;
    double centre, width;
} taps;

static taps taps_of(const stretch *along, int64_t pixel) {
    double step = (double)along->from / (double)along->to;
    taps result = {.centre = ((double)pixel + 0.5) * step, .width = fmax(step, 1)};
    if (along->nearest || along->from == along->to) {
        result.begin = (int64_t)result.centre;
        result.end = result.begin + 1;
    } else {
        result.begin = cd_max((int64_t)(result.centre - result.width + 0.5), 0);
        result.end = cd_min((int64_t)(result.centre + result.width + 0.5), along->from);
    }
    return result;
}

static double weight_of(const taps *span, int64_t pixel) {
    return fmax(1 - fabs((double)pixel + 0.5 - span->centre) / span->width, 1e-12);
}

// Both views are packed, and differ on `axis` alone; `to` starts as zeros.
static void resize_axis(const stretch *along, int axis, const cd_view *from, const cd_view *to) {
    int64_t inner = to->stride[axis];
    int64_t from_outer = from->stride[axis - 1];
    int64_t to_outer = to->stride[axis - 1];
    int64_t outers = cd_box_volume(&to->box) / to_outer;
    for (int64_t pixel = to->box.begin[axis]; pixel < to->box.end[axis]; pixel++) {
        taps span = taps_of(along, pixel);
        double total = 0;
        for (int64_t tap = span.begin; tap < span.end; tap++)
            total += weight_of(&span, tap);
        for (int64_t tap = span.begin; tap < span.end; tap++) {
            float weight = (float)(weight_of(&span, tap) / total);
            const float *source = (const float *)from->data + (tap - from->box.begin[axis]) * inner;
            float *sums = (float *)to->data + (pixel - to->box.begin[axis]) * inner;
            for (int64_t outer = 0; outer < outers; outer++)
                for (int64_t i = 0; i < inner; i++)
                    sums[outer * to_outer + i] += weight * source[outer * from_outer + i];
        }
    }
}

static cd_status resize(cd_pool *pool, cd_field *field, int file, const stretch *axes,
                        const cd_box *needed, const cd_view *to) {
    cd_view held = cd_view_packed(CD_NEW(pool, float, cd_box_volume(needed)), CD_F32, needed);
    CD_TRY(cd_field_read(field, file, &held));
    for (int axis = CD_D; axis < CD_C; axis++) {
        if (axes[axis].from == axes[axis].to)
            continue;
        cd_box box = held.box;
        box.begin[axis] = to->box.begin[axis];
        box.end[axis] = to->box.end[axis];
        cd_view next = cd_view_packed(CD_NEW(pool, float, cd_box_volume(&box)), CD_F32, &box);
        resize_axis(&axes[axis], axis, &held, &next);
        held = next;
    }
    cd_array_convert(NULL, held.data, held.stride, to);
    return CD_OK;
}

cd_status cd_resize_read(cd_field *field, int file, const int64_t extent[CD_AXES], bool labels,
                         const cd_view *to) {
    const int64_t *size = cd_field_layout(field, file)->extent;
    if (memcmp(&size[CD_D], &extent[CD_D], CD_SPATIAL * sizeof *size) == 0)
        return cd_field_read(field, file, to);
    stretch axes[CD_AXES];
    cd_box needed = to->box;
    int outermost = -1;
    for (int axis = CD_W; axis >= CD_D; axis--) {
        axes[axis] = (stretch){size[axis], extent[axis], labels};
        needed.begin[axis] = taps_of(&axes[axis], to->box.begin[axis]).begin;
        needed.end[axis] = taps_of(&axes[axis], to->box.end[axis] - 1).end;
        outermost = cd_box_extent(&to->box, axis) > 1 ? axis : outermost;
    }
    if (cd_box_volume(&needed) > MOST_ELEMENTS && outermost >= 0) {
        cd_box halves[2];
        cd_box_halve(&to->box, outermost, halves);
        cd_view parts[] = {cd_view_part(to, &halves[0]), cd_view_part(to, &halves[1])};
        CD_TRY(cd_resize_read(field, file, extent, labels, &parts[0]));
        return cd_resize_read(field, file, extent, labels, &parts[1]);
    }
    cd_pool pool = {0};
    cd_status status = resize(&pool, field, file, axes, &needed, to);
    cd_pool_free(&pool);
    return status;
}
