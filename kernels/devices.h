// The back ends: how to open each, and what the planner may assume of it.
#pragma once

#include "base/device.h"
#include "base/machine.h"

// Plain loops, in double, on the host: the oracle for the others.
cd_status cd_reference_open(const cd_device_options *options, cd_device **device);

cd_status cd_cpu_open(const cd_device_options *options, cd_device **device);

// The reference kernels under a GPU's rules: the host cannot touch its memory, and a queue runs
// only when it is waited for.
cd_status cd_strict_open(const cd_device_options *options, cd_device **device);

// Loads the CUDA module. CD_BAD_INPUT, with the reason, where no GPU is usable.
cd_status cd_cuda_open(const cd_device_options *options, cd_device **device);

typedef struct {
    char description[160];
    int64_t free_bytes; // that the ranks on this card may take, contexts included
    uint8_t uuid[16];
    bool tf32; // it has the tensor cores for that; if not, tf32 is fp32
} cd_gpu;

// The card that cd_cuda_open would give this rank, or the same failure.
cd_status cd_cuda_probe(int node_rank, cd_gpu *gpu);

// From 1 up, as this processor has more instructions. CONVDIST_ISA=avx2 or baseline caps it.
int cd_cpu_level(void);

// These complete a machine whose `ranks`, `ranks_per_node`, `threads` and `precision` are set.
void cd_cpu_describe(cd_machine *machine);
void cd_cuda_describe(cd_machine *machine);
void cd_strict_describe(cd_machine *machine); // a GPU's rates, with no context and tiny workspaces
