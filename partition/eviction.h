// Which homes leave the device. Their order does not depend on the limits, and a plan takes the
// shortest prefix of it that fits, so whatever fits a limit fits every larger one.
#pragma once

#include "partition/memory.h"

// Places the homes of a program whose segments are chosen, and lays it out. If nothing fits, it is
// left as small as it can be. The first work leaves room for `reserved` beside it.
cd_peak cd_eviction_fit(cd_program *program, const cd_peak *reserved);

// Time and bytes, in one run, of what the places of the homes add to each primitive.
typedef struct {
    double seconds, bytes;
} cd_spill;

cd_spill *cd_eviction_spills(cd_pool *pool, const cd_program *program);
