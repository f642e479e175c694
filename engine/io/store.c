#include "engine/io/store.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>

#include "engine/io/file.h"

enum { BAND_ELEMENTS = 128 * 1024, SCATTERED_BLOCKS = 4 };

static cd_address address_of(const cd_store *store, int file) {
    cd_address address = store->address;
    address.path = store->sources.files[file].path;
    address.part = store->sources.files[file].part;
    return address;
}

static int compare_arrays(const void *a, const void *b) {
    return memcmp(a, b, sizeof(cd_array));
}

static void leave(void *kind) {
    (void)kind;
}

static cd_status add_file(cd_store *store, cd_pool *pool, int file, void **known) {
    cd_address address = address_of(store, file);
    cd_reader reader;
    CD_TRY(cd_reader_open(&address, &reader));
    cd_array *array = &reader.array;
    if (store->unit_images && reader.format->picture &&
        (array->element == CD_UINT8 || array->element == CD_UINT16)) {
        array->coded = true;
        array->scale = 1.0 / (array->element == CD_UINT8 ? UINT8_MAX : UINT16_MAX);
    }
    store->decoder_bytes =
        cd_max(store->decoder_bytes, array->decoder_bytes + reader.format->library_bytes);
    cd_reader_close(&reader);

    cd_kind **found = tfind(array, known, compare_arrays);
    cd_kind *kind = found ? *found : CD_NEW(pool, cd_kind, 1);
    if (!found) {
        memcpy(&kind->array, array, sizeof *array);
        kind->number = store->kind_count;
        kind->first_file = file;
        *CD_PUSH(pool, store->kinds, store->kind_count) = kind;
        CD_REQUIRE(tsearch(kind, known, compare_arrays));
    }
    store->files[file].kind = kind->number;
    if (array->offset < 0)
        store->files[file].first_block = cd_cache_admit(&store->blocks, array);
    return CD_OK;
}

cd_status cd_store_open(cd_store *store, cd_pool *pool, cd_scratch scratch) {
    store->blocks.shelf.scratch = store->bands.shelf.scratch = scratch;
    store->files = CD_NEW(pool, cd_stored_file, store->sources.count);
    store->staging = CD_NEW(pool, char, CD_STAGING_BYTES);
    void *known = NULL;
    cd_status status = CD_OK;
    for (int file = 0; file < store->sources.count && status == CD_OK; file++)
        status = add_file(store, pool, file, &known);
    tdestroy(known, leave);
    return status;
}

static void close_current(cd_store *store) {
    cd_reader_close(&store->reader);
    if (store->current)
        cd_file_close(&store->plain);
    store->current = 0;
}

void cd_store_close(cd_store *store) {
    close_current(store);
    cd_cache_close(&store->blocks);
    cd_cache_close(&store->bands);
}

const cd_kind *cd_store_kind(const cd_store *store, int file) {
    return store->kinds[store->files[file].kind];
}

static cd_status turn_to(cd_store *store, int file) {
    if (store->current == file + 1)
        return CD_OK;
    close_current(store);
    const cd_array *array = &cd_store_kind(store, file)->array;
    cd_address address = address_of(store, file);
    store->plain = -1;
    if (array->offset >= 0) {
        store->plain = open(address.path, O_RDONLY | O_CLOEXEC);
        if (store->plain < 0)
            return CD_FAIL(CD_FAILED, "cannot read %s: %s", address.path, strerror(errno));
    } else {
        CD_TRY(cd_reader_open(&address, &store->reader));
        const cd_array *now = &store->reader.array;
        if (now->element != array->element || now->offset >= 0 ||
            now->piece_bytes != array->piece_bytes ||
            memcmp(now->extent, array->extent, sizeof now->extent) != 0 ||
            memcmp(now->block, array->block, sizeof now->block) != 0)
            return CD_FAIL(CD_FAILED, "%s changed while it was read", address.path);
    }
    store->current = file + 1;
    return CD_OK;
}

typedef struct {
    cd_store *store;
    int file;
} place;

static cd_status decode_block(void *context, const cd_box *block, cd_sink *sink) {
    const place *at = context;
    CD_TRY(turn_to(at->store, at->file));
    return at->store->reader.format->decode(&at->store->reader, block, sink);
}

static cd_status read_stored(cd_store *store, int file, const cd_view *to) {
    const cd_array *array = &cd_store_kind(store, file)->array;
    if (array->offset < 0) {
        cd_cached source = {array, store->files[file].first_block, decode_block,
                            &(place){store, file}};
        return cd_cache_read(&store->blocks, &source, store->staging, to);
    }
    CD_TRY(turn_to(store, file));
    cd_region region = {store->plain, store->sources.files[file].path, array->offset,
                        cd_box_whole(array->extent)};
    return cd_region_read(&region, array, store->staging, to);
}

static cd_status decode_band(void *context, const cd_box *band, cd_sink *sink) {
    const place *at = context;
    cd_box whole = cd_box_whole(cd_store_kind(at->store, at->file)->array.extent);
    cd_box inside = cd_box_intersect(band, &whole);
    int64_t bytes = cd_box_volume(band) * (int64_t)sizeof(float);
    cd_view room = cd_view_packed(cd_sink_room(sink, bytes), CD_F32, band);
    cd_view part = cd_view_part(&room, &inside);
    return read_stored(at->store, at->file, &part);
}

static bool is_scattered(const cd_store *store, const cd_array *array, int axis) {
    cd_box sample = cd_box_whole(array->extent);
    sample.end[axis] = 1;
    cd_view stored = cd_view_packed(NULL, CD_F32, &sample);
    bool first = stored.stride[axis] == cd_box_volume(&sample);
    cd_box cells = cd_grid_cover(array->block, &sample);
    if (array->extent[axis] == 1 || cd_box_volume(&sample) > BAND_ELEMENTS / 4)
        return false;
    if (!first || array->offset >= 0)
        return !first;
    return array->block[axis] > 1 ? cd_box_volume(&cells) >= SCATTERED_BLOCKS
                                  : store->sources.count > 1;
}

void cd_store_band(cd_store *store, const int *sample_axes) {
    // A band that had to be gathered again for each sample would make things far worse.
    double bytes = 0;
    for (int file = 0; file < store->sources.count; file++)
        bytes += 2.0 * sizeof(float) *
                 (double)cd_extent_volume(cd_store_kind(store, file)->array.extent);
    if (bytes > (double)cd_scratch_share_bytes(&store->bands.shelf.scratch))
        return;
    for (int i = 0; i < store->kind_count; i++) {
        cd_kind *kind = store->kinds[i];
        const int64_t *extent = kind->array.extent;
        int axis = sample_axes[i];
        kind->banded = axis >= 0 && is_scattered(store, &kind->array, axis);
        if (!kind->banded)
            continue;
        cd_array_init(&kind->bands, CD_FLOAT32, kind->array.rank, extent);
        kind->bands.block[axis] =
            cd_min(BAND_ELEMENTS / (cd_extent_volume(extent) / extent[axis]), extent[axis]);
    }
    for (int file = 0; file < store->sources.count; file++)
        if (cd_store_kind(store, file)->banded)
            store->files[file].first_band =
                cd_cache_admit(&store->bands, &cd_store_kind(store, file)->bands);
}

cd_status cd_store_read(cd_store *store, int file, const cd_view *to) {
    const cd_kind *kind = cd_store_kind(store, file);
    if (!kind->banded)
        return read_stored(store, file, to);
    cd_cached source = {&kind->bands, store->files[file].first_band, decode_band,
                        &(place){store, file}};
    return cd_cache_read(&store->bands, &source, store->staging, to);
}

int64_t cd_store_resident_bytes(const cd_store *store) {
    int64_t bytes = CD_STAGING_BYTES + store->decoder_bytes + store->blocks.buffer_bytes +
                    store->bands.buffer_bytes + store->kind_count * (int64_t)sizeof(cd_kind);
    // Each file has its entries here and in the sets above, and its path.
    for (int file = 0; file < store->sources.count; file++)
        bytes += 192 + (int64_t)strlen(store->sources.files[file].path);
    return bytes;
}
