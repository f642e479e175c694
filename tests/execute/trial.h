// Trains, validates and predicts with a job on made-up data, and keeps every number that results.
#pragma once

#include "comm/transport.h"
#include "tests/execute/random_job.h"

typedef struct {
    const char *name;
    int64_t count;
    double *values;
    double *start; // of a parameter, before training; else NULL
    bool counted;  // it depends on which class has the highest score
} test_series;

// On rank 0. Other ranks' are incomplete.
typedef struct {
    int count;
    test_series *series;
} test_findings;

typedef struct {
    const cd_world *world;
    cd_device *device;
    cd_transport *transport;
} test_place;

typedef struct {
    cd_step train, eval, predict;
    int64_t batch, last_batch, set_samples;
    uint64_t seed;
} test_steps;

cd_status test_steps_build(cd_pool *pool, const test_job *job, cd_precision precision,
                           test_steps *steps);

// `training` is planned for the train and eval steps, and `predicting` for the predict step.
cd_status test_trial_run(cd_pool *pool, const test_place *place, const test_steps *steps,
                         const cd_plan *training, const cd_plan *predicting,
                         test_findings *findings);
