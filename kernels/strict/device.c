// The reference kernels under a GPU's rules. A device address lies in a mapping that nothing may
// touch, and the bytes are in a second one, which starts out as NaNs.
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "kernels/devices.h"
#include "kernels/reference/reference.h"
#include "kernels/strict/strict.h"

enum { ALLOCATIONS = 256, POISON = 0xff };

typedef struct {
    char *address, *contents; // the same for host memory
    int64_t bytes;
} allocation;

typedef struct {
    cd_device table;
    cd_lazy_queues *queues;
    cd_strict_stream stream[CD_QUEUES];
    allocation allocation[ALLOCATIONS];
    int allocation_count;
} strict_device;

static cd_lazy_queues *queues_of(cd_device *device) {
    return ((strict_device *)device)->queues;
}

// ---- Memory.

static char *map_pages(int64_t bytes, int protection) {
    void *pages =
        mmap(NULL, (size_t)cd_max(bytes, 1), protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages == MAP_FAILED ? NULL : pages;
}

static void unmap(const allocation *taken) {
    cd_reference_release(NULL, CD_MEMORY_HOST, taken->contents, taken->bytes);
    if (taken->address != taken->contents)
        cd_reference_release(NULL, CD_MEMORY_HOST, taken->address, taken->bytes);
}

static cd_status allocate(cd_device *device, cd_memory memory, int64_t bytes, void **data) {
    strict_device *strict = (strict_device *)device;
    allocation taken = {.contents = map_pages(bytes, PROT_READ | PROT_WRITE), .bytes = bytes};
    taken.address = memory == CD_MEMORY_HOST ? taken.contents : map_pages(bytes, PROT_NONE);
    if (!taken.contents || !taken.address || strict->allocation_count == ALLOCATIONS) {
        unmap(&taken);
        return CD_FAIL(CD_FAILED, "strict device: cannot allocate %" PRId64 " bytes", bytes);
    }
    if (memory == CD_MEMORY_DEVICE)
        memset(taken.contents, POISON, (size_t)bytes);
    strict->allocation[strict->allocation_count++] = taken;
    *data = taken.address;
    return CD_OK;
}

static void release(cd_device *device, cd_memory memory, void *data, int64_t bytes) {
    (void)memory, (void)bytes;
    strict_device *strict = (strict_device *)device;
    for (int i = 0; data && i < strict->allocation_count; i++)
        if (strict->allocation[i].address == data) {
            unmap(&strict->allocation[i]);
            strict->allocation[i] = strict->allocation[--strict->allocation_count];
            return;
        }
    CD_REQUIRE(!data);
}

cd_status cd_strict_reach(const cd_device *device, cd_memory memory, const void *data,
                          int64_t bytes, void **reached) {
    const strict_device *strict = (const strict_device *)device;
    *reached = NULL;
    for (int i = 0; bytes > 0 && i < strict->allocation_count; i++) {
        const allocation *taken = &strict->allocation[i];
        uintptr_t offset = (uintptr_t)data - (uintptr_t)taken->address;
        if ((taken->address == taken->contents) == (memory == CD_MEMORY_HOST) &&
            offset < (uintptr_t)taken->bytes && bytes <= taken->bytes - (int64_t)offset)
            *reached = taken->contents + offset;
    }
    if (!*reached && bytes != 0)
        return CD_FAIL(CD_FAILED, "strict device: %" PRId64 " bytes at %p are not %s memory", bytes,
                       data, memory == CD_MEMORY_HOST ? "pinned host" : "device");
    return CD_OK;
}

static cd_status reach_view(const cd_device *device, cd_view *view) {
    int64_t element_bytes = cd_type_bytes(view->type);
    if (!cd_box_empty(&view->box) && (uintptr_t)view->data % (uintptr_t)element_bytes != 0)
        return CD_FAIL(CD_FAILED, "strict device: the address %p is misaligned", view->data);
    return cd_strict_reach(device, CD_MEMORY_DEVICE, view->data, cd_view_span(view) * element_bytes,
                           &view->data);
}

// ---- Work. Addresses are checked when it runs, so that memory released too early shows.

typedef struct {
    cd_device *device;
    cd_call call;
    cd_kernel kernel;
    cd_map map;
} queued_call;

static cd_status run_call(void *argument) {
    queued_call queued = *(queued_call *)argument;
    cd_call *call = &queued.call;
    call->kernel = &queued.kernel;
    if (queued.kernel.kind == CD_KERNEL_MAP)
        queued.kernel.map = &queued.map;
    for (int i = 0; i < cd_kernel_operands(call->kernel); i++)
        CD_TRY(reach_view(queued.device, &call->operand[i]));
    void *scalars = NULL;
    CD_TRY(cd_strict_reach(queued.device, CD_MEMORY_DEVICE, call->scalars,
                           call->scalars ? sizeof *call->scalars : 0, &scalars));
    call->scalars = scalars;
    CD_TRY(cd_strict_reach(queued.device, CD_MEMORY_DEVICE, call->workspace, call->workspace_bytes,
                           &call->workspace));
    // A GPU's kernels do write their workspace.
    if (call->workspace)
        memset(call->workspace, POISON, (size_t)call->workspace_bytes);
    return cd_reference_run(NULL, CD_QUEUE_COMPUTE, call);
}

static cd_status run(cd_device *device, cd_queue queue, const cd_call *call) {
    if (call->workspace_bytes > 0 && (uintptr_t)call->workspace % 256 != 0)
        return CD_FAIL(CD_FAILED, "strict device: a workspace is not aligned to 256 bytes");
    queued_call queued = {.device = device, .call = *call, .kernel = *call->kernel};
    if (call->kernel->kind == CD_KERNEL_MAP)
        queued.map = *call->kernel->map;
    cd_lazy_push(queues_of(device), queue, run_call, &queued, sizeof queued);
    return CD_OK;
}

typedef struct {
    cd_device *device;
    cd_view to, from;
    cd_combine combine;
    double value;
} queued_copy;

static cd_status run_copy(void *argument) {
    queued_copy queued = *(queued_copy *)argument;
    CD_TRY(reach_view(queued.device, &queued.to));
    CD_TRY(reach_view(queued.device, &queued.from));
    return cd_reference_copy(NULL, CD_QUEUE_COMPUTE, &queued.to, &queued.from, queued.combine);
}

static cd_status copy(cd_device *device, cd_queue queue, const cd_view *to, const cd_view *from,
                      cd_combine combine) {
    for (int axis = 0; axis < CD_AXES; axis++)
        if (cd_box_extent(&to->box, axis) != cd_box_extent(&from->box, axis))
            return CD_FAIL(CD_FAILED, "strict device: a copy's extents differ on axis %d", axis);
    queued_copy queued = {.device = device, .to = *to, .from = *from, .combine = combine};
    cd_lazy_push(queues_of(device), queue, run_copy, &queued, sizeof queued);
    return CD_OK;
}

static cd_status run_fill(void *argument) {
    queued_copy queued = *(queued_copy *)argument;
    CD_TRY(reach_view(queued.device, &queued.to));
    return cd_reference_fill(NULL, CD_QUEUE_COMPUTE, &queued.to, queued.value);
}

static cd_status fill(cd_device *device, cd_queue queue, const cd_view *to, double value) {
    queued_copy queued = {.device = device, .to = *to, .value = value};
    cd_lazy_push(queues_of(device), queue, run_fill, &queued, sizeof queued);
    return CD_OK;
}

typedef struct {
    cd_device *device;
    void *to;
    const void *from;
    cd_memory to_memory, from_memory;
    int64_t bytes;
} queued_transfer;

static cd_status run_transfer(void *argument) {
    const queued_transfer *queued = argument;
    void *to = NULL, *from = NULL;
    CD_TRY(cd_strict_reach(queued->device, queued->to_memory, queued->to, queued->bytes, &to));
    CD_TRY(
        cd_strict_reach(queued->device, queued->from_memory, queued->from, queued->bytes, &from));
    if (to && from)
        memcpy(to, from, (size_t)queued->bytes);
    return CD_OK;
}

static cd_status upload(cd_device *device, cd_queue queue, void *to, const void *from,
                        int64_t bytes) {
    queued_transfer queued = {device, to, from, CD_MEMORY_DEVICE, CD_MEMORY_HOST, bytes};
    cd_lazy_push(queues_of(device), queue, run_transfer, &queued, sizeof queued);
    return CD_OK;
}

static cd_status download(cd_device *device, cd_queue queue, void *to, const void *from,
                          int64_t bytes) {
    queued_transfer queued = {device, to, from, CD_MEMORY_HOST, CD_MEMORY_DEVICE, bytes};
    cd_lazy_push(queues_of(device), queue, run_transfer, &queued, sizeof queued);
    return CD_OK;
}

// ---- Order.

static cd_status mark(cd_device *device, cd_queue queue, int event) {
    cd_lazy_mark(queues_of(device), queue, event);
    return CD_OK;
}

static cd_status wait_for(cd_device *device, cd_queue queue, int event) {
    return cd_lazy_wait(queues_of(device), queue, event);
}

static cd_status finish(cd_device *device, int event) {
    if (device->watch)
        CD_TRY(device->watch(device->watcher, 0));
    return cd_lazy_finish(queues_of(device), event);
}

static cd_status record_begin(cd_device *device) {
    return cd_lazy_record_begin(queues_of(device));
}

static cd_status record_end(cd_device *device, void **recording) {
    return cd_lazy_record_end(queues_of(device), recording);
}

static cd_status replay(cd_device *device, void *recording) {
    cd_lazy_replay(queues_of(device), recording);
    return CD_OK;
}

static void discard(cd_device *device, void *recording) {
    (void)device;
    cd_lazy_discard(recording);
}

static void *stream(cd_device *device, cd_queue queue) {
    return &((strict_device *)device)->stream[queue];
}

static void close_device(cd_device *device) {
    strict_device *strict = (strict_device *)device;
    cd_lazy_destroy(strict->queues);
    for (int i = 0; i < strict->allocation_count; i++)
        unmap(&strict->allocation[i]);
    free(strict);
}

cd_status cd_strict_open(const cd_device_options *options, cd_device **device) {
    (void)options;
    strict_device *strict = calloc(1, sizeof *strict);
    if (!strict)
        return CD_FAIL(CD_FAILED, "out of memory while opening the strict device");
    strict->table = (cd_device){
        .description = "the test device: reference kernels under a GPU's rules",
        .allocate = allocate,
        .release = release,
        .bind = cd_reference_device().bind,
        .run = run,
        .copy = copy,
        .fill = fill,
        .upload = upload,
        .download = download,
        .mark = mark,
        .wait = wait_for,
        .finish = finish,
        .record_begin = record_begin,
        .record_end = record_end,
        .replay = replay,
        .discard = discard,
        .stream = stream,
        .close = close_device,
    };
    strict->queues = cd_lazy_create();
    for (int queue = 0; queue < CD_QUEUES; queue++)
        strict->stream[queue] = (cd_strict_stream){&strict->table, strict->queues, (cd_queue)queue};
    *device = &strict->table;
    return CD_OK;
}
