// cuDNN's back-end descriptors, made from a list of attributes.
#pragma once

#include "kernels/cuda/conv.h"

typedef struct {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    const void *values;
} cd_attribute;

// Creates, fills and finalizes. NULL if cuDNN refuses, which is how it says "not supported".
cudnnBackendDescriptor_t cd_descriptor_make(cudnnBackendDescriptorType_t type,
                                            const cd_attribute *attributes, int count);

#define CD_DESCRIPTOR(type, ...)                                                                   \
    cd_descriptor_make(type, (const cd_attribute[]){__VA_ARGS__},                                  \
                       CD_COUNT(((const cd_attribute[]){__VA_ARGS__})))

// Keeps a descriptor, which may be NULL, until the plan is released, and gives it back.
cudnnBackendDescriptor_t cd_descriptor_keep(cd_cudnn_plan *plan, cudnnBackendDescriptor_t made);

// The graph of a task, or NULL. The tensor in operand slot i has the number i + 1.
cudnnBackendDescriptor_t cd_descriptor_graph(cudnnHandle_t handle, const cd_conv_task *task,
                                             cd_cudnn_plan *plan);
