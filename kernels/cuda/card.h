// The state of the CUDA device, and what its parts offer each other. One thread uses it.
#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include "base/device.h"
#include "kernels/cuda/cache.h"
#include "kernels/cuda/program.h"

// The first compute capability with tf32 and bf16.
enum { CD_AMPERE = 80 };

typedef struct {
    cd_device table;
    char name[96];
    int capability; // 90 for compute capability 9.0
    cudaStream_t stream[CD_QUEUES];
    cudaEvent_t event[CD_EVENTS], own_event;
    bool lost; // work may be stuck on the card, so nothing waits for it or frees what it uses
    cd_cache convolutions;
    cudnnHandle_t cudnn;     // made for the first convolution that needs it
    cublasLtHandle_t cublas; // likewise
} cd_card;

// ---- launch.c: our kernels, through the driver.

cd_status cd_card_find_driver(void);

// Compiles the program if it is new. A `stream` of NULL does only that.
cd_status cd_card_launch(cd_card *card, cudaStream_t stream, const cd_cuda_launch *launch);

// ---- run.c: calls of our kernels. Here and below, a `stream` of NULL only prepares.

cd_status cd_card_gather(cd_card *card, cudaStream_t stream, const cd_call *call);
cd_status cd_card_map(cd_card *card, cudaStream_t stream, const cd_call *call);
cd_status cd_card_copy(cd_card *card, cudaStream_t stream, const cd_view *to, const cd_view *from,
                       cd_combine combine);
cd_status cd_card_fill(cd_card *card, cudaStream_t stream, const cd_view *to, double value);

// Stores `from` in `to`, which has the same box: plus the bias, through the ReLU, and zero where
// the gate is not positive. A bias or gate may be NULL.
cd_status cd_card_finish_conv(cd_card *card, cudaStream_t stream, const cd_view *to,
                              const cd_view *from, const cd_view *bias, bool relu,
                              const cd_view *gate);
