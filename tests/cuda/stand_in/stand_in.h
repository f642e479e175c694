// A stand-in for a card, loaded ahead of NVIDIA's libraries, so that the CUDA and NCCL modules run
// unchanged on a machine that has none. Memory and streams are the strict device's. Our kernels run
// on the host from their own source. The real cuDNN checks every descriptor and builds every plan,
// for a described card, and only the arithmetic of a plan is done here, from its descriptors.
//
// CUDA_VISIBLE_DEVICES   the cards, by number (0 to 7)
// STAND_IN_CARD          h100 (the default), turing or pascal
// STAND_IN_COMPILE       if set, the real NVRTC compiles every program too
// STAND_IN_NO_DIRECT     if set, a convolution that no library takes is an error
// STAND_IN_TRACE         if set, says which card is taken, and when a graph is launched
// STAND_IN_FAULT         stall: NCCL's work never ends; error: rank 1 then reports a failure;
//                        nccl-2.26: that is its version; no-engines: cuDNN cannot load its parts;
//                        refusal: cuBLASLt runs nothing, and cuDNN only every second plan
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/strict/strict.h"

typedef struct {
    const char *key, *name;
    int capability, multiprocessors;
    int64_t memory_bytes;
    int shared_bytes, threads, blocks, cache_bytes; // of a multiprocessor; the L2 cache
} stand_in_card;

const stand_in_card *stand_in_described(void);

bool stand_in_has_fault(const char *name);

// The number of the card that this process has taken, and how many of its graphs exist.
int stand_in_taken_card(void);
int stand_in_graphs(void);

// Ends the process, naming the rule that was broken.
_Noreturn void stand_in_fail(const char *format, ...) CD_PRINTF(1);

// A function of one of the real libraries, which the module has loaded.
void *stand_in_real(const char *library, const char *name);
#define REAL(library, function) ((__typeof__(&(function)))stand_in_real(library, #function))

// Queues work on a stream. The argument is copied.
void stand_in_push(cudaStream_t stream, cd_lazy_action action, const void *argument, size_t bytes);

// For queued work: where a range of device memory really is. NULL stays NULL.
void *stand_in_reach(const void *data, int64_t bytes);

// While set, no stream makes progress.
void stand_in_stall(bool stalled);
