// Exporting any pointwise layer from its expression, so that a new one needs no code for it.
#include "model/graph/node.h"
#include "model/onnx/builder.h"

static const char *cast(cd_onnx_builder *builder, const char *x, int type) {
    const char *y = CD_EMIT(builder, "Cast", x);
    cd_onnx_set_integer(builder, "to", type);
    return y;
}

static const char *emit_operation(cd_onnx_builder *builder, const cd_node *node,
                                  const char *const *names) {
    static const char *const operators[CD_OPS] = {
        [CD_OP_IDENTITY] = "Identity", [CD_OP_NEGATE] = "Neg",   [CD_OP_ABS] = "Abs",
        [CD_OP_EXP] = "Exp",           [CD_OP_LOG] = "Log",      [CD_OP_SQRT] = "Sqrt",
        [CD_OP_TANH] = "Tanh",         [CD_OP_ERF] = "Erf",      [CD_OP_RELU] = "Relu",
        [CD_OP_ADD] = "Add",           [CD_OP_SUBTRACT] = "Sub", [CD_OP_MULTIPLY] = "Mul",
        [CD_OP_DIVIDE] = "Div",        [CD_OP_MAX] = "Max",      [CD_OP_MIN] = "Min",
        [CD_OP_LESS] = "Less",         [CD_OP_EQUAL] = "Equal",  [CD_OP_SELECT] = "Where"};
    if (node->op == CD_OP_CONSTANT)
        return cd_onnx_emit_float(builder, node->constant);
    const char *inputs[4] = {0};
    for (int i = 0; i < node->argument_count; i++)
        inputs[i] = names[node->arguments[i]];
    if (node->op == CD_OP_GATE) {
        const char *zero = cd_onnx_emit_float(builder, 0);
        return CD_EMIT(builder, "Where", CD_EMIT(builder, "Less", zero, inputs[1]), inputs[0],
                       zero);
    }
    // Conditions are numbers in the graph, and booleans in ONNX.
    if (node->op == CD_OP_SELECT)
        inputs[0] = cast(builder, inputs[0], ONNX__TENSOR_PROTO__DATA_TYPE__BOOL);
    CD_REQUIRE(node->kind == CD_NODE_POINTWISE && operators[node->op]);
    const char *y = cd_onnx_emit(builder, operators[node->op], inputs);
    bool compares = node->op == CD_OP_LESS || node->op == CD_OP_EQUAL;
    return compares ? cast(builder, y, ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT) : y;
}

const char *cd_onnx_emit_pointwise(cd_onnx_builder *builder, const cd_layer *layer, const char *x) {
    cd_graph *graph = cd_graph_create(builder->pool, CD_PRECISION_FP32);
    cd_shape one = cd_shape_of_channels(CD_FORM_BATCHED, 1);
    cd_value input = cd_graph_source(graph, CD_SOURCE_INPUT, &one);
    cd_value output = layer->type->pointwise(graph, input, layer);
    const int *users = cd_node_count_users(builder->pool, graph, &output, 1);
    const char **names = CD_NEW(builder->pool, const char *, graph->node_count);
    names[input] = x;
    for (cd_value value = input + 1; value <= output; value++)
        if (users[value])
            names[value] = emit_operation(builder, &graph->nodes[value], names);
    return names[output];
}
