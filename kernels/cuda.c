// The side of the CUDA back end that needs no CUDA: loading its module, and describing a card to
// the planner.
#include <math.h>
#include <stdio.h>

#include "base/module.h"
#include "kernels/cuda/module.h"
#include "kernels/devices.h"

cd_status cd_cuda_open(const cd_device_options *options, cd_device **device) {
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

// What cuDNN's fast engines ask for. They need next to nothing where the channels are in eights.
// Otherwise they pad copies of the operands, and in strict fp32 they transpose them.
static int64_t conv_workspace_bytes(const cd_machine *machine, const cd_conv_shape *shape) {
    (void)machine;
    if (cd_conv_elements(shape, CD_CONV_X) == 0 || cd_conv_elements(shape, CD_CONV_Y) == 0)
        return 0;
    int64_t bytes = 8 * CD_MIB;
    if (shape->precision == CD_PRECISION_BF16 && shape->output_type == CD_F32)
        bytes += cd_conv_elements(shape, cd_conv_output((cd_pass)shape->pass)) * 2;
    bool odd_x = shape->channels % 8 != 0, odd_y = shape->filters % 8 != 0;
    bool transposes = shape->precision == CD_PRECISION_FP32 ? shape->pass != CD_PASS_WEIGHTS
                      : shape->precision == CD_PRECISION_TF32
                          ? shape->pass != CD_PASS_FORWARD && (odd_x || odd_y)
                          : false;
    bool copies = shape->groups == 1 && !cd_conv_is_matmul(shape);
    if (copies && (transposes || odd_x))
        bytes += padded_bytes(shape, CD_CONV_X);
    if (copies && (transposes || odd_y))
        bytes += padded_bytes(shape, CD_CONV_Y);
    if (copies && (transposes || odd_x || odd_y))
        bytes += padded_bytes(shape, CD_CONV_W);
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

// An H100 on PCIe 5 with NVLink, from its data sheet, at the share of each peak that is usual.
void cd_cuda_describe(cd_machine *machine) {
    bool peers = machine->ranks > 1;
    *machine = (cd_machine){
        .ranks = machine->ranks,
        .ranks_per_node = machine->ranks_per_node,
        .threads = machine->threads,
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
        .process_bytes = (peers ? 2048 : 1536) * CD_MIB,
        .context_bytes = (peers ? 1664 : 896) * CD_MIB,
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
