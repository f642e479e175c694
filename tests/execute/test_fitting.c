// Jobs that do not fit in other tools. Every peak is the kernel's count for the whole process.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/number.h"
#include "tests/support/array.h"
#include "tests/support/process.h"

#define GENERATE(...)                                                                              \
    test_expect(0, test_run(&(test_command){.program = CD_BINARY_DIR "/convdist-generate",         \
                                            .arguments = TEST_WORDS(__VA_ARGS__)}))

static void write_job(int dims, const char *layers, const char *rest) {
    test_write_text("job.yaml",
                    "model: {dims: %d, layers: [%s]}\n"
                    "data: {train: {file: train.h5, input: input, target: target}, std: 255}\n%s\n",
                    dims, layers, rest);
}

static void copy_example(const char *name) {
    test_write_string(
        "job.yaml",
        test_read_file(test_format(CD_SOURCE_DIR "/examples/%s/train.yaml", name), NULL));
}

static const char *limit(int mebibytes) {
    return test_format("memory.host=%dMiB", mebibytes);
}

static int64_t peak_within(int mebibytes, test_outcome outcome) {
    assert_in_range(test_expect(0, outcome).peak_bytes, CD_MIB, mebibytes * CD_MIB);
    return outcome.peak_bytes;
}

// The plan's peak is never under the measured one, and at most 15% or 16 MiB over it.
static void train_as_planned(int ranks, int mebibytes, const char *setting) {
    json_t *plan = test_expect(0, CONVDIST(0, "plan", "job.yaml", "--json", "--ranks",
                                           test_format("%d", ranks), limit(mebibytes), setting,
                                           "train.steps=1"))
                       .json;
    int64_t peak_bytes =
        peak_within(mebibytes, CONVDIST(ranks, "job.yaml", "--restart", limit(mebibytes), setting,
                                        "train.steps=1"));
    assert_in_range(test_number(plan, "peak_host_bytes"), peak_bytes,
                    peak_bytes + cd_max(16 * CD_MIB, peak_bytes * 15 / 100));
}

static void weights_larger_than_any_rank(void **state) {
    (void)state;
    GENERATE("classes", "train.h5", "2", "2048,4,4");
    // The convolution's weights take 281 MiB.
    write_job(2, "conv: {channels: 4000, kernel: 3}, relu, global_avg_pool, dense: {channels: 10}",
              "loss: cross_entropy\ntrain: {optimizer: adam, batch: 2}");
    train_as_planned(8, 240, "memory.scratch=none");
}

static void an_activation_larger_than_any_rank(void **state) {
    (void)state;
    GENERATE("classes", "train.h5", "1", "3,1072,1072");
    write_job(2,
              "conv: {channels: 64, kernel: 3}, tanh, conv: {channels: 8, kernel: 3}," // 281 MiB
              "global_avg_pool, dense: {channels: 10}",
              "loss: cross_entropy\ntrain: {batch: 1}");
    train_as_planned(8, 240, "memory.scratch=none");
    test_outcome refusal = test_expect(3, CONVDIST(2, "job.yaml", "--restart", limit(128),
                                                   "memory.scratch=none", "train.steps=1"));
    assert_contains(refusal.err, "layer conv1 does not fit in 128 MiB");
    const char *advice = strstr(refusal.err, "It runs with memory.host=");
    assert_non_null(advice);
    char *rest;
    int mebibytes = (int)strtol(advice + strlen("It runs with memory.host="), &rest, 10);
    const char *ranks = test_format("%ld", strtol(rest + strlen("MiB, or on "), NULL, 10));
    test_expect(
        0, CONVDIST(0, "plan", "job.yaml", "--ranks", ranks, limit(128), "memory.scratch=none"));
    train_as_planned(2, mebibytes, "memory.scratch=none");
}

static void a_sample_larger_than_any_rank(void **state) {
    (void)state;
    GENERATE("classes", "train.h5", "2", "3,1024,1024");
    write_job(2,
              "conv: {channels: 64, kernel: 3}, max_pool: {kernel: 2}, global_avg_pool, dense: "
              "{channels: 10}",
              "loss: cross_entropy\ntrain: {batch: 2}");
    train_as_planned(8, 128, "memory.scratch=none");
}

static double planned_bytes(const char *ranks, const char *setting, const char *key) {
    return test_number(CONVDIST(0, "plan", "job.yaml", "--json", "--ranks", ranks, setting).json,
                       key);
}

// One step moves a weight by little, so it is the movements that are compared.
static void assert_same_movement(const char *actual_path, const char *expected_path,
                                 const char *start_path, double tolerance) {
    int count = 0;
    const test_array *starts = test_weights_read(start_path, &count);
    assert_true(count > 0);
    for (const test_array *start = starts; start < starts + count; start++) {
        test_array actual = test_weights_tensor(actual_path, start->name),
                   expected = test_weights_tensor(expected_path, start->name);
        assert_true(test_array_distance(expected, *start, 1) > 0);
        for (int64_t i = 0; i < start->count; i++) {
            actual.values[i] -= start->values[i];
            expected.values[i] -= start->values[i];
        }
        double distance = test_array_distance(actual, expected, 0);
        if (!(distance <= tolerance))
            fail_msg("the movement of %s differs by %g of its size", start->name, distance);
    }
}

static void a_u_net_gets_the_gradients_of_one_large_device(void **state) {
    (void)state;
    GENERATE("segment", "train.h5", "1", "1,96,96,96");
    copy_example("unet3d");
    test_expect(0, CONVDIST(0, "job.yaml", "train.steps=1", "output=whole"));
    train_as_planned(8, 128, "output=split");
    assert_weights_close("split/weights.safetensors", "whole/weights.safetensors", 1e-4);
    GENERATE("segment", "small.h5", "1", "1,8,8,8");
    test_expect(0, CONVDIST(0, "job.yaml", "train.steps=1", "train.lr=1e-30",
                            "data.train.file=small.h5", "output=start"));
    assert_same_movement("split/weights.safetensors", "whole/weights.safetensors",
                         "start/weights.safetensors", 0.05);
    double fewer = INFINITY;
    for (int ranks = 1; ranks <= 8; ranks *= 2) {
        double bytes =
            planned_bytes(test_format("%d", ranks), "memory.scratch=none", "peak_host_bytes");
        assert_true(bytes < 0.8 * fewer);
        fewer = bytes;
    }
}

static void every_smaller_batch_fits_too(void **state) {
    (void)state;
    GENERATE("classes", "train.h5", "32", "64,128,128");
    write_job(2, "conv: {channels: 64, kernel: 5}, global_avg_pool, dense: {channels: 10}",
              "loss: cross_entropy");
    for (int batch = 1; batch < 32; batch++)
        test_expect(0, CONVDIST(0, "plan", "job.yaml", limit(512), "memory.scratch=none",
                                test_format("train.batch=%d", batch)));
    train_as_planned(1, 512, "train.batch=32");
}

// The scores of class k are k x - k^2 / 2, of which the largest is that of the k nearest to x.
static void argmax_goes_a_tile_at_a_time(void **state) {
    (void)state;
    test_array volume = test_array_labels(TEST_ARRAY("input", 1, 1, 96, 96, 96), 100, 1);
    test_hdf5_write("in.h5", volume, H5T_NATIVE_UINT8);
    test_array tensors[] = {TEST_ARRAY("conv1.weight", 8, 1, 1, 1, 1),
                            TEST_ARRAY("conv2.weight", 100, 8, 1, 1, 1),
                            TEST_ARRAY("conv2.bias", 100)};
    tensors[0].values[5] = 1;
    for (int k = 0; k < 100; k++) {
        tensors[1].values[8 * k + 5] = (float)k;
        tensors[2].values[k] = (float)(-k * k) / 2;
    }
    test_weights_write("w.safetensors", tensors, CD_COUNT(tensors), NULL);
    test_write_text(
        "job.yaml",
        "model: {dims: 3, weights: w.safetensors, layers: [conv: {channels: 8, kernel: 1, "
        "bias: false}, conv: {channels: 100, kernel: 1}]}\npredict: {argmax: true}\n");
    peak_within(64, CONVDIST(0, "predict", "job.yaml", "in.h5", "out.h5", limit(64),
                             "memory.scratch=none"));
    test_array labels = test_hdf5_read("out.h5", "prediction");
    assert_int_equal(labels.count, volume.count);
    assert_memory_equal(labels.values, volume.values, (size_t)volume.count * sizeof(float));
}

static void more_volumes_take_no_more_memory(void **state) {
    (void)state;
    GENERATE("segment", "train.h5", "10", "1,32,32,32");
    GENERATE("segment", "many.h5", "1000", "1,32,32,32");
    GENERATE("segment", "small.h5", "3", "1,16,24,20");
    write_job(
        3, "conv: {channels: 8, kernel: 3}, relu, conv: {channels: 4, kernel: 1}",
        "loss: cross_entropy\ntrain: {batch: 1, steps: 1}\npredict: {input: input, argmax: true}");
    test_expect(0, CONVDIST(0, "job.yaml"));
    int64_t few = peak_within(64, CONVDIST(0, "predict", "job.yaml", "train.h5", "few-out.h5"));
    int64_t many = peak_within(64, CONVDIST(0, "predict", "job.yaml", "many.h5", "many-out.h5"));
    int64_t mixed =
        peak_within(64, CONVDIST(0, "predict", "job.yaml", "predict.file=[train.h5, small.h5]",
                                 "predict.to=mixed"));
    assert_true(many <= few + 4 * CD_MIB && mixed <= few + 4 * CD_MIB);
}

// 4096 x 4096 x 128 is 2^31; the next size is past it, and 2^32 bytes either way.
static void tensors_of_two_billion_elements(void **state) {
    (void)state;
    test_array tensors[] = {TEST_ARRAY("conv1.weight", 128, 1, 1, 1),
                            TEST_ARRAY("conv2.weight", 1, 128, 1, 1)};
    for (int k = 0; k < 128; k++) {
        tensors[0].values[k] = 1;
        tensors[1].values[k] = 1.0F / 128;
    }
    test_weights_write("w.safetensors", tensors, CD_COUNT(tensors), NULL);
    test_write_text(
        "job.yaml",
        "model: {weights: w.safetensors, layers: [conv: {channels: 128, kernel: 1, bias: false},"
        " conv: {channels: 1, kernel: 1, bias: false}]}\n");
    for (int64_t height = 4096; height <= 4097; height++) {
        test_array image = test_array_labels(TEST_ARRAY("input", 1, 1, height, 4096), 256, 1);
        remove("in.h5");
        test_hdf5_write("in.h5", image, H5T_NATIVE_UINT8);
        peak_within(96, CONVDIST(0, "predict", "job.yaml", "in.h5", "out.h5", "--force", limit(96),
                                 "memory.scratch=none"));
        assert_arrays_close(test_hdf5_read("out.h5", "prediction"), image, 1e-6);
    }
}

static const struct {
    const char *name, *kind, *shape, *samples, *option, *value;
    int ranks, mebibytes;
    const char *setting;
} examples[] = {
    {"restoration", "restore", "1,41,41", "16", "--seed", "1", 1, 96, "memory.scratch=none"},
    {"wide_kernels", "restore", "1,41,41", "8", "--seed", "1", 1, 128, "memory.scratch=none"},
    {"captcha", "classes", "1,100,120", "64", "--groups", "4", 1, 256, "seed=1"},
    {"captcha", "classes", "1,100,120", "64", "--groups", "4", 8, 192, "memory.scratch=none"},
    {"searched", "classes", "3,32,32", "128", "--seed", "1", 1, 256, "seed=1"},
    {"resnet50", "classes", "3,224,224", "4", "--classes", "1000", 1, 128, "train.batch=4"},
};

static void examples_train_within_their_limits(void **state) {
    (void)state;
    for (int i = 0; i < CD_COUNT(examples); i++) {
        remove("train.h5");
        test_remove("runs");
        GENERATE(examples[i].kind, "train.h5", examples[i].samples, examples[i].shape,
                 examples[i].option, examples[i].value);
        copy_example(examples[i].name);
        train_as_planned(examples[i].ranks, examples[i].mebibytes, examples[i].setting);
        assert_true(planned_bytes("1", limit(1), "minimum_bytes") <= 96 * CD_MIB);
    }
}

// Fashion-MNIST's network. For all these samples at once, its first activation takes 287 MiB.
static void a_large_set_is_evaluated_in_little_memory(void **state) {
    (void)state;
    GENERATE("classes", "train.h5", "3000", "1,28,28");
    GENERATE("classes", "test.h5", "10", "1,28,28");
    copy_example("fashion");
    test_expect(0, CONVDIST(0, "job.yaml", "train.steps=1", "train.batch=4"));
    test_outcome limited = CONVDIST(0, "eval", "job.yaml", "train.h5", "--json", limit(96)),
                 ample = CONVDIST(0, "eval", "job.yaml", "train.h5", "--json");
    peak_within(96, limited);
    peak_within(256, ample);
    assert_int_equal(test_number(limited.json, "samples"), 3000);
    assert_number_close(test_number(limited.json, "loss"), test_number(ample.json, "loss"), 1e-4);
}

// Trains on one small patch, for the sake of weights, then predicts one larger image.
static void restore_within(int mebibytes, const char *example, int side) {
    GENERATE("restore", "train.h5", "1", "1,24,24");
    GENERATE("restore", "in.h5", "1", test_format("1,%d,%d", side, side));
    copy_example(example);
    test_expect(0, CONVDIST(0, "job.yaml", "train.steps=1", "train.batch=1"));
    peak_within(mebibytes, CONVDIST(0, "predict", "job.yaml", "in.h5", "out.h5", limit(mebibytes)));
    test_expect(0, CONVDIST(0, "predict", "job.yaml", "in.h5", "ample.h5", "memory.host=null"));
    test_array image = test_hdf5_read("out.h5", "prediction");
    assert_int_equal(image.count, side * side);
    assert_arrays_close(image, test_hdf5_read("ample.h5", "prediction"), 1e-4);
}

// Each activation takes 64 MiB.
static void a_deep_network_predicts_a_large_image(void **state) {
    (void)state;
    restore_within(96, "restoration", 512);
}

// Its activation takes 64 MiB, and 28 GiB unfolded.
static void wide_kernels_predict_a_larger_image(void **state) {
    (void)state;
    restore_within(96, "wide_kernels", 128);
}

// One sample's first activation takes 12.25 MiB.
static void buffers_may_be_smaller_than_an_activation(void **state) {
    (void)state;
    GENERATE("classes", "train.h5", "2", "3,224,224");
    copy_example("large_buffers");
    const char *batch = "train.batch=2", *buffer = "memory.buffer=8MiB";
    json_t *plan = test_expect(0, CONVDIST(0, "plan", "job.yaml", "--json", batch, buffer)).json;
    assert_in_range(test_number(plan, "largest_buffer_bytes"), 1, 8 * CD_MIB);
    test_outcome cut = CONVDIST(0, "job.yaml", "--json", batch, buffer, "output=cut"),
                 whole = CONVDIST(0, "job.yaml", "--json", batch, "output=whole");
    assert_in_range(test_expect(0, cut).peak_bytes, CD_MIB, test_number(plan, "peak_host_bytes"));
    // The loss is that of the second step, so it has felt the first update.
    assert_number_close(test_number(cut.json, "loss"),
                        test_number(test_expect(0, whole).json, "loss"), 1e-3);
}

static void the_least_memory_is_enough(void **state) {
    (void)state;
    GENERATE("classes", "train.h5", "128", "3,32,32");
    copy_example("searched");
    const char *const settings[] = {"precision=fp32", "precision=bf16"};
    for (int ranks = 1; ranks <= 2; ranks++) {
        const char *setting = settings[ranks % 2];
        json_t *plan = test_expect(3, CONVDIST(0, "plan", "job.yaml", "--json", "--ranks",
                                               test_format("%d", ranks), limit(1), setting))
                           .json;
        int mebibytes = (int)ceil(test_number(plan, "minimum_bytes") / CD_MIB);
        peak_within(mebibytes, CONVDIST(ranks, "job.yaml", "--restart", limit(mebibytes), setting,
                                        "train.steps=1"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(weights_larger_than_any_rank),
        test_in_folder(an_activation_larger_than_any_rank),
        test_in_folder(a_sample_larger_than_any_rank),
        test_in_folder(a_u_net_gets_the_gradients_of_one_large_device),
        test_in_folder(every_smaller_batch_fits_too),
        test_in_folder(argmax_goes_a_tile_at_a_time),
        test_in_folder(more_volumes_take_no_more_memory),
        test_in_folder(tensors_of_two_billion_elements),
        test_in_folder(examples_train_within_their_limits),
        test_in_folder(a_large_set_is_evaluated_in_little_memory),
        test_in_folder(a_deep_network_predicts_a_large_image),
        test_in_folder(wide_kernels_predict_a_larger_image),
        test_in_folder(buffers_may_be_smaller_than_an_activation),
        test_in_folder(the_least_memory_is_enough),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
