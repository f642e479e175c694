// The attributes that place the windows of convolutions and pools.
#pragma once

#include "model/layers/geometry.h"
#include "model/onnx/operator.h"

// For the current node, whose first input is an image. `kernel` is NULL for a pool.
cd_status cd_onnx_geometry(cd_onnx_context *context, const int64_t kernel[CD_SPATIAL],
                           bool transposed, cd_geometry *geometry);
