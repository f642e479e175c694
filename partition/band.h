// Bounds on what all ranks and tiles touch along one axis, without visiting any of them.
#pragma once

#include "model/graph/primitive.h"

// Part i of `parts` touches no more than [slope * i / parts - before, slope * (i + 1) / parts +
// after). The part's number is made of `digits`.
typedef struct {
    cd_digits digits;
    bool exact; // each part touches just its cd_share of the axis, or nothing
    int64_t parts;
    double slope, before, after;
} cd_band;

cd_band cd_band_shares(int64_t extent, cd_digits digits, int64_t parts);

// As cd_rule_apply.
cd_band cd_band_apply(const cd_band *band, const cd_rule *rule, int64_t space, int64_t extent);

cd_band cd_band_hull(const cd_band *a, const cd_band *b, int64_t extent);

int64_t cd_band_length(const cd_band *band, int64_t extent); // of the longest part
bool cd_band_within_share(const cd_band *band, int64_t extent);
