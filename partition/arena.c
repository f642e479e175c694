#include "partition/arena.h"

#include <stdlib.h>

#include "base/number.h"
#include "base/pool.h"

int64_t cd_arena_chunk_bytes(int64_t buffer_bytes) {
    return cd_max(buffer_bytes / CD_ALIGNMENT_BYTES, 1) * CD_ALIGNMENT_BYTES;
}

static int64_t first_fit(int64_t offset, int64_t bytes, int64_t chunk_bytes) {
    offset = cd_round_up(offset, CD_ALIGNMENT_BYTES);
    if (offset + bytes <= chunk_bytes || bytes > chunk_bytes)
        return offset;
    int64_t room = chunk_bytes - offset % chunk_bytes;
    return bytes > room ? offset + room : offset;
}

int64_t cd_arena_take(int64_t *top, int64_t bytes, int64_t chunk_bytes) {
    int64_t offset = first_fit(*top, bytes, chunk_bytes);
    *top = offset + bytes;
    return offset;
}

static int larger_first(const void *left, const void *right) {
    const cd_block *a = left, *b = right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return a->first != b->first ? a->first - b->first : b->last - a->last;
}

typedef struct {
    int64_t begin, end;
    int first, last;
} cd_taken;

// Largest first, each into the lowest gap that is free throughout its life.
int64_t cd_arena_pack(cd_block *blocks, int count, int64_t base, int64_t chunk_bytes) {
    if (count == 0)
        return base;
    qsort(blocks, (size_t)count, sizeof *blocks, larger_first);
    cd_pool pool = {0};
    cd_taken *taken = CD_NEW(&pool, cd_taken, count); // by offset
    int64_t top = base;
    for (int placed = 0; placed < count; placed++) {
        const cd_block *block = &blocks[placed];
        int64_t offset = first_fit(base, block->bytes, chunk_bytes);
        int at = 0;
        for (; at < placed && taken[at].begin < offset + block->bytes; at++)
            if (taken[at].first <= block->last && taken[at].last >= block->first &&
                taken[at].end > offset)
                offset = first_fit(taken[at].end, block->bytes, chunk_bytes);
        while (at > 0 && taken[at - 1].begin > offset)
            at--;
        memmove(&taken[at + 1], &taken[at], (size_t)(placed - at) * sizeof *taken);
        taken[at] = (cd_taken){offset, offset + block->bytes, block->first, block->last};
        *block->offset = offset;
        top = cd_max(top, offset + block->bytes);
    }
    cd_pool_free(&pool);
    return top;
}
