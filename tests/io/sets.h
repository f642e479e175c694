// Makes data files, and reads them back through the product. Any failure fails the test.
#pragma once

#include "engine/io/results.h"
#include "tests/support/array.h"

extern const cd_world test_alone;

#define EXTENT(n, d, h, w, c) ((const int64_t[CD_AXES]){n, d, h, w, c})
#define PATHS(...)                                                                                 \
    .files = (const char *[]){__VA_ARGS__}, .file_count = CD_COUNT(((const char *[]){__VA_ARGS__}))

// A whole number from 0 to 100 that depends on every coordinate.
float test_value(const int64_t at[CD_AXES]);

// Those values for a tensor of `extent`, stored with the given letters of "ndhwc" as axes.
test_array test_pattern(const char *name, const char *axes, const int64_t extent[CD_AXES]);

// Fails unless a packed view holds those values.
void assert_pattern(const cd_view *view);

// Adds a dataset that is made with a list of properties, which is then closed.
void test_hdf5_write_with(const char *path, test_array array, hid_t type, hid_t creation);
hid_t test_chunks(int rank, const hsize_t *chunk, bool gzip);
void test_attribute(const char *path, const char *dataset, const char *name, double value);
void test_text_attribute(const char *path, const char *dataset, const char *name, const char *text);

// As float32, in C order unless `fortran`, when `array` has the stored order.
void test_npy_write(const char *path, test_array array, bool fortran);

typedef struct {
    cd_data data; // its `train` names the files
    int dims;     // 0 for 2
    int64_t channels;
    bool targets, unit_images, no_scratch;
    cd_dataset *set;
} test_set;

// Scales the set too. Give it to test_set_close.
cd_status test_set_try(test_set *set);
void test_set_open(test_set *set);
void test_set_close(test_set *set);

// Opening fails with status 2, and a message that holds the text.
void assert_refused(test_set *set, const char *text);

// A packed view in the test's pool.
cd_view test_view(cd_box box);

// The inputs, or the targets, of all samples in file order. They have one size.
cd_status test_set_try_read(test_set *set, const cd_target *target, cd_view *view);
cd_view test_set_read(test_set *set, const cd_target *target);

// Predicts with a network that gives its input back, in boxes that cut every axis, `batch` samples
// at a time, and stops once `most` samples are done. Gives how many it did in `count`, if not NULL.
cd_status test_copy(test_set *set, cd_results_options options, int64_t batch, int64_t most,
                    int64_t *count);

// Copies one file to another in that way.
void test_convert(const char *from, const char *to, int dims);
