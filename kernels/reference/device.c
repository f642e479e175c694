#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "kernels/arithmetic/conv.h"
#include "kernels/arithmetic/max_pool.h"
#include "kernels/arithmetic/resample.h"
#include "kernels/arithmetic/shuffle.h"
#include "kernels/devices.h"
#include "kernels/reference/reference.h"

cd_status cd_reference_allocate(cd_device *device, cd_memory memory, int64_t bytes, void **data) {
    (void)device, (void)memory;
    void *mapped = mmap(NULL, (size_t)cd_max(bytes, 1), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (mapped == MAP_FAILED)
        return CD_FAIL(CD_FAILED, "cannot take %" PRId64 " MiB of host memory: %s",
                       cd_ceil_divide(bytes, CD_MIB), strerror(errno));
    *data = mapped;
    return CD_OK;
}

void cd_reference_release(cd_device *device, cd_memory memory, void *data, int64_t bytes) {
    (void)device, (void)memory;
    if (data)
        munmap(data, (size_t)cd_max(bytes, 1));
}

static cd_status bind(cd_device *device, const cd_call *call) {
    (void)device, (void)call;
    return CD_OK;
}

cd_status cd_reference_run(cd_device *device, cd_queue queue, const cd_call *call) {
    (void)device, (void)queue;
    const cd_kernel *kernel = call->kernel;
    const cd_view *operand = call->operand;
    switch (kernel->kind) {
    case CD_KERNEL_CONV:
        for (int64_t i = cd_box_volume(&operand[cd_conv_output(kernel->conv.pass)].box); i-- > 0;)
            cd_conv_at(&kernel->conv, operand, i);
        return CD_OK;
    case CD_KERNEL_MAP:
        cd_reference_map(call);
        return CD_OK;
    case CD_KERNEL_MAX_POOL:
        for (int64_t i = cd_lanes_count(&operand[kernel->max_pool.backward ? 2 : 1].box); i-- > 0;)
            cd_max_pool_at(&kernel->max_pool, operand, i);
        return CD_OK;
    case CD_KERNEL_RESAMPLE:
        for (int64_t i = cd_lanes_count(&operand[1].box); i-- > 0;)
            cd_resample_at(&kernel->resample, &operand[0], &operand[1], i);
        return CD_OK;
    case CD_KERNEL_SHUFFLE:
        for (int64_t i = cd_box_volume(&operand[1].box); i-- > 0;)
            cd_shuffle_at(&kernel->shuffle, &operand[0], &operand[1], i);
        return CD_OK;
    default:
        return CD_FAIL(CD_FAILED, "kernel kind %d is not one that a device runs", kernel->kind);
    }
}

cd_status cd_reference_copy(cd_device *device, cd_queue queue, const cd_view *to,
                            const cd_view *from, cd_combine combine) {
    (void)device, (void)queue;
    for (int64_t i = cd_lanes_count(&to->box); i-- > 0;)
        cd_copy_at(to, from, combine, i);
    return CD_OK;
}

cd_status cd_reference_fill(cd_device *device, cd_queue queue, const cd_view *to, double value) {
    (void)device, (void)queue;
    for (int64_t i = cd_lanes_count(&to->box); i-- > 0;)
        cd_fill_at(to, value, i);
    return CD_OK;
}

static void close_device(cd_device *device) {
    free(device);
}

cd_device cd_reference_device(void) {
    return (cd_device){
        .description = "reference kernels on the CPU",
        .host_memory = true,
        .allocate = cd_reference_allocate,
        .release = cd_reference_release,
        .bind = bind,
        .run = cd_reference_run,
        .copy = cd_reference_copy,
        .fill = cd_reference_fill,
        .close = close_device,
    };
}

cd_status cd_reference_open(const cd_device_options *options, cd_device **device) {
    (void)options;
    *device = malloc(sizeof **device);
    if (!*device)
        return CD_FAIL(CD_FAILED, "out of memory while opening the reference device");
    **device = cd_reference_device();
    return CD_OK;
}
