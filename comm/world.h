// The ranks of a run, and small agreements between them in host memory.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/status.h"

typedef struct {
    int rank, ranks;
    int node_rank, node_ranks; // among the ranks that share this node
} cd_world;

// Starts MPI if a launcher started several ranks. Calls are collective unless they say otherwise.
// Where this fails, `world` is one that needs no others, and cd_world_finish is still called.
cd_status cd_world_start(cd_world *world);
void cd_world_finish(const cd_world *world);

// Gives every rank the status and the message of the lowest rank that failed.
cd_status cd_world_agree(const cd_world *world, cd_status status);

cd_status cd_world_broadcast(const cd_world *world, void *data, int64_t bytes); // from rank 0
cd_status cd_world_min(const cd_world *world, int64_t *values, int count);
cd_status cd_world_max(const cd_world *world, int64_t *values, int count);
cd_status cd_world_sum(const cd_world *world, double *values, int count);

// ---- When ranks cannot keep in step. A wait that outlasts CONVDIST_TIMEOUT seconds breaks the
// world: on every rank that answers, that call and all later ones fail at once with one message,
// which names the ranks that did not answer.

// Local: breaks the world for a failure, whose message is set, that leaves this rank unable to do
// its part of the exchanges. Gives the status back.
cd_status cd_world_abandon(cd_status status);

// Local: whether this rank is the one to report how the run ended. That is rank 0, or in a broken
// world the lowest rank that answered.
bool cd_world_speaks(const cd_world *world);
