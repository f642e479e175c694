#include "engine/io/pack/writer.h"

#include <libdeflate.h>

#include "engine/io/axes.h"

#define CHUNK_BYTES (256 * CD_KIB)

typedef struct {
    const cd_packed_array *array;
    cd_layout layout;
    int64_t block[CD_AXES];
    bool contiguous; // blocks are whole samples, one after another
    hid_t dataset;
    float *values;
    char *stored, *deflated;
    size_t bytes, room;
    struct libdeflate_compressor *compressor;
} writer;

static void choose_block(writer *self) {
    const cd_packed_array *array = self->array;
    int64_t bytes = cd_element_types[array->element].bytes;
    int64_t *block = self->block;
    memcpy(block, array->extent, sizeof self->block);
    block[CD_N] = 1;
    int64_t fitting = CHUNK_BYTES / (cd_extent_volume(block) * bytes);
    self->contiguous = fitting > 0 && !array->gzip;
    if (self->contiguous)
        block[CD_N] = cd_min(fitting, array->extent[CD_N]);
    while (cd_extent_volume(block) * bytes > CHUNK_BYTES && cd_extent_is_image(block)) {
        int longest = CD_D;
        for (int axis = CD_H; axis < CD_C; axis++)
            longest = block[axis] > block[longest] ? axis : longest;
        block[longest] = cd_ceil_divide(block[longest], 2);
    }
    self->bytes = (size_t)(cd_extent_volume(block) * bytes);
}

static void to_stored(const writer *self, const int64_t numbers[CD_AXES], hsize_t stored[CD_AXES]) {
    for (int axis = 0; axis < CD_AXES; axis++)
        if (self->layout.stored[axis] >= 0)
            stored[self->layout.stored[axis]] = (hsize_t)numbers[axis];
}

static cd_status create(writer *self) {
    const cd_packed_array *array = self->array;
    cd_array shape;
    hsize_t chunk[CD_AXES];
    cd_layout_array(&self->layout, array->element, &shape);
    to_stored(self, self->block, chunk);
    hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
    if (!self->contiguous)
        H5Pset_chunk(creation, shape.rank, chunk);
    if (array->gzip)
        H5Pset_deflate(creation, 1);
    hid_t space = cd_hdf5_space(shape.rank, shape.extent);
    self->dataset = H5Dcreate2(array->group, array->name, cd_hdf5_type(array->element), space,
                               H5P_DEFAULT, creation, H5P_DEFAULT);
    bool made = self->dataset >= 0 && cd_hdf5_label_axes(self->dataset, shape.axes);
    cd_status status = made ? CD_OK : cd_hdf5_fail(CD_FAILED, "cannot write", array->path);
    cd_hdf5_release(space);
    cd_hdf5_release(creation);
    return status;
}

static herr_t store_chunk(const writer *self, const cd_box *block) {
    hsize_t origin[CD_AXES];
    to_stored(self, block->begin, origin);
    if (!self->array->gzip)
        return H5Dwrite_chunk(self->dataset, H5P_DEFAULT, 0, origin, self->bytes, self->stored);
    size_t bytes = libdeflate_zlib_compress(self->compressor, self->stored, self->bytes,
                                            self->deflated, self->room);
    return H5Dwrite_chunk(self->dataset, H5P_DEFAULT, 0, origin, bytes, self->deflated);
}

static herr_t store_samples(const writer *self, const cd_box *box) {
    hsize_t origin[CD_AXES];
    hsize_t count[CD_AXES];
    to_stored(self, box->begin, origin);
    to_stored(self, box->end, count);
    count[0] -= origin[0];
    hid_t stored = H5Dget_space(self->dataset);
    hid_t held = cd_hdf5_space(1, &(int64_t){cd_box_volume(box)});
    H5Sselect_hyperslab(stored, H5S_SELECT_SET, origin, NULL, count, NULL);
    herr_t result = H5Dwrite(self->dataset, cd_hdf5_type(self->array->element), held, stored,
                             H5P_DEFAULT, self->stored);
    cd_hdf5_release(held);
    cd_hdf5_release(stored);
    return result;
}

static cd_status write_block(const writer *self, const cd_box *block) {
    const cd_packed_array *array = self->array;
    cd_box whole = cd_box_whole(array->extent);
    cd_box box = cd_box_intersect(block, &whole);
    cd_view chunk = cd_view_packed(self->values, CD_F32, block);
    if (!cd_box_equal(&box, block))
        memset(self->values, 0, (size_t)cd_box_volume(block) * sizeof(float));
    for (int64_t end = box.end[CD_N]; box.begin[CD_N] < end; box.begin[CD_N]++) {
        box.end[CD_N] = box.begin[CD_N] + 1;
        cd_view sample = cd_view_part(&chunk, &box);
        CD_TRY(array->fill(array->context, &sample));
    }
    CD_REQUIRE(cd_element_store(array->element, self->values, cd_box_volume(block), self->stored));
    box = cd_box_intersect(block, &whole);
    if ((self->contiguous ? store_samples(self, &box) : store_chunk(self, block)) < 0)
        return cd_hdf5_fail(CD_FAILED, "cannot write", array->path);
    return CD_OK;
}

cd_status cd_packed_array_write(const cd_packed_array *array) {
    cd_pool pool = {0};
    writer self = {.array = array, .compressor = libdeflate_alloc_compressor(1)};
    CD_REQUIRE(self.compressor);
    const char *axes = cd_pool_printf(&pool, "n%s%s", &"dhw"[CD_SPATIAL - array->dims],
                                      array -> extent[CD_C] > 1 ? "c" : "");
    self.layout = cd_layout_create(axes, array->extent);
    choose_block(&self);
    self.room = libdeflate_zlib_compress_bound(self.compressor, self.bytes);
    self.values = CD_NEW(&pool, float, cd_extent_volume(self.block));
    self.stored = CD_NEW(&pool, char, self.bytes);
    self.deflated = CD_NEW(&pool, char, self.room);

    cd_status status = create(&self);
    cd_box whole = cd_box_whole(array->extent);
    cd_box cells = cd_grid_cover(self.block, &whole);
    for (int64_t index = 0; status == CD_OK && index < cd_box_volume(&cells); index++) {
        cd_box block = cd_grid_block(self.block, &cells, index);
        status = write_block(&self, &block);
    }
    cd_hdf5_release(self.dataset);
    libdeflate_free_compressor(self.compressor);
    cd_pool_free(&pool);
    return status;
}
