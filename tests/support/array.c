#include "tests/support/array.h"

#include <jansson.h>
#include <math.h>

#include "base/random.h"

test_array test_array_create(const char *name, int rank, const int64_t *dims) {
    assert_in_range(rank, 0, TEST_RANK);
    test_array array = {.name = test_format("%s", name), .rank = rank, .count = 1};
    for (int axis = 0; axis < rank; axis++) {
        array.dims[axis] = dims[axis];
        array.count *= dims[axis];
    }
    array.values = CD_NEW(test_pool(), float, array.count);
    return array;
}

test_array test_array_random(test_array array, uint64_t seed) {
    for (int64_t i = 0; i < array.count; i++)
        array.values[i] = 2 * cd_random_uniform(cd_random_mix(seed, 0), (uint64_t)i) - 1;
    return array;
}

test_array test_array_labels(test_array array, int classes, uint64_t seed) {
    for (int64_t i = 0; i < array.count; i++)
        array.values[i] =
            (float)(cd_random_mix(cd_random_mix(seed, 1), (uint64_t)i) % (uint64_t)classes);
    return array;
}

void test_hdf5_write(const char *path, test_array array, hid_t type) {
    hid_t file = test_exists(path) ? H5Fopen(path, H5F_ACC_RDWR, H5P_DEFAULT)
                                   : H5Fcreate(path, H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT);
    hsize_t dims[TEST_RANK];
    for (int axis = 0; axis < array.rank; axis++)
        dims[axis] = (hsize_t)array.dims[axis];
    hid_t space = H5Screate_simple(array.rank, dims, NULL);
    hid_t set = H5Dcreate2(file, array.name, type, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    herr_t written = H5Dwrite(set, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, array.values);
    H5Dclose(set);
    H5Sclose(space);
    if (H5Fclose(file) < 0 || written < 0)
        fail_msg("cannot write %s in %s", array.name, path);
}

test_array test_hdf5_read(const char *path, const char *name) {
    hid_t file = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT);
    hid_t set = H5Dopen2(file, name, H5P_DEFAULT);
    hid_t space = H5Dget_space(set);
    hsize_t stored[H5S_MAX_RANK] = {0};
    int rank = H5Sget_simple_extent_dims(space, stored, NULL);
    if (rank < 0 || rank > TEST_RANK)
        fail_msg("cannot read %s in %s", name, path);
    int64_t dims[TEST_RANK];
    for (int axis = 0; axis < TEST_RANK; axis++)
        dims[axis] = (int64_t)stored[axis];
    test_array array = test_array_create(name, rank, dims);
    assert_true(H5Dread(set, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, array.values) >= 0);
    H5Sclose(space);
    H5Dclose(set);
    H5Fclose(file);
    return array;
}

void test_weights_write(const char *path, const test_array *tensors, int count,
                        const char *metadata) {
    json_t *header = json_object();
    if (metadata)
        assert_int_equal(json_object_set_new(header, "__metadata__", json_loads(metadata, 0, NULL)),
                         0);
    json_int_t end = 0;
    for (int i = 0; i < count; i++) {
        json_t *shape = json_array();
        for (int axis = 0; axis < tensors[i].rank; axis++)
            json_array_append_new(shape, json_integer(tensors[i].dims[axis]));
        json_int_t begin = end;
        end += 4 * tensors[i].count;
        json_object_set_new(
            header, tensors[i].name,
            json_pack("{ss so s[II]}", "dtype", "F32", "shape", shape, "data_offsets", begin, end));
    }
    uint64_t length = json_dumpb(header, NULL, 0, JSON_COMPACT);
    size_t bytes = 8 + length + (size_t)end;
    char *file = CD_NEW(test_pool(), char, bytes);
    memcpy(file, &length, 8);
    char *next = file + 8 + json_dumpb(header, file + 8, length, JSON_COMPACT);
    json_decref(header);
    for (int i = 0; i < count; i++)
        next = mempcpy(next, tensors[i].values, 4 * (size_t)tensors[i].count);
    test_write_bytes(path, file, bytes);
}

static test_array tensor_of(const char *name, const json_t *entry, const char *data, size_t bytes) {
    const json_t *shape = json_object_get(entry, "shape");
    int64_t dims[TEST_RANK];
    for (size_t axis = 0; axis < TEST_RANK; axis++)
        dims[axis] = json_integer_value(json_array_get(shape, axis));
    test_array array = test_array_create(name, (int)json_array_size(shape), dims);
    const json_t *offsets = json_object_get(entry, "data_offsets");
    json_int_t begin = json_integer_value(json_array_get(offsets, 0));
    json_int_t end = json_integer_value(json_array_get(offsets, 1));
    assert_int_equal(end - begin, 4 * array.count);
    assert_in_range(end, begin, bytes);
    memcpy(array.values, data + begin, 4 * (size_t)array.count);
    return array;
}

test_array *test_weights_read(const char *path, int *count) {
    size_t bytes = 0;
    const char *file = test_read_file(path, &bytes);
    assert_true(bytes >= 8);
    uint64_t length = 0;
    memcpy(&length, file, 8);
    assert_in_range(length, 2, bytes - 8);
    json_t *header = json_loadb(file + 8, length, 0, NULL);
    assert_non_null(header);
    test_array *tensors = CD_NEW(test_pool(), test_array, json_object_size(header));
    *count = 0;
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach(header, name, entry) {
        const char *type = json_string_value(json_object_get(entry, "dtype"));
        if (type && strcmp(type, "F32") == 0)
            tensors[(*count)++] = tensor_of(name, entry, file + 8 + length, bytes - 8 - length);
    }
    json_decref(header);
    return tensors;
}

static test_array find(const test_array *tensors, int count, const char *path, const char *name) {
    for (int i = 0; i < count; i++)
        if (strcmp(tensors[i].name, name) == 0)
            return tensors[i];
    fail_msg("%s has no F32 tensor %s", path, name);
    __builtin_unreachable();
}

test_array test_weights_tensor(const char *path, const char *name) {
    int count = 0;
    const test_array *tensors = test_weights_read(path, &count);
    return find(tensors, count, path, name);
}

double test_array_distance(test_array actual, test_array expected, double least_scale) {
    if (actual.rank != expected.rank || memcmp(actual.dims, expected.dims, sizeof actual.dims) != 0)
        return INFINITY;
    double difference = 0, scale = least_scale;
    for (int64_t i = 0; i < expected.count; i++) {
        if (!isfinite(actual.values[i]) || !isfinite(expected.values[i]))
            return INFINITY;
        difference = fmax(difference, fabs((double)actual.values[i] - expected.values[i]));
        scale = fmax(scale, fabs((double)expected.values[i]));
    }
    return difference == 0 ? 0 : difference / scale;
}

void assert_arrays_close(test_array actual, test_array expected, double tolerance) {
    double distance = test_array_distance(actual, expected, 1e-2);
    if (!(distance <= tolerance))
        fail_msg("%s differs by %g, over %g (inf: another shape, or a value that is not finite)",
                 expected.name, distance, tolerance);
}

void assert_weights_close(const char *actual_path, const char *expected_path, double tolerance) {
    int actual_count = 0, expected_count = 0;
    const test_array *actual = test_weights_read(actual_path, &actual_count);
    const test_array *expected = test_weights_read(expected_path, &expected_count);
    assert_true(expected_count > 0);
    for (int i = 0; i < expected_count; i++)
        assert_arrays_close(find(actual, actual_count, actual_path, expected[i].name), expected[i],
                            tolerance);
    assert_int_equal(actual_count, expected_count);
}

void assert_number_close(double actual, double expected, double tolerance) {
    if (!(fabs(actual - expected) <= tolerance * fmax(1, fabs(expected))))
        fail_msg("%.9g is not within %g of %.9g", actual, tolerance, expected);
}
