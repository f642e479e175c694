// What has been prepared, found again by the bytes that describe it.
#pragma once

#include "base/pool.h"

enum { CD_CACHE_BUCKETS = 1024 };

// Starts as {0}. All keys of a cache have one size, a multiple of 4, and so have all values.
typedef struct {
    cd_pool pool;
    int64_t count;
    struct cd_cache_entry *bucket[CD_CACHE_BUCKETS];
} cd_cache;

// The key's value, which starts as zeros and never moves.
void *cd_cache_at(cd_cache *cache, const void *key, size_t key_bytes, size_t value_bytes);

// Shows each value to `release`, and frees all.
void cd_cache_free(cd_cache *cache, void (*release)(void *value));
