#include <math.h>

#include "tests/kernels/cases.h"

// Spatial values left at 0 are 1, but for the padding.
typedef struct {
    const char *name;
    int64_t samples, channels, filters, groups;
    int64_t x[CD_SPATIAL], size[CD_SPATIAL], stride[CD_SPATIAL], dilation[CD_SPATIAL];
    int64_t before[CD_SPATIAL], after[CD_SPATIAL];
    bool no_input; // the pass has nothing to read
} conv_case;

static const conv_case table[] = {
    {"3x3", 2, 16, 32, 1, {1, 13, 17}, {1, 3, 3}, .before = {0, 1, 1}, .after = {0, 1, 1}},
    {"3x3 wide", 1, 64, 64, 1, {1, 12, 13}, {1, 3, 3}, .before = {0, 1, 1}, .after = {0, 1, 1}},
    {"3x3 odd channels",
     3,
     19,
     37,
     1,
     {1, 9, 7},
     {1, 3, 3},
     .before = {0, 1, 0},
     .after = {0, 0, 1}},
    {"3x3 valid", 1, 32, 16, 1, {1, 18, 26}, .size = {1, 3, 3}},
    {"5x5 first layer",
     3,
     1,
     32,
     1,
     {1, 14, 14},
     {1, 5, 5},
     .before = {0, 2, 2},
     .after = {0, 2, 2}},
    {"5x5", 2, 32, 16, 1, {1, 9, 10}, {1, 5, 5}, .before = {0, 2, 2}, .after = {0, 2, 2}},
    {"7x7 stride 2",
     1,
     3,
     16,
     1,
     {1, 23, 30},
     {1, 7, 7},
     {1, 2, 2},
     .before = {0, 3, 3},
     .after = {0, 3, 3}},
    {"one filter", 2, 64, 1, 1, {1, 11, 11}, {1, 3, 3}, .before = {0, 1, 1}, .after = {0, 1, 1}},
    {"21x21 to one",
     1,
     16,
     1,
     1,
     {1, 15, 15},
     {1, 21, 21},
     .before = {0, 10, 10},
     .after = {0, 10, 10}},
    {"3x3x3", 1, 16, 16, 1, {5, 6, 9}, {3, 3, 3}, .before = {1, 1, 1}, .after = {1, 1, 1}},
    {"2x2x2 stride 2", 2, 8, 16, 1, {4, 6, 7}, {2, 2, 2}, .stride = {2, 2, 2}},
    {"1-D", 2, 8, 24, 1, {1, 1, 70}, {1, 1, 9}, {1, 1, 4}, .before = {0, 0, 4}, .after = {0, 0, 4}},
    {"1x1", 2, 40, 24, 1, {1, 7, 9}, .size = {1, 1, 1}},
    {"1x1 stride 2", 2, 16, 32, 1, {1, 8, 9}, {1, 1, 1}, .stride = {1, 2, 2}},
    {"1x1 padded", 1, 8, 8, 1, {1, 4, 5}, {1, 1, 1}, .before = {0, 1, 0}, .after = {0, 0, 2}},
    {"dense", 33, 200, 10, 1, .size = {1, 1, 1}},
    {"dense on an image", 16, 24, 48, 1, {1, 5, 4}, .size = {1, 5, 4}},
    {"dense on one sample", 1, 7, 129, 1, {2, 3, 1}, .size = {2, 3, 1}},
    {"groups", 2, 32, 48, 4, {1, 7, 8}, {1, 3, 3}, .before = {0, 1, 1}, .after = {0, 1, 1}},
    {"1x1 groups", 2, 12, 18, 3, {1, 5, 5}, .size = {1, 1, 1}},
    {"depthwise", 2, 36, 36, 36, {1, 11, 12}, {1, 5, 5}, .before = {0, 2, 2}, .after = {0, 2, 2}},
    {"depthwise doubling", 1, 9, 18, 9, {1, 9, 9}, {1, 3, 3}, {1, 2, 2}, .before = {0, 1, 1}},
    {"dilated",
     1,
     16,
     16,
     1,
     {1, 13, 14},
     {1, 3, 3},
     .dilation = {1, 2, 3},
     .before = {0, 2, 3},
     .after = {0, 2, 3}},
    {"even window", 2, 8, 8, 1, {1, 8, 8}, {1, 4, 2}, .before = {0, 1, 0}, .after = {0, 2, 1}},
    {"stride past the window", 1, 8, 8, 1, {1, 12, 13}, {1, 2, 2}, .stride = {1, 3, 4}},
    {"padding past the window",
     2,
     16,
     16,
     1,
     {1, 4, 5},
     {1, 3, 3},
     .before = {0, 5, 3},
     .after = {0, 4, 7}},
    {"input inside the window",
     1,
     8,
     8,
     1,
     {1, 1, 2},
     {1, 5, 5},
     .before = {0, 3, 2},
     .after = {0, 2, 4}},
    {"between the taps",
     1,
     4,
     4,
     1,
     {1, 1, 1},
     {1, 2, 2},
     .dilation = {1, 3, 3},
     .before = {0, 1, 1},
     .after = {0, 2, 2}},
    {"no input", 2, 8, 16, 1, {1, 3, 4}, {1, 3, 3}, .before = {0, 1, 1}, .no_input = true},
};

// The boxes of a tile somewhere inside a larger layer.
static void place(const conv_case *row, test_dice *dice, test_trial *trial) {
    cd_window *window = &trial->kernel.conv.window;
    cd_box *x = &trial->operand[CD_CONV_X].box, *w = &trial->operand[CD_CONV_W].box;
    cd_box *y = &trial->operand[CD_CONV_Y].box;
    int64_t first_sample = test_roll(dice, 0, 3), first_group = test_roll(dice, 0, 2);
    int64_t channel = first_group * row->channels / row->groups;
    int64_t filter = first_group * row->filters / row->groups;
    int64_t weight_channel = row->groups == 1 ? channel : 0;
    *x = (cd_box){{first_sample, 0, 0, 0, channel},
                  {first_sample + row->samples, 0, 0, 0, channel + row->channels}};
    *y = (cd_box){{first_sample, 0, 0, 0, filter},
                  {first_sample + row->samples, 0, 0, 0, filter + row->filters}};
    *w = (cd_box){{filter, 0, 0, 0, weight_channel},
                  {filter + row->filters, 0, 0, 0, weight_channel + row->channels / row->groups}};
    for (int i = 0; i < CD_SPATIAL; i++) {
        int64_t inputs = cd_max(row->x[i], 1);
        window->size[i] = w->end[CD_D + i] = cd_max(row->size[i], 1);
        window->stride[i] = cd_max(row->stride[i], 1);
        window->dilation[i] = cd_max(row->dilation[i], 1);
        window->pad[i] = test_roll(dice, 0, row->before[i]);
        int64_t span = window->dilation[i] * (window->size[i] - 1) + 1;
        int64_t room = cd_max(inputs + row->before[i] + row->after[i] - span, 0);
        y->begin[CD_D + i] = test_roll(dice, 0, 3);
        y->end[CD_D + i] = y->begin[CD_D + i] + room / window->stride[i] + 1;
        x->begin[CD_D + i] =
            y->begin[CD_D + i] * window->stride[i] - window->pad[i] + row->before[i];
        x->end[CD_D + i] = x->begin[CD_D + i] + inputs;
    }
    cd_box *read = trial->kernel.conv.pass == CD_PASS_DATA ? y : x;
    if (row->no_input)
        read->end[CD_H] = read->begin[CD_H];
}

static void choose_operands(test_dice *dice, test_trial *trial) {
    cd_conv *conv = &trial->kernel.conv;
    test_operand *operand = trial->operand;
    bool half = conv->precision == CD_PRECISION_BF16;
    for (int i = 0; i < CD_CONV_OPERANDS; i++) {
        operand[i].type = half && i != CD_CONV_BIAS ? CD_BF16 : CD_F32;
        operand[i].values = TEST_UNIFORM;
        operand[i].misaligned = test_roll(dice, 0, 19) == 0;
    }
    test_operand *output = &operand[cd_conv_output(conv->pass)];
    output->values = TEST_OUTPUT;
    if (conv->pass == CD_PASS_WEIGHTS || test_roll(dice, 0, 2) == 0)
        output->type = CD_F32;
    const cd_box *y = &operand[CD_CONV_Y].box;
    if (conv->pass == CD_PASS_FORWARD && test_roll(dice, 0, 2) > 0)
        operand[CD_CONV_BIAS].box =
            (cd_box){{0, 0, 0, 0, y->begin[CD_C]}, {1, 1, 1, 1, y->end[CD_C]}};
    conv->relu = conv->pass == CD_PASS_FORWARD && test_roll(dice, 0, 1);
    if (conv->pass == CD_PASS_DATA && test_roll(dice, 0, 1))
        operand[CD_CONV_GATE].box = operand[CD_CONV_X].box;
}

static void try_conv(const test_back_end *back_end, const conv_case *row, cd_pass pass,
                     cd_precision precision, int number) {
    static const double tolerance[] = {
        [CD_PRECISION_FP32] = 3e-5, [CD_PRECISION_TF32] = 4e-3, [CD_PRECISION_BF16] = 1e-2};
    test_dice dice = test_dice_for(row->name, number);
    test_trial trial = {
        .name = row->name,
        .number = number,
        .kernel = {.kind = CD_KERNEL_CONV, .conv = {.pass = pass, .precision = precision}},
        .tolerance = tolerance[precision],
    };
    place(row, &dice, &trial);
    choose_operands(&dice, &trial);
    cd_view view[CD_CONV_OPERANDS];
    for (int i = 0; i < CD_CONV_OPERANDS; i++)
        view[i] = cd_view_packed(NULL, trial.operand[i].type, &trial.operand[i].box);
    cd_conv_shape shape = cd_conv_shape_of(&trial.kernel.conv, view);
    // The typical size of a sum of that many products of uniform numbers.
    double terms =
        cd_conv_flops(&shape) / 2 / (double)cd_box_volume(&view[cd_conv_output(pass)].box);
    trial.scale = fmax(sqrt(terms) / 3, 1);
    if (test_roll(&dice, 0, 3) > 0)
        trial.workspace_bytes = back_end->machine.conv_workspace_bytes(&back_end->machine, &shape);
    test_try(back_end->device, &trial);
}

// A case's number is 10 * pass + precision.
void test_conv_table(void **state) {
    for (int row = 0; row < CD_COUNT(table); row++)
        for (int pass = CD_PASS_FORWARD; pass <= CD_PASS_WEIGHTS; pass++)
            for (int precision = CD_PRECISION_FP32; precision <= CD_PRECISION_BF16; precision++)
                if (precision != CD_PRECISION_TF32 || (row + pass) % 3 == 0)
                    try_conv(*state, &table[row], (cd_pass)pass, (cd_precision)precision,
                             10 * pass + precision);
}

void test_conv_drawn(void **state) {
    const test_back_end *back_end = *state;
    for (int number = 0; number < back_end->draws; number++) {
        test_dice dice = test_dice_for("conv", number);
        conv_case row = {.name = "drawn convolution"};
        row.samples = test_roll(&dice, 1, 3);
        row.groups = TEST_PICK(&dice, 1, 1, 1, 1, 2, 5);
        row.channels = row.groups * TEST_PICK(&dice, 1, 2, 3, 8, 16, 17);
        row.filters = row.groups * TEST_PICK(&dice, 1, 2, 5, 8, 16, 33);
        int dims = (int)test_roll(&dice, 1, CD_SPATIAL);
        for (int i = CD_SPATIAL - dims; i < CD_SPATIAL; i++) {
            row.x[i] = test_roll(&dice, 1, dims == 1 ? 40 : dims == 2 ? 10 : 4);
            row.size[i] = dims == 3 ? test_roll(&dice, 1, 3) : TEST_PICK(&dice, 1, 2, 3, 3, 3, 5);
            row.stride[i] = TEST_PICK(&dice, 1, 1, 1, 2, 3);
            row.dilation[i] = TEST_PICK(&dice, 1, 1, 1, 2);
            row.before[i] = TEST_PICK(&dice, 0, 0, 1, 1, 2, 4);
            row.after[i] = TEST_PICK(&dice, 0, 0, 1, 1, 2, 4);
        }
        cd_pass pass = (cd_pass)test_roll(&dice, CD_PASS_FORWARD, CD_PASS_WEIGHTS);
        try_conv(back_end, &row, pass, (cd_precision)test_roll(&dice, 0, CD_PRECISION_BF16),
                 number);
    }
}
