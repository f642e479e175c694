// Convolutions large enough to be cut into blocks and shared between threads. Samples of each
// result are checked against the direct sum in double.
#include <math.h>
#include <stdlib.h>

#include "kernels/arithmetic/conv.h"
#include "kernels/devices.h"
#include "tests/cpu/drawing.h"
#include "tests/testing.h"

typedef struct {
    int64_t samples, groups, channels, filters; // channels and filters of one group
    int64_t x[CD_SPATIAL];
    cd_window window;
} layer;

typedef struct {
    cd_kernel kernel;
    cd_call call;
    cd_view *result;
} problem;

static int64_t outputs_on(const layer *shape, int i) {
    const cd_window *window = &shape->window;
    int64_t reach = window->dilation[i] * (window->size[i] - 1) + 1;
    return cd_max((shape->x[i] + 2 * window->pad[i] - reach) / window->stride[i] + 1, 1);
}

static void make_problem(problem *made, const layer *shape, cd_pass pass, cd_type type,
                         bool fused) {
    const int64_t *size = shape->window.size;
    int64_t filters = shape->groups * shape->filters;
    int64_t extent[CD_CONV_OPERANDS][CD_AXES] = {
        [CD_CONV_X] = {shape->samples, shape->x[0], shape->x[1], shape->x[2],
                       shape->groups * shape->channels},
        [CD_CONV_W] = {filters, size[0], size[1], size[2], shape->channels},
        [CD_CONV_Y] = {shape->samples, outputs_on(shape, 0), outputs_on(shape, 1),
                       outputs_on(shape, 2), filters},
        [CD_CONV_BIAS] = {1, 1, 1, 1, filters},
    };
    memcpy(extent[CD_CONV_GATE], extent[CD_CONV_X], sizeof *extent);
    *made = (problem){.kernel = {.kind = CD_KERNEL_CONV}};
    made->kernel.conv = (cd_conv){pass, type == CD_BF16 ? CD_PRECISION_BF16 : CD_PRECISION_FP32,
                                  fused && pass == CD_PASS_FORWARD, shape->window};
    made->call.kernel = &made->kernel;
    made->result = &made->call.operand[cd_conv_output(pass)];
    for (int slot = 0; slot < CD_CONV_OPERANDS; slot++) {
        bool single = slot == CD_CONV_BIAS || (slot == CD_CONV_W && pass == CD_PASS_WEIGHTS);
        cd_pass fuses_it = slot == CD_CONV_BIAS ? CD_PASS_FORWARD : CD_PASS_DATA;
        cd_box box = cd_box_whole(extent[slot]);
        if (slot < CD_CONV_BIAS || (fused && pass == fuses_it))
            made->call.operand[slot] = test_random_view(single ? CD_F32 : type, &box);
    }
}

static void free_problem(problem *made) {
    for (int slot = 0; slot < CD_CONV_OPERANDS; slot++)
        free(made->call.operand[slot].data);
}

static void run_on(problem *made, cd_device *device, int threads, bool with_workspace) {
    cd_machine machine = {.ranks = 1, .ranks_per_node = 1, .threads = threads};
    cd_cpu_describe(&machine);
    cd_conv_shape shape = cd_conv_shape_of(&made->kernel.conv, made->call.operand);
    int64_t bytes = with_workspace ? machine.conv_workspace_bytes(&machine, &shape) : 0;
    assert_in_range(bytes, 0, 12 * CD_MIB);
    made->call.workspace_bytes = bytes;
    assert_int_equal(posix_memalign(&made->call.workspace, 256, (size_t)bytes), 0);
    memset(made->call.workspace, 0xff, (size_t)bytes);
    assert_ok(device->fill(device, CD_QUEUE_COMPUTE, made->result, NAN));
    assert_ok(device->run(device, CD_QUEUE_COMPUTE, &made->call));
    free(made->call.workspace);
}

// The worst error, beyond the rounding of the result's type, over the result's largest value.
static double worst_error(const problem *made) {
    const cd_view *result = made->result;
    int64_t count = cd_box_volume(&result->box);
    double largest = 1e-3, worst = 0;
    for (int64_t i = 0; i < count; i++) {
        double value = cd_number_load(result->data, result->type, i);
        if (isnan(value))
            return INFINITY;
        largest = fmax(largest, fabs(value));
    }
    for (int sample = 0; sample < 150; sample++) {
        int64_t index = sample == 0 ? 0 : sample == 1 ? count - 1 : test_draw(count);
        double got = cd_number_load(result->data, result->type, index);
        cd_conv_at(&made->kernel.conv, made->call.operand, index);
        double wanted = cd_number_load(result->data, result->type, index);
        worst =
            fmax(worst, fabs(got - wanted) - (result->type == CD_BF16 ? fabs(wanted) / 128 : 0));
    }
    return worst / largest;
}

static void check_layer(const layer *shape, cd_type type, int number) {
    for (cd_pass pass = CD_PASS_FORWARD; pass <= CD_PASS_WEIGHTS; pass++) {
        problem made;
        make_problem(&made, shape, pass, type, test_draw(2));
        int threads = (int)TEST_ANY(1, 2, 2, 3, 3, 60);
        cd_device *device = test_open_any_cpu(threads);
        run_on(&made, device, threads, test_draw(5));
        double error = worst_error(&made);
        if (!(error < 5e-5))
            fail_msg("layer %d, pass %d, %s: error %g", number, pass, device->description, error);
        free_problem(&made);
        device->close(device);
    }
}

static layer flat_layer(int64_t samples, int64_t channels, int64_t filters, int64_t side,
                        int64_t size, int64_t stride) {
    return (layer){samples,
                   1,
                   channels,
                   filters,
                   {1, side, side},
                   {{1, size, size}, {1, stride, stride}, {1, 1, 1}, {0, size / 2, size / 2}}};
}

static void layers_of_real_networks_agree(void **state) {
    (void)state;
    layer dense = flat_layer(7, 64, 300, 7, 7, 1), volume = flat_layer(1, 32, 48, 18, 3, 1);
    layer depthwise = flat_layer(2, 1, 1, 19, 5, 1), wide = flat_layer(1, 3, 5, 300, 3, 1);
    dense.window.pad[1] = dense.window.pad[2] = 0;
    volume.x[0] = 13;
    volume.window.size[0] = 3;
    volume.window.pad[0] = 1;
    layer head = volume;
    head.filters = 2;
    head.window.dilation[0] = head.window.dilation[2] = 2;
    layer sparse = {1, 256, 1, 1, {12, 12, 12}, {{5, 5, 5}, {3, 3, 3}, {2, 2, 2}, {4, 4, 4}}};
    depthwise.groups = 600;
    wide.window.dilation[1] = wide.window.dilation[2] = 130;
    layer signal = {2, 1, 3, 2, {1, 1, 9000}, {{1, 1, 3001}, {1, 1, 2}, {1, 1, 1}, {0, 0, 100}}};
    const layer layers[] = {
        flat_layer(3, 64, 64, 41, 3, 1),
        flat_layer(9, 32, 64, 14, 5, 1),
        flat_layer(4, 300, 340, 14, 3, 1),
        flat_layer(2, 3, 64, 75, 7, 2),
        flat_layer(2, 700, 530, 20, 1, 1),
        flat_layer(2, 130, 260, 21, 1, 2),
        flat_layer(1, 1, 200, 30, 21, 1),
        flat_layer(1, 200, 1, 30, 21, 1),
        flat_layer(3, 40, 3, 67, 3, 1),
        flat_layer(6, 130, 150, 39, 3, 2),
        flat_layer(2, 40, 70, 61, 7, 2),
        flat_layer(2, 24, 48, 33, 9, 1),
        flat_layer(1, 48, 64, 50, 11, 3),
        flat_layer(3, 2, 90, 45, 5, 1),
        dense,
        volume,
        head,
        depthwise,
        sparse,
        wide,
        signal,
    };
    for (int i = 0; i < CD_COUNT(layers); i++)
        for (int j = 0; j < TEST_DRAWS(5); j++)
            check_layer(&layers[i], j % 3 == 2 ? CD_BF16 : CD_F32, i);
}

// On a processor with bf16 products, these go to oneDNN.
static void large_bf16_layers_agree(void **state) {
    (void)state;
    layer volume = flat_layer(2, 24, 48, 21, 3, 2);
    volume.x[0] = 20;
    volume.window.size[0] = volume.window.stride[0] = 2;
    const layer layers[] = {flat_layer(5, 72, 130, 31, 1, 1), flat_layer(6, 64, 64, 40, 3, 2),
                            flat_layer(4, 3, 64, 90, 7, 2), volume};
    for (int i = 0; i < TEST_DRAWS(40); i++)
        check_layer(&layers[i % CD_COUNT(layers)], CD_BF16, i);
}

static layer random_layer(void) {
    int dims = (int)TEST_ANY(1, 2, 2, 2, 3);
    layer shape = {.samples = TEST_ANY(1, 1, 2, 5), .groups = TEST_ANY(1, 1, 1, 1, 2, 37)};
    shape.channels =
        shape.groups > 2 ? TEST_ANY(1, 1, 1, 2) : TEST_ANY(1, 3, 16, 24, 32, 45, 80, 128);
    shape.filters =
        shape.groups > 2 ? TEST_ANY(1, 1, 1, 3) : TEST_ANY(1, 2, 16, 24, 32, 51, 64, 112);
    bool strided = test_draw(3) == 0;
    for (int i = 0; i < CD_SPATIAL; i++) {
        bool used = i >= CD_SPATIAL - dims;
        shape.x[i] = used ? 1 + test_draw(dims == 1 ? 900 : dims == 2 ? 36 : 11) : 1;
        shape.window.size[i] =
            used ? TEST_ANY(1, 2, 3, 3, 3, 3, 4, 5, dims < 3 ? 6 + test_draw(7) : 3) : 1;
        shape.window.stride[i] = used && strided ? TEST_ANY(1, 2, 2, 3) : 1;
        shape.window.dilation[i] = used ? TEST_ANY(1, 1, 1, 1, 2, 3) : 1;
        shape.window.pad[i] = used ? test_draw(shape.window.size[i] + 1) : 0;
    }
    return shape;
}

static void random_layers_agree(void **state) {
    (void)state;
    for (int i = 0; i < TEST_DRAWS(500); i++) {
        layer shape = random_layer();
        check_layer(&shape, test_draw(4) ? CD_F32 : CD_BF16, i);
    }
}

static void results_repeat_bit_for_bit(void **state) {
    (void)state;
    layer shape = flat_layer(4, 32, 32, 30, 3, 1);
    problem made;
    make_problem(&made, &shape, CD_PASS_WEIGHTS, CD_F32, false);
    cd_device *device = test_open_any_cpu(3);
    float first[32 * 9 * 32];
    run_on(&made, device, 3, true);
    memcpy(first, made.result->data, sizeof first);
    for (int i = 0; i < 5; i++) {
        run_on(&made, device, 3, true);
        assert_memory_equal(first, made.result->data, sizeof first);
    }
    free_problem(&made);
    device->close(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layers_of_real_networks_agree),
        cmocka_unit_test(large_bf16_layers_agree),
        cmocka_unit_test(random_layers_agree),
        cmocka_unit_test(results_repeat_bit_for_bit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
