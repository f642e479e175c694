// Compiles a program with NVRTC. It needs no card.
#pragma once

#include "base/pool.h"
#include "kernels/cuda/program.h"

typedef struct {
    const void *cubin;
    const char *ptx;
} cd_cuda_binary;

// `capability` is 90 for compute capability 9.0. The binary lives in `pool`.
cd_status cd_cuda_compile(cd_pool *pool, const cd_cuda_program *program, int capability,
                          cd_cuda_binary *binary);

// CD_BAD_INPUT, naming the card and the cure, if this NVRTC cannot compile for it.
cd_status cd_cuda_check_capability(const char *card, int capability);
