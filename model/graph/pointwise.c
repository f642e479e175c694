// Pointwise expressions and reductions.
#include "model/graph/node.h"

static const cd_shape single = {.form = CD_FORM_SHARED, .extent = {1, 1, 1, 1, 1}};

static bool broadcasts(const cd_shape *from, const cd_shape *to) {
    if (cd_shape_equal(from, to) || cd_shape_equal(from, &single))
        return true;
    if (from->form == CD_FORM_WEIGHT || to->form == CD_FORM_WEIGHT ||
        (from->form == CD_FORM_BATCHED && to->form == CD_FORM_SHARED))
        return false;
    for (int axis = CD_D; axis < CD_C; axis++)
        if (from->extent[axis] != 1 && from->extent[axis] != to->extent[axis])
            return false;
    return to->extent[CD_C] % from->extent[CD_C] == 0;
}

static void widen_shape(cd_shape *shape, const cd_shape *other) {
    if (other->form != CD_FORM_SHARED)
        shape->form = other->form;
    for (int axis = 0; axis < CD_AXES; axis++)
        shape->extent[axis] = cd_max(shape->extent[axis], other->extent[axis]);
}

// The node's shape is the least that the result has.
static cd_value add_pointwise(cd_graph *graph, cd_node node) {
    node.kind = CD_NODE_POINTWISE;
    for (int i = 0; i < node.argument_count; i++) {
        cd_shape shape = cd_value_shape(graph, node.arguments[i]);
        widen_shape(&node.shape, &shape);
    }
    for (int i = 0; i < node.argument_count; i++) {
        const cd_node *argument = &graph->nodes[node.arguments[i]];
        CD_REQUIRE(broadcasts(&argument->shape, &node.shape));
        node.swapped |= argument->swapped && argument->shape.form == CD_FORM_WEIGHT;
        node.wide |= argument->wide && argument->shape.form == node.shape.form &&
                     cd_shape_pixels(&node.shape) == 1;
    }
    return cd_node_add(graph, node);
}

cd_value cd_constant(cd_graph *graph, double constant) {
    return add_pointwise(graph,
                         (cd_node){.op = CD_OP_CONSTANT, .shape = single, .constant = constant});
}

cd_value cd_scalar(cd_graph *graph, cd_scalar_id scalar) {
    return add_pointwise(
        graph, (cd_node){.op = CD_OP_SCALAR, .shape = single, .index = scalar, .wide = true});
}

cd_value cd_channel_index(cd_graph *graph, int64_t channels) {
    cd_node node = {.op = CD_OP_POSITION, .shape = single, .index = CD_C};
    node.shape.extent[CD_C] = channels;
    return add_pointwise(graph, node);
}

cd_value cd_random(cd_graph *graph, const cd_shape *shape) {
    CD_REQUIRE(shape->form == CD_FORM_BATCHED);
    // The stream is the layer and the place in it, so no other layer's nodes can shift it.
    enum { STREAMS_PER_LAYER = 256 };
    int stream = graph->layer * STREAMS_PER_LAYER;
    for (cd_value value = graph->node_count - 1;
         value > 0 && graph->nodes[value].layer == graph->layer; value--)
        stream += graph->nodes[value].op == CD_OP_RANDOM;
    return add_pointwise(graph, (cd_node){.op = CD_OP_RANDOM, .shape = *shape, .constant = stream});
}

static cd_value add_identity(cd_graph *graph, cd_value value, cd_shape shape, bool detached) {
    return add_pointwise(graph, (cd_node){.op = CD_OP_IDENTITY,
                                          .shape = shape,
                                          .argument_count = 1,
                                          .arguments = &value,
                                          .detached = detached});
}

cd_value cd_detach(cd_graph *graph, cd_value value) {
    return add_identity(graph, value, single, true);
}

cd_value cd_broadcast(cd_graph *graph, cd_value value, const cd_shape *shape) {
    cd_shape from = cd_value_shape(graph, value);
    CD_REQUIRE(broadcasts(&from, shape));
    return cd_shape_equal(&from, shape) ? value : add_identity(graph, value, *shape, false);
}

static cd_value add_operation(cd_graph *graph, cd_op op, cd_value *arguments, int count) {
    CD_REQUIRE(cd_op_arity(op) == count);
    return add_pointwise(
        graph,
        (cd_node){.op = op, .shape = single, .argument_count = count, .arguments = arguments});
}

cd_value cd_unary(cd_graph *graph, cd_op op, cd_value a) {
    return add_operation(graph, op, &a, 1);
}

static bool is_constant(const cd_graph *graph, cd_value value, double constant) {
    const cd_node *node = &graph->nodes[value];
    return node->op == CD_OP_CONSTANT && node->constant == constant;
}

cd_value cd_binary(cd_graph *graph, cd_op op, cd_value a, cd_value b) {
    bool product = op == CD_OP_MULTIPLY || op == CD_OP_DIVIDE;
    if ((product || op == CD_OP_ADD || op == CD_OP_SUBTRACT) && is_constant(graph, b, product))
        return a;
    if ((op == CD_OP_MULTIPLY || op == CD_OP_ADD) && is_constant(graph, a, product))
        return b;
    return add_operation(graph, op, (cd_value[]){a, b}, 2);
}

cd_value cd_select(cd_graph *graph, cd_value condition, cd_value then, cd_value otherwise) {
    return add_operation(graph, CD_OP_SELECT, (cd_value[]){condition, then, otherwise}, 3);
}

cd_value cd_add(cd_graph *graph, cd_value a, cd_value b) {
    return cd_binary(graph, CD_OP_ADD, a, b);
}

cd_value cd_subtract(cd_graph *graph, cd_value a, cd_value b) {
    return cd_binary(graph, CD_OP_SUBTRACT, a, b);
}

cd_value cd_multiply(cd_graph *graph, cd_value a, cd_value b) {
    return cd_binary(graph, CD_OP_MULTIPLY, a, b);
}

cd_value cd_divide(cd_graph *graph, cd_value a, cd_value b) {
    return cd_binary(graph, CD_OP_DIVIDE, a, b);
}

cd_value cd_scale(cd_graph *graph, cd_value a, double by, double plus) {
    cd_value scaled = cd_multiply(graph, a, cd_constant(graph, by));
    return cd_add(graph, scaled, cd_constant(graph, plus));
}

cd_value cd_reduce(cd_graph *graph, cd_reduction reduction, cd_value value, const cd_shape *shape) {
    cd_shape from = cd_value_shape(graph, value);
    CD_REQUIRE(reduction != CD_REDUCE_NONE && broadcasts(shape, &from));
    if (cd_shape_equal(&from, shape) && reduction != CD_REDUCE_SQUARES)
        return value;
    bool over_channels_alone =
        from.form == shape->form && cd_shape_pixels(&from) == cd_shape_pixels(shape);
    bool sums_widely =
        reduction == CD_REDUCE_SQUARES || (reduction == CD_REDUCE_SUM && !over_channels_alone);
    return cd_node_add(graph, (cd_node){.kind = CD_NODE_REDUCE,
                                        .shape = *shape,
                                        .argument_count = 1,
                                        .arguments = &value,
                                        .reduction = reduction,
                                        .wide = graph->nodes[value].wide ||
                                                (sums_widely && cd_shape_pixels(shape) == 1 &&
                                                 shape->form != CD_FORM_WEIGHT)});
}
