// The table of kernel cases that every back end runs. A new kernel adds its rows here.
#pragma once

#include "base/machine.h"
#include "tests/kernels/trial.h"

// The state of each test.
typedef struct {
    cd_device *device;
    cd_machine machine; // grants the workspaces
    int draws;          // how many random cases of each kind
} test_back_end;

void test_conv_table(void **state);
void test_conv_drawn(void **state);
void test_map_operations(void **state);
void test_map_programs(void **state);
void test_map_reductions(void **state);
void test_max_pool(void **state);
void test_resample(void **state);
void test_shuffle(void **state);
void test_copy_and_fill(void **state);
