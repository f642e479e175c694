// Softmax over whatever axes reduce a value to the shape `each`.
#pragma once

#include "model/graph/graph.h"

typedef struct {
    cd_value shifted; // x less its maximum
    cd_value power;   // exp(shifted)
    cd_value sum;     // of the powers
} cd_softmax_parts;

cd_softmax_parts cd_softmax_split(cd_graph *graph, cd_value x, const cd_shape *each);
cd_value cd_softmax(cd_graph *graph, cd_value x, const cd_shape *each);
