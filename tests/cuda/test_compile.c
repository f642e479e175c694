// The real NVRTC builds each form of our kernels, and the code that it gives is fit for a GPU.
#include "kernels/cuda/compile.h"
#include "kernels/cuda/layout.h"
#include "tests/testing.h"

enum { PASCAL = 61, TURING = 75, HOPPER = 90 };

static const cd_box image = {.end = {8, 1, 64, 64, 64}}, channels = {.end = {1, 1, 1, 1, 64}};

static int create_pool(void **state) {
    static cd_pool pool;
    *state = &pool;
    return 0;
}

static int free_pool(void **state) {
    cd_pool_free(*state);
    return 0;
}

// Arrays that the compiler could not keep in registers would lie in slow "local" memory.
static const char *compile(void **state, const cd_cuda_launch *launch, int capability) {
    cd_cuda_binary binary;
    assert_ok(cd_cuda_compile(*state, &launch->program, capability, &binary));
    assert_memory_equal(binary.cubin, "\177ELF", 4);
    assert_non_null(strstr(binary.ptx, ".entry cd_entry"));
    assert_null(strstr(binary.ptx, ".local"));
    // Both compilers lay the arguments out alike.
    size_t bytes = launch->program.kind == CD_KERNEL_MAP ? sizeof launch->arguments.map
                                                         : sizeof launch->arguments.gather;
    assert_non_null(strstr(binary.ptx, cd_pool_printf(*state, ".b8 cd_entry_param_0[%zu]", bytes)));
    return binary.ptx;
}

static int oldest_card(void) {
    return cd_cuda_check_capability("card", PASCAL) == CD_OK ? PASCAL : TURING;
}

// x * scale, through every operation in turn. The scale has one value for each channel.
static cd_call call_of(cd_kernel *kernel, cd_map *map, cd_type type, int operations) {
    *map = (cd_map){.length = 3, .inputs = 2, .outputs = 1, .extent = {1, 1, 64, 64, 64}};
    map->code[1].a = 1;
    map->code[2] = (cd_instruction){.op = CD_OP_MULTIPLY, .a = 0, .b = 1};
    for (int op = CD_OP_CONSTANT; op <= operations; op++, map->length++) {
        uint8_t last = (uint8_t)(map->length - 1);
        map->code[map->length] = (cd_instruction){(uint8_t)op, cd_op_arity(op) ? last : 0,
                                                  (uint8_t)(op % 7), (uint8_t)(op % 5), 2};
    }
    map->result[0] = (uint8_t)(map->length - 1);
    for (int axis = 0; axis < CD_AXES; axis++)
        map->divisor[0][axis] = map->divisor[2][axis] = map->divisor[1][CD_C] = 1;
    *kernel = (cd_kernel){.kind = CD_KERNEL_MAP, .map = map};
    return (cd_call){kernel, image,
                     .operand = {cd_view_packed(NULL, type, &image),
                                 cd_view_packed(NULL, CD_F32, &channels),
                                 cd_view_packed(NULL, type, &image)}};
}

static void a_map_is_vector_code_in_fp32(void **state) {
    cd_kernel kernel;
    cd_map map;
    cd_cuda_launch launch[2];
    cd_call call = call_of(&kernel, &map, CD_F32, 0);
    assert_int_equal(cd_cuda_lay_out_map(&call, launch), 1);
    assert_int_equal(launch->program.kept_loops, 2);
    const char *ptx = compile(state, launch, HOPPER);
    assert_non_null(strstr(ptx, "ld.global.v4"));
    assert_non_null(strstr(ptx, "st.global.wb.v4"));
    assert_null(strstr(ptx, ".f64"));
    call = call_of(&kernel, &map, CD_BF16, 0);
    assert_int_equal(cd_cuda_lay_out_map(&call, launch), 1);
    ptx = compile(state, launch, HOPPER);
    assert_non_null(strstr(ptx, "st.global.wb.v2"));
    assert_null(strstr(ptx, ".f64"));
}

static void every_operation_compiles(void **state) {
    for (int wide = 0; wide < 2; wide++) {
        cd_kernel kernel;
        cd_map map;
        cd_cuda_launch launch[2];
        cd_call call = call_of(&kernel, &map, CD_F32, CD_OPS - 1);
        map.wide = wide;
        assert_int_equal(cd_cuda_lay_out_map(&call, launch), 1);
        assert_non_null(
            strstr(compile(state, launch, oldest_card()), wide ? "sqrt.rn.f64" : "sqrt.rn.f32"));
    }
}

static void a_large_reduction_fills_the_card(void **state) {
    static double partials[128 * 1024];
    cd_kernel kernel;
    cd_map map;
    cd_cuda_launch launch[2];
    cd_call call = call_of(&kernel, &map, CD_F32, 0);
    map.reduction[0] = CD_REDUCE_SQUARES;
    memcpy(map.divisor[2], map.divisor[1], sizeof map.divisor[2]);
    call.operand[2] = cd_view_packed(NULL, CD_F64, &channels);
    call.workspace = partials;
    call.workspace_bytes = sizeof partials;
    assert_int_equal(cd_cuda_lay_out_map(&call, launch), 2);
    assert_true(launch->blocks * launch->threads >= 65536);
    assert_non_null(strstr(compile(state, &launch[0], HOPPER), "ld.global.v4"));
    assert_non_null(strstr(compile(state, &launch[1], oldest_card()), "bar.sync"));
}

static void every_gather_compiles(void **state) {
    const cd_window window = {{1, 3, 3}, {1, 2, 2}, {1, 1, 1}, {0, 1, 1}};
    const cd_kernel kernels[] = {
        {CD_KERNEL_CONV, .conv.pass = CD_PASS_FORWARD},
        {CD_KERNEL_CONV, .conv.pass = CD_PASS_DATA},
        {CD_KERNEL_CONV, .conv.pass = CD_PASS_WEIGHTS},
        {CD_KERNEL_MAX_POOL, .max_pool = {false, window}},
        {CD_KERNEL_MAX_POOL, .max_pool = {true, window}},
        {CD_KERNEL_RESAMPLE, .resample.transposed = false},
        {CD_KERNEL_RESAMPLE, .resample.transposed = true},
        {CD_KERNEL_SHUFFLE, .shuffle.to_space = false},
        {CD_KERNEL_SHUFFLE, .shuffle.to_space = true},
    };
    for (int i = 0; i < CD_COUNT(kernels); i++) {
        cd_call call = {.kernel = &kernels[i]};
        for (int slot = 0; slot < CD_CONV_OPERANDS; slot++)
            call.operand[slot] = cd_view_packed(NULL, i % 2 ? CD_BF16 : CD_F32, &image);
        cd_cuda_launch launch;
        cd_cuda_lay_out_gather(&call, &launch);
        const char *ptx = compile(state, &launch, i % 2 ? HOPPER : oldest_card());
        if (kernels[i].kind != CD_KERNEL_CONV)
            assert_null(strstr(ptx, ".f64"));
    }
}

static void a_card_that_is_not_covered_is_named(void **state) {
    (void)state;
    assert_int_equal(cd_cuda_check_capability("GTX 480", 20), CD_BAD_INPUT);
    assert_non_null(strstr(cd_error_message(), "the GTX 480 has compute capability 2.0"));
    assert_int_equal(cd_cuda_check_capability("card of the future", 990), CD_BAD_INPUT);
    assert_non_null(strstr(cd_error_message(), "a newer CUDA"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_map_is_vector_code_in_fp32),
        cmocka_unit_test(every_operation_compiles),
        cmocka_unit_test(a_large_reduction_fills_the_card),
        cmocka_unit_test(every_gather_compiles),
        cmocka_unit_test(a_card_that_is_not_covered_is_named),
    };
    return cmocka_run_group_tests(tests, create_pool, free_pool);
}
