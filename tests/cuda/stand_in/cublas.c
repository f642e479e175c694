// cuBLASLt. Its descriptors are the real ones, and the product is computed from them.
#include <cublasLt.h>

#include "tests/cuda/stand_in/stand_in.h"

#define CUBLAS(function) REAL(CD_CUBLAS_LIBRARY, function)

// Column-major.
typedef struct {
    void *data;
    cd_type type;
    uint64_t rows, columns;
    int64_t leading;
    bool transposed;
} matrix;

typedef struct {
    matrix a, b, result;
    void *bias;
    uint32_t epilogue;
} product;

#define READ(get, from, attribute, to)                                                             \
    do {                                                                                           \
        size_t written = 0;                                                                        \
        if (CUBLAS(get)(from, attribute, &(to), sizeof(to), &written) != CUBLAS_STATUS_SUCCESS)    \
            stand_in_fail("cuBLASLt: cannot read " #attribute);                                    \
    } while (0)

// Rows and columns are those after any transposition.
static matrix read_matrix(cublasLtMatrixLayout_t layout, int32_t operation, const void *data) {
    matrix read = {.data = (void *)data, .transposed = operation == CUBLAS_OP_T};
    uint32_t type = 0;
    uint64_t rows = 0, columns = 0;
    READ(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_TYPE, type);
    READ(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_ROWS, rows);
    READ(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_COLS, columns);
    READ(cublasLtMatrixLayoutGetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_LD, read.leading);
    read.type = type == CUDA_R_16BF ? CD_BF16 : CD_F32;
    read.rows = read.transposed ? columns : rows;
    read.columns = read.transposed ? rows : columns;
    return read;
}

static int64_t offset_in(const matrix *of, uint64_t row, uint64_t column) {
    return of->transposed ? (int64_t)row * of->leading + (int64_t)column
                          : (int64_t)column * of->leading + (int64_t)row;
}

static void reach(matrix *of) {
    of->data = stand_in_reach(of->data, (offset_in(of, of->rows - 1, of->columns - 1) + 1) *
                                            cd_type_bytes(of->type));
}

static cd_status multiply(void *argument) {
    product run = *(const product *)argument;
    reach(&run.a);
    reach(&run.b);
    reach(&run.result);
    const void *bias =
        stand_in_reach(run.bias, (int64_t)run.a.rows * cd_type_bytes(run.result.type));
    for (uint64_t column = 0; column < run.b.columns; column++)
        for (uint64_t row = 0; row < run.a.rows; row++) {
            double sum = run.epilogue & CUBLASLT_EPILOGUE_BIAS
                             ? cd_number_load(bias, run.result.type, (int64_t)row)
                             : 0;
            for (uint64_t k = 0; k < run.a.columns; k++)
                sum += cd_number_load(run.a.data, run.a.type, offset_in(&run.a, row, k)) *
                       cd_number_load(run.b.data, run.b.type, offset_in(&run.b, k, column));
            cd_number_store(run.result.data, run.result.type, offset_in(&run.result, row, column),
                            run.epilogue & CUBLASLT_EPILOGUE_RELU && sum < 0 ? 0 : sum);
        }
    return CD_OK;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
    static int handle;
    *lightHandle = (cublasLtHandle_t)&handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
    (void)lightHandle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount) {
    (void)operationDesc, (void)Adesc, (void)Bdesc, (void)Cdesc, (void)Ddesc, (void)preference;
    heuristicResultsArray[0] = (cublasLtMatmulHeuristicResult_t){0};
    *returnAlgoCount = 1;
    return lightHandle && requestedAlgoCount > 0 ? CUBLAS_STATUS_SUCCESS
                                                 : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
    if (stand_in_has_fault("refusal"))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    int32_t a = 0, b = 0;
    product run = {0};
    READ(cublasLtMatmulDescGetAttribute, computeDesc, CUBLASLT_MATMUL_DESC_TRANSA, a);
    READ(cublasLtMatmulDescGetAttribute, computeDesc, CUBLASLT_MATMUL_DESC_TRANSB, b);
    READ(cublasLtMatmulDescGetAttribute, computeDesc, CUBLASLT_MATMUL_DESC_EPILOGUE, run.epilogue);
    READ(cublasLtMatmulDescGetAttribute, computeDesc, CUBLASLT_MATMUL_DESC_BIAS_POINTER, run.bias);
    run.a = read_matrix(Adesc, a, A);
    run.b = read_matrix(Bdesc, b, B);
    run.result = read_matrix(Ddesc, CUBLAS_OP_N, D);
    if (!lightHandle || !algo || C != D || Cdesc != Ddesc || *(const float *)alpha != 1 ||
        *(const float *)beta != 0 || (uintptr_t)workspace % 256 != 0 ||
        (workspaceSizeInBytes > 0 && !workspace) || run.a.type != run.b.type ||
        run.a.columns != run.b.rows || run.a.rows != run.result.rows ||
        run.b.columns != run.result.columns)
        return CUBLAS_STATUS_INVALID_VALUE;
    stand_in_push(stream, multiply, &run, sizeof run);
    return CUBLAS_STATUS_SUCCESS;
}
