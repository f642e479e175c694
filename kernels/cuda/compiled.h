// What differs when a kernel's code runs on the host, as it does in tests.
#pragma once

#include "kernels/cuda/program.h"

// The program at hand. On a GPU it is a constant, so every loop over it unrolls and every branch on
// it goes. On the host it is set before each launch.
#ifdef __CUDA_ARCH__
static __device__ constexpr cd_cuda_program compiled = {CD_PROGRAM};
#else
static cd_cuda_program compiled;
#endif

// The code of a block is a series of phases, each ending in a barrier. On the host a
// phase is a loop over the block's threads.
#ifdef __CUDA_ARCH__
#define CD_PHASE(threads, statement)                                                               \
    {                                                                                              \
        int thread = (int)threadIdx.x;                                                             \
        statement;                                                                                 \
        __syncthreads();                                                                           \
    }
#else
#define CD_PHASE(threads, statement)                                                               \
    for (int thread = (threads)-1; thread >= 0; thread--) {                                        \
        statement;                                                                                 \
    }
#endif

// A plain assignment may be split into one store for each element.
#ifdef __CUDA_ARCH__
#define CD_STORE_VECTOR(to, vector) __stwb(to, vector)
#else
#include <vector_types.h>
#define CD_STORE_VECTOR(to, vector) (*(to) = (vector))
#endif
