#include "tests/kernels/cases.h"

#define LOAD(input)                                                                                \
    { CD_OP_LOAD, input, 0, 0, 0 }
#define NUMBER(value)                                                                              \
    { CD_OP_CONSTANT, 0, 0, 0, value }
#define OP(op, a, b)                                                                               \
    { op, a, b, 0, 0 }

typedef struct {
    const char *name;
    int length, inputs, outputs;
    uint8_t result[CD_MAP_OUTPUTS];
    cd_instruction code[16];
    bool in_place; // output i is input i
} program;

static const program programs[] = {
    {"scale, shift, relu",
     6,
     3,
     1,
     {5},
     .code = {LOAD(0), LOAD(1), LOAD(2), OP(CD_OP_MULTIPLY, 0, 1), OP(CD_OP_ADD, 3, 2),
              OP(CD_OP_RELU, 4, 0)}},
    {"dropout",
     5,
     1,
     2,
     {4, 1},
     .code = {LOAD(0),
              {CD_OP_RANDOM, 0, 0, 0, 7},
              NUMBER(0.25),
              OP(CD_OP_LESS, 2, 1),
              OP(CD_OP_GATE, 0, 3)}},
    {"positions",
     5,
     0,
     4,
     {0, 1, 2, 4},
     .code = {OP(CD_OP_POSITION, CD_C, 0), OP(CD_OP_POSITION, CD_W, 0), OP(CD_OP_POSITION, CD_N, 0),
              OP(CD_OP_POSITION, CD_H, 0), OP(CD_OP_NEGATE, 3, 0)}},
    {"momentum in place",
     9,
     3,
     2,
     {8, 5},
     {LOAD(0), LOAD(1), LOAD(2), NUMBER(0.9), OP(CD_OP_MULTIPLY, 1, 3), OP(CD_OP_ADD, 4, 2),
      OP(CD_OP_SCALAR, CD_SCALAR_RATE, 0), OP(CD_OP_MULTIPLY, 5, 6), OP(CD_OP_SUBTRACT, 0, 7)},
     true},
    {"swap in place", 2, 2, 2, {1, 0}, {LOAD(0), LOAD(1)}, true},
    {"constant", 1, 0, 1, {0}, .code = {NUMBER(0.1)}},
};

static cd_map map_of(const program *source) {
    cd_map map = {.length = source->length, .inputs = source->inputs, .outputs = source->outputs};
    memcpy(map.code, source->code, sizeof source->code);
    memcpy(map.result, source->result, sizeof map.result);
    return map;
}

// As many instructions and operands as a map may have, all continuous and bounded.
static cd_map draw_longest(test_dice *dice) {
    cd_map map = {.length = CD_MAP_LENGTH, .outputs = CD_MAP_OUTPUTS};
    map.inputs = CD_OPERANDS - CD_MAP_OUTPUTS;
    for (int i = 0; i < map.length; i++) {
        int64_t op = TEST_PICK(dice, CD_OP_ADD, CD_OP_SUBTRACT, CD_OP_MAX, CD_OP_MIN, CD_OP_ABS);
        map.code[i] = (cd_instruction)LOAD((uint8_t)i);
        if (i >= map.inputs)
            map.code[i] = (cd_instruction)OP((uint8_t)(i % 4 == 0 ? CD_OP_TANH : op),
                                             (uint8_t)(i - 1), (uint8_t)test_roll(dice, 0, i - 1));
    }
    for (int i = 0; i < map.outputs; i++)
        map.result[i] = (uint8_t)(map.length - 1 - 9 * i);
    return map;
}

// Every tenth is large enough for the paths that threads and whole GPUs take.
static cd_box draw_domain(test_dice *dice, int number) {
    static const int64_t large[][CD_AXES] = {
        {2, 1, 24, 23, 64}, {3, 5, 40, 41, 3}, {1, 1, 270, 256, 1}, {1, 1, 1, 3, 24000}};
    if (number % 10 == 9)
        return test_draw_box(dice, large[number / 10 % CD_COUNT(large)]);
    int64_t extent[CD_AXES];
    for (int axis = 0; axis < CD_C; axis++)
        extent[axis] = TEST_PICK(dice, 1, 1, 2, 3, axis == CD_W ? 19 : 4);
    extent[CD_C] = TEST_PICK(dice, 1, 2, 3, 8, 16, 21, 36, 64);
    return test_draw_box(dice, extent);
}

// The ways in which layers broadcast and reduce, and any other.
static void draw_divisors(test_dice *dice, int64_t divisor[CD_AXES]) {
    static const int64_t usual[][CD_AXES] = {
        {1, 1, 1, 1, 1}, {0, 0, 0, 0, 1}, {0, 0, 0, 0, 1}, {1, 0, 0, 0, 1},
        {1, 1, 1, 1, 0}, {0, 0, 0, 0, 0}, {1, 0, 0, 0, 4}, {1, 1, 1, 1, 3},
    };
    int64_t kind = test_roll(dice, 0, CD_COUNT(usual));
    for (int axis = 0; axis < CD_AXES; axis++)
        divisor[axis] = kind < CD_COUNT(usual) ? usual[kind][axis] : test_roll(dice, 0, 1);
}

static test_operand operand_for(test_dice *dice, const cd_box *domain,
                                const int64_t divisor[CD_AXES], bool plain) {
    test_operand operand = {.type = test_draw_type(dice), .box = *domain};
    operand.strided = !plain && test_roll(dice, 0, 2) == 0;
    operand.misaligned = !plain && test_roll(dice, 0, 5) == 0;
    for (int axis = 0; axis < CD_AXES; axis++) {
        int64_t by = divisor[axis];
        operand.box.begin[axis] = by ? domain->begin[axis] / by : 0;
        operand.box.end[axis] = by ? cd_ceil_divide(domain->end[axis], by) : 1;
    }
    return operand;
}

// The first input is as large as the domain, and the outputs are too unless they are reduced.
static test_trial trial_of(const char *name, int number, cd_map *map, test_values values) {
    test_dice dice = test_dice_for(name, number);
    test_trial trial = {.name = name,
                        .number = number,
                        .kernel = {.kind = CD_KERNEL_MAP, .map = map},
                        .domain = draw_domain(&dice, number),
                        .scale = 1};
    bool plain = test_roll(&dice, 0, 1), reduces = map->reduction[0] != CD_REDUCE_NONE;
    map->wide = cd_box_volume(&trial.domain) < 2000 && test_roll(&dice, 0, 3) == 0;
    trial.tolerance = map->wide ? 1e-12 : 2e-6;
    for (int axis = 0; axis < CD_AXES; axis++)
        map->extent[axis] = axis == CD_N ? 1 : trial.domain.end[axis] + test_roll(&dice, 0, 1);
    for (int i = 0; i < map->inputs + map->outputs; i++) {
        bool output = i >= map->inputs;
        for (int axis = 0; axis < CD_AXES; axis++)
            map->divisor[i][axis] = i > map->inputs ? map->divisor[map->inputs][axis] : 1;
        if (output ? reduces && i == map->inputs : i > 0 && test_roll(&dice, 0, 2) > 0)
            draw_divisors(&dice, map->divisor[i]);
        trial.operand[i] = operand_for(&dice, &trial.domain, map->divisor[i], plain);
        trial.operand[i].values = output ? TEST_OUTPUT : values;
    }
    return trial;
}

void test_map_operations(void **state) {
    const test_back_end *back_end = *state;
    for (int op = CD_OP_NEGATE; op < CD_OPS; op++)
        for (int values = 0; values < 4; values++) {
            cd_map map = {.length = 4, .inputs = 3, .outputs = 1, .result = {3}};
            for (int i = 0; i < map.inputs; i++)
                map.code[i] = (cd_instruction)LOAD((uint8_t)i);
            map.code[3] = (cd_instruction){(uint8_t)op, 0, 1, 2, 0};
            test_trial trial = trial_of("operation (number / 10)", 10 * op + values, &map,
                                        values == 0   ? TEST_POSITIVE
                                        : values == 1 ? TEST_UNIFORM
                                                      : TEST_SPECIAL);
            test_try(back_end->device, &trial);
        }
}

void test_map_programs(void **state) {
    const test_back_end *back_end = *state;
    for (int number = 0; number < back_end->draws; number++) {
        test_dice dice = test_dice_for("program", number);
        int which = number % (CD_COUNT(programs) + 1);
        const program *source = which < CD_COUNT(programs) ? &programs[which] : NULL;
        cd_map map = source ? map_of(source) : draw_longest(&dice);
        test_trial trial = trial_of(source ? source->name : "longest", number, &map, TEST_UNIFORM);
        if (!source)
            trial.scale = CD_MAP_LENGTH; // each instruction may round
        for (int i = 0; source && source->in_place && i < map.outputs; i++) {
            memcpy(map.divisor[i], map.divisor[0], sizeof map.divisor[0]);
            trial.operand[i].box = trial.domain;
            trial.operand[map.inputs + i].same_as = 1 + i;
        }
        test_try(back_end->device, &trial);
    }
}

void test_map_reductions(void **state) {
    static const program product = {
        "reduction",
        4,
        2,
        4,
        {0, 2, 3, 2},
        .code = {LOAD(0), LOAD(1), OP(CD_OP_MULTIPLY, 0, 1), OP(CD_OP_NEGATE, 0, 0)}};
    const test_back_end *back_end = *state;
    for (int number = 0; number < 2 * back_end->draws; number++) {
        test_dice dice = test_dice_for("reductions", number);
        cd_map map = map_of(&product);
        map.outputs = (int)test_roll(&dice, 1, CD_MAP_OUTPUTS);
        for (int i = 0; i < map.outputs; i++)
            map.reduction[i] = (cd_reduction)test_roll(&dice, CD_REDUCE_SUM, CD_REDUCE_MAX);
        // Positive terms make the error of a sum comparable with the sum.
        test_trial trial =
            trial_of(product.name, number, &map, number % 7 == 0 ? TEST_SPECIAL : TEST_POSITIVE);
        trial.workspace_bytes = back_end->machine.reduce_workspace_bytes;
        if (number % 23 == 1) // as on a rank whose share is empty
            trial.domain.end[CD_N] = trial.domain.begin[CD_N];
        test_try(back_end->device, &trial);
    }
}
