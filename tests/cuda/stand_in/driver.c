// NVRTC and the driver. A compiled kernel is its program, read back from the source that NVRTC was
// given, and a launch runs the kernel's own code for each block and thread.
#include <cuda.h>
#include <nvrtc.h>
#include <stdlib.h>

#include "kernels/cuda/gather_thread.h"
#include "kernels/cuda/map_thread.h"
#include "tests/cuda/stand_in/stand_in.h"

#define NVRTC(function) REAL(CD_NVRTC_LIBRARY, function)

typedef enum { GATHER, POINTWISE, REDUCTION } form;

struct CUmod_st {
    cd_cuda_program program;
    form form;
};

static struct CUmod_st compiling;

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name,
                               int numHeaders, const char *const *headers,
                               const char *const *includeNames) {
    int32_t word[sizeof compiling.program / sizeof(int32_t)] = {0};
    char *at = strstr(src, "CD_PROGRAM ");
    if (!at)
        stand_in_fail("a source with no program");
    at += strlen("CD_PROGRAM ");
    for (size_t i = 0; *at != '\n' && i < sizeof word / sizeof *word; i++, at++)
        word[i] = (int32_t)strtol(at, &at, 10);
    memcpy(&compiling.program, word, sizeof word);
    compiling.form = strstr(src, "#define CD_FORM_GATHER")      ? GATHER
                     : strstr(src, "#define CD_FORM_POINTWISE") ? POINTWISE
                                                                : REDUCTION;
    return NVRTC(nvrtcCreateProgram)(prog, src, name, numHeaders, headers, includeNames);
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
    return getenv("STAND_IN_COMPILE") ? NVRTC(nvrtcCompileProgram)(prog, numOptions, options)
                                      : NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) {
    (void)prog;
    *cubinSizeRet = sizeof compiling;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) {
    (void)prog;
    memcpy(cubin, &compiling, sizeof compiling);
    return NVRTC_SUCCESS;
}

CUresult cuInit(unsigned int Flags) {
    int count = 0;
    return Flags == 0 && cudaGetDeviceCount(&count) == cudaSuccess ? CUDA_SUCCESS
                                                                   : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorString(CUresult error, const char **pStr) {
    *pStr = error == CUDA_ERROR_INVALID_VALUE ? "invalid argument" : "out of memory";
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    *module = malloc(sizeof **module);
    if (!*module)
        return CUDA_ERROR_OUT_OF_MEMORY;
    memcpy(*module, image, sizeof **module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
    *hfunc = (CUfunction)hmod;
    return strcmp(name, "cd_entry") == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

typedef struct {
    const struct CUmod_st *kernel;
    int64_t blocks;
    int threads;
    cd_map_arguments map;
    cd_gather_arguments gather;
} queued_launch;

static cd_status run_gather(void *argument) {
    queued_launch launch = *(queued_launch *)argument;
    compiled = launch.kernel->program;
    for (int i = 0; i < CD_CONV_OPERANDS; i++) {
        cd_view *view = &launch.gather.operand[i];
        view->data = stand_in_reach(view->data, cd_view_span(view) * cd_type_bytes(view->type));
    }
    for (int64_t index = launch.blocks * launch.threads; index-- > 0;)
        cd_gather_thread(&launch.gather, index);
    return CD_OK;
}

static cd_status run_map(void *argument) {
    static double shared[CD_MAP_OUTPUTS * CD_VECTOR][CD_BLOCK_THREADS];
    queued_launch launch = *(queued_launch *)argument;
    compiled = launch.kernel->program;
    for (int i = 0; i < compiled.inputs + compiled.outputs; i++)
        launch.map.data[i] = stand_in_reach(launch.map.data[i], 1);
    launch.map.scalars = stand_in_reach(launch.map.scalars, sizeof(cd_scalars));
    if (launch.kernel->form == POINTWISE) {
        for (int64_t number = launch.blocks * launch.threads; number-- > 0;)
            cd_pointwise_thread(&launch.map, number);
        return CD_OK;
    }
    if (launch.threads != launch.map.kept_threads * launch.map.summed_threads)
        stand_in_fail("a reduction's block has %d threads, not what it counts on", launch.threads);
    for (int64_t block = launch.blocks; block-- > 0;) {
        memset(shared, 0xff, sizeof *shared * (size_t)(compiled.outputs * compiled.lanes));
        cd_reduction_block(&launch.map, block, shared);
    }
    return CD_OK;
}

static void refuse_direct_convolution(const cd_gather_arguments *gather) {
    if (gather->kernel.kind != CD_KERNEL_CONV || !getenv("STAND_IN_NO_DIRECT"))
        return;
    cd_conv_shape shape = cd_conv_shape_of(&gather->kernel.conv, gather->operand);
    if (cd_conv_elements(&shape, CD_CONV_X) > 0 && cd_conv_elements(&shape, CD_CONV_Y) > 0)
        stand_in_fail("no library takes pass %d of a convolution from %d to %d channels",
                      (int)shape.pass, (int)shape.channels, (int)shape.filters);
}

CUresult cuLaunchKernel(CUfunction f, unsigned int gridDimX, unsigned int gridDimY,
                        unsigned int gridDimZ, unsigned int blockDimX, unsigned int blockDimY,
                        unsigned int blockDimZ, unsigned int sharedMemBytes, CUstream hStream,
                        void **kernelParams, void **extra) {
    if (gridDimX == 0 || blockDimX == 0 || blockDimX > CD_BLOCK_THREADS || extra ||
        gridDimY * gridDimZ * blockDimY * blockDimZ != 1 || sharedMemBytes != 0)
        return CUDA_ERROR_INVALID_VALUE;
    queued_launch launch = {.kernel = (CUmodule)f, .blocks = gridDimX, .threads = (int)blockDimX};
    if (launch.kernel->form == GATHER) {
        launch.gather = *(const cd_gather_arguments *)kernelParams[0];
        refuse_direct_convolution(&launch.gather);
    } else {
        launch.map = *(const cd_map_arguments *)kernelParams[0];
    }
    stand_in_push(hStream, launch.kernel->form == GATHER ? run_gather : run_map, &launch,
                  sizeof launch);
    return CUDA_SUCCESS;
}
