// Nodes, layers and states: what a graph is made of.
#include "base/random.h"
#include "model/graph/node.h"

cd_graph *cd_graph_create(cd_pool *pool, cd_precision precision) {
    cd_graph *graph = CD_NEW(pool, cd_graph, 1);
    graph->pool = pool;
    graph->precision = precision;
    CD_PUSH(pool, graph->nodes, graph->node_count)->kind = CD_NODE_POINTWISE; // value 0 is none
    return graph;
}

bool cd_shape_equal(const cd_shape *a, const cd_shape *b) {
    return a->form == b->form && memcmp(a->extent, b->extent, sizeof a->extent) == 0;
}

int64_t cd_shape_pixels(const cd_shape *shape) {
    return shape->extent[CD_D] * shape->extent[CD_H] * shape->extent[CD_W];
}

int64_t cd_shape_volume(const cd_shape *shape) {
    return shape->extent[CD_N] * cd_shape_pixels(shape) * shape->extent[CD_C];
}

static bool nodes_equal(const cd_node *a, const cd_node *b) {
    bool equal = a->kind == b->kind && a->op == b->op && a->constant == b->constant &&
                 a->index == b->index && a->reduction == b->reduction &&
                 a->detached == b->detached && a->argument_count == b->argument_count &&
                 cd_shape_equal(&a->shape, &b->shape);
    for (int i = 0; equal && i < a->argument_count; i++)
        equal = a->arguments[i] == b->arguments[i];
    return equal;
}

static cd_value *bucket_of(cd_graph *graph, const cd_node *node) {
    uint64_t hash;
    memcpy(&hash, &node->constant, sizeof hash);
    hash = cd_random_mix(hash, node->op);
    for (int i = 0; i < node->argument_count; i++)
        hash = cd_random_mix(hash, (uint64_t)node->arguments[i]);
    return &graph->buckets[hash % CD_GRAPH_BUCKETS];
}

cd_value cd_node_add(cd_graph *graph, cd_node node) {
    if (!graph->unique && (node.kind == CD_NODE_POINTWISE || node.kind == CD_NODE_REDUCE)) {
        cd_value *bucket = bucket_of(graph, &node);
        for (cd_value other = *bucket; other; other = graph->nodes[other].next_alike)
            if (nodes_equal(&graph->nodes[other], &node))
                return other;
        node.next_alike = *bucket;
        *bucket = graph->node_count;
    }
    cd_value *arguments = CD_NEW(graph->pool, cd_value, node.argument_count);
    for (int i = 0; i < node.argument_count; i++) {
        arguments[i] = node.arguments[i];
        CD_REQUIRE(arguments[i] >= 0 && arguments[i] < graph->node_count);
        const cd_node *argument = &graph->nodes[arguments[i]];
        node.after_sum |= argument->after_sum || (argument->shape.form == CD_FORM_BATCHED &&
                                                  node.shape.form != CD_FORM_BATCHED);
    }
    node.arguments = arguments;
    node.layer = graph->layer;
    *CD_PUSH(graph->pool, graph->nodes, graph->node_count) = node;
    return graph->node_count - 1;
}

int *cd_node_count_users(cd_pool *pool, const cd_graph *graph, const cd_value *roots, int count) {
    int *users = CD_NEW(pool, int, graph->node_count);
    for (int i = 0; i < count; i++)
        users[roots[i]]++;
    for (cd_value value = graph->node_count - 1; value > 0; value--) {
        const cd_node *node = &graph->nodes[value];
        for (int i = 0; users[value] && i < node->argument_count; i++)
            if (i == 0 || node->arguments[i] != node->arguments[i - 1])
                users[node->arguments[i]]++;
    }
    users[0] = 0;
    return users;
}

int cd_graph_begin_layer(cd_graph *graph, const char *name, const char *type) {
    *CD_PUSH(graph->pool, graph->layers, graph->layer_count) =
        (cd_graph_layer){.name = name, .type = type};
    graph->layer = graph->layer_count - 1;
    return graph->layer;
}

void cd_graph_end_layer(cd_graph *graph, cd_value output) {
    CD_REQUIRE(graph->layer < graph->layer_count);
    graph->layers[graph->layer].shape = graph->nodes[output].shape;
}

void cd_graph_resume_layer(cd_graph *graph, int layer) {
    CD_REQUIRE(layer >= 0 && layer < graph->layer_count);
    graph->layer = layer;
}

int cd_graph_layer_count(const cd_graph *graph) {
    return graph->layer_count;
}

const cd_graph_layer *cd_graph_layer_at(const cd_graph *graph, int layer) {
    return &graph->layers[layer];
}

int cd_graph_state_count(const cd_graph *graph) {
    return graph->state_count;
}

const cd_state *cd_graph_state_at(const cd_graph *graph, int state) {
    return graph->states[state].state;
}

cd_value cd_graph_state_value(const cd_graph *graph, int state) {
    return graph->states[state].value;
}

int cd_graph_result_count(const cd_graph *graph) {
    return graph->result_count;
}

const cd_result *cd_graph_result_at(const cd_graph *graph, int result) {
    return &graph->results[result];
}

cd_shape cd_value_shape(const cd_graph *graph, cd_value value) {
    CD_REQUIRE(value > 0 && value < graph->node_count);
    return graph->nodes[value].shape;
}

cd_value cd_graph_source(cd_graph *graph, cd_source source, const cd_shape *shape) {
    CD_REQUIRE(shape->form == CD_FORM_BATCHED);
    return cd_node_add(graph, (cd_node){.kind = CD_NODE_SOURCE, .shape = *shape, .index = source});
}

cd_value cd_graph_state(cd_graph *graph, const cd_state *state) {
    CD_REQUIRE(state->shape.form != CD_FORM_BATCHED);
    cd_state *copy = CD_NEW(graph->pool, cd_state, 1);
    *copy = *state;
    copy->layer = graph->layer;
    cd_value value = cd_node_add(
        graph,
        (cd_node){.kind = CD_NODE_STATE, .shape = state->shape, .index = graph->state_count});
    *CD_PUSH(graph->pool, graph->states, graph->state_count) =
        (struct cd_graph_state){.state = copy, .value = value};
    return value;
}

void cd_graph_assign(cd_graph *graph, cd_value state, cd_value value) {
    CD_REQUIRE(graph->nodes[state].kind == CD_NODE_STATE);
    cd_shape shape = graph->nodes[state].shape;
    value = cd_broadcast(graph, value, &shape);
    if (graph->finite_loss)
        value = cd_select(graph, graph->finite_loss, value, state);
    *CD_PUSH(graph->pool, graph->assignments, graph->assignment_count) =
        (cd_assignment){.state = state, .value = value};
}

void cd_graph_result(cd_graph *graph, const char *name, cd_value value) {
    CD_REQUIRE(cd_value_shape(graph, value).form == CD_FORM_SHARED);
    *CD_PUSH(graph->pool, graph->results, graph->result_count) =
        (cd_result){.name = name, .value = value};
}

void cd_graph_predict(cd_graph *graph, cd_value value) {
    CD_REQUIRE(!graph->prediction && cd_value_shape(graph, value).form == CD_FORM_BATCHED);
    graph->prediction = value;
}
