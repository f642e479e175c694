// For very few output channels at stride 1, where vectors of them would be nearly empty: one matrix
// product gives each input pixel's term for every tap, and the terms are then shifted and added.
#pragma once

#include "kernels/cpu/direct.h"

typedef struct {
    cd_correlation product;                // from `chunk` input pixels to their terms
    int64_t chunk, tap_step, channel_step; // the last two within a pixel's terms
    cd_conv_cost cost;
} cd_taps;

// `sum` is of a convolution without strides. False if the method does not apply, or does not fit.
bool cd_taps_plan(const cd_cpu *cpu, const cd_correlation *sum, int64_t workspace_bytes,
                  cd_taps *plan);
void cd_taps_run(const cd_cpu *cpu, const cd_correlation *sum, const cd_taps *plan,
                 const cd_correlation_memory *memory);
