// Convolutions: by cuBLASLt where one is a matrix product, otherwise by cuDNN, and by our direct
// kernel where neither has a way within the workspace.
#pragma once

#include "kernels/cuda/card.h"

// All that a library's plan depends on. It has no padding bytes.
typedef struct {
    cd_conv_shape shape;
    int64_t alignment_bytes; // of all operands, up to 16
    int64_t workspace_bytes;
    int64_t refusals; // how many of the best plans to pass over, as the card would not run them
} cd_conv_task;

// The memory of one call.
typedef struct {
    void *operand[CD_CONV_OPERANDS];
    void *workspace;
} cd_conv_memory;

// ---- The libraries. Each does the whole task, bias and ReLU included, or else makes no plan and
// returns CD_OK. Neither does a gate.

typedef struct {
    cublasLtMatmulDesc_t product; // NULL where there is no plan
    cublasLtMatrixLayout_t layout[3];
    cublasLtMatmulAlgo_t algorithm;
} cd_matmul_plan;

cd_status cd_matmul_prepare(cd_card *card, const cd_conv_task *task, cd_matmul_plan *plan);
cd_status cd_matmul_run(cd_card *card, cudaStream_t stream, const cd_conv_task *task,
                        const cd_matmul_plan *plan, const cd_conv_memory *memory);
void cd_matmul_release(cd_matmul_plan *plan);

enum { CD_CUDNN_DESCRIPTORS = 20 };

typedef struct {
    cudnnBackendDescriptor_t plan; // NULL where there is none
    bool tensor_cores;
    int64_t workspace_bytes;
    int count; // of the descriptors that the plan was made from, which last as long as it does
    cudnnBackendDescriptor_t descriptor[CD_CUDNN_DESCRIPTORS];
} cd_cudnn_plan;

// CD_BAD_INPUT, naming the card and the cure, if this cuDNN has dropped it.
cd_status cd_cudnn_check_capability(const cd_card *card);

cd_status cd_cudnn_prepare(cd_card *card, const cd_conv_task *task, cd_cudnn_plan *plan);
cd_status cd_cudnn_run(cd_card *card, cudaStream_t stream, const cd_conv_task *task,
                       const cd_cudnn_plan *plan, const cd_conv_memory *memory);
void cd_cudnn_release(cd_cudnn_plan *plan);

// ---- The choice between them.

typedef struct {
    bool chosen;
    int64_t refusals;
    cd_conv_task library; // the part of the task that a library does; a map does the rest
    int64_t stage_bytes;  // at the start of the workspace, for a result that is then widened
    cd_matmul_plan matmul;
    cd_cudnn_plan cudnn;
} cd_conv_route;

cd_conv_task cd_conv_task_of(const cd_call *call);

// The route lasts as long as the card.
cd_status cd_card_route(cd_card *card, const cd_conv_task *task, cd_conv_route **route);

cd_status cd_card_conv(cd_card *card, cudaStream_t stream, const cd_call *call);
void cd_card_free_convolutions(cd_card *card);
