#include <math.h>

#include "tests/kernels/cases.h"

static test_operand draw_operand(test_dice *dice, const cd_box *box, test_values values) {
    test_operand operand = {.box = *box, .type = test_draw_type(dice), .values = values};
    operand.strided = test_roll(dice, 0, 2) == 0;
    operand.misaligned = test_roll(dice, 0, 5) == 0;
    return operand;
}

static cd_box draw_pixels(test_dice *dice) {
    int64_t extent[CD_AXES] = {1, 1, 1, 1, TEST_PICK(dice, 1, 3, 5, 16, 32, 35)};
    extent[CD_N] = test_roll(dice, 1, 2);
    for (int axis = (int)test_roll(dice, CD_D, CD_W); axis < CD_C; axis++)
        extent[axis] = test_roll(dice, 1, axis == CD_D ? 3 : 7);
    return test_draw_box(dice, extent);
}

// As at the edge of a tensor, part of what the windows reach is absent. Now and then all of it is.
static void clip(test_dice *dice, cd_box *box) {
    for (int axis = CD_D; axis < CD_C; axis++) {
        box->begin[axis] = cd_max(box->begin[axis], 0);
        if (cd_box_extent(box, axis) > 2) {
            box->begin[axis] += TEST_PICK(dice, 0, 0, 1);
            box->end[axis] -= TEST_PICK(dice, 0, 0, 1);
        }
    }
    if (test_roll(dice, 0, 29) == 0)
        box->end[CD_W] = box->begin[CD_W];
}

static void try_gather(const test_back_end *back_end, test_trial *trial, test_dice *dice,
                       cd_box *from, const cd_box *to, test_values values) {
    clip(dice, from);
    trial->operand[0] = draw_operand(dice, from, values);
    int output =
        trial->kernel.kind == CD_KERNEL_MAX_POOL && trial->kernel.max_pool.backward ? 2 : 1;
    trial->operand[output] = draw_operand(dice, to, TEST_OUTPUT);
    if (output == 2)
        trial->operand[1].box = *from;
    if (!cd_box_empty(to))
        test_try(back_end->device, trial);
}

void test_max_pool(void **state) {
    const test_back_end *back_end = *state;
    for (int number = 0; number < 2 * back_end->draws; number++) {
        test_dice dice = test_dice_for("max pool", number);
        test_trial trial = {
            .name = "max pool", .number = number, .kernel.kind = CD_KERNEL_MAX_POOL};
        cd_window *window = &trial.kernel.max_pool.window;
        cd_box y = draw_pixels(&dice), x = y;
        bool halves = number % 3 == 0;
        int taps = 1;
        for (int i = 0; i < CD_SPATIAL; i++) {
            window->size[i] = halves ? 1 + (i > 0) : test_roll(&dice, 1, 3);
            window->stride[i] = halves ? window->size[i] : test_roll(&dice, 1, 3);
            window->dilation[i] = halves ? 1 : TEST_PICK(&dice, 1, 1, 1, 2);
            window->pad[i] = halves ? 0 : test_roll(&dice, 0, window->size[i] / 2);
            x.begin[CD_D + i] = y.begin[CD_D + i] * window->stride[i] - window->pad[i];
            x.end[CD_D + i] = (y.end[CD_D + i] - 1) * window->stride[i] - window->pad[i] +
                              (window->size[i] - 1) * window->dilation[i] + 1;
            taps *= (int)window->size[i];
        }
        if (number % 2 == 0) {
            if (test_roll(&dice, 0, 3) > 0)
                trial.operand[2] = (test_operand){.box = y, .strided = number % 8 == 0};
            try_gather(back_end, &trial, &dice, &x, &y,
                       number % 10 == 4 ? TEST_SPECIAL : TEST_UNIFORM);
            continue;
        }
        trial.kernel.max_pool.backward = true;
        trial.operand[1] = (test_operand){.values = TEST_INTEGERS, .count = taps};
        trial.tolerance = 1e-6;
        trial.scale = 1;
        clip(&dice, &x);
        try_gather(back_end, &trial, &dice, &y, &x, TEST_UNIFORM);
    }
}

static cd_resample_axis draw_axis(test_dice *dice, int64_t outputs) {
    int64_t factor = test_roll(dice, 1, 3), inputs = cd_ceil_divide(outputs, factor);
    int64_t pad = test_roll(dice, 0, 1), pooled = outputs * factor;
    const cd_resample_axis kinds[] = {
        {CD_RESAMPLE_NEAREST, outputs, outputs, 1, 0, .divisor = 1},            // kept
        {CD_RESAMPLE_NEAREST, inputs, outputs, inputs, 0, .divisor = outputs},  // enlarged
        {CD_RESAMPLE_NEAREST, outputs, outputs, -1, outputs - 1, .divisor = 1}, // flipped
        {CD_RESAMPLE_NEAREST, inputs, outputs, 1, -2, .divisor = 1},            // edge repeated
        {CD_RESAMPLE_LINEAR, inputs, outputs, 2 * inputs, inputs - outputs, .divisor = 2 * outputs},
        {CD_RESAMPLE_LINEAR, inputs, outputs, inputs - 1, 0, .divisor = cd_max(outputs - 1, 1)},
        {CD_RESAMPLE_AVERAGE, pooled, outputs, factor, -pad, 1, 3, 0, pooled},
        {CD_RESAMPLE_AVERAGE, pooled, outputs, factor, -pad, 1, 2, -pad, pooled + pad},
    };
    return kinds[test_roll(dice, 0, CD_COUNT(kinds) - 1)];
}

void test_resample(void **state) {
    const test_back_end *back_end = *state;
    for (int number = 0; number < 2 * back_end->draws; number++) {
        test_dice dice = test_dice_for("resample", number);
        test_trial trial = {.name = "resample", .number = number, .tolerance = 2e-6, .scale = 4};
        trial.kernel = (cd_kernel){.kind = CD_KERNEL_RESAMPLE, .resample.transposed = number % 2};
        cd_box outputs = draw_pixels(&dice), inputs = outputs;
        for (int i = 0; i < CD_SPATIAL; i++) {
            cd_resample_axis *axis = &trial.kernel.resample.axis[i];
            *axis = draw_axis(&dice, outputs.end[CD_D + i] + test_roll(&dice, 0, 1));
            inputs.begin[CD_D + i] = 0;
            inputs.end[CD_D + i] = axis->inputs;
        }
        if (trial.kernel.resample.transposed) {
            clip(&dice, &inputs);
            try_gather(back_end, &trial, &dice, &outputs, &inputs, TEST_UNIFORM);
        } else {
            try_gather(back_end, &trial, &dice, &inputs, &outputs, TEST_UNIFORM);
        }
    }
}

void test_shuffle(void **state) {
    const test_back_end *back_end = *state;
    for (int number = 0; number < back_end->draws; number++) {
        test_dice dice = test_dice_for("shuffle", number);
        test_trial trial = {.name = "shuffle", .number = number, .kernel.kind = CD_KERNEL_SHUFFLE};
        cd_shuffle *shuffle = &trial.kernel.shuffle;
        cd_box deep = draw_pixels(&dice), shallow = deep;
        *shuffle = (cd_shuffle){.to_space = number % 2, .block_major = number / 2 % 2};
        shuffle->channels = shallow.end[CD_C] = deep.end[CD_C] = TEST_PICK(&dice, 1, 3, 8);
        shallow.begin[CD_C] = deep.begin[CD_C] = 0;
        for (int i = 0; i < CD_SPATIAL; i++) {
            shuffle->block[i] = test_roll(&dice, 1, 3);
            shallow.begin[CD_D + i] *= shuffle->block[i];
            shallow.end[CD_D + i] *= shuffle->block[i];
            deep.end[CD_C] *= shuffle->block[i];
        }
        cd_box *from = shuffle->to_space ? &deep : &shallow;
        cd_box *to = shuffle->to_space ? &shallow : &deep;
        // A rank's share of the result need not be whole blocks.
        for (int axis = CD_D; axis < CD_AXES; axis++)
            to->begin[axis] += cd_box_extent(to, axis) > 2 ? test_roll(&dice, 0, 1) : 0;
        try_gather(back_end, &trial, &dice, from, to, TEST_UNIFORM);
    }
}

void test_copy_and_fill(void **state) {
    static const double fills[] = {0, -INFINITY, 1.5};
    const test_back_end *back_end = *state;
    for (int number = 0; number < 2 * back_end->draws; number++) {
        test_dice dice = test_dice_for("copy", number);
        cd_box to = draw_pixels(&dice);
        if (number % 21 == 20)
            to.end[CD_W] += 100000 / cd_box_volume(&to) * cd_box_extent(&to, CD_W);
        int64_t extent[CD_AXES];
        for (int axis = 0; axis < CD_AXES; axis++)
            extent[axis] = cd_box_extent(&to, axis);
        cd_box from = test_draw_box(&dice, extent);
        test_trial trial = {.name = "copy", .number = number, .operation = TEST_COPY};
        trial.combine = (cd_combine)test_roll(&dice, CD_COMBINE_REPLACE, CD_COMBINE_MAX);
        trial.value = fills[number % CD_COUNT(fills)];
        test_values values = number % 5 == 0 ? TEST_SPECIAL : TEST_UNIFORM;
        trial.operand[0] = draw_operand(&dice, &to, values);
        trial.operand[0].updated = true;
        trial.operand[1] = draw_operand(&dice, &from, values);
        if (number % 4 == 3) {
            trial.name = "fill";
            trial.operation = TEST_FILL;
        } else if (trial.combine == CD_COMBINE_ADD) {
            trial.tolerance = 1e-7;
            trial.scale = 1;
        }
        test_try(back_end->device, &trial);
    }
}
