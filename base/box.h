// Boxes in global coordinates, and views of memory that holds one. Every tensor has five axes,
// channels last; 1-D and 2-D data have extents of 1 on the leading spatial axes. Convolution
// weights are [filter, depth, height, width, channel]. Both the C compiler and nvcc build this.
#pragma once

#include "base/number.h"

enum { CD_N, CD_D, CD_H, CD_W, CD_C, CD_AXES };
enum { CD_SPATIAL = 3 }; // spatial axis i is axis CD_D + i

typedef struct {
    int64_t begin, end;
} cd_span;

// Part `index` of `count` nearly equal parts of [0, extent). A part of a finer division that is a
// multiple of this one lies within one of these.
CD_INLINE cd_span cd_share(int64_t extent, int64_t index, int64_t count) {
    cd_span whole = {0, extent};
    if (count == 1)
        return whole;
    cd_span part = {extent * index / count, extent * (index + 1) / count};
    return part;
}

CD_INLINE int64_t cd_common_divisor(int64_t a, int64_t b) {
    while (b != 0) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

// Half-open on each axis; empty if any axis is.
typedef struct {
    int64_t begin[CD_AXES], end[CD_AXES];
} cd_box;

// `data` is the element at box.begin. Strides count elements, and the channel stride is 1.
typedef struct {
    void *data;
    cd_type type;
    cd_box box;
    int64_t stride[CD_AXES];
} cd_view;

CD_INLINE int64_t cd_box_extent(const cd_box *box, int axis) {
    return cd_max(box->end[axis] - box->begin[axis], 0);
}

CD_INLINE int64_t cd_box_volume(const cd_box *box) {
    int64_t volume = 1;
    for (int axis = 0; axis < CD_AXES; axis++)
        volume *= cd_box_extent(box, axis);
    return volume;
}

CD_INLINE bool cd_box_empty(const cd_box *box) {
    return cd_box_volume(box) == 0;
}

CD_INLINE cd_box cd_box_whole(const int64_t extent[CD_AXES]) {
    cd_box box;
    for (int axis = 0; axis < CD_AXES; axis++) {
        box.begin[axis] = 0;
        box.end[axis] = extent[axis];
    }
    return box;
}

CD_INLINE cd_box cd_box_intersect(const cd_box *a, const cd_box *b) {
    cd_box box;
    for (int axis = 0; axis < CD_AXES; axis++) {
        box.begin[axis] = cd_max(a->begin[axis], b->begin[axis]);
        box.end[axis] = cd_min(a->end[axis], b->end[axis]);
    }
    return box;
}

// Every box contains the empty one.
CD_INLINE bool cd_box_contains(const cd_box *outer, const cd_box *inner) {
    cd_box common = cd_box_intersect(outer, inner);
    return cd_box_volume(&common) == cd_box_volume(inner);
}

CD_INLINE bool cd_box_equal(const cd_box *a, const cd_box *b) {
    return cd_box_contains(a, b) && cd_box_contains(b, a);
}

// The position of element `index` of the box, counted in channels-last order.
CD_INLINE void cd_box_position(const cd_box *box, int64_t index, int64_t position[CD_AXES]) {
    for (int axis = CD_AXES - 1; axis >= 0; axis--) {
        int64_t extent = cd_max(box->end[axis] - box->begin[axis], 1);
        position[axis] = box->begin[axis] + index % extent;
        index /= extent;
    }
}

CD_INLINE cd_view cd_view_packed(void *data, cd_type type, const cd_box *box) {
    cd_view view;
    view.data = data;
    view.type = type;
    view.box = *box;
    int64_t stride = 1;
    for (int axis = CD_AXES - 1; axis >= 0; axis--) {
        view.stride[axis] = stride;
        stride *= cd_box_extent(box, axis);
    }
    return view;
}

// Elements from view->data to a global position.
CD_INLINE int64_t cd_view_offset(const cd_view *view, const int64_t position[CD_AXES]) {
    int64_t offset = 0;
    for (int axis = 0; axis < CD_AXES; axis++)
        offset += (position[axis] - view->box.begin[axis]) * view->stride[axis];
    return offset;
}

// Elements from view->data to just past the last one.
CD_INLINE int64_t cd_view_span(const cd_view *view) {
    int64_t span = 1;
    for (int axis = 0; axis < CD_AXES; axis++)
        span += (cd_box_extent(&view->box, axis) - 1) * view->stride[axis];
    return cd_box_empty(&view->box) ? 0 : span;
}

// The part of a view in `box`, which it contains.
CD_INLINE cd_view cd_view_part(const cd_view *view, const cd_box *box) {
    cd_view part = *view;
    part.box = *box;
    if (view->data && !cd_box_empty(box))
        part.data =
            (char *)view->data + cd_view_offset(view, box->begin) * cd_type_bytes(view->type);
    return part;
}

// How many elements lie one after another in memory, from each start of a run.
CD_INLINE int64_t cd_view_run(const cd_view *view) {
    int64_t run = 1;
    for (int axis = CD_AXES - 1; axis >= 0; axis--) {
        int64_t extent = cd_box_extent(&view->box, axis);
        if (extent > 1 && view->stride[axis] != run)
            break;
        run *= extent;
    }
    return run;
}

CD_INLINE bool cd_view_is_packed(const cd_view *view) {
    return cd_box_empty(&view->box) || cd_view_run(view) == cd_box_volume(&view->box);
}

// A box cut into pieces of at most `most` elements, each a contiguous range of the box's own
// channels-last order, in that order.
typedef struct {
    cd_box box;
    int axis; // pieces are `step` long on this axis, 1 on those before it, and whole after it
    int64_t step, count;
} cd_pieces;

cd_pieces cd_pieces_cut(const cd_box *box, int64_t most);
cd_box cd_pieces_at(const cd_pieces *pieces, int64_t index);
