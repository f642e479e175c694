// The losses whose target has the shape of their input: mse, l1 and bce.
#include "model/layers/activations.h"
#include "model/layers/types.h"
#include "model/losses/objective.h"

typedef cd_value (*error_function)(cd_graph *graph, cd_value x, cd_value target);

static cd_value squared_error(cd_graph *graph, cd_value x, cd_value target) {
    cd_value difference = cd_subtract(graph, x, target);
    return cd_multiply(graph, difference, difference);
}

static cd_value absolute_error(cd_graph *graph, cd_value x, cd_value target) {
    return cd_unary(graph, CD_OP_ABS, cd_subtract(graph, x, target));
}

static cd_value binary_surprise(cd_graph *graph, cd_value x, cd_value target) {
    return cd_subtract(graph, cd_softplus(graph, x), cd_multiply(graph, x, target));
}

static cd_status lower_mean(cd_lowering *lowering, const cd_layer *layer, error_function error) {
    cd_value x = cd_lowering_input(lowering, 0).value, target = 0;
    cd_shape shape = cd_value_shape(lowering->graph, x);
    cd_target wanted = {.probabilities = error == binary_surprise};
    memcpy(wanted.extent, shape.extent, sizeof wanted.extent);
    CD_TRY(cd_target_request(lowering, &wanted, &target));
    cd_ratio_add_mean(lowering, "loss", error(lowering->graph, x, target),
                      cd_layer_number(layer, "weight"));
    return CD_OK;
}

static cd_status lower_mse(cd_lowering *lowering, const cd_layer *layer) {
    return lower_mean(lowering, layer, squared_error);
}

static cd_status lower_l1(cd_lowering *lowering, const cd_layer *layer) {
    return lower_mean(lowering, layer, absolute_error);
}

static cd_status lower_bce(cd_lowering *lowering, const cd_layer *layer) {
    return lower_mean(lowering, layer, binary_surprise);
}

static const cd_option options[] = {CD_LOSS_WEIGHT_OPTION, {0}};

const cd_layer_type cd_mse_loss = {"mse", "the mean squared error", options, CD_ONE_INPUT,
                                   .lower = lower_mse};
const cd_layer_type cd_l1_loss = {"l1", "the mean absolute error", options, CD_ONE_INPUT,
                                  .lower = lower_l1};
const cd_layer_type cd_bce_loss = {"bce", "binary cross-entropy, on logits", options, CD_ONE_INPUT,
                                   .lower = lower_bce};
