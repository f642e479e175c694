// The layers that treat each element alone. leaky_relu.c explains the pattern.
#include "model/layers/activations.h"

#include <math.h>

#include "model/layers/types.h"

// The bounds come first, since a value that lies on one has no gradient.
cd_value cd_clamp(cd_graph *graph, cd_value x, double least, double most) {
    if (least > -INFINITY)
        x = least == 0 ? cd_unary(graph, CD_OP_RELU, x)
                       : cd_binary(graph, CD_OP_MAX, cd_constant(graph, least), x);
    if (most < INFINITY)
        x = cd_binary(graph, CD_OP_MIN, cd_constant(graph, most), x);
    return x;
}

// The exponent is bounded on the branch that is not taken, whose gradient would be 0 * infinity.
cd_value cd_elu(cd_graph *graph, cd_value x, double alpha) {
    cd_value positive = cd_binary(graph, CD_OP_LESS, cd_constant(graph, 0), x);
    cd_value power =
        cd_unary(graph, CD_OP_EXP, cd_binary(graph, CD_OP_MIN, x, cd_constant(graph, 0)));
    return cd_select(graph, positive, x, cd_scale(graph, power, alpha, -alpha));
}

cd_value cd_gelu(cd_graph *graph, cd_value x, bool by_tanh) {
    cd_value step = 0;
    if (by_tanh) {
        double root = sqrt(2 / M_PI);
        cd_value factor = cd_scale(graph, cd_multiply(graph, x, x), 0.044715 * root, root);
        step = cd_unary(graph, CD_OP_TANH, cd_multiply(graph, x, factor));
    } else {
        step = cd_unary(graph, CD_OP_ERF, cd_scale(graph, x, M_SQRT1_2, 0));
    }
    return cd_multiply(graph, x, cd_scale(graph, step, 0.5, 0.5));
}

// The exponential stays finite, so that the gradient does.
cd_value cd_sigmoid(cd_graph *graph, cd_value x) {
    cd_value exponent = cd_clamp(graph, cd_unary(graph, CD_OP_NEGATE, x), -INFINITY, 80);
    cd_value one = cd_constant(graph, 1);
    return cd_divide(graph, one, cd_add(graph, one, cd_unary(graph, CD_OP_EXP, exponent)));
}

// m + log(exp(-m) + exp(x - m)) holds for any m. The usual form, with |x|, has a false corner at 0.
cd_value cd_softplus(cd_graph *graph, cd_value x) {
    cd_value m = cd_detach(graph, cd_unary(graph, CD_OP_RELU, x));
    cd_value sum = cd_add(graph, cd_unary(graph, CD_OP_EXP, cd_unary(graph, CD_OP_NEGATE, m)),
                          cd_unary(graph, CD_OP_EXP, cd_subtract(graph, x, m)));
    return cd_add(graph, m, cd_unary(graph, CD_OP_LOG, sum));
}

cd_value cd_hard_sigmoid(cd_graph *graph, cd_value x, double slope, double offset) {
    cd_value ramp = cd_unary(graph, CD_OP_RELU, cd_scale(graph, x, slope, offset));
    return cd_binary(graph, CD_OP_MIN, cd_constant(graph, 1), ramp);
}

cd_value cd_hard_swish(cd_graph *graph, cd_value x) {
    return cd_multiply(graph, x, cd_hard_sigmoid(graph, x, 1.0 / 6, 0.5));
}

cd_value cd_dropout(cd_graph *graph, cd_value x, double probability) {
    if (probability == 0)
        return x;
    cd_shape shape = cd_value_shape(graph, x);
    cd_value dropped =
        cd_binary(graph, CD_OP_LESS, cd_random(graph, &shape), cd_constant(graph, probability));
    cd_value kept = cd_scale(graph, x, probability < 1 ? 1 / (1 - probability) : 0, 0);
    return cd_select(graph, dropped, cd_constant(graph, 0), kept);
}

static cd_value relu(cd_graph *graph, cd_value x, const cd_layer *layer) {
    (void)layer;
    return cd_unary(graph, CD_OP_RELU, x);
}

const cd_layer_type cd_relu_layer = {"relu", "max(x, 0)", cd_no_options, CD_POINTWISE(relu)};

static cd_value hyperbolic_tangent(cd_graph *graph, cd_value x, const cd_layer *layer) {
    (void)layer;
    return cd_unary(graph, CD_OP_TANH, x);
}

const cd_layer_type cd_tanh_layer = {"tanh", "the hyperbolic tangent", cd_no_options,
                                     CD_POINTWISE(hyperbolic_tangent)};

static cd_value sigmoid(cd_graph *graph, cd_value x, const cd_layer *layer) {
    (void)layer;
    return cd_sigmoid(graph, x);
}

const cd_layer_type cd_sigmoid_layer = {"sigmoid", "1 / (1 + exp(-x))", cd_no_options,
                                        CD_POINTWISE(sigmoid)};

static cd_value silu(cd_graph *graph, cd_value x, const cd_layer *layer) {
    (void)layer;
    return cd_multiply(graph, x, cd_sigmoid(graph, x));
}

const cd_layer_type cd_silu_layer = {"silu", "x * sigmoid(x)", cd_no_options, CD_POINTWISE(silu)};

static cd_value softplus(cd_graph *graph, cd_value x, const cd_layer *layer) {
    (void)layer;
    return cd_softplus(graph, x);
}

const cd_layer_type cd_softplus_layer = {"softplus", "log(1 + exp(x))", cd_no_options,
                                         CD_POINTWISE(softplus)};

static cd_value hard_sigmoid(cd_graph *graph, cd_value x, const cd_layer *layer) {
    (void)layer;
    return cd_hard_sigmoid(graph, x, 1.0 / 6, 0.5);
}

const cd_layer_type cd_hard_sigmoid_layer = {"hard_sigmoid", "x / 6 + 1 / 2, kept within 0 and 1",
                                             cd_no_options, CD_POINTWISE(hard_sigmoid)};

static cd_value hard_swish(cd_graph *graph, cd_value x, const cd_layer *layer) {
    (void)layer;
    return cd_hard_swish(graph, x);
}

const cd_layer_type cd_hard_swish_layer = {"hard_swish", "x * hard_sigmoid(x)", cd_no_options,
                                           CD_POINTWISE(hard_swish)};

static cd_value elu(cd_graph *graph, cd_value x, const cd_layer *layer) {
    return cd_elu(graph, x, cd_layer_number(layer, "alpha"));
}

const cd_layer_type cd_elu_layer = {
    "elu", "x where it is positive, else alpha * (exp(x) - 1)",
    (const cd_option[]){{"alpha", CD_OPTION_NUMBER, "the depth below 0", .fallback = 1}, {0}},
    CD_POINTWISE(elu)};

static cd_value gelu(cd_graph *graph, cd_value x, const cd_layer *layer) {
    return cd_gelu(graph, x, cd_layer_word_is(layer, "approximate", "tanh"));
}

const cd_layer_type cd_gelu_layer = {
    "gelu", "x times the normal distribution function of x",
    (const cd_option[]){{"approximate", CD_OPTION_WORD, "of erf", CD_WORDS("none", "tanh")}, {0}},
    CD_POINTWISE(gelu)};

static cd_value scale(cd_graph *graph, cd_value x, const cd_layer *layer) {
    return cd_scale(graph, x, cd_layer_number(layer, "by"), cd_layer_number(layer, "plus"));
}

const cd_layer_type cd_scale_layer = {
    .name = "scale",
    .help = "by * x + plus",
    .options =
        (const cd_option[]){
            {"by", CD_OPTION_NUMBER, "the factor", .fallback = 1},
            {"plus", CD_OPTION_NUMBER, "what is added after it", .fallback = 0},
            {0},
        },
    CD_POINTWISE(scale),
};

static cd_value clamp(cd_graph *graph, cd_value x, const cd_layer *layer) {
    return cd_clamp(graph, x, cd_layer_number(layer, "min"), cd_layer_number(layer, "max"));
}

static cd_status lower_clamp(cd_lowering *lowering, const cd_layer *layer) {
    double least = cd_layer_number(layer, "min"), most = cd_layer_number(layer, "max");
    if (least == -INFINITY && most == INFINITY)
        return CD_REFUSE("needs `min`, `max` or both");
    if (least > most)
        return CD_REFUSE("its min of %g is above its max of %g", least, most);
    return cd_lower_pointwise(lowering, layer);
}

const cd_layer_type cd_clamp_layer = {
    .name = "clamp",
    .help = "x, kept within bounds",
    .options =
        (const cd_option[]){
            {"min", CD_OPTION_NUMBER, "the lower bound", .fallback = -INFINITY},
            {"max", CD_OPTION_NUMBER, "the upper bound", .fallback = INFINITY},
            {0},
        },
    CD_ONE_INPUT,
    .lower = lower_clamp,
    .pointwise = clamp,
};

static cd_value dropout(cd_graph *graph, cd_value x, const cd_layer *layer) {
    return cd_dropout(graph, x, cd_layer_number(layer, "p"));
}

static cd_status lower_dropout(cd_lowering *lowering, const cd_layer *layer) {
    if (lowering->training)
        return cd_lower_pointwise(lowering, layer);
    *lowering->output = cd_lowering_input(lowering, 0);
    return CD_OK;
}

const cd_layer_type cd_dropout_layer = {
    .name = "dropout",
    .help = "in training, zeroes elements at random and scales up the others",
    .options =
        (const cd_option[]){
            {"p", CD_OPTION_NUMBER, "the share that is zeroed", .fallback = 0.5, .most = 1},
            {0},
        },
    CD_ONE_INPUT,
    .lower = lower_dropout,
    .pointwise = dropout,
};

static cd_status lower_prelu(cd_lowering *lowering, const cd_layer *layer) {
    (void)layer;
    cd_layer_value x = cd_lowering_input(lowering, 0);
    int64_t channels = cd_value_channels(lowering->graph, x.value);
    cd_value slope = cd_lowering_state(
        lowering, "weight", cd_state_filled(lowering->pool, CD_STATE_PARAMETER, channels, 0.25));
    return cd_lowering_give(lowering, cd_leaky_relu(lowering->graph, x.value, slope), x.flat);
}

const cd_layer_type cd_prelu_layer = {"prelu", "leaky_relu that learns a slope for each channel",
                                      cd_no_options, CD_ONE_INPUT, .lower = lower_prelu};
