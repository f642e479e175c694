// The update of the parameters, as more of the step graph.
#pragma once

#include "model/step.h"

// Adds the gradients of `loss`, times `correction` unless that is 0, and the updates.
cd_status cd_optimizer_apply(cd_pool *pool, cd_graph *graph, const cd_optimizer *optimizer,
                             cd_value loss, cd_value correction);
