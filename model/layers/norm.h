// Normalisation. All of the arithmetic but one x * scale + shift is on the small tensors.
#pragma once

#include "model/graph/graph.h"

typedef struct {
    double eps;
    cd_value weight, bias; // 0, or shared
    // Of batch norm:
    cd_value running_mean, running_var;
    double momentum; // the share of a batch in the running statistics
} cd_norm;

// By the statistics of each sample, over whatever axes reduce it to the batched shape `each`.
cd_value cd_sample_norm(cd_graph *graph, cd_value x, const cd_shape *each, const cd_norm *norm);

// By the statistics of the batch, which then update the running ones, or else by the running ones.
cd_value cd_batch_norm(cd_graph *graph, cd_value x, const cd_norm *norm, bool learns);
