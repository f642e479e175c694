// Arrays in HDF5 and safetensors files, read and written without the product's own code, and
// comparisons that NaN fails. Memory comes from test_pool(); any failure fails the test.
#pragma once

#include <hdf5.h>

#include "tests/support/folder.h"

enum { TEST_RANK = 6 };

typedef struct {
    const char *name; // of the dataset or tensor
    int rank;
    int64_t dims[TEST_RANK];
    int64_t count;
    float *values; // row-major
} test_array;

// Zeros: TEST_ARRAY("images", 31, 1, 8, 8).
#define TEST_ARRAY(name, ...)                                                                      \
    test_array_create(name, CD_COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})
test_array test_array_create(const char *name, int rank, const int64_t *dims);

// Both fill the array and give it back: with values in [-1, 1), and with integers in [0, classes).
test_array test_array_random(test_array array, uint64_t seed);
test_array test_array_labels(test_array array, int classes, uint64_t seed);

// Adds a dataset, stored as `type` (H5T_NATIVE_FLOAT, say), making the file if there is none.
void test_hdf5_write(const char *path, test_array array, hid_t type);
test_array test_hdf5_read(const char *path, const char *name);

// F32 tensors. `metadata` is NULL or the text of a JSON object.
void test_weights_write(const char *path, const test_array *tensors, int count,
                        const char *metadata);

// The F32 tensors, in the order of the header; those of other types are left out.
test_array *test_weights_read(const char *path, int *count);
test_array test_weights_tensor(const char *path, const char *name);

// The largest difference over the largest magnitude of `expected`, or over `least_scale` if that is
// larger. Infinite where the shapes differ, or any value is not finite.
double test_array_distance(test_array actual, test_array expected, double least_scale);

// The distance is at most `tolerance`, with magnitudes under 1e-2 counted as that.
void assert_arrays_close(test_array actual, test_array expected, double tolerance);

// Both files hold the same F32 tensors, at least one, and each pair is close.
void assert_weights_close(const char *actual_path, const char *expected_path, double tolerance);

// Within `tolerance`, relative to `expected` where that is above 1. NaN fails.
void assert_number_close(double actual, double expected, double tolerance);
