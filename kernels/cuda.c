// The side of the CUDA back end that needs no CUDA: loading its module, and describing a card to
// the planner.
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/module.h"
#include "kernels/cuda/module.h"
#include "kernels/devices.h"

// The driver is asked before the module is loaded, because the module's libraries take 180 MiB that
// a run on the CPU would never get back. It is opened by name, since most machines have none, and
// its functions are looked up as a linker would, so a library that is preloaded comes first.
static cd_status find_card(void) {
    enum { NO_DEVICE = 100 };
    // Loading all of cuDNN's kernels at the start would take over a gigabyte of the card.
    setenv("CUDA_MODULE_LOADING", "LAZY", 0);
    dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL);
    int (*start)(unsigned flags) = dlsym(RTLD_DEFAULT, "cuInit");
    int (*explain)(int result, const char **text) = dlsym(RTLD_DEFAULT, "cuGetErrorString");
    if (!start || !explain)
        return CD_FAIL(CD_BAD_INPUT, "no NVIDIA driver is installed (libcuda.so.1 does not load)");
    int result = start(0);
    if (result == 0)
        return CD_OK;
    if (result == NO_DEVICE)
        return CD_FAIL(CD_BAD_INPUT, "no GPU is visible to this process");
    const char *text = NULL;
    explain(result, &text);
    return CD_FAIL(CD_BAD_INPUT, "the NVIDIA driver does not start: %s (error %d)",
                   text ? text : "no reason given", result);
}

cd_status cd_cuda_open(const cd_device_options *options, cd_device **device) {
    CD_TRY(find_card());
    const void *module = NULL;
    CD_TRY(cd_module_find("cuda", "cd_cuda_module", &module));
    return ((const cd_cuda_entries *)module)->open(options, device);
}

cd_status cd_cuda_probe(int node_rank, cd_gpu *gpu) {
    // Asking creates our context, so the least that one takes is counted as still ours to use.
    const int64_t least_context_bytes = 256 * CD_MIB;
    cd_device *device = NULL;
    CD_TRY(cd_cuda_open(&(cd_device_options){.node_rank = node_rank}, &device));
    int64_t used_bytes = 0, free_bytes = 0;
    cd_status status = device->measure(device, &used_bytes, &free_bytes);
    snprintf(gpu->description, sizeof gpu->description, "%s", device->description);
    memcpy(gpu->uuid, device->card, sizeof gpu->uuid);
    gpu->tf32 = device->tf32;
    gpu->free_bytes = free_bytes + cd_min(used_bytes, least_context_bytes);
    device->close(device);
    return status == CD_OK ? CD_OK : CD_BAD_INPUT;
}

// Tensor cores take channels in eights.
static int64_t padded_bytes(const cd_conv_shape *shape, int slot) {
    cd_conv_shape padded = *shape;
    padded.channels = cd_round_up(shape->channels / shape->groups, 8) * shape->groups;
    padded.filters = cd_round_up(shape->filters / shape->groups, 8) * shape->groups;
    return cd_conv_elements(&padded, slot) * (shape->precision == CD_PRECISION_BF16 ? 2 : 4);
}

// Whether cuDNN's best engines work on a copy of x or y. They pad channels that are not in eights.
// In strict fp32 they transpose, and in tf32 some round a copy, above all in three dimensions.
static bool is_copied(const cd_conv_shape *shape, int slot) {
    bool odd_x = shape->channels % 8 != 0, odd_y = shape->filters % 8 != 0;
    bool deep = shape->x[0] > 1;
    if (slot == CD_CONV_X ? odd_x : odd_y)
        return true;
    if (shape->precision == CD_PRECISION_FP32)
        return deep || shape->pass != CD_PASS_WEIGHTS;
    if (shape->precision == CD_PRECISION_BF16)
        return false;
    if (shape->pass == CD_PASS_FORWARD)
        return slot == CD_CONV_X && (deep || odd_y);
    return odd_x || odd_y || (deep && shape->pass == CD_PASS_WEIGHTS);
}

// Some engines also keep a table with an entry for each output pixel.
static int64_t conv_workspace_bytes(const cd_machine *machine, const cd_conv_shape *shape) {
    (void)machine;
    if (cd_conv_elements(shape, CD_CONV_X) == 0 || cd_conv_elements(shape, CD_CONV_Y) == 0)
        return 0;
    int64_t bytes = 8 * CD_MIB + 8 * shape->y[0] * shape->y[1] * shape->y[2];
    if (shape->precision == CD_PRECISION_BF16 && shape->output_type == CD_F32)
        bytes += cd_conv_elements(shape, cd_conv_output((cd_pass)shape->pass)) * 2;
    if (shape->groups == 1 && !cd_conv_is_matmul(shape)) {
        bool x = is_copied(shape, CD_CONV_X), y = is_copied(shape, CD_CONV_Y);
        bytes += x * padded_bytes(shape, CD_CONV_X) + y * padded_bytes(shape, CD_CONV_Y) +
                 (x || y) * padded_bytes(shape, CD_CONV_W);
    }
    return cd_round_up(bytes, 256);
}

// The larger of the time to multiply, with the channels padded, and the time to move the operands.
static double conv_seconds(const cd_machine *machine, const cd_conv_shape *shape) {
    static const double share[] = {
        [CD_PRECISION_FP32] = 0.15, [CD_PRECISION_TF32] = 1, [CD_PRECISION_BF16] = 2};
    if (cd_conv_flops(shape) == 0 || shape->groups == 0)
        return machine->launch_seconds;
    cd_conv_shape padded = *shape;
    padded.channels = cd_max(shape->channels, 8 * shape->groups);
    padded.filters = shape->groups == 1 ? cd_max(shape->filters, 32) : shape->filters;
    double elements = 0;
    for (int slot = CD_CONV_X; slot <= CD_CONV_Y; slot++)
        elements += (double)cd_conv_elements(shape, slot);
    return machine->launch_seconds +
           fmax(cd_conv_flops(&padded) / (machine->flops_per_second * share[shape->precision]),
                elements * (shape->precision == CD_PRECISION_BF16 ? 2 : 4) /
                    machine->memory_bytes_per_second);
}

// Each channel of a link has 12 MiB of buffers. A collective has three links: one in the ring and
// two in the tree. Messages have a link to each rank of the node, and share theirs to other nodes.
static int64_t nccl_bytes(const cd_machine *machine) {
    int64_t peers = machine->ranks_per_node - (machine->ranks == machine->ranks_per_node);
    int64_t channels = INT64_C(3) * CD_COLLECTIVE_CHANNELS + peers * CD_PEER_CHANNELS;
    return machine->ranks == 1 ? 0 : (256 + 12 * channels) * CD_MIB;
}

// An H100 on PCIe 5 with NVLink, from its data sheet, at the share of each peak that is usual.
void cd_cuda_describe(cd_machine *machine) {
    *machine = (cd_machine){
        .ranks = machine->ranks,
        .ranks_per_node = machine->ranks_per_node,
        .threads = machine->threads,
        .precision = machine->precision,
        .flops_per_second = 250e12,
        .launch_seconds = 4e-6,
        .memory_bytes_per_second = 2.5e12,
        .cache_bytes_per_second = 4e12,
        .cache_bytes = 24 * CD_MIB,
        .bus_bytes_per_second = 25e9,
        .file_bytes_per_second = 1e9,
        .file_call_seconds = 5e-6,
        .node_bytes_per_second = 150e9,
        .node_latency_seconds = 15e-6,
        .network_bytes_per_second = 12e9,
        .network_latency_seconds = 30e-6,
        .process_bytes = (machine->ranks > 1 ? 2048 : 1536) * CD_MIB,
        .context_bytes = 896 * CD_MIB + nccl_bytes(machine),
        .kernel_bytes = 256 * CD_KIB,
        .most_elements = INT32_MAX,
        .conv_workspace_bytes = conv_workspace_bytes,
        .conv_seconds = conv_seconds,
        .reduce_workspace_bytes = 2 * CD_MIB,
    };
}

static int64_t small_workspace_bytes(const cd_machine *machine, const cd_conv_shape *shape) {
    (void)machine, (void)shape;
    return 4 * CD_KIB;
}

void cd_strict_describe(cd_machine *machine) {
    cd_cuda_describe(machine);
    machine->process_bytes = 48 * CD_MIB;
    machine->context_bytes = machine->kernel_bytes = 0;
    machine->conv_workspace_bytes = small_workspace_bytes;
    machine->reduce_workspace_bytes = 4 * CD_KIB;
}
