// Waiting for other ranks without ever hanging. Inside comm/ only.
//
// A rank that waits too long, or cannot go on, sends an alarm to all. Each rank that is waiting
// passes it on, so after a few seconds all know who has answered, and who is the cause.
#pragma once

#include <mpi.h>

#include "comm/world.h"

enum { CD_TAG_EXCHANGE, CD_TAG_ALARM, CD_TAG_SPOKEN };
enum { CD_ALL_RANKS = -1 };

// Reads the deadline. `world` is copied.
cd_status cd_vigil_start(const cd_world *world);

// CD_OK, or the failure that broke the world. Nothing calls MPI after one.
cd_status cd_vigil_status(void);

// Turns the result of an MPI call into a status; an error breaks the world.
cd_status cd_vigil_mpi(int result);

// One turn of a polling loop that waits for `peer`, or CD_ALL_RANKS, in `activity`.
cd_status cd_vigil_check(double waited_seconds, const char *activity, int peer);

// Completes requests. `peers` has one for each, or is NULL for a collective.
cd_status cd_vigil_wait(MPI_Request *requests, const int *peers, int count, const char *activity);

// In place, over all ranks.
cd_status cd_vigil_all_reduce(void *data, int count, MPI_Datatype type, MPI_Op op,
                              const char *activity);
