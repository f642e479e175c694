// Gathers the stored nodes of a graph into the kernel calls that make them.
#pragma once

#include "model/graph/expression.h"
#include "model/graph/primitive.h"

typedef enum {
    CD_DRAFT_KERNEL,     // makes one node with a kernel other than a map
    CD_DRAFT_STAGE,      // copies a source, so that training reads and augments it only once
    CD_DRAFT_POINTWISE,  // makes pointwise nodes of one shape
    CD_DRAFT_REDUCE,     // makes reductions from one shape to another
    CD_DRAFT_ASSIGNMENT, // writes `values` to states
    CD_DRAFT_PREDICTION, // writes one value to the prediction
} cd_draft_kind;

typedef struct {
    cd_draft_kind kind;
    int layer, count;
    cd_value made[CD_MAP_OUTPUTS + 1];   // stored nodes, or states
    cd_value values[CD_MAP_OUTPUTS + 1]; // what a map computes for each
    cd_value kernel; // differs from made[0] where a ReLU or its gradient is fused into it
} cd_draft;

// In an order that works, with the assignments last. May store more of `expressions`.
cd_draft *cd_drafts_create(cd_pool *pool, cd_expressions *expressions, const cd_digits *divided,
                           int *count);

bool cd_draft_compile(cd_expressions *expressions, const cd_draft *draft, cd_compiled *compiled);
