// A plan as people read it: a table of its layers, and sentences. Terminal and page share both.
#pragma once

#include "engine/commands.h"
#include "launch/text.h"

cd_table cd_plan_table(cd_pool *pool, const cd_request *request, const cd_plan *plan);

cd_table cd_profile_table(cd_pool *pool, const cd_request *request, const cd_plan *plan,
                          const cd_layer_times *layers);

// What the plan takes, what it does to fit, and what that costs. `ample`, if it is not NULL, is
// the plan with no limits. Ends with NULL.
const char **cd_plan_sentences(cd_pool *pool, const cd_request *request, const cd_plan *plan,
                               const cd_plan *ample);

// The limit and the peak of the memory that the layers run in: the GPU's, or else the host's.
int64_t cd_plan_limit_bytes(const cd_request *request);
int64_t cd_plan_peak_bytes(const cd_plan *plan);

// The plan for other ranks and another such limit; CD_UNLIMITED lifts all limits. NULL where the
// pins need more ranks.
const cd_plan *cd_plan_vary(cd_pool *pool, const cd_request *request, int ranks,
                            int64_t limit_bytes);
