// A device: memory, and queues that run kernels and copies in order. On a device whose memory is
// the host's, every call has finished when it returns.
#pragma once

#include "base/kernel.h"
#include "base/status.h"

typedef enum { CD_QUEUE_COMPUTE, CD_QUEUE_EXCHANGE, CD_QUEUE_COPY, CD_QUEUES } cd_queue;

typedef enum {
    CD_MEMORY_DEVICE,
    CD_MEMORY_HOST, // pinned, for `upload` and `download`
} cd_memory;

typedef enum { CD_COMBINE_REPLACE, CD_COMBINE_ADD, CD_COMBINE_MAX } cd_combine;

// The last event is the transport's, and the others are the issuer's.
enum { CD_QUEUE_EVENTS = 32, CD_EVENTS = CD_QUEUES * CD_QUEUE_EVENTS + 1 };

typedef struct {
    int threads;
    int node_rank;
    int64_t bound_kernels; // how many distinct convolutions the plan has allowed memory for
} cd_device_options;

typedef struct cd_device cd_device;
struct cd_device {
    char description[160];
    bool host_memory; // the host may touch CD_MEMORY_DEVICE

    // Aligned to 256 bytes, and resident on return.
    cd_status (*allocate)(cd_device *device, cd_memory memory, int64_t bytes, void **data);
    void (*release)(cd_device *device, cd_memory memory, void *data, int64_t bytes);

    // Prepares for calls of this shape; data pointers are not read. `run` does the same for a
    // shape that it has not met.
    cd_status (*bind)(cd_device *device, const cd_call *call);
    cd_status (*run)(cd_device *device, cd_queue queue, const cd_call *call);

    // Views of device memory with equal extents, of any origins, types and strides.
    cd_status (*copy)(cd_device *device, cd_queue queue, const cd_view *to, const cd_view *from,
                      cd_combine combine);
    cd_status (*fill)(cd_device *device, cd_queue queue, const cd_view *to, double value);

    // The rest, but for `close`, is NULL where `host_memory` is set.
    cd_status (*upload)(cd_device *device, cd_queue queue, void *to, const void *from,
                        int64_t bytes);
    cd_status (*download)(cd_device *device, cd_queue queue, void *to, const void *from,
                          int64_t bytes);

    // An event marks all that a queue has been given so far. A queue or the host can wait for it.
    cd_status (*mark)(cd_device *device, cd_queue queue, int event);
    cd_status (*wait)(cd_device *device, cd_queue queue, int event);
    cd_status (*finish)(cd_device *device, int event);

    // Set by a transport whose work runs on the device, and called again and again while `finish`
    // waits. A failure ends the wait.
    cd_status (*watch)(void *watcher, double waited_seconds);
    void *watcher;

    // Between `begin` and `end` the queues keep their work instead of running it, and the host does
    // not wait. Events marked on one side of either call mean nothing on the other. A replay takes
    // one place in CD_QUEUE_COMPUTE.
    cd_status (*record_begin)(cd_device *device);
    cd_status (*record_end)(cd_device *device, void **recording);
    cd_status (*replay)(cd_device *device, void *recording);
    void (*discard)(cd_device *device, void *recording);

    // A queue as NCCL knows it, and what tells this card from any other (all zero if it is none).
    void *(*stream)(cd_device *device, cd_queue queue);
    uint8_t card[16];
    bool tf32; // the card has it

    // The card's memory at this moment, over all processes that use it. NULL if it is no card.
    cd_status (*measure)(cd_device *device, int64_t *used_bytes, int64_t *free_bytes);

    void (*close)(cd_device *device);
};
