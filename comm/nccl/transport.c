// The transport over NCCL. Its work goes into the device's exchange queue, and the host never
// blocks inside NCCL: every wait is a loop that also watches for errors, alarms and the deadline.
#include <nccl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/backoff.h"
#include "comm/nccl/module.h"

_Static_assert(sizeof(ncclUniqueId) == CD_NCCL_ID_BYTES, "the identifier is sent as bytes");

typedef struct {
    cd_transport table;
    cd_nccl_options options;
    ncclComm_t communicator; // NULL once it has failed
    cudaStream_t stream;
} nccl_transport;

static void *abort_communicator(void *communicator) {
    ncclCommAbort(communicator);
    return NULL;
}

// An abort releases the kernels that are stuck, but may itself wait for graphs that still exist.
// The job is about to end, so nothing waits for it.
static cd_status give_up(nccl_transport *nccl, cd_status status) {
    pthread_t thread;
    if (nccl->communicator &&
        pthread_create(&thread, NULL, abort_communicator, nccl->communicator) == 0)
        pthread_detach(thread);
    nccl->communicator = NULL;
    return status;
}

static cd_status check(nccl_transport *nccl, ncclResult_t result) {
    if (result == ncclSuccess || result == ncclInProgress)
        return CD_OK;
    return give_up(nccl, CD_FAIL(CD_FAILED, "NCCL failed: %s: %s", ncclGetErrorString(result),
                                 ncclGetLastError(NULL)));
}

static cd_status check_alive(const nccl_transport *nccl) {
    if (nccl->communicator)
        return CD_OK;
    CD_TRY(nccl->options.check(0, "", -1));
    return CD_FAIL(CD_FAILED, "NCCL has failed earlier");
}

static cd_status poll_once(nccl_transport *nccl, double waited_seconds, ncclResult_t *state) {
    CD_TRY(check_alive(nccl));
    CD_TRY(check(nccl, ncclCommGetAsyncError(nccl->communicator, state)));
    CD_TRY(check(nccl, *state));
    cd_status status = nccl->options.check(waited_seconds, "an exchange over NCCL", -1);
    return status == CD_OK ? CD_OK : give_up(nccl, status);
}

// A call that is in progress has not yet put its work in the stream.
static cd_status complete(nccl_transport *nccl, ncclResult_t result) {
    CD_TRY(check(nccl, result));
    for (cd_backoff backoff = {0}; result == ncclInProgress; cd_backoff_pause(&backoff))
        CD_TRY(poll_once(nccl, backoff.waited_seconds, &result));
    return CD_OK;
}

static cd_status watch(void *watcher, double waited_seconds) {
    ncclResult_t state = ncclSuccess;
    return poll_once(watcher, waited_seconds, &state);
}

static bool is_error(ncclResult_t result) {
    return result != ncclSuccess && result != ncclInProgress;
}

static cd_status exchange(cd_transport *transport, const cd_message *sends, int send_count,
                          const cd_message *receives, int receive_count) {
    nccl_transport *nccl = (nccl_transport *)transport;
    CD_TRY(check_alive(nccl));
    CD_TRY(check(nccl, ncclGroupStart()));
    ncclResult_t result = ncclSuccess;
    for (const cd_message *m = sends; m < sends + send_count && !is_error(result); m++)
        result = ncclSend(m->data, (size_t)m->bytes, ncclUint8, m->peer, nccl->communicator,
                          nccl->stream);
    for (const cd_message *m = receives; m < receives + receive_count && !is_error(result); m++)
        result = ncclRecv(m->data, (size_t)m->bytes, ncclUint8, m->peer, nccl->communicator,
                          nccl->stream);
    ncclResult_t ended = ncclGroupEnd();
    return complete(nccl, is_error(result) ? result : ended);
}

static cd_status all_reduce(cd_transport *transport, void *data, int64_t count, cd_type type,
                            cd_combine combine) {
    nccl_transport *nccl = (nccl_transport *)transport;
    CD_REQUIRE(type != CD_BF16 && combine != CD_COMBINE_REPLACE);
    CD_TRY(check_alive(nccl));
    return complete(nccl, ncclAllReduce(data, data, (size_t)count,
                                        type == CD_F64 ? ncclFloat64 : ncclFloat32,
                                        combine == CD_COMBINE_MAX ? ncclMax : ncclSum,
                                        nccl->communicator, nccl->stream));
}

// What stays of a transport that failed: a watch that ends every wait of the device.
static cd_status refuse_to_wait(void *watcher, double waited_seconds) {
    (void)watcher, (void)waited_seconds;
    return CD_FAIL(CD_FAILED, "NCCL has failed earlier");
}

static void close_transport(cd_transport *transport) {
    nccl_transport *nccl = (nccl_transport *)transport;
    // One turn of the watch tells whether the world has broken meanwhile.
    bool whole = nccl->communicator && watch(nccl, 0) == CD_OK &&
                 complete(nccl, ncclCommFinalize(nccl->communicator)) == CD_OK;
    if (whole)
        ncclCommDestroy(nccl->communicator);
    nccl->options.device->watch = whole ? NULL : refuse_to_wait;
    free(nccl);
}

// The user's own settings win.
static void configure(void) {
    char channels[16];
    snprintf(channels, sizeof channels, "%d", CD_PEER_CHANNELS);
    setenv("NCCL_MAX_P2P_NCHANNELS", channels, 0);
    setenv("NCCL_NVLS_ENABLE", "0", 0); // its buffers are not in the planner's allowance
    // Otherwise a graph hands its buffers to the peers and the network, where replays have hung.
    setenv("NCCL_GRAPH_REGISTER", "0", 0);
}

static cd_status identify(char id[CD_NCCL_ID_BYTES]) {
    configure();
    int version = 0;
    CD_TRY(check(&(nccl_transport){0}, ncclGetVersion(&version)));
    if (version / 100 == NCCL_VERSION(2, 26, 0) / 100)
        return CD_FAIL(CD_BAD_INPUT, "NCCL 2.26 hangs at random in calls that do not block: use "
                                     "another release, or set CONVDIST_TRANSPORT=mpi");
    ncclUniqueId unique;
    CD_TRY(check(&(nccl_transport){0}, ncclGetUniqueId(&unique)));
    memcpy(id, &unique, sizeof unique);
    return CD_OK;
}

static cd_status open_transport(const cd_nccl_options *options, cd_transport **transport) {
    nccl_transport *nccl = malloc(sizeof *nccl);
    if (!nccl)
        return CD_FAIL(CD_FAILED, "out of memory while opening the transport");
    cd_device *device = options->device;
    *nccl = (nccl_transport){
        .table = {.name = "NCCL",
                  .recordable = true,
                  .exchange = exchange,
                  .all_reduce = all_reduce,
                  .close = close_transport},
        .options = *options,
        .stream = device->stream(device, CD_QUEUE_EXCHANGE),
    };
    ncclUniqueId id;
    memcpy(&id, options->id, sizeof id);
    ncclConfig_t configuration = NCCL_CONFIG_INITIALIZER;
    configuration.blocking = 0;
    configuration.maxCTAs = CD_COLLECTIVE_CHANNELS;
    configure();
    cd_status status =
        complete(nccl, ncclCommInitRankConfig(&nccl->communicator, options->world->ranks, id,
                                              options->world->rank, &configuration));
    if (status != CD_OK) {
        free(nccl);
        return status;
    }
    device->watch = watch;
    device->watcher = nccl;
    *transport = &nccl->table;
    return CD_OK;
}

const cd_nccl_entries cd_nccl_module = {.identify = identify, .open = open_transport};
