// cuDNN. Descriptors pass through to the real library, with a described card in place of the
// handle, and are noted down on the way so that a plan can be run on the host.
#include <cudnn.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/pool.h"
#include "tests/cuda/stand_in/graph.h"

#define CUDNN(function) REAL(CD_CUDNN_LIBRARY, function)

enum { ATTRIBUTES = 8, BUCKETS = 1021 };

typedef struct {
    cudnnBackendAttributeName_t name;
    int64_t count;
    union {
        int64_t number[CD_AXES];
        void *pointer[CD_AXES];
        int choice;
        float factor;
    };
} setting;

typedef struct note {
    struct note *next;
    cudnnBackendDescriptor_t of;
    cudnnBackendDescriptorType_t type;
    int count;
    setting attribute[ATTRIBUTES];
    stand_in_graph graph; // of a plan
    bool has_run;
} note;

static note *notes[BUCKETS];
static stand_in_graph ranked; // the graph whose engines were last asked for

struct cudnnContext {
    cudaStream_t stream;
    cudnnBackendDescriptor_t card;
};

static struct cudnnContext *context;

static note **link_to(cudnnBackendDescriptor_t of) {
    note **link = &notes[(uintptr_t)of % BUCKETS];
    while (*link && (*link)->of != of)
        link = &(*link)->next;
    return link;
}

static note *note_of(cudnnBackendDescriptor_t of) {
    note *found = *link_to(of);
    if (!found)
        stand_in_fail("cuDNN: a descriptor that was never made, or was destroyed");
    return found;
}

static const setting *attribute(cudnnBackendDescriptor_t of, cudnnBackendAttributeName_t name) {
    note *found = note_of(of);
    for (int i = 0; i < found->count; i++)
        if (found->attribute[i].name == name)
            return &found->attribute[i];
    stand_in_fail("cuDNN: attribute %d was never set", name);
}

static cudnnBackendDescriptor_t part(cudnnBackendDescriptor_t of,
                                     cudnnBackendAttributeName_t name) {
    return attribute(of, name)->pointer[0];
}

// ---- The handle.

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    const stand_in_card *card = stand_in_described();
    // With any driver loaded, even the toolkit's stub, cuDNN lists all that it would on a card.
    stand_in_real(CD_DRIVER_STUB, "cuInit");
    char json[1024];
    int length = snprintf(
        json, sizeof json,
        "{\"deviceVer\":%d,\"driverVer\":%d,\"multiProcessorCount\":%d,\"totalGlobalMem\":%lld,"
        "\"maxSharedMemoryPerBlock\":49152,\"maxSharedMemoryPerBlockOptin\":%d,"
        "\"reservedSharedMemoryPerBlock\":%d,\"regsPerBlock\":65536,\"maxRegistersPerSM\":65536,"
        "\"maxCtasPerSM\":%d,\"maxThreadsPerBlock\":1024,\"maxThreadsPerSM\":%d,\"warpSize\":32,"
        "\"maxGridSize\":[2147483647,65535,65535],\"maxBlockSize\":[1024,1024,64],"
        "\"l2CacheSize\":%d,\"smClockRateKHz\":1980000,\"memClockRateKHz\":2619000,"
        "\"supportCoopLaunch\":1,\"isTccDriver\":0,\"pciDeviceId\":0,\"cudaDeviceId\":0,"
        "\"memoryBusWidth\":5120,\"oversizedSharedMemoryPerBlock\":0,\"deviceName\":\"%s\"}",
        10 * card->capability, CUDART_VERSION, card->multiprocessors, (long long)card->memory_bytes,
        card->shared_bytes, card->capability >= 80 ? 1024 : 0, card->blocks, card->threads,
        card->cache_bytes, card->name);
    *handle = context = calloc(1, sizeof *context);
    if (!context ||
        CUDNN(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &context->card) ||
        CUDNN(cudnnBackendSetAttribute)(context->card, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                        CUDNN_TYPE_CHAR, length, json))
        return CUDNN_STATUS_NOT_INITIALIZED;
    return CUDNN(cudnnBackendFinalize)(context->card);
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    CUDNN(cudnnBackendDestroyDescriptor)(handle->card);
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
    handle->stream = streamId;
    return CUDNN_STATUS_SUCCESS;
}

// ---- Reading a graph.

// Copies spatial values, after a made-up one where there are only two.
static void widen(int64_t to[CD_SPATIAL], const int64_t *from, int64_t count, int64_t made_up) {
    for (int i = 0; i < CD_SPATIAL; i++)
        to[i] = i < CD_SPATIAL - count ? made_up : from[i - (CD_SPATIAL - count)];
}

static stand_in_tensor read_tensor(cudnnBackendDescriptor_t of) {
    const int64_t *extent = attribute(of, CUDNN_ATTR_TENSOR_DIMENSIONS)->number;
    const int64_t *stride = attribute(of, CUDNN_ATTR_TENSOR_STRIDES)->number;
    int64_t axes = attribute(of, CUDNN_ATTR_TENSOR_DIMENSIONS)->count - 2;
    bool half = attribute(of, CUDNN_ATTR_TENSOR_DATA_TYPE)->choice == CUDNN_DATA_BFLOAT16;
    stand_in_tensor tensor = {
        .number = attribute(of, CUDNN_ATTR_TENSOR_UNIQUE_ID)->number[0],
        .alignment_bytes = attribute(of, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)->number[0],
        .type = half ? CD_BF16 : CD_F32,
        .extent = {extent[0], extent[1]},
        .stride = {stride[0], stride[1]},
    };
    widen(tensor.extent + 2, extent + 2, axes, 1);
    widen(tensor.stride + 2, stride + 2, axes, 0);
    return tensor;
}

// The attributes of a pass are numbered alike: alpha, beta, the window, then w, x and y.
static stand_in_graph read_convolution(cudnnBackendDescriptor_t operation) {
    static const struct {
        cudnnBackendDescriptorType_t type;
        cudnnBackendAttributeName_t alpha;
    } passes[] = {
        {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
         CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA},
        {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA},
        {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
         CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA},
    };
    int pass = 0;
    while (passes[pass].type != note_of(operation)->type)
        if (++pass == CD_COUNT(passes))
            stand_in_fail("cuDNN: a graph that does not start with a convolution");
    cudnnBackendAttributeName_t alpha = passes[pass].alpha;
    cudnnBackendDescriptor_t window = part(operation, alpha + 2);
    if (attribute(operation, alpha)->factor != 1 || attribute(operation, alpha + 1)->factor != 0 ||
        attribute(window, CUDNN_ATTR_CONVOLUTION_CONV_MODE)->choice != CUDNN_CROSS_CORRELATION)
        stand_in_fail("cuDNN: a convolution that scales, adds or flips");
    stand_in_graph graph = {.pass = (cd_pass)pass,
                            .w = read_tensor(part(operation, alpha + 3)),
                            .x = read_tensor(part(operation, alpha + 4)),
                            .y = read_tensor(part(operation, alpha + 5))};
    int64_t axes = attribute(window, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS)->number[0];
    widen(graph.before, attribute(window, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)->number, axes, 0);
    widen(graph.stride, attribute(window, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES)->number, axes, 1);
    widen(graph.dilation, attribute(window, CUDNN_ATTR_CONVOLUTION_DILATIONS)->number, axes, 1);
    return graph;
}

static stand_in_graph read_graph(cudnnBackendDescriptor_t of) {
    void *const *operation = attribute(of, CUDNN_ATTR_OPERATIONGRAPH_OPS)->pointer;
    stand_in_graph graph = read_convolution(operation[0]);
    for (int i = 1; i < attribute(of, CUDNN_ATTR_OPERATIONGRAPH_OPS)->count; i++) {
        cudnnBackendDescriptor_t function =
            part(operation[i], CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
        int mode = attribute(function, CUDNN_ATTR_POINTWISE_MODE)->choice;
        if (read_tensor(part(operation[i], CUDNN_ATTR_OPERATION_POINTWISE_XDESC)).number !=
                graph.y.number ||
            mode != (i == 1 ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD))
            stand_in_fail("cuDNN: a graph that is not a convolution, a bias and a ReLU in a row");
        if (i == 1)
            graph.bias = read_tensor(part(operation[i], CUDNN_ATTR_OPERATION_POINTWISE_BDESC));
        graph.relu = i == 2;
        graph.y = read_tensor(part(operation[i], CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
    }
    return graph;
}

// ---- Descriptors.

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor) {
    cudnnStatus_t status = CUDNN(cudnnBackendCreateDescriptor)(descriptorType, descriptor);
    if (status == CUDNN_STATUS_SUCCESS) {
        note *added = calloc(1, sizeof *added);
        CD_REQUIRE(added);
        added->of = *descriptor;
        added->type = descriptorType;
        *link_to(*descriptor) = added;
    }
    return status;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    note *removed = note_of(descriptor);
    *link_to(descriptor) = removed->next;
    free(removed);
    return CUDNN(cudnnBackendDestroyDescriptor)(descriptor);
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void *arrayOfElements) {
    if (attributeType == CUDNN_TYPE_HANDLE)
        return *(const cudnnHandle_t *)arrayOfElements == context ? CUDNN_STATUS_SUCCESS
                                                                  : CUDNN_STATUS_BAD_PARAM;
    note *noted = note_of(descriptor);
    CD_REQUIRE(noted->count < ATTRIBUTES && elementCount <= CD_AXES);
    bool wide = attributeType == CUDNN_TYPE_INT64 || attributeType == CUDNN_TYPE_VOID_PTR ||
                attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    size_t bytes = wide ? sizeof(int64_t) : attributeType == CUDNN_TYPE_BOOLEAN ? 1 : sizeof(int);
    noted->attribute[noted->count].name = attributeName;
    noted->attribute[noted->count].count = elementCount;
    memcpy(noted->attribute[noted->count++].number, arrayOfElements, (size_t)elementCount * bytes);
    return CUDNN(cudnnBackendSetAttribute)(descriptor, attributeName, attributeType, elementCount,
                                           arrayOfElements);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
    note *noted = note_of(descriptor);
    bool ranking = noted->type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR;
    if (ranking && stand_in_has_fault("no-engines"))
        return CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED;
    if (ranking)
        ranked = read_graph(part(descriptor, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
    noted->graph = ranked;
    if ((ranking || noted->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) &&
        CUDNN(cudnnBackendSetAttribute)(descriptor,
                                        ranking ? CUDNN_ATTR_ENGINEHEUR_DEVICEPROP
                                                : CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP,
                                        CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &context->card))
        stand_in_fail("cuDNN takes no described card");
    return CUDNN(cudnnBackendFinalize)(descriptor);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
    static int plans;
    note *plan = note_of(executionPlan);
    if (!plan->has_run && stand_in_has_fault("refusal") && plans++ % 2 == 0)
        return CUDNN_STATUS_NOT_SUPPORTED;
    plan->has_run = true;
    stand_in_graph graph = plan->graph;
    stand_in_tensor *tensor[] = {&graph.x, &graph.w, &graph.y, &graph.bias};
    const int64_t *number = attribute(variantPack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS)->number;
    void *const *data = attribute(variantPack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)->pointer;
    for (int i = 0; i < attribute(variantPack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS)->count; i++)
        for (int t = 0; t < CD_COUNT(tensor); t++)
            if (tensor[t]->number == number[i])
                tensor[t]->data = data[i];
    graph.workspace = part(variantPack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
    int64_t count = 0;
    cudnnStatus_t status =
        CUDNN(cudnnBackendGetAttribute)(executionPlan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                        CUDNN_TYPE_INT64, 1, &count, &graph.workspace_bytes);
    stand_in_push(handle->stream, stand_in_run_graph, &graph, sizeof graph);
    return status;
}
