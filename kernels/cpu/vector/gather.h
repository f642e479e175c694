// Pooling and resampling: a few pixels make each one, a vector of channels at a time.
#pragma once

#include "kernels/cpu/vector/compute.h"

typedef enum { BLEND, MAXIMUM, ROUTE } gathering;

INLINE vector find_maximum(const cd_gather *gather, int64_t from, int64_t taps, int64_t count) {
    vector best = splat(-INFINITY), tap = splat(-1);
    if (gather->terms > 0) {
        best = get(gather->from, from + gather->term[0].offset, count);
        tap = splat(gather->term[0].value);
    }
    for (int64_t t = 1; t < gather->terms; t++) {
        vector value = get(gather->from, from + gather->term[t].offset, count);
        mask stays = (value <= best) | is_nan(best);
        best = choose(stays, best, value);
        tap = choose(stays, tap, splat(gather->term[t].value));
    }
    if (gather->taps)
        store_some(gather->taps + taps, tap, count);
    return best;
}

INLINE vector gather_vector(const cd_gather *gather, gathering kind, int64_t from, int64_t taps,
                            int64_t count) {
    if (kind == MAXIMUM)
        return find_maximum(gather, from, taps, count);
    vector sum = splat(0);
    for (const cd_term *term = gather->term; term < gather->term + gather->terms; term++) {
        vector value = get(gather->from, from + term->offset, count);
        if (kind == BLEND)
            sum += value * term->value;
        else
            sum += choose(load_some(gather->taps + taps + term->tap_offset, count) == term->value,
                          value, splat(0));
    }
    return sum;
}

// `plain` promises whole vectors, and `type` on both sides.
INLINE void gather_pixels(const cd_gather *given, gathering kind, bool plain, cd_type type) {
    cd_gather gather = *given;
    cd_sink to = {.data = gather.to.data, .type = plain ? type : gather.to.type};
    if (plain)
        gather.from.type = type;
    for (int64_t i = 0; i < gather.pixels; i++)
        for (int64_t j = 0; j < gather.channels; j += LANES) {
            int64_t count = plain ? LANES : lanes_left(j, gather.channels);
            put(&to, i * gather.to_step + j, j,
                gather_vector(&gather, kind, i * gather.from_step + j, i * gather.tap_step + j,
                              count),
                count);
        }
}

INLINE void gather_any(const cd_gather *gather, gathering kind) {
    cd_type type = gather->from.type;
    if (gather->to.type != type || gather->channels % LANES != 0)
        gather_pixels(gather, kind, false, type);
    else if (type == CD_F32)
        gather_pixels(gather, kind, true, CD_F32);
    else
        gather_pixels(gather, kind, true, CD_BF16);
}

static void blend(const cd_gather *gather) {
    gather_any(gather, BLEND);
}

static void maximum(const cd_gather *gather) {
    gather_any(gather, MAXIMUM);
}

static void route(const cd_gather *gather) {
    gather_any(gather, ROUTE);
}
