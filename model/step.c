#include "model/step.h"

#include "model/losses/metrics.h"
#include "model/losses/objective.h"
#include "model/optimizer.h"

// The input belongs to whichever layer comes first.
static void begin_layer(cd_lowering *lowering, const char *name, const char *type) {
    cd_graph_begin_layer(lowering->graph, name, type);
    cd_layer_value *input = &lowering->tensors[CD_NETWORK_INPUT];
    if (input->value)
        return;
    cd_shape shape = {.form = CD_FORM_BATCHED};
    memcpy(shape.extent, lowering->options->input, sizeof shape.extent);
    input->value = cd_graph_source(lowering->graph, CD_SOURCE_INPUT, &shape);
}

static cd_status lower(cd_lowering *lowering, const cd_layer *layer, const char *kind) {
    const char *type = layer->type->name, *name = layer->name ? layer->name : type;
    lowering->layer = layer;
    begin_layer(lowering, name, type);
    cd_status status = layer->type->lower(lowering, layer);
    if (status == CD_OK && lowering->output->value) {
        cd_shape shape = cd_value_shape(lowering->graph, lowering->output->value);
        status = cd_shape_check(&shape, "result");
    }
    if (status != CD_OK)
        return CD_FAIL(status, "%s%s%s '%s' (%s): %s", layer->where ? layer->where : "",
                       layer->where ? ": " : "", kind, name, type, cd_error_message());
    return CD_OK;
}

static cd_status lower_layers(cd_lowering *lowering) {
    for (int i = 0; i < lowering->network->layer_count; i++) {
        lowering->output = &lowering->tensors[i];
        CD_TRY(lower(lowering, &lowering->network->layers[i], "layer"));
        cd_graph_end_layer(lowering->graph, lowering->output->value);
    }
    return CD_OK;
}

static cd_status lower_losses(cd_lowering *lowering) {
    const cd_network *network = lowering->network;
    if (network->loss_count == 0)
        return CD_FAIL(CD_BAD_INPUT, "the job has no `loss`, which training and evaluation need");
    lowering->output = CD_NEW(lowering->pool, cd_layer_value, 1);
    for (int i = 0; i < network->loss_count; i++) {
        CD_TRY(lower(lowering, &network->losses[i], "loss"));
        if (i == network->loss_count - 1 && !lowering->training)
            cd_metrics_add(lowering, lowering->tensors[network->output]);
        if (i == network->loss_count - 1)
            cd_figures_publish(lowering);
        cd_graph_end_layer(lowering->graph, lowering->ratios[i].numerator);
    }
    return CD_OK;
}

static cd_status lower_prediction(cd_lowering *lowering) {
    const cd_network *network = lowering->network;
    bool argmax = lowering->options->argmax, own_layer = argmax || network->layer_count == 0;
    if (own_layer)
        begin_layer(lowering, "prediction", argmax ? "argmax" : "copy");
    else
        cd_graph_resume_layer(lowering->graph, (int)cd_max(network->output, 0));
    cd_layer_value output = lowering->tensors[network->output];
    if (argmax)
        CD_TRY(cd_metrics_classify(lowering, output, &output.value));
    cd_graph_predict(lowering->graph, output.value);
    if (own_layer)
        cd_graph_end_layer(lowering->graph, output.value);
    return CD_OK;
}

static cd_status lower_update(cd_lowering *lowering) {
    cd_value correction = 0;
    cd_graph_resume_layer(lowering->graph, cd_graph_layer_count(lowering->graph) - 1);
    cd_value objective = cd_figure_objective(lowering, &correction);
    return cd_optimizer_apply(lowering->pool, lowering->graph, &lowering->options->optimizer,
                              objective, correction);
}

cd_status cd_step_build(cd_pool *pool, const cd_network *network, const cd_step_options *options,
                        cd_step *step) {
    cd_shape input = {.form = CD_FORM_BATCHED};
    memcpy(input.extent, options->input, sizeof input.extent);
    if (cd_shape_check(&input, "input") != CD_OK)
        return CD_FAIL(CD_BAD_INPUT, "the network: %s", cd_error_message());
    cd_step_options *kept = CD_NEW(pool, cd_step_options, 1);
    *kept = *options;
    cd_lowering *lowering = CD_NEW(pool, cd_lowering, 1);
    *lowering =
        (cd_lowering){.pool = pool,
                      .graph = cd_graph_create(pool, options->precision),
                      .network = network,
                      .options = kept,
                      .training = options->purpose == CD_PURPOSE_TRAIN,
                      .tensors = CD_NEW(pool, cd_layer_value, network->layer_count + 1) + 1};
    CD_TRY(lower_layers(lowering));
    CD_TRY(options->purpose == CD_PURPOSE_PREDICT ? lower_prediction(lowering)
                                                  : lower_losses(lowering));
    if (lowering->training)
        CD_TRY(lower_update(lowering));

    cd_layer_value output = lowering->tensors[network->output];
    *step = (cd_step){.graph = lowering->graph,
                      .flat = output.flat,
                      .target = lowering->target,
                      .lowering = lowering};
    cd_shape shape = cd_value_shape(lowering->graph, output.value);
    memcpy(step->output, shape.extent, sizeof step->output);
    return CD_OK;
}
