// How a gather divides its output. The headers of this folder hold the arithmetic and indexing of
// each kernel, once: the reference loops over them, and a GPU runs them a thread at a time.
#pragma once

#include "base/box.h"

enum { CD_LANES = 4 };

// Keeps a GPU thread's small arrays in registers.
#ifdef __CUDA_ARCH__
#define CD_UNROLL _Pragma("unroll")
#else
#define CD_UNROLL
#endif

// Up to CD_LANES channels of one pixel, which share the work of finding their inputs. They lie
// `step` apart, so that neighbouring GPU threads touch neighbouring memory.
typedef struct {
    int64_t position[CD_AXES]; // of the first
    int64_t step, channel_end;
} cd_lanes;

// The box whose elements are the first lanes.
CD_INLINE cd_box cd_lanes_firsts(const cd_box *box) {
    cd_box firsts = *box;
    firsts.end[CD_C] = box->begin[CD_C] + (cd_box_extent(box, CD_C) + CD_LANES - 1) / CD_LANES;
    return firsts;
}

CD_INLINE int64_t cd_lanes_count(const cd_box *box) {
    cd_box firsts = cd_lanes_firsts(box);
    return cd_box_volume(&firsts);
}

// Indices below cd_lanes_count cover each element of the box once.
CD_INLINE cd_lanes cd_lanes_at(const cd_box *box, int64_t index) {
    cd_box firsts = cd_lanes_firsts(box);
    cd_lanes lanes;
    cd_box_position(&firsts, index, lanes.position);
    lanes.step = cd_box_extent(&firsts, CD_C);
    lanes.channel_end = box->end[CD_C];
    return lanes;
}

CD_INLINE bool cd_lanes_has(const cd_lanes *lanes, int lane) {
    return lanes->position[CD_C] + lane * lanes->step < lanes->channel_end;
}

#define CD_EACH_LANE(lane, lanes)                                                                  \
    CD_UNROLL                                                                                      \
    for (int(lane) = 0; (lane) < CD_LANES; (lane)++)                                               \
        if (cd_lanes_has(lanes, lane))

// The offset in a view of the first lane's sample and channel, at another pixel.
CD_INLINE int64_t cd_lanes_offset(const cd_lanes *lanes, const cd_view *view, int64_t d, int64_t h,
                                  int64_t w) {
    int64_t position[CD_AXES] = {lanes->position[CD_N], d, h, w, lanes->position[CD_C]};
    return cd_view_offset(view, position);
}

// Whether a box has the lanes' sample and channels at any pixel.
CD_INLINE bool cd_lanes_meet(const cd_lanes *lanes, const cd_box *box) {
    return lanes->position[CD_N] >= box->begin[CD_N] && lanes->position[CD_N] < box->end[CD_N] &&
           box->end[CD_C] > box->begin[CD_C];
}

// As cd_number_load and cd_number_store, but without doubles, which most GPUs convert slowly.
CD_INLINE float cd_float_load(const void *data, cd_type type, int64_t index) {
    if (type == CD_F32)
        return ((const float *)data)[index];
    if (type == CD_BF16)
        return cd_bf16_widen(((const uint16_t *)data)[index]);
    return (float)((const double *)data)[index];
}

CD_INLINE void cd_float_store(void *data, cd_type type, int64_t index, float value) {
    if (type == CD_F32)
        ((float *)data)[index] = value;
    else if (type == CD_BF16)
        ((uint16_t *)data)[index] = cd_bf16_round(value);
    else
        ((double *)data)[index] = value;
}
