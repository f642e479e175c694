// How two resolved jobs differ, leaving out what cannot change a result: length, logging,
// resources, and where the data and the ONNX file lie.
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

// Of what bears on a prediction: `model`, `data`, `predict` and `precision`, but for where the data
// and the results lie.
uint64_t cd_changes_fingerprint(json_t *job);
