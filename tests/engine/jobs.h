// Small jobs with their data, written into the test's folder. Each has `output: out`.
#pragma once

#include "tests/support/array.h"
#include "tests/support/process.h"

enum { TEST_TRAIN_SAMPLES = 31, TEST_VAL_SAMPLES = 21, TEST_CLASSES = 3 };

// job.yaml, on train.h5 and val.h5: a smooth classifier with all that a resumed run must carry on:
// batch norm, dropout, shuffling, augmentation, measured scaling, Adam and a schedule. It takes 20
// steps of 6 samples, and logs each.
void test_write_classifier(void);

// images.yaml, on images-1.h5 to images-3.h5: a network with a skip around a stride of 2, which
// labels each pixel. The files hold 2 samples each, of 8x12, 10x6 and 8x12. `norm` is a layer.
void test_write_segmenter(const char *norm);

// A file of samples with 2 channels, as "x", and of their classes, as "y": one for each sample, or
// with `pixels` one for each pixel.
void test_write_set(const char *path, int64_t samples, int64_t height, int64_t width, bool pixels,
                    uint64_t seed);

// Both logs have the same lines, within `tolerance`, but for their times.
void assert_logs_close(const char *actual_path, const char *expected_path, double tolerance);

void assert_files_equal(const char *actual_path, const char *expected_path);

// The run ended with this status, and said these words once.
void assert_ended(int status, const char *words, test_outcome outcome);
