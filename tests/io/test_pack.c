#include "launch/job_file.h"
#include "launch/pack_command.h"
#include "tests/io/sets.h"

#define PACK(...) pack((char *[]){__VA_ARGS__}, CD_COUNT(((char *[]){__VA_ARGS__})))

// Gives the job, which must be a valid one, or else the message.
static const char *pack(char **arguments, int count) {
    json_t *summary = json_object();
    cd_status status = cd_pack_command(count, arguments, summary);
    const char *text =
        test_format("%s", status == CD_OK ? json_string_value(json_object_get(summary, "job"))
                                          : cd_error_message());
    json_decref(summary);
    cd_job job;
    if (status == CD_OK && strstr(text, "model:"))
        assert_ok(cd_job_parse(test_pool(), "job.yaml", text, strlen(text), NULL, &job));
    assert_true(status == CD_OK || status == CD_BAD_INPUT);
    return text;
}

static void write_picture(const char *path, test_array image, int dims) {
    test_npy_write("picture.npy", image, false);
    test_convert("picture.npy", path, dims);
}

static test_array filled(test_array array, float value) {
    for (int64_t i = 0; i < array.count; i++)
        array.values[i] = value;
    return array;
}

static void class_folders_become_a_set_with_names(void **state) {
    (void)state;
    write_picture("pets/dog/old/b.png", filled(TEST_ARRAY("", 12, 10, 4), 30), 2);
    write_picture("pets/cat/z.jpg", filled(TEST_ARRAY("", 20, 20), 10), 2);
    write_picture("pets/dog/a.png", filled(TEST_ARRAY("", 9, 30, 3), 20), 2);
    test_write_text("pets/cat/._z.jpg", "a Mac's leftovers");
    test_write_text("pets/README.txt", "notes");
    assert_contains(PACK("pets.h5", "--classes", "pets"), "--resize");
    assert_false(test_exists("pets.h5"));
    assert_contains(PACK("pets.h5", "--classes", "pets", "--resize", "8,6"),
                    "dense: {channels: 2}");

    test_array images = test_hdf5_read("pets.h5", "input");
    assert_memory_equal(images.dims, ((int64_t[]){3, 8, 6, 3}), 4 * sizeof(int64_t));
    for (int64_t i = 0; i < images.count; i++)
        assert_int_equal(images.values[i], 10 + i / (images.count / 3) * 10);
    assert_memory_equal(test_hdf5_read("pets.h5", "target").values, ((float[]){0, 1, 1}),
                        3 * sizeof(float));
    test_set set = {.data.train = {PATHS("pets.h5")}};
    test_set_open(&set);
    assert_int_equal(cd_dataset_describe(set.set)->class_count, 2);
    assert_string_equal(cd_dataset_describe(set.set)->class_names[1], "dog");
    test_set_close(&set);

    assert_contains(PACK("pets.h5", "--classes", "pets", "--resize", "1"), "--force");
    PACK("pets.h5", "--classes", "pets", "--resize", "1", "--channels", "1", "--force");
    test_set_open(&set);
    assert_ok(
        test_copy(&set, (cd_results_options){.to = "pets.csv", .flat = true}, 2, INT64_MAX, NULL));
    test_set_close(&set);
    assert_string_equal(test_read_file("pets.csv", NULL),
                        "file,value\ncat/z.jpg,10\ndog/a.png,20\ndog/old/b.png,30\n");
}

static void volumes_of_different_sizes_are_paired_by_name(void **state) {
    (void)state;
    static const int depths[] = {6, 9, 6};
    for (int i = 0; i < 3; i++) {
        const int64_t *extent = EXTENT(1, depths[i], 7, 8, 1);
        test_array mask = TEST_ARRAY("", depths[i], 7, 8);
        mask.values[i] = 255;
        write_picture(test_format("scans/case%d_t1.tif", i + 9), test_pattern("", "dhw", extent),
                      3);
        write_picture(test_format("scans/case%d_t2.tif", i + 9),
                      filled(TEST_ARRAY("", depths[i], 7, 8), (float)i), 3);
        write_picture(test_format("masks/mask-%d.tif", i + 9), mask, 3);
    }
    const char *job = PACK("set.h5", "--input", "scans/*_t1.tif", "--input", "scans/*_t2.tif",
                           "--target", "masks");
    assert_contains(job, "dims: 3");
    assert_contains(job, "crop: [6, 7, 8]");
    // case10 sorts first, and is the only one of its size.
    test_array inputs = test_hdf5_read("set.h5", "size2/input");
    test_array targets = test_hdf5_read("set.h5", "size2/target");
    assert_memory_equal(inputs.dims, ((int64_t[]){2, 6, 7, 8, 2}), 5 * sizeof(int64_t));
    for (int64_t sample = 0; sample < 2; sample++) {
        const float *pixel = inputs.values + sample * inputs.count / 2;
        assert_int_equal(pixel[2], test_value(EXTENT(0, 0, 0, 1, 0)));
        assert_int_equal(pixel[3], 2 - 2 * sample);
        assert_int_equal(targets.values[sample * targets.count / 2 + 2 - 2 * sample], 1);
    }
    test_set set = {.data.train = {PATHS("set.h5")}, .targets = true, .dims = 3};
    test_set_open(&set);
    assert_int_equal(cd_dataset_describe(set.set)->samples, 3);
    assert_int_equal(cd_dataset_describe(set.set)->size_count, 2);
    test_set_close(&set);

    test_remove("masks/mask-10.tif");
    assert_contains(PACK("new.h5", "--input", "scans/*_t1.tif", "--target", "masks"),
                    "scans/case10_t1.tif has no partner");
    write_picture("masks/mask-10.tif", TEST_ARRAY("", 8, 7, 8), 3);
    assert_contains(PACK("new.h5", "--input", "scans/*_t1.tif", "--target", "masks"),
                    "not in proportion");
}

static void arrays_keep_their_values_across_chunks(void **state) {
    (void)state;
    const int64_t *extent = EXTENT(2, 1, 151, 171, 3);
    test_npy_write("x.npy", test_pattern("", "nchw", extent), false);
    test_npy_write("y.npy", test_array_random(TEST_ARRAY("", 2, 5), 1), false);
    assert_contains(PACK("set.h5", "--input", "x.npy", "--target", "y.npy", "--gzip"), "loss: mse");
    assert_arrays_close(test_hdf5_read("set.h5", "input"), test_pattern("", "nhwc", extent), 0);
    assert_arrays_close(test_hdf5_read("set.h5", "target"),
                        test_array_random(TEST_ARRAY("", 2, 5), 1), 0);
    assert_contains(PACK("new.h5", "--input", "x.npy", "--target", "y.npy", "--labels"),
                    "does not hold labels");
}

static void resizing_averages_values_and_keeps_labels(void **state) {
    (void)state;
    test_array ramp = TEST_ARRAY("", 8, 8);
    test_array labels = TEST_ARRAY("", 8, 8);
    for (int i = 0; i < 64; i++) {
        ramp.values[i] = (float)(i % 8);
        labels.values[i] = i % 8 < 3 ? 0 : 4;
    }
    test_npy_write("x.npy", ramp, false);
    test_npy_write("y.npy", labels, false);
    assert_contains(PACK("set.h5", "--input", "x.npy", "--target", "y.npy", "--resize", "1,4"),
                    "channels: 5, kernel: 1");
    // The filter's weights are 1, 3, 3, 1, less those that lie outside.
    test_array expected = TEST_ARRAY("", 1, 1, 4);
    memcpy(expected.values, (float[]){5.0F / 7, 2.5F, 4.5F, 7 - 5.0F / 7}, 4 * sizeof(float));
    assert_arrays_close(test_hdf5_read("set.h5", "input"), expected, 1e-6);
    assert_memory_equal(test_hdf5_read("set.h5", "target").values, ((float[]){0, 4, 4, 4}),
                        4 * sizeof(float));
}

static void wrong_arguments_are_named(void **state) {
    (void)state;
    test_hdf5_write("in.h5", TEST_ARRAY("x", 2, 8, 8), H5T_NATIVE_FLOAT);
    assert_contains(PACK("--input", "in.h5"), "OUT.h5");
    assert_contains(PACK("a.h5"), "--classes");
    assert_contains(PACK("a.h5", "--input"), "--input needs a value");
    assert_contains(PACK("a.h5", "--input", "in.h5", "--size", "3"), "--size");
    assert_contains(PACK("a.h5", "--input", "in.h5", "--resize", "3,"), "--resize 3,");
    assert_contains(PACK("a.h5", "--input", "in.h5", "--resize", "3,3,3"), "3 numbers");
    assert_contains(PACK("a.h5", "--input", "*.png"), "*.png: No such file");
    assert_contains(PACK("a.h5", "--classes", "."), "in no class");
    assert_contains(PACK("in.h5", "--input", "in.h5", "--force"), "among the files");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(class_folders_become_a_set_with_names),
        test_in_folder(volumes_of_different_sizes_are_paired_by_name),
        test_in_folder(arrays_keep_their_values_across_chunks),
        test_in_folder(resizing_averages_values_and_keeps_labels),
        test_in_folder(wrong_arguments_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
