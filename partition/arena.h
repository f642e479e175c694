// Offsets for buffers with known lives, so that those alive together never overlap.
#pragma once

#include <stdint.h>

enum { CD_ALIGNMENT_BYTES = 256 };

typedef struct {
    int64_t bytes;
    int first, last; // inclusive
    int64_t *offset;
} cd_block;

// An arena is allocated in chunks, none larger than the limit on a buffer, and no block that fits
// in a chunk lies across two.
int64_t cd_arena_chunk_bytes(int64_t buffer_bytes);

// Puts a buffer that lasts for ever at the top of an arena, and gives its offset.
int64_t cd_arena_take(int64_t *top, int64_t bytes, int64_t chunk_bytes);

// Places blocks at `base` and above, and gives the new top. Reorders `blocks`.
int64_t cd_arena_pack(cd_block *blocks, int count, int64_t base, int64_t chunk_bytes);
