// The operators with weights: convolutions, matrix products and normalisations.
#include <inttypes.h>

#include "model/layers/conv.h"
#include "model/layers/norm.h"
#include "model/onnx/window.h"

static cd_status add_weights(cd_onnx_context *context, const cd_onnx_value *constant,
                             const cd_shape *shape, cd_value *weights) {
    CD_TRY(cd_shape_check(shape, "weights"));
    cd_state fresh = cd_state_weights(context->pool, context->lowering->network, shape, 0);
    return cd_onnx_state(context, 1, constant, fresh, weights);
}

static cd_status add_bias(cd_onnx_context *context, int64_t filters, const cd_shape *weights,
                          cd_value *bias) {
    cd_state fresh = cd_state_bias(context->pool, context->lowering->network, filters, weights);
    return cd_onnx_channel_state(context, 2, fresh, bias);
}

static cd_status refuse_weights(const cd_onnx_context *context) {
    return CD_REFUSE("its weights %s do not fit its input %s",
                     cd_dims_describe(context->pool, &cd_onnx_input(context, 1)->dims),
                     cd_dims_describe(context->pool, &cd_onnx_input(context, 0)->dims));
}

static cd_status lower_conv(cd_onnx_context *context) {
    bool transposed = cd_onnx_node_is(context->node, "ConvTranspose");
    const cd_onnx_value *stored = cd_onnx_input(context, 1);
    cd_value x = 0, y = 0, weights = 0, bias = 0;
    cd_shape shape;
    CD_TRY(cd_onnx_image(context, &x));
    if (stored->dims.rank != cd_onnx_input(context, 0)->dims.rank)
        return refuse_weights(context);
    CD_TRY(cd_onnx_shape(context, &stored->dims, 1, &shape));
    shape.form = CD_FORM_WEIGHT;
    shape.extent[CD_N] = stored->dims.at[0];
    CD_TRY(add_weights(context, stored, &shape, &weights));

    int64_t groups = cd_onnx_integer(context, "group", 1), deep = shape.extent[CD_N];
    if (groups < 1 || deep % groups != 0 ||
        cd_value_channels(context->graph, x) != (transposed ? deep : shape.extent[CD_C] * groups))
        return refuse_weights(context);
    CD_TRY(add_bias(context, transposed ? shape.extent[CD_C] * groups : deep, &shape, &bias));
    cd_geometry geometry;
    CD_TRY(cd_onnx_geometry(context, &shape.extent[CD_D], transposed, &geometry));
    CD_TRY(transposed
               ? cd_conv_transpose_apply(context->graph, x, weights, bias, groups, &geometry, &y)
               : cd_conv_apply(context->graph, x, weights, bias, &geometry, &y));
    return cd_onnx_give_image(context, y);
}

// Takes axis `from` out, and puts it back in so that it is axis `to`.
static cd_status move_axis(cd_onnx_context *context, int from, int to, cd_onnx_value *x) {
    int order[CD_RANK] = {0};
    for (int axis = 0, next = 0; axis < x->dims.rank; axis++) {
        next += axis != to && next == from;
        order[axis] = axis == to ? from : next++;
    }
    cd_onnx_value before = *x;
    return cd_onnx_transpose(context, &before, order, x);
}

// x [..., k] times the transpose of a constant [filters, k]. One row a sample is a dense layer over
// the value as it lies; more are a 1 x 1 convolution, with the last axis as the channels.
static cd_status multiply(cd_onnx_context *context, cd_onnx_value x, const cd_onnx_value *matrix,
                          bool biased, cd_onnx_value *y) {
    int last = x.dims.rank - 1, lead = last > 0 && cd_onnx_lead(context, &x.dims);
    if (last < 0 || matrix->dims.rank != 2 || matrix->dims.at[1] != x.dims.at[last])
        return refuse_weights(context);
    if (context->batched && last == 0)
        return cd_onnx_refuse_batch();
    cd_shape shape = cd_value_shape(context->graph, x.value);
    bool dense = cd_shape_volume(&shape) == x.dims.at[last] && cd_onnx_in_order(&x);
    cd_value input = x.value, weights = 0, bias = 0;
    CD_TRY(move_axis(context, last, lead, &x));
    if (!dense) {
        CD_TRY(cd_onnx_place(context, &x, lead, &input));
        shape = cd_shape_of_channels(CD_FORM_BATCHED, matrix->dims.at[1]);
    }
    shape = cd_weights_shape(matrix->dims.at[0], &shape.extent[CD_D], shape.extent[CD_C]);
    CD_TRY(add_weights(context, matrix, &shape, &weights));
    if (biased)
        CD_TRY(add_bias(context, matrix->dims.at[0], &shape, &bias));
    cd_geometry point = {.window = {{1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {0}}};
    cd_value product = dense ? cd_dense_apply(context->graph, input, weights, bias) : 0;
    if (!dense)
        CD_TRY(cd_conv_apply(context->graph, input, weights, bias, &point, &product));
    x.dims.at[lead] = matrix->dims.at[0];
    *y = cd_onnx_tensor(product, &x.dims);
    return move_axis(context, lead, last, y);
}

static cd_status read_matrix(cd_onnx_context *context, int input, bool transposed,
                             cd_onnx_value *matrix) {
    *matrix = *cd_onnx_input(context, input);
    if (matrix->dims.rank != 2)
        return CD_REFUSE("its input '%s' must be a matrix, but is %s",
                         context->node->proto->input[input],
                         cd_dims_describe(context->pool, &matrix->dims));
    return transposed ? move_axis(context, 1, 0, matrix) : CD_OK;
}

static cd_status lower_matmul(cd_onnx_context *context) {
    cd_onnx_value matrix, y;
    CD_TRY(read_matrix(context, 1, true, &matrix));
    CD_TRY(multiply(context, *cd_onnx_input(context, 0), &matrix, false, &y));
    y.expects = CD_EXPECTS_BIAS;
    return cd_onnx_give(context, 0, &y);
}

static cd_value add_scaled(const cd_onnx_context *context, cd_value product, cd_value bias) {
    double beta = cd_onnx_float(context, "beta", 1);
    return cd_add(context->graph, product, cd_scale(context->graph, bias, beta, 0));
}

static cd_status lower_gemm(cd_onnx_context *context) {
    cd_onnx_value x, matrix, y = {0};
    CD_TRY(read_matrix(context, 0, cd_onnx_integer(context, "transA", 0) != 0, &x));
    CD_TRY(read_matrix(context, 1, cd_onnx_integer(context, "transB", 0) == 0, &matrix));
    const cd_onnx_value *bias = cd_onnx_input(context, 2);
    double alpha = cd_onnx_float(context, "alpha", 1);
    bool plain = bias && alpha == 1 && cd_onnx_float(context, "beta", 1) == 1 &&
                 bias->dims.rank == 1 && bias->dims.at[0] == matrix.dims.at[0];
    CD_TRY(multiply(context, x, &matrix, plain, &y));
    y.value = cd_scale(context->graph, y.value, alpha, 0);
    if (bias && !plain)
        CD_TRY(cd_onnx_combine(context, add_scaled, &y, &(cd_onnx_operand){bias, 2, true, 0}, &y));
    return cd_onnx_give(context, 0, &y);
}

cd_state_role cd_onnx_affine_role(const cd_onnx_context *context, int input, bool stand_in) {
    const cd_onnx_value *constant = cd_onnx_input(context, input);
    if (constant && constant->trainable && context->model->from_pytorch)
        stand_in = cd_onnx_module_length(context->model->slots[constant->slot].name) < 0;
    return stand_in ? CD_STATE_CONSTANT : CD_STATE_PARAMETER;
}

static cd_status read_norm(cd_onnx_context *context, int64_t channels, bool stand_in,
                           cd_norm *norm) {
    *norm = (cd_norm){.eps = cd_onnx_float(context, "epsilon", 1e-5)};
    cd_value *slots[] = {&norm->weight, &norm->bias};
    for (int i = 0; i < 2; i++) {
        cd_state_role role = cd_onnx_affine_role(context, 1 + i, stand_in);
        cd_state fresh = cd_state_filled(context->pool, role, channels, i == 0);
        CD_TRY(cd_onnx_channel_state(context, 1 + i, fresh, slots[i]));
    }
    return CD_OK;
}

static cd_status check_channels(const cd_onnx_context *context, const cd_dims *dims) {
    if (dims->rank < 2 || !cd_onnx_lead(context, dims))
        return CD_REFUSE("it needs [n, c, ...], but its input is %s",
                         cd_dims_describe(context->pool, dims));
    return CD_OK;
}

static cd_status lower_batch_norm(cd_onnx_context *context) {
    const cd_onnx_value *input = cd_onnx_input(context, 0);
    cd_value x = 0;
    cd_norm norm;
    CD_TRY(check_channels(context, &input->dims));
    CD_TRY(cd_onnx_place(context, input, 1, &x));
    int64_t channels = input->dims.at[1];
    CD_TRY(read_norm(context, channels, false, &norm));
    norm.momentum = 1 - cd_onnx_float(context, "momentum", 0.9);
    cd_value *slots[] = {&norm.running_mean, &norm.running_var};
    bool learns = cd_lowering_learns(context->lowering);
    for (int i = 0; i < 2; i++) {
        cd_state fresh = cd_state_filled(context->pool, CD_STATE_BUFFER, channels, i);
        CD_TRY(cd_onnx_channel_state(context, 3 + i, fresh, slots[i]));
        learns &= cd_onnx_input(context, 3 + i)->trainable;
    }
    return cd_onnx_give_tensor(context, cd_batch_norm(context->graph, x, &norm, learns),
                               &input->dims);
}

// Where a Reshape has only grouped the channels, the norm works on the value as it lies.
static cd_status lower_instance_norm(cd_onnx_context *context) {
    cd_onnx_value y = *cd_onnx_input(context, 0);
    CD_TRY(check_channels(context, &y.dims));
    int64_t groups = y.dims.at[1];
    if (!cd_onnx_in_order(&y) || cd_value_channels(context->graph, y.value) % groups != 0) {
        cd_value placed = 0;
        CD_TRY(cd_onnx_place(context, &y, 1, &placed));
        y = cd_onnx_tensor(placed, &y.dims);
    }
    int producer = context->model->slots[context->node->inputs[0]].producer;
    bool grouped = y.dims.rank == 3 && producer != CD_NO_NODE &&
                   cd_onnx_node_is(&context->model->nodes[producer], "Reshape");
    cd_norm norm;
    CD_TRY(read_norm(context, groups, grouped, &norm));
    cd_shape each = cd_shape_of_channels(CD_FORM_BATCHED, groups);
    y.value = cd_sample_norm(context->graph, y.value, &each, &norm);
    y.expects = grouped ? CD_EXPECTS_WEIGHT : CD_EXPECTS_NOTHING;
    return cd_onnx_give(context, 0, &y);
}

static cd_status lower_group_norm(cd_onnx_context *context) {
    const cd_onnx_value *input = cd_onnx_input(context, 0);
    cd_value x = 0;
    cd_norm norm;
    CD_TRY(check_channels(context, &input->dims));
    CD_TRY(cd_onnx_place(context, input, 1, &x));
    int64_t groups = cd_onnx_integer(context, "num_groups", 0), channels = input->dims.at[1];
    if (groups < 1 || channels % groups != 0)
        return CD_REFUSE("%" PRId64 " groups do not divide its %" PRId64 " channels", groups,
                         channels);
    CD_TRY(read_norm(context, context->model->opset < 21 ? groups : channels, false, &norm));
    cd_shape each = cd_shape_of_channels(CD_FORM_BATCHED, groups);
    return cd_onnx_give_tensor(context, cd_sample_norm(context->graph, x, &each, &norm),
                               &input->dims);
}

#define CONV " kernel_shape:I strides:I dilations:I pads:I auto_pad:s group:i"

const cd_onnx_operator cd_onnx_weight_operators[] = {
    {"Conv", lower_conv, 2, 3, 1, .attributes = CONV},
    {"ConvTranspose", lower_conv, 2, 3, 1, .attributes = CONV " output_padding:I output_shape:I"},
    {"Gemm", lower_gemm, 2, 3, 1, .attributes = " alpha:f beta:f transA:i transB:i broadcast:i"},
    {"MatMul", lower_matmul, 2, 2, .tensor_inputs = 1},
    {"BatchNormalization", lower_batch_norm, 5, 5, 1,
     .attributes = " epsilon:f momentum:f training_mode:i is_test:i spatial:i"},
    {"InstanceNormalization", lower_instance_norm, 3, 3, 1, .attributes = " epsilon:f"},
    {"GroupNormalization", lower_group_norm, 3, 3, 1,
     .attributes = " epsilon:f num_groups:i stash_type:i"},
    {0},
};
