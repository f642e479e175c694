// The operators that treat each element alone, on tensors and on constants.
#include <math.h>

#include "model/layers/activations.h"
#include "model/onnx/operator.h"

// The first output is the first input's view of another value.
static cd_status give_alike(cd_onnx_context *context, cd_value y) {
    cd_onnx_value result = *cd_onnx_input(context, 0);
    result.value = y;
    result.expects = CD_EXPECTS_NOTHING;
    return cd_onnx_give(context, 0, &result);
}

// ---- On constants

static cd_status broadcast_inputs(const cd_onnx_context *context, cd_dims *dims) {
    *dims = (cd_dims){0};
    for (int i = 0; i < context->node->input_count; i++)
        if (!cd_dims_broadcast(dims, &cd_onnx_input(context, i)->dims))
            return cd_onnx_refuse_pair(context, dims, &cd_onnx_input(context, i)->dims);
    return CD_OK;
}

static cd_status expanded_input(cd_onnx_context *context, int input, const cd_dims *dims,
                                const cd_onnx_element **elements) {
    cd_onnx_value expanded;
    CD_TRY(cd_onnx_expand(context, cd_onnx_input(context, input), dims, &expanded));
    *elements = expanded.elements;
    return CD_OK;
}

static cd_status fold_with(cd_onnx_context *context, double (*function)(double a, double b)) {
    cd_dims dims;
    cd_onnx_value result;
    cd_onnx_element *to = NULL;
    int count = context->node->input_count;
    CD_TRY(broadcast_inputs(context, &dims));
    CD_TRY(cd_onnx_constant(context, &dims, cd_onnx_input(context, 0)->integer, &result, &to));
    for (int input = 0; input < count; input++) {
        const cd_onnx_element *from = NULL;
        CD_TRY(expanded_input(context, input, &dims, &from));
        for (int64_t i = 0, volume = cd_dims_volume(&dims); i < volume; i++) {
            double number = context->op->most_inputs == 1 ? function(from[i].number, 0)
                            : input                       ? function(to[i].number, from[i].number)
                                                          : from[i].number;
            to[i].number = result.integer ? trunc(number) : (float)number;
            to[i].measured |= from[i].measured;
        }
    }
    return cd_onnx_give(context, 0, &result);
}

static cd_status fold(cd_onnx_context *context) {
    return fold_with(context, context->op->fold);
}

// One arithmetic function of the table.
#define FOLD(name, expression)                                                                     \
    static double name(double a, double b) {                                                       \
        (void)b;                                                                                   \
        return expression;                                                                         \
    }

FOLD(fold_add, a + b)
FOLD(fold_subtract, a - b)
FOLD(fold_multiply, (a * b))
FOLD(fold_divide, a / b)
FOLD(fold_modulo, a - b * floor(a / b))
FOLD(fold_less, a < b)
FOLD(fold_greater, a > b)
FOLD(fold_equal, a == b)
FOLD(fold_not, a == 0)
FOLD(fold_negate, -a)
FOLD(fold_abs, fabs(a))
FOLD(fold_floor, floor(a))
FOLD(fold_ceil, ceil(a))
FOLD(fold_sqrt, sqrt(a))
FOLD(fold_exp, exp(a))
FOLD(fold_log, log(a))
FOLD(fold_reciprocal, 1 / a)

static cd_status lower_modulo(cd_onnx_context *context) {
    return fold_with(context, cd_onnx_integer(context, "fmod", 0) ? fmod : context->op->fold);
}

static bool all_constant(const cd_onnx_context *context) {
    for (int i = 0; i < context->node->input_count; i++)
        if (cd_onnx_input(context, i)->value)
            return false;
    return true;
}

// ---- One operand

static cd_status lower_unary(cd_onnx_context *context) {
    if (all_constant(context))
        return fold(context);
    cd_value x = cd_onnx_input(context, 0)->value;
    const cd_onnx_operator *op = context->op;
    return give_alike(context,
                      op->apply ? op->apply(context, x) : cd_unary(context->graph, op->op, x));
}

static cd_value leaky_relu(const cd_onnx_context *context, cd_value x) {
    double slope = cd_onnx_float(context, "alpha", 0.01);
    return cd_leaky_relu(context->graph, x, cd_constant(context->graph, slope));
}

static cd_value elu(const cd_onnx_context *context, cd_value x) {
    return cd_elu(context->graph, x, cd_onnx_float(context, "alpha", 1));
}

static cd_value selu(const cd_onnx_context *context, cd_value x) {
    cd_value y = cd_elu(context->graph, x, cd_onnx_float(context, "alpha", 1.6732632423543772));
    return cd_scale(context->graph, y, cd_onnx_float(context, "gamma", 1.0507009873554805), 0);
}

static cd_value sigmoid(const cd_onnx_context *context, cd_value x) {
    return cd_sigmoid(context->graph, x);
}

static cd_value softplus(const cd_onnx_context *context, cd_value x) {
    return cd_softplus(context->graph, x);
}

static cd_value mish(const cd_onnx_context *context, cd_value x) {
    return cd_multiply(context->graph, x,
                       cd_unary(context->graph, CD_OP_TANH, softplus(context, x)));
}

static cd_value hard_sigmoid(const cd_onnx_context *context, cd_value x) {
    return cd_hard_sigmoid(context->graph, x, cd_onnx_float(context, "alpha", 0.2),
                           cd_onnx_float(context, "beta", 0.5));
}

static cd_value hard_swish(const cd_onnx_context *context, cd_value x) {
    return cd_hard_swish(context->graph, x);
}

static cd_value reciprocal(const cd_onnx_context *context, cd_value x) {
    return cd_divide(context->graph, cd_constant(context->graph, 1), x);
}

static cd_status lower_gelu(cd_onnx_context *context) {
    int by_tanh = 0;
    CD_TRY(cd_onnx_word(context, "approximate", (const char *[]){"none", "tanh", NULL}, &by_tanh));
    return give_alike(context, cd_gelu(context->graph, cd_onnx_input(context, 0)->value, by_tanh));
}

static cd_status lower_clip(cd_onnx_context *context) {
    double least = -INFINITY, most = INFINITY;
    CD_TRY(cd_onnx_number(context, "min", 1, &least));
    CD_TRY(cd_onnx_number(context, "max", 2, &most));
    return give_alike(context,
                      cd_clamp(context->graph, cd_onnx_input(context, 0)->value, least, most));
}

// The command decides whether this is training, not the file.
static cd_status lower_dropout(cd_onnx_context *context) {
    double share = 0.5;
    CD_TRY(cd_onnx_number(context, "ratio", 1, &share));
    if (!(share >= 0 && share <= 1))
        return CD_REFUSE("its ratio of %g is not from 0 to 1", share);
    cd_value x = cd_onnx_input(context, 0)->value;
    return give_alike(context,
                      cd_dropout(context->graph, x, context->lowering->training ? share : 0));
}

// By squaring.
static cd_value whole_power(cd_graph *graph, cd_value x, int64_t exponent) {
    if (exponent < 2)
        return exponent ? x : cd_constant(graph, 1);
    cd_value even = whole_power(graph, cd_multiply(graph, x, x), exponent / 2);
    return exponent % 2 ? cd_multiply(graph, even, x) : even;
}

// The logarithm never sees a zero, whose gradient would be NaN.
static cd_value fractional_power(cd_graph *graph, cd_value x, double exponent) {
    cd_value logarithm = cd_unary(graph, CD_OP_LOG, cd_select(graph, x, x, cd_constant(graph, 1)));
    return cd_select(graph, x, cd_unary(graph, CD_OP_EXP, cd_scale(graph, logarithm, exponent, 0)),
                     cd_constant(graph, 0));
}

static cd_status lower_power(cd_onnx_context *context) {
    if (all_constant(context))
        return fold(context);
    cd_graph *graph = context->graph;
    const cd_onnx_value *x = cd_onnx_input(context, 0);
    double exponent = NAN;
    CD_TRY(cd_onnx_number(context, NULL, 1, &exponent));
    double size = fabs(exponent);
    if (!(size <= 1024) || cd_onnx_input(context, 1)->dims.rank > x->dims.rank)
        return CD_REFUSE("its exponent must be one number from -1024 to 1024");
    cd_shape shape = cd_value_shape(graph, x->value);
    cd_value y = floor(size) == size ? whole_power(graph, x->value, (int64_t)size)
                                     : fractional_power(graph, x->value, size);
    return give_alike(context,
                      cd_broadcast(graph, exponent < 0 ? reciprocal(context, y) : y, &shape));
}

// ---- Several operands

// How operands lie while they are combined: as the first tensor does, before its transposition.
typedef struct {
    cd_dims dims; // of the result, before that transposition
    int order[CD_RANK], inverse[CD_RANK];
    int lead;
} frame;

static frame frame_of(const cd_onnx_context *context, const cd_onnx_value *tensor,
                      const cd_dims *dims) {
    cd_dims wide = cd_dims_widen(&tensor->dims, dims->rank);
    cd_onnx_value widened = cd_onnx_reshape(tensor, &wide);
    frame within = {0};
    cd_onnx_untransposed(&widened, within.order);
    for (int axis = 0; axis < dims->rank; axis++)
        within.inverse[within.order[axis]] = axis;
    within.dims = cd_dims_permute(dims, within.inverse);
    within.lead = cd_onnx_lead(context, &within.dims);
    return within;
}

static cd_status enter_frame(cd_onnx_context *context, const frame *within, const cd_onnx_value *x,
                             cd_onnx_value *entered) {
    if (x->value && context->batched && x->dims.rank != within->dims.rank)
        return cd_onnx_refuse_batch();
    cd_dims wide = cd_dims_widen(&x->dims, within->dims.rank);
    cd_onnx_value widened = cd_onnx_reshape(x, &wide);
    return cd_onnx_transpose(context, &widened, within->inverse, entered);
}

static cd_status place_in_frame(cd_onnx_context *context, const frame *within,
                                const cd_onnx_value *x, cd_value *value) {
    cd_onnx_value entered;
    CD_TRY(enter_frame(context, within, x, &entered));
    return cd_onnx_place(context, &entered, within->lead, value);
}

static cd_status leave_frame(cd_onnx_context *context, const frame *within, cd_value y,
                             cd_onnx_value *result) {
    cd_onnx_value tensor = cd_onnx_tensor(y, &within->dims);
    return cd_onnx_transpose(context, &tensor, within->order, result);
}

// As a parameter, if the operand is an initializer with one value, or one for each channel.
static cd_status place_parameter(cd_onnx_context *context, const frame *within, int input,
                                 const cd_onnx_value *x, double fresh, cd_value *value) {
    cd_onnx_value entered = {0};
    cd_shape shape;
    CD_TRY(enter_frame(context, within, x, &entered));
    CD_TRY(cd_onnx_shape(context, &entered.dims, within->lead, &shape));
    int64_t channels = shape.extent[CD_C];
    if (!entered.trainable || entered.transposed || channels != cd_dims_volume(&entered.dims))
        return cd_onnx_place(context, &entered, within->lead, value);
    return cd_onnx_state(context, input, &entered,
                         cd_state_filled(context->pool, CD_STATE_PARAMETER, channels, fresh),
                         value);
}

cd_status cd_onnx_combine(cd_onnx_context *context, cd_onnx_combiner combine,
                          const cd_onnx_value *x, const cd_onnx_operand *operand,
                          cd_onnx_value *result) {
    const cd_onnx_value *other = operand->value;
    cd_dims dims = x->dims;
    if (!cd_dims_broadcast(&dims, &other->dims))
        return cd_onnx_refuse_pair(context, &x->dims, &other->dims);
    cd_value a = x->value, b = 0;
    if (!other->value && !operand->trained && cd_dims_volume(&other->dims) == 1 &&
        dims.rank == x->dims.rank) { // one number suits any view
        cd_onnx_value number = cd_onnx_reshape(other, &(cd_dims){0});
        CD_TRY(cd_onnx_place(context, &number, 0, &b));
        *result = *x;
        result->value = combine(context, a, b);
        result->expects = CD_EXPECTS_NOTHING;
        return CD_OK;
    }
    frame within = frame_of(context, x, &dims);
    cd_shape shape;
    CD_TRY(cd_onnx_shape(context, &within.dims, within.lead, &shape));
    CD_TRY(place_in_frame(context, &within, x, &a));
    CD_TRY(operand->trained
               ? place_parameter(context, &within, operand->input, other, operand->fresh, &b)
               : place_in_frame(context, &within, other, &b));
    return leave_frame(context, &within, combine(context, a, b), result);
}

static cd_value in_order(const cd_onnx_context *context, cd_value a, cd_value b) {
    return cd_binary(context->graph, context->op->op, a, b);
}

static cd_value reversed(const cd_onnx_context *context, cd_value a, cd_value b) {
    return in_order(context, b, a);
}

// Operator sets before 7 aligned the second operand by an attribute.
static cd_status align_second(const cd_onnx_context *context, int rank, cd_onnx_value *second) {
    int axis = 0;
    if (!cd_onnx_attribute(context, "axis"))
        return CD_OK;
    CD_TRY(cd_onnx_axis(cd_onnx_integer(context, "axis", 0), rank, &axis));
    cd_dims dims = second->dims;
    while (dims.rank < rank - axis)
        dims.at[dims.rank++] = 1;
    *second = cd_onnx_reshape(second, &dims);
    return CD_OK;
}

// Whether the constant is the weight or the bias that PyTorch has left to this Mul or Add.
static bool completes(const cd_onnx_context *context, const cd_onnx_value *x,
                      const cd_onnx_value *constant) {
    cd_op op = context->op->op;
    return constant->trainable && constant->dims.rank > 0 &&
           cd_dims_volume(&constant->dims) == cd_value_channels(context->graph, x->value) &&
           x->expects == (op == CD_OP_MULTIPLY ? CD_EXPECTS_WEIGHT : CD_EXPECTS_BIAS) &&
           (op == CD_OP_MULTIPLY || op == CD_OP_ADD);
}

// All operators with more than two operands commute.
static cd_status lower_binary(cd_onnx_context *context) {
    if (all_constant(context))
        return fold(context);
    int first = 0;
    while (!cd_onnx_input(context, first)->value)
        first++;
    cd_onnx_value y = *cd_onnx_input(context, first);
    bool greater = context->op->fold == fold_greater;
    for (int i = 0; i < context->node->input_count; i++) {
        if (i == first)
            continue;
        cd_onnx_value other = *cd_onnx_input(context, i);
        CD_TRY(i > first ? align_second(context, y.dims.rank, &other)
                         : align_second(context, other.dims.rank, &y));
        bool scales = context->op->op == CD_OP_MULTIPLY;
        cd_onnx_operand operand = {&other, i, completes(context, &y, &other), .fresh = scales};
        CD_TRY(cd_onnx_combine(context, (i < first) != greater ? reversed : in_order, &y, &operand,
                               &y));
        y.expects = operand.trained && scales ? CD_EXPECTS_BIAS : CD_EXPECTS_NOTHING;
    }
    return cd_onnx_give(context, 0, &y);
}

static cd_value slope_below_zero(const cd_onnx_context *context, cd_value x, cd_value slope) {
    return cd_leaky_relu(context->graph, x, slope);
}

static cd_status lower_prelu(cd_onnx_context *context) {
    cd_onnx_value y = *cd_onnx_input(context, 0), slope = *cd_onnx_input(context, 1);
    if (context->model->opset < 7 && slope.dims.rank == 1) // then it lay along the channels
        while (slope.dims.rank < y.dims.rank - 1)
            slope.dims.at[slope.dims.rank++] = 1;
    cd_onnx_operand operand = {&slope, 1, .trained = true, .fresh = 0.25};
    CD_TRY(cd_onnx_combine(context, slope_below_zero, &y, &operand, &y));
    return cd_onnx_give(context, 0, &y);
}

static cd_status fold_where(cd_onnx_context *context, const cd_dims *dims) {
    const cd_onnx_element *from[3] = {0};
    cd_onnx_value result;
    cd_onnx_element *to = NULL;
    for (int i = 0; i < 3; i++)
        CD_TRY(expanded_input(context, i, dims, &from[i]));
    CD_TRY(cd_onnx_constant(context, dims, cd_onnx_input(context, 1)->integer, &result, &to));
    for (int64_t i = 0, volume = cd_dims_volume(dims); i < volume; i++)
        to[i] = from[from[0][i].number != 0 ? 1 : 2][i];
    return cd_onnx_give(context, 0, &result);
}

static cd_status lower_where(cd_onnx_context *context) {
    cd_dims dims;
    CD_TRY(broadcast_inputs(context, &dims));
    if (all_constant(context))
        return fold_where(context, &dims);
    int first = 0;
    while (!cd_onnx_input(context, first)->value)
        first++;
    frame within = frame_of(context, cd_onnx_input(context, first), &dims);
    cd_shape shape;
    cd_value values[3];
    CD_TRY(cd_onnx_shape(context, &within.dims, within.lead, &shape));
    for (int i = 0; i < 3; i++)
        CD_TRY(place_in_frame(context, &within, cd_onnx_input(context, i), &values[i]));
    cd_onnx_value y;
    CD_TRY(leave_frame(context, &within, cd_select(context->graph, values[0], values[1], values[2]),
                       &y));
    return cd_onnx_give(context, 0, &y);
}

#define UNARY(name) name, lower_unary, 1, 1, .tensor_inputs = 1
#define BINARY(name) name, lower_binary, 2, 2, 2, true, " broadcast:i axis:i"
#define SEVERAL(name) name, lower_binary, 1, CD_ANY_INPUTS, CD_ANY_INPUTS, .folds = true
#define CONSTANT(name, inputs) name, fold, inputs, inputs, .folds = true

const cd_onnx_operator cd_onnx_pointwise_operators[] = {
    {UNARY("Relu"), .op = CD_OP_RELU},
    {UNARY("Tanh"), .op = CD_OP_TANH},
    {UNARY("Erf"), .op = CD_OP_ERF},
    {UNARY("Neg"), .folds = true, .op = CD_OP_NEGATE, .fold = fold_negate},
    {UNARY("Abs"), .folds = true, .op = CD_OP_ABS, .fold = fold_abs},
    {UNARY("Exp"), .folds = true, .op = CD_OP_EXP, .fold = fold_exp},
    {UNARY("Log"), .folds = true, .op = CD_OP_LOG, .fold = fold_log},
    {UNARY("Sqrt"), .folds = true, .op = CD_OP_SQRT, .fold = fold_sqrt},
    {UNARY("Reciprocal"), .folds = true, .apply = reciprocal, .fold = fold_reciprocal},
    {UNARY("LeakyRelu"), .attributes = " alpha:f", .apply = leaky_relu},
    {UNARY("Elu"), .attributes = " alpha:f", .apply = elu},
    {UNARY("Selu"), .attributes = " alpha:f gamma:f", .apply = selu},
    {UNARY("Sigmoid"), .apply = sigmoid},
    {UNARY("Softplus"), .apply = softplus},
    {UNARY("Mish"), .apply = mish},
    {UNARY("HardSigmoid"), .attributes = " alpha:f beta:f", .apply = hard_sigmoid},
    {UNARY("HardSwish"), .apply = hard_swish},
    {"Gelu", lower_gelu, 1, 1, 1, .attributes = " approximate:s"},
    {"Clip", lower_clip, 1, 3, 1, .attributes = " min:f max:f"},
    {"Dropout", lower_dropout, 1, 3, 1, .attributes = " ratio:f seed:i is_test:i"},
    {"Pow", lower_power, 2, 2, 1, .folds = true, .fold = pow},
    {"PRelu", lower_prelu, 2, 2, .tensor_inputs = 1},
    {"Where", lower_where, 3, 3, 3, .folds = true},
    {BINARY("Add"), .op = CD_OP_ADD, .fold = fold_add},
    {BINARY("Sub"), .op = CD_OP_SUBTRACT, .fold = fold_subtract},
    {BINARY("Mul"), .op = CD_OP_MULTIPLY, .fold = fold_multiply},
    {BINARY("Div"), .op = CD_OP_DIVIDE, .fold = fold_divide},
    {BINARY("Less"), .op = CD_OP_LESS, .fold = fold_less},
    {BINARY("Greater"), .op = CD_OP_LESS, .fold = fold_greater},
    {BINARY("Equal"), .op = CD_OP_EQUAL, .fold = fold_equal},
    {SEVERAL("Sum"), .op = CD_OP_ADD, .fold = fold_add},
    {SEVERAL("Min"), .op = CD_OP_MIN, .fold = fmin},
    {SEVERAL("Max"), .op = CD_OP_MAX, .fold = fmax},
    {"Mod", lower_modulo, 2, 2, 0, true, " fmod:i", .fold = fold_modulo},
    {CONSTANT("Not", 1), .fold = fold_not},
    {CONSTANT("Floor", 1), .fold = fold_floor},
    {CONSTANT("Ceil", 1), .fold = fold_ceil},
    {0},
};
