// Convolutions and dense layers, given their weights. A bias is 0 or one value a filter.
#pragma once

#include "model/layers/geometry.h"

cd_status cd_conv_apply(cd_graph *graph, cd_value x, cd_value weights, cd_value bias,
                        const cd_geometry *geometry, cd_value *y);

// Padding crops the result, and may be negative. Output padding is less padding after.
cd_status cd_conv_transpose_apply(cd_graph *graph, cd_value x, cd_value weights, cd_value bias,
                                  int64_t groups, const cd_geometry *geometry, cd_value *y);

// [filters, window, channels].
cd_shape cd_weights_shape(int64_t filters, const int64_t window[CD_SPATIAL], int64_t channels);

// A dense layer reads an image as it lies: `weights` is a window as large as that.
cd_value cd_dense_apply(cd_graph *graph, cd_value x, cd_value weights, cd_value bias);
