// Orders and parts of a set, computed for one position at a time, in no memory.
#pragma once

#include "engine/io/sampler.h"

// The image of `position` under a permutation of [0, count) that `key` picks.
int64_t cd_permute(uint64_t key, int64_t count, int64_t position);

// The samples are cut into `held` runs of nearly equal length, and one of each is held out, so that
// a set that is sorted by class gives each class its share.
typedef struct {
    cd_part part;
    int64_t samples, held;
    uint64_t key;
} cd_subset;

// A fraction above 0 leaves at least one sample on each side, where there are two.
cd_subset cd_subset_create(cd_part part, int64_t samples, double fraction, uint64_t seed);
int64_t cd_subset_before(const cd_subset *subset, int64_t sample); // how many members precede it
int64_t cd_subset_member(const cd_subset *subset, int64_t index);

// The last of `count` rising numbers that is at most `value`, as the first is.
int cd_search(const int64_t *numbers, int count, int64_t value);
