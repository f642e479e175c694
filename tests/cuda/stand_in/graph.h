// A cuDNN graph as the stand-in reads it from the descriptors, and its arithmetic as cuDNN's manual
// defines it. It shares nothing with our own kernels.
#pragma once

#include "tests/cuda/stand_in/stand_in.h"

// The axes are cuDNN's: sample, channel, and three of space, of which the first may be made up.
typedef struct {
    int64_t number, alignment_bytes;
    cd_type type;
    int64_t extent[CD_AXES], stride[CD_AXES];
    void *data;
} stand_in_tensor;

typedef struct {
    cd_pass pass;
    stand_in_tensor x, w, y, bias; // the bias's number is 0 if there is none
    bool relu;
    int64_t before[CD_SPATIAL], stride[CD_SPATIAL], dilation[CD_SPATIAL];
    void *workspace;
    int64_t workspace_bytes;
} stand_in_graph;

// A cd_lazy_action.
cd_status stand_in_run_graph(void *graph);
