#include "tests/engine/jobs.h"

#include <string.h>

void test_write_set(const char *path, int64_t samples, int64_t height, int64_t width, bool pixels,
                    uint64_t seed) {
    test_array x = test_array_random(TEST_ARRAY("x", samples, 2, height, width), seed);
    for (int64_t i = 0; i < x.count; i++)
        x.values[i] = 40 + 25 * x.values[i];
    test_array y = pixels ? TEST_ARRAY("y", samples, height, width) : TEST_ARRAY("y", samples);
    test_remove(path);
    test_hdf5_write(path, x, H5T_NATIVE_FLOAT);
    test_hdf5_write(path, test_array_labels(y, TEST_CLASSES, seed), H5T_NATIVE_UINT8);
}

void test_write_classifier(void) {
    test_write_set("train.h5", TEST_TRAIN_SAMPLES, 7, 9, false, 1);
    test_write_set("val.h5", TEST_VAL_SAMPLES, 7, 9, false, 2);
    // A bias before batch norm has a gradient of mere rounding, which Adam would make a whole step.
    test_write_text("job.yaml",
                    "model:\n"
                    "  layers:\n"
                    "    - conv: {channels: 5, kernel: 3, bias: false}\n"
                    "    - batch_norm\n"
                    "    - tanh\n"
                    "    - conv: {channels: 4, kernel: 3, stride: 2}\n"
                    "    - tanh\n"
                    "    - flatten\n"
                    "    - dropout: {p: 0.25}\n"
                    "    - dense: {name: head, channels: 3}\n"
                    "data:\n"
                    "  train: {file: train.h5, input: x, target: y}\n"
                    "  val: {file: val.h5, input: x, target: y}\n"
                    "  axes: nchw\n"
                    "  mean: auto\n"
                    "  std: auto\n"
                    "  augment: {pad: 1, crop: [7, 9], flip: [w]}\n"
                    "loss: cross_entropy\n"
                    "train:\n"
                    "  {lr: 0.01, eps: 1e-3, batch: 6, steps: 20, log_every: 1, warmup: 3,\n"
                    "   schedule: {cosine: {period: 9}}}\n"
                    "device: cpu\n"
                    "output: out\n");
}

void test_write_segmenter(const char *norm) {
    test_write_set("images-1.h5", 2, 8, 12, true, 1);
    test_write_set("images-2.h5", 2, 10, 6, true, 2);
    test_write_set("images-3.h5", 2, 8, 12, true, 3);
    test_write_text("images.yaml",
                    "model:\n"
                    "  layers:\n"
                    "    - conv: {name: top, channels: 4, kernel: 3}\n"
                    "    - conv: {channels: 4, kernel: 3, stride: 2, bias: false}\n"
                    "    - %s\n"
                    "    - upsample: {name: up, scale: 2}\n"
                    "    - concat: {from: [top, up]}\n"
                    "    - conv: {channels: 3, kernel: 1}\n"
                    "data:\n"
                    "  train: {file: 'images-*.h5', input: x, target: y}\n"
                    "  val: {file: 'images-*.h5', input: x, target: y}\n"
                    "  axes: nchw\n"
                    "  mean: 40\n"
                    "  std: 15\n"
                    "loss: [cross_entropy, dice]\n"
                    "train: {optimizer: sgd, lr: 0.1, momentum: 0.5, batch: 1, epochs: 1,\n"
                    "        log_every: 1}\n"
                    "device: cpu\n"
                    "output: out\n",
                    norm);
}

void assert_logs_close(const char *actual_path, const char *expected_path, double tolerance) {
    const json_t *actual = test_read_json_lines(actual_path);
    const json_t *expected = test_read_json_lines(expected_path);
    assert_true(json_array_size(expected) > 0);
    assert_int_equal(json_array_size(actual), json_array_size(expected));
    for (size_t i = 0; i < json_array_size(expected); i++) {
        json_t *line = json_array_get(expected, i), *value = NULL;
        const json_t *twin = json_array_get(actual, i);
        assert_int_equal(json_object_size(twin), json_object_size(line));
        const char *key = NULL;
        json_object_foreach(line, key, value) {
            if (json_is_number(value) && strcmp(key, "seconds") != 0)
                assert_number_close(test_number(twin, key), json_number_value(value), tolerance);
        }
    }
}

void assert_files_equal(const char *actual_path, const char *expected_path) {
    size_t actual_bytes = 0, expected_bytes = 0;
    const char *actual = test_read_file(actual_path, &actual_bytes);
    const char *expected = test_read_file(expected_path, &expected_bytes);
    if (actual_bytes != expected_bytes || memcmp(actual, expected, expected_bytes) != 0)
        fail_msg("%s is not %s, byte for byte", actual_path, expected_path);
}

void assert_ended(int status, const char *words, test_outcome outcome) {
    if (test_occurrences(test_expect(status, outcome).err, words) != 1)
        fail_msg("\"%s\" is not said exactly once in:\n%s", words, outcome.err);
}
