// How two resolved jobs differ, leaving out what cannot change a result: length, logging,
// resources, and where files lie.
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/pool.h"

typedef struct {
    int count;
    bool model;       // the network itself is another
    bool validation;  // validation losses before and after cannot be compared
    const char *text; // a line for each of the first few, each starting with a newline
} cd_changes;

cd_changes cd_changes_between(cd_pool *pool, json_t *before, json_t *after);

// Equal for jobs that do not differ, and whose `predict` sections are equal too.
uint64_t cd_changes_fingerprint(json_t *job);
