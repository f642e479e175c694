// Random maps over domains of many blocks, and the accuracy of the vector functions.
#include <math.h>
#include <stdlib.h>

#include "kernels/arithmetic/map.h"
#include "kernels/reference/reference.h"
#include "tests/cpu/drawing.h"
#include "tests/testing.h"

typedef struct {
    cd_map map;
    cd_kernel kernel;
    cd_call call;
    cd_view whole[CD_OPERANDS]; // each operand is a part of one of these
} problem;

static const cd_scalars scalars = {.random_key = 7, .first_sample = 3, .value = {5, 0.25, 2}};

static void draw_domain(problem *made) {
    cd_box *domain = &made->call.domain;
    int64_t extent[CD_AXES] = {TEST_ANY(1, 2, 7), TEST_ANY(1, 1, 3), TEST_ANY(1, 5, 8),
                               TEST_ANY(1, 4, 19), TEST_ANY(1, 3, 16, 36, 101, 600)};
    if (extent[CD_C] < 16 && test_draw(2))
        extent[CD_W] = 700;
    if (extent[CD_C] > 100)
        extent[CD_D] = 1;
    for (int axis = 0; axis < CD_AXES; axis++) {
        domain->begin[axis] = TEST_ANY(0, 0, 0, 5);
        domain->end[axis] = domain->begin[axis] + extent[axis];
        made->map.extent[axis] = domain->end[axis];
    }
}

static void draw_divisors(int64_t divisor[CD_AXES], bool may_divide) {
    int64_t kind = test_draw(6);
    for (int axis = 0; axis < CD_AXES; axis++)
        divisor[axis] = kind < 2 || (kind == 2 && axis == CD_C) || (kind == 3 && axis != CD_C) ||
                        (kind > 3 && test_draw(2));
    if (may_divide && test_draw(10) == 0)
        divisor[CD_C] = 3;
}

static void draw_operand(problem *made, int slot, cd_type type) {
    cd_box box, whole;
    bool margins = test_draw(4) == 0;
    for (int axis = 0; axis < CD_AXES; axis++) {
        int64_t divisor = made->map.divisor[slot][axis];
        box.begin[axis] = whole.begin[axis] = divisor ? made->call.domain.begin[axis] / divisor : 0;
        box.end[axis] = divisor ? cd_ceil_divide(made->call.domain.end[axis], divisor) : 1;
        whole.end[axis] = box.end[axis] + (margins && test_draw(3) == 0);
    }
    made->whole[slot] = test_random_view(type, &whole);
    made->call.operand[slot] = cd_view_part(&made->whole[slot], &box);
}

// Only operations that are exactly rounded, so the results of both back ends are the same.
static void draw_code(cd_map *map) {
    map->length = map->inputs + 1 + (int)test_draw(14);
    for (int i = 0; i < map->length; i++) {
        cd_instruction *code = &map->code[i];
        *code = (cd_instruction){.op = CD_OP_LOAD, .a = (uint8_t)i, .constant = 3};
        if (i < map->inputs)
            continue;
        code->op = test_draw(5) == 0
                       ? TEST_ANY(CD_OP_CONSTANT, CD_OP_SCALAR, CD_OP_POSITION, CD_OP_RANDOM)
                       : TEST_ANY(CD_OP_ADD, CD_OP_ADD, CD_OP_SUBTRACT, CD_OP_MULTIPLY, CD_OP_MAX,
                                  CD_OP_MIN, CD_OP_NEGATE, CD_OP_ABS, CD_OP_RELU, CD_OP_LESS,
                                  CD_OP_EQUAL, CD_OP_GATE, CD_OP_SELECT);
        code->a = (uint8_t)test_draw(code->op == CD_OP_SCALAR     ? CD_SCALARS
                                     : code->op == CD_OP_POSITION ? CD_AXES
                                                                  : i);
        code->b = (uint8_t)(i - 1 - test_draw(cd_min(i, 3)));
        code->c = (uint8_t)test_draw(i);
    }
}

static void draw_problem(problem *made) {
    *made = (problem){.kernel = {.kind = CD_KERNEL_MAP, .map = &made->map}};
    made->call.kernel = &made->kernel;
    made->call.scalars = &scalars;
    cd_map *map = &made->map;
    map->inputs = 1 + (int)test_draw(4);
    map->outputs = 1 + (int)test_draw(3);
    map->wide = test_draw(6) == 0;
    draw_domain(made);
    draw_code(map);
    int64_t result_divisor[CD_AXES] = {1, 1, 1, 1, 1};
    bool reduces = test_draw(2);
    if (reduces)
        draw_divisors(result_divisor, true);
    for (int slot = 0; slot < map->inputs + map->outputs; slot++) {
        int k = slot - map->inputs;
        if (k < 0) {
            draw_divisors(map->divisor[slot], true);
        } else {
            memcpy(map->divisor[slot], result_divisor, sizeof result_divisor);
            map->result[k] = (uint8_t)(k == 0 ? map->length - 1 : test_draw(map->length));
            map->reduction[k] = reduces ? TEST_ANY(CD_REDUCE_SUM, CD_REDUCE_SQUARES, CD_REDUCE_MAX)
                                        : CD_REDUCE_NONE;
        }
        draw_operand(made, slot,
                     k >= 0 && reduces ? CD_F64
                                       : TEST_ANY(CD_F32, CD_F32, CD_F32, CD_BF16, CD_F64));
    }
}

static size_t bytes_of(const cd_view *view) {
    return (size_t)(cd_box_volume(&view->box) * cd_type_bytes(view->type));
}

// Makes some outputs the same memory as inputs of their shape.
static void overlay_outputs(problem *made, int owner[CD_OPERANDS]) {
    const cd_map *map = &made->map;
    for (int slot = 0; slot < map->inputs + map->outputs; slot++) {
        int input = slot - map->inputs;
        owner[slot] = slot;
        if (input >= 0 && input < map->inputs && map->reduction[0] == CD_REDUCE_NONE &&
            memcmp(map->divisor[input], map->divisor[slot], sizeof *map->divisor) == 0) {
            made->call.operand[slot] = made->call.operand[input];
            owner[slot] = input;
        }
    }
}

static void check_problem(problem *made, cd_device *device, int number) {
    int owner[CD_OPERANDS], operands = made->map.inputs + made->map.outputs;
    overlay_outputs(made, owner);
    void *wanted[CD_OPERANDS] = {0};
    cd_call reference = made->call;
    for (int slot = 0; slot < operands; slot++) {
        wanted[slot] = malloc(bytes_of(&made->whole[slot]));
        assert_non_null(wanted[slot]);
        memcpy(wanted[slot], made->whole[slot].data, bytes_of(&made->whole[slot]));
        reference.operand[slot].data = wanted[owner[slot]];
    }
    cd_reference_map(&reference);
    assert_ok(device->run(device, CD_QUEUE_COMPUTE, &made->call));
    double tolerance = made->map.reduction[0] == CD_REDUCE_NONE ? 0 : 1e-10;
    for (int slot = 0; slot < operands; slot++) {
        const cd_view *whole = &made->whole[slot];
        for (int64_t i = cd_box_volume(&whole->box); i-- > 0;) {
            double got = cd_number_load(whole->data, whole->type, i);
            double expected = cd_number_load(wanted[slot], whole->type, i);
            if (got != expected && !(fabs(got - expected) <= tolerance * (1 + fabs(expected))))
                fail_msg("map %d, operand %d, %s: %.17g is not %.17g", number, slot,
                         device->description, got, expected);
        }
        free(wanted[slot]);
        free(whole->data);
    }
}

static void random_maps_agree(void **state) {
    (void)state;
    for (int i = 0; i < TEST_DRAWS(1500); i++) {
        problem made;
        draw_problem(&made);
        cd_device *device = test_open_any_cpu((int)TEST_ANY(1, 2, 5));
        check_problem(&made, device, i);
        device->close(device);
    }
}

enum { SAMPLES = 1 << 15 };

// Every exponent and sign, with infinities, NaNs and subnormal numbers, then the usual range.
static void sample_floats(float x[SAMPLES]) {
    for (uint32_t i = 0; i < SAMPLES; i++) {
        uint32_t bits = i << 18 | (i % 4 ? (uint32_t)test_draw(1 << 18) : 0);
        memcpy(&x[i], &bits, sizeof bits);
        if (i >= SAMPLES / 2)
            x[i] = (float)(test_draw(1 << 24) - (1 << 23)) * 0x1p-20F;
    }
}

static void functions_are_within_a_few_roundings(void **state) {
    (void)state;
    static const cd_op ops[] = {CD_OP_EXP, CD_OP_LOG, CD_OP_SQRT, CD_OP_TANH, CD_OP_ERF};
    static float x[SAMPLES], y[SAMPLES];
    sample_floats(x);
    for (int i = 0; i < 10 * CD_COUNT(ops); i++) {
        cd_op op = ops[i % CD_COUNT(ops)];
        cd_map map = {.length = 2, .inputs = 1, .outputs = 1, .result = {1}};
        map.code[1].op = op;
        map.divisor[0][CD_C] = map.divisor[1][CD_C] = 1;
        cd_call call = {.kernel = &(cd_kernel){.kind = CD_KERNEL_MAP, .map = &map},
                        .domain = cd_box_whole((int64_t[]){1, 1, 1, 1, SAMPLES})};
        call.operand[0] = cd_view_packed(x, CD_F32, &call.domain);
        call.operand[1] = cd_view_packed(y, CD_F32, &call.domain);
        cd_device *device = test_open_any_cpu(1);
        assert_ok(device->run(device, CD_QUEUE_COMPUTE, &call));
        for (int j = 0; j < SAMPLES; j++) {
            float wanted = (float)cd_op_double(op, x[j], 0, 0);
            if (y[j] != wanted && !(isnan(y[j]) && isnan(wanted)) &&
                !(isfinite(wanted) && fabsf(y[j] - wanted) <= 4e-7F * fabsf(wanted) + 3e-45F))
                fail_msg("operation %d of %a, %s: %a is not %a", op, x[j], device->description,
                         y[j], wanted);
        }
        device->close(device);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_maps_agree),
        cmocka_unit_test(functions_are_within_a_few_roundings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
