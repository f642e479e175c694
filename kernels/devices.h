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

// These complete a machine whose `ranks`, `ranks_per_node` and `threads` are set.
void cd_cpu_describe(cd_machine *machine);
void cd_cuda_describe(cd_machine *machine);
