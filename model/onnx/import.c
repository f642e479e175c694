// A model as a network: a layer for each node that depends on the input. Lowering one evaluates the
// constant nodes before it too.
#include <inttypes.h>

#include "model/onnx/operator.h"

static cd_status start(cd_lowering *lowering, const cd_onnx *model) {
    cd_onnx_context *context = lowering->imported = CD_NEW(lowering->pool, cd_onnx_context, 1);
    *context = (cd_onnx_context){.lowering = lowering,
                                 .pool = lowering->pool,
                                 .graph = lowering->graph,
                                 .model = model,
                                 .values = CD_NEW(lowering->pool, cd_onnx_value, model->slot_count),
                                 .batch = cd_max(model->input_dims.at[0], 1),
                                 .batched = model->input_dims.at[0] != 1};
    for (int i = 0; i < model->slot_count; i++) {
        const cd_stored *stored = model->slots[i].stored;
        if (stored && model->slots[i].producer == CD_NO_NODE)
            context->values[i] = (cd_onnx_value){.known = true,
                                                 .dims = stored->dims,
                                                 .integer = stored->integer,
                                                 .stored = stored,
                                                 .trainable = !stored->integer,
                                                 .slot = i};
    }
    cd_layer_value input = lowering->tensors[CD_NETWORK_INPUT];
    cd_shape shape = cd_value_shape(lowering->graph, input.value);
    const cd_dims *declared = &model->input_dims;
    cd_dims dims = {declared->rank, {context->batch, cd_shape_volume(&shape)}};
    for (int axis = 1; axis < dims.rank && dims.rank > 2; axis++) {
        dims.at[axis] = shape.extent[cd_onnx_graph_axis(&dims, 1, axis)];
        context->resized |= axis >= 2 && declared->at[axis] && declared->at[axis] != dims.at[axis];
    }
    if ((declared->at[1] && declared->at[1] != dims.at[1]) ||
        cd_dims_volume(&dims) != context->batch * cd_shape_volume(&shape))
        return CD_REFUSE("the model takes %" PRId64 " %s, but the data is %s", declared->at[1],
                         dims.rank > 2 ? "channels" : "values a sample",
                         cd_lowering_describe(lowering, input));
    context->values[model->input] = cd_onnx_tensor(input.value, &dims);
    return CD_OK;
}

static cd_status check_known(const cd_onnx_context *context, int slot) {
    const cd_onnx_slot *named = &context->model->slots[slot];
    if (context->values[slot].known)
        return CD_OK;
    const cd_onnx_node *producer = &context->model->nodes[named->producer];
    return CD_REFUSE("it needs '%s', a further output of the %s '%s', which is not supported",
                     named->name, producer->proto->op_type, producer->name);
}

static cd_status evaluate(cd_onnx_context *context, int node, const cd_onnx_operator *op) {
    context->node = &context->model->nodes[node];
    context->op = op;
    context->node_constants = 0;
    for (int i = 0; i < context->node->input_count; i++)
        if (context->node->inputs[i] != CD_NO_SLOT)
            CD_TRY(check_known(context, context->node->inputs[i]));
    return op->lower(context);
}

// A result has the input's spatial axes, or none: any other is given as a row of values.
static cd_status give_output(cd_onnx_context *context, int slot) {
    CD_TRY(check_known(context, slot));
    cd_onnx_value y = context->values[slot];
    int lead = cd_onnx_lead(context, &y.dims), dims = context->model->input_dims.rank - 2;
    int axes = y.dims.rank - lead;
    cd_shape shape = cd_value_shape(context->graph, y.value);
    bool lacks_channels = axes == dims && shape.extent[CD_C] == 1 && cd_shape_pixels(&shape) > 1;
    bool image = dims > 0 && (axes == dims + 1 || lacks_channels);
    cd_dims wanted = {image ? dims + 2 : 2, {context->batch, image ? 1 : cd_shape_volume(&shape)}};
    for (int i = 1; image && i <= axes; i++)
        wanted.at[wanted.rank - i] = y.dims.at[y.dims.rank - i];
    y = cd_onnx_reshape(&y, &wanted);
    context->lowering->output->flat = !image;
    return cd_onnx_place(context, &y, 1, &context->lowering->output->value);
}

static cd_status lower_up_to(cd_onnx_context *context, const cd_onnx_layer *own) {
    for (; context->next_node < own->node; context->next_node++) {
        const cd_onnx_operator *op = own->operators[context->next_node];
        if (op && evaluate(context, context->next_node, op) != CD_OK)
            return CD_REFUSE("before it, node '%s' (%s): %s", context->node->name, op->name,
                             cd_error_message());
    }
    CD_TRY(evaluate(context, context->next_node++, own->operators[own->node]));
    if (own->model->slots[own->output].producer == own->node)
        return give_output(context, own->output);
    return cd_lowering_give(context->lowering, context->values[context->node->outputs[0]].value,
                            false);
}

static cd_status lower(cd_lowering *lowering, const cd_layer *layer) {
    const cd_onnx_layer *own = layer->imported;
    if (!lowering->imported)
        CD_TRY(start(lowering, own->model));
    cd_onnx_context *context = lowering->imported;
    cd_status status = lower_up_to(context, own);
    if (status == CD_OK || !context->resized)
        return status;
    cd_dims size = {.rank = own->model->facts.dims};
    memcpy(size.at, &own->model->input_dims.at[2], (size_t)size.rank * sizeof *size.at);
    return CD_FAIL(status,
                   "%s. The model was exported for inputs of %s; give it that size, or export it "
                   "with dynamic axes",
                   cd_error_message(), cd_dims_describe(lowering->pool, &size));
}

// The initializer that a slot is, under another shape at most; or NULL.
static const char *initializer_behind(const cd_onnx *model, int slot) {
    enum { MOST_STEPS = 4 };
    for (int step = 0; step < MOST_STEPS && slot != CD_NO_SLOT; step++) {
        const cd_onnx_slot *named = &model->slots[slot];
        if (named->producer == CD_NO_NODE)
            return named->stored ? named->name : NULL;
        const cd_onnx_node *node = &model->nodes[named->producer];
        if (cd_onnx_node_is(node, "Identity"))
            return named->name;
        bool reshapes = cd_onnx_node_is(node, "Unsqueeze") || cd_onnx_node_is(node, "Reshape") ||
                        cd_onnx_node_is(node, "Transpose");
        slot = reshapes && node->input_count ? node->inputs[0] : CD_NO_SLOT;
    }
    return NULL;
}

// The PyTorch module's path, where a parameter's name gives it.
static const char *layer_name(cd_pool *pool, const cd_onnx *model, const cd_onnx_node *node) {
    for (int i = 0; i < node->input_count; i++) {
        const char *name = initializer_behind(model, node->inputs[i]);
        int length = name ? cd_onnx_module_length(name) : -1;
        if (length > 1)
            return cd_pool_printf(pool, "%.*s", length - 1, name);
    }
    return node->name;
}

static cd_status find_output(cd_pool *pool, const cd_onnx *model, const char *name, int *slot) {
    const Onnx__GraphProto *graph = model->proto->graph;
    *slot = cd_onnx_find_slot(model, name ? name : graph->output[0]->name);
    for (int i = model->node_count - 1; i >= 0 && *slot == CD_NO_SLOT && name; i--) {
        const cd_onnx_node *node = &model->nodes[i];
        if (node->output_count &&
            (strcmp(node->name, name) == 0 || strcmp(layer_name(pool, model, node), name) == 0))
            *slot = node->outputs[0];
    }
    if (*slot == CD_NO_SLOT)
        return CD_REFUSE(
            "model.output: it has no output or layer named '%s'; its first output is '%s'", name,
            graph->output[0]->name);
    return CD_OK;
}

// Whether the node's result depends on the input's values, given which nodes before it do.
static cd_status check_inputs(const cd_onnx *model, const cd_onnx_node *node,
                              const cd_onnx_operator *op, const int *layer_of, bool *varies) {
    *varies = false;
    for (int i = 0; i < node->input_count - op->glances; i++) {
        int slot = node->inputs[i];
        if (slot == CD_NO_SLOT ||
            (slot != model->input && layer_of[model->slots[slot].producer] < 0))
            continue;
        if (i >= op->tensor_inputs)
            return CD_REFUSE("its input '%s' must be a constant, but depends on the model's input",
                             model->slots[slot].name);
        *varies = true;
    }
    if (!*varies && !op->folds)
        return CD_REFUSE("this operator is not supported on constants alone; export the model with "
                         "constant folding");
    return CD_OK;
}

static cd_layer make_layer(cd_pool *pool, const cd_onnx_layer *shared, int index) {
    const cd_onnx_node *node = &shared->model->nodes[index];
    cd_onnx_layer *own = CD_NEW(pool, cd_onnx_layer, 1);
    *own = *shared;
    own->node = index;
    cd_layer_type *type = CD_NEW(pool, cd_layer_type, 1);
    *type = (cd_layer_type){.name = node->proto->op_type, .lower = lower};
    return (cd_layer){.type = type,
                      .name = layer_name(pool, shared->model, node),
                      .alias = node->name,
                      .where = shared->model->files.path,
                      .imported = own};
}

static cd_status add_layers(cd_pool *pool, const cd_onnx *model, const char *output,
                            cd_network *network) {
    cd_onnx_layer shared = {.model = model,
                            .operators = CD_NEW(pool, const cd_onnx_operator *, model->node_count)};
    CD_TRY(find_output(pool, model, output, &shared.output));
    const bool *needed = cd_onnx_needed_nodes(pool, model, model->nodes, shared.output);
    int *layer_of = CD_NEW(pool, int, model->node_count + 1) + 1; // of each node, or -1
    layer_of[CD_NO_NODE] = -1;
    network->layer_count = 0;
    for (int i = 0; i < model->node_count; i++) {
        const cd_onnx_node *node = &model->nodes[i];
        bool varies = false;
        if (needed[i] &&
            (cd_onnx_operator_find(node, &shared.operators[i]) != CD_OK ||
             check_inputs(model, node, shared.operators[i], layer_of, &varies) != CD_OK))
            return CD_REFUSE("node '%s' (%s): %s", node->name, node->proto->op_type,
                             cd_error_message());
        layer_of[i] = varies ? network->layer_count : -1;
        if (varies)
            *CD_PUSH(pool, network->layers, network->layer_count) = make_layer(pool, &shared, i);
    }
    network->output = layer_of[model->slots[shared.output].producer];
    if (network->output < 0)
        return CD_REFUSE("its output '%s' is not computed from its input",
                         model->slots[shared.output].name);
    return CD_OK;
}

// The exporters make up names such as "onnx::Mul_7", "/Constant_output_0" and "val_7".
static bool is_module_name(const char *name) {
    return !strpbrk(name, ":/") && strncmp(name, "val_", strlen("val_")) != 0;
}

const char *cd_onnx_untrained(cd_pool *pool, const cd_step *step) {
    const cd_onnx_context *context = step->lowering->imported;
    if (!context || !context->model->from_pytorch)
        return NULL;
    const cd_onnx *model = context->model;
    bool *passed_over = CD_NEW(pool, bool, model->slot_count);
    for (int i = 0; i < step->lowering->network->layer_count; i++) {
        const cd_layer *layer = &step->lowering->network->layers[i];
        const cd_onnx_node *node = &model->nodes[((const cd_onnx_layer *)layer->imported)->node];
        for (int k = 0; k < node->input_count && !layer->frozen; k++)
            if (node->inputs[k] != CD_NO_SLOT && context->values[node->inputs[k]].trainable)
                passed_over[context->values[node->inputs[k]].slot] = true;
    }
    for (int i = 0; i < context->binding_count; i++) {
        const cd_onnx_binding *bound = &context->bindings[i];
        passed_over[context->values[model->nodes[bound->node].inputs[bound->input]].slot] = false;
    }
    int count = 0;
    const char *first = NULL;
    for (int slot = 0; slot < model->slot_count; slot++)
        if (passed_over[slot] && is_module_name(model->slots[slot].name) && count++ == 0)
            first = model->slots[slot].name;
    if (count == 0)
        return NULL;
    return cd_pool_printf(pool, "not the weight of a layer, so neither trained nor saved: '%s'%s",
                          first, count > 1 ? cd_pool_printf(pool, " and %d more", count - 1) : "");
}

cd_status cd_onnx_import(cd_pool *pool, const cd_onnx *model, const char *output,
                         cd_network *network) {
    if (add_layers(pool, model, output, network) != CD_OK)
        return CD_REFUSE("%s: %s", model->files.path, cd_error_message());
    network->dims = model->facts.dims;
    cd_layer *losses = CD_NEW(pool, cd_layer, network->loss_count);
    for (int i = 0; i < network->loss_count; i++) {
        losses[i] = network->losses[i];
        losses[i].input_count = 0;
    }
    network->losses = losses;
    return CD_OK;
}
