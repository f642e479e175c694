// Every routine, built for the instruction set of the file that includes this.
#pragma once

#include "kernels/cpu/vector/gather.h"
#include "kernels/cpu/vector/move.h"
#include "kernels/cpu/vector/multiply.h"
#include "kernels/cpu/vector/transform.h"

#define ROUTINES                                                                                   \
    .lanes = LANES, .panel_vectors = PANEL_VECTORS, .multiply = multiply, .pack = pack,            \
    .unpack = unpack, .widen = widen, .stretch = stretch, .narrow = narrow, .spread = spread,      \
    .evaluate = evaluate, .collect = collect, .compute = compute, .random = draw, .join = join,    \
    .join_across = join_across, .blend = blend, .maximum = maximum, .route = route
