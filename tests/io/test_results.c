#include <dirent.h>

#include "engine/io/formats/hdf5.h"
#include "tests/io/sets.h"

#define SMALL EXTENT(7, 1, 9, 11, 2)

static int count_entries(const char *folder) {
    DIR *listing = opendir(folder);
    int count = -2;
    assert_non_null(listing);
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

static cd_status copy(test_set set, cd_results_options options, int64_t most, int64_t *count) {
    test_set_open(&set);
    cd_status status = test_copy(&set, options, 2, most, count);
    test_set_close(&set);
    return status;
}

static void assert_copy_refused(test_set set, cd_results_options options, const char *text) {
    assert_int_equal(copy(set, options, INT64_MAX, NULL), CD_BAD_INPUT);
    assert_contains(cd_error_message(), text);
}

static void assert_copies(test_set set, cd_results_options options, int64_t most,
                          int64_t expected) {
    int64_t count = -1;
    assert_ok(copy(set, options, most, &count));
    assert_int_equal(count, expected);
}

static void results_keep_the_inputs_axes(void **state) {
    (void)state;
    static const char *const orders[] = {"nchw", "nhwc", "nhw", "hw", "hwc", "whcn"};
    for (int i = 0; i < CD_COUNT(orders); i++) {
        test_array input = test_pattern("x", orders[i], SMALL);
        const char *from = test_format("in%d.h5", i);
        const char *to = test_format("out%d.h5", i);
        test_hdf5_write(from, input, H5T_NATIVE_UINT8);
        assert_ok(copy((test_set){.data = {.train = {PATHS(from)}, .axes = orders[i]}},
                       (cd_results_options){.to = to}, INT64_MAX, NULL));
        assert_arrays_close(test_hdf5_read(to, "prediction"), input, 0);
    }
    assert_int_equal(count_entries("."), 2 * CD_COUNT(orders));
}

static void target_scaling_is_undone(void **state) {
    (void)state;
    test_array input = test_pattern("x", "nchw", SMALL);
    test_hdf5_write("in.h5", input, H5T_NATIVE_UINT8);
    cd_scaling mean = {.count = 2, .values = (double[]){10, 50}};
    cd_scaling std = {.count = 1, .values = (double[]){4}};
    test_set set = {.data = {.train = {PATHS("in.h5")},
                             .mean = mean,
                             .std = std,
                             .target_mean = mean,
                             .target_std = std}};
    assert_copies(set, (cd_results_options){.to = "out.h5"}, INT64_MAX, 7);
    assert_arrays_close(test_hdf5_read("out.h5", "prediction"), input, 0);
}

static void class_numbers_take_the_smallest_type(void **state) {
    (void)state;
    test_hdf5_write("in.h5", test_pattern("x", "nchw", EXTENT(3, 1, 9, 11, 1)), H5T_NATIVE_UINT8);
    test_array expected = test_pattern("x", "nhw", EXTENT(3, 1, 9, 11, 1));
    for (int64_t i = 0; i < expected.count; i++)
        expected.values[i] += 1;
    for (int64_t classes = 255; classes <= 256; classes++) {
        assert_copies((test_set){.data = {.train = {PATHS("in.h5")}, .label_base = 1}},
                      (cd_results_options){
                          .to = "out.h5", .force = true, .argmax = true, .channels = classes},
                      INT64_MAX, 3);
        assert_arrays_close(test_hdf5_read("out.h5", "prediction"), expected, 0);
        cd_reader reader;
        assert_ok(cd_reader_open(&(cd_address){.path = "out.h5"}, &reader));
        assert_int_equal(reader.array.element, classes == 255 ? CD_UINT8 : CD_UINT16);
        cd_reader_close(&reader);
    }
}

static void nothing_is_replaced_unasked_and_no_input_ever(void **state) {
    (void)state;
    test_hdf5_write("in.h5", test_pattern("x", "nchw", SMALL), H5T_NATIVE_UINT8);
    test_write_text("out.h5", "mine");
    test_write_text("weights.h5", "weights");
    test_set set = {.data.train = {PATHS("in.h5")}};
    assert_copy_refused(set, (cd_results_options){.to = "out.h5"}, "--force");
    assert_copy_refused(set, (cd_results_options){.to = "./in.h5", .force = true}, "is read");
    assert_copy_refused(set, (cd_results_options){.to = ".", .force = true}, "is read");
    assert_copy_refused(set,
                        (cd_results_options){.to = "weights.h5",
                                             .force = true,
                                             .also_read = (const char *[]){"weights.h5", NULL}},
                        "is read");
    assert_copy_refused(set, (cd_results_options){.to = "out.xyz"}, "results are written as");
    assert_copy_refused(set, (cd_results_options){.to = "out.csv"}, "gives an image");
    assert_copy_refused(set, (cd_results_options){.to = "out.png"}, "cannot hold 7 samples");
    assert_int_equal(count_entries("."), 3);
    assert_copies(set, (cd_results_options){.to = "out.h5", .force = true}, 4, 4);
    assert_string_equal(test_read_file("out.h5", NULL), "mine");
}

static void a_stopped_result_is_taken_up_by_the_same_network(void **state) {
    (void)state;
    test_array input = test_pattern("x", "nchw", SMALL);
    test_hdf5_write("in.h5", input, H5T_NATIVE_UINT8);
    test_set set = {.data.train = {PATHS("in.h5")}};
    assert_copies(set, (cd_results_options){.to = "a.h5", .identity = 1}, 4, 4);
    assert_false(test_exists("a.h5"));
    assert_copies(set, (cd_results_options){.to = "a.h5", .identity = 1}, INT64_MAX, 3);
    assert_arrays_close(test_hdf5_read("a.h5", "prediction"), input, 0);
    assert_copies(set, (cd_results_options){.to = "b.h5", .identity = 1}, 4, 4);
    assert_copies(set, (cd_results_options){.to = "b.h5", .identity = 2}, INT64_MAX, 7);
    assert_int_equal(count_entries("."), 3);
}

static void a_folder_skips_what_these_weights_finished(void **state) {
    (void)state;
    static const char *const names[] = {"a.npy", "b.npy", "deep/c.npy", "deep/d.npy", "e.npy"};
    for (int i = 0; i < 5; i++)
        test_npy_write(test_format("in/%s", names[i]),
                       test_pattern("x", "hw", EXTENT(1, 1, 9, 8 + i % 2, 1)), false);
    test_set set = {.data.train = {PATHS("in")}};
    cd_results_options options = {.to = "in/out/*.h5", .identity = 1};
    assert_copies(set, options, 2, 2);
    assert_copies(set, options, INT64_MAX, 3);
    assert_arrays_close(test_hdf5_read("in/out/deep/d.h5", "prediction"),
                        test_pattern("x", "hw", EXTENT(1, 1, 9, 9, 1)), 0);
    assert_int_equal(count_entries("in/out"), 5); // with the journal
    assert_copies(set, options, INT64_MAX, 0);
    test_remove("in/out/b.h5");
    assert_copies(set, options, INT64_MAX, 1);

    options.identity = 2;
    assert_copy_refused(set, options, "these weights did not make it");
    options.force = true;
    assert_copies(set, options, 2, 2);
    assert_copies(set, options, INT64_MAX, 3);
    assert_copies(set, options, INT64_MAX, 5);
    options.force = false;
    test_npy_write("in/a.npy", TEST_ARRAY("x", 5, 5), false);
    assert_copy_refused(set, options, "in/out/a.h5 exists");

    assert_copy_refused(set, (cd_results_options){.to = "all.h5"}, "different sizes");
    test_hdf5_write("in/a.h5", TEST_ARRAY("x", 5, 5), H5T_NATIVE_FLOAT);
    assert_copy_refused(set, (cd_results_options){.to = "new/*.png"}, "would both give new/a.png");
}

static void runs_share_a_folder_but_not_their_inputs(void **state) {
    (void)state;
    test_array input = test_pattern("x", "nchw", SMALL);
    test_hdf5_write("a.h5", input, H5T_NATIVE_UINT8);
    test_hdf5_write("b.h5", input, H5T_NATIVE_UINT8);
    test_set first = {.data.train = {PATHS("a.h5")}};
    test_set other = {.data.train = {PATHS("b.h5")}};
    test_set_open(&first);
    cd_results_options options = {
        .world = &test_alone, .set = first.set, .to = "out", .channels = 2};
    cd_results *results;
    cd_sampler *sampler;
    assert_ok(cd_results_open(&options, &results));
    assert_ok(cd_sampler_open(first.set, &(cd_sampler_options){0}, &sampler));
    cd_view view = test_set_read(&first, NULL);
    assert_ok(cd_results_begin(results, sampler, &(cd_batch){.count = 7}, EXTENT(1, 1, 9, 11, 2)));
    assert_ok(cd_results_write(results, &view));

    assert_copy_refused(first, options, "another run");
    assert_copies(other, options, INT64_MAX, 7);
    assert_ok(cd_results_commit(results, false));
    cd_results_close(results);
    cd_sampler_close(sampler);
    test_set_close(&first);
    assert_arrays_close(test_hdf5_read("out/a.h5", "prediction"), input, 0);
    assert_copies((test_set){.data.train = {PATHS("a.h5", "b.h5")}}, options, INT64_MAX, 0);
    assert_int_equal(count_entries("out"), 3);
}

static void tables_have_names_that_stay_text(void **state) {
    (void)state;
    static const char *const files[] = {"=1+2.npy", "a, \"b\".npy", "plain.npy"};
    for (int i = 0; i < 3; i++) {
        test_array row = TEST_ARRAY("x", 2);
        row.values[i % 2] = 1.5F;
        test_npy_write(test_format("in/%s", files[i]), row, false);
    }
    cd_results_options options = {.to = "out.csv",
                                  .flat = true,
                                  .class_count = 2,
                                  .class_names = (const char *[]){"cat", "@dog"}};
    test_set set = {.data = {.train = {PATHS("in")}, .axes = "c"}};
    assert_copies(set, options, INT64_MAX, 3);
    assert_string_equal(test_read_file("out.csv", NULL), "file,class,cat,\"'@dog\"\n"
                                                         "\"'=1+2.npy\",cat,1.5,0\n"
                                                         "\"a, \"\"b\"\".npy\",\"'@dog\",0,1.5\n"
                                                         "plain.npy,cat,1.5,0\n");
    test_array classes = TEST_ARRAY("x", 2);
    classes.values[0] = 4;
    test_npy_write("rows.npy", classes, false);
    assert_copies(
        (test_set){.data = {.train = {PATHS("rows.npy")}, .axes = "n"}},
        (cd_results_options){.to = "rows.csv", .flat = true, .argmax = true, .channels = 5},
        INT64_MAX, 2);
    assert_string_equal(test_read_file("rows.csv", NULL),
                        "file,sample,class\nrows.npy,0,4\nrows.npy,1,0\n");
}

static void a_finished_run_clears_only_the_work_that_it_has_done(void **state) {
    (void)state;
    test_hdf5_write("a.h5", test_pattern("x", "nchw", SMALL), H5T_NATIVE_UINT8);
    test_hdf5_write("b.h5", test_pattern("x", "nchw", SMALL), H5T_NATIVE_UINT8);
    test_set a = {.data.train = {PATHS("a.h5")}}, b = {.data.train = {PATHS("b.h5")}};
    cd_results_options options = {.to = "out"};
    assert_copies(a, options, 4, 4);
    assert_copies(b, options, INT64_MAX, 7);
    assert_copies(a, options, INT64_MAX, 3);
    options.to = "again";
    assert_copies(a, options, 4, 4);
    assert_copies((test_set){.data.train = {PATHS("a.h5", "b.h5")}}, options, INT64_MAX, 14);
    assert_false(test_exists("again/.unfinished"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(results_keep_the_inputs_axes),
        test_in_folder(target_scaling_is_undone),
        test_in_folder(class_numbers_take_the_smallest_type),
        test_in_folder(nothing_is_replaced_unasked_and_no_input_ever),
        test_in_folder(a_stopped_result_is_taken_up_by_the_same_network),
        test_in_folder(a_folder_skips_what_these_weights_finished),
        test_in_folder(runs_share_a_folder_but_not_their_inputs),
        test_in_folder(tables_have_names_that_stay_text),
        test_in_folder(a_finished_run_clears_only_the_work_that_it_has_done),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
