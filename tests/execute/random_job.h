// Small random jobs: any graph of any layers, with losses, an optimiser and pinned splits.
#pragma once

#include "engine/job.h"
#include "tests/support/dice.h"

typedef struct {
    const char *text; // the job file
    cd_job job;
    int64_t input[CD_AXES];
} test_job;

test_job test_job_draw(cd_pool *pool, test_dice *dice);

// Some factors of at most `ranks` in all; the others are 0, for the planner to choose, or 1.
cd_split test_split_draw(test_dice *dice, int ranks);
