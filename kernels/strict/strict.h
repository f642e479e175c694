// What a stand-in for a GPU library needs of the strict device: to put its own work in a queue, and
// to reach device memory from there.
#pragma once

#include "kernels/strict/queues.h"

// What the device's `stream` gives.
typedef struct {
    cd_device *device;
    cd_lazy_queues *queues;
    cd_queue queue;
} cd_strict_stream;

// The address at which queued work finds a range of memory. Fails unless the range lies within one
// allocation of that kind.
cd_status cd_strict_reach(const cd_device *device, cd_memory memory, const void *data,
                          int64_t bytes, void **reached);
