// The loss and the metrics of a set, as if it were one batch: for `eval`, and for validation. Calls
// are collective, and give every rank the same status, unless they say otherwise.
#pragma once

#include "engine/inference.h"

typedef struct {
    cd_dataset *set; // NULL where the job gives none
    cd_sampler_options options;
    int class_count;
    cd_size_class *classes;
    int64_t samples;
} cd_evaluation;

// Opens data.val, or takes the held-out part of data.train, which is `train` if that is open.
cd_status cd_evaluation_open(cd_setup *setup, cd_dataset *train, cd_evaluation *evaluation);

// What runs one of its size classes, yet to be shaped. Local.
cd_inference cd_evaluation_inference(const cd_setup *setup, const cd_evaluation *evaluation,
                                     int group);

// Checks every size against the network, and the set against the losses; and gives the set the
// setup's scaling.
cd_status cd_evaluation_prepare(const cd_setup *setup, const cd_evaluation *evaluation);

// Runs each size in a session of its own. `activity` is for the progress line.
cd_status cd_evaluation_run(cd_setup *setup, const cd_evaluation *evaluation,
                            const cd_weights *weights, const char *activity, json_t *figures);

// Sets "loss", and "accuracy", "dice" and "psnr" where they apply. Local.
void cd_evaluation_figures(cd_pool *pool, const cd_tally *tally, json_t *figures);

// Those figures as words. Local.
const char *cd_evaluation_words(cd_pool *pool, const json_t *figures);
