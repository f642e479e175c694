// Makes the files that docs/walkthroughs.md starts from, or checks what it ends with.
#include <jansson.h>
#include <math.h>

#include "base/random.h"
#include "tests/io/sets.h"

static void save(const char *path, test_array array, int dims) {
    test_npy_write("array.npy", array, false);
    test_convert("array.npy", path, dims);
    test_remove("array.npy");
}

static void draw_photo(const char *folder, int number, bool striped) {
    int64_t side = 28 + number % 5;
    test_array photo = TEST_ARRAY("", side, side, number % 3 ? 3 : 1);
    for (int64_t i = 0; i < photo.count; i++) {
        int64_t row = i / photo.dims[2] / side;
        int64_t column = i / photo.dims[2] % side;
        bool lit = row % 8 < 4 && (striped || column % 8 < 4);
        photo.values[i] =
            (lit ? 200.0F : 20.0F) + 30 * cd_random_uniform((uint64_t)number, (uint64_t)i);
    }
    save(test_format("%s/%d.%s", folder, number, striped ? "jpg" : "png"), photo, 2);
}

// A ball of class 1 with a brighter core of class 2.
static test_array draw_organ(int number) {
    test_array labels = TEST_ARRAY("", 18 + number, 20, 24 - number % 3);
    cd_box box = cd_box_whole(EXTENT(1, labels.dims[0], labels.dims[1], labels.dims[2], 1));
    for (int64_t i = 0; i < labels.count; i++) {
        int64_t at[CD_AXES];
        cd_box_position(&box, i, at);
        double radius =
            hypot(hypot((double)at[CD_D] - 9, (double)at[CD_H] - 10), (double)at[CD_W] - 11);
        labels.values[i] = (float)((radius < 8) + (radius < 5));
    }
    return labels;
}

static void make_files(void **state) {
    (void)state;
    for (int number = 0; number < 20; number++) {
        draw_photo("photos/dots", number, false);
        draw_photo("photos/stripes", number, true);
    }
    for (int number = 0; number < 4; number++)
        draw_photo("unsorted", number, number % 2);
    for (int number = 0; number < 8; number++) {
        test_array scan = draw_organ(number);
        if (number < 6)
            save(test_format("labels/case%d_seg.nii.gz", number), scan, 3);
        for (int64_t i = 0; i < scan.count; i++)
            scan.values[i] = (scan.values[i] + cd_random_uniform(0, (uint64_t)i) / 4) *
                             (float)(100 + 50 * number);
        save(test_format("%s/case%d.nii.gz", number < 6 ? "scans" : "new", number), scan, 3);
    }
    save("small.png", test_pattern("", "hwc", EXTENT(1, 1, 30, 40, 3)), 2);
}

static cd_view read_file(const char *path, int dims) {
    test_set set = {.data.train = {PATHS(path)}, .dims = dims};
    test_set_open(&set);
    cd_view view = test_set_read(&set, NULL);
    test_set_close(&set);
    return view;
}

static void check_volumes(void **state) {
    (void)state;
    json_t *scores = json_load_file("scores.json", 0, NULL);
    const json_t *dice = json_object_get(scores, "dice");
    assert_int_equal(json_array_size(dice), 3);
    for (size_t class = 0; class < 3; class ++)
        assert_true(json_number_value(json_array_get(dice, class)) > 0.8);
    json_decref(scores);
    for (int number = 6; number < 8; number++) {
        test_array labels = draw_organ(number);
        cd_view map = read_file(test_format("maps/case%d.nii.gz", number), 3);
        assert_memory_equal(&map.box.end[CD_D], labels.dims, 3 * sizeof(int64_t));
        int64_t wrong = 0;
        for (int64_t i = 0; i < labels.count; i++)
            wrong += ((float *)map.data)[i] != labels.values[i];
        assert_in_range(wrong, 0, labels.count / 20);
    }
}

// The model repeats each pixel.
static void check_picture(void **state) {
    (void)state;
    cd_view large = read_file("large.png", 2);
    assert_memory_equal(large.box.end, EXTENT(1, 1, 60, 80, 3), sizeof large.box.end);
    for (int64_t i = 0; i < cd_box_volume(&large.box); i++)
        assert_true(((float *)large.data)[i] ==
                    test_value(EXTENT(0, 0, i / 240 / 2, i / 3 % 80 / 2, i % 3)));
}

static int free_pool(void **state) {
    (void)state;
    cd_pool_free(test_pool());
    return 0;
}

int main(int count, char **arguments) {
    struct CMUnitTest tests[] = {cmocka_unit_test(make_files)};
    if (count > 1)
        tests[0].test_func =
            strcmp(arguments[1], "check-volumes") == 0 ? check_volumes : check_picture;
    return cmocka_run_group_tests(tests, NULL, free_pool);
}
