// The loss and the metrics of a set that takes several runs, as one with samples of several sizes
// does. Each is made of ratios of sums, so adding up the sums gives the figure for one batch.
#pragma once

#include "model/step.h"

// Starts as {0}, and serves the evaluation steps of one network.
typedef struct {
    int ratio_count;
    struct cd_tallied_ratio *ratios;
} cd_tally;

// A result of the run that has just ended, as cd_session_result gives it.
typedef const double *(*cd_result_reader)(const void *context, const char *name, int64_t *count);

void cd_tally_add(cd_pool *pool, cd_tally *tally, const cd_step *step, cd_result_reader read,
                  const void *context);

// "loss", "accuracy", "dice" or "psnr" over all runs so far, or NULL where it does not apply.
const double *cd_tally_result(cd_pool *pool, const cd_tally *tally, const char *name,
                              int64_t *count);
