// The scaling of inputs and targets, as weights and checkpoints keep it.
#pragma once

#include <jansson.h>

#include "base/pool.h"
#include "engine/io/data.h"

// An object with each of "mean", "std", "target_mean" and "target_std" that is set: a list of
// numbers, or "sample".
json_t *cd_scaling_to_json(const cd_data *data);

// What the job's own settings count for, against those that were stored.
typedef enum {
    CD_SCALING_JOB_WINS,    // wherever the job says anything
    CD_SCALING_NUMBERS_WIN, // but `auto` is not measured again
    CD_SCALING_STORED_WINS,
} cd_scaling_rule;

// Merges stored scaling into `data`. `overruled` names a setting of the job that gave way to
// another value, or is NULL. CD_BAD_INPUT if `stored` is not as cd_scaling_to_json makes it.
cd_status cd_scaling_merge(cd_pool *pool, const json_t *stored, cd_scaling_rule rule, cd_data *data,
                           const char **overruled);

bool cd_scaling_has_auto(const cd_data *data);
