#include "engine/io/cache.h"

#include <inttypes.h>
#include <stdlib.h>

#include "engine/io/file.h"

struct cd_sink {
    char *buffer;
    int64_t capacity, used;
    int file;
    int64_t offset; // -1 where the block stays in the buffer
    cd_status status;
};

static void flush(cd_sink *sink) {
    CD_REQUIRE(sink->offset >= 0);
    if (sink->status == CD_OK)
        sink->status =
            cd_file_write(sink->file, sink->buffer, sink->used, sink->offset, "a scratch file");
    sink->offset += sink->used;
    sink->used = 0;
}

void *cd_sink_room(cd_sink *sink, int64_t bytes) {
    CD_REQUIRE(bytes <= sink->capacity);
    if (sink->used + bytes > sink->capacity)
        flush(sink);
    sink->used += bytes;
    return sink->buffer + sink->used - bytes;
}

static cd_box grid_of(const cd_array *array) {
    cd_box whole = cd_box_whole(array->extent);
    return cd_grid_cover(array->block, &whole);
}

int64_t cd_cache_admit(cd_cache *cache, const cd_array *array) {
    int64_t bytes = cd_array_block_bytes(array);
    int64_t held = bytes;
    if (bytes > CD_HELD_BLOCK_BYTES && array->piece_bytes && cache->shelf.scratch.folder) {
        held = cd_max(array->piece_bytes, 256 * CD_KIB);
        cache->spare_bytes = cd_max(cache->spare_bytes, bytes);
    }
    cache->buffer_bytes = cd_max(cache->buffer_bytes, held);
    cache->shelf.record_bytes = cd_max(cache->shelf.record_bytes, bytes);
    cd_box grid = grid_of(array);
    cache->shelf.records += cd_box_volume(&grid);
    return cache->shelf.records - cd_box_volume(&grid);
}

static cd_status decode(cd_cache *cache, const cd_cached *source, const cd_box *block,
                        int64_t offset) {
    if (!cache->buffer && !(cache->buffer = malloc((size_t)cache->buffer_bytes)))
        return CD_FAIL(CD_FAILED, "no memory to decode a block of %" PRId64 " bytes",
                       cache->buffer_bytes);
    cd_sink sink = {.buffer = cache->buffer,
                    .capacity = cache->buffer_bytes,
                    .file = cache->shelf.file,
                    .offset = offset};
    cache->decodes++;
    cache->offset = offset;
    CD_TRY(source->decode(source->context, block, &sink));
    if (offset >= 0)
        flush(&sink);
    return sink.status;
}

static cd_status fetch(cd_cache *cache, const cd_cached *source, const cd_box *block,
                       int64_t number) {
    cd_shelf *shelf = &cache->shelf;
    if (cache->current && cache->unused > 0 && shelf->scratch.folder)
        (void)cd_shelf_mark(shelf, cache->current - 1, CD_RECORD_SEEN); // it only saves time
    cache->current = cache->unused = 0;

    cd_record_state state = cd_shelf_state(shelf, number);
    if (state == CD_RECORD_KEPT) {
        cache->offset = cd_shelf_offset(shelf, number);
        return CD_OK;
    }
    if (state == CD_RECORD_SEEN &&
        decode(cache, source, block, cd_shelf_offset(shelf, number)) == CD_OK)
        return cd_shelf_mark(shelf, number, CD_RECORD_KEPT);

    if (cd_array_block_bytes(source->array) > cache->buffer_bytes) {
        CD_TRY(cd_shelf_make(shelf));
        cache->unused = INT64_MAX;
        return decode(cache, source, block, cd_shelf_offset(shelf, CD_SPARE_RECORD));
    }
    cd_box whole = cd_box_whole(source->array->extent);
    cd_box inside = cd_box_intersect(block, &whole);
    cache->unused = source->array->cheap ? 0 : cd_box_volume(&inside);
    return decode(cache, source, block, -1);
}

cd_status cd_cache_read(cd_cache *cache, const cd_cached *source, void *staging,
                        const cd_view *to) {
    const cd_array *array = source->array;
    cd_box grid = grid_of(array);
    cd_box cells = cd_grid_cover(array->block, &to->box);
    for (int64_t index = 0, count = cd_box_volume(&cells); index < count; index++) {
        cd_box block = cd_grid_block(array->block, &cells, index);
        int64_t number = 0;
        for (int axis = 0; axis < CD_AXES; axis++)
            number = number * grid.end[axis] + block.begin[axis] / array->block[axis];
        number += source->first_block;
        if (cache->current != number + 1)
            CD_TRY(fetch(cache, source, &block, number));
        cache->current = number + 1;

        cd_box common = cd_box_intersect(&block, &to->box);
        cd_view part = cd_view_part(to, &common);
        cache->unused -= cd_box_volume(&common);
        if (cache->offset >= 0) {
            cd_region region = {cache->shelf.file, "a scratch file", cache->offset, block};
            CD_TRY(cd_region_read(&region, array, staging, &part));
        } else {
            cd_view held = cd_view_packed(NULL, CD_F32, &block);
            int64_t skipped = cd_view_offset(&held, common.begin);
            cd_array_convert(array,
                             cache->buffer + skipped * cd_element_types[array->element].bytes,
                             held.stride, &part);
        }
    }
    return CD_OK;
}

void cd_cache_close(cd_cache *cache) {
    cd_shelf_close(&cache->shelf);
    free(cache->buffer);
    cache->buffer = NULL;
}
