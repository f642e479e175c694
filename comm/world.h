// The ranks of a run, and small agreements between them in host memory.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

typedef struct {
    int rank, ranks;
    int node_rank, node_ranks; // among the ranks that share this node
} cd_world;

// Starts MPI, with or without a launcher. Every call here is collective.
cd_status cd_world_start(cd_world *world);
void cd_world_finish(const cd_world *world);

// Gives every rank the status and the message of the lowest rank that failed.
cd_status cd_world_agree(const cd_world *world, cd_status status);

cd_status cd_world_broadcast(const cd_world *world, void *data, int64_t bytes); // from rank 0
cd_status cd_world_min(const cd_world *world, int64_t *values, int count);
cd_status cd_world_max(const cd_world *world, int64_t *values, int count);
cd_status cd_world_sum(const cd_world *world, double *values, int count);
