// Pooling over windows. Padding must be narrower than the window.
#pragma once

#include "model/layers/geometry.h"

cd_status cd_max_pool_apply(cd_graph *graph, cd_value x, const cd_geometry *geometry, cd_value *y);
cd_status cd_avg_pool_apply(cd_graph *graph, cd_value x, const cd_geometry *geometry,
                            bool count_padding, cd_value *y);

// The mean over whatever axes reduce a batched value to the batched shape `each`.
cd_value cd_mean(cd_graph *graph, cd_value x, const cd_shape *each);
