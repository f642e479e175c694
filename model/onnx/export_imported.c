// Exporting a model that was imported: its own nodes, so that it takes the sizes that it took, with
// the states in place of the parameters that it came with.
#include "model/onnx/builder.h"
#include "model/onnx/operator.h"

typedef struct {
    cd_onnx_builder *builder;
    const cd_onnx *model;
    const char **names;   // of each slot
    cd_onnx_node *nodes;  // the model's, less the inputs that states replace or inference ignores
    const char ***states; // of each node: NULL, or for each input NULL or what replaces it
} rewriter;

static bool same_dims(const cd_state *state, const cd_dims *dims) {
    cd_dims stored = {.rank = state->stored_rank};
    memcpy(stored.at, state->stored, sizeof state->stored);
    return cd_dims_equal(&stored, dims);
}

static const char *as_taken(cd_onnx_builder *builder, const cd_onnx_binding *binding) {
    const cd_state *state = cd_graph_state_at(builder->lowering->graph, binding->state);
    if (binding->transposed) {
        const char *name = CD_EMIT(builder, "Transpose", state->name);
        cd_onnx_set_integers(builder, "perm", (int64_t[]){1, 0}, 2);
        return name;
    }
    if (same_dims(state, &binding->dims))
        return state->name;
    return CD_EMIT(builder, "Reshape", state->name,
                   cd_onnx_emit_integers(builder, binding->dims.at, binding->dims.rank));
}

static void bind_states(rewriter *with) {
    cd_onnx_builder *builder = with->builder;
    const cd_graph *graph = builder->lowering->graph;
    for (int i = 0; i < cd_graph_state_count(graph); i++) {
        const cd_state *state = cd_graph_state_at(graph, i);
        if (state->role == CD_STATE_CONSTANT)
            continue;
        cd_onnx_add_state(builder, state);
        int slot = cd_onnx_find_slot(with->model, state->name);
        if (slot != CD_NO_SLOT) // something may still read the old values, or only their shape
            with->names[slot] = cd_onnx_fresh_name(builder, "original");
    }
    const cd_onnx_context *context = builder->lowering->imported;
    for (int i = 0; i < context->binding_count; i++) {
        const cd_onnx_binding *binding = &context->bindings[i];
        cd_onnx_node *node = &with->nodes[binding->node];
        if (!with->states[binding->node]) {
            size_t bytes = (size_t)node->input_count * sizeof *node->inputs;
            with->states[binding->node] = CD_NEW(builder->pool, const char *, node->input_count);
            node->inputs =
                memcpy(CD_NEW(builder->pool, int, node->input_count), node->inputs, bytes);
        }
        with->states[binding->node][binding->input] = as_taken(builder, binding);
        node->inputs[binding->input] = CD_NO_SLOT;
    }
}

static char *slot_name(const rewriter *with, int slot) {
    return (char *)(slot == CD_NO_SLOT ? "" : with->names[slot]);
}

static void copy_node(const rewriter *with, int index) {
    cd_onnx_builder *builder = with->builder;
    cd_pool *pool = builder->pool;
    const cd_onnx_node *node = &with->nodes[index];
    if (cd_onnx_node_is(node, "Constant") && node->stored && node->stored->descriptor >= 0) {
        cd_onnx_add_stored(builder, node->stored, slot_name(with, node->outputs[0]));
        return;
    }
    Onnx__NodeProto *copy = CD_NEW(pool, Onnx__NodeProto, 1);
    onnx__node_proto__init(copy);
    copy->name = node->proto->name;
    copy->op_type = node->proto->op_type;
    for (int i = 0; i < node->input_count; i++) {
        const char *state = with->states[index] ? with->states[index][i] : NULL;
        *CD_PUSH(pool, copy->input, copy->n_input) =
            state ? (char *)state : slot_name(with, node->inputs[i]);
    }
    // For inference, a batch norm must not name the statistics that it gives in training.
    int outputs = cd_onnx_node_is(node, "BatchNormalization") ? 1 : node->output_count;
    for (int i = 0; i < outputs; i++)
        *CD_PUSH(pool, copy->output, copy->n_output) = slot_name(with, node->outputs[i]);
    for (size_t i = 0; i < node->proto->n_attribute; i++)
        if (strcmp(node->proto->attribute[i]->name, "training_mode") != 0)
            *CD_PUSH(pool, copy->attribute, copy->n_attribute) = node->proto->attribute[i];
    *CD_PUSH(pool, builder->graph.node, builder->graph.n_node) = copy;
}

static void copy_needed(const rewriter *with, int output) {
    const cd_onnx *model = with->model;
    cd_pool *pool = with->builder->pool;
    const bool *needed = cd_onnx_needed_nodes(pool, model, with->nodes, output);
    bool *added = CD_NEW(pool, bool, model->slot_count);
    for (int i = 0; i < model->node_count; i++) {
        for (int k = 0; needed[i] && k < with->nodes[i].input_count; k++) {
            int slot = with->nodes[i].inputs[k];
            if (slot == CD_NO_SLOT || slot == model->input || added[slot] ||
                model->slots[slot].producer != CD_NO_NODE)
                continue;
            cd_onnx_add_stored(with->builder, model->slots[slot].stored, with->names[slot]);
            added[slot] = true;
        }
        if (needed[i])
            copy_node(with, i);
    }
}

cd_status cd_onnx_emit_imported(cd_onnx_builder *builder, const char *input, const char **output) {
    const cd_onnx *model = builder->imported;
    const cd_onnx_layer *layer = builder->options->network->layers[0].imported;
    if (model->opset < 9 ||
        model->input_info->type->tensor_type->elem_type != ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT)
        return CD_REFUSE(
            "%s: only a float32 model of operator set 9 or later can be exported again",
            model->files.path);
    rewriter with = {.builder = builder,
                     .model = model,
                     .names = CD_NEW(builder->pool, const char *, model->slot_count),
                     .nodes = CD_NEW(builder->pool, cd_onnx_node, model->node_count),
                     .states = CD_NEW(builder->pool, const char **, model->node_count)};
    for (int i = 0; i < model->slot_count; i++)
        with.names[i] = model->slots[i].name;
    for (int i = 0; i < model->node_count; i++) {
        with.nodes[i] = model->nodes[i];
        if (cd_onnx_node_is(&with.nodes[i], "Dropout")) // its third input asks for training
            with.nodes[i].input_count = (int)cd_min(with.nodes[i].input_count, 2);
    }
    builder->scope = "network";
    with.names[model->input] = input;
    *output = with.names[layer->output] = cd_onnx_fresh_name(builder, "output");
    bind_states(&with);
    copy_needed(&with, layer->output);
    return CD_OK;
}
