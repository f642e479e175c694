#include "tests/io/sets.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/random.h"
#include "engine/io/array.h"

const cd_world test_alone = {.ranks = 1, .node_ranks = 1};

float test_value(const int64_t at[CD_AXES]) {
    uint64_t key = 0;
    for (int axis = 0; axis < CD_AXES; axis++)
        key = cd_random_mix(key, (uint64_t)at[axis]);
    return (float)(key % 101);
}

test_array test_pattern(const char *name, const char *axes, const int64_t extent[CD_AXES]) {
    int rank = (int)strlen(axes);
    int logical[CD_AXES];
    int64_t dims[CD_AXES];
    for (int i = 0; i < rank; i++) {
        logical[i] = (int)strcspn("ndhwc", (char[]){axes[i], 0});
        dims[i] = extent[logical[i]];
    }
    test_array array = test_array_create(name, rank, dims);
    for (int64_t index = 0; index < array.count; index++) {
        int64_t at[CD_AXES] = {0};
        int64_t left = index;
        for (int i = rank - 1; i >= 0; left /= dims[i--])
            at[logical[i]] = left % dims[i];
        array.values[index] = test_value(at);
    }
    return array;
}

void assert_pattern(const cd_view *view) {
    assert_true(cd_box_volume(&view->box) > 0);
    for (int64_t index = 0, count = cd_box_volume(&view->box); index < count; index++) {
        int64_t at[CD_AXES];
        cd_box_position(&view->box, index, at);
        float value = ((const float *)view->data)[index];
        if (value != test_value(at))
            fail_msg("element %" PRId64 " is %g, not %g", index, value, test_value(at));
    }
}

void test_hdf5_write_with(const char *path, test_array array, hid_t type, hid_t creation) {
    hsize_t dims[TEST_RANK];
    for (int i = 0; i < array.rank; i++)
        dims[i] = (hsize_t)array.dims[i];
    hid_t file = test_exists(path) ? H5Fopen(path, H5F_ACC_RDWR, H5P_DEFAULT)
                                   : H5Fcreate(path, H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT);
    hid_t space = H5Screate_simple(array.rank, dims, NULL);
    hid_t dataset = H5Dcreate2(file, array.name, type, space, H5P_DEFAULT, creation, H5P_DEFAULT);
    assert_true(dataset >= 0);
    if (array.values)
        assert_true(
            H5Dwrite(dataset, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, array.values) >= 0);
    H5Dclose(dataset);
    H5Sclose(space);
    H5Pclose(creation);
    assert_true(H5Fclose(file) >= 0);
}

hid_t test_chunks(int rank, const hsize_t *chunk, bool gzip) {
    hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_chunk(creation, rank, chunk);
    if (gzip)
        H5Pset_deflate(creation, 1);
    return creation;
}

static void add_attribute(const char *path, const char *dataset, const char *name, hid_t type,
                          const void *value) {
    hid_t file = H5Fopen(path, H5F_ACC_RDWR, H5P_DEFAULT);
    hid_t object = H5Oopen(file, dataset, H5P_DEFAULT);
    hid_t space = H5Screate(H5S_SCALAR);
    hid_t attribute = H5Acreate2(object, name, type, space, H5P_DEFAULT, H5P_DEFAULT);
    assert_true(H5Awrite(attribute, type, value) >= 0);
    H5Aclose(attribute);
    H5Sclose(space);
    H5Oclose(object);
    H5Fclose(file);
}

void test_attribute(const char *path, const char *dataset, const char *name, double value) {
    add_attribute(path, dataset, name, H5T_NATIVE_DOUBLE, &value);
}

void test_text_attribute(const char *path, const char *dataset, const char *name,
                         const char *text) {
    hid_t type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, strlen(text));
    H5Tset_strpad(type, H5T_STR_NULLPAD);
    add_attribute(path, dataset, name, type, text);
    H5Tclose(type);
}

void test_npy_write(const char *path, test_array array, bool fortran) {
    const char *shape = "";
    for (int i = 0; i < array.rank; i++)
        shape = test_format("%s%" PRId64 ", ", shape, array.dims[fortran ? array.rank - 1 - i : i]);
    size_t bytes = (size_t)array.count * sizeof(float);
    char *content = CD_NEW(test_pool(), char, 129 + bytes);
    snprintf(content, 129, "\x93NUMPY\x01%c\x76%c%-117s\n", 0, 0,
             test_format("{'descr': '<f4', 'fortran_order': %s, 'shape': (%s), }",
                         fortran ? "True" : "False", shape));
    memcpy(content + 128, array.values, bytes);
    test_write_bytes(path, content, 128 + bytes);
}

cd_status test_set_try(test_set *set) {
    cd_dataset_options options = {.data = &set->data,
                                  .files = &set->data.train,
                                  .key = "data.train",
                                  .targets = set->targets,
                                  .dims = set->dims ? set->dims : 2,
                                  .channels = set->channels,
                                  .unit_images = set->unit_images,
                                  .scratch_folder = set->no_scratch ? NULL : ".",
                                  .ranks = 1};
    CD_TRY(cd_dataset_open(&options, &set->set));
    CD_TRY(cd_dataset_measure(set->set, &test_alone, 0, test_pool(), &set->data));
    return cd_dataset_scale(set->set, &set->data);
}

void test_set_open(test_set *set) {
    assert_ok(test_set_try(set));
}

void test_set_close(test_set *set) {
    cd_dataset_close(set->set);
    set->set = NULL;
}

void assert_refused(test_set *set, const char *text) {
    cd_view view;
    cd_status status = test_set_try(set);
    if (status == CD_OK)
        status = test_set_try_read(set, NULL, &view);
    test_set_close(set);
    assert_int_equal(status, CD_BAD_INPUT);
    assert_contains(cd_error_message(), text);
    assert_null(strchr(cd_error_message(), '\n'));
}

cd_view test_view(cd_box box) {
    return cd_view_packed(CD_NEW(test_pool(), float, cd_box_volume(&box)), CD_F32, &box);
}

cd_status test_set_try_read(test_set *set, const cd_target *target, cd_view *view) {
    const cd_dataset_facts *facts = cd_dataset_describe(set->set);
    cd_box box = cd_box_whole(target ? target->extent : facts->sizes[0]);
    box.end[CD_N] = facts->samples;
    *view = test_view(box);
    cd_sampler *sampler;
    if (target)
        CD_TRY(cd_dataset_expect(set->set, target));
    CD_TRY(cd_sampler_open(set->set, &(cd_sampler_options){0}, &sampler));
    cd_sampler_seek(sampler, &(cd_batch){.count = facts->samples, .target = target});
    cd_status status = cd_sampler_read(sampler, target ? CD_SOURCE_TARGET : CD_SOURCE_INPUT, view);
    cd_sampler_close(sampler);
    return status;
}

cd_view test_set_read(test_set *set, const cd_target *target) {
    cd_view view;
    assert_ok(test_set_try_read(set, target, &view));
    return view;
}

static cd_status copy_batch(cd_sampler *sampler, cd_results *results, const cd_batch *batch,
                            const int64_t size[CD_AXES], bool stopping) {
    cd_box box = cd_box_whole(size);
    box.end[CD_N] = batch->count;
    int64_t block[CD_AXES];
    for (int axis = 0; axis < CD_AXES; axis++)
        block[axis] = box.end[axis] / 2 + 1; // so that the last boxes overhang
    block[CD_N] = batch->count;
    block[CD_C] = size[CD_C] % 2 ? size[CD_C] : size[CD_C] / 2;
    cd_sampler_seek(sampler, batch);
    CD_TRY(cd_results_begin(results, sampler, batch, size));
    cd_box cells = cd_grid_cover(block, &box);
    for (int64_t index = cd_box_volume(&cells) - 1; index >= 0; index--) {
        cd_view view = test_view(cd_grid_block(block, &cells, index));
        CD_TRY(cd_sampler_read(sampler, CD_SOURCE_INPUT, &view));
        CD_TRY(cd_results_write(results, &view));
    }
    return cd_results_commit(results, stopping);
}

cd_status test_copy(test_set *set, cd_results_options options, int64_t batch, int64_t most,
                    int64_t *count) {
    const cd_dataset_facts *facts = cd_dataset_describe(set->set);
    options.world = &test_alone;
    options.set = set->set;
    options.channels = options.channels ? options.channels : facts->sizes[0][CD_C];
    cd_results *results;
    CD_TRY(cd_results_open(&options, &results));
    cd_status status = CD_OK;
    int64_t done = 0;
    for (int size = 0; size < facts->size_count; size++) {
        cd_sampler *sampler;
        cd_sampler_options part = {
            .one_size = true, .size = size, .skipped = cd_results_done(results)};
        assert_ok(cd_sampler_open(set->set, &part, &sampler));
        for (int64_t first = 0; status == CD_OK && done < most && first < cd_sampler_count(sampler);
             first += batch) {
            cd_batch next = {.first = first,
                             .count = cd_min(batch, cd_sampler_count(sampler) - first)};
            done += next.count;
            status = copy_batch(sampler, results, &next, facts->sizes[size], done >= most);
        }
        cd_sampler_close(sampler);
    }
    cd_results_close(results);
    if (count)
        *count = done;
    return status;
}

void test_convert(const char *from, const char *to, int dims) {
    test_set set = {.data.train = {PATHS(from)}, .dims = dims};
    test_set_open(&set);
    assert_ok(test_copy(&set, (cd_results_options){.to = to}, 3, INT64_MAX, NULL));
    test_set_close(&set);
}
