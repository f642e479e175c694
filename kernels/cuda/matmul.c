// Dense layers and 1x1 convolutions as matrix products. cuBLASLt's matrices are column-major, so
// it sees x as depth by rows, w as depth by filters, and y as filters by rows.
#include "kernels/cuda/conv.h"

enum { A, B, RESULT };

// Which operands are multiplied, in that order, and which one is transposed.
static const struct {
    int slot[3];
    cublasOperation_t a, b;
} products[] = {
    [CD_PASS_FORWARD] = {{CD_CONV_W, CD_CONV_X, CD_CONV_Y}, CUBLAS_OP_T, CUBLAS_OP_N},
    [CD_PASS_DATA] = {{CD_CONV_W, CD_CONV_Y, CD_CONV_X}, CUBLAS_OP_N, CUBLAS_OP_N},
    [CD_PASS_WEIGHTS] = {{CD_CONV_X, CD_CONV_Y, CD_CONV_W}, CUBLAS_OP_N, CUBLAS_OP_T},
};

static cd_status check(cublasStatus_t result) {
    return result == CUBLAS_STATUS_SUCCESS
               ? CD_OK
               : CD_FAIL(CD_FAILED, "cuBLASLt failed: %s", cublasLtGetStatusString(result));
}

static cd_status describe(const cd_conv_shape *shape, cd_matmul_plan *plan) {
    cublasComputeType_t compute =
        shape->precision == CD_PRECISION_TF32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
    CD_TRY(check(cublasLtMatmulDescCreate(&plan->product, compute, CUDA_R_32F)));
    int32_t a = products[shape->pass].a, b = products[shape->pass].b;
    uint32_t epilogue = shape->relu   ? CUBLASLT_EPILOGUE_RELU_BIAS
                        : shape->bias ? CUBLASLT_EPILOGUE_BIAS
                                      : CUBLASLT_EPILOGUE_DEFAULT;
    CD_TRY(check(
        cublasLtMatmulDescSetAttribute(plan->product, CUBLASLT_MATMUL_DESC_TRANSA, &a, sizeof a)));
    CD_TRY(check(
        cublasLtMatmulDescSetAttribute(plan->product, CUBLASLT_MATMUL_DESC_TRANSB, &b, sizeof b)));
    CD_TRY(check(cublasLtMatmulDescSetAttribute(plan->product, CUBLASLT_MATMUL_DESC_EPILOGUE,
                                                &epilogue, sizeof epilogue)));
    int64_t depth = cd_conv_elements(shape, CD_CONV_W) / shape->filters;
    for (int i = A; i <= RESULT; i++) {
        int slot = products[shape->pass].slot[i];
        int64_t height = slot == CD_CONV_Y ? shape->filters : depth;
        bool half =
            i == RESULT ? shape->output_type == CD_BF16 : shape->precision == CD_PRECISION_BF16;
        CD_TRY(check(cublasLtMatrixLayoutCreate(
            &plan->layout[i], half ? CUDA_R_16BF : CUDA_R_32F, (uint64_t)height,
            (uint64_t)(cd_conv_elements(shape, slot) / height), height)));
    }
    return CD_OK;
}

static cd_status state_preferences(const cd_conv_task *task, cublasLtMatmulPreference_t wishes) {
    static const cublasLtMatmulPreferenceAttributes_t alignments[] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    uint64_t workspace_bytes = (uint64_t)task->workspace_bytes;
    uint32_t alignment_bytes = (uint32_t)task->alignment_bytes;
    uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE; // partial sums stay in fp32
    for (int i = 0; i < CD_COUNT(alignments); i++)
        CD_TRY(check(cublasLtMatmulPreferenceSetAttribute(wishes, alignments[i], &alignment_bytes,
                                                          sizeof alignment_bytes)));
    CD_TRY(check(cublasLtMatmulPreferenceSetAttribute(
        wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &schemes, sizeof schemes)));
    return check(cublasLtMatmulPreferenceSetAttribute(wishes,
                                                      CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                      &workspace_bytes, sizeof workspace_bytes));
}

cd_status cd_matmul_prepare(cd_card *card, const cd_conv_task *task, cd_matmul_plan *plan) {
    // The preferences cannot state the alignment of a bias.
    if (task->shape.bias && task->alignment_bytes < 16)
        return CD_OK;
    if (!card->cublas)
        CD_TRY(check(cublasLtCreate(&card->cublas)));
    cublasLtMatmulPreference_t wishes = NULL;
    CD_TRY(check(cublasLtMatmulPreferenceCreate(&wishes)));
    cd_status status = state_preferences(task, wishes);
    if (status == CD_OK)
        status = describe(&task->shape, plan);
    cublasLtMatmulHeuristicResult_t best = {0};
    int found = 0;
    if (status != CD_OK ||
        cublasLtMatmulAlgoGetHeuristic(card->cublas, plan->product, plan->layout[A],
                                       plan->layout[B], plan->layout[RESULT], plan->layout[RESULT],
                                       wishes, 1, &best, &found) != CUBLAS_STATUS_SUCCESS ||
        found == 0 || best.state != CUBLAS_STATUS_SUCCESS)
        cd_matmul_release(plan);
    plan->algorithm = best.algo;
    cublasLtMatmulPreferenceDestroy(wishes);
    return status;
}

cd_status cd_matmul_run(cd_card *card, cudaStream_t stream, const cd_conv_task *task,
                        const cd_matmul_plan *plan, const cd_conv_memory *memory) {
    const int *slot = products[task->shape.pass].slot;
    const float one = 1, zero = 0;
    if (task->shape.bias)
        CD_TRY(
            check(cublasLtMatmulDescSetAttribute(plan->product, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                                                 &memory->operand[CD_CONV_BIAS], sizeof(void *))));
    void *result = memory->operand[slot[RESULT]];
    return check(cublasLtMatmul(card->cublas, plan->product, &one, memory->operand[slot[A]],
                                plan->layout[A], memory->operand[slot[B]], plan->layout[B], &zero,
                                result, plan->layout[RESULT], result, plan->layout[RESULT],
                                &plan->algorithm, memory->workspace, (size_t)task->workspace_bytes,
                                stream));
}

void cd_matmul_release(cd_matmul_plan *plan) {
    for (int i = A; i <= RESULT; i++)
        if (plan->layout[i])
            cublasLtMatrixLayoutDestroy(plan->layout[i]);
    if (plan->product)
        cublasLtMatmulDescDestroy(plan->product);
    *plan = (cd_matmul_plan){0};
}
