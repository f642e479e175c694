#include <math.h>

#include "engine/io/order.h"
#include "tests/io/sets.h"

static const cd_target ten_classes = {.classes = 10, .extent = {1, 1, 1, 1, 1}};

static float at(const cd_view *view, int64_t n, int64_t h, int64_t w, int64_t c) {
    return ((const float *)view->data)[cd_view_offset(view, EXTENT(n, 0, h, w, c))];
}

static void shuffles_are_fair_permutations(void **state) {
    (void)state;
    static const int64_t counts[] = {1, 2, 3, 64, 65, 1000};
    for (int i = 0; i < CD_COUNT(counts); i++) {
        bool *seen = CD_NEW(test_pool(), bool, counts[i]);
        for (int64_t position = 0; position < counts[i]; position++) {
            int64_t index = cd_permute(7, counts[i], position);
            assert_in_range(index, 0, counts[i] - 1);
            assert_false(seen[index]);
            seen[index] = true;
        }
    }
    // Each of the 20 ways to start comes 500 times, give or take five deviations.
    int starts[5][5] = {{0}};
    for (uint64_t key = 0; key < 10000; key++)
        starts[cd_permute(key * 1000003, 5, 0)][cd_permute(key * 1000003, 5, 1)]++;
    for (int i = 0; i < 25; i++)
        if (i / 5 != i % 5)
            assert_in_range(starts[i / 5][i % 5], 390, 610);
}

static void the_hold_out_divides_the_set(void **state) {
    (void)state;
    for (int64_t samples = 2; samples < 40; samples++) {
        for (int tenths = 1; tenths < 10; tenths += 2) {
            cd_subset parts[] = {cd_subset_create(CD_PART_KEPT, samples, tenths / 10.0, 5),
                                 cd_subset_create(CD_PART_HELD_OUT, samples, tenths / 10.0, 5)};
            int64_t taken[2] = {0};
            for (int64_t sample = 0; sample < samples; sample++) {
                int held = cd_subset_before(&parts[1], sample + 1) > taken[1];
                assert_int_equal(cd_subset_before(&parts[held], sample), taken[held]);
                assert_int_equal(cd_subset_member(&parts[held], taken[held]++), sample);
            }
            assert_true(taken[0] > 0 && taken[1] > 0);
            assert_true(fabs((double)taken[1] - (double)samples * tenths / 10) < 1);
        }
    }
}

static test_set labelled(test_array labels, hid_t type) {
    static int files;
    const char **path = CD_NEW(test_pool(), const char *, 1);
    *path = test_format("set%d.h5", files++);
    test_hdf5_write(*path, test_pattern("input", "nhw", EXTENT(4, 1, 6, 6, 1)), H5T_NATIVE_UINT8);
    test_hdf5_write(*path, labels, type);
    return (test_set){.data.train = {.files = path, .file_count = 1}, .targets = true};
}

static void labels_come_in_any_form(void **state) {
    (void)state;
    static const float classes[] = {3, 0, 9, 1};
    test_array forms[] = {TEST_ARRAY("target", 4),     TEST_ARRAY("target", 4, 1),
                          TEST_ARRAY("target", 1, 4),  TEST_ARRAY("target", 4, 1, 1, 1),
                          TEST_ARRAY("target", 4, 10), TEST_ARRAY("target", 10, 4)};
    for (int form = 0; form < CD_COUNT(forms); form++) {
        for (int i = 0; i < 4; i++) {
            int class = (int)classes[i];
            forms[form].values[form < 4    ? i
                               : form == 4 ? i * 10 + class
                                           : class * 4 + i] = form < 4 ? classes[i] + 1 : 1;
        }
        test_set set = labelled(forms[form], form % 2 ? H5T_NATIVE_DOUBLE : H5T_STD_I64BE);
        set.data.label_base = 1;
        test_set_open(&set);
        assert_memory_equal(test_set_read(&set, &ten_classes).data, classes, sizeof classes);
        test_set_close(&set);
    }
}

static void assert_label_refused(test_array labels, int64_t index, float label, cd_target target,
                                 const char *text) {
    labels.values[index] = label;
    test_set set = labelled(labels, H5T_NATIVE_FLOAT);
    test_set_open(&set);
    cd_view view;
    assert_int_equal(test_set_try_read(&set, &target, &view), CD_BAD_INPUT);
    assert_contains(cd_error_message(), text);
    assert_contains(cd_error_message(), set.data.train.files[0]);
    test_set_close(&set);
}

static void a_wrong_label_names_its_file_and_sample(void **state) {
    (void)state;
    const cd_target one_output = {.classes = 1, .extent = {1, 1, 1, 1, 1}};
    const cd_target one_logit = {.probabilities = true, .extent = {1, 1, 1, 1, 1}};
    const cd_target pixels = {.classes = 3, .extent = {1, 1, 6, 6, 1}};
    assert_label_refused(TEST_ARRAY("target", 4), 2, 10, ten_classes, "has the label 10");
    assert_contains(cd_error_message(), "sample 2 of");
    assert_label_refused(TEST_ARRAY("target", 4), 3, 2.5F, ten_classes, "whole number");
    assert_contains(cd_error_message(), "sample 3 of");
    assert_label_refused(TEST_ARRAY("target", 4), 1, 9, one_output, "has 1 output");
    assert_label_refused(TEST_ARRAY("target", 4), 1, 9, one_logit, "bce takes 0 to 1");
    assert_label_refused(TEST_ARRAY("target", 4), 1, -1, ten_classes, "ignore");
    assert_label_refused(TEST_ARRAY("target", 4), 1, NAN, ten_classes, "missing value");
    assert_label_refused(TEST_ARRAY("target", 4, 10), 1, 1, ten_classes, "not one-hot");
    assert_contains(cd_error_message(), "sample 1 of");
    assert_label_refused(TEST_ARRAY("target", 4, 7), 1, 1, ten_classes, "targets of 4×7");
    assert_label_refused(TEST_ARRAY("target", 4, 6, 6), 100, 3, pixels, "sample 2 of");
    assert_label_refused(TEST_ARRAY("target", 4, 3, 3), 0, 0, pixels, "output wants 1×6×6");
}

static void scaling_is_given_measured_or_by_sample(void **state) {
    (void)state;
    test_array images = TEST_ARRAY("x", 2, 2, 6, 6);
    for (int i = 0; i < images.count; i++) { // two levels in each channel of each sample
        int level = i / 72 * 8 + i / 36 % 2 * 100 + i % 2 * 6;
        images.values[i] = 1e6F + (float)level;
    }
    test_hdf5_write("a.h5", images, H5T_NATIVE_FLOAT);
    const cd_scaling scalings[][2] = {
        {{.count = 2, .values = (double[]){1e6, 1e6 + 104}}, {.count = 1, .values = (double[]){2}}},
        {{.kind = CD_SCALING_AUTO}, {.kind = CD_SCALING_AUTO}},
        {{.kind = CD_SCALING_SAMPLE}, {.kind = CD_SCALING_SAMPLE}},
    };
    static const float expected[][2] = {{3, 2}, {-0.2F, 0.2F}, {1, -1}};
    for (int i = 0; i < CD_COUNT(scalings); i++) {
        test_set set = {
            .data = {.train = {PATHS("a.h5")}, .mean = scalings[i][0], .std = scalings[i][1]}};
        test_set_open(&set);
        cd_view view = test_set_read(&set, NULL);
        assert_number_close(at(&view, 0, 3, 1, 0), expected[i][0], 1e-6);
        assert_number_close(at(&view, 1, 5, 2, 1), expected[i][1], 1e-6);
        test_set_close(&set);
    }
    assert_refused(&(test_set){.data = {.train = {PATHS("a.h5")},
                                        .mean = {.count = 3, .values = (double[3]){0}}}},
                   "data.mean has 3 numbers, for 2 channels");
}

// Each input pixel holds its own place, from 1, and so does each of the `scale`² target pixels on
// it.
static void write_places(const char *path, int64_t height, int64_t width, int64_t scale) {
    test_array input = TEST_ARRAY("input", 1, height, width);
    test_array target = TEST_ARRAY("target", 1, height * scale, width * scale);
    for (int64_t i = 0; i < target.count; i++) {
        int64_t h = i / (width * scale) / scale;
        int64_t w = i % (width * scale) / scale;
        target.values[i] = input.values[h * width + w] = (float)(100 * h + w + 1);
    }
    test_hdf5_write(path, input, H5T_NATIVE_FLOAT);
    test_hdf5_write(path, target, H5T_NATIVE_FLOAT);
}

static cd_view read_box(cd_sampler *sampler, cd_source source, const int64_t extent[CD_AXES]) {
    cd_view view = test_view(cd_box_whole(extent));
    assert_ok(cd_sampler_read(sampler, source, &view));
    return view;
}

static cd_sampler *open_training(test_set *set, const cd_target *target) {
    cd_sampler *sampler;
    test_set_open(set);
    assert_ok(cd_dataset_expect(set->set, target));
    cd_sampler_options options = {.shuffle = true, .augment = true, .seed = 11};
    assert_ok(cd_sampler_open(set->set, &options, &sampler));
    return sampler;
}

static void inputs_and_targets_are_augmented_alike(void **state) {
    (void)state;
    write_places("a.h5", 9, 12, 2);
    write_places("b.h5", 14, 8, 2);
    test_set set = {.data = {.train = {PATHS("a.h5", "b.h5")},
                             .augment = {.pad = {0, 2, 2},
                                         .crop = {0, 8, 8},
                                         .flip = {[2] = true},
                                         .crops = 40}},
                    .targets = true};
    const cd_target target = {.extent = {1, 1, 16, 16, 1}};
    cd_sampler *sampler = open_training(&set, &target);
    assert_int_equal(cd_sampler_count(sampler), 80);
    assert_true(cd_sampler_uniform(sampler));
    cd_sampler_seek(sampler, &(cd_batch){.count = 80, .target = &target});
    cd_view inputs = read_box(sampler, CD_SOURCE_INPUT, EXTENT(80, 1, 8, 8, 1));
    cd_view targets = read_box(sampler, CD_SOURCE_TARGET, EXTENT(80, 1, 16, 16, 1));
    int flipped = 0;
    int padded = 0;
    for (int n = 0; n < 80; n++) {
        float step = at(&inputs, n, 4, 4, 0) - at(&inputs, n, 4, 3, 0);
        assert_true(step == 1 || step == -1);
        flipped += step < 0;
        padded += at(&inputs, n, 0, 0, 0) == 0;
        for (int i = 0; i < 256; i++) {
            int h = i / 16 / 2;
            int w = i % 16 / 2;
            float value = at(&inputs, n, h, w, 0);
            assert_true(at(&targets, n, i / 16, i % 16, 0) == value);
            assert_true(value == 0 || value == at(&inputs, n, 4, 4, 0) + (float)(h - 4) * 100 +
                                                   (float)(w - 4) * step);
        }
    }
    assert_in_range(flipped, 20, 60);
    assert_in_range(padded, 15, 65);
    cd_sampler_close(sampler);
    test_set_close(&set);
}

static void a_position_gives_one_sample_however_it_is_read(void **state) {
    (void)state;
    write_places("a.h5", 9, 12, 1);
    test_set set = {
        .data = {.train = {PATHS("a.h5")},
                 .augment = {.pad = {0, 3, 3}, .flip = {false, true, true}, .crops = 23}},
        .targets = true};
    const cd_target target = {.extent = {1, 1, 9, 12, 1}};
    cd_sampler *sampler = open_training(&set, &target);
    cd_view epochs[2];
    for (int epoch = 1; epoch >= 0; epoch--) {
        cd_sampler_seek(sampler, &(cd_batch){.epoch = epoch, .count = 23, .target = &target});
        epochs[epoch] = read_box(sampler, CD_SOURCE_INPUT, EXTENT(23, 1, 9, 12, 1));
    }
    assert_memory_not_equal(epochs[0].data, epochs[1].data, sizeof(float[23][9][12]));
    // Batches of 4, of which a rank reads a part with a halo; most are read ahead.
    for (int64_t step = 0; step < 12; step++) {
        cd_batch batch = {step / 6, step % 6 * 4, step % 6 == 5 ? 3 : 4, &target};
        cd_sampler_seek(sampler, &batch);
        cd_view part = test_view((cd_box){{1, 0, 5, -1, 0}, {batch.count, 1, 10, 7, 1}});
        assert_ok(cd_sampler_read(sampler, CD_SOURCE_INPUT, &part));
        for (int64_t i = 0; i < cd_box_volume(&part.box); i++) {
            int64_t p[CD_AXES];
            cd_box_position(&part.box, i, p);
            bool outside = p[CD_H] == 9 || p[CD_W] < 0;
            assert_true(
                ((float *)part.data)[i] ==
                (outside ? 0
                         : at(&epochs[batch.epoch], batch.first + p[CD_N], p[CD_H], p[CD_W], 0)));
        }
    }
    cd_sampler_close(sampler);
    test_set_close(&set);
}

static void foreground_crops_are_centred_on_labels(void **state) {
    (void)state;
    test_array labels = TEST_ARRAY("target", 1, 200, 200);
    labels.values[50 * 200 + 120] = 1;
    labels.values[170 * 200 + 30] = 2;
    for (int i = 0; i < 200; i++)
        labels.values[i] = 255;
    test_hdf5_write("a.h5", TEST_ARRAY("input", 1, 200, 200), H5T_NATIVE_UINT8);
    test_hdf5_write_with("a.h5", labels, H5T_NATIVE_UINT8,
                         test_chunks(3, (hsize_t[]){1, 16, 16}, true));
    test_set set = {.data = {.train = {PATHS("a.h5")},
                             .augment = {.crop = {0, 8, 8}, .crops = 200, .foreground = 0.5}},
                    .targets = true};
    const cd_target target = {
        .classes = 3, .extent = {1, 1, 8, 8, 1}, .ignores = true, .ignored = 255};
    cd_sampler *sampler = open_training(&set, &target);
    cd_sampler_seek(sampler, &(cd_batch){.count = 200, .target = &target});
    cd_view crops = read_box(sampler, CD_SOURCE_TARGET, EXTENT(200, 1, 8, 8, 1));
    int centres[3] = {0};
    for (int n = 0; n < 200; n++)
        centres[(int)at(&crops, n, 4, 4, 0)]++;
    assert_in_range(centres[0], 70, 130);
    assert_in_range(centres[1], 25, 75);
    assert_in_range(centres[2], 25, 75);
    cd_sampler_close(sampler);
    test_set_close(&set);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(shuffles_are_fair_permutations),
        test_in_folder(the_hold_out_divides_the_set),
        test_in_folder(labels_come_in_any_form),
        test_in_folder(a_wrong_label_names_its_file_and_sample),
        test_in_folder(scaling_is_given_measured_or_by_sample),
        test_in_folder(inputs_and_targets_are_augmented_alike),
        test_in_folder(a_position_gives_one_sample_however_it_is_read),
        test_in_folder(foreground_crops_are_centred_on_labels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
