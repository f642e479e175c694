// The order in which a step's primitives run.
#pragma once

#include "model/graph/primitive.h"

// Takes primitives in an order that works, with the assignments last, and gives them phases and a
// better order. Sets `whole_batch`, and the tensors' producers and last readers.
void cd_order_primitives(cd_pool *pool, cd_schedule *schedule, const cd_schedule_options *options);
