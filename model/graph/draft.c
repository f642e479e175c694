#include "model/graph/draft.h"

#include "model/graph/access.h"

// A longer sum dwarfs the pass that fusion would save, and may have to be tiled.
enum { MOST_FUSED_TERMS = 8192 };

// How far back a node looks for a map to join.
enum { MERGE_DISTANCE = 4 };

typedef struct {
    cd_pool *pool;
    cd_expressions *expressions;
    const cd_graph *graph;
    int count;
    cd_draft *drafts;
    int *maker; // for each node, its draft counted from 1
} cd_drafter;

bool cd_draft_compile(cd_expressions *expressions, const cd_draft *draft, cd_compiled *compiled) {
    return cd_expressions_compile(expressions, draft->values, draft->count,
                                  draft->kind == CD_DRAFT_POINTWISE, compiled);
}

// The convolution that can make this ReLU, or this gradient of one, as its own last step; or 0.
static cd_value fusing_conv(const cd_expressions *expressions, const cd_digits *divided,
                            cd_value value) {
    const cd_node *nodes = expressions->graph->nodes, *node = &nodes[value];
    if (node->kind != CD_NODE_POINTWISE || (node->op != CD_OP_RELU && node->op != CD_OP_GATE))
        return 0;
    const cd_node *conv = &nodes[node->arguments[0]];
    cd_pass pass = node->op == CD_OP_RELU ? CD_PASS_FORWARD : CD_PASS_DATA;
    if (conv->kind != CD_NODE_KERNEL || conv->kernel.kind != CD_KERNEL_CONV ||
        conv->kernel.conv.pass != pass || expressions->users[node->arguments[0]] != 1)
        return 0;
    cd_value gate = node->arguments[node->argument_count - 1];
    if (!expressions->stored[gate] || !cd_shape_equal(&nodes[gate].shape, &conv->shape))
        return 0;
    const cd_shape *weights = &nodes[conv->arguments[CD_CONV_W]].shape;
    int64_t terms = cd_shape_volume(weights) / conv->shape.extent[CD_C];
    bool cut = divided && divided[conv->layer] & cd_access_summed_channels(pass, conv->swapped);
    return terms <= MOST_FUSED_TERMS && !cut ? node->arguments[0] : 0;
}

static cd_draft joined(const cd_draft *draft, const cd_draft *other) {
    cd_draft both = *draft;
    both.made[both.count] = other->made[0];
    both.values[both.count++] = other->values[0];
    return both;
}

static bool alike(const cd_graph *graph, const cd_draft *a, const cd_draft *b) {
    const cd_node *made_a = &graph->nodes[a->made[0]], *made_b = &graph->nodes[b->made[0]];
    const cd_node *value_a = &graph->nodes[a->values[0]], *value_b = &graph->nodes[b->values[0]];
    return a->kind == b->kind && a->layer == b->layer &&
           cd_shape_equal(&made_a->shape, &made_b->shape) &&
           cd_shape_equal(&value_a->shape, &value_b->shape) &&
           (a->kind == CD_DRAFT_ASSIGNMENT ||
            (made_a->after_sum == made_b->after_sum && value_a->wide == value_b->wide));
}

// Joins a recent map over the same points, if all that it reads is there by then.
static int merge_map(cd_drafter *drafter, const cd_draft *draft) {
    for (int i = drafter->count - 1; i >= 0 && i >= drafter->count - MERGE_DISTANCE; i--) {
        if (!alike(drafter->graph, &drafter->drafts[i], draft))
            continue;
        cd_draft both = joined(&drafter->drafts[i], draft);
        cd_compiled compiled;
        bool possible = cd_draft_compile(drafter->expressions, &both, &compiled);
        for (int k = 0; possible && k < compiled.map.inputs; k++)
            possible = drafter->maker[compiled.inputs[k]] <= i;
        if (possible) {
            drafter->drafts[i] = both;
            return i + 1;
        }
    }
    return 0;
}

static void add_draft(cd_drafter *drafter, const cd_draft *draft) {
    bool map = draft->kind == CD_DRAFT_POINTWISE || draft->kind == CD_DRAFT_REDUCE;
    int maker = map ? merge_map(drafter, draft) : 0;
    if (!maker) {
        *CD_PUSH(drafter->pool, drafter->drafts, drafter->count) = *draft;
        maker = drafter->count;
    }
    drafter->maker[draft->made[0]] = maker;
}

static bool loads(const cd_compiled *compiled, cd_value value) {
    for (int i = 0; i < compiled->map.inputs; i++)
        if (compiled->inputs[i] == value)
            return true;
    return false;
}

// Whether two maps touch the same tensor of their own size.
static bool related(cd_expressions *expressions, const cd_draft *a, const cd_draft *b) {
    const cd_node *nodes = expressions->graph->nodes;
    cd_compiled first, second;
    bool shared = false;
    if (cd_draft_compile(expressions, a, &first) && cd_draft_compile(expressions, b, &second))
        for (int i = 0; i < second.map.inputs; i++)
            shared |= cd_shape_equal(&nodes[second.inputs[i]].shape, &nodes[b->made[0]].shape) &&
                      loads(&first, second.inputs[i]);
    return shared;
}

// An update and the optimiser's state for it are one map. A value that would read a state after an
// earlier map has replaced it is stored beforehand instead.
static cd_draft *draft_assignments(cd_pool *pool, cd_expressions *expressions, int *count) {
    const cd_graph *graph = expressions->graph;
    int *replaced_by = CD_NEW(pool, int, graph->node_count); // the draft, counted from 1
    cd_draft *drafts = CD_NEW(pool, cd_draft, graph->assignment_count);
    *count = 0;
    for (int a = 0; a < graph->assignment_count; a++) {
        const cd_assignment *assignment = &graph->assignments[a];
        cd_draft draft = {.kind = CD_DRAFT_ASSIGNMENT,
                          .layer = graph->nodes[assignment->state].layer,
                          .count = 1,
                          .made = {assignment->state},
                          .values = {assignment->value}};
        cd_compiled compiled;
        cd_draft *last = &drafts[cd_max(*count - 1, 0)], both = joined(last, &draft);
        bool joins = *count > 0 && alike(graph, last, &draft) &&
                     related(expressions, last, &draft) &&
                     cd_draft_compile(expressions, &both, &compiled);
        *count += !joins;
        drafts[*count - 1] = joins ? both : draft;
        CD_REQUIRE(cd_draft_compile(expressions, &draft, &compiled));
        for (int i = 0; i < compiled.map.inputs; i++)
            if (replaced_by[compiled.inputs[i]] && replaced_by[compiled.inputs[i]] != *count)
                expressions->stored[assignment->value] = true;
        CD_REQUIRE(!replaced_by[assignment->state]);
        replaced_by[assignment->state] = *count;
    }
    return drafts;
}

static void draft_node(cd_drafter *drafter, cd_value value, cd_value conv) {
    const cd_node *node = &drafter->graph->nodes[value];
    cd_draft draft = {.layer = node->layer, .count = 1, .made = {value}, .values = {value}};
    if (conv || node->kind == CD_NODE_KERNEL) {
        draft.kind = CD_DRAFT_KERNEL;
        draft.kernel = conv ? conv : value;
        draft.layer = drafter->graph->nodes[draft.kernel].layer;
    } else if (node->kind == CD_NODE_POINTWISE) {
        draft.kind = CD_DRAFT_POINTWISE;
    } else if (node->kind == CD_NODE_REDUCE) {
        draft.kind = CD_DRAFT_REDUCE;
        draft.values[0] = node->arguments[0];
    } else {
        return;
    }
    add_draft(drafter, &draft);
}

// Sources are read at the start of a step, each under the split of its first user.
static void draft_stages(cd_drafter *drafter) {
    const cd_graph *graph = drafter->graph;
    for (cd_value value = 1; value < graph->node_count; value++) {
        const cd_node *node = &graph->nodes[value];
        for (int i = 0; drafter->expressions->users[value] && i < node->argument_count; i++) {
            cd_value source = node->arguments[i];
            if (source && graph->nodes[source].kind == CD_NODE_SOURCE && !drafter->maker[source])
                add_draft(drafter, &(cd_draft){.kind = CD_DRAFT_STAGE,
                                               .layer = node->layer,
                                               .count = 1,
                                               .made = {source}});
        }
    }
}

cd_draft *cd_drafts_create(cd_pool *pool, cd_expressions *expressions, const cd_digits *divided,
                           int *count) {
    const cd_graph *graph = expressions->graph;
    cd_drafter drafter = {.pool = pool,
                          .expressions = expressions,
                          .graph = graph,
                          .maker = CD_NEW(pool, int, graph->node_count)};
    cd_value *conv = CD_NEW(pool, cd_value, graph->node_count);
    for (cd_value value = 1; value < graph->node_count; value++) {
        conv[value] = expressions->users[value] ? fusing_conv(expressions, divided, value) : 0;
        if (conv[value]) {
            expressions->stored[conv[value]] = false;
            expressions->stored[value] = true;
        }
    }
    int assignment_count;
    const cd_draft *assignments = draft_assignments(pool, expressions, &assignment_count);
    if (graph->finite_loss)
        draft_stages(&drafter);
    for (cd_value value = 1; value < graph->node_count; value++)
        if (expressions->users[value] && expressions->stored[value])
            draft_node(&drafter, value, conv[value]);
    if (graph->prediction)
        add_draft(&drafter, &(cd_draft){.kind = CD_DRAFT_PREDICTION,
                                        .layer = graph->nodes[graph->prediction].layer,
                                        .count = 1,
                                        .values = {graph->prediction}});
    for (int i = 0; i < assignment_count; i++)
        add_draft(&drafter, &assignments[i]);
    *count = drafter.count;
    return drafter.drafts;
}
