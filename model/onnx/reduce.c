// The operators that run over axes of a sample: means, maxima, softmax and layer norm.
#include "model/layers/pool.h"
#include "model/layers/softmax.h"
#include "model/onnx/operator.h"

// The first input as it lies before any transposition, and the shape that reduces some of its axes.
typedef struct {
    cd_value x;
    cd_dims dims, reduced;
    int order[CD_RANK];
    cd_shape each;
} reduction;

static cd_status prepare(cd_onnx_context *context, unsigned mask, reduction *of) {
    if (context->batched && mask & 1)
        return cd_onnx_refuse_batch();
    cd_onnx_value x = cd_onnx_untransposed(cd_onnx_input(context, 0), of->order);
    of->dims = of->reduced = x.dims;
    for (int axis = 0; axis < x.dims.rank; axis++)
        if (mask >> axis & 1)
            of->reduced.at[of->order[axis]] = 1;
    int lead = cd_onnx_lead(context, &x.dims);
    CD_TRY(cd_onnx_place(context, &x, lead, &of->x));
    return cd_onnx_shape(context, &of->reduced, lead, &of->each);
}

static cd_status restore(cd_onnx_context *context, const reduction *of, cd_value y,
                         const cd_dims *dims, cd_onnx_value *result) {
    cd_onnx_value tensor = cd_onnx_tensor(y, dims);
    return cd_onnx_transpose(context, &tensor, of->order, result);
}

static unsigned axes_from(int first, int rank) {
    return (1U << rank) - (1U << (first < rank ? first : rank));
}

// The length of a vector of zeros has no gradient, as in PyTorch.
static cd_value length(cd_graph *graph, cd_value x, const cd_shape *each) {
    cd_value squares = cd_reduce(graph, CD_REDUCE_SQUARES, x, each);
    cd_value root =
        cd_unary(graph, CD_OP_SQRT, cd_select(graph, squares, squares, cd_constant(graph, 1)));
    return cd_select(graph, squares, root, cd_constant(graph, 0));
}

// An operator is marked by the operation that ends it.
static cd_value reduce_by(cd_graph *graph, cd_op op, cd_value x, const cd_shape *each) {
    switch (op) {
    case CD_OP_DIVIDE:
        return cd_mean(graph, x, each);
    case CD_OP_SQRT:
        return length(graph, x, each);
    case CD_OP_MIN:
        x = cd_reduce(graph, CD_REDUCE_MAX, cd_unary(graph, CD_OP_NEGATE, x), each);
        return cd_unary(graph, CD_OP_NEGATE, x);
    default:
        return cd_reduce(graph, op == CD_OP_MAX ? CD_REDUCE_MAX : CD_REDUCE_SUM, x, each);
    }
}

static cd_status reduce(cd_onnx_context *context, unsigned mask, bool keep) {
    reduction of;
    cd_onnx_value result;
    CD_TRY(prepare(context, mask, &of));
    cd_value y = reduce_by(context->graph, context->op->op, of.x, &of.each);
    CD_TRY(restore(context, &of, y, &of.reduced, &result));
    cd_dims dims = {0};
    for (int axis = 0; axis < result.dims.rank; axis++)
        if (keep || !(mask >> axis & 1))
            dims.at[dims.rank++] = result.dims.at[axis];
    result = cd_onnx_reshape(&result, &dims);
    return cd_onnx_give(context, 0, &result);
}

static cd_status lower_reduce(cd_onnx_context *context) {
    int rank = cd_onnx_input(context, 0)->dims.rank;
    cd_onnx_list axes;
    unsigned mask = 0;
    CD_TRY(cd_onnx_list_read(context, "axes", 1, &axes));
    CD_TRY(cd_onnx_axes(&axes, rank, &mask));
    if (mask == 0 && !cd_onnx_integer(context, "noop_with_empty_axes", 0))
        mask = axes_from(0, rank);
    return reduce(context, mask, cd_onnx_integer(context, "keepdims", 1) != 0);
}

static cd_status lower_global(cd_onnx_context *context) {
    return reduce(context, axes_from(2, cd_onnx_input(context, 0)->dims.rank), true);
}

// Before operator set 13 a softmax ran over all axes from the given one on.
static cd_status lower_softmax(cd_onnx_context *context) {
    cd_graph *graph = context->graph;
    int rank = cd_onnx_input(context, 0)->dims.rank, axis = 0;
    bool old = context->model->opset < 13;
    reduction of;
    cd_onnx_value result;
    CD_TRY(cd_onnx_axis(cd_onnx_integer(context, "axis", old ? 1 : -1), rank, &axis));
    CD_TRY(prepare(context, old ? axes_from(axis, rank) : 1U << axis, &of));
    cd_softmax_parts parts = cd_softmax_split(graph, of.x, &of.each);
    cd_value y = cd_onnx_node_is(context->node, "Softmax")
                     ? cd_softmax(graph, of.x, &of.each)
                     : cd_subtract(graph, parts.shifted, cd_unary(graph, CD_OP_LOG, parts.sum));
    CD_TRY(restore(context, &of, y, &of.dims, &result));
    return cd_onnx_give(context, 0, &result);
}

static cd_value times(const cd_onnx_context *context, cd_value x, cd_value weight) {
    return cd_multiply(context->graph, x, weight);
}

static cd_value plus(const cd_onnx_context *context, cd_value x, cd_value bias) {
    return cd_add(context->graph, x, bias);
}

// Centred first: the statistics of one pixel are in fp32, where a variance from raw sums is poor.
static cd_status lower_layer_norm(cd_onnx_context *context) {
    cd_graph *graph = context->graph;
    int rank = cd_onnx_input(context, 0)->dims.rank, axis = 0;
    reduction of = {0};
    cd_onnx_value y;
    CD_TRY(cd_onnx_axis(cd_onnx_integer(context, "axis", -1), rank, &axis));
    CD_TRY(prepare(context, axes_from(axis, rank), &of));
    cd_value mean = cd_mean(graph, of.x, &of.each), centred = cd_subtract(graph, of.x, mean);
    cd_value variance = cd_mean(graph, cd_multiply(graph, centred, centred), &of.each);
    variance = cd_scale(graph, variance, 1, cd_onnx_float(context, "epsilon", 1e-5));
    cd_value inverse =
        cd_divide(graph, cd_constant(graph, 1), cd_unary(graph, CD_OP_SQRT, variance));
    for (int output = 1; output <= 2 && output < context->node->output_count; output++) {
        CD_TRY(restore(context, &of, output == 1 ? mean : inverse, &of.reduced, &y));
        CD_TRY(cd_onnx_give(context, output, &y));
    }
    CD_TRY(restore(context, &of, cd_multiply(graph, centred, inverse), &of.dims, &y));
    for (int input = 1; input <= 2 && cd_onnx_input(context, input); input++) {
        bool trained = cd_onnx_affine_role(context, input, false) == CD_STATE_PARAMETER;
        cd_onnx_operand operand = {cd_onnx_input(context, input), input, trained, input == 1};
        CD_TRY(cd_onnx_combine(context, input == 1 ? times : plus, &y, &operand, &y));
    }
    return cd_onnx_give(context, 0, &y);
}

#define REDUCE(name) name, lower_reduce, 1, 2, 1, false, " axes:I keepdims:i noop_with_empty_axes:i"

const cd_onnx_operator cd_onnx_reduce_operators[] = {
    {REDUCE("ReduceMean"), .op = CD_OP_DIVIDE},
    {REDUCE("ReduceSum"), .op = CD_OP_ADD},
    {REDUCE("ReduceMax"), .op = CD_OP_MAX},
    {REDUCE("ReduceMin"), .op = CD_OP_MIN},
    {REDUCE("ReduceL2"), .op = CD_OP_SQRT},
    {"GlobalAveragePool", lower_global, 1, 1, 1, .op = CD_OP_DIVIDE},
    {"GlobalMaxPool", lower_global, 1, 1, 1, .op = CD_OP_MAX},
    {"Softmax", lower_softmax, 1, 1, 1, .attributes = " axis:i"},
    {"LogSoftmax", lower_softmax, 1, 1, 1, .attributes = " axis:i"},
    {"LayerNormalization", lower_layer_norm, 2, 3, 1,
     .attributes = " axis:i epsilon:f stash_type:i"},
    {0},
};
