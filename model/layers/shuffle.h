// Moving between pixels and channels.
#pragma once

#include "model/lowering.h"

// To one pixel, in c, d, h, w order.
cd_value cd_flatten(cd_graph *graph, cd_value x);

// cd_shuffle_pixels, refusing a block that does not divide what it takes from.
cd_status cd_shuffle_apply(cd_graph *graph, cd_value x, const cd_shuffle *shuffle, cd_value *y);
