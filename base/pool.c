#include "base/pool.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 32 * 1024, FIRST_CAPACITY = 4 };

struct cd_pool_block {
    struct cd_pool_block *next;
    size_t used_bytes, bytes;
    _Alignas(max_align_t) unsigned char data[];
};

static _Noreturn void out_of_memory(void) {
    fputs("convdist: out of memory while setting up\n", stderr);
    exit(CD_FAILED);
}

void *cd_pool_allocate(cd_pool *pool, size_t count, size_t bytes) {
    const size_t alignment = _Alignof(max_align_t);
    if (bytes != 0 && count > SIZE_MAX / 2 / bytes)
        out_of_memory();
    size_t total = (count * bytes + alignment - 1) / alignment * alignment;
    struct cd_pool_block *block = pool->blocks;
    if (!block || block->bytes - block->used_bytes < total) {
        // A large request gets a block of its own, behind the one that is being filled.
        size_t capacity = total > BLOCK_BYTES / 4 ? total : BLOCK_BYTES;
        struct cd_pool_block **link = block && capacity == total ? &block->next : &pool->blocks;
        block = calloc(1, sizeof *block + capacity);
        if (!block)
            out_of_memory();
        block->bytes = capacity;
        block->next = *link;
        *link = block;
    }
    block->used_bytes += total;
    return block->data + block->used_bytes - total;
}

char *cd_pool_printf(cd_pool *pool, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = NULL;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        out_of_memory();
    char *copy = memcpy(cd_pool_allocate(pool, (size_t)length + 1, 1), text, (size_t)length);
    free(text);
    return copy;
}

void *cd_pool_grow(cd_pool *pool, void *items, size_t count, size_t item_bytes) {
    if (count == 0)
        return cd_pool_allocate(pool, FIRST_CAPACITY, item_bytes);
    if (count < FIRST_CAPACITY || (count & (count - 1)) != 0)
        return items;
    return memcpy(cd_pool_allocate(pool, 2 * count, item_bytes), items, count * item_bytes);
}

void cd_pool_free(cd_pool *pool) {
    while (pool->blocks) {
        struct cd_pool_block *next = pool->blocks->next;
        free(pool->blocks);
        pool->blocks = next;
    }
}
