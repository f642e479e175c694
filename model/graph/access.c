#include "model/graph/access.h"

#include "model/graph/node.h"

static const int64_t *extent_of(const cd_primitive *primitive, const cd_tensor *tensors, int i) {
    return tensors[primitive->operands[i].tensor].shape.extent;
}

// The space of a primitive with one point for each element, and one channel axis.
static void set_space(cd_primitive *primitive, const int64_t extent[CD_AXES]) {
    for (int axis = 0; axis < CD_AXES; axis++) {
        primitive->space[axis] = extent[axis];
        primitive->digits[axis] = 1U << axis;
    }
    primitive->digits[CD_CUT_FILTER] = CD_DIGITS_CHANNELS;
    primitive->space[CD_CUT_CHANNEL] = 1;
    primitive->digits[CD_CUT_CHANNEL] = 0;
}

static void set_identity(cd_operand *operand) {
    for (int axis = 0; axis < CD_AXES; axis++)
        operand->rule[axis] = cd_rule_units((cd_cut)axis, 1);
}

static void find_summed(cd_primitive *primitive) {
    primitive->summed = 0;
    for (int cut = 0; cut < CD_CUTS; cut++)
        primitive->summed |= primitive->digits[cut];
    for (int axis = 0; axis < CD_AXES; axis++) {
        const cd_rule *rule = &primitive->operands[primitive->output].rule[axis];
        if (rule->scale != 0)
            primitive->summed &= ~primitive->digits[rule->cut];
    }
}

// From outputs to the inputs under their windows. The last output takes in what no window reaches,
// so that all outputs read a whole tensor.
static cd_rule window_rule(const cd_window *window, int i) {
    return (cd_rule){.cut = (cd_cut)(CD_CUT_DEPTH + i),
                     .ends = CD_ENDS_REACH,
                     .scale = window->stride[i],
                     .low = -window->pad[i],
                     .high = window->dilation[i] * (window->size[i] - 1) - window->pad[i],
                     .divisor = 1};
}

// From inputs to the outputs whose windows hold them. A window shorter than its stride counts as
// one stride long, so that the first of them never starts after the first input.
static cd_rule window_rule_back(const cd_window *window, int i) {
    cd_rule rule = window_rule(window, i);
    rule.high = cd_max(rule.high, rule.low + rule.scale - 1);
    return cd_rule_invert(&rule);
}

cd_digits cd_access_summed_channels(cd_pass pass, bool swapped) {
    return 1U << ((pass == CD_PASS_FORWARD) != swapped ? CD_CUT_CHANNEL : CD_CUT_FILTER);
}

void cd_access_conv(cd_primitive *primitive, const cd_tensor *tensors, bool swapped) {
    const cd_conv *conv = &primitive->kernel.conv;
    cd_operand *x = &primitive->operands[CD_CONV_X], *y = &primitive->operands[CD_CONV_Y];
    cd_operand *w = &primitive->operands[CD_CONV_W];
    const int64_t *weights = extent_of(primitive, tensors, CD_CONV_W);
    bool over_x = conv->pass == CD_PASS_DATA;
    set_space(primitive, extent_of(primitive, tensors, over_x ? CD_CONV_X : CD_CONV_Y));
    set_identity(x);
    set_identity(y);
    for (int i = 0; i < CD_SPATIAL; i++)
        if (over_x)
            y->rule[CD_D + i] = window_rule_back(&conv->window, i);
        else
            x->rule[CD_D + i] = window_rule(&conv->window, i);

    int64_t groups = extent_of(primitive, tensors, CD_CONV_X)[CD_C] / weights[CD_C];
    if (groups > 1) {
        primitive->space[CD_CUT_FILTER] = groups;
        x->rule[CD_C] = cd_rule_units(CD_CUT_FILTER, weights[CD_C]);
        y->rule[CD_C] = cd_rule_units(CD_CUT_FILTER, weights[CD_N] / groups);
    } else {
        cd_cut filter = swapped ? CD_CUT_CHANNEL : CD_CUT_FILTER;
        cd_cut channel = swapped ? CD_CUT_FILTER : CD_CUT_CHANNEL;
        primitive->space[filter] = weights[CD_N];
        primitive->space[channel] = weights[CD_C];
        primitive->digits[filter] = 1U << filter;
        primitive->digits[channel] = 1U << channel;
        x->rule[CD_C] = w->rule[CD_C] = cd_rule_units(channel, 1);
        y->rule[CD_C] = cd_rule_units(filter, 1);
    }
    w->rule[CD_N] = primitive->operands[CD_CONV_BIAS].rule[CD_C] = y->rule[CD_C];
    memcpy(primitive->operands[CD_CONV_GATE].rule, x->rule, sizeof x->rule);
    find_summed(primitive);
}

// Weights have no samples or pixels, so the ranks of those digits share the filters among them.
static void set_weight_space(cd_primitive *primitive, const cd_shape *domain, bool swapped) {
    cd_cut filter = swapped ? CD_CUT_CHANNEL : CD_CUT_FILTER;
    cd_cut channel = swapped ? CD_CUT_FILTER : CD_CUT_CHANNEL;
    for (int cut = 0; cut < CD_CUTS; cut++)
        primitive->space[cut] = 1;
    primitive->space[filter] = domain->extent[CD_N];
    primitive->space[channel] = domain->extent[CD_C];
    primitive->digits[channel] = domain->extent[CD_C] > 1 ? 1U << channel : 0;
    primitive->digits[filter] = CD_DIGITS_ALL & ~primitive->digits[channel];
    primitive->map.rule[CD_N] = cd_rule_units(filter, 1);
    primitive->map.rule[CD_C] = cd_rule_units(channel, 1);
}

// A sum over runs of channels is cut between runs only.
static void set_activation_space(cd_primitive *primitive, const cd_shape *domain,
                                 const cd_tensor *output) {
    int64_t runs =
        output->shape.extent[CD_C] > 1 ? output->shape.extent[CD_C] : domain->extent[CD_C];
    set_space(primitive, domain->extent);
    set_identity(&primitive->map);
    primitive->space[CD_CUT_FILTER] = runs;
    primitive->map.rule[CD_C] = cd_rule_units(CD_CUT_FILTER, domain->extent[CD_C] / runs);
    // Where there is nothing to divide, each rank computes the value rather than be sent it.
    if (output->role == CD_TENSOR_VALUE && output->reduction == CD_REDUCE_NONE)
        for (int cut = primitive->batched; cut < CD_CUTS; cut++)
            if (primitive->space[cut] == 1)
                primitive->digits[cut] = 0;
}

void cd_access_map(cd_primitive *primitive, const cd_tensor *tensors, cd_map *map,
                   const cd_shape *domain, bool swapped) {
    if (domain->form == CD_FORM_WEIGHT)
        set_weight_space(primitive, domain, swapped);
    else
        set_activation_space(primitive, domain,
                             &tensors[primitive->operands[primitive->output].tensor]);
    memcpy(map->extent, domain->extent, sizeof map->extent);
    for (int i = 0; i < primitive->operand_count; i++) {
        const cd_shape *shape = &tensors[primitive->operands[i].tensor].shape;
        for (int axis = 0; axis < CD_AXES; axis++) {
            int64_t divisor = domain->extent[axis] / shape->extent[axis];
            if ((shape->extent[axis] == 1 && divisor > 1) ||
                (shape->form != domain->form && (axis == CD_N || domain->form == CD_FORM_WEIGHT)))
                continue;
            cd_rule rule = primitive->map.rule[axis];
            rule.divisor = divisor;
            primitive->operands[i].rule[axis] =
                rule.scale == divisor ? cd_rule_units(rule.cut, 1) : rule;
            map->divisor[i][axis] = divisor;
        }
    }
    find_summed(primitive);
}

static cd_rule resample_rule(const cd_resample *resample, int i) {
    const cd_resample_axis *axis = &resample->axis[i];
    bool average = axis->mode == CD_RESAMPLE_AVERAGE;
    int64_t reach = average ? axis->size - 1 : axis->mode == CD_RESAMPLE_LINEAR ? axis->divisor : 0;
    cd_rule rule = {.cut = (cd_cut)(CD_CUT_DEPTH + i),
                    .ends = average ? CD_ENDS_CLIP : CD_ENDS_CLAMP,
                    .scale = axis->scale,
                    .low = axis->offset,
                    .high = axis->offset + reach,
                    .divisor = axis->divisor};
    return resample->transposed ? cd_rule_invert(&rule) : rule;
}

static void set_shuffle_rules(const cd_shuffle *shuffle, cd_operand *from) {
    int64_t pixels = 1;
    for (int axis = CD_D; axis < CD_AXES; axis++) {
        int64_t unit = axis == CD_C ? pixels : shuffle->block[axis - CD_D];
        pixels *= unit;
        cd_rule coarse_to_fine = cd_rule_units((cd_cut)axis, unit);
        bool output_is_coarse = shuffle->to_space == (axis == CD_C);
        from->rule[axis] = output_is_coarse ? coarse_to_fine : cd_rule_invert(&coarse_to_fine);
    }
    if (shuffle->block_major)
        from->rule[CD_C] = (cd_rule){0};
}

void cd_access_gather(cd_primitive *primitive, const cd_tensor *tensors, const cd_placed *parts) {
    const cd_kernel *kernel = &primitive->kernel;
    set_space(primitive, extent_of(primitive, tensors, primitive->output));
    for (int k = 0; k < primitive->operand_count; k++) {
        cd_operand *operand = &primitive->operands[k];
        set_identity(operand);
        if (k >= primitive->output)
            continue;
        if (kernel->kind == CD_KERNEL_SHUFFLE)
            set_shuffle_rules(&kernel->shuffle, operand);
        for (int axis = 0; kernel->kind == CD_KERNEL_PASTE && axis < CD_AXES; axis++)
            operand->rule[axis].low = operand->rule[axis].high = -parts[k].shift[axis];
        for (int i = 0; kernel->kind == CD_KERNEL_RESAMPLE && i < CD_SPATIAL; i++)
            operand->rule[CD_D + i] = resample_rule(&kernel->resample, i);
        for (int i = 0; kernel->kind == CD_KERNEL_MAX_POOL && i < CD_SPATIAL; i++)
            operand->rule[CD_D + i] = kernel->max_pool.backward
                                          ? window_rule_back(&kernel->max_pool.window, i)
                                          : window_rule(&kernel->max_pool.window, i);
    }
    find_summed(primitive);
}
