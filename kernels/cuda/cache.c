#include "kernels/cuda/cache.h"

#include "base/random.h"

struct cd_cache_entry {
    struct cd_cache_entry *next;
    void *key, *value;
};

static uint64_t hash(const unsigned char *key, size_t bytes) {
    uint64_t sum = 0;
    for (size_t i = 0; i < bytes; i += sizeof(uint32_t)) {
        uint32_t word = 0;
        memcpy(&word, key + i, sizeof word);
        sum = sum * 1000003 + word;
    }
    return cd_random_mix(sum, 0);
}

void *cd_cache_at(cd_cache *cache, const void *key, size_t key_bytes, size_t value_bytes) {
    struct cd_cache_entry **link = &cache->bucket[hash(key, key_bytes) % CD_CACHE_BUCKETS];
    while (*link && memcmp((*link)->key, key, key_bytes) != 0)
        link = &(*link)->next;
    if (!*link) {
        cache->count++;
        *link = CD_NEW(&cache->pool, struct cd_cache_entry, 1);
        (*link)->key = memcpy(cd_pool_allocate(&cache->pool, 1, key_bytes), key, key_bytes);
        (*link)->value = cd_pool_allocate(&cache->pool, 1, value_bytes);
    }
    return (*link)->value;
}

void cd_cache_free(cd_cache *cache, void (*release)(void *value)) {
    for (int i = 0; i < CD_CACHE_BUCKETS; i++)
        for (struct cd_cache_entry *entry = cache->bucket[i]; entry; entry = entry->next)
            release(entry->value);
    cd_pool_free(&cache->pool);
    *cache = (cd_cache){0};
}
