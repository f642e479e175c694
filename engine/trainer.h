// The data, the plan and the session of a training run, one step at a time. Calls are collective,
// and give every rank the same status, unless they say otherwise.
#pragma once

#include "engine/evaluation.h"

// A place in the order of the data.
typedef struct {
    int64_t step;         // how many have been taken
    int64_t epoch, first; // of the next batch, from 0
} cd_position;

// The caller sets the first two and zeroes the rest. It is to be closed after a failure too.
typedef struct {
    cd_setup *setup;
    const char *parking; // a path, for the states while their session makes way for another

    cd_dataset *set;
    cd_sampler_options order;
    cd_sampler *sampler;
    int64_t positions; // in an epoch
    int64_t largest[CD_AXES];
    cd_evaluation validation;
    cd_sampler *validation_sampler; // where validation shares the training session
    cd_stage stage;
    int64_t runs; // of the present session
} cd_trainer;

// Opens the data, checks it against the network, and settles the scaling. The setup's weights have
// been opened.
cd_status cd_trainer_open(cd_trainer *trainer);
void cd_trainer_close(cd_trainer *trainer);

// Plans for the largest samples, in training and in validation, in place of any earlier plan.
cd_status cd_trainer_plan(cd_trainer *trainer);

// Opens the session on the setup's weights.
cd_status cd_trainer_start(cd_trainer *trainer);

// The step at which the job ends, for a run that has come this far. Local.
int64_t cd_trainer_last_step(const cd_trainer *trainer, const cd_position *position);

// Takes the next step, and gives its loss and its samples. A loss that is not finite is a failure,
// after which the states are not to be saved.
cd_status cd_trainer_step(cd_trainer *trainer, double rate, cd_position *position, double *loss,
                          int64_t *samples);

cd_status cd_trainer_validate(cd_trainer *trainer, json_t *figures);

// The options of a training graph. Local.
cd_step_options cd_trainer_options(const cd_setup *setup, const int64_t input[CD_AXES]);
