// `eval`, `predict` and `export`, through the program.
#include <math.h>
#include <string.h>

#include "tests/engine/jobs.h"

static test_array predict(int ranks, const char *job, const char *in, const char *setting) {
    test_remove("result.h5");
    test_expect(0, CONVDIST(ranks, "predict", job, in, "result.h5", setting));
    return test_hdf5_read("result.h5", "prediction");
}

// Adds the cross-entropy of [n, classes, ...] scores to sums[0], and their count to sums[1].
static void add_cross_entropy(test_array scores, test_array labels, double sums[2]) {
    int64_t pixels = labels.count / labels.dims[0];
    assert_int_equal(scores.count, labels.count * TEST_CLASSES);
    for (int64_t i = 0; i < labels.count; i++) {
        const float *first = scores.values + i / pixels * TEST_CLASSES * pixels + i % pixels;
        double total = 0;
        for (int64_t c = 0; c < TEST_CLASSES; c++)
            total += exp((double)first[c * pixels]);
        sums[0] += log(total) - first[(int64_t)labels.values[i] * pixels];
        sums[1]++;
    }
}

static void one_wrong_of_21_is_20_right_on_any_ranks(void **state) {
    (void)state;
    test_write_classifier();
    test_expect(0, CONVDIST(0, "job.yaml", "train.steps=3"));
    test_array labels = predict(0, "job.yaml", "val.h5", "predict.argmax=true");
    assert_int_equal(labels.count, 21);
    labels.name = "y";
    labels.values[13] = fmodf(labels.values[13] + 1, TEST_CLASSES);
    test_hdf5_write("near.h5", test_hdf5_read("val.h5", "x"), H5T_NATIVE_FLOAT);
    test_hdf5_write("near.h5", labels, H5T_NATIVE_UINT8);
    double sums[2] = {0};
    add_cross_entropy(predict(4, "job.yaml", "val.h5", "partition.default={sample: 4}"), labels,
                      sums);
    for (int ranks = 1; ranks <= 8; ranks *= 2) {
        const json_t *figures =
            test_expect(0, CONVDIST(ranks == 1 ? 0 : ranks, "eval", "job.yaml", "near.h5", "--json",
                                    test_format("partition.default={sample: %d}", ranks)))
                .json;
        assert_int_equal(test_number(figures, "samples"), 21);
        assert_true(test_number(figures, "seconds") > 0);
        assert_number_close(test_number(figures, "accuracy"), 20.0 / 21, 1e-12);
        assert_number_close(test_number(figures, "loss"), sums[0] / sums[1], 1e-5);
    }
}

static void weights_bring_their_scaling(void **state) {
    (void)state;
    test_write_classifier();
    assert_ended(2, "conv1.weight would be random", CONVDIST(0, "eval", "job.yaml"));
    test_expect(0, CONVDIST(0, "job.yaml", "train.steps=3", "data.mean=30", "data.std=[10, 20]"));
    test_array expected = predict(0, "job.yaml", "val.h5", "seed=0");

    test_array x = test_hdf5_read("val.h5", "x");
    for (int64_t i = 0; i < x.count; i++)
        x.values[i] = (x.values[i] - 30) / (i / 63 % 2 ? 20.0F : 10.0F);
    test_hdf5_write("scaled.h5", x, H5T_NATIVE_FLOAT);
    test_expect(0, CONVDIST(0, "predict", "job.yaml", "scaled.h5", "plain.h5", "data.mean=0",
                            "data.std=1"));
    assert_arrays_close(test_hdf5_read("plain.h5", "prediction"), expected, 1e-5);

    test_expect(0, CONVDIST(0, "export", "job.yaml", "model.onnx"));
    test_expect(0, CONVDIST(0, "export", "job.yaml", "model.onnx"));
    assert_arrays_close(predict(0, "model.onnx", "val.h5", "predict.input=x"), expected, 1e-5);
    test_expect(0, CONVDIST(0, "export", "model.onnx", "again.onnx"));
    assert_arrays_close(predict(0, "again.onnx", "val.h5", "predict.input=x"), expected, 1e-5);
    assert_ended(2, "files that are read", CONVDIST(0, "export", "model.onnx", "model.onnx"));
    assert_ended(2, "--force replaces it", CONVDIST(0, "export", "job.yaml", "plain.h5"));
}

static void a_set_of_several_sizes_is_one_batch(void **state) {
    (void)state;
    test_write_segmenter("instance_norm");
    test_expect(0, CONVDIST(0, "images.yaml"));
    const char *settings[] = {"predict.window=null", "predict.window=6"};
    for (int i = 0; i < CD_COUNT(settings); i++) {
        const char *folder = test_format("results-%d", i);
        test_expect(0, CONVDIST(0, "predict", "images.yaml", "images-*.h5", folder, settings[i]));
        double sums[2] = {0};
        for (int file = 1; file <= 3; file++)
            add_cross_entropy(
                test_hdf5_read(test_format("%s/images-%d.h5", folder, file), "prediction"),
                test_hdf5_read(test_format("images-%d.h5", file), "y"), sums);
        test_outcome eval =
            CONVDIST(3, "eval", "images.yaml", "loss=cross_entropy", settings[i], "--json");
        assert_number_close(test_number(test_expect(0, eval).json, "loss"), sums[0] / sums[1],
                            1e-5);
        assert_int_equal(json_array_size(json_object_get(eval.json, "dice")), TEST_CLASSES);
    }
}

static void a_size_that_the_network_refuses_is_padded(void **state) {
    (void)state;
    test_write_segmenter("tanh");
    test_expect(0, CONVDIST(0, "images.yaml", "data.train.file=images-1.h5"));
    test_write_set("odd.h5", 1, 7, 9, true, 4);
    test_array odd = test_hdf5_read("odd.h5", "x"), even = TEST_ARRAY("x", 1, 2, 8, 10);
    for (int64_t i = 0; i < even.count; i++) {
        int64_t c = i / 80, h = i / 10 % 8, w = i % 10;
        even.values[i] = h < 7 && w < 9 ? odd.values[c * 63 + h * 9 + w] : 40; // the mean
    }
    test_hdf5_write("even.h5", even, H5T_NATIVE_FLOAT);
    test_array whole = predict(0, "images.yaml", "even.h5", "seed=0");
    test_array cropped = TEST_ARRAY("prediction", 1, 3, 7, 9);
    for (int64_t i = 0; i < cropped.count; i++)
        cropped.values[i] = whole.values[i / 63 * 80 + i / 9 % 7 * 10 + i % 9];
    assert_arrays_close(predict(2, "images.yaml", "odd.h5", "partition.default={width: 2}"),
                        cropped, 1e-5);

    double sums[2] = {0};
    add_cross_entropy(cropped, test_hdf5_read("odd.h5", "y"), sums);
    test_outcome eval =
        CONVDIST(0, "eval", "images.yaml", "odd.h5", "loss=cross_entropy", "--json");
    assert_ended(0, "padded with zeros to 8x10", eval);
    assert_number_close(test_number(eval.json, "loss"), sums[0] / sums[1], 1e-5);
}

static void regression_is_scaled_back_and_states_its_peak(void **state) {
    (void)state;
    test_hdf5_write("pairs.h5", test_array_labels(TEST_ARRAY("x", 3, 1, 6, 5), 256, 1),
                    H5T_NATIVE_UINT8);
    test_array y = test_array_labels(TEST_ARRAY("y", 3, 1, 6, 5), 256, 2);
    test_hdf5_write("pairs.h5", y, H5T_NATIVE_UINT8);
    test_write_text("job.yaml", "model: {layers: [conv: {channels: 1, kernel: 3}]}\n"
                                "data: {train: {file: pairs.h5, input: x, target: y}, axes: nchw,\n"
                                "       std: 255, target_mean: auto, target_std: auto}\n"
                                "loss: mse\n"
                                "train: {steps: 2}\n");
    test_expect(0, CONVDIST(0, "job.yaml"));
    test_array result = predict(0, "job.yaml", "pairs.h5", "seed=0");
    double psnr = 0;
    for (int64_t sample = 0; sample < 3; sample++) {
        double squares = 0;
        for (int64_t i = 30 * sample; i < 30 * sample + 30; i++)
            squares += pow(result.values[i] - y.values[i], 2);
        psnr += 10 * log10(255.0 * 255 * 30 / squares) / 3;
    }
    const json_t *figures =
        test_expect(0, CONVDIST(0, "eval", "job.yaml", "pairs.h5", "--json")).json;
    assert_number_close(test_number(figures, "psnr_peak"), 255, 0);
    assert_number_close(test_number(figures, "psnr"), psnr, 1e-5);
}

static void validation_pads_what_the_network_does_not_take(void **state) {
    (void)state;
    test_write_segmenter("tanh");
    test_write_set("odd.h5", 2, 7, 9, true, 4);
    test_expect(0, CONVDIST(0, "images.yaml", "data.augment.crop=4", "data.val.file=odd.h5"));
    assert_true(test_exists("out/best.safetensors"));
}

static void weights_that_are_named_keep_their_new_head(void **state) {
    (void)state;
    test_write_classifier();
    test_expect(0, CONVDIST(0, "job.yaml", "train.steps=1"));
    test_outcome own = test_expect(0, CONVDIST(0, "eval", "job.yaml", "--json"));
    test_outcome named =
        test_expect(0, CONVDIST(0, "eval", "job.yaml", "--json", "model.reinit=[head]",
                                "model.weights=out/weights.safetensors"));
    assert_number_close(test_number(named.json, "loss"), test_number(own.json, "loss"), 1e-6);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(one_wrong_of_21_is_20_right_on_any_ranks),
        test_in_folder(weights_bring_their_scaling),
        test_in_folder(a_set_of_several_sizes_is_one_batch),
        test_in_folder(a_size_that_the_network_refuses_is_padded),
        test_in_folder(regression_is_scaled_back_and_states_its_peak),
        test_in_folder(validation_pads_what_the_network_does_not_take),
        test_in_folder(weights_that_are_named_keep_their_new_head),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
