// Memory for set-up structures: allocated piece by piece, freed all at once. Running out of it
// ends the process, so sizes that come from users are checked against their limits first.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/status.h"

// Starts as {0}.
typedef struct {
    struct cd_pool_block *blocks;
} cd_pool;

// Zeroed and aligned for any type.
__attribute__((returns_nonnull)) void *cd_pool_allocate(cd_pool *pool, size_t count, size_t bytes);
char *cd_pool_printf(cd_pool *pool, const char *format, ...) CD_PRINTF(2);
void cd_pool_free(cd_pool *pool);

// An array with room for one more than `count` items. It must have been built by this alone.
__attribute__((returns_nonnull)) void *cd_pool_grow(cd_pool *pool, void *items, size_t count,
                                                    size_t item_bytes);

#define CD_NEW(pool, type, count) ((type *)cd_pool_allocate(pool, (size_t)(count), sizeof(type)))

// Appends a zeroed item and gives its address. Earlier items may move.
#define CD_PUSH(pool, items, count)                                                                \
    ((items) = cd_pool_grow(pool, items, (size_t)(count), sizeof *(items)), &(items)[(count)++])

#define CD_COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
