// Data through the program itself, where ranks and the limit come into it.
#include "tests/io/sets.h"
#include "tests/support/process.h"

static void training_is_the_same_from_any_storage(void **state) {
    (void)state;
    test_array images = test_pattern("input", "nhw", EXTENT(3000, 1, 14, 14, 1));
    test_array labels = test_array_labels(TEST_ARRAY("target", 3000), 3, 1);
    test_hdf5_write("plain.h5", images, H5T_NATIVE_UINT8);
    test_hdf5_write("plain.h5", labels, H5T_NATIVE_INT64);
    test_hdf5_write_with("gzip.h5", images, H5T_IEEE_F32BE,
                         test_chunks(3, (hsize_t[]){1000, 14, 14}, true));
    test_hdf5_write_with("gzip.h5", labels, H5T_NATIVE_FLOAT,
                         test_chunks(1, (hsize_t[]){1000}, true));
    test_write_text(
        "job.yaml",
        "model: {layers: [{conv: {channels: 4, kernel: 3}}, tanh, flatten, {dense: {channels: "
        "3}}]}\n"
        "data: {train: {file: plain.h5, input: input, target: target}, mean: auto, std: auto,\n"
        "       val_fraction: 0.1, augment: {pad: 2, flip: [w]}}\n"
        "loss: cross_entropy\n"
        "train: {optimizer: sgd, lr: 0.05, batch: 50, steps: 12}\n");
    test_expect(0, CONVDIST(0, "train", "job.yaml", "output=plain"));
    test_expect(0, CONVDIST(3, "train", "job.yaml", "output=gzip", "data.train.file=gzip.h5"));
    assert_weights_close("gzip/weights.safetensors", "plain/weights.safetensors", 1e-4);
}

static void ranks_share_a_folder_of_pictures(void **state) {
    (void)state;
    for (int i = 0; i < 5; i++) {
        test_npy_write("a.npy", test_pattern("", "hwc", EXTENT(1, 1, 20 + i % 2, 31, 3)), false);
        test_convert("a.npy", test_format("in/%d.png", i), 2);
    }
    test_write_text("job.yaml",
                    "model: {layers: [{scale: {by: 1}}]}\npartition: {default: {width: 3}}\n");
    test_expect(0, CONVDIST(3, "predict", "job.yaml", "in", "out"));
    for (int i = 0; i < 5; i++) {
        size_t bytes;
        const char *input = test_read_file(test_format("in/%d.png", i), &bytes);
        assert_memory_equal(test_read_file(test_format("out/%d.png", i), NULL), input, bytes);
    }
}

static void ranks_blend_windows_as_one_does(void **state) {
    (void)state;
    test_npy_write("in.npy", test_pattern("", "dhw", EXTENT(1, 13, 20, 17, 1)), false);
    test_write_text("job.yaml", "model: {dims: 3, layers: [{instance_norm: {affine: false}}]}\n"
                                "predict: {window: [8, 8, 8]}\n");
    test_expect(0, CONVDIST(0, "predict", "job.yaml", "in.npy", "one.h5"));
    test_expect(0, CONVDIST(3, "predict", "job.yaml", "in.npy", "three.h5"));
    assert_arrays_close(test_hdf5_read("three.h5", "prediction"),
                        test_hdf5_read("one.h5", "prediction"), 1e-5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(training_is_the_same_from_any_storage),
        test_in_folder(ranks_share_a_folder_of_pictures),
        test_in_folder(ranks_blend_windows_as_one_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
