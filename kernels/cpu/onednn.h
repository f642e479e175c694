// Convolutions by oneDNN, for the shapes on which it is ahead of our own.
#pragma once

#include "kernels/cpu/cpu.h"

// Prepares the shape unless `most` are held already. False if oneDNN has no fast code for it within
// the workspace. The first call makes `*library`.
bool cd_onednn_bind(const cd_cpu *cpu, const cd_conv_shape *shape, int64_t workspace_bytes);

// The shape is bound. A gate is left to the caller.
bool cd_onednn_run(const cd_cpu *cpu, const cd_conv_shape *shape, const cd_call *call);
