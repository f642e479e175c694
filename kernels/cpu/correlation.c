#include "kernels/cpu/correlation.h"

cd_conv_shape cd_correlation_simplify(const cd_conv_shape *given) {
    cd_conv_shape shape = *given;
    for (int i = 0; i < CD_SPATIAL; i++) {
        if (shape.size[i] == 1)
            shape.dilation[i] = 1;
        // Any stride suits a single output. This one gives the data pass no wasted taps.
        if (shape.y[i] == 1 && shape.dilation[i] == 1 && shape.after[i] >= 0)
            shape.stride[i] = shape.size[i];
    }
    for (int i = CD_SPATIAL - 1; i >= 0 && shape.groups == 1; i--) {
        if (shape.size[i] != shape.stride[i] || shape.dilation[i] != 1 || shape.before[i] != 0 ||
            shape.after[i] != 0)
            break;
        shape.channels *= shape.size[i];
        shape.x[i] = shape.y[i];
        shape.size[i] = shape.stride[i] = 1;
        if (shape.y[i] > 1)
            break;
    }
    return shape.y[0] * shape.y[1] * shape.y[2] == 1 ? cd_correlation_flatten(&shape) : shape;
}

cd_conv_shape cd_correlation_flatten(const cd_conv_shape *given) {
    cd_conv_shape shape = *given;
    for (int i = 0; i < CD_SPATIAL; i++) {
        if (shape.size[i] != 1 || shape.stride[i] != 1 || shape.before[i] || shape.after[i])
            return *given;
        shape.samples *= shape.x[i];
        shape.x[i] = shape.y[i] = 1;
    }
    shape.x[CD_SPATIAL - 1] = shape.y[CD_SPATIAL - 1] = shape.samples;
    shape.samples = 1;
    return shape;
}

static cd_image packed_image(const cd_conv_shape *shape, const int64_t extent[CD_SPATIAL],
                             int64_t channels) {
    cd_image image = {.extent = {shape->samples, extent[0], extent[1], extent[2]},
                      .channels = channels / shape->groups};
    for (int64_t axis = CD_W, step = channels; axis >= 0; step *= image.extent[axis--])
        image.step[axis] = step;
    return image;
}

cd_correlation cd_correlation_forward(const cd_conv_shape *shape) {
    cd_correlation sum = {
        .gradient = shape->pass == CD_PASS_WEIGHTS,
        .narrow = shape->precision == CD_PRECISION_BF16,
        .in = packed_image(shape, shape->x, shape->channels),
        .out = packed_image(shape, shape->y, shape->filters),
        .groups = shape->groups,
        .size = {1, shape->size[0], shape->size[1], shape->size[2]},
        .stride = {1, shape->stride[0], shape->stride[1], shape->stride[2]},
        .dilation = {1, shape->dilation[0], shape->dilation[1], shape->dilation[2]},
        .before = {0, shape->before[0], shape->before[1], shape->before[2]},
        .in_step = 1,
    };
    sum.out_step = sum.in.channels;
    for (int axis = CD_W; axis >= 0; sum.out_step *= sum.size[axis--])
        sum.tap_step[axis] = sum.out_step;
    sum.group_step = sum.out_step * sum.out.channels;
    return sum;
}

int64_t cd_correlation_phases(const cd_conv_shape *shape) {
    int64_t phases = 1;
    for (int i = 0; i < CD_SPATIAL; i++)
        phases *= cd_min(shape->stride[i], shape->x[i]);
    return phases;
}

// Keeps the positions of x that equal `phase` modulo the stride, and the taps that read them.
static void reverse_axis(cd_correlation *sum, int axis, int64_t phase) {
    int64_t stride = sum->stride[axis], dilation = sum->dilation[axis];
    int64_t skip = stride / cd_common_divisor(stride, dilation), padded = phase + sum->before[axis];
    int64_t first = dilation == 1 ? padded % stride : 0;
    while (first < sum->size[axis] && (padded - first * dilation) % stride != 0)
        first++;
    sum->size[axis] = cd_max(cd_ceil_divide(sum->size[axis] - first, skip), 0);
    int64_t last = first + (sum->size[axis] - 1) * skip;
    sum->before[axis] = (last * dilation - padded) / stride;
    sum->dilation[axis] = dilation * skip / stride;
    sum->stride[axis] = 1;
    sum->weights_origin += last * sum->tap_step[axis];
    sum->tap_step[axis] *= -skip;
    sum->out.origin += phase * sum->out.step[axis];
    sum->out.extent[axis] = cd_ceil_divide(sum->out.extent[axis] - phase, stride);
    sum->out.step[axis] *= stride;
}

cd_correlation cd_correlation_backward(const cd_conv_shape *shape, int64_t phase) {
    cd_correlation forward = cd_correlation_forward(shape), sum = forward;
    sum.in = forward.out;
    sum.out = forward.in;
    sum.in_step = forward.out_step;
    sum.out_step = forward.in_step;
    for (int axis = CD_W; axis >= CD_D; axis--) {
        int64_t phases = cd_min(sum.stride[axis], sum.out.extent[axis]);
        reverse_axis(&sum, axis, phase % phases);
        phase /= phases;
    }
    return sum;
}

int64_t cd_places_list(int64_t *offsets, int64_t origin, const int64_t count[CD_PLACES],
                       const int64_t step[CD_PLACES], int64_t channels, int64_t channel_step) {
    int64_t listed = channels;
    for (int64_t k = 0; k < channels; k++)
        offsets[k] = origin + k * channel_step;
    for (int axis = CD_W; axis >= 0; listed *= count[axis--]) {
        int64_t shift = step[axis];
        if (listed == 1)
            for (int64_t i = 1, end = count[axis]; i < end; i++)
                offsets[i] = origin + i * shift;
        else
            for (int64_t i = 1, end = count[axis]; i < end; i++)
                for (int64_t k = 0; k < listed; k++)
                    offsets[i * listed + k] = offsets[k] + i * shift;
    }
    return listed;
}

void cd_wishes_add(cd_wishes *wishes, cd_supply from, int64_t origin,
                   const int64_t count[CD_PLACES], const int64_t step[CD_PLACES],
                   int64_t channels) {
    if (!from.data || cd_places_volume(count) == 0)
        return;
    // The innermost axes make a run, the next ones a wish, and the rest are listed.
    int64_t bytes = cd_type_bytes(from.type), outer[CD_PLACES], runs = 1, gap = 0;
    memcpy(outer, count, sizeof outer);
    int axis = CD_W;
    for (; axis >= 0 && (count[axis] == 1 || step[axis] == channels); outer[axis--] = 1)
        channels *= count[axis];
    for (gap = axis >= 0 ? step[axis] : 0;
         axis >= 0 && (count[axis] == 1 || step[axis] == runs * gap); outer[axis--] = 1)
        runs *= count[axis];
    int64_t offsets[CD_WISHES];
    if (wishes->count + cd_places_volume(outer) > CD_WISHES)
        return;
    for (int64_t i = 0, end = cd_places_list(offsets, origin, outer, step, 1, 0); i < end; i++) {
        wishes->wish[wishes->count++] =
            (cd_runs){cd_supply_at(from, offsets[i]).data, runs, channels * bytes, gap * bytes};
        wishes->bytes += runs * cd_round_up(channels * bytes, CD_LINE_BYTES);
    }
}

int64_t cd_shares_choose(const cd_correlation *sum, int64_t blocks, int64_t most, int workers,
                         int64_t workspace_bytes) {
    if (blocks >= INT64_C(8) * workers)
        return 1;
    int64_t fitting = 1 + cd_min(workspace_bytes, 4 * CD_MIB) / (4 * cd_correlation_weights(sum));
    int64_t even = workers / cd_common_divisor(workers, blocks);
    return cd_min(even <= fitting ? even : cd_min(fitting, cd_max(workers / blocks, 1)), most);
}

float *cd_shares_copy(const cd_correlation *sum, const cd_correlation_memory *memory,
                      int64_t share) {
    return share == 0 ? memory->result.data
                      : memory->workspace + (share - 1) * cd_correlation_weights(sum);
}

void cd_shares_add(const cd_cpu *cpu, const cd_correlation *sum,
                   const cd_correlation_memory *memory, int64_t shares) {
    cd_box box = cd_box_whole((int64_t[]){1, 1, 1, 1, cd_correlation_weights(sum)});
    cd_view total = cd_view_packed(memory->result.data, CD_F32, &box);
    for (int64_t share = 1; share < shares; share++) {
        cd_view copy = cd_view_packed(cd_shares_copy(sum, memory, share), CD_F32, &box);
        cd_cpu_copy(cpu, &total, &copy, CD_COMBINE_ADD);
    }
}
