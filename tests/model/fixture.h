// The cases of make_fixtures.py as jobs, and their results against PyTorch's.
#pragma once

#include "tests/model/batch.h"

#define TEST_FIXTURES CD_SOURCE_DIR "/tests/model/fixtures"

// Its folder has the case's name, and holds job.yaml, set.h5, probe.h5 and the first weights.
typedef struct {
    const char *folder, *job;
    const json_t *record;
    const test_array *tensors;
    int tensor_count;
} test_case;

// Writes the folders of a set's cases.
test_case *test_cases_write(const char *set, int *count);

// A case under way: the numbers of its commands.
typedef struct {
    const test_case *of;
    const char *job, *output;
    int train, eval, predict;
} test_attempt;

// Adds training, if the case has any, evaluation and prediction, to a folder of their own. `job` is
// NULL for the case's own, and `setting` is NULL or an override.
test_attempt test_attempt_add(test_batch *batch, const test_case *of, const char *job,
                              const char *setting);

// Losses, rates, how far each weight moved, the figures of evaluation, and the prediction.
void test_attempt_check(test_batch *batch, const test_attempt *attempt);

// Adds an export with the first weights, and gives a job that is the case's but for that model.
const char *test_case_export(test_batch *batch, const test_case *of, int *command);
