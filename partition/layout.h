// How ranks, and a rank's tiles, are numbered, and which box of a tensor each rank holds.
#pragma once

#include "model/graph/primitive.h"

// Ranks, or tiles, on each cd_cut axis. A rank's number has one digit for each: the sample's is the
// most significant and the channel's the least, so that the heaviest exchanges stay within a node.
// Ranks past the product of the factors take no part.
typedef struct {
    int factor[CD_CUTS];
} cd_split;

extern const cd_split cd_split_none;

// The digits of one rank or tile.
typedef struct {
    int digit[CD_CUTS];
} cd_coordinates;

// Digits that divide one axis together, and a rank's tiles in time, go in this order. Channels come
// first: a tile of weights then serves all samples and pixels before the next is fetched.
extern const cd_cut cd_fold_order[CD_CUTS];

bool cd_split_equal(const cd_split *a, const cd_split *b);
int64_t cd_split_count(const cd_split *split, cd_digits digits);
cd_digits cd_split_used(const cd_split *split); // the digits whose factor is above 1

cd_coordinates cd_coordinates_of_rank(const cd_split *split, int rank);
cd_coordinates cd_coordinates_of_round(const cd_split *tiles, int64_t round);

// The number, below cd_split_count, that some of the digits make.
int64_t cd_coordinates_fold(const cd_coordinates *at, const cd_split *split, cd_digits digits);

// Whether every rank's share under the first division lies within its share under the second.
bool cd_split_nested(const cd_split *fine, cd_digits fine_digits, const cd_split *coarse,
                     cd_digits coarse_digits);

// Ranks that differ only in digits that divide no axis hold the same box: as copies of one value,
// or, in the `partial` digits, as values that are yet to be combined.
typedef struct {
    cd_split split;
    cd_digits digits[CD_AXES], partial;
} cd_layout;

cd_box cd_layout_box(const cd_layout *layout, const int64_t extent[CD_AXES], int rank);
cd_digits cd_layout_free_digits(const cd_layout *layout); // those that divide no axis

// Whether a rank, which may lie past the split, deals with this holder: they agree on `digits`.
bool cd_layout_pairs(const cd_layout *layout, cd_digits digits, int rank, int holder);
