// Runs a network forward over samples of one size: whole, padded to a size that the network takes,
// or in blended windows. Calls are collective, and give every rank the same status, unless they
// say otherwise.
#pragma once

#include "engine/io/results.h"
#include "engine/io/window.h"
#include "engine/stage.h"
#include "model/tally.h"

// The samples of a set that have one size.
typedef struct {
    int size; // among the set's
    int64_t extent[CD_AXES], samples;
} cd_size_class;

// The classes that are not empty under `options`, the one with the largest samples first. Local.
cd_status cd_size_classes(cd_pool *pool, cd_dataset *set, const cd_sampler_options *options,
                          cd_size_class **classes, int *count);

// The caller sets the first three and zeroes the rest. It is not copied, and is to be freed after a
// failure too.
typedef struct {
    cd_purpose purpose; // not CD_PURPOSE_TRAIN
    cd_size_class group;
    double psnr_peak;

    cd_stage stage;
    int64_t result[CD_AXES]; // for one sample, before any argmax
    const cd_target *target; // what the losses want
    int64_t softmaxes;       // with argmax: how many class numbers a pixel gets
    bool padded, windowed;
    int64_t run_samples, runs; // the most in one batch; how many runs there have been

    // With windows, a graph of the losses alone scores the blended result.
    cd_window_options window_options;
    cd_blender *window;
    cd_network network, losses;
    cd_stage scorer;
    cd_sampler *sampler;
} cd_inference;

// Builds the graphs. Local, and the same on every rank.
cd_status cd_inference_shape(const cd_setup *setup, cd_inference *inference);

// Plans them, and counts them in the setup's outlook. See cd_stage_plan for `modest`.
cd_status cd_inference_plan(cd_setup *setup, bool modest, cd_inference *inference);

// Shapes and plans a copy, checks the setup's weights against it, and announces the plan.
cd_status cd_inference_announce(cd_setup *setup, cd_inference inference);

// Opens the sessions, and a sampler with `options` for the size class.
cd_status cd_inference_open(const cd_setup *setup, const cd_weights *weights, cd_dataset *set,
                            cd_sampler_options options, cd_inference *inference);
void cd_inference_free(cd_inference *inference);

// The batch that starts at a position of the sampler, which is sought to it. Local.
cd_batch cd_inference_seek(cd_inference *inference, int64_t first);

// Both give CD_STOPPED where a stop that was asked for cannot wait for the end of the batch.
cd_status cd_inference_predict(cd_inference *inference, const cd_batch *batch, cd_results *results);
cd_status cd_inference_score(cd_inference *inference, const cd_batch *batch, cd_pool *pool,
                             cd_tally *tally);

// Runs an evaluation graph of an open stage on the batch that the sampler was sought to.
cd_status cd_score_batch(const cd_stage *stage, int work, cd_sampler *sampler, int64_t samples,
                         cd_pool *pool, cd_tally *tally);
