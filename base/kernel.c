#include "base/kernel.h"

int cd_kernel_operands(const cd_kernel *kernel) {
    switch (kernel->kind) {
    case CD_KERNEL_CONV:
        return CD_CONV_OPERANDS;
    case CD_KERNEL_MAP:
        return kernel->map->inputs + kernel->map->outputs;
    case CD_KERNEL_MAX_POOL:
        return 3;
    default:
        return 2;
    }
}

bool cd_kernel_writes(const cd_kernel *kernel, int slot) {
    switch (kernel->kind) {
    case CD_KERNEL_CONV:
        return slot == cd_conv_output(kernel->conv.pass);
    case CD_KERNEL_MAP:
        return slot >= kernel->map->inputs;
    case CD_KERNEL_MAX_POOL:
        return slot >= (kernel->max_pool.backward ? 2 : 1);
    default:
        return slot == 1;
    }
}

cd_conv_shape cd_conv_shape_of(const cd_conv *conv, const cd_view operand[CD_CONV_OPERANDS]) {
    const cd_box *x = &operand[CD_CONV_X].box, *y = &operand[CD_CONV_Y].box;
    const cd_window *window = &conv->window;
    cd_conv_shape shape = {
        .pass = conv->pass,
        .precision = conv->precision,
        .output_type = operand[cd_conv_output(conv->pass)].type,
        .bias = !cd_box_empty(&operand[CD_CONV_BIAS].box),
        .relu = conv->relu,
        .gate = !cd_box_empty(&operand[CD_CONV_GATE].box),
        .samples = cd_max(cd_box_extent(x, CD_N), cd_box_extent(y, CD_N)),
        .channels = cd_box_extent(x, CD_C),
        .filters = cd_box_extent(y, CD_C),
    };
    shape.groups = shape.channels / cd_max(cd_box_extent(&operand[CD_CONV_W].box, CD_C), 1);
    for (int i = 0; i < CD_SPATIAL; i++) {
        int64_t first = y->begin[CD_D + i] * window->stride[i] - window->pad[i];
        int64_t last = (y->end[CD_D + i] - 1) * window->stride[i] - window->pad[i] +
                       window->dilation[i] * (window->size[i] - 1);
        shape.x[i] = cd_box_extent(x, CD_D + i);
        shape.y[i] = cd_box_extent(y, CD_D + i);
        shape.size[i] = window->size[i];
        shape.stride[i] = window->stride[i];
        shape.dilation[i] = window->dilation[i];
        shape.before[i] = x->begin[CD_D + i] - first;
        shape.after[i] = last + 1 - x->end[CD_D + i];
    }
    return shape;
}

int64_t cd_conv_elements(const cd_conv_shape *shape, int slot) {
    const int64_t *space = slot == CD_CONV_X   ? shape->x
                           : slot == CD_CONV_Y ? shape->y
                                               : shape->size;
    int64_t rows = slot == CD_CONV_W ? shape->filters : shape->samples;
    int64_t channels = slot == CD_CONV_X   ? shape->channels
                       : slot == CD_CONV_Y ? shape->filters
                                           : shape->channels / cd_max(shape->groups, 1);
    return rows * space[0] * space[1] * space[2] * channels;
}

// Each row of the product must be one run of x. So from the innermost axis out, the window covers
// whole axes, and after the first axis that it does not cover it is a single tap.
bool cd_conv_is_matmul(const cd_conv_shape *shape) {
    bool covering = true, matmul = shape->groups == 1;
    for (int i = CD_SPATIAL - 1; i >= 0; i--) {
        bool covers = shape->y[i] == 1 && shape->size[i] == shape->x[i] &&
                      (shape->size[i] == 1 || shape->dilation[i] == 1);
        bool single = shape->size[i] == 1 && shape->y[i] == shape->x[i] &&
                      (shape->y[i] == 1 || shape->stride[i] == 1);
        covering &= covers;
        matmul &= shape->before[i] == 0 && (covering || single);
    }
    return matmul;
}

double cd_conv_flops(const cd_conv_shape *shape) {
    double flops = 2.0 * (double)shape->samples * (double)shape->filters * (double)shape->channels /
                   (double)cd_max(shape->groups, 1);
    for (int i = 0; i < CD_SPATIAL; i++)
        flops *= (double)(shape->y[i] * shape->size[i]);
    return flops;
}
