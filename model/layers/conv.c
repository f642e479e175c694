// The layers with weights: conv, conv_transpose and dense.
#include "model/layers/conv.h"

#include <inttypes.h>

#include "model/layers/types.h"

cd_shape cd_weights_shape(int64_t filters, const int64_t window[CD_SPATIAL], int64_t channels) {
    return (cd_shape){CD_FORM_WEIGHT, {filters, window[0], window[1], window[2], channels}};
}

cd_status cd_conv_apply(cd_graph *graph, cd_value x, cd_value weights, cd_value bias,
                        const cd_geometry *geometry, cd_value *y) {
    cd_shape shape = {CD_FORM_BATCHED, {1, [CD_C] = cd_value_shape(graph, weights).extent[CD_N]}};
    CD_TRY(cd_geometry_slide(graph, geometry, x, &shape.extent[CD_D]));
    CD_TRY(cd_shape_check(&shape, "result"));
    *y = cd_convolve(graph, x, weights, bias, &geometry->window, &shape.extent[CD_D]);
    return CD_OK;
}

cd_status cd_conv_transpose_apply(cd_graph *graph, cd_value x, cd_value weights, cd_value bias,
                                  int64_t groups, const cd_geometry *geometry, cd_value *y) {
    cd_shape input = cd_value_shape(graph, x);
    cd_shape shape = cd_shape_with_channels(input, cd_value_channels(graph, weights) * groups);
    cd_window window = geometry->window;
    // The primitive covers what the windows reach; zeros make up any rest.
    cd_placed part = {0};
    int64_t size[CD_SPATIAL];
    bool whole = true;
    for (int axis = 0; axis < CD_SPATIAL; axis++) {
        int64_t stride = window.stride[axis];
        int64_t reach = (input.extent[CD_D + axis] - 1) * stride + cd_window_span(&window, axis);
        int64_t wanted = reach - window.pad[axis] - geometry->after[axis];
        part.shift[CD_D + axis] = cd_max(-window.pad[axis], 0);
        window.pad[axis] = cd_max(window.pad[axis], 0);
        size[axis] = reach - window.pad[axis] - cd_max(geometry->after[axis], 1 - stride);
        if (size[axis] < 1)
            return CD_REFUSE("its padding crops all %" PRId64 " of the result's %s", reach,
                             cd_spatial_names[axis]);
        shape.extent[CD_D + axis] = wanted;
        whole &= size[axis] == wanted;
    }
    CD_TRY(cd_shape_check(&shape, "result"));
    part.value = cd_convolve_transposed(graph, x, weights, groups, &window, size);
    *y = whole ? part.value : cd_paste(graph, &part, 1, &shape);
    if (bias)
        *y = cd_add(graph, *y, bias);
    return CD_OK;
}

cd_value cd_dense_apply(cd_graph *graph, cd_value x, cd_value weights, cd_value bias) {
    cd_shape shape = cd_value_shape(graph, x);
    cd_window window = {.stride = {1, 1, 1}, .dilation = {1, 1, 1}};
    memcpy(window.size, &shape.extent[CD_D], sizeof window.size);
    return cd_convolve(graph, x, weights, bias, &window, (int64_t[]){1, 1, 1});
}

typedef struct {
    cd_value weights, bias;
} parameters;

static cd_status add_parameters(cd_lowering *lowering, const cd_shape *shape, int stored_dims,
                                parameters *added) {
    CD_TRY(cd_shape_check(shape, "weights"));
    const cd_network *network = lowering->network;
    int64_t filters = (int64_t)cd_layer_number(lowering->layer, "channels");
    cd_state weights = cd_state_weights(lowering->pool, network, shape, stored_dims);
    *added = (parameters){.weights = cd_lowering_state(lowering, "weight", weights)};
    if (cd_layer_number(lowering->layer, "bias") != 0)
        added->bias = cd_lowering_state(lowering, "bias",
                                        cd_state_bias(lowering->pool, network, filters, shape));
    return CD_OK;
}

// What both kinds of convolution take from their options.
typedef struct {
    cd_value x;
    int64_t groups;
    cd_geometry geometry;
    parameters own;
} convolution;

static cd_status prepare(cd_lowering *lowering, bool transposed, convolution *conv) {
    const cd_layer *layer = lowering->layer;
    CD_TRY(cd_lowering_image(lowering, &conv->x));
    int64_t channels = cd_value_channels(lowering->graph, conv->x);
    int64_t filters = (int64_t)cd_layer_number(layer, "channels");
    conv->groups = (int64_t)cd_layer_number(layer, "groups");
    if (channels % conv->groups != 0 || filters % conv->groups != 0)
        return CD_REFUSE("%" PRId64 " groups must divide both its %" PRId64
                         " input channels and its %" PRId64 " output channels",
                         conv->groups, channels, filters);
    conv->geometry = cd_geometry_of_layer(layer, lowering->network->dims, true);
    const int64_t *window = conv->geometry.window.size;
    cd_shape shape = transposed ? cd_weights_shape(channels, window, filters / conv->groups)
                                : cd_weights_shape(filters, window, channels / conv->groups);
    return add_parameters(lowering, &shape, lowering->network->dims, &conv->own);
}

static cd_status lower_conv(cd_lowering *lowering, const cd_layer *layer) {
    (void)layer;
    convolution conv;
    CD_TRY(prepare(lowering, false, &conv));
    return cd_conv_apply(lowering->graph, conv.x, conv.own.weights, conv.own.bias, &conv.geometry,
                         &lowering->output->value);
}

static cd_status lower_conv_transpose(cd_lowering *lowering, const cd_layer *layer) {
    convolution conv;
    CD_TRY(prepare(lowering, true, &conv));
    const cd_window *window = &conv.geometry.window;
    int64_t extra[CD_SPATIAL];
    cd_layer_spatial(layer, "output_padding", lowering->network->dims, 0, extra);
    for (int axis = 0; axis < CD_SPATIAL; axis++) {
        if (extra[axis] >= cd_max(window->stride[axis], window->dilation[axis]))
            return CD_REFUSE("its output_padding of %" PRId64
                             " must be less than its stride or its dilation",
                             extra[axis]);
        conv.geometry.after[axis] -= extra[axis];
    }
    return cd_conv_transpose_apply(lowering->graph, conv.x, conv.own.weights, conv.own.bias,
                                   conv.groups, &conv.geometry, &lowering->output->value);
}

static cd_status lower_dense(cd_lowering *lowering, const cd_layer *layer) {
    cd_layer_value input = cd_lowering_input(lowering, 0);
    cd_value x = input.unflattened ? input.unflattened : input.value;
    cd_shape shape = cd_value_shape(lowering->graph, x);
    if (!input.flat && cd_shape_pixels(&shape) > 1)
        return CD_REFUSE("takes [n, c], but its input is %s; put flatten or global_avg_pool "
                         "before it",
                         cd_lowering_describe(lowering, input));
    shape = cd_weights_shape((int64_t)cd_layer_number(layer, "channels"), &shape.extent[CD_D],
                             shape.extent[CD_C]);
    parameters own;
    CD_TRY(add_parameters(lowering, &shape, 0, &own));
    return cd_lowering_give(lowering, cd_dense_apply(lowering->graph, x, own.weights, own.bias),
                            true);
}

#define WEIGHT_OPTIONS                                                                             \
    {"channels", CD_OPTION_INTEGER, "of the result", CD_REQUIRED_SIZE}, {                          \
        "bias", CD_OPTION_BOOLEAN, "whether one is learnt", .fallback = 1                          \
    }

#define CONV_OPTIONS                                                                               \
    WEIGHT_OPTIONS, {"kernel", CD_OPTION_SPATIAL, "the window's size", CD_REQUIRED_SIZE},          \
        {"stride", CD_OPTION_SPATIAL, "the step between windows", CD_SIZE_OR(1)},                  \
        {"dilation", CD_OPTION_SPATIAL, "the step within a window", CD_SIZE_OR(1)}, {              \
        "groups", CD_OPTION_INTEGER, "sets of channels that do not mix", CD_SIZE_OR(1)             \
    }

const cd_layer_type cd_conv_layer = {
    .name = "conv",
    .help = "a convolution",
    .options =
        (const cd_option[]){
            CONV_OPTIONS,
            {"padding", CD_OPTION_SPATIAL, "zeros on each side", CD_WORDS("same", "valid"),
             .most = CD_MOST_SIZE},
            {0},
        },
    CD_ONE_INPUT,
    .lower = lower_conv,
};

const cd_layer_type cd_conv_transpose_layer = {
    .name = "conv_transpose",
    .help = "a transposed convolution",
    .options =
        (const cd_option[]){
            CONV_OPTIONS,
            {"padding", CD_OPTION_SPATIAL, "cropped from each side", CD_WORDS("valid", "same"),
             .most = CD_MOST_SIZE},
            {"output_padding", CD_OPTION_SPATIAL, "added at the end", .most = CD_MOST_SIZE},
            {0},
        },
    CD_ONE_INPUT,
    .lower = lower_conv_transpose,
};

const cd_layer_type cd_dense_layer = {"dense", "a fully connected layer",
                                      (const cd_option[]){WEIGHT_OPTIONS, {0}}, CD_ONE_INPUT,
                                      .lower = lower_dense};
