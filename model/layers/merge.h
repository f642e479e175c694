// Joining values.
#pragma once

#include "model/lowering.h"

// Batched values that agree on every axis but this one.
cd_status cd_concatenate(cd_pool *pool, cd_graph *graph, const cd_value *values, int count,
                         int axis, cd_value *y);
