// What PyTorch cannot be asked: random first weights, dropout, and the networks that are refused.
#include <math.h>
#include <string.h>

#include "tests/model/batch.h"
#include "tests/support/job.h"

static void assert_spread(const char *run, const char *name, double deviation, double bound) {
    test_array drawn = test_weights_tensor(test_format("%s/weights.safetensors", run), name);
    double count = (double)drawn.count, sum = 0, squares = 0, largest = 0;
    for (int64_t i = 0; i < drawn.count; i++) {
        sum += drawn.values[i];
        squares += pow(drawn.values[i], 2);
        largest = fmax(largest, fabsf(drawn.values[i]));
    }
    double error = 4 * deviation / sqrt(count); // four standard errors
    assert_number_close(sum / count, 0, error);
    assert_number_close(sqrt(squares / count), deviation, error);
    assert_true(isinf(bound) ? largest > 3 * deviation
                             : largest <= bound && largest >= 0.95 * bound);
}

// The factor of 0 leaves the first weights where they were.
static void first_weights_have_their_distributions(void **state) {
    (void)state;
    test_write_pairs(TEST_ARRAY("x", 1, 8, 3, 3), TEST_ARRAY("y", 1, 2, 3, 3));
    test_write_job(
        "conv: {channels: 512, kernel: 3, groups: 2}, conv_transpose: {channels: 2, kernel: "
        "3, padding: 1}, scale: {by: 0}",
        "loss: mse\ntrain: {steps: 1, optimizer: sgd}");
    test_batch batch = {0};
    TEST_ADD(&batch, "job.yaml", "output=he");
    TEST_ADD(&batch, "job.yaml", "output=other", "seed=1");
    TEST_ADD(&batch, "job.yaml", "output=pytorch", "model.init=pytorch");
    TEST_ADD(&batch, "job.yaml", "output=cut", "model.init={truncated_normal: {std: 0.1}}");
    test_batch_run(&batch, 0);
    for (int i = 0; i < batch.count; i++)
        assert_true(test_batch_succeeded(&batch, i));
    assert_spread("he", "conv1.weight", sqrt(2.0 / 36), INFINITY);
    assert_spread("he", "conv1.bias", 0, 0);
    assert_spread("pytorch", "conv1.weight", 1 / sqrt(3.0 * 36), 1.0 / 6);
    assert_spread("pytorch", "conv1.bias", 1 / sqrt(3.0 * 36), 1.0 / 6);
    assert_spread("pytorch", "conv_transpose1.weight", 1 / sqrt(3.0 * 18), 1 / sqrt(18));
    assert_spread("cut", "conv1.weight", 0.08796, 0.2);
    assert_true(test_array_distance(
                    test_weights_tensor("he/weights.safetensors", "conv1.weight"),
                    test_weights_tensor("other/weights.safetensors", "conv1.weight"), 0) > 0.5);
}

enum { CHANNELS = 2000 };

// Each channel starts at 1, and only those that were kept have a gradient.
static void assert_one_mask(const json_t *summary, const char *weights) {
    test_array bias = test_weights_tensor(weights, "conv1.bias");
    double kept = 0, square = 1 / (0.8 * 0.8);
    for (int i = 0; i < CHANNELS; i++)
        if (bias.values[i] != 1) {
            kept += 1.0 / CHANNELS;
            assert_number_close(bias.values[i], 1 - 100 * 2 * square / CHANNELS, 1e-6);
        }
    assert_number_close(kept, 0.8, 0.03);
    assert_number_close(test_number(summary, "loss"), kept * square, 1e-6);
}

static void dropout_has_one_mask_forward_and_backward(void **state) {
    (void)state;
    test_array start[] = {TEST_ARRAY("conv1.weight", CHANNELS, 1, 1, 1),
                          TEST_ARRAY("conv1.bias", CHANNELS)};
    for (int i = 0; i < CHANNELS; i++)
        start[1].values[i] = 1;
    test_weights_write("start.safetensors", start, CD_COUNT(start), NULL);
    test_write_pairs(TEST_ARRAY("x", 1, 1, 1, 1), TEST_ARRAY("y", 1, CHANNELS, 1, 1));
    test_write_job("conv: {channels: 2000, kernel: 1}, dropout: {p: 0.2}",
                   "loss: mse\ntrain: {steps: 1, optimizer: sgd, lr: 100}");
    const char *weights = "model.weights=start.safetensors";
    test_batch batch = {0};
    TEST_ADD(&batch, "export", "job.yaml", "start.onnx", weights);
    int eval = TEST_ADD(&batch, "eval", "job.yaml", "set.h5", weights);
    int own = TEST_ADD(&batch, "job.yaml", weights, "output=own");
    int imported = TEST_ADD(&batch, "job.yaml", "model={onnx: start.onnx}", "output=imported");
    test_batch_run(&batch, 0);
    assert_number_close(test_number(test_batch_summary(&batch, eval), "loss"), 1, 1e-6);
    assert_one_mask(test_batch_summary(&batch, own), "own/weights.safetensors");
    assert_one_mask(test_batch_summary(&batch, imported), "imported/weights.safetensors");
}

// The pool's ReLU has a second reader, which no loss depends on.
static void a_side_branch_sees_the_values_before_a_pool(void **state) {
    (void)state;
    test_array inputs = TEST_ARRAY("x", 1, 1, 2, 2);
    memcpy(inputs.values, (float[]){-4, 1, 2, 5}, 4 * sizeof(float));
    test_write_pairs(inputs, TEST_ARRAY("y", 1, 1, 1, 1));
    test_write_job("relu, batch_norm: {momentum: 1}, max_pool: {from: relu1, kernel: 2}, conv: "
                   "{channels: 1, kernel: 1}",
                   "loss: mse\ntrain: {steps: 1}");
    test_expect(0, CONVDIST(0, "job.yaml"));
    test_array mean =
        test_weights_tensor("runs/job/weights.safetensors", "batch_norm1.running_mean");
    assert_number_close(mean.values[0], 2, 1e-6);
}

// Normalised values have a mean square of 1, however far from 0 they were.
static void group_norm_of_features_keeps_its_variance(void **state) {
    (void)state;
    test_array inputs = TEST_ARRAY("x", 1, 7, 1, 1);
    for (int i = 0; i < 7; i++)
        inputs.values[i] = 3000.1F + 0.7F * (float)i;
    test_write_pairs(inputs, TEST_ARRAY("y", 1, 7));
    test_write_job("flatten, group_norm: {groups: 1}", "loss: mse\ntrain: {steps: 1}");
    assert_number_close(test_number(test_expect(0, CONVDIST(0, "job.yaml", "--json")).json, "loss"),
                        1, 1e-4);
}

static void shapes_that_do_not_fit_are_refused_by_layer(void **state) {
    (void)state;
    static const struct {
        const char *layers, *loss, *message;
    } cases[] = {
        {"conv: {channels: 4, kernel: 9, padding: valid}", "mse", "layer 'conv2' (conv)"},
        {"conv: {channels: 4, kernel: 1, groups: 4}", "mse", "4 groups must divide"},
        {"conv_transpose: {channels: 1, kernel: 2, output_padding: 1}", "mse", "output_padding"},
        {"conv_transpose: {channels: 1, kernel: 2, padding: 4}", "mse", "crops all"},
        {"dense: {channels: 2}", "mse", "is [n, 6, 5, 7]; put flatten"},
        {"flatten, conv: {channels: 1, kernel: 1}", "mse", "needs spatial axes"},
        {"max_pool: {kernel: 2, padding: 2}", "mse", "less than its window"},
        {"group_norm: {groups: 4}", "mse", "4 groups do not divide its 6 channels"},
        {"avg_pool: {kernel: [5, 7]}, instance_norm", "mse", "more than one pixel"},
        {"add: {from: [input, conv1]}", "mse", "'input' is [n, 2, 5, 7] and 'conv1' is [n, 6,"},
        {"max_pool: {kernel: 2}, concat: {from: [input, max_pool1]}", "mse", "do not match"},
        {"clamp", "mse", "needs `min`, `max` or both"},
        {"clamp: {min: 1, max: 0}", "mse", "above its max"},
        {"upsample", "mse", "either `scale` or `like`"},
        {"upsample: {scale: 2, align_corners: true}", "mse", "needs `mode: linear`"},
        {"upsample: {scale: 0.1}", "mse", "an axis of 0"},
        {"pixel_shuffle: {scale: 2}", "mse", "no multiple"},
        {"pixel_unshuffle: {scale: 2}", "mse", "height of 5 is no multiple of 2"},
        {"pad: {before: 5, mode: reflect}", "mse", "by 4 at most"},
        {"pad: {before: -3, after: -2}", "mse", "crops all"},
        {"pad: {before: 16777216}, pad: {before: 16777216}", "mse", "the limit is 2^44"},
        {"relu", "{cross_entropy: {groups: 4}}", "4 groups do not divide"},
        {"relu", "{cross_entropy: {weights: [1, 2]}}", "2 weights for 6 classes"},
        {"conv: {channels: 1, kernel: 1}", "dice", "a channel for each class"},
        {"relu", "[mse, dice]", "share one target"},
        {"relu", "[dice, {cross_entropy: {ignore: 9}}]", "the same `ignore`"},
        {"relu: {from: input}", "mse", "nothing to train"},
    };
    test_batch batch = {0};
    for (int i = 0; i < CD_COUNT(cases); i++) {
        const char *path = test_format("%d.yaml", i);
        test_write_text(path, "model: {layers: [conv: {channels: 6, kernel: 1}, %s]}\nloss: %s\n",
                        cases[i].layers, cases[i].loss);
        TEST_ADD(&batch, "plan", path, "--shape", "2,5,7");
    }
    test_batch_run(&batch, 0);
    for (int i = 0; i < CD_COUNT(cases); i++)
        test_batch_refused(&batch, i, cases[i].message);
    test_batch_conclude(&batch);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(first_weights_have_their_distributions),
        test_in_folder(dropout_has_one_mask_forward_and_backward),
        test_in_folder(a_side_branch_sees_the_values_before_a_pool),
        test_in_folder(group_norm_of_features_keeps_its_variance),
        test_in_folder(shapes_that_do_not_fit_are_refused_by_layer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
