// What one GPU thread does in each kernel but the maps.
#pragma once

#include "kernels/arithmetic/conv.h"
#include "kernels/arithmetic/max_pool.h"
#include "kernels/arithmetic/resample.h"
#include "kernels/arithmetic/shuffle.h"
#include "kernels/cuda/compiled.h"

// What the program knows replaces the same values in the arguments, so that it folds away.
CD_INLINE void cd_gather_thread(const cd_gather_arguments *arguments, int64_t index) {
    if (index >= arguments->count)
        return;
    cd_view operand[CD_CONV_OPERANDS];
    CD_UNROLL
    for (int i = 0; i < CD_CONV_OPERANDS; i++) {
        operand[i] = arguments->operand[i];
        operand[i].type = (cd_type)compiled.type[i];
        operand[i].stride[CD_C] = 1;
    }
    if (compiled.kind == CD_KERNEL_CONV) {
        cd_conv conv = arguments->kernel.conv;
        conv.pass = (cd_pass)compiled.variant;
        cd_conv_at(&conv, operand, index);
    } else if (compiled.kind == CD_KERNEL_MAX_POOL) {
        cd_max_pool pool;
        pool.backward = compiled.variant;
        CD_UNROLL
        for (int i = 0; i < CD_SPATIAL; i++) {
            pool.window.size[i] = compiled.window[0][i];
            pool.window.stride[i] = compiled.window[1][i];
            pool.window.dilation[i] = compiled.window[2][i];
            pool.window.pad[i] = compiled.window[3][i];
        }
        cd_max_pool_at(&pool, operand, index);
    } else if (compiled.kind == CD_KERNEL_RESAMPLE) {
        cd_resample resample = arguments->kernel.resample;
        resample.transposed = compiled.variant;
        cd_resample_at(&resample, &operand[0], &operand[1], index);
    } else {
        cd_shuffle shuffle = arguments->kernel.shuffle;
        shuffle.to_space = compiled.variant;
        cd_shuffle_at(&shuffle, &operand[0], &operand[1], index);
    }
}
