#include "model/optimizer.h"

#include <math.h>

#include "model/lowering.h"

typedef struct {
    cd_pool *pool;
    cd_graph *graph;
    const cd_optimizer *optimizer;
    cd_value rate;
    cd_value first_rate, second_scale; // Adam's rate and root mean square, corrected for bias
} updater;

// Zeros at first, and shaped like the parameter.
static cd_value moment(const updater *with, int parameter, const char *suffix) {
    cd_state state = *cd_graph_state_at(with->graph, parameter);
    state.name = cd_pool_printf(with->pool, "%s.%s", state.name, suffix);
    state.role = CD_STATE_OPTIMIZER;
    state.initialize = NULL;
    state.initializer = NULL;
    state.pretrained = false;
    return cd_graph_state(with->graph, &state);
}

static cd_value plus_scaled(cd_graph *graph, cd_value a, double by, cd_value b) {
    return by == 0 ? a : cd_add(graph, a, cd_scale(graph, b, by, 0));
}

// Assigns decay * state + share, and gives that.
static cd_value accumulate(cd_graph *graph, cd_value state, double decay, cd_value share) {
    cd_value next = plus_scaled(graph, share, decay, state);
    cd_graph_assign(graph, state, next);
    return next;
}

static cd_value sgd_step(const updater *with, int parameter, cd_value gradient) {
    cd_graph *graph = with->graph;
    double momentum = with->optimizer->momentum;
    if (momentum != 0) {
        cd_value state = moment(with, parameter, "momentum_buffer");
        cd_value velocity = accumulate(graph, state, momentum, gradient);
        gradient =
            with->optimizer->nesterov ? plus_scaled(graph, gradient, momentum, velocity) : velocity;
    }
    return cd_multiply(graph, gradient, with->rate);
}

static cd_value adam_step(const updater *with, int parameter, cd_value gradient) {
    cd_graph *graph = with->graph;
    const double *betas = with->optimizer->betas;
    cd_value first = accumulate(graph, moment(with, parameter, "exp_avg"), betas[0],
                                cd_scale(graph, gradient, 1 - betas[0], 0));
    cd_value square = cd_multiply(graph, gradient, gradient);
    cd_value second = accumulate(graph, moment(with, parameter, "exp_avg_sq"), betas[1],
                                 cd_scale(graph, square, 1 - betas[1], 0));
    cd_value root = cd_multiply(graph, cd_unary(graph, CD_OP_SQRT, second), with->second_scale);
    return cd_divide(graph, cd_multiply(graph, first, with->first_rate),
                     cd_add(graph, root, cd_constant(graph, with->optimizer->eps)));
}

// 1 / (1 - beta^step), through a tanh: in fp32 the subtraction would lose three digits.
static cd_value unbias(cd_graph *graph, double beta) {
    if (beta == 0)
        return cd_constant(graph, 1);
    cd_value angle = cd_scale(graph, cd_scalar(graph, CD_SCALAR_STEP), -log(beta) / 2, 0);
    cd_value half = cd_constant(graph, 0.5);
    return cd_add(graph, cd_divide(graph, half, cd_unary(graph, CD_OP_TANH, angle)), half);
}

static void update(const updater *with, int parameter, cd_value gradient) {
    cd_graph *graph = with->graph;
    cd_optimizer_kind kind = with->optimizer->kind;
    double decay = with->optimizer->weight_decay;
    cd_value state = cd_graph_state_value(graph, parameter), weights = state;
    if (kind != CD_OPTIMIZER_ADAMW)
        gradient = plus_scaled(graph, gradient, decay, weights);
    else if (decay != 0)
        weights = cd_multiply(graph, weights, cd_scale(graph, with->rate, -decay, 1));
    cd_value step = kind == CD_OPTIMIZER_SGD ? sgd_step(with, parameter, gradient)
                                             : adam_step(with, parameter, gradient);
    cd_graph_assign(graph, state, cd_subtract(graph, weights, step));
}

// What the gradients are multiplied by, so that with `correction` their norm is `most` at most.
static cd_value clipping(cd_graph *graph, const cd_value *gradients, int count, double most,
                         cd_value correction) {
    cd_shape one = cd_shape_of_channels(CD_FORM_SHARED, 1);
    cd_value squares = 0;
    for (int i = count - 1; i >= 0; i--) {
        if (!gradients[i])
            continue;
        cd_graph_resume_layer(graph, cd_graph_state_at(graph, i)->layer);
        cd_value own = cd_reduce(graph, CD_REDUCE_SQUARES, gradients[i], &one);
        squares = squares ? cd_add(graph, squares, own) : own;
    }
    cd_value norm = cd_unary(graph, CD_OP_SQRT, squares);
    if (correction)
        norm = cd_multiply(graph, norm, correction);
    cd_value share = cd_divide(graph, cd_constant(graph, most), cd_scale(graph, norm, 1, 1e-6));
    share = cd_binary(graph, CD_OP_MIN, share, cd_constant(graph, 1));
    return correction ? cd_multiply(graph, share, correction) : share;
}

cd_status cd_optimizer_apply(cd_pool *pool, cd_graph *graph, const cd_optimizer *optimizer,
                             cd_value loss, cd_value correction) {
    updater with = {pool, graph, optimizer, .rate = cd_scalar(graph, CD_SCALAR_RATE)};
    if (optimizer->kind != CD_OPTIMIZER_SGD) {
        with.first_rate = cd_multiply(graph, with.rate, unbias(graph, optimizer->betas[0]));
        with.second_scale = cd_unary(graph, CD_OP_SQRT, unbias(graph, optimizer->betas[1]));
    }
    int count = cd_graph_state_count(graph), trained = 0;
    const cd_value *gradients = cd_graph_gradients(graph, loss);
    for (int i = 0; i < count; i++)
        trained += gradients[i] != 0;
    if (trained == 0)
        return CD_FAIL(CD_BAD_INPUT, "there is nothing to train: the loss depends on no layer "
                                     "that has weights and is not in model.freeze");
    if (optimizer->clip_norm > 0)
        correction = clipping(graph, gradients, count, optimizer->clip_norm, correction);
    for (int i = count - 1; i >= 0; i--) {
        if (!gradients[i])
            continue;
        cd_graph_resume_layer(graph, cd_graph_state_at(graph, i)->layer);
        update(&with, i, correction ? cd_multiply(graph, gradients[i], correction) : gradients[i]);
    }
    return CD_OK;
}
