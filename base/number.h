// Number types and integer helpers. Both the C compiler and nvcc build this header.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define CD_INLINE static __forceinline__ __host__ __device__
#else
#define CD_INLINE static inline
#endif

#define CD_KIB INT64_C(1024)
#define CD_MIB (1024 * CD_KIB)
#define CD_GIB (1024 * CD_MIB)

typedef enum { CD_F32, CD_F64, CD_BF16 } cd_type;

// How convolutions multiply. Under CD_PRECISION_BF16 large activations are stored in bf16 too.
typedef enum { CD_PRECISION_FP32, CD_PRECISION_TF32, CD_PRECISION_BF16 } cd_precision;

CD_INLINE int64_t cd_type_bytes(cd_type type) {
    return type == CD_F32 ? 4 : type == CD_F64 ? 8 : 2;
}

CD_INLINE int64_t cd_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

CD_INLINE int64_t cd_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

// The divisor is positive; the dividend may be negative.
CD_INLINE int64_t cd_floor_divide(int64_t a, int64_t b) {
    return a / b - (a % b < 0);
}

CD_INLINE int64_t cd_ceil_divide(int64_t a, int64_t b) {
    return cd_floor_divide(a + b - 1, b);
}

CD_INLINE int64_t cd_round_up(int64_t a, int64_t multiple) {
    return cd_ceil_divide(a, multiple) * multiple;
}

CD_INLINE float cd_bf16_widen(uint16_t half) {
    uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

// Rounds to the nearest even; NaN stays NaN.
CD_INLINE uint16_t cd_bf16_round(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint32_t rounded = bits + 0x7fffU + ((bits >> 16) & 1U);
    return (uint16_t)(((bits & 0x7fffffffU) > 0x7f800000U ? bits | 0x400000U : rounded) >> 16);
}

// From IEEE half precision.
CD_INLINE float cd_f16_widen(uint16_t half) {
    int exponent = half >> 10 & 31;
    uint32_t bits = (uint32_t)(half & 0x7fff) << 13 | (exponent == 31 ? 0x7f800000U : 0);
    float value;
    memcpy(&value, &bits, sizeof value);
    value = exponent == 0 ? (float)(half & 0x3ff) * 0x1p-24F : value * 0x1p112F;
    return half >> 15 ? -value : value;
}

CD_INLINE double cd_number_load(const void *data, cd_type type, int64_t index) {
    if (type == CD_F32)
        return ((const float *)data)[index];
    if (type == CD_F64)
        return ((const double *)data)[index];
    return cd_bf16_widen(((const uint16_t *)data)[index]);
}

CD_INLINE void cd_number_store(void *data, cd_type type, int64_t index, double value) {
    if (type == CD_F32)
        ((float *)data)[index] = (float)value;
    else if (type == CD_F64)
        ((double *)data)[index] = value;
    else
        ((uint16_t *)data)[index] = cd_bf16_round((float)value);
}
