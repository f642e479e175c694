// Convolutions by oneDNN. They are a module, so that jobs which do not use them pay for the library
// in neither memory nor starting time.
#pragma once

#include "base/kernel.h"

typedef struct cd_onednn_conv cd_onednn_conv;

typedef struct {
    // For one group, without the gate. NULL if oneDNN has only slow code for the shape.
    cd_onednn_conv *(*create)(const cd_conv_shape *shape, int threads, int64_t *workspace_bytes);
    bool (*run)(const cd_onednn_conv *conv, const cd_call *call);
    void (*destroy)(cd_onednn_conv *conv);
} cd_onednn_module;

extern const cd_onednn_module cd_onednn;
