#include "model/graph/expression.h"

// One expression stays under these, which leaves room to merge it with its neighbours.
enum { MOST_INSTRUCTIONS = 52, MOST_INPUTS = 10 };

// From this many tensors of its own size, a value with several users is cheaper to store.
enum { STORED_FROM_INPUTS = 3 };

typedef struct {
    cd_expressions *expressions;
    const cd_value *made;
    int made_count;
    cd_compiled *compiled;
    bool overflowed;
} cd_compiler;

static uint8_t add_instruction(cd_compiler *compiler, cd_instruction instruction) {
    cd_map *map = &compiler->compiled->map;
    for (int i = 0; i < map->length; i++) {
        const cd_instruction *other = &map->code[i];
        if (other->op == instruction.op && other->a == instruction.a && other->b == instruction.b &&
            other->c == instruction.c && other->constant == instruction.constant)
            return (uint8_t)i;
    }
    if (map->length == CD_MAP_LENGTH) {
        compiler->overflowed = true;
        return 0;
    }
    map->code[map->length] = instruction;
    return (uint8_t)map->length++;
}

static uint8_t add_load(cd_compiler *compiler, cd_value value) {
    cd_map *map = &compiler->compiled->map;
    if (map->inputs + map->outputs == CD_OPERANDS) {
        compiler->overflowed = true;
        return 0;
    }
    compiler->compiled->inputs[map->inputs] = value;
    return add_instruction(compiler,
                           (cd_instruction){.op = CD_OP_LOAD, .a = (uint8_t)map->inputs++});
}

static uint8_t compile(cd_compiler *compiler, cd_value value) {
    cd_expressions *expressions = compiler->expressions;
    if (expressions->compiled_in[value] == expressions->compilation)
        return expressions->instruction[value];
    const cd_node *node = &expressions->graph->nodes[value];
    bool loaded = expressions->stored[value];
    for (int i = 0; i < compiler->made_count; i++)
        loaded &= compiler->made[i] != value;
    uint8_t arguments[3] = {(uint8_t)node->index}, result;
    for (int i = 0; !loaded && i < node->argument_count; i++)
        arguments[i] = compile(compiler, node->arguments[i]);
    if (loaded)
        result = add_load(compiler, value);
    else if (node->op == CD_OP_IDENTITY)
        result = arguments[0];
    else
        result = add_instruction(compiler, (cd_instruction){.op = (uint8_t)node->op,
                                                            .a = arguments[0],
                                                            .b = arguments[1],
                                                            .c = arguments[2],
                                                            .constant = node->constant});
    expressions->compiled_in[value] = expressions->compilation;
    return expressions->instruction[value] = result;
}

bool cd_expressions_compile(cd_expressions *expressions, const cd_value *values, int count,
                            bool makes, cd_compiled *compiled) {
    if (count > CD_MAP_OUTPUTS)
        return false;
    cd_compiler compiler = {.expressions = expressions,
                            .made = values,
                            .made_count = makes ? count : 0,
                            .compiled = compiled};
    memset(compiled, 0, sizeof *compiled);
    compiled->map.outputs = count;
    expressions->compilation++;
    for (int i = 0; i < count; i++) {
        compiled->map.result[i] = compile(&compiler, values[i]);
        compiled->map.wide |= expressions->graph->nodes[values[i]].wide;
    }
    return !compiler.overflowed;
}

// Whether a user cannot, or should not, compute this argument for itself.
static bool must_load(const cd_node *user, const cd_node *argument, int users) {
    if (user->kind == CD_NODE_REDUCE) // a maximum is compared with the very bits that gave it
        return user->reduction == CD_REDUCE_MAX && users > 1;
    if (user->kind != CD_NODE_POINTWISE)
        return true;
    if (argument->op == CD_OP_CONSTANT || argument->op == CD_OP_SCALAR)
        return false;
    if (argument->op == CD_OP_POSITION)
        return argument->shape.extent[CD_C] != user->shape.extent[CD_C];
    return !cd_shape_equal(&argument->shape, &user->shape);
}

// Stores arguments, the longest first, until the node's own program is short enough.
static void limit_size(cd_expressions *expressions, int *length, cd_value value,
                       cd_compiled *compiled) {
    const cd_node *node = &expressions->graph->nodes[value];
    while (!cd_expressions_compile(expressions, &value, 1, true, compiled) ||
           compiled->map.length > MOST_INSTRUCTIONS || compiled->map.inputs > MOST_INPUTS) {
        cd_value longest = 0;
        for (int i = 0; i < node->argument_count; i++) {
            cd_value argument = node->arguments[i];
            if (!expressions->stored[argument] && length[argument] > length[longest])
                longest = argument;
        }
        CD_REQUIRE(longest);
        expressions->stored[longest] = true;
    }
    length[value] = compiled->map.length;
}

static int count_large_inputs(const cd_graph *graph, const cd_compiled *compiled, cd_value value) {
    const cd_shape *shape = &graph->nodes[value].shape;
    int count = 0;
    for (int i = 0; shape->form == CD_FORM_BATCHED && i < compiled->map.inputs; i++)
        count += cd_shape_equal(&graph->nodes[compiled->inputs[i]].shape, shape);
    return count;
}

static int *count_users(cd_pool *pool, const cd_graph *graph) {
    cd_value *roots = CD_NEW(pool, cd_value, graph->result_count + graph->assignment_count + 1);
    int count = 0;
    roots[count++] = graph->prediction;
    for (int i = 0; i < graph->result_count; i++)
        roots[count++] = graph->results[i].value;
    for (int i = 0; i < graph->assignment_count; i++)
        roots[count++] = graph->assignments[i].value;
    return cd_node_count_users(pool, graph, roots, count);
}

cd_expressions cd_expressions_create(cd_pool *pool, const cd_graph *graph) {
    cd_expressions expressions = {.graph = graph,
                                  .users = count_users(pool, graph),
                                  .stored = CD_NEW(pool, bool, graph->node_count),
                                  .compiled_in = CD_NEW(pool, int, graph->node_count),
                                  .instruction = CD_NEW(pool, uint8_t, graph->node_count)};
    const int *users = expressions.users;
    bool *stored = expressions.stored;
    for (int i = 0; i < graph->result_count; i++)
        stored[graph->results[i].value] = true;
    for (cd_value value = 1; value < graph->node_count; value++) {
        const cd_node *node = &graph->nodes[value];
        stored[value] |= node->kind != CD_NODE_POINTWISE || node->kept;
        for (int i = 0; users[value] && i < node->argument_count; i++) {
            cd_value argument = node->arguments[i];
            stored[argument] |= must_load(node, &graph->nodes[argument], users[argument]);
        }
    }
    int *length = CD_NEW(pool, int, graph->node_count);
    for (cd_value value = 1; value < graph->node_count; value++) {
        if (!users[value] || graph->nodes[value].kind != CD_NODE_POINTWISE)
            continue;
        cd_compiled compiled;
        limit_size(&expressions, length, value, &compiled);
        stored[value] |=
            users[value] > 1 && count_large_inputs(graph, &compiled, value) >= STORED_FROM_INPUTS;
    }
    return expressions;
}
