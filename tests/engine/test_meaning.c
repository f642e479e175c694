// Inputs, targets and results keep their meaning from one command to the next.
#include "engine/io/formats/format.h"
#include "tests/engine/jobs.h"
#include "tests/io/sets.h"

static test_array filled(test_array array, float even, float odd) {
    for (int64_t i = 0; i < array.count; i++)
        array.values[i] = i % 2 ? odd : even;
    return array;
}

static void write_image(const char *path, float value) {
    test_npy_write(path, filled(TEST_ARRAY("", 4, 6), value, value), false);
}

// A job that learns one factor, from targets that are `even` and `odd` by turns.
static void write_pixel_job(const char *loss, const char *scaling, hid_t type, float even,
                            float odd) {
    test_remove("out");
    test_remove("set.h5");
    test_hdf5_write("set.h5", test_array_random(TEST_ARRAY("input", 2, 4, 6), 1), H5T_NATIVE_FLOAT);
    test_hdf5_write("set.h5", filled(TEST_ARRAY("target", 2, 4, 6), even, odd), type);
    test_write_text("job.yaml",
                    "model: {layers: [{conv: {channels: 1, kernel: 1}}]}\n"
                    "data: {train: {file: set.h5}, val: {file: set.h5}, axes: nhw, %s}\n"
                    "loss: %s\ntrain: {steps: 1}\ndevice: cpu\noutput: out\n",
                    scaling, loss);
    test_expect(0, CONVDIST(0, "job.yaml"));
}

static const char copying_job[] = "model: {layers: [{scale: {by: 1}}]}\nloss: mse\ndevice: cpu\n";

static void pictures_have_the_depth_of_the_targets(void **state) {
    (void)state;
    write_image("in.npy", 0);
    for (int deep = 0; deep < 2; deep++) {
        write_pixel_job("mse", "target_mean: auto, target_std: auto",
                        deep ? H5T_NATIVE_UINT16 : H5T_NATIVE_UINT8, deep ? 10 : 200,
                        deep ? 30 : 255);
        test_expect(0, CONVDIST(0, "predict", "job.yaml", "in.npy", "a.png", "--force",
                                "data.axes=hw", "data.target_std=76"));
        cd_reader reader;
        assert_ok(cd_reader_open(&(cd_address){.path = "a.png"}, &reader));
        assert_int_equal(reader.array.element, deep ? CD_UINT16 : CD_UINT8);
        cd_reader_close(&reader);
    }
}

static void logits_are_not_scaled_as_masks_are(void **state) {
    (void)state;
    write_pixel_job("bce", "target_std: 255", H5T_NATIVE_UINT8, 0, 255);
    test_expect(0, CONVDIST(0, "eval", "job.yaml"));
    test_expect(0, CONVDIST(0, "predict", "job.yaml", "set.h5", "plain.h5", "data.target_std=1"));
    test_expect(0, CONVDIST(0, "predict", "job.yaml", "set.h5", "0.h5"));
    test_expect(0, CONVDIST(0, "predict", "job.yaml", "set.h5", "1.h5", "loss=null"));
    test_expect(0, CONVDIST(0, "export", "job.yaml", "model.onnx"));
    test_expect(0, CONVDIST(0, "predict", "model.onnx", "set.h5", "2.h5", "data.axes=nhw"));
    for (int i = 0; i < 3; i++)
        assert_arrays_close(test_hdf5_read(test_format("%d.h5", i), "prediction"),
                            test_hdf5_read("plain.h5", "prediction"), 1e-6);
}

static void globs_and_folders_pair_by_name_and_lists_in_order(void **state) {
    (void)state;
    write_image("img/1.npy", 1);
    write_image("img/10.npy", 3);
    write_image("mask/1_mask.npy", 1);
    write_image("mask/10_mask.npy", 3);
    test_write_string("job.yaml", copying_job);
    static const char *const sets[] = {
        "{file: 'img/*.npy', target_file: 'mask/*.npy'}",
        "{file: img, target_file: mask}",
        "{file: [img/1.npy, img/10.npy], target_file: [mask/10_mask.npy, mask/1_mask.npy]}",
    };
    for (int i = 0; i < CD_COUNT(sets); i++) {
        test_outcome outcome = test_expect(
            0, CONVDIST(0, "eval", "job.yaml", "--json", test_format("data.val=%s", sets[i])));
        assert_number_close(test_number(outcome.json, "loss"), i == 2 ? 4 : 0, 1e-6);
    }
    test_remove("mask/10_mask.npy");
    write_image("mask/2_mask.npy", 3);
    assert_ended(2, "has no partner",
                 CONVDIST(0, "eval", "job.yaml", test_format("data.val=%s", sets[0])));
}

static void sets_with_other_classes_are_refused(void **state) {
    (void)state;
    static const char *const folders[] = {"all/cat", "all/dog", "all/fox", "few/cat", "few/fox"};
    for (int i = 0; i < CD_COUNT(folders); i++)
        write_image(test_format("%s/a.npy", folders[i]), (float)i);
    test_expect(0, CONVDIST(0, "pack", "all.h5", "--classes", "all"));
    test_expect(0, CONVDIST(0, "pack", "few.h5", "--classes", "few"));
    test_write_string("job.yaml", "model: {layers: [flatten, {dense: {channels: 3}}]}\ndata: "
                                  "{train: {file: all.h5}}\nloss: cross_entropy\n"
                                  "train: {steps: 1}\ndevice: cpu\noutput: out\n");
    assert_ended(2, "class 1 is fox in few.h5, but dog in data.train",
                 CONVDIST(0, "job.yaml", "data.val.file=few.h5"));
    assert_ended(2, "few.h5 has other classes",
                 CONVDIST(0, "job.yaml", "data.train.file=[all.h5, few.h5]"));
    test_expect(0, CONVDIST(0, "job.yaml", "data.val.file=all.h5"));
    test_expect(0, CONVDIST(0, "eval", "job.yaml", "all.h5"));
    assert_ended(2, "but dog in out/weights.safetensors",
                 CONVDIST(0, "eval", "job.yaml", "few.h5"));
}

static void no_result_replaces_the_jobs_data(void **state) {
    (void)state;
    write_image("in.npy", 1);
    write_image("train/a.npy", 2);
    write_image("masks.npy", 3);
    test_write_text("job.yaml",
                    "%sdata: {train: {file: train}, val: {file: in.npy, target_file: masks.npy}}\n",
                    copying_job);
    assert_ended(2, "is read",
                 CONVDIST(0, "predict", "job.yaml", "in.npy", "train/a.npy", "--force"));
    assert_ended(2, "is read",
                 CONVDIST(0, "predict", "job.yaml", "in.npy", "masks.npy", "--force"));
    assert_ended(2, "are read", CONVDIST(0, "export", "job.yaml", "masks.npy", "--force"));
}

static void one_more_input_is_all_that_is_predicted(void **state) {
    (void)state;
    test_write_string("job.yaml", copying_job);
    write_image("a.npy", 1);
    write_image("b.npy", 2);
    test_expect(0, CONVDIST(0, "predict", "job.yaml", "a.npy", "results/"));
    test_outcome outcome =
        CONVDIST(0, "predict", "job.yaml", "a.npy", "b.npy", "results", "--json");
    assert_int_equal(test_number(test_expect(0, outcome).json, "skipped"), 1);
    assert_int_equal(test_number(outcome.json, "samples"), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(pictures_have_the_depth_of_the_targets),
        test_in_folder(logits_are_not_scaled_as_masks_are),
        test_in_folder(globs_and_folders_pair_by_name_and_lists_in_order),
        test_in_folder(sets_with_other_classes_are_refused),
        test_in_folder(no_result_replaces_the_jobs_data),
        test_in_folder(one_more_input_is_all_that_is_predicted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
