// Nodes that move values between positions.
#include "model/graph/node.h"

static cd_shape batched_shape(const int64_t size[CD_SPATIAL], int64_t channels) {
    return (cd_shape){.form = CD_FORM_BATCHED, .extent = {1, size[0], size[1], size[2], channels}};
}

static cd_shape shape_of_batched(const cd_graph *graph, cd_value value) {
    cd_shape shape = cd_value_shape(graph, value);
    CD_REQUIRE(shape.form == CD_FORM_BATCHED);
    return shape;
}

cd_value cd_node_convolve(cd_graph *graph, cd_pass pass, const cd_window *window, bool swapped,
                          const cd_value operands[CD_CONV_OPERANDS], const cd_shape *shape) {
    cd_value arguments[CD_CONV_OPERANDS];
    memcpy(arguments, operands, sizeof arguments);
    cd_conv conv = {.pass = pass, .precision = graph->precision, .window = *window};
    return cd_node_add(graph, (cd_node){.kind = CD_NODE_KERNEL,
                                        .shape = *shape,
                                        .argument_count = CD_CONV_OPERANDS,
                                        .arguments = arguments,
                                        .index = cd_conv_output(pass),
                                        .kernel = {.kind = CD_KERNEL_CONV, .conv = conv},
                                        .swapped = swapped});
}

cd_value cd_node_gather(cd_graph *graph, const cd_kernel *kernel, const cd_value *inputs, int count,
                        const cd_shape *shape) {
    cd_value *arguments = CD_NEW(graph->pool, cd_value, count + 1);
    for (int i = 0; i < count; i++)
        arguments[i] = inputs[i];
    return cd_node_add(graph, (cd_node){.kind = CD_NODE_KERNEL,
                                        .shape = *shape,
                                        .argument_count = count + 1,
                                        .arguments = arguments,
                                        .index = count,
                                        .kernel = *kernel});
}

cd_value cd_convolve(cd_graph *graph, cd_value x, cd_value weights, cd_value bias,
                     const cd_window *window, const int64_t size[CD_SPATIAL]) {
    cd_shape w = cd_value_shape(graph, weights);
    int64_t channels = shape_of_batched(graph, x).extent[CD_C];
    CD_REQUIRE(w.form == CD_FORM_WEIGHT && channels % w.extent[CD_C] == 0);
    CD_REQUIRE(w.extent[CD_N] % (channels / w.extent[CD_C]) == 0);
    CD_REQUIRE(!bias || cd_shape_volume(&graph->nodes[bias].shape) == w.extent[CD_N]);
    cd_shape shape = batched_shape(size, w.extent[CD_N]);
    cd_value operands[CD_CONV_OPERANDS] = {
        [CD_CONV_X] = x, [CD_CONV_W] = weights, [CD_CONV_BIAS] = bias};
    return cd_node_convolve(graph, CD_PASS_FORWARD, window, false, operands, &shape);
}

cd_value cd_convolve_transposed(cd_graph *graph, cd_value y, cd_value weights, int64_t groups,
                                const cd_window *window, const int64_t size[CD_SPATIAL]) {
    cd_shape w = cd_value_shape(graph, weights);
    CD_REQUIRE(w.form == CD_FORM_WEIGHT && w.extent[CD_N] % groups == 0);
    CD_REQUIRE(w.extent[CD_N] == shape_of_batched(graph, y).extent[CD_C]);
    graph->nodes[weights].swapped = true;
    cd_shape shape = batched_shape(size, w.extent[CD_C] * groups);
    cd_value operands[CD_CONV_OPERANDS] = {[CD_CONV_Y] = y, [CD_CONV_W] = weights};
    return cd_node_convolve(graph, CD_PASS_DATA, window, true, operands, &shape);
}

cd_value cd_pool_max(cd_graph *graph, cd_value x, const cd_window *window,
                     const int64_t size[CD_SPATIAL]) {
    cd_shape shape = batched_shape(size, shape_of_batched(graph, x).extent[CD_C]);
    cd_kernel kernel = {.kind = CD_KERNEL_MAX_POOL, .max_pool = {.window = *window}};
    return cd_node_add(graph, (cd_node){.kind = CD_NODE_KERNEL,
                                        .shape = shape,
                                        .argument_count = 3,
                                        .arguments = (cd_value[]){x, 0, 0},
                                        .index = 1,
                                        .kernel = kernel});
}

cd_value cd_resample_space(cd_graph *graph, cd_value x, const cd_resample_axis axis[CD_SPATIAL]) {
    cd_shape shape = shape_of_batched(graph, x);
    cd_kernel kernel = {.kind = CD_KERNEL_RESAMPLE};
    for (int i = 0; i < CD_SPATIAL; i++) {
        int64_t inputs = shape.extent[CD_D + i];
        cd_resample_axis *to = &kernel.resample.axis[i];
        *to = axis[i];
        if (to->outputs == 0)
            *to = (cd_resample_axis){.inputs = inputs, .outputs = inputs, .scale = 1};
        CD_REQUIRE(to->inputs == inputs);
        if (to->divisor == 0 || to->mode == CD_RESAMPLE_AVERAGE)
            to->divisor = 1;
        shape.extent[CD_D + i] = to->outputs;
    }
    return cd_node_gather(graph, &kernel, &x, 1, &shape);
}

cd_value cd_shuffle_pixels(cd_graph *graph, cd_value x, const cd_shuffle *shuffle) {
    cd_shape shape = shape_of_batched(graph, x);
    cd_kernel kernel = {.kind = CD_KERNEL_SHUFFLE, .shuffle = *shuffle};
    int64_t channels = shape.extent[CD_C];
    for (int i = 0; i < CD_SPATIAL; i++) {
        int64_t *grows = &shape.extent[shuffle->to_space ? CD_D + i : CD_C];
        int64_t *shrinks = &shape.extent[shuffle->to_space ? CD_C : CD_D + i];
        CD_REQUIRE(*shrinks % shuffle->block[i] == 0);
        *grows *= shuffle->block[i];
        *shrinks /= shuffle->block[i];
    }
    if (shape.extent[CD_C] == channels)
        return x;
    kernel.shuffle.channels = cd_min(channels, shape.extent[CD_C]);
    return cd_node_gather(graph, &kernel, &x, 1, &shape);
}

cd_value cd_paste(cd_graph *graph, const cd_placed *parts, int count, const cd_shape *shape) {
    CD_REQUIRE(shape->form == CD_FORM_BATCHED);
    cd_placed *copies = CD_NEW(graph->pool, cd_placed, count);
    cd_value *inputs = CD_NEW(graph->pool, cd_value, count);
    for (int i = 0; i < count; i++) {
        CD_REQUIRE(cd_value_shape(graph, parts[i].value).form == CD_FORM_BATCHED);
        CD_REQUIRE(parts[i].shift[CD_N] == 0);
        copies[i] = parts[i];
        inputs[i] = parts[i].value;
    }
    cd_value pasted =
        cd_node_gather(graph, &(cd_kernel){.kind = CD_KERNEL_PASTE}, inputs, count, shape);
    graph->nodes[pasted].parts = copies;
    return pasted;
}
