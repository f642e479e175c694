// The inside of a step graph, for the files of this folder.
#pragma once

#include "model/graph/graph.h"

typedef enum {
    CD_NODE_SOURCE,
    CD_NODE_STATE,
    CD_NODE_POINTWISE,
    CD_NODE_REDUCE,
    CD_NODE_KERNEL,
    CD_NODE_TAPS, // the second output of the max pool that is its argument
} cd_node_kind;

// The pointwise operation that passes its one argument on.
#define CD_OP_IDENTITY CD_OP_LOAD

typedef struct {
    cd_node_kind kind;
    cd_shape shape;
    int layer;
    // Earlier nodes. A kernel's are in the order of its operands, with 0 for outputs and absentees.
    int argument_count;
    cd_value *arguments;

    cd_op op;
    double constant;
    int index; // the source, the state, the scalar or the axis; or the operand that a kernel writes
    cd_reduction reduction;
    cd_kernel kernel;
    const cd_placed *parts;

    bool detached;
    bool wide;      // computed in double
    bool after_sum; // depends on a sum over the batch
    bool kept;      // pointwise, but stored for the gradients to read
    bool swapped;   // belongs to a transposed convolution, whose filters are its kernel's channels
    cd_value next_alike; // in a bucket of the graph
} cd_node;

typedef struct {
    cd_value state, value;
} cd_assignment;

enum { CD_GRAPH_BUCKETS = 4096 };

struct cd_graph {
    cd_pool *pool;
    cd_precision precision;
    int layer; // that new nodes join

    int node_count, layer_count, state_count, result_count, assignment_count;
    cd_node *nodes;
    cd_graph_layer *layers;
    struct cd_graph_state {
        const cd_state *state;
        cd_value value;
    } * states;
    cd_result *results;
    cd_assignment *assignments;
    cd_value prediction;
    cd_value finite_loss; // 1 or 0; only in a graph with gradients

    bool unique; // new nodes are not merged with equal ones
    cd_value buckets[CD_GRAPH_BUCKETS];
};

// Copies the node and its arguments. Pointers to nodes do not outlast this call.
cd_value cd_node_add(cd_graph *graph, cd_node node);

// A convolution pass. The output's place in `operands` holds 0.
cd_value cd_node_convolve(cd_graph *graph, cd_pass pass, const cd_window *window, bool swapped,
                          const cd_value operands[CD_CONV_OPERANDS], const cd_shape *shape);

// A kernel whose last operand is its output.
cd_value cd_node_gather(cd_graph *graph, const cd_kernel *kernel, const cd_value *inputs, int count,
                        const cd_shape *shape);

// How many nodes use each node, counting only those that `roots` depend on; a root counts as a use.
int *cd_node_count_users(cd_pool *pool, const cd_graph *graph, const cd_value *roots, int count);
