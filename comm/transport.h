// Moves packed buffers of device memory between ranks. Each call takes its place in the device's
// CD_QUEUE_EXCHANGE: it sees what was queued there before, and what is queued later sees it.
#pragma once

#include "base/device.h"
#include "base/machine.h"
#include "comm/world.h"

typedef struct {
    int peer;
    void *data;
    int64_t bytes;
} cd_message;

typedef struct cd_transport cd_transport;
struct cd_transport {
    const char *name;
    bool recordable; // its calls never make the host wait, so a device can record them
    int card_ranks;  // how many ranks share this rank's GPU; 1 where there is none

    // Messages between two ranks match in order, and both give the same size.
    cd_status (*exchange)(cd_transport *transport, const cd_message *sends, int send_count,
                          const cd_message *receives, int receive_count);

    // Over all ranks, in place, on one piece of CD_F32 or CD_F64. Every rank gets the same bits.
    cd_status (*all_reduce)(cd_transport *transport, void *data, int64_t count, cd_type type,
                            cd_combine combine);

    void (*close)(cd_transport *transport);
};

// Collective. NCCL where each rank has a GPU of its own; otherwise MPI, through host memory if the
// device's is not the host's. CONVDIST_TRANSPORT, `mpi` or `nccl`, overrides the choice for GPUs.
cd_status cd_transport_open(const cd_world *world, cd_device *device, cd_transport **transport);
