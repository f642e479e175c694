// Boxes of arrays that must be decoded a block at a time: compressed chunks, tiles, whole images.
//
// The last block stays in memory. One that was decoded, used only in part and then wanted again
// goes to a scratch file. So reading in order writes nothing, and shuffled reading decodes each
// block twice in all. A block too large for memory is decoded straight into the file.
#pragma once

#include "engine/io/array.h"
#include "engine/io/shelf.h"

#define CD_HELD_BLOCK_BYTES (4 * CD_MIB)

// Takes a block's elements in order.
typedef struct cd_sink cd_sink;

// Room for the next bytes, which are to be there by the next call.
void *cd_sink_room(cd_sink *sink, int64_t bytes);

typedef cd_status (*cd_decoder)(void *context, const cd_box *block, cd_sink *sink);

// Starts as {0}, with `shelf.scratch` given.
typedef struct {
    cd_shelf shelf;
    int64_t buffer_bytes, spare_bytes; // the memory and the disk that it needs
    char *buffer;
    int64_t current; // the last block's number, plus 1
    int64_t offset;  // where it is on the shelf, or -1 if it is in the buffer
    int64_t unused;  // of its elements, if it would be worth keeping
    int64_t decodes;
} cd_cache;

// Makes room for an array, before any is read. Gives the number of its first block.
int64_t cd_cache_admit(cd_cache *cache, const cd_array *array);

typedef struct {
    const cd_array *array;
    int64_t first_block;
    cd_decoder decode;
    void *context;
} cd_cached;

// `staging` has CD_STAGING_BYTES, and the decoder may use it too.
cd_status cd_cache_read(cd_cache *cache, const cd_cached *source, void *staging, const cd_view *to);
void cd_cache_close(cd_cache *cache);
