#include "kernels/cuda/descriptor.h"

typedef cudnnBackendDescriptor_t descriptor;

cudnnBackendDescriptor_t cd_descriptor_make(cudnnBackendDescriptorType_t type,
                                            const cd_attribute *attributes, int count) {
    descriptor made = NULL;
    if (cudnnBackendCreateDescriptor(type, &made) != CUDNN_STATUS_SUCCESS)
        return NULL;
    bool accepted = true;
    for (const cd_attribute *at = attributes; accepted && at < attributes + count; at++) {
        for (int i = 0; at->type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < at->count; i++)
            accepted &= ((const descriptor *)at->values)[i] != NULL;
        accepted = accepted && cudnnBackendSetAttribute(made, at->name, at->type, at->count,
                                                        at->values) == CUDNN_STATUS_SUCCESS;
    }
    if (accepted && cudnnBackendFinalize(made) == CUDNN_STATUS_SUCCESS)
        return made;
    cudnnBackendDestroyDescriptor(made);
    return NULL;
}

cudnnBackendDescriptor_t cd_descriptor_keep(cd_cudnn_plan *plan, cudnnBackendDescriptor_t made) {
    CD_REQUIRE(plan->count < CD_CUDNN_DESCRIPTORS);
    if (made)
        plan->descriptor[plan->count++] = made;
    return made;
}

// Tensors that exist only between fused operations are numbered after the operands.
enum { SUMS = CD_CONV_OPERANDS, BIASED };

typedef struct {
    const cd_conv_task *task;
    cd_cudnn_plan *plan;
    int first; // spatial axis: cuDNN is given two where the depth is trivial, else three
} graph;

static const cudnnDataType_t FLOAT = CUDNN_DATA_FLOAT;

// cuDNN's order is always sample, channel, space. The strides put the channels last.
static descriptor make_tensor(const graph *made, int slot) {
    static const int64_t point[CD_SPATIAL] = {1, 1, 1};
    const cd_conv_shape *shape = &made->task->shape;
    int64_t extent[CD_AXES] = {shape->samples, shape->filters}, stride[CD_AXES] = {0, 1};
    const int64_t *space = shape->y;
    if (slot == CD_CONV_X) {
        extent[1] = shape->channels;
        space = shape->x;
    } else if (slot == CD_CONV_W) {
        extent[0] = shape->filters;
        extent[1] = shape->channels / shape->groups;
        space = shape->size;
    } else if (slot == CD_CONV_BIAS) {
        extent[0] = 1;
        space = point;
    }
    int rank = CD_AXES - made->first;
    stride[0] = extent[1];
    for (int axis = rank - 1; axis >= 2; axis--) {
        extent[axis] = space[axis - 2 + made->first];
        stride[axis] = stride[0];
        stride[0] *= extent[axis];
    }
    bool is_virtual = slot >= SUMS;
    bool half = shape->precision == CD_PRECISION_BF16 && !is_virtual && slot != CD_CONV_BIAS;
    if (slot == cd_conv_output((cd_pass)shape->pass))
        half = shape->output_type == CD_BF16;
    cudnnDataType_t type = half ? CUDNN_DATA_BFLOAT16 : FLOAT;
    int64_t number = slot + 1, alignment = cd_max(made->task->alignment_bytes, half ? 2 : 4);
    return cd_descriptor_keep(
        made->plan,
        CD_DESCRIPTOR(CUDNN_BACKEND_TENSOR_DESCRIPTOR,
                      {CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type},
                      {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, rank, extent},
                      {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, rank, stride},
                      {CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &number},
                      {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &alignment},
                      {CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, 1, &is_virtual}));
}

// cuDNN rounds the number of outputs down, so any padding after the input that gives the same
// number will do. The same as before it is what most engines support.
static descriptor make_window(const graph *made) {
    const cd_conv_shape *shape = &made->task->shape;
    int64_t after[CD_SPATIAL], dilation[CD_SPATIAL], axes = CD_SPATIAL - made->first;
    for (int i = 0; i < CD_SPATIAL; i++) {
        int64_t spare = shape->before[i] - shape->after[i];
        after[i] =
            spare >= 0 && spare < shape->stride[i] ? shape->before[i] : cd_max(shape->after[i], 0);
        dilation[i] = shape->size[i] == 1 ? 1 : shape->dilation[i];
    }
    cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    int first = made->first;
    return cd_descriptor_keep(
        made->plan,
        CD_DESCRIPTOR(
            CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
            {CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &FLOAT},
            {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode},
            {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &axes},
            {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, axes, shape->before + first},
            {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, axes, after + first},
            {CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, axes, dilation + first},
            {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, axes,
             shape->stride + first}));
}

static descriptor make_convolution(const graph *made, descriptor y) {
    static const struct {
        cudnnBackendDescriptorType_t type;
        cudnnBackendAttributeName_t x, w, y, window, alpha, beta;
    } passes[] = {
        [CD_PASS_FORWARD] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
        [CD_PASS_DATA] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
        [CD_PASS_WEIGHTS] = {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
    };
    const float one = 1, zero = 0;
    int64_t pass = made->task->shape.pass;
    descriptor x = make_tensor(made, CD_CONV_X), w = make_tensor(made, CD_CONV_W);
    descriptor window = make_window(made);
    return cd_descriptor_keep(
        made->plan,
        CD_DESCRIPTOR(passes[pass].type, {passes[pass].x, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &x},
                      {passes[pass].w, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &w},
                      {passes[pass].y, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &y},
                      {passes[pass].window, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &window},
                      {passes[pass].alpha, CUDNN_TYPE_FLOAT, 1, &one},
                      {passes[pass].beta, CUDNN_TYPE_FLOAT, 1, &zero}));
}

// An addition of the bias, or a ReLU.
static descriptor make_pointwise(const graph *made, bool adds, descriptor from, descriptor to) {
    cudnnPointwiseMode_t mode = adds ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD;
    cudnnNanPropagation_t nans = CUDNN_PROPAGATE_NAN;
    const cd_attribute of_function[] = {
        {CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, 1, &mode},
        {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, 1, &FLOAT},
        {CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, 1, &nans}};
    descriptor function =
        cd_descriptor_keep(made->plan, cd_descriptor_make(CUDNN_BACKEND_POINTWISE_DESCRIPTOR,
                                                          of_function, adds ? 2 : 3));
    descriptor bias = adds ? make_tensor(made, CD_CONV_BIAS) : NULL;
    const cd_attribute of_operation[] = {
        {CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &function},
        {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &from},
        {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &to},
        {CUDNN_ATTR_OPERATION_POINTWISE_BDESC, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &bias}};
    return cd_descriptor_keep(made->plan,
                              cd_descriptor_make(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
                                                 of_operation, adds ? 4 : 3));
}

cudnnBackendDescriptor_t cd_descriptor_graph(cudnnHandle_t handle, const cd_conv_task *task,
                                             cd_cudnn_plan *plan) {
    const cd_conv_shape *shape = &task->shape;
    graph made = {task, plan,
                  shape->x[0] == 1 && shape->y[0] == 1 && shape->size[0] == 1 &&
                      shape->before[0] == 0};
    descriptor y = make_tensor(&made, CD_CONV_Y);
    descriptor sums = shape->bias ? make_tensor(&made, SUMS) : y;
    descriptor biased = shape->relu ? make_tensor(&made, BIASED) : y;
    descriptor operations[3] = {make_convolution(&made, sums)};
    int count = 1;
    if (shape->bias)
        operations[count++] = make_pointwise(&made, true, sums, biased);
    if (shape->relu)
        operations[count++] = make_pointwise(&made, false, biased, y);
    return cd_descriptor_keep(
        plan, CD_DESCRIPTOR(
                  CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
                  {CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, count, operations},
                  {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle}));
}
