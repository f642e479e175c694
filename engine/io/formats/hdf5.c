// HDF5, and so netCDF-4 and MATLAB v7.3. Contiguous datasets are read with no help from the
// library.
#include "engine/io/formats/hdf5.h"

#include <limits.h>
#include <stdlib.h>

#define PIECE_BYTES (256 * CD_KIB)
#define INDEX_BYTES (128 * CD_KIB)

typedef struct {
    hid_t file, dataset;
    hid_t type; // of elements in memory
    bool chunked_as_blocks;
    cd_hdf5_chunks chunks;
} source;

static herr_t note_deepest(unsigned depth, const H5E_error2_t *error, void *text) {
    if (depth == 0)
        snprintf(text, CD_MESSAGE_BYTES, "%s", error->desc);
    return 0;
}

cd_status cd_hdf5_fail(cd_status status, const char *doing, const char *name) {
    char text[CD_MESSAGE_BYTES] = "the HDF5 library failed";
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, note_deepest, text);
    // A failed system call is told at length, with the part that matters in quotes.
    char *cause = strstr(text, "error message = '");
    if (cause) {
        cause = strchr(cause, '\'') + 1;
        *strchrnul(cause, '\'') = '\0';
    }
    if (strstr(text, "signature not found"))
        return CD_FAIL(status,
                       "%s is not HDF5, nor is it named as a PNG, JPEG, TIFF, NIfTI, NPY "
                       "or IDX file",
                       name);
    *strchrnul(text, '\n') = '\0';
    return CD_FAIL(status, "%s %s: %s", doing, name, cause ? cause : text);
}

void cd_hdf5_release(hid_t id) {
    if (id > 0)
        H5Idec_ref(id);
}

// The cache of metadata counts an entry by its size in the file, though a node of an old chunk
// index takes seven times that.
static hid_t access_list(void) {
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL); // each thread has its own
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5AC_cache_config_t cache = {.version = H5AC__CURR_CACHE_CONFIG_VERSION};
    H5Pget_mdc_config(access, &cache);
    cache.set_initial_size = true;
    cache.initial_size = cache.min_size = cache.max_size = INDEX_BYTES;
    H5Pset_mdc_config(access, &cache);
    H5Pset_cache(access, 0, 1, 0, 1);
    H5Pset_file_locking(access, false, true);
    return access;
}

cd_status cd_hdf5_open(const char *path, hid_t *file) {
    hid_t access = access_list();
    *file = H5Fopen(path, H5F_ACC_RDONLY, access);
    cd_status status = *file < 0 ? cd_hdf5_fail(CD_BAD_INPUT, "cannot read", path) : CD_OK;
    cd_hdf5_release(access);
    return status;
}

cd_status cd_hdf5_create(const char *path, const char *name, hid_t *file) {
    hid_t access = access_list();
    H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110);
    *file = H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, access);
    cd_status status = *file < 0 ? cd_hdf5_fail(CD_FAILED, "cannot write", name) : CD_OK;
    cd_hdf5_release(access);
    return status;
}

hid_t cd_hdf5_type(cd_element element) {
    const hid_t types[CD_ELEMENTS] = {
        [CD_UINT8] = H5T_NATIVE_UINT8,   [CD_INT8] = H5T_NATIVE_INT8,
        [CD_UINT16] = H5T_NATIVE_UINT16, [CD_INT16] = H5T_NATIVE_INT16,
        [CD_UINT32] = H5T_NATIVE_UINT32, [CD_INT32] = H5T_NATIVE_INT32,
        [CD_UINT64] = H5T_NATIVE_UINT64, [CD_INT64] = H5T_NATIVE_INT64,
        [CD_FLOAT32] = H5T_NATIVE_FLOAT, [CD_FLOAT64] = H5T_NATIVE_DOUBLE,
    };
    return types[element];
}

hid_t cd_hdf5_space(int rank, const int64_t *extent) {
    hsize_t dims[CD_AXES];
    for (int axis = 0; axis < rank; axis++)
        dims[axis] = (hsize_t)extent[axis];
    return H5Screate_simple(rank, dims, NULL);
}

// CD_ELEMENTS unless the bits of a number type are laid out as usual.
static cd_element usual_element(hid_t type) {
    size_t bytes = H5Tget_size(type);
    size_t exponent_bits = 0;
    if (H5Tget_precision(type) != 8 * bytes || H5Tget_order(type) > H5T_ORDER_BE)
        return CD_ELEMENTS;
    if (H5Tget_class(type) != H5T_FLOAT)
        return cd_element_find(
            H5Tget_class(type) == H5T_INTEGER && H5Tget_sign(type) == H5T_SGN_2 ? 'i' : 'u',
            (int64_t)bytes);
    H5Tget_fields(type, NULL, NULL, &exponent_bits, NULL, NULL);
    size_t usual_bits = bytes == 2 ? 5 : bytes == 4 ? 8 : 11;
    return exponent_bits == usual_bits ? cd_element_find('f', (int64_t)bytes) : CD_ELEMENTS;
}

// Sets `converted` where the library must turn the stored numbers into doubles.
static cd_status describe(source *self, cd_reader *reader, bool *converted) {
    char name[256] = "";
    H5Iget_name(self->dataset, name, sizeof name);
    hsize_t dims[H5S_MAX_RANK] = {0};
    hid_t space = H5Dget_space(self->dataset);
    int rank = H5Sget_simple_extent_type(space) == H5S_NULL
                   ? 1
                   : H5Sget_simple_extent_dims(space, dims, NULL);
    cd_hdf5_release(space);
    if (rank < 0 || rank > CD_AXES)
        return CD_FAIL(CD_BAD_INPUT, "%s: %s has %d axes; the most is %d", reader->address.path,
                       name, rank, CD_AXES);

    self->type = H5Dget_type(self->dataset);
    hid_t number =
        H5Tget_class(self->type) == H5T_ENUM ? H5Tget_super(self->type) : H5Tcopy(self->type);
    H5T_class_t class = H5Tget_class(number);
    bool numeric = class == H5T_INTEGER || class == H5T_FLOAT || class == H5T_BITFIELD;
    cd_element element = numeric ? usual_element(number) : CD_ELEMENTS;
    bool swapped = H5Tget_order(number) != H5Tget_order(H5T_NATIVE_INT) && H5Tget_size(number) > 1;
    cd_hdf5_release(number);
    if (!numeric)
        return CD_FAIL(CD_BAD_INPUT,
                       "%s: %s holds %s, not plain numbers; store it as one array of "
                       "integers or floats",
                       reader->address.path, name,
                       class == H5T_STRING     ? "text"
                       : class == H5T_COMPOUND ? "records or complex numbers"
                                               : "lists or references");
    *converted = element == CD_ELEMENTS;
    if (*converted) {
        cd_hdf5_release(self->type);
        self->type = H5Tcopy(H5T_NATIVE_DOUBLE);
    }
    int64_t extent[CD_AXES];
    for (int axis = 0; axis < rank; axis++)
        extent[axis] = (int64_t)dims[axis];
    cd_array_init(&reader->array, *converted ? CD_FLOAT64 : element, rank, extent);
    reader->array.swapped = swapped && !*converted;
    return cd_array_check(&reader->array, reader->address.path);
}

// Where the library reads any box as cheaply as another.
static void use_free_blocks(cd_array *array) {
    cd_box whole = cd_box_whole(array->extent);
    cd_pieces pieces = cd_pieces_cut(&whole, PIECE_BYTES / cd_element_types[array->element].bytes);
    cd_box first = cd_pieces_at(&pieces, 0);
    memcpy(array->block, first.end, sizeof array->block);
}

// Not behind a link to another file.
static bool is_local(const source *self, const cd_reader *reader) {
    char path[PATH_MAX] = "";
    H5Fget_name(self->dataset, path, sizeof path);
    return strcmp(path, reader->address.path) == 0;
}

static bool has_user_block(hid_t file) {
    hsize_t bytes = 0;
    hid_t creation = H5Fget_create_plist(file);
    H5Pget_userblock(creation, &bytes);
    cd_hdf5_release(creation);
    return bytes > 0;
}

static cd_status use_chunks(source *self, cd_reader *reader, hid_t creation, bool converted) {
    cd_array *array = &reader->array;
    cd_hdf5_chunks *chunks = &self->chunks;
    hsize_t dims[CD_AXES];
    H5Pget_chunk(creation, array->rank, dims);
    CD_TRY(cd_hdf5_chunks_open(creation, reader->address.path, chunks));
    chunks->direct = chunks->direct && !converted;
    chunks->shuffled = chunks->shuffled && cd_element_types[array->element].bytes > 1;
    for (int axis = 0; axis < array->rank; axis++)
        array->block[axis] = (int64_t)dims[axis];

    cd_box whole = cd_box_whole(array->extent);
    cd_box grid = cd_grid_cover(array->block, &whole);
    int64_t bytes = cd_array_block_bytes(array);
    bool filtered = H5Pget_nfilters(creation) > 0;
    array->decoder_bytes += cd_min(cd_box_volume(&grid) * 512, 7 * INDEX_BYTES);
    if (!filtered && bytes > 4 * PIECE_BYTES) {
        use_free_blocks(array);
        return CD_OK;
    }
    if (cd_array_bytes(array) <= 2 * PIECE_BYTES && cd_box_volume(&grid) <= 64) {
        memcpy(array->block, array->extent, sizeof array->block); // labels, mostly
        array->decoder_bytes += 3 * bytes;
        return CD_OK;
    }
    self->chunked_as_blocks = true;
    array->cheap = !filtered && array->block[0] == 1;
    // Releases of the library differ on whether a chunk's address counts the user block.
    if (bytes > CD_HELD_BLOCK_BYTES && chunks->direct && !chunks->shuffled &&
        is_local(self, reader) && !has_user_block(self->file))
        array->piece_bytes = PIECE_BYTES;
    else if (filtered)
        array->decoder_bytes += bytes * (chunks->direct ? 1 + chunks->shuffled : 3);
    return CD_OK;
}

static cd_status open_hdf5(cd_reader *reader) {
    source *self = reader->handle = calloc(1, sizeof *self);
    CD_REQUIRE(self);
    cd_array *array = &reader->array;
    bool converted;
    CD_TRY(cd_hdf5_open(reader->address.path, &self->file));
    CD_TRY(cd_hdf5_find(self->file, &reader->address, &self->dataset));
    CD_TRY(describe(self, reader, &converted));
    cd_hdf5_annotate(self->file, self->dataset, array);

    hid_t creation = H5Dget_create_plist(self->dataset);
    H5D_layout_t layout = H5Pget_layout(creation);
    cd_status status = CD_OK;
    array->decoder_bytes = 768 * CD_KIB; // an open file
    if (layout == H5D_CHUNKED) {
        status = use_chunks(self, reader, creation, converted);
    } else if (layout == H5D_CONTIGUOUS && is_local(self, reader) && !converted &&
               H5Pget_external_count(creation) == 0 && H5Dget_storage_size(self->dataset) > 0) {
        array->offset = (int64_t)H5Dget_offset(self->dataset);
    } else {
        use_free_blocks(array);
    }
    cd_hdf5_release(creation);
    return status;
}

static void close_hdf5(void *handle) {
    source *self = handle;
    cd_hdf5_chunks_close(&self->chunks);
    cd_hdf5_release(self->type);
    cd_hdf5_release(self->dataset);
    cd_hdf5_release(self->file);
    free(self);
}

// A packed box, of which the part inside the dataset is filled.
static cd_status read_box(const cd_reader *reader, const cd_box *box, void *to) {
    const source *self = reader->handle;
    const cd_array *array = &reader->array;
    cd_box whole = cd_box_whole(array->extent);
    cd_box inside = cd_box_intersect(box, &whole);
    if (cd_box_empty(&inside))
        return CD_OK;
    const hsize_t corner[CD_AXES] = {0};
    hsize_t start[CD_AXES];
    hsize_t count[CD_AXES];
    int64_t extent[CD_AXES];
    for (int axis = 0; axis < CD_AXES; axis++) {
        start[axis] = (hsize_t)inside.begin[axis];
        count[axis] = (hsize_t)cd_box_extent(&inside, axis);
        extent[axis] = cd_box_extent(box, axis);
    }
    hid_t stored = H5Dget_space(self->dataset);
    hid_t held = cd_hdf5_space(array->rank, extent);
    if (array->rank > 0) {
        H5Sselect_hyperslab(stored, H5S_SELECT_SET, start, NULL, count, NULL);
        H5Sselect_hyperslab(held, H5S_SELECT_SET, corner, NULL, count, NULL);
    }
    // The library leaves the buffer alone where nothing was written and there is no fill value.
    memset(to, 0, (size_t)(cd_box_volume(box) * cd_element_types[array->element].bytes));
    cd_status status = CD_OK;
    if (H5Dread(self->dataset, self->type, held, stored, H5P_DEFAULT, to) < 0)
        status = cd_hdf5_fail(CD_BAD_INPUT, "cannot read", reader->address.path);
    cd_hdf5_release(held);
    cd_hdf5_release(stored);
    return status;
}

static cd_status stream_chunk(const cd_reader *reader, const cd_box *block,
                              const hsize_t origin[CD_AXES], cd_sink *sink) {
    const source *self = reader->handle;
    unsigned skipped_filters = 0;
    haddr_t address = HADDR_UNDEF;
    hsize_t bytes = 0;
    H5Dget_chunk_info_by_coord(self->dataset, origin, &skipped_filters, &address, &bytes);
    if (address != HADDR_UNDEF && !skipped_filters)
        return cd_hdf5_chunk_stream(reader, (int64_t)address, (int64_t)bytes, sink);
    int64_t element_bytes = cd_element_types[reader->array.element].bytes;
    cd_pieces pieces = cd_pieces_cut(block, PIECE_BYTES / element_bytes);
    for (int64_t index = 0; index < pieces.count; index++) {
        cd_box piece = cd_pieces_at(&pieces, index);
        CD_TRY(read_box(reader, &piece, cd_sink_room(sink, cd_box_volume(&piece) * element_bytes)));
    }
    return CD_OK;
}

static cd_status decode_hdf5(const cd_reader *reader, const cd_box *block, cd_sink *sink) {
    source *self = reader->handle;
    hsize_t origin[CD_AXES];
    for (int axis = 0; axis < CD_AXES; axis++)
        origin[axis] = (hsize_t)block->begin[axis];
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    if (reader->array.piece_bytes)
        return stream_chunk(reader, block, origin, sink);
    void *room = cd_sink_room(sink, cd_array_block_bytes(&reader->array));
    if (self->chunked_as_blocks &&
        cd_hdf5_chunk_read(&self->chunks, self->dataset, &reader->array, origin, room))
        return CD_OK;
    return read_box(reader, block, room);
}

static cd_status create_hdf5(cd_writing *writing, const char *path) {
    cd_array *array = &writing->array;
    hid_t file;
    CD_TRY(cd_hdf5_create(path, writing->name, &file));
    hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_alloc_time(creation, H5D_ALLOC_TIME_EARLY);
    H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER);
    hid_t space = cd_hdf5_space(array->rank, array->extent);
    hid_t dataset = H5Dcreate2(file, "prediction", cd_hdf5_type(array->element), space, H5P_DEFAULT,
                               creation, H5P_DEFAULT);
    bool made = dataset >= 0 && cd_hdf5_label_axes(dataset, array->axes) &&
                H5Fflush(file, H5F_SCOPE_LOCAL) >= 0;
    cd_status status = made ? CD_OK : cd_hdf5_fail(CD_FAILED, "cannot write", writing->name);
    array->offset = (int64_t)H5Dget_offset(dataset);
    cd_hdf5_release(dataset);
    cd_hdf5_release(space);
    cd_hdf5_release(creation);
    if (H5Fclose(file) < 0 && status == CD_OK)
        return cd_hdf5_fail(CD_FAILED, "cannot write", writing->name);
    return status;
}

const cd_format cd_format_hdf5 = {
    .name = "HDF5",
    .extensions =
        (const char *const[]){".h5", ".hdf5", ".hdf", ".he5", ".nc", ".nc4", ".mat", NULL},
    .magic = "\x89HDF",
    .open = open_hdf5,
    .decode = decode_hdf5,
    .close = close_hdf5,
    .create = create_hdf5,
};
