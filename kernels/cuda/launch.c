// The runtime API of older toolkits cannot load code, so this goes to the driver, which the program
// has opened before it loads this module.
#include <cuda.h>
#include <dlfcn.h>

#include "kernels/cuda/card.h"
#include "kernels/cuda/compile.h"

static struct {
    __typeof__(cuGetErrorString) *error_string;
    __typeof__(cuModuleLoadData) *load;
    __typeof__(cuModuleGetFunction) *function;
    __typeof__(cuLaunchKernel) *launch;
} driver;

_Static_assert(sizeof((cd_cuda_launch){0}.arguments) <= 4096, "a kernel takes 4 KiB of arguments");

// A process has one card, which it opens again for each size of input. Compiling is slow, so the
// programs stay for as long as the card's context does.
static cd_cache programs;

cd_status cd_card_find_driver(void) {
    if ((driver.error_string = dlsym(RTLD_DEFAULT, "cuGetErrorString")) &&
        (driver.load = dlsym(RTLD_DEFAULT, "cuModuleLoadData")) &&
        (driver.function = dlsym(RTLD_DEFAULT, "cuModuleGetFunction")) &&
        (driver.launch = dlsym(RTLD_DEFAULT, "cuLaunchKernel")))
        return CD_OK;
    return CD_FAIL(CD_BAD_INPUT, "the NVIDIA driver, libcuda.so.1, lacks some of its functions");
}

static cd_status check(CUresult result, const char *doing) {
    if (result == CUDA_SUCCESS)
        return CD_OK;
    const char *text = NULL;
    driver.error_string(result, &text);
    return CD_FAIL(CD_FAILED, "CUDA failed to %s: %s", doing, text ? text : "unknown error");
}

static cd_status load(const cd_card *card, const cd_cuda_program *program, CUfunction *function) {
    CUmodule module = NULL;
    cd_pool pool = {0};
    cd_cuda_binary binary;
    cd_status status = cd_cuda_compile(&pool, program, card->capability, &binary);
    if (status == CD_OK)
        status = check(driver.load(&module, binary.cubin), "load a kernel");
    if (status == CD_OK)
        status = check(driver.function(function, module, "cd_entry"), "find a kernel");
    cd_pool_free(&pool);
    return status;
}

cd_status cd_card_launch(cd_card *card, cudaStream_t stream, const cd_cuda_launch *launch) {
    CUfunction *function =
        cd_cache_at(&programs, &launch->program, sizeof launch->program, sizeof(CUfunction));
    if (!*function)
        CD_TRY(load(card, &launch->program, function));
    if (!stream || launch->blocks == 0)
        return CD_OK;
    CD_REQUIRE(launch->blocks <= INT32_MAX);
    void *arguments[] = {(void *)&launch->arguments};
    return check(driver.launch(*function, (unsigned)launch->blocks, 1, 1, (unsigned)launch->threads,
                               1, 1, 0, stream, arguments, NULL),
                 "launch a kernel");
}
