// Runs a network that was trained on patches over a larger sample, in overlapping windows, and
// blends their results with Gaussian weights. The windows and the weights are those of MONAI's
// sliding_window_inference. Each rank sums what it computes, in memory or in a scratch file.
#pragma once

#include "engine/io/sampler.h"

typedef struct cd_blender cd_blender;

typedef struct {
    const cd_world *world;
    int64_t sample[CD_AXES];                 // the whole input, [1, d, h, w, c]
    int64_t input[CD_AXES], output[CD_AXES]; // of the network, for one window
    double overlap;                          // the share of a window that the next one covers
    int64_t batch;                           // the most windows in one run
    int64_t groups;                          // with `argmax`: softmaxes for each pixel; 0 for 1
    bool argmax;                             // hand on class numbers; one logit is class 1 above 0
    bool keep;                  // for cd_window_read; otherwise only one layer of windows is held
    int64_t memory_bytes;       // sums up to this size stay in memory
    const char *scratch_folder; // for larger ones, or NULL
} cd_window_options;

typedef struct {
    int64_t result[CD_AXES]; // of the whole sample, [1, d, h, w, c], before any argmax
    int64_t windows;         // in a sample
    int64_t layer_windows;   // in one layer of them: no run has more
    int64_t resident_bytes, scratch_bytes; // on each rank
} cd_window_needs;

typedef struct {
    void *context;
    // Runs the network on `count` windows, with cd_window_input and cd_window_output as its feed.
    // Collective, and gives every rank the same status.
    cd_status (*run)(void *context, int64_t count);
    // Takes each element of the result once over all ranks, as a packed CD_F32 view on the sample
    // axis of the sampler's batch. Not called with `keep`.
    cd_status (*write)(void *context, const cd_view *view);
} cd_window_calls;

// Needs no world. CD_BAD_INPUT where the network's output cannot be laid over the sample.
cd_status cd_window_foresee(const cd_window_options *options, cd_window_needs *needs);

cd_status cd_window_open(const cd_window_options *options, cd_blender **window); // local
void cd_window_close(cd_blender *window);

// Blends one sample of the batch that the sampler was last sought to. Collective; gives every rank
// the same status.
cd_status cd_window_blend(cd_blender *window, cd_sampler *sampler, int64_t sample,
                          const cd_window_calls *calls);

// The network's feed, inside cd_window_calls.run. Views are packed CD_F32. Local.
cd_status cd_window_input(cd_blender *window, const cd_view *view);
cd_status cd_window_output(cd_blender *window, const cd_view *view);

// With `keep`: fills a view of one sample with any box of the last result. Local.
cd_status cd_window_read(cd_blender *window, const cd_view *view);
