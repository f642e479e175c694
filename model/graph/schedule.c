// From drafts to primitives and their tensors.
#include "model/graph/access.h"
#include "model/graph/draft.h"
#include "model/graph/order.h"

typedef struct {
    cd_pool *pool;
    const cd_graph *graph;
    cd_expressions expressions;
    cd_schedule *schedule;
    int *tensor;    // for each stored node
    cd_value *taps; // for each max pool whose gradient is taken
} cd_scheduler;

int cd_schedule_bound(const cd_graph *graph) {
    return graph->node_count + graph->assignment_count + CD_SOURCES + 1;
}

static int add_tensor(cd_scheduler *scheduler, cd_value value, cd_tensor_role role, cd_type type) {
    const cd_node *node = &scheduler->graph->nodes[value];
    cd_schedule *schedule = scheduler->schedule;
    *CD_PUSH(scheduler->pool, schedule->tensors, schedule->tensor_count) =
        (cd_tensor){.role = role,
                    .shape = node->shape,
                    .type = type,
                    .source = (cd_source)node->index,
                    .reduction = role == CD_TENSOR_VALUE ? node->reduction : CD_REDUCE_NONE,
                    .layer = node->layer};
    return scheduler->tensor[value] = schedule->tensor_count - 1;
}

static cd_primitive *add_primitive(cd_scheduler *scheduler, const cd_draft *draft, cd_kernel kernel,
                                   int operand_count, int output) {
    cd_schedule *schedule = scheduler->schedule;
    cd_primitive *primitive = &schedule->primitives[schedule->primitive_count++];
    *primitive = (cd_primitive){.kernel = kernel,
                                .layer = draft->layer,
                                .batched = true,
                                .operand_count = operand_count,
                                .operands = CD_NEW(scheduler->pool, cd_operand, operand_count),
                                .output = output};
    return primitive;
}

// Activations are stored in bf16 if a convolution made them, or they derive from one that did.
static cd_type activation_type(const cd_scheduler *scheduler, const cd_primitive *primitive,
                               const cd_shape *shape) {
    if (scheduler->graph->precision != CD_PRECISION_BF16 || shape->form != CD_FORM_BATCHED ||
        cd_shape_pixels(shape) == 1)
        return CD_F32;
    bool narrow = primitive->kernel.kind == CD_KERNEL_CONV;
    for (int i = 0; i < primitive->output; i++) {
        int tensor = primitive->operands[i].tensor;
        narrow |= tensor != CD_NONE && scheduler->schedule->tensors[tensor].type == CD_BF16;
    }
    return narrow ? CD_BF16 : CD_F32;
}

static void set_output(cd_primitive *primitive, int operand, int tensor) {
    primitive->operands[operand] = (cd_operand){.tensor = tensor, .output = true};
}

static void schedule_kernel(cd_scheduler *scheduler, const cd_draft *draft) {
    const cd_node *node = &scheduler->graph->nodes[draft->kernel];
    const cd_node *made = &scheduler->graph->nodes[draft->made[0]];
    cd_primitive *primitive =
        add_primitive(scheduler, draft, node->kernel, node->argument_count, node->index);
    for (int i = 0; i < node->argument_count; i++)
        primitive->operands[i].tensor = scheduler->tensor[node->arguments[i]];
    primitive->fused = made != node;
    if (primitive->fused && made->op == CD_OP_RELU)
        primitive->kernel.conv.relu = true;
    else if (primitive->fused)
        primitive->operands[CD_CONV_GATE].tensor = scheduler->tensor[made->arguments[1]];
    cd_type type = activation_type(scheduler, primitive, &node->shape);
    set_output(primitive, node->index,
               add_tensor(scheduler, draft->made[0], CD_TENSOR_VALUE, type));
    cd_value taps = scheduler->taps[draft->kernel];
    if (taps)
        set_output(primitive, node->index + 1,
                   add_tensor(scheduler, taps, CD_TENSOR_VALUE, CD_F32));
    if (node->kernel.kind == CD_KERNEL_CONV)
        cd_access_conv(primitive, scheduler->schedule->tensors, node->swapped);
    else
        cd_access_gather(primitive, scheduler->schedule->tensors, node->parts);
}

static void schedule_stage(cd_scheduler *scheduler, const cd_draft *draft) {
    cd_primitive *primitive =
        add_primitive(scheduler, draft, (cd_kernel){.kind = CD_KERNEL_PASTE}, 2, 1);
    primitive->operands[0].tensor = scheduler->tensor[draft->made[0]];
    set_output(primitive, 1, add_tensor(scheduler, draft->made[0], CD_TENSOR_VALUE, CD_F32));
    cd_access_gather(primitive, scheduler->schedule->tensors, &(cd_placed){0});
}

// A wide value stays in double only if it is summed or reported, or another wide one reads it.
static void widen_inputs(cd_scheduler *scheduler, const cd_compiled *compiled) {
    for (int i = 0; compiled->map.wide && i < compiled->map.inputs; i++)
        if (scheduler->graph->nodes[compiled->inputs[i]].wide)
            scheduler->schedule->tensors[scheduler->tensor[compiled->inputs[i]]].type = CD_F64;
}

static int map_output(cd_scheduler *scheduler, const cd_primitive *primitive, const cd_draft *draft,
                      int i) {
    const cd_node *made = &scheduler->graph->nodes[draft->made[i]];
    if (draft->kind == CD_DRAFT_ASSIGNMENT)
        return scheduler->tensor[draft->made[i]];
    if (draft->kind == CD_DRAFT_PREDICTION)
        return add_tensor(scheduler, draft->values[i], CD_TENSOR_PREDICTION, CD_F32);
    cd_type type = draft->kind == CD_DRAFT_POINTWISE
                       ? activation_type(scheduler, primitive, &made->shape)
                       : (made->wide ? CD_F64 : CD_F32);
    int tensor = add_tensor(scheduler, draft->made[i], CD_TENSOR_VALUE, type);
    scheduler->schedule->tensors[tensor].layer = draft->layer;
    return tensor;
}

static void schedule_map(cd_scheduler *scheduler, const cd_draft *draft) {
    const cd_node *nodes = scheduler->graph->nodes;
    cd_compiled compiled;
    CD_REQUIRE(cd_draft_compile(&scheduler->expressions, draft, &compiled));
    widen_inputs(scheduler, &compiled);
    cd_map *map = CD_NEW(scheduler->pool, cd_map, 1);
    *map = compiled.map;
    cd_primitive *primitive =
        add_primitive(scheduler, draft, (cd_kernel){.kind = CD_KERNEL_MAP, .map = map},
                      map->inputs + map->outputs, map->inputs);
    const cd_shape *domain = &nodes[draft->values[0]].shape;
    primitive->batched = domain->form == CD_FORM_BATCHED;
    primitive->assigns = draft->kind == CD_DRAFT_ASSIGNMENT;
    for (int i = 0; i < map->inputs; i++)
        primitive->operands[i].tensor = scheduler->tensor[compiled.inputs[i]];
    bool swapped = false;
    for (int i = 0; i < map->outputs; i++) {
        set_output(primitive, map->inputs + i, map_output(scheduler, primitive, draft, i));
        if (draft->kind == CD_DRAFT_REDUCE)
            map->reduction[i] = nodes[draft->made[i]].reduction;
        swapped |= nodes[draft->values[i]].swapped;
    }
    cd_access_map(primitive, scheduler->schedule->tensors, map, domain, swapped);
}

static void add_given_tensors(cd_scheduler *scheduler) {
    const cd_graph *graph = scheduler->graph;
    scheduler->tensor[0] = CD_NONE;
    for (int i = 0; i < graph->state_count; i++)
        add_tensor(scheduler, graph->states[i].value, CD_TENSOR_STATE, CD_F32);
    for (cd_value value = 1; value < graph->node_count; value++) {
        const cd_node *node = &graph->nodes[value];
        if (node->kind == CD_NODE_SOURCE && scheduler->expressions.users[value])
            add_tensor(scheduler, value, CD_TENSOR_SOURCE, CD_F32);
        if (node->kind == CD_NODE_TAPS && scheduler->expressions.users[value])
            scheduler->taps[node->arguments[0]] = value;
    }
}

cd_schedule *cd_schedule_create(cd_pool *pool, const cd_graph *graph,
                                const cd_schedule_options *options) {
    cd_pool scratch = {0};
    cd_schedule *schedule = CD_NEW(pool, cd_schedule, 1);
    cd_scheduler scheduler = {.pool = pool,
                              .graph = graph,
                              .expressions = cd_expressions_create(&scratch, graph),
                              .schedule = schedule,
                              .tensor = CD_NEW(&scratch, int, graph->node_count),
                              .taps = CD_NEW(&scratch, cd_value, graph->node_count)};
    int count;
    const cd_draft *drafts =
        cd_drafts_create(&scratch, &scheduler.expressions, options->divided, &count);
    schedule->primitives = CD_NEW(&scratch, cd_primitive, count);
    schedule->assigns = graph->assignment_count > 0;
    add_given_tensors(&scheduler);
    for (int i = 0; i < count; i++)
        if (drafts[i].kind == CD_DRAFT_KERNEL)
            schedule_kernel(&scheduler, &drafts[i]);
        else if (drafts[i].kind == CD_DRAFT_STAGE)
            schedule_stage(&scheduler, &drafts[i]);
        else
            schedule_map(&scheduler, &drafts[i]);
    schedule->results = CD_NEW(pool, int, graph->result_count);
    for (int i = 0; i < graph->result_count; i++) {
        cd_value value = graph->results[i].value;
        cd_tensor *tensor = &schedule->tensors[schedule->results[i] = scheduler.tensor[value]];
        tensor->result = true;
        if (graph->nodes[value].wide)
            tensor->type = CD_F64;
    }
    cd_order_primitives(pool, schedule, options);
    cd_pool_free(&scratch);
    return schedule;
}
