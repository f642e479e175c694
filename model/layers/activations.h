// Pointwise functions with PyTorch's values, and its gradients at the corners.
#pragma once

#include "model/graph/graph.h"

cd_value cd_leaky_relu(cd_graph *graph, cd_value x, cd_value slope);
cd_value cd_elu(cd_graph *graph, cd_value x, double alpha);
cd_value cd_gelu(cd_graph *graph, cd_value x, bool by_tanh);
cd_value cd_sigmoid(cd_graph *graph, cd_value x);
cd_value cd_softplus(cd_graph *graph, cd_value x);
cd_value cd_hard_sigmoid(cd_graph *graph, cd_value x, double slope, double offset);
cd_value cd_hard_swish(cd_graph *graph, cd_value x);

// An infinite bound costs nothing.
cd_value cd_clamp(cd_graph *graph, cd_value x, double least, double most);

cd_value cd_dropout(cd_graph *graph, cd_value x, double probability);
