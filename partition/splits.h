// Ways to give each layer a split. Layers with a convolution or a pin choose theirs; the others
// take that of the last one before them that did.
#pragma once

#include "partition/program.h"

enum { CD_SPLITTINGS = 3 };

typedef struct {
    int count;
    const cd_split *splits[CD_SPLITTINGS]; // each has one for every layer of the first work
} cd_splittings;

// From the fastest to the one that takes least memory. They do not depend on the limits.
cd_status cd_splittings_find(cd_pool *pool, const cd_request *request, cd_splittings *splittings);

// For the second work, whose layers are the first's until its losses and metrics.
const cd_split *cd_splits_follow(cd_pool *pool, const cd_request *request, const cd_split *splits);
