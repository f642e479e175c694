// The oracle's own oracle: values worked out from the definitions, and the identity that a
// backward pass is the transpose of its forward pass.
#include <math.h>

#include "kernels/arithmetic/map.h"
#include "kernels/reference/reference.h"
#include "tests/kernels/trial.h"
#include "tests/testing.h"

enum { MOST = 4096 };

static cd_view row(float *data, int64_t begin, int64_t end) {
    return cd_view_packed(data, CD_F32, &(cd_box){{0, 0, 0, begin, 0}, {1, 1, 1, end, 1}});
}

static void run(const cd_kernel *kernel, cd_view a, cd_view b, cd_view c) {
    assert_ok(cd_reference_run(NULL, CD_QUEUE_COMPUTE,
                               &(cd_call){.kernel = kernel, .operand = {a, b, c}}));
}

static void check_values(const float *got, const float *expected, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(got[i] - expected[i]) <= 1e-6F * fabsf(expected[i])))
            fail_msg("value %zu is %g, not %g", i, got[i], expected[i]);
}

#define assert_values(got, ...)                                                                    \
    check_values(got, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

static cd_window along_width(int64_t size, int64_t stride, int64_t dilation, int64_t pad) {
    return (cd_window){{1, 1, size}, {1, 1, stride}, {1, 1, dilation}, {0, 0, pad}};
}

static void convolves_in_global_coordinates(void **state) {
    (void)state;
    // Outputs 1 to 3 read inputs {1, 3}, {3, 5} and {5, 7}, of which 2 to 5 are present.
    float x[] = {2, 3, 4, 5}, w[] = {1, 10}, y[3];
    cd_kernel kernel = {.kind = CD_KERNEL_CONV, .conv.window = along_width(2, 2, 2, 1)};
    run(&kernel, row(x, 2, 6), row(w, 0, 2), row(y, 1, 4));
    assert_values(y, 30, 53, 5);
}

static void keeps_groups_apart(void **state) {
    (void)state;
    float x[] = {1, 2, 3, 4}, w[] = {1, 10, 100, 1000}, y[2], bias[] = {-50, 1};
    cd_kernel kernel = {.kind = CD_KERNEL_CONV,
                        .conv = {.relu = true, .window = along_width(1, 1, 1, 0)}};
    cd_box filters = {{0, 0, 0, 0, 1}, {1, 1, 1, 1, 3}};
    cd_call call = {
        &kernel,
        .operand = {cd_view_packed(x, CD_F32, &(cd_box){{0, 0, 0, 0, 2}, {1, 1, 1, 1, 6}}),
                    cd_view_packed(w, CD_F32, &(cd_box){{1, 0, 0, 0, 0}, {3, 1, 1, 1, 2}}),
                    cd_view_packed(y, CD_F32, &filters), cd_view_packed(bias, CD_F32, &filters)}};
    assert_ok(cd_reference_run(NULL, CD_QUEUE_COMPUTE, &call));
    assert_values(y, 0, 4301);
}

static void pools_the_first_maximum(void **state) {
    (void)state;
    float x[] = {3, 3, 1, 5, 2}, y[3], taps[3], gradient[] = {1, 10, 100};
    cd_kernel kernel = {.kind = CD_KERNEL_MAX_POOL, .max_pool.window = along_width(3, 2, 1, 1)};
    run(&kernel, row(x, 0, 5), row(y, 0, 3), row(taps, 0, 3));
    assert_values(y, 3, 5, 5);
    assert_values(taps, 1, 2, 0);
    kernel.max_pool.backward = true;
    run(&kernel, row(gradient, 0, 3), row(taps, 0, 3), row(x, 0, 5));
    assert_values(x, 1, 0, 0, 110, 0);
    x[1] = NAN;
    kernel.max_pool.backward = false;
    run(&kernel, row(x, 0, 5), row(y, 0, 3), (cd_view){0});
    assert_true(isnan(y[0]) && isnan(y[1]) && y[2] == 110);
}

static cd_kernel resample_width(cd_resample_axis width) {
    cd_resample_axis kept = {CD_RESAMPLE_NEAREST, 1, 1, 1, 0, .divisor = 1};
    return (cd_kernel){.kind = CD_KERNEL_RESAMPLE, .resample.axis = {kept, kept, width}};
}

static void resamples(void **state) {
    (void)state;
    float x[] = {4, 8, 20}, y[6];
    cd_kernel kernel =
        resample_width((cd_resample_axis){CD_RESAMPLE_LINEAR, 3, 6, 2, -1, .divisor = 4});
    run(&kernel, row(x, 0, 3), row(y, 0, 6), (cd_view){0});
    assert_values(y, 4, 5, 7, 11, 17, 20);
    kernel = resample_width((cd_resample_axis){CD_RESAMPLE_NEAREST, 3, 5, -1, 3, .divisor = 1});
    run(&kernel, row(x, 0, 3), row(y, 0, 5), (cd_view){0});
    assert_values(y, 20, 20, 8, 4, 4);
    kernel = resample_width((cd_resample_axis){CD_RESAMPLE_AVERAGE, 3, 3, 1, -1, 1, 3, -1, 3});
    run(&kernel, row(x, 0, 3), row(y, 0, 3), (cd_view){0});
    assert_values(y, 4, 32.0F / 3, 14);
}

static void shuffles_in_both_orders(void **state) {
    (void)state;
    float deep[] = {0, 1, 2, 3, 4, 5}, shallow[6], back[6];
    cd_box deep_box = {.end = {1, 1, 1, 1, 6}}, shallow_box = {.end = {1, 1, 1, 2, 3}};
    for (int block_major = 0; block_major < 2; block_major++) {
        cd_kernel kernel = {.kind = CD_KERNEL_SHUFFLE,
                            .shuffle = {true, block_major, {1, 1, 2}, 3}};
        cd_view middle = cd_view_packed(shallow, CD_F32, &shallow_box);
        run(&kernel, cd_view_packed(deep, CD_F32, &deep_box), middle, (cd_view){0});
        if (block_major)
            assert_values(shallow, 0, 1, 2, 3, 4, 5);
        else
            assert_values(shallow, 0, 2, 4, 1, 3, 5);
        kernel.shuffle.to_space = false;
        run(&kernel, middle, cd_view_packed(back, CD_F32, &deep_box), (cd_view){0});
        assert_values(back, 0, 1, 2, 3, 4, 5);
    }
}

static void reduces_runs_of_channels(void **state) {
    (void)state;
    float x[] = {1, 2, 3, -4}, sums[2], squares[2], maxima[2];
    cd_map map = {.length = 1,
                  .inputs = 1,
                  .outputs = 3,
                  .reduction = {CD_REDUCE_SUM, CD_REDUCE_SQUARES, CD_REDUCE_MAX},
                  .divisor = {{1, 1, 1, 1, 1}, {0, 0, 0, 0, 3}, {0, 0, 0, 0, 3}, {0, 0, 0, 0, 3}}};
    cd_box domain = {{0, 0, 0, 0, 3}, {1, 1, 1, 1, 7}}, runs = {{0, 0, 0, 0, 1}, {1, 1, 1, 1, 3}};
    cd_reference_map(&(cd_call){&(cd_kernel){.kind = CD_KERNEL_MAP, .map = &map}, domain,
                                .operand = {cd_view_packed(x, CD_F32, &domain),
                                            cd_view_packed(sums, CD_F32, &runs),
                                            cd_view_packed(squares, CD_F32, &runs),
                                            cd_view_packed(maxima, CD_F32, &runs)}});
    assert_values(sums, 6, -4);
    assert_values(squares, 14, 16);
    assert_values(maxima, 3, -4);
}

static void draws_by_the_place_in_the_batch(void **state) {
    (void)state;
    const int64_t extent[CD_AXES] = {1, 2, 3, 4, 5};
    cd_scalars whole = {.random_key = 9}, later_group = {.random_key = 9, .first_sample = 6};
    float drawn = cd_map_random(&whole, 1, extent, (int64_t[]){7, 1, 2, 3, 4});
    assert_true(drawn == cd_map_random(&later_group, 1, extent, (int64_t[]){1, 1, 2, 3, 4}));
    assert_true(drawn != cd_map_random(&whole, 2, extent, (int64_t[]){7, 1, 2, 3, 4}));
    assert_true(drawn != cd_map_random(&whole, 1, extent, (int64_t[]){6, 1, 2, 3, 4}));
    assert_true(drawn != cd_map_random(&whole, 1, extent, (int64_t[]){7, 0, 2, 3, 4}));
}

// ---- <y, A x> = <A' y, x>, in whole numbers or nearly so.

typedef struct {
    float data[MOST];
    cd_view view;
} tensor;

static void draw_tensor(test_dice *dice, const cd_box *box, tensor *drawn) {
    assert_true(cd_box_volume(box) <= MOST);
    drawn->view = cd_view_packed(drawn->data, CD_F32, box);
    for (int i = 0; i < MOST; i++)
        drawn->data[i] = (float)test_roll(dice, -3, 3);
}

static double inner(const tensor *a, const tensor *b) {
    double sum = 0;
    for (int64_t i = 0; i < cd_box_volume(&a->view.box); i++)
        sum += (double)a->data[i] * b->data[i];
    return sum;
}

static void conv_passes_are_transposes(void **state) {
    (void)state;
    static tensor given[3], made[3];
    for (int number = 0; number < 40; number++) {
        test_dice dice = test_dice_for("transposes", number);
        int64_t groups = test_roll(&dice, 1, 2);
        cd_kernel kernel = {.kind = CD_KERNEL_CONV};
        cd_window *window = &kernel.conv.window;
        cd_box box[3] = {[CD_CONV_X] = {{0, 1, 0, 2, 0}, {2, 5, 5, 8, 2 * groups}},
                         [CD_CONV_W] = {.end = {3 * groups, 0, 0, 0, 2}},
                         [CD_CONV_Y] = {{0, 0, 1, 1, 0}, {2, 3, 4, 5, 3 * groups}}};
        for (int i = 0; i < CD_SPATIAL; i++) {
            window->size[i] = box[CD_CONV_W].end[CD_D + i] = test_roll(&dice, 1, 3);
            window->stride[i] = test_roll(&dice, 1, 2);
            window->dilation[i] = test_roll(&dice, 1, 2);
            window->pad[i] = test_roll(&dice, 0, 2);
        }
        for (int i = 0; i < 3; i++) {
            draw_tensor(&dice, &box[i], &given[i]);
            draw_tensor(&dice, &box[i], &made[i]);
        }
        for (int pass = CD_PASS_FORWARD; pass <= CD_PASS_WEIGHTS; pass++) {
            cd_view view[3] = {given[0].view, given[1].view, given[2].view};
            kernel.conv.pass = (cd_pass)pass;
            view[cd_conv_output(kernel.conv.pass)] = made[cd_conv_output(kernel.conv.pass)].view;
            run(&kernel, view[0], view[1], view[2]);
        }
        double forward = inner(&given[CD_CONV_Y], &made[CD_CONV_Y]);
        assert_true(forward == inner(&given[CD_CONV_X], &made[CD_CONV_X]));
        assert_true(forward == inner(&given[CD_CONV_W], &made[CD_CONV_W]));
    }
}

static void resampling_has_its_transpose(void **state) {
    (void)state;
    static tensor x, y, forward, backward;
    for (int number = 0; number < 300; number++) {
        test_dice dice = test_dice_for("resample transposes", number);
        cd_resample_axis axis = {.mode = (cd_resample_mode)(number % 3), .outputs = 9};
        axis.inputs = axis.count_end = test_roll(&dice, 1, 8);
        axis.scale = test_roll(&dice, -3, 4);
        axis.offset = test_roll(&dice, -4, 12);
        axis.divisor = axis.mode == CD_RESAMPLE_AVERAGE ? 1 : test_roll(&dice, 1, 5);
        axis.size = test_roll(&dice, 1, 4);
        cd_box inputs = row(NULL, test_roll(&dice, 0, axis.inputs - 1), axis.inputs).box;
        cd_box outputs = row(NULL, test_roll(&dice, 0, 2), axis.outputs).box;
        draw_tensor(&dice, &inputs, &x);
        draw_tensor(&dice, &inputs, &backward);
        draw_tensor(&dice, &outputs, &y);
        draw_tensor(&dice, &outputs, &forward);
        cd_kernel kernel = resample_width(axis);
        run(&kernel, x.view, forward.view, (cd_view){0});
        kernel.resample.transposed = true;
        run(&kernel, y.view, backward.view, (cd_view){0});
        assert_true(fabs(inner(&y, &forward) - inner(&x, &backward)) < 1e-4);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(convolves_in_global_coordinates),
        cmocka_unit_test(keeps_groups_apart),
        cmocka_unit_test(pools_the_first_maximum),
        cmocka_unit_test(resamples),
        cmocka_unit_test(shuffles_in_both_orders),
        cmocka_unit_test(reduces_runs_of_channels),
        cmocka_unit_test(draws_by_the_place_in_the_batch),
        cmocka_unit_test(conv_passes_are_transposes),
        cmocka_unit_test(resampling_has_its_transpose),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
