#include <stdio.h>

#include "engine/io/axes.h"
#include "tests/io/sets.h"

typedef struct {
    int dims, channels;
    int64_t input[CD_AXES + 1], target[CD_AXES + 1]; // each ends with 0
    const char *axes;                                // or, with a space in it, part of the message
    const char *labels, *given;
    bool matlab, fortran;
} row;

static const row rows[] = {
    {2, 0, {60, 1, 28, 28}, {60}, .axes = "nchw"},
    {2, 0, {60, 28, 28, 1}, {60, 1}, .axes = "nhwc"},
    {2, 0, {60, 28, 28}, {60, 10}, .axes = "nhw"},
    {2, 0, {60, 28, 28}, {0}, .axes = "nhw"},
    {2, 0, {9, 3, 100, 120}, {0}, .axes = "nchw"},
    {2, 0, {9, 100, 120, 3}, {0}, .axes = "nhwc"},
    {2, 0, {9, 16, 40, 50}, {0}, .axes = "nchw"},
    {2, 0, {9, 64, 16, 16}, {0}, .axes = "nchw"},
    {2, 0, {9, 16, 16, 64}, {0}, .axes = "nhwc"},
    {2, 0, {10, 8, 6, 5}, {10, 1}, .axes = "nchw or nhwc; say which with data.axes"},
    {2, 8, {10, 8, 6, 5}, {10, 1}, .axes = "nchw"},
    {2, 5, {10, 8, 6, 5}, {10, 1}, .axes = "nhwc"},
    {2, 0, {10, 8, 6, 5}, {10, 6, 5}, .axes = "nchw"},
    {2, 0, {10, 8, 6, 5}, {10, 8, 6}, .axes = "nhwc"},
    {2, 3, {4, 3, 3, 3}, {0}, .axes = "nchw or nhwc"},
    {2, 0, {512, 400}, {0}, .axes = "hw"},
    {2, 0, {512, 400, 3}, {0}, .axes = "hwc"},
    {2, 0, {512, 400, 3}, {512, 400}, .axes = "hwc"},
    {2, 0, {3, 512, 400}, {0}, .axes = "nhw or chw"},
    {2, 3, {3, 512, 400}, {0}, .axes = "chw"},
    {2, 1, {3, 512, 400}, {0}, .axes = "nhw"},
    {2, 0, {3, 512, 400}, {3}, .axes = "nhw"},
    {2, 0, {3, 512, 400}, {3, 512, 400}, .axes = "nhw"},
    {2, 0, {3, 512, 400}, {512, 400}, .axes = "chw"},
    {2, 1, {1, 512, 400}, {0}, .axes = "nhw"},
    {2, 0, {600, 784}, {600}, .axes = "data.shape if each sample is a flat row"},
    {2, 0, {600, 784}, {600, 10}, .axes = "data.shape if each sample is a flat row"},
    {2, 0, {60, 1, 28, 28}, {59}, .axes = "each sample has one target"},
    {2, 3, {60, 1, 28, 28}, {0}, .axes = "samples of 3 channels"},
    {1, 0, {50, 400}, {50}, .axes = "nw"},
    {1, 0, {50, 400, 3}, {50}, .axes = "nwc"},
    {1, 0, {50, 12, 400}, {50}, .axes = "ncw"},
    {3, 0, {2, 1, 16, 20, 24}, {2, 16, 20, 24}, .axes = "ncdhw"},
    {3, 0, {2, 16, 20, 24}, {2, 16, 20, 24}, .axes = "ndhw"},
    {3, 0, {16, 20, 24}, {0}, .axes = "dhw"},
    {2, 0, {60, 3, 20, 30}, {60, 1}, .axes = "ncwh", .matlab = true},
    {2, 0, {60, 20, 30}, {1, 60}, .axes = "nwh", .matlab = true},
    {2, 0, {20, 30, 60}, {1, 60}, .axes = "whn", .matlab = true},
    {2, 0, {30, 20, 3, 60}, {0}, .axes = "whcn", .fortran = true},
    {2, 0, {5, 6, 8, 10}, {0}, .axes = "whcn", .fortran = true, .given = "nchw"},
    {2, 0, {10, 8, 6, 5}, {0}, .axes = "nhwc", .labels = "nhwc"},
    {2, 0, {10, 8, 6, 5}, {0}, .axes = "nchw", .labels = "nhwc", .given = "nchw"},
    {2, 0, {10, 8, 6, 5}, {0}, .axes = "give each axis one of the letters nchw", .given = "nhw"},
    {2, 0, {10, 8, 6, 5}, {0}, .axes = "give each axis one of", .given = "nhhw"},
};

static void make(cd_array *array, const int64_t *extent) {
    int rank = 0;
    while (extent[rank])
        rank++;
    cd_array_init(array, CD_FLOAT32, rank, extent);
}

static void each_shape_is_read_one_way_or_refused(void **state) {
    (void)state;
    for (int i = 0; i < CD_COUNT(rows); i++) {
        const row *test = &rows[i];
        cd_array input;
        cd_array target;
        make(&input, test->input);
        make(&target, test->target);
        input.matlab = target.matlab = test->matlab;
        input.fortran = test->fortran;
        snprintf(input.axes, sizeof input.axes, "%s", test->labels ? test->labels : "");
        cd_axes_query query = {.input = &input,
                               .target = target.rank ? &target : NULL,
                               .data = &(cd_data){.axes = test->given},
                               .dims = test->dims,
                               .channels = test->channels,
                               .path = "set.h5"};
        cd_layout layout;
        bool read = cd_axes_infer(&query, &layout) == CD_OK;
        const char *outcome = read ? layout.axes : cd_error_message();
        if (strchr(test->axes, ' ') ? read || !strstr(outcome, test->axes)
                                    : strcmp(outcome, test->axes) != 0)
            fail_msg("row %d gives \"%s\", not \"%s\"", i, outcome, test->axes);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_shape_is_read_one_way_or_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
