// Reverse-mode differentiation: each gradient is more nodes of the same graph. The backward nodes
// read kernels' outputs and residual sums, and compute all other pointwise values again.
#include <math.h>

#include "model/graph/node.h"

// The arrays cover the forward nodes.
typedef struct {
    cd_graph *graph;
    const int *users;
    bool *trained; // depends on a parameter that is trained
    cd_value *gradient, *recalled;
} cd_backward;

static bool is_relu(const cd_node *node) {
    return node->kind == CD_NODE_POINTWISE && node->op == CD_OP_RELU;
}

// A ReLU commutes with a max pool. After the pool it has fewer values to touch and to keep.
static void move_relus_after_pools(cd_pool *pool, cd_graph *graph, const int *users) {
    int *readers = CD_NEW(pool, int, graph->node_count); // those that feed no loss too
    for (cd_value value = 1; value < graph->node_count; value++)
        for (int i = 0; i < graph->nodes[value].argument_count; i++)
            readers[graph->nodes[value].arguments[i]]++;
    for (cd_value value = 1; value < graph->node_count; value++) {
        cd_node *second = &graph->nodes[value];
        if (second->kind != CD_NODE_KERNEL || second->kernel.kind != CD_KERNEL_MAX_POOL)
            continue;
        cd_value between = second->arguments[0];
        cd_node *first = &graph->nodes[between];
        if (!is_relu(first) || readers[between] != 1 || users[value] == 0)
            continue;
        cd_node relu = *first, pooling = *second;
        pooling.arguments[0] = relu.arguments[0];
        relu.arguments[0] = between;
        relu.shape = pooling.shape;
        relu.layer = pooling.layer;
        *first = pooling;
        *second = relu;
    }
}

// Keeps a pointwise value where computing it again would read more than one tensor of its size,
// or would keep a tensor that it can stand in for.
static void choose_kept(cd_pool *pool, cd_graph *graph, const int *users) {
    enum { SEVERAL = -1 };
    bool *stored = CD_NEW(pool, bool, graph->node_count); // read by a kernel
    cd_value *leaf = CD_NEW(pool, cd_value, graph->node_count);
    for (cd_value value = 1; value < graph->node_count; value++) {
        const cd_node *node = &graph->nodes[value];
        for (int i = 0; users[value] && node->kind == CD_NODE_KERNEL && i < node->argument_count;
             i++)
            stored[node->arguments[i]] = true;
    }
    for (cd_value value = 1; value < graph->node_count; value++) {
        cd_node *node = &graph->nodes[value];
        if (node->kind != CD_NODE_POINTWISE || node->shape.form != CD_FORM_BATCHED) {
            leaf[value] = value;
            continue;
        }
        for (int i = 0; i < node->argument_count; i++) {
            cd_value argument = node->arguments[i];
            if (leaf[argument] && cd_shape_equal(&graph->nodes[argument].shape, &node->shape))
                leaf[value] =
                    leaf[value] && leaf[value] != leaf[argument] ? SEVERAL : leaf[argument];
        }
        bool stands_in = is_relu(node) && users[node->arguments[0]] == 1 &&
                         graph->nodes[node->arguments[0]].kind == CD_NODE_KERNEL;
        node->kept = stands_in || (leaf[value] == SEVERAL && (stored[value] || users[value] > 1));
        if (node->kept)
            leaf[value] = value;
    }
}

// A forward value, as the backward pass reads it.
static cd_value recall(cd_backward *backward, cd_value value) {
    cd_node node = backward->graph->nodes[value];
    if (node.kind != CD_NODE_POINTWISE || node.shape.form != CD_FORM_BATCHED || node.kept)
        return value;
    if (!backward->recalled[value]) {
        cd_value arguments[3];
        for (int i = 0; i < node.argument_count; i++)
            arguments[i] = recall(backward, node.arguments[i]);
        node.arguments = arguments;
        backward->recalled[value] = cd_node_add(backward->graph, node);
    }
    return backward->recalled[value];
}

static void accumulate(cd_backward *backward, cd_value value, cd_value gradient) {
    cd_value *sum = &backward->gradient[value];
    *sum = *sum ? cd_add(backward->graph, *sum, gradient) : gradient;
}

static cd_value sum_like(cd_graph *graph, cd_value gradient, cd_value value) {
    cd_shape shape = cd_value_shape(graph, value);
    return cd_reduce(graph, CD_REDUCE_SUM, gradient, &shape);
}

static cd_value unary_gradient(cd_backward *backward, cd_value value, cd_value g) {
    cd_graph *graph = backward->graph;
    const cd_node node = graph->nodes[value];
    if (node.op == CD_OP_IDENTITY)
        return g;
    if (node.op == CD_OP_NEGATE)
        return cd_unary(graph, CD_OP_NEGATE, g);
    bool reads_output = node.op == CD_OP_EXP || node.op == CD_OP_SQRT || node.op == CD_OP_TANH ||
                        (node.op == CD_OP_RELU && node.kept);
    cd_value x = recall(backward, reads_output ? value : node.arguments[0]);
    switch (node.op) {
    case CD_OP_ABS: {
        cd_value below = cd_binary(graph, CD_OP_GATE, g, cd_unary(graph, CD_OP_NEGATE, x));
        return cd_subtract(graph, cd_binary(graph, CD_OP_GATE, g, x), below);
    }
    case CD_OP_EXP:
        return cd_multiply(graph, g, x);
    case CD_OP_LOG:
        return cd_divide(graph, g, x);
    case CD_OP_SQRT:
        return cd_divide(graph, g, cd_scale(graph, x, 2, 0));
    case CD_OP_TANH:
        return cd_multiply(graph, g, cd_scale(graph, cd_multiply(graph, x, x), -1, 1));
    case CD_OP_ERF: {
        cd_value exponent = cd_unary(graph, CD_OP_NEGATE, cd_multiply(graph, x, x));
        cd_value bell = cd_unary(graph, CD_OP_EXP, exponent);
        return cd_multiply(graph, g, cd_scale(graph, bell, M_2_SQRTPI, 0));
    }
    default:
        CD_REQUIRE(node.op == CD_OP_RELU);
        return cd_binary(graph, CD_OP_GATE, g, x);
    }
}

// `g` where the condition is `wanted`, and 0 elsewhere.
static cd_value where(cd_graph *graph, cd_value condition, bool wanted, cd_value g) {
    cd_value zero = cd_constant(graph, 0);
    return cd_select(graph, condition, wanted ? g : zero, wanted ? zero : g);
}

// The gradient of argument i, in that argument's shape.
static cd_value pointwise_gradient(cd_backward *backward, cd_value value, int i, cd_value g) {
    cd_graph *graph = backward->graph;
    const cd_node node = graph->nodes[value];
    cd_value argument = node.arguments[i];
    if (node.argument_count == 1)
        return sum_like(graph, unary_gradient(backward, value, g), argument);
    cd_value other = node.arguments[i == 0];
    switch (node.op) {
    case CD_OP_MULTIPLY:
        g = cd_multiply(graph, g, recall(backward, other));
        break;
    case CD_OP_DIVIDE:
        if (i == 1) // the division is done on the sum, which is smaller
            g = sum_like(graph, cd_multiply(graph, g, recall(backward, value)), argument);
        g = cd_divide(graph, g, recall(backward, node.arguments[1]));
        break;
    case CD_OP_MAX:
    case CD_OP_MIN: {
        cd_value low = recall(backward, node.arguments[node.op == CD_OP_MIN]);
        cd_value high = recall(backward, node.arguments[node.op == CD_OP_MAX]);
        g = where(graph, cd_binary(graph, CD_OP_LESS, low, high), i == 1, g);
        break;
    }
    case CD_OP_GATE:
        g = cd_binary(graph, CD_OP_GATE, g, recall(backward, other));
        break;
    case CD_OP_SELECT:
        g = where(graph, recall(backward, other), i == 1, g);
        break;
    default:
        CD_REQUIRE(node.op == CD_OP_ADD || node.op == CD_OP_SUBTRACT);
    }
    g = sum_like(graph, g, argument);
    bool negative = i == 1 && (node.op == CD_OP_SUBTRACT || node.op == CD_OP_DIVIDE);
    return negative ? cd_unary(graph, CD_OP_NEGATE, g) : g;
}

static cd_value reduce_gradient(cd_backward *backward, cd_value value, cd_value g) {
    cd_graph *graph = backward->graph;
    const cd_node node = graph->nodes[value];
    cd_value x = node.arguments[0];
    cd_shape shape = cd_value_shape(graph, x);
    if (node.reduction == CD_REDUCE_SUM)
        return cd_broadcast(graph, g, &shape);
    if (node.reduction == CD_REDUCE_SQUARES) {
        cd_value twice = cd_scale(graph, g, 2, 0);
        return cd_multiply(graph, recall(backward, x), twice);
    }
    // Not recalled: only the very bits that gave the maximum are sure to equal it.
    cd_value hit = cd_binary(graph, CD_OP_EQUAL, x, value);
    return cd_multiply(graph, hit, cd_divide(graph, g, sum_like(graph, hit, value)));
}

// The three passes are the derivatives of one trilinear form, so each gives the others' gradients.
static cd_value conv_gradient(cd_backward *backward, const cd_node *node, int i, cd_value g) {
    cd_graph *graph = backward->graph;
    if (i == CD_CONV_BIAS)
        return sum_like(graph, g, node->arguments[i]);
    cd_value operands[CD_CONV_OPERANDS] = {0};
    for (int k = CD_CONV_X; k <= CD_CONV_Y; k++)
        if (k != i)
            operands[k] = k == node->index ? g : recall(backward, node->arguments[k]);
    cd_pass pass = i == CD_CONV_Y   ? CD_PASS_FORWARD
                   : i == CD_CONV_X ? CD_PASS_DATA
                                    : CD_PASS_WEIGHTS;
    cd_shape shape = cd_value_shape(graph, node->arguments[i]);
    return cd_node_convolve(graph, pass, &node->kernel.conv.window, node->swapped, operands,
                            &shape);
}

static cd_value kernel_gradient(cd_backward *backward, cd_value value, int i, cd_value g) {
    cd_graph *graph = backward->graph;
    const cd_node node = graph->nodes[value];
    cd_shape shape = cd_value_shape(graph, node.arguments[i]);
    cd_kernel kernel = node.kernel;
    switch (kernel.kind) {
    case CD_KERNEL_CONV:
        return conv_gradient(backward, &node, i, g);
    case CD_KERNEL_MAX_POOL: {
        cd_node taps = {
            .kind = CD_NODE_TAPS, .shape = node.shape, .argument_count = 1, .arguments = &value};
        kernel.max_pool.backward = true;
        return cd_node_gather(graph, &kernel, (cd_value[]){g, cd_node_add(graph, taps)}, 2, &shape);
    }
    case CD_KERNEL_RESAMPLE:
        kernel.resample.transposed = true;
        return cd_node_gather(graph, &kernel, &g, 1, &shape);
    case CD_KERNEL_SHUFFLE:
        kernel.shuffle.to_space = !kernel.shuffle.to_space;
        return cd_node_gather(graph, &kernel, &g, 1, &shape);
    default: {
        cd_placed back = {.value = g};
        for (int axis = 0; axis < CD_AXES; axis++)
            back.shift[axis] = -node.parts[i].shift[axis];
        return cd_paste(graph, &back, 1, &shape);
    }
    }
}

static bool passes_gradient(const cd_node *node, int i) {
    if (node->kind != CD_NODE_POINTWISE)
        return true;
    return !node->detached && node->op != CD_OP_LESS && node->op != CD_OP_EQUAL &&
           !(node->op == CD_OP_GATE && i == 1) && !(node->op == CD_OP_SELECT && i == 0);
}

static void mark_trained(cd_backward *backward) {
    const cd_graph *graph = backward->graph;
    for (cd_value value = 1; value < graph->node_count; value++) {
        const cd_node *node = &graph->nodes[value];
        if (node->kind == CD_NODE_STATE) {
            const cd_state *state = graph->states[node->index].state;
            backward->trained[value] = state->role == CD_STATE_PARAMETER && !state->frozen;
        }
        for (int i = 0; i < node->argument_count; i++)
            backward->trained[value] |=
                passes_gradient(node, i) && backward->trained[node->arguments[i]];
    }
}

static void differentiate(cd_backward *backward, cd_value value) {
    const cd_node node = backward->graph->nodes[value];
    cd_value g = backward->gradient[value];
    backward->graph->layer = node.layer;
    // Weights come last, so that their update can follow their gradient at once.
    for (int weights = 0; weights <= 1; weights++)
        for (int i = 0; i < node.argument_count; i++) {
            cd_value argument = node.arguments[i];
            if (!backward->trained[argument] || !passes_gradient(&node, i) ||
                (backward->graph->nodes[argument].shape.form == CD_FORM_WEIGHT) != weights)
                continue;
            accumulate(backward, argument,
                       node.kind == CD_NODE_POINTWISE ? pointwise_gradient(backward, value, i, g)
                       : node.kind == CD_NODE_REDUCE  ? reduce_gradient(backward, value, g)
                                                      : kernel_gradient(backward, value, i, g));
        }
}

static void guard_assignments(cd_graph *graph, cd_value loss) {
    cd_value zero = cd_constant(graph, 0);
    graph->finite_loss = cd_binary(graph, CD_OP_EQUAL, cd_subtract(graph, loss, loss), zero);
    for (int i = 0; i < graph->assignment_count; i++) {
        cd_assignment *assignment = &graph->assignments[i];
        assignment->value =
            cd_select(graph, graph->finite_loss, assignment->value, assignment->state);
    }
}

const cd_value *cd_graph_gradients(cd_graph *graph, cd_value loss) {
    cd_shape shape = cd_value_shape(graph, loss);
    CD_REQUIRE(!graph->finite_loss && shape.form == CD_FORM_SHARED && cd_shape_volume(&shape) == 1);
    cd_pool pool = {0};
    int count = graph->node_count, layer = graph->layer;
    cd_backward backward = {.graph = graph,
                            .users = cd_node_count_users(&pool, graph, &loss, 1),
                            .trained = CD_NEW(&pool, bool, count),
                            .gradient = CD_NEW(&pool, cd_value, count),
                            .recalled = CD_NEW(&pool, cd_value, count)};
    move_relus_after_pools(&pool, graph, backward.users);
    choose_kept(&pool, graph, backward.users);
    mark_trained(&backward);

    memset(graph->buckets, 0, sizeof graph->buckets);
    graph->unique = true;
    backward.gradient[loss] = cd_constant(graph, 1);
    for (cd_value value = loss; value > 0; value--)
        if (backward.gradient[value])
            differentiate(&backward, value);
    graph->unique = false;
    graph->layer = layer;
    guard_assignments(graph, loss);

    cd_value *gradients = CD_NEW(graph->pool, cd_value, graph->state_count);
    for (int i = 0; i < graph->state_count; i++)
        gradients[i] = backward.gradient[graph->states[i].value];
    cd_pool_free(&pool);
    return gradients;
}
