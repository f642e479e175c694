// Which nodes become tensors, and the map programs that compute the pointwise ones from those.
#pragma once

#include "model/graph/node.h"

typedef struct {
    const cd_graph *graph;
    const int *users; // 0 for a node that nothing needs
    bool *stored;
    // For compiling:
    int compilation, *compiled_in;
    uint8_t *instruction;
} cd_expressions;

// A value is stored if a kernel reads it, or if computing it in each of its users would cost more.
cd_expressions cd_expressions_create(cd_pool *pool, const cd_graph *graph);

typedef struct {
    cd_map map;                   // without its extent, divisors and reductions
    cd_value inputs[CD_OPERANDS]; // stored nodes
} cd_compiled;

// The program whose outputs are `values`. Those that are stored are loaded, unless the map is the
// one that `makes` them. False if it does not fit in a map.
bool cd_expressions_compile(cd_expressions *expressions, const cd_value *values, int count,
                            bool makes, cd_compiled *compiled);
