// Ways in which a split, or a limit, changes the answer in other tools.
#include <math.h>

#include "tests/support/job.h"
#include "tests/support/process.h"

static const double tolerance = 1e-4;

// Gives the path of the weights.
static const char *train(int ranks, const char *setting) {
    static int runs;
    const char *output = test_format("run%d", runs++);
    test_expect(0, CONVDIST(ranks, "job.yaml", setting, test_format("output=%s", output)));
    return test_format("%s/weights.safetensors", output);
}

static test_array predict(int ranks, const char *setting) {
    test_expect(0, CONVDIST(ranks, "predict", "job.yaml", "set.h5", "out.h5", "--force", setting));
    return test_hdf5_read("out.h5", "prediction");
}

static void strides_and_dilation_leave_no_seams(void **state) {
    (void)state;
    test_write_job(
        "conv: {channels: 6, kernel: 7, stride: 2}, tanh, conv: {channels: 5, kernel: 3, "
        "dilation: 3},"
        "max_pool: {kernel: 2}, upsample: {like: input, mode: linear}, conv: {channels: 1, "
        "kernel: 3}",
        "loss: mse\ntrain: {steps: 1, batch: 1}");
    test_write_pairs(test_array_random(TEST_ARRAY("x", 1, 1, 67, 93), 1),
                     TEST_ARRAY("y", 1, 1, 67, 93));
    test_expect(0, CONVDIST(0, "job.yaml"));
    test_array whole = predict(0, "partition=auto");
    assert_arrays_close(predict(2, "partition.default={width: 2}"), whole, tolerance);
    assert_arrays_close(predict(3, "partition.default={height: 3}"), whole, tolerance);
    assert_arrays_close(predict(7, "partition.default={width: 7}"), whole, tolerance);
}

static void moments_of(const float *values, int64_t count, double *mean, double *variance) {
    *mean = *variance = 0;
    for (int64_t i = 0; i < count; i++)
        *mean += values[i] / (double)count;
    for (int64_t i = 0; i < count; i++)
        *variance += pow(values[i] - *mean, 2) / (double)count;
}

static void group_norm_sees_the_whole_sample(void **state) {
    (void)state;
    enum { SIDE = 512 };
    test_array image = test_array_random(TEST_ARRAY("x", 1, 2, SIDE, SIDE), 1);
    for (int64_t i = 0; i < image.count; i++)
        image.values[i] += i % SIDE < SIDE / 2 ? 10 : 200;
    test_hdf5_write("set.h5", image, H5T_NATIVE_FLOAT);
    test_write_job("group_norm: {groups: 1, affine: false}", "");
    double mean, variance;
    moments_of(image.values, image.count, &mean, &variance);
    for (int64_t i = 0; i < image.count; i++)
        image.values[i] = (float)((image.values[i] - mean) / sqrt(variance + 1e-5));
    assert_arrays_close(predict(0, "memory.buffer=512KiB"), image, tolerance); // a quarter of it
    assert_arrays_close(predict(4, "partition.default={width: 4}"), image, tolerance);
}

static void check_running_statistics(const char *weights, test_array images, int64_t samples) {
    int64_t count = images.count / images.dims[0] * samples;
    double mean, variance;
    moments_of(images.values, count, &mean, &variance);
    assert_number_close(test_weights_tensor(weights, "batch_norm1.running_mean").values[0],
                        0.1 * mean, tolerance);
    assert_number_close(test_weights_tensor(weights, "batch_norm1.running_var").values[0],
                        0.9 + 0.1 * variance * (double)count / (double)(count - 1), tolerance);
}

static void batch_norm_sees_the_whole_batch(void **state) {
    (void)state;
    test_array images = test_array_random(TEST_ARRAY("x", 16, 1, 256, 256), 1);
    for (int64_t i = 0, each = images.count / 16; i < images.count; i++)
        images.values[i] += floorf((float)i / (float)each) * 10;
    test_write_pairs(images, test_array_labels(TEST_ARRAY("y", 16), 3, 2));
    test_write_job(
        "batch_norm, tanh, global_avg_pool, dense: {channels: 3}",
        "loss: cross_entropy\ntrain: {optimizer: sgd, lr: 0.1, steps: 1, batch: 16, shuffle: "
        "false}");
    const char *tight = train(0, "memory.buffer=1MiB"); // four samples
    check_running_statistics(tight, images, 16);
    assert_weights_close(tight, train(0, "partition=auto"), tolerance);

    test_expect(
        0, CONVDIST(4, "job.yaml", "train.batch=3", "partition.default={sample: 4}", "output=few"));
    check_running_statistics("few/weights.safetensors", images, 3);
}

static void every_sample_counts_once(void **state) {
    (void)state;
    test_array scores = TEST_ARRAY("x", 21, 21, 1, 1), labels = TEST_ARRAY("y", 21);
    for (int64_t i = 0; i < 21; i++) {
        scores.values[i * 22] = 1;
        labels.values[i] = (float)i;
    }
    labels.values[20] = 0;
    test_write_pairs(scores, labels);
    test_write_job("flatten", "loss: cross_entropy");
    for (int ranks = 1; ranks <= 8; ranks *= 2) {
        const char *split = test_format("partition.default={sample: %d}", ranks);
        json_t *summary =
            test_expect(0, CONVDIST(ranks, "eval", "job.yaml", "set.h5", "--json", split)).json;
        assert_int_equal(test_number(summary, "samples"), 21);
        assert_number_close(test_number(summary, "accuracy"), 20.0 / 21, 1e-9);
        test_array predicted = predict(ranks, split);
        assert_int_equal(predicted.count, scores.count);
        assert_memory_equal(predicted.values, scores.values, (size_t)scores.count * sizeof(float));
    }
}

// Each sample has a target of its own, so the dense layer's update shows every sample's mask.
static void dropout_has_one_mask(void **state) {
    (void)state;
    test_array ones = TEST_ARRAY("x", 6, 6, 9, 9);
    for (int64_t i = 0; i < ones.count; i++)
        ones.values[i] = 1;
    test_write_pairs(ones, test_array_random(TEST_ARRAY("y", 6, 4), 1));
    test_write_job("dropout, flatten, dense: {channels: 4}",
                   "loss: mse\ntrain: {optimizer: sgd, lr: 0.01, steps: 2, batch: 6}");
    const char *whole = train(0, "partition=auto");
    assert_weights_close(train(3, "partition.dropout1={sample: 3}"), whole, tolerance);
    assert_weights_close(train(3, "partition.dropout1={channel: 3}"), whole, tolerance);
    assert_weights_close(train(4, "partition.dropout1={height: 2, width: 2}"), whole, tolerance);
    const char *unmasked = train(0, "model.layers.0={dropout: {p: 0}}");
    assert_true(test_array_distance(test_weights_tensor(unmasked, "dense1.weight"),
                                    test_weights_tensor(whole, "dense1.weight"),
                                    0) > 100 * tolerance);
}

static void shares_may_be_uneven_or_empty(void **state) {
    (void)state;
    test_write_pairs(test_array_random(TEST_ARRAY("x", 2, 1, 9, 11), 1),
                     test_array_random(TEST_ARRAY("y", 2, 1, 9, 11), 2));
    test_write_job("conv: {channels: 16, kernel: 3}, tanh, conv: {channels: 1, kernel: 3}",
                   "loss: mse\ntrain: {optimizer: sgd, lr: 0.05, steps: 2, batch: 2}");
    const char *whole = train(0, "partition=auto");
    assert_weights_close(train(6, "partition={conv1: {filter: 6}, conv2: {channel: 6}}"), whole,
                         tolerance);
    assert_weights_close(train(7, "partition={conv1: {channel: 7}, conv2: {filter: 7}}"), whole,
                         tolerance);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(strides_and_dilation_leave_no_seams),
        test_in_folder(group_norm_sees_the_whole_sample),
        test_in_folder(batch_norm_sees_the_whole_batch),
        test_in_folder(every_sample_counts_once),
        test_in_folder(dropout_has_one_mask),
        test_in_folder(shares_may_be_uneven_or_empty),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
