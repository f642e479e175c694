// The entry point of every kernel of ours. NVRTC compiles it once for each program, with CD_PROGRAM
// defined as the program's numbers, and one of the three forms chosen.
#if defined(CD_FORM_GATHER)
#include "kernels/cuda/gather_thread.h"
#else
#include "kernels/cuda/map_thread.h"
#endif

#define CD_ENTRY extern "C" __global__ void __launch_bounds__(CD_BLOCK_THREADS) cd_entry

#if defined(CD_FORM_GATHER)
CD_ENTRY(const cd_gather_arguments arguments) {
    cd_gather_thread(&arguments, (int64_t)blockIdx.x * blockDim.x + threadIdx.x);
}
#elif defined(CD_FORM_POINTWISE)
CD_ENTRY(const cd_map_arguments arguments) {
    cd_pointwise_thread(&arguments, (int64_t)blockIdx.x * blockDim.x + threadIdx.x);
}
#else
CD_ENTRY(const cd_map_arguments arguments) {
    __shared__ double shared[compiled.outputs * compiled.lanes][CD_BLOCK_THREADS];
    cd_reduction_block(&arguments, blockIdx.x, shared);
}
#endif
