// A counter-based generator: a number depends on its key and position alone, so it is the same
// under any split. Both the C compiler and nvcc build this header.
#pragma once

#include "base/number.h"

// The independent streams under one seed.
typedef enum {
    CD_STREAM_WEIGHTS = 1,
    CD_STREAM_DROPOUT,
    CD_STREAM_SHUFFLE,
    CD_STREAM_AUGMENT,
    CD_STREAM_HOLDOUT,
} cd_stream;

// 64 random bits (SplitMix64), fit to be the key of a further level: mix(mix(seed, step), sample).
CD_INLINE uint64_t cd_random_mix(uint64_t key, uint64_t counter) {
    uint64_t bits = key + (counter + 1) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return bits ^ (bits >> 31);
}

// In [0, 1).
CD_INLINE float cd_random_uniform(uint64_t key, uint64_t counter) {
    return (float)(int32_t)(cd_random_mix(key, counter) >> 40) * (1.0F / 16777216.0F);
}

// Mixes bytes into a key: a fingerprint, not proof against someone who picks the bytes.
CD_INLINE uint64_t cd_hash_bytes(uint64_t key, const void *data, size_t bytes) {
    // The analyzer takes the bytes of a wider number for unset.
    for (size_t i = 0; i < bytes; i++) // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage)
        key = cd_random_mix(key, ((const unsigned char *)data)[i]);
    return key;
}
