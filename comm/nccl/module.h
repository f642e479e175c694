// What the program and the NCCL module, which it loads at run time, know of each other.
#pragma once

#include "comm/transport.h"

enum { CD_NCCL_ID_BYTES = 128 };

typedef struct {
    const cd_world *world;
    cd_device *device;
    char id[CD_NCCL_ID_BYTES]; // rank 0's, from `identify`
    // Called in every wait: cd_vigil_check. `peer` is negative where it is not known.
    cd_status (*check)(double waited_seconds, const char *activity, int peer);
} cd_nccl_options;

typedef struct {
    cd_status (*identify)(char id[CD_NCCL_ID_BYTES]);
    cd_status (*open)(const cd_nccl_options *options, cd_transport **transport); // collective
} cd_nccl_entries;

extern const cd_nccl_entries cd_nccl_module;
