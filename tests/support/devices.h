// The back ends, by the names that test programs take as an argument.
#pragma once

#include <string.h>

#include "base/pool.h"
#include "kernels/devices.h"

typedef struct {
    const char *name;
    cd_status (*open)(const cd_device_options *options, cd_device **device);
    void (*describe)(cd_machine *machine);
} test_device_kind;

// NULL if there is none of that name.
static inline const test_device_kind *test_device_kind_named(const char *name) {
    static const test_device_kind kinds[] = {{"cpu", cd_cpu_open, cd_cpu_describe},
                                             {"strict", cd_strict_open, cd_strict_describe},
                                             {"cuda", cd_cuda_open, cd_cuda_describe}};
    for (int i = 0; i < CD_COUNT(kinds); i++)
        if (strcmp(kinds[i].name, name) == 0)
            return &kinds[i];
    return NULL;
}
