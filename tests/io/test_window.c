// The streamed blend against the plain one, which holds everything and places its windows itself.
#include <math.h>

#include "engine/io/window.h"
#include "tests/io/sets.h"

enum { CLASSES = 4 };

typedef struct {
    cd_window_options options;
    cd_blender *blender;
    cd_view result;
    int64_t written, windows;
} trial;

// A network whose scores depend on where in the window a pixel is, as a real one's do.
static float score(float input, const int64_t at[CD_AXES]) {
    return input * (float)(1 + at[CD_C] % 2) + test_value(at);
}

static cd_status run(void *context, int64_t count) {
    trial *self = context;
    const cd_window_options *options = &self->options;
    assert_in_range(count, 1, options->batch);
    cd_box box = cd_box_whole(options->input);
    box.end[CD_N] = count;
    cd_view inputs = test_view(box);
    CD_TRY(cd_window_input(self->blender, &inputs));
    self->windows += count;
    for (int64_t half = 0; half < 2; half++) {
        box = cd_box_whole(options->output);
        box.end[CD_N] = count;
        box.begin[CD_C] = half * CLASSES / 2;
        box.end[CD_C] = box.begin[CD_C] + CLASSES / 2;
        cd_view scores = test_view(box);
        for (int64_t i = 0; i < cd_box_volume(&box); i++) {
            int64_t at[CD_AXES];
            int64_t from[CD_AXES] = {0};
            cd_box_position(&box, i, at);
            for (int axis = 0; axis < CD_C; axis++)
                from[axis] = at[axis] * options->input[axis] / options->output[axis];
            at[CD_N] = 0;
            ((float *)scores.data)[i] =
                score(((float *)inputs.data)[cd_view_offset(&inputs, from)], at);
        }
        CD_TRY(cd_window_output(self->blender, &scores));
    }
    return CD_OK;
}

static cd_status take(void *context, const cd_view *view) {
    trial *self = context;
    assert_true(cd_box_contains(&self->result.box, &view->box));
    for (int64_t i = 0; i < cd_box_volume(&view->box); i++, self->written++) {
        int64_t at[CD_AXES];
        cd_box_position(&view->box, i, at);
        ((float *)self->result.data)[cd_view_offset(&self->result, at)] = ((float *)view->data)[i];
    }
    return CD_OK;
}

// Over the windows that hold a pixel of the result: the sum of weights, and of weighted scores.
static void add_windows(const cd_window_options *options, const int64_t pixel[CD_AXES], int axis,
                        int64_t inside[CD_AXES], double weight, double sums[2]) {
    if (axis == CD_C) {
        int64_t from[CD_AXES] = {1};
        for (int i = CD_D; i < CD_C; i++)
            from[i] = pixel[i] * options->input[i] / options->output[i];
        inside[CD_C] = pixel[CD_C];
        sums[0] += fmax(weight, 1e-3);
        sums[1] += fmax(weight, 1e-3) * score(test_value(from), inside);
        return;
    }
    int64_t size = options->input[axis];
    int64_t scale = options->output[axis] / size;
    int64_t last = cd_max(options->sample[axis] - size, 0);
    int64_t before = cd_max(size - options->sample[axis], 0) / 2;
    for (int64_t start = 0;; start += cd_max((int64_t)((double)size * (1 - options->overlap)), 1)) {
        inside[axis] = pixel[axis] + (before - cd_min(start, last)) * scale;
        int64_t nearest = inside[axis] / scale;
        double distance = ((double)nearest - (double)(size - 1) / 2) * 8 / (double)size;
        if (inside[axis] >= 0 && inside[axis] < size * scale)
            add_windows(options, pixel, axis + 1, inside, weight * exp(-distance * distance / 2),
                        sums);
        if (start >= last)
            return;
    }
}

static double plain_blend(const cd_window_options *options, const int64_t pixel[CD_AXES]) {
    double sums[2] = {0};
    add_windows(options, pixel, CD_D, (int64_t[CD_AXES]){0}, 1, sums);
    return sums[1] / sums[0];
}

static void assert_blended(const trial *self) {
    for (int64_t i = 0; i < cd_box_volume(&self->result.box); i++) {
        int64_t at[CD_AXES];
        cd_box_position(&self->result.box, i, at);
        float value = ((float *)self->result.data)[i];
        double highest = 0;
        for (at[CD_C] = self->options.argmax ? 0 : at[CD_C];
             self->options.argmax && at[CD_C] < CLASSES; at[CD_C]++)
            highest = fmax(highest, plain_blend(&self->options, at));
        at[CD_C] = self->options.argmax ? (int64_t)value : at[CD_C];
        assert_number_close(self->options.argmax ? highest : value, plain_blend(&self->options, at),
                            1e-5);
    }
}

static void check(cd_window_options options, cd_sampler *sampler) {
    trial self = {.options = options};
    cd_window_needs needs;
    assert_ok(cd_window_foresee(&options, &needs));
    assert_int_equal(needs.scratch_bytes > 0, options.memory_bytes == 0);
    assert_ok(cd_window_open(&options, &self.blender));
    // The second sample is checked, so that what the first leaves behind would show.
    for (int64_t sample = 0; sample < 2; sample++) {
        cd_box box = cd_box_whole(needs.result);
        box.begin[CD_N] = sample;
        box.end[CD_N] = sample + 1;
        box.end[CD_C] = options.argmax ? 1 : CLASSES;
        self.result = test_view(box);
        self.written = self.windows = 0;
        assert_ok(
            cd_window_blend(self.blender, sampler, sample, &(cd_window_calls){&self, run, take}));
    }
    assert_int_equal(self.windows, needs.windows);
    assert_int_equal(self.written, options.keep ? 0 : cd_box_volume(&self.result.box));
    if (options.keep)
        assert_ok(cd_window_read(self.blender, &self.result));
    assert_blended(&self);
    cd_window_close(self.blender);
}

static void windows_blend_as_if_all_were_held(void **state) {
    (void)state;
    static const cd_window_options shapes[] = {
        {.sample = {1, 11, 9, 10, 1},
         .input = {1, 4, 4, 6, 1},
         .output = {1, 4, 4, 6, CLASSES},
         .overlap = 0.5},
        {.sample = {1, 3, 13, 7, 1},
         .input = {1, 6, 5, 7, 1},
         .output = {1, 6, 5, 7, CLASSES},
         .overlap = 0.25},
        {.sample = {1, 1, 9, 14, 1},
         .input = {1, 1, 4, 4, 1},
         .output = {1, 1, 8, 8, CLASSES},
         .overlap = 0.75},
        {.sample = {1, 1, 1, 50, 1}, .input = {1, 1, 1, 16, 1}, .output = {1, 1, 1, 16, CLASSES}},
    };
    for (int i = 0; i < CD_COUNT(shapes); i++) {
        cd_window_options options = shapes[i];
        const int64_t *size = options.sample;
        const char *path = test_format("%d.h5", i);
        test_hdf5_write(path, test_pattern("x", "ndhw", EXTENT(2, size[1], size[2], size[3], 1)),
                        H5T_NATIVE_UINT8);
        test_set set = {.data = {.train = {PATHS(path)}, .axes = "ndhw"}, .dims = 3};
        cd_sampler *sampler;
        test_set_open(&set);
        assert_ok(cd_sampler_open(set.set, &(cd_sampler_options){0}, &sampler));
        cd_sampler_seek(sampler, &(cd_batch){.count = 2});
        options.world = &test_alone;
        options.scratch_folder = ".";
        for (int mode = 0; mode < 6; mode++) {
            options.batch = 1 + mode;
            options.memory_bytes = mode % 2 * CD_GIB;
            options.argmax = mode / 2 == 1;
            options.keep = mode / 2 == 2;
            check(options, sampler);
        }
        cd_sampler_close(sampler);
        test_set_close(&set);
    }
}

static void memory_does_not_hold_a_large_result(void **state) {
    (void)state;
    cd_window_options options = {.sample = {1, 384, 384, 256, 1},
                                 .input = {1, 96, 96, 96, 1},
                                 .output = {1, 96, 96, 96, 100},
                                 .overlap = 0.5,
                                 .memory_bytes = 64 * CD_MIB,
                                 .scratch_folder = "."};
    cd_window_needs needs;
    assert_ok(cd_window_foresee(&options, &needs));
    assert_int_equal(needs.windows, 7 * 7 * 5);
    assert_in_range(needs.resident_bytes, 1, 2 * CD_MIB);
    assert_int_equal(needs.scratch_bytes, INT64_C(96) * 384 * 256 * 100 * 4);
    options.output[CD_W] = 92;
    assert_int_equal(cd_window_foresee(&options, &needs), CD_BAD_INPUT);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(windows_blend_as_if_all_were_held),
        test_in_folder(memory_does_not_hold_a_large_result),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
