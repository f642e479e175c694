// A step graph as a list of primitives: kernels with iteration spaces, and for each operand the
// rule that gives the box it touches. Ranks and tiles are both cuts of those spaces.
#pragma once

#include "model/graph/graph.h"

// The axes of an iteration space. Filter and channel are the layer's output and input channels;
// a primitive with one channel axis calls it filter.
typedef enum {
    CD_CUT_SAMPLE,
    CD_CUT_DEPTH,
    CD_CUT_HEIGHT,
    CD_CUT_WIDTH,
    CD_CUT_FILTER,
    CD_CUT_CHANNEL,
    CD_CUTS
} cd_cut;

extern const char *const cd_cut_names[CD_CUTS];
