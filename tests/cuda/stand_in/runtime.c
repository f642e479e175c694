// The CUDA runtime: cards, memory, streams, events and stream capture.
#include <dlfcn.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/pool.h"
#include "kernels/devices.h"
#include "tests/cuda/stand_in/stand_in.h"

// The parameters keep the names that NVIDIA's header gives them.

struct CUevent_st {
    bool used, asked; // the first query after a record says "not ready"
    int stream;
    bool captured;
    int64_t work; // how much its stream had been given
};

static struct {
    cd_device *strict;
    int card, streams, graphs;
    struct CUevent_st event[CD_LAZY_EVENTS];
    bool capturing, in_capture[CD_QUEUES];
    int64_t work[CD_QUEUES], joined[CD_QUEUES];
    atomic_bool stalled;
} state;

void stand_in_fail(const char *format, ...) {
    char text[CD_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "stand-in: %s\n", text);
    _Exit(EXIT_FAILURE);
}

static cudaError_t must(cd_status status) {
    if (status != CD_OK)
        stand_in_fail("%s", cd_error_message());
    return cudaSuccess;
}

void *stand_in_real(const char *library, const char *name) {
    void *loaded = dlopen(library, RTLD_LAZY);
    void *function = loaded ? dlsym(loaded, name) : NULL;
    if (!function)
        stand_in_fail("%s", dlerror());
    return function;
}

const stand_in_card *stand_in_described(void) {
    static const stand_in_card cards[] = {
        {"h100", "described H100", 90, 132, 85017493504, 232448, 2048, 32, 50 << 20},
        {"turing", "described GTX 1650", 75, 14, 4 * CD_GIB, 65536, 1024, 16, 1 << 20},
        {"pascal", "described GTX 1050", 61, 5, 2 * CD_GIB, 49152, 2048, 32, 1 << 20},
    };
    const char *key = getenv("STAND_IN_CARD");
    for (int i = 0; i < CD_COUNT(cards); i++)
        if (!key || strcmp(key, cards[i].key) == 0)
            return &cards[i];
    stand_in_fail("there is no card named %s", key);
}

bool stand_in_has_fault(const char *name) {
    const char *fault = getenv("STAND_IN_FAULT");
    return fault && strcmp(fault, name) == 0;
}

int stand_in_taken_card(void) {
    return state.card;
}

int stand_in_graphs(void) {
    return state.graphs;
}

static void trace(const char *event) {
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    if (getenv("STAND_IN_TRACE"))
        fprintf(stderr, "stand-in: rank %s %s card %d\n", rank ? rank : "0", event, state.card);
}

void stand_in_stall(bool stalled) {
    state.stalled = stalled;
}

// ---- Cards.

static const char *visible_cards(void) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    return list ? list : "0,1,2,3,4,5,6,7";
}

cudaError_t cudaGetDeviceCount(int *count) {
    if (!*visible_cards())
        return cudaErrorNoDevice;
    *count = (int)(strlen(visible_cards()) + 1) / 2;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
    const stand_in_card *card = stand_in_described();
    *prop = (struct cudaDeviceProp){.major = card->capability / 10,
                                    .minor = card->capability % 10,
                                    .totalGlobalMem = (size_t)card->memory_bytes};
    snprintf(prop->name, sizeof prop->name, "%s", card->name);
    prop->uuid.bytes[0] = visible_cards()[2 * (size_t)device];
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    state.card = visible_cards()[2 * (size_t)device] - '0';
    trace("takes");
    return state.strict ? cudaSuccess
                        : must(cd_strict_open(&(cd_device_options){0}, &state.strict));
}

// ---- Memory.

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    *total = (size_t)stand_in_described()->memory_bytes;
    *free = *total - 300 * CD_MIB;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    if (size > (size_t)stand_in_described()->memory_bytes)
        return cudaErrorMemoryAllocation;
    return must(state.strict->allocate(state.strict, CD_MEMORY_DEVICE, (int64_t)size, devPtr));
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned int flags) {
    (void)flags;
    return must(state.strict->allocate(state.strict, CD_MEMORY_HOST, (int64_t)size, pHost));
}

cudaError_t cudaFree(void *devPtr) {
    if (state.stalled || state.capturing)
        stand_in_fail("freeing memory would wait for ever");
    state.strict->release(state.strict, CD_MEMORY_DEVICE, devPtr, 0);
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *ptr) {
    return cudaFree(ptr);
}

void *stand_in_reach(const void *data, int64_t bytes) {
    void *reached = NULL;
    if (data)
        must(cd_strict_reach(state.strict, CD_MEMORY_DEVICE, data, bytes, &reached));
    return reached;
}

// ---- Streams.

static const cd_strict_stream *strict_stream(cudaStream_t stream) {
    if (!stream)
        stand_in_fail("work for the default stream");
    return (const cd_strict_stream *)stream;
}

static cd_queue give_work(cudaStream_t stream) {
    cd_queue queue = strict_stream(stream)->queue;
    if (state.capturing && !state.in_capture[queue])
        stand_in_fail("during a capture, work for a stream that is not part of it");
    state.work[queue]++;
    return queue;
}

void stand_in_push(cudaStream_t stream, cd_lazy_action action, const void *argument, size_t bytes) {
    cd_lazy_push(strict_stream(stream)->queues, give_work(stream), action, argument, bytes);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    return must((kind == cudaMemcpyHostToDevice ? state.strict->upload : state.strict->download)(
        state.strict, give_work(stream), dst, src, (int64_t)count));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
    *leastPriority = 0;
    *greatestPriority = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned int flags, int priority) {
    (void)flags, (void)priority;
    if (state.streams == CD_QUEUES)
        stand_in_fail("too many streams");
    *pStream = state.strict->stream(state.strict, (cd_queue)state.streams++);
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    (void)stream;
    state.streams--;
    return cudaSuccess;
}

// ---- Events.

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags) {
    (void)flags;
    for (*event = state.event; (*event)->used;)
        if (++*event == state.event + CD_LAZY_EVENTS)
            stand_in_fail("too many events");
    (*event)->used = true;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    event->used = false;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    cd_queue queue = strict_stream(stream)->queue;
    *event = (struct CUevent_st){true, false, queue, state.in_capture[queue], state.work[queue]};
    return must(state.strict->mark(state.strict, queue, (int)(event - state.event)));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags) {
    (void)flags;
    cd_queue queue = strict_stream(stream)->queue;
    if (event->captured != state.capturing)
        return cudaErrorStreamCaptureIsolation;
    state.in_capture[queue] |= event->captured;
    if (queue == CD_QUEUE_COMPUTE)
        state.joined[event->stream] = cd_max(state.joined[event->stream], event->work);
    return must(state.strict->wait(state.strict, queue, (int)(event - state.event)));
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    bool ready = event->asked && !state.stalled;
    event->asked = true;
    return ready ? must(state.strict->finish(state.strict, (int)(event - state.event)))
                 : cudaErrorNotReady;
}

// ---- Graphs.

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    (void)mode;
    state.capturing = state.in_capture[strict_stream(stream)->queue] = true;
    memcpy(state.joined, state.work, sizeof state.joined);
    return must(state.strict->record_begin(state.strict));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    bool unjoined = false;
    for (int queue = 0; queue < CD_QUEUES; queue++) {
        unjoined |=
            queue != (int)strict_stream(stream)->queue && state.joined[queue] != state.work[queue];
        state.in_capture[queue] = state.capturing = false;
    }
    must(state.strict->record_end(state.strict, (void **)pGraph));
    return unjoined ? cudaErrorStreamCaptureUnjoined : cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                 unsigned long long flags) {
    (void)flags;
    state.graphs++;
    *pGraphExec = (cudaGraphExec_t)graph;
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    (void)graph;
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
    if (give_work(stream) != CD_QUEUE_COMPUTE)
        stand_in_fail("a graph for another stream than the first");
    trace("launches a graph on");
    return must(state.strict->replay(state.strict, graphExec));
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
    state.graphs--;
    state.strict->discard(state.strict, graphExec);
    return cudaSuccess;
}
