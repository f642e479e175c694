// The CUDA device: choosing a card, its memory, streams and graphs.
#include <stdio.h>
#include <stdlib.h>

#include "base/backoff.h"
#include "base/units.h"
#include "kernels/cuda/compile.h"
#include "kernels/cuda/conv.h"
#include "kernels/cuda/module.h"

static cd_card *card_of(cd_device *device) {
    return (cd_card *)device;
}

static cd_status check(cudaError_t result, const char *doing) {
    return result == cudaSuccess
               ? CD_OK
               : CD_FAIL(CD_FAILED, "CUDA failed to %s: %s", doing, cudaGetErrorString(result));
}

// ---- Order.

static cd_status mark(cd_device *device, cd_queue queue, int event) {
    cd_card *card = card_of(device);
    return check(cudaEventRecord(card->event[event], card->stream[queue]), "record an event");
}

static cd_status wait_for(cd_device *device, cd_queue queue, int event) {
    cd_card *card = card_of(device);
    return check(cudaStreamWaitEvent(card->stream[queue], card->event[event], 0), "order streams");
}

// It polls, because a blocking wait behind a stalled exchange would never end.
static cd_status await(cd_card *card, cudaEvent_t event) {
    cd_status status = CD_OK;
    for (cd_backoff backoff = {0}; status == CD_OK; cd_backoff_pause(&backoff)) {
        cudaError_t result = cudaEventQuery(event);
        if (result == cudaSuccess)
            return CD_OK;
        if (result != cudaErrorNotReady)
            status = check(result, "run a kernel");
        else if (card->table.watch)
            status = card->table.watch(card->table.watcher, backoff.waited_seconds);
    }
    card->lost = true;
    return status;
}

static cd_status finish(cd_device *device, int event) {
    return await(card_of(device), card_of(device)->event[event]);
}

// Freeing waits for the whole card, so it is done only once the card is known to be idle. The
// message of an earlier failure is kept.
static bool becomes_idle(cd_card *card) {
    char message[CD_MESSAGE_BYTES];
    snprintf(message, sizeof message, "%s", cd_error_message());
    for (int queue = 0; queue < CD_QUEUES && !card->lost; queue++)
        card->lost = cudaEventRecord(card->own_event, card->stream[queue]) != cudaSuccess ||
                     await(card, card->own_event) != CD_OK;
    cd_error_set("%s", message);
    return !card->lost;
}

static void *stream(cd_device *device, cd_queue queue) {
    return card_of(device)->stream[queue];
}

// ---- Memory.

static cd_status measure(cd_device *device, int64_t *used_bytes, int64_t *free_bytes) {
    (void)device;
    size_t available = 0, total = 0;
    CD_TRY(check(cudaMemGetInfo(&available, &total), "measure the card's memory"));
    *used_bytes = (int64_t)(total - available);
    *free_bytes = (int64_t)available;
    return CD_OK;
}

static cd_status allocate(cd_device *device, cd_memory memory, int64_t bytes, void **data) {
    size_t size = (size_t)cd_max(bytes, 1);
    if (memory == CD_MEMORY_HOST)
        return check(cudaHostAlloc(data, size, cudaHostAllocDefault), "pin host memory");
    cudaError_t result = cudaMalloc(data, size);
    int64_t used_bytes = 0, free_bytes = 0;
    if (result != cudaErrorMemoryAllocation || measure(device, &used_bytes, &free_bytes) != CD_OK)
        return check(result, "allocate memory");
    return CD_FAIL(CD_NO_FIT, "the %s has %s free, and the plan needs %s: set memory.device lower",
                   card_of(device)->name, cd_bytes_text(free_bytes).text,
                   cd_bytes_text(bytes).text);
}

static void release(cd_device *device, cd_memory memory, void *data, int64_t bytes) {
    (void)bytes;
    if (data && becomes_idle(card_of(device)))
        (memory == CD_MEMORY_HOST ? cudaFreeHost : cudaFree)(data);
}

static cd_status upload(cd_device *device, cd_queue queue, void *to, const void *from,
                        int64_t bytes) {
    return check(
        cudaMemcpyAsync(to, from, (size_t)bytes, cudaMemcpyHostToDevice, stream(device, queue)),
        "copy to the card");
}

static cd_status download(cd_device *device, cd_queue queue, void *to, const void *from,
                          int64_t bytes) {
    return check(
        cudaMemcpyAsync(to, from, (size_t)bytes, cudaMemcpyDeviceToHost, stream(device, queue)),
        "copy from the card");
}

// ---- Kernels.

static cd_status dispatch(cd_card *card, cudaStream_t on, const cd_call *call) {
    switch (call->kernel->kind) {
    case CD_KERNEL_CONV:
        return cd_card_conv(card, on, call);
    case CD_KERNEL_MAP:
        return cd_card_map(card, on, call);
    default:
        CD_REQUIRE(call->kernel->kind != CD_KERNEL_PASTE);
        return cd_card_gather(card, on, call);
    }
}

static cd_status bind(cd_device *device, const cd_call *call) {
    return dispatch(card_of(device), NULL, call);
}

static cd_status run(cd_device *device, cd_queue queue, const cd_call *call) {
    return dispatch(card_of(device), stream(device, queue), call);
}

static cd_status copy(cd_device *device, cd_queue queue, const cd_view *to, const cd_view *from,
                      cd_combine combine) {
    return cd_card_copy(card_of(device), stream(device, queue), to, from, combine);
}

static cd_status fill(cd_device *device, cd_queue queue, const cd_view *to, double value) {
    return cd_card_fill(card_of(device), stream(device, queue), to, value);
}

// ---- Graphs. The other streams branch off the compute stream, and join it again at the end.

static cd_status follow(cd_card *card, int later, int earlier) {
    CD_TRY(check(cudaEventRecord(card->own_event, card->stream[earlier]), "record an event"));
    return check(cudaStreamWaitEvent(card->stream[later], card->own_event, 0), "order streams");
}

static cd_status record_begin(cd_device *device) {
    cd_card *card = card_of(device);
    CD_TRY(
        check(cudaStreamBeginCapture(card->stream[CD_QUEUE_COMPUTE], cudaStreamCaptureModeRelaxed),
              "begin a graph"));
    for (int queue = CD_QUEUE_COMPUTE + 1; queue < CD_QUEUES; queue++)
        CD_TRY(follow(card, queue, CD_QUEUE_COMPUTE));
    return CD_OK;
}

static cd_status record_end(cd_device *device, void **recording) {
    cd_card *card = card_of(device);
    cd_status joined = CD_OK;
    for (int queue = CD_QUEUE_COMPUTE + 1; queue < CD_QUEUES && joined == CD_OK; queue++)
        joined = follow(card, CD_QUEUE_COMPUTE, queue);
    cudaGraph_t graph = NULL;
    CD_TRY(check(cudaStreamEndCapture(card->stream[CD_QUEUE_COMPUTE], &graph), "end a graph"));
    cudaGraphExec_t ready = NULL;
    cd_status status = joined;
    if (status == CD_OK)
        status = check(cudaGraphInstantiate(&ready, graph, cudaGraphInstantiateFlagUseNodePriority),
                       "prepare a graph");
    cudaGraphDestroy(graph);
    *recording = ready;
    return status;
}

static cd_status replay(cd_device *device, void *recording) {
    return check(cudaGraphLaunch(recording, stream(device, CD_QUEUE_COMPUTE)), "launch a graph");
}

static void discard(cd_device *device, void *recording) {
    if (becomes_idle(card_of(device)))
        cudaGraphExecDestroy(recording);
}

// ---- Opening and closing.

static void close_device(cd_device *device) {
    cd_card *card = card_of(device);
    if (card->own_event && !becomes_idle(card))
        return;
    cd_card_free_convolutions(card);
    for (int i = 0; i < CD_EVENTS && card->event[i]; i++)
        cudaEventDestroy(card->event[i]);
    if (card->own_event)
        cudaEventDestroy(card->own_event);
    for (int queue = 0; queue < CD_QUEUES && card->stream[queue]; queue++)
        cudaStreamDestroy(card->stream[queue]);
    free(card);
}

// A launcher shows each rank either its own card alone, or all those of the node.
static cd_status choose_card(cd_card *card, int node_rank) {
    CD_TRY(cd_card_find_driver());
    int count = 0;
    cudaError_t result = cudaGetDeviceCount(&count);
    if (result == cudaErrorInsufficientDriver)
        return CD_FAIL(CD_BAD_INPUT, "the NVIDIA driver is too old for this build's CUDA %d",
                       CUDART_VERSION / 1000);
    CD_TRY(
        check(result == cudaSuccess && count == 0 ? cudaErrorNoDevice : result, "count the GPUs"));
    int number = node_rank % count;
    struct cudaDeviceProp properties;
    CD_TRY(check(cudaGetDeviceProperties(&properties, number), "describe the GPU"));
    snprintf(card->name, sizeof card->name, "%.95s", properties.name);
    card->capability = 10 * properties.major + properties.minor;
    card->table.tf32 = card->capability >= CD_AMPERE;
    memcpy(card->table.card, &properties.uuid, sizeof card->table.card);
    snprintf(card->table.description, sizeof card->table.description, "%s (GPU %d, %s)", card->name,
             number, cd_bytes_text((int64_t)properties.totalGlobalMem).text);
    CD_TRY(cd_cuda_check_capability(card->name, card->capability));
    CD_TRY(cd_cudnn_check_capability(card));
    return check(cudaSetDevice(number), "start on the GPU");
}

// Exchanges come first when the card has a choice, since other ranks wait for them.
static cd_status create_streams(cd_card *card) {
    int least = 0, greatest = 0;
    CD_TRY(check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "create a stream"));
    for (int queue = 0; queue < CD_QUEUES; queue++)
        CD_TRY(check(cudaStreamCreateWithPriority(&card->stream[queue], cudaStreamNonBlocking,
                                                  queue == CD_QUEUE_COMPUTE ? least : greatest),
                     "create a stream"));
    for (int i = 0; i <= CD_EVENTS; i++)
        CD_TRY(check(cudaEventCreateWithFlags(i < CD_EVENTS ? &card->event[i] : &card->own_event,
                                              cudaEventDisableTiming),
                     "create an event"));
    return CD_OK;
}

static cd_status open_device(const cd_device_options *options, cd_device **device) {
    cd_card *card = calloc(1, sizeof *card);
    if (!card)
        return CD_FAIL(CD_FAILED, "out of memory while opening the GPU");
    card->table = (cd_device){
        .allocate = allocate,
        .release = release,
        .measure = measure,
        .upload = upload,
        .download = download,
        .bind = bind,
        .run = run,
        .copy = copy,
        .fill = fill,
        .stream = stream,
        .mark = mark,
        .wait = wait_for,
        .finish = finish,
        .close = close_device,
        .record_begin = record_begin,
        .record_end = record_end,
        .replay = replay,
        .discard = discard,
    };
    if (choose_card(card, options->node_rank) != CD_OK || create_streams(card) != CD_OK) {
        close_device(&card->table);
        return CD_BAD_INPUT;
    }
    *device = &card->table;
    return CD_OK;
}

const cd_cuda_entries cd_cuda_module = {.open = open_device};
