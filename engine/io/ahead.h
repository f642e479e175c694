// Reads the next batch in a thread while this one is computed. A rank asks for the same boxes of
// every batch, so the thread reads those that were asked of the last. Whatever it did not guess,
// had no room for, or failed on is simply read when it is wanted.
#pragma once

#include "engine/io/sampler.h"

typedef struct cd_ahead cd_ahead;

// A packed view of one sample of a batch. Both threads call it.
typedef cd_status (*cd_sample_reader)(void *context, const cd_batch *batch, cd_source source,
                                      const cd_view *view);

// Holds at most `bytes`.
cd_ahead *cd_ahead_create(cd_sample_reader read, void *context, int64_t bytes);
void cd_ahead_destroy(cd_ahead *ahead);

// `batch` is the one that is now read, and `next` that which is likely to follow, or NULL.
void cd_ahead_turn(cd_ahead *ahead, const cd_batch *batch, const cd_batch *next);
cd_status cd_ahead_read(cd_ahead *ahead, cd_source source, const cd_view *view);
