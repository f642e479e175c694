// The convolutions that go to oneDNN, and the cache of those that are bound. It is ahead of our own
// kernels where it can use the processor's bf16 products and Winograd's method does not apply.
#pragma once

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/onednn/module.h"

// Infinitely many cycles where it is no candidate.
cd_conv_cost cd_library_cost(const cd_cpu *cpu, const cd_conv_shape *shape);

// `*conv` is NULL where the library declines the shape or its workspace, or the cache is full.
cd_status cd_library_bind(cd_cpu *cpu, const cd_conv_shape *shape, int64_t workspace_bytes,
                          const cd_onednn_conv **conv);
cd_status cd_library_run(const cd_cpu *cpu, const cd_onednn_conv *conv, const cd_call *call);
void cd_library_close(cd_cpu *cpu);
