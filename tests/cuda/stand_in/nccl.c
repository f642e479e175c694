// NCCL over MPI, with NCCL's rules enforced: messages to a peer match in order and in size, all
// ranks make the same collectives in the same order, groups are balanced, a send ends only when it
// is received, a call that is in progress has not yet reached its stream, no two ranks of a host
// share a card, and graphs go before their communicator.
#include <math.h>
#include <mpi.h>
#include <nccl.h>
#include <stdlib.h>

#include "base/backoff.h"
#include "base/random.h"
#include "tests/cuda/stand_in/stand_in.h"

// nccl.h declares these two with no prototype.
// NOLINTBEGIN(readability-redundant-declaration)
ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);
// NOLINTEND(readability-redundant-declaration)

enum { MOST_OPERATIONS = 64, DEADLOCK_SECONDS = 60 };

// It goes ahead of each message, and must be what the receiver expects.
typedef struct {
    int64_t collective; // how many came before; a reduction counts itself
    int64_t reduction;  // 0 for a send; else 1 + the operator
    int64_t count, type;
} header;

typedef struct {
    bool sends;
    int peer;
    header header;
    void *data;
} operation;

typedef struct {
    ncclComm_t communicator;
    int count;
    operation operation[MOST_OPERATIONS];
} group;

struct ncclComm {
    MPI_Comm mpi;
    int rank, ranks;
    int64_t collectives;
    bool in_progress, finalized;
    cd_lazy_action action; // what reaches the stream when the call in progress is over
    cudaStream_t stream;
};

static group open_group;
static int group_depth;
static const char UNIQUE[] = "stand-in";

static int64_t bytes_of(const header *of) {
    return of->count * (of->type == ncclFloat64 ? 8 : of->type == ncclFloat32 ? 4 : 1);
}

static void await(MPI_Request *requests, int count) {
    cd_backoff backoff = {0};
    for (int done = 0; MPI_Testall(count, requests, &done, MPI_STATUSES_IGNORE), !done;) {
        cd_backoff_pause(&backoff);
        if (backoff.waited_seconds > DEADLOCK_SECONDS)
            stand_in_fail("NCCL: a deadlock");
    }
}

static void post(const group *all, const operation *at, void *data, int64_t bytes,
                 MPI_Request *request) {
    if (at->sends)
        MPI_Issend(data, (int)bytes, MPI_BYTE, at->peer, 0, all->communicator->mpi, request);
    else
        MPI_Irecv(data, (int)bytes, MPI_BYTE, at->peer, 0, all->communicator->mpi, request);
}

// The data of the operations are host addresses by now.
static void move(const group *all) {
    MPI_Request request[MOST_OPERATIONS];
    header got[MOST_OPERATIONS];
    for (int i = 0; i < all->count; i++) {
        got[i] = all->operation[i].header;
        post(all, &all->operation[i], &got[i], sizeof(header), &request[i]);
    }
    await(request, all->count);
    for (int i = 0; i < all->count; i++) {
        const operation *at = &all->operation[i];
        if (got[i].collective != at->header.collective || got[i].reduction != at->header.reduction)
            stand_in_fail("NCCL: ranks issue their operations in different orders");
        if (memcmp(&got[i], &at->header, sizeof(header)) != 0)
            stand_in_fail("NCCL: ranks give different counts or types");
        post(all, at, at->data, bytes_of(&at->header), &request[i]);
    }
    await(request, all->count);
}

static cd_status run_group(void *argument) {
    group all = *(const group *)argument;
    for (operation *at = all.operation; at < all.operation + all.count; at++)
        at->data = stand_in_reach(at->data, bytes_of(&at->header));
    move(&all);
    return CD_OK;
}

// Each rank gathers all contributions, and combines them in the order of the ranks.
static cd_status run_all_reduce(void *argument) {
    group all = *(const group *)argument;
    header of = all.operation[0].header;
    int ranks = all.communicator->ranks;
    void *data = stand_in_reach(all.operation[0].data, bytes_of(&of));
    char *gathered = calloc((size_t)(ranks * bytes_of(&of)) + 1, 1);
    CD_REQUIRE(gathered && 2 * ranks <= MOST_OPERATIONS);
    all.count = 0;
    for (int rank = 0; rank < ranks; rank++) {
        all.operation[all.count++] = (operation){true, rank, of, data};
        all.operation[all.count++] = (operation){false, rank, of, gathered + rank * bytes_of(&of)};
    }
    move(&all);
    cd_type type = of.type == ncclFloat64 ? CD_F64 : CD_F32;
    for (int64_t i = 0; i < of.count; i++) {
        double total = cd_number_load(gathered, type, i);
        for (int rank = 1; rank < ranks; rank++) {
            double value = cd_number_load(gathered, type, rank * of.count + i);
            total = of.reduction == 1 + ncclMax ? fmax(total, value) : total + value;
        }
        cd_number_store(data, type, i, total);
    }
    free(gathered);
    return CD_OK;
}

// ---- The calls.

ncclResult_t ncclGetVersion(int *version) {
    *version = stand_in_has_fault("nccl-2.26") ? NCCL_VERSION(2, 26, 2) : NCCL_VERSION(2, 28, 9);
    return ncclSuccess;
}

static void refuse_shared_card(const struct ncclComm *comm) {
    const char *host = getenv("NCCL_HOSTID");
    uint64_t own = cd_hash_bytes(cd_random_mix(0, (uint64_t)stand_in_taken_card()), host,
                                 host ? strlen(host) : 0);
    uint64_t all[MOST_OPERATIONS];
    CD_REQUIRE(comm->ranks <= MOST_OPERATIONS);
    MPI_Allgather(&own, 1, MPI_UINT64_T, all, 1, MPI_UINT64_T, comm->mpi);
    for (int rank = 0; rank < comm->rank; rank++)
        if (all[rank] == own)
            stand_in_fail("NCCL: ranks %d and %d share a card", rank, comm->rank);
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    *uniqueId = (ncclUniqueId){{0}};
    memcpy(uniqueId->internal, UNIQUE, sizeof UNIQUE);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config) {
    if (strcmp(commId.internal, UNIQUE) != 0 || config->blocking != 0)
        return ncclInvalidArgument;
    *comm = calloc(1, sizeof **comm);
    if (!*comm)
        return ncclSystemError;
    **comm = (struct ncclComm){.rank = rank, .ranks = nranks, .in_progress = true};
    MPI_Comm_dup(MPI_COMM_WORLD, &(*comm)->mpi);
    refuse_shared_card(*comm);
    return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    bool errs = stand_in_has_fault("error");
    bool worked = comm->action || comm->stream;
    if (comm->action)
        stand_in_push(comm->stream, comm->action, &open_group, sizeof open_group);
    if (comm->action && (errs || stand_in_has_fault("stall")))
        stand_in_stall(true);
    comm->action = NULL;
    comm->in_progress = false;
    *asyncError = worked && errs && comm->rank == 1 ? ncclRemoteError : ncclSuccess;
    return ncclSuccess;
}

static ncclResult_t add(ncclComm_t comm, cudaStream_t stream, operation added) {
    if (comm->in_progress || comm->finalized || added.peer < 0 || added.peer >= comm->ranks ||
        open_group.count == MOST_OPERATIONS || (open_group.count > 0 && stream != comm->stream))
        return ncclInvalidUsage;
    added.header.collective = comm->collectives;
    comm->stream = stream;
    open_group.communicator = comm;
    open_group.operation[open_group.count++] = added;
    return ncclSuccess;
}

ncclResult_t ncclGroupStart(void) {
    if (group_depth++ == 0)
        open_group.count = 0;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    if (group_depth == 0)
        return ncclInvalidUsage;
    if (--group_depth > 0 || open_group.count == 0)
        return ncclSuccess;
    open_group.communicator->action = run_group;
    open_group.communicator->in_progress = true;
    return ncclInProgress;
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    operation send = {true, peer, {.count = (int64_t)count, .type = datatype}, (void *)sendbuff};
    return group_depth > 0 ? add(comm, stream, send) : ncclInvalidUsage;
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    operation receive = {false, peer, {.count = (int64_t)count, .type = datatype}, recvbuff};
    return group_depth > 0 ? add(comm, stream, receive) : ncclInvalidUsage;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
    if (group_depth > 0 || sendbuff != recvbuff || comm->in_progress)
        return ncclInvalidUsage;
    open_group.count = 0;
    comm->collectives++;
    ncclResult_t result =
        add(comm, stream, (operation){true, 0, {0, 1 + op, (int64_t)count, datatype}, recvbuff});
    comm->action = run_all_reduce;
    comm->in_progress = true;
    return result == ncclSuccess ? ncclInProgress : result;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    if (stand_in_graphs() > 0)
        stand_in_fail("NCCL: a communicator would wait for ever for the graphs that use it");
    comm->finalized = comm->in_progress = true;
    return group_depth == 0 ? ncclInProgress : ncclInvalidUsage;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    if (!comm->finalized || comm->in_progress)
        stand_in_fail("NCCL: a communicator is destroyed before it is finalized");
    MPI_Comm_free(&comm->mpi);
    free(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    free(comm);
    return ncclSuccess;
}
