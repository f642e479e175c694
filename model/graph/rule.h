// The one rule that says, along an axis, what a range of an iteration space touches of a tensor.
#pragma once

#include "base/box.h"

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

typedef enum {
    CD_ENDS_CLIP,  // what lies outside the tensor is left out
    CD_ENDS_CLAMP, // what lies outside is the nearest element
    CD_ENDS_REACH, // an end of the space touches all that is left of the tensor on its side
} cd_ends;

// Position p on `cut` touches elements floor((p * scale + low) / divisor) up to and including
// floor((p * scale + high) / divisor). A scale of 0, as in {0}, touches the whole axis.
typedef struct {
    cd_cut cut;
    cd_ends ends;
    int64_t scale, low, high, divisor;
} cd_rule;

// Each position stands for a run of `unit` elements.
cd_rule cd_rule_units(cd_cut cut, int64_t unit);

// From elements to the positions that touch them.
cd_rule cd_rule_invert(const cd_rule *rule);

// Before the ends are looked at.
cd_span cd_rule_unbounded(const cd_rule *rule, cd_span positions);

// `positions` is a part of [0, space) that is not empty; the tensor has `extent` elements.
cd_span cd_rule_apply(const cd_rule *rule, cd_span positions, int64_t space, int64_t extent);
