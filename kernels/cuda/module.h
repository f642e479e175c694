// What the CUDA module gives the program that loads it.
#pragma once

#include "base/device.h"

typedef struct {
    cd_status (*open)(const cd_device_options *options, cd_device **device);
} cd_cuda_entries;

extern const cd_cuda_entries cd_cuda_module;
