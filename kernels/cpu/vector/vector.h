// Vectors as wide as the instruction set that this is built for, and how they meet memory. Only
// this header names instructions.
#pragma once

#include "kernels/cpu/routines.h"

#if defined(__AVX512F__)
#define LANES 16
#define PANEL_VECTORS 4
#elif defined(__AVX2__)
#define LANES 8
#define PANEL_VECTORS 2
#else
#define LANES 4
#define PANEL_VECTORS 2
#endif

#ifdef __SSE2__
#include <immintrin.h>
#endif
#include <math.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

typedef float vector __attribute__((vector_size(4 * LANES)));
typedef int32_t mask __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef uint16_t halves __attribute__((vector_size(2 * LANES)));
typedef double doubles __attribute__((vector_size(4 * LANES), aligned(8), may_alias));
typedef float loose_vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

INLINE vector splat(float value) {
    return value - (vector){0};
}

INLINE vector load(const float *from) {
    return *(const loose_vector *)from;
}

INLINE void store(float *to, vector value) {
    *(loose_vector *)to = value;
}

INLINE vector choose(mask condition, vector yes, vector no) {
    return (vector)((condition & (mask)yes) | (~condition & (mask)no));
}

// NaN stays NaN.
INLINE vector at_least(vector value, vector least) {
#if LANES == 16
    return _mm512_max_ps(least, value);
#elif LANES == 8
    return _mm256_max_ps(least, value);
#else
    return choose(value < least, least, value);
#endif
}

INLINE vector where_positive(vector gate, vector value) {
#if LANES == 16
    return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(gate, splat(0), _CMP_GT_OQ), value);
#else
    return (vector)((gate > 0) & (mask)value);
#endif
}

INLINE vector square_root(vector value) {
#if LANES == 16
    return _mm512_sqrt_ps(value);
#elif LANES == 8
    return _mm256_sqrt_ps(value);
#elif defined(__SSE2__)
    return _mm_sqrt_ps(value);
#else
    return (vector){sqrtf(value[0]), sqrtf(value[1]), sqrtf(value[2]), sqrtf(value[3])};
#endif
}

// The first or the second half of the lanes.
INLINE doubles half_in_double(vector value, int half) {
#if LANES == 16
    return _mm512_cvtps_pd(half ? _mm512_extractf32x8_ps(value, 1) : _mm512_castps512_ps256(value));
#elif LANES == 8
    return _mm256_cvtps_pd(half ? _mm256_extractf128_ps(value, 1) : _mm256_castps256_ps128(value));
#else
    return half ? (doubles){value[2], value[3]} : (doubles){value[0], value[1]};
#endif
}

// The lanes of the first or second halves of two vectors, in turn.
#if LANES == 16
#define ZIP(a, b, i)                                                                               \
    __builtin_shufflevector(a, b, (i), (i) + 16, (i) + 1, (i) + 17, (i) + 2, (i) + 18, (i) + 3,    \
                            (i) + 19, (i) + 4, (i) + 20, (i) + 5, (i) + 21, (i) + 6, (i) + 22,     \
                            (i) + 7, (i) + 23)
#elif LANES == 8
#define ZIP(a, b, i)                                                                               \
    __builtin_shufflevector(a, b, (i), (i) + 8, (i) + 1, (i) + 9, (i) + 2, (i) + 10, (i) + 3,      \
                            (i) + 11)
#else
#define ZIP(a, b, i) __builtin_shufflevector(a, b, (i), (i) + 4, (i) + 1, (i) + 5)
#endif

INLINE void transpose(vector square[LANES]) {
    UNROLL for (int round = 1; round < LANES; round *= 2) {
        vector zipped[LANES];
        UNROLL for (int64_t i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = ZIP(square[i], square[i + LANES / 2], 0);
            zipped[2 * i + 1] = ZIP(square[i], square[i + LANES / 2], LANES / 2);
        }
        UNROLL for (int i = 0; i < LANES; i++) square[i] = zipped[i];
    }
}

// ---- The first `count` lanes alone, from 1 to LANES. The others are read as zero.

#if LANES == 16
INLINE __mmask16 first_lanes(int64_t count) {
    return (__mmask16)((1U << count) - 1);
}
#elif LANES == 8
INLINE __m256i first_lanes(int64_t count) {
    return (__m256i)((mask){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count);
}
#endif

INLINE vector load_some(const float *from, int64_t count) {
    if (count == LANES)
        return load(from);
#if LANES == 16
    return _mm512_maskz_loadu_ps(first_lanes(count), from);
#elif LANES == 8
    return _mm256_maskload_ps(from, first_lanes(count));
#else
    return (vector){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
}

INLINE void store_some(float *to, vector value, int64_t count) {
    if (count == LANES) {
        store(to, value);
        return;
    }
#if LANES == 16
    _mm512_mask_storeu_ps(to, first_lanes(count), value);
#else
    UNROLL for (int i = 0; i < LANES - 1; i++) {
        if (i < count)
            to[i] = value[i];
    }
#endif
}

INLINE vector load_bf16(const uint16_t *from, int64_t count) {
#if LANES == 16
    return (vector)((words)_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(first_lanes(count), from))
                    << 16);
#else
    halves narrow = {0};
    if (count == LANES)
        memcpy(&narrow, from, sizeof narrow);
    else
        memcpy(&narrow, from, (size_t)count * sizeof *from);
    return (vector)(__builtin_convertvector(narrow, words) << 16);
#endif
}

// Rounds as cd_bf16_round does.
INLINE void store_bf16(uint16_t *to, vector value, int64_t count) {
    words bits = (words)value;
    words rounded = bits + 0x7fffU + ((bits >> 16) & 1U);
#if LANES == 16
    __mmask16 is_nan = _mm512_cmp_ps_mask(value, value, _CMP_UNORD_Q);
    rounded = (words)_mm512_mask_mov_epi32((__m512i)rounded, is_nan, (__m512i)(bits | 0x400000U));
    _mm256_mask_storeu_epi16(to, first_lanes(count),
                             _mm512_cvtepi32_epi16((__m512i)(rounded >> 16)));
#else
    mask is_nan = (mask)(bits & 0x7fffffffU) > 0x7f800000;
    rounded = (words)choose(is_nan, (vector)(bits | 0x400000U), (vector)rounded) >> 16;
    halves narrow = __builtin_convertvector(rounded, halves);
    if (count == LANES)
        memcpy(to, &narrow, sizeof narrow);
    else
        memcpy(to, &narrow, (size_t)count * sizeof *to);
#endif
}

// ---- Sources and sinks of CD_F32 or CD_BF16.

INLINE vector get(cd_supply from, int64_t offset, int64_t count) {
    if (from.type == CD_F32)
        return load_some((const float *)from.data + offset, count);
    return load_bf16((const uint16_t *)from.data + offset, count);
}

INLINE void put(const cd_sink *to, int64_t offset, int64_t column, vector value, int64_t count) {
    if (to->bias)
        value += load_some(to->bias + column, count);
    if (to->relu)
        value = at_least(value, splat(0));
    if (to->gate.data)
        value = where_positive(get(to->gate, offset, count), value);
    if (to->type == CD_F32)
        store_some((float *)to->data + offset, value, count);
    else
        store_bf16((uint16_t *)to->data + offset, value, count);
}

INLINE int64_t lanes_left(int64_t done, int64_t count) {
    return cd_min(count - done, LANES);
}
