// Exporting the layers of a job. No size is written in that the layers do not fix themselves.
#include "model/layers/geometry.h"
#include "model/onnx/builder.h"

// A layer being exported.
typedef struct {
    cd_onnx_builder *builder;
    const cd_layer *layer;
    const char *op;     // from its row of the table
    const char **names; // of each layer's result; element CD_NETWORK_INPUT is the input
    const char *x;      // its first input
    int rank;           // of that
    int dims;
    int64_t channels; // of that
} exporting;

static const char *state(const exporting *at, const char *suffix) {
    return cd_pool_printf(at->builder->pool, "%s.%s", at->layer->name, suffix);
}

static const char *optional_bias(const exporting *at) {
    return cd_layer_number(at->layer, "bias") != 0 ? state(at, "bias") : NULL;
}

static void set_option(const exporting *at, const char *attribute, const char *option) {
    cd_onnx_set_integer(at->builder, attribute, (int64_t)cd_layer_number(at->layer, option));
}

static void set_spatial(const exporting *at, const char *name, const int64_t values[CD_SPATIAL]) {
    cd_onnx_set_integers(at->builder, name, &values[CD_SPATIAL - at->dims], at->dims);
}

static void set_geometry(const exporting *at, bool dilated) {
    cd_geometry geometry = cd_geometry_of_layer(at->layer, at->dims, dilated);
    int64_t pads[2 * CD_SPATIAL];
    for (int i = 0; i < at->dims; i++) {
        pads[i] = geometry.window.pad[CD_SPATIAL - at->dims + i];
        pads[at->dims + i] = geometry.after[CD_SPATIAL - at->dims + i];
    }
    set_spatial(at, "kernel_shape", geometry.window.size);
    set_spatial(at, "strides", geometry.window.stride);
    cd_onnx_set_integers(at->builder, "pads", pads, 2 * at->dims);
    if (dilated)
        set_spatial(at, "dilations", geometry.window.dilation);
}

// [n, c] or [c], with spatial axes of 1 after it.
static const char *add_spatial_axes(const exporting *at, const char *x, int count) {
    static const int64_t last[] = {-3, -2, -1};
    if (count == 0)
        return x;
    return CD_EMIT(at->builder, "Unsqueeze", x,
                   cd_onnx_emit_integers(at->builder, &last[CD_SPATIAL - count], count));
}

static const char *axes_of(const exporting *at, const char *x, int first, int end) {
    const char *shape = CD_EMIT(at->builder, "Shape", x);
    cd_onnx_set_integer(at->builder, "start", first);
    cd_onnx_set_integer(at->builder, "end", end);
    return shape;
}

static const char *join(const exporting *at, const char *const *parts, int axis) {
    const char *joined = cd_onnx_emit(at->builder, "Concat", parts);
    cd_onnx_set_integer(at->builder, "axis", axis);
    return joined;
}

static const char *like(const exporting *at) {
    const cd_option_value *option = cd_layer_option(at->layer, "like");
    return option->given ? at->names[option->layer] : NULL;
}

static const char *plain(const exporting *at) {
    return CD_EMIT(at->builder, at->op, at->x);
}

static const char *conv(const exporting *at) {
    const char *y = CD_EMIT(at->builder, at->op, at->x, state(at, "weight"), optional_bias(at));
    set_geometry(at, true);
    set_option(at, "group", "groups");
    return y;
}

static const char *conv_transpose(const exporting *at) {
    const char *y = conv(at);
    int64_t extra[CD_SPATIAL];
    cd_layer_spatial(at->layer, "output_padding", at->dims, 0, extra);
    set_spatial(at, "output_padding", extra);
    return y;
}

static const char *dense(const exporting *at) {
    const char *x = at->rank == 2 ? at->x : CD_EMIT(at->builder, "Flatten", at->x);
    const char *y = CD_EMIT(at->builder, at->op, x, state(at, "weight"), optional_bias(at));
    cd_onnx_set_integer(at->builder, "transB", 1);
    return y;
}

static const char *pool(const exporting *at) {
    const char *y = plain(at);
    bool maximum = strcmp(at->op, "MaxPool") == 0;
    set_geometry(at, maximum);
    set_option(at, "ceil_mode", "ceil");
    if (!maximum)
        set_option(at, "count_include_pad", "count_padding");
    return y;
}

static const char *global_pool(const exporting *at) {
    return CD_EMIT(at->builder, "Flatten", plain(at));
}

static const char *normalize(const exporting *at, const char *x, int64_t channels, bool affine,
                             bool running) {
    const char *inputs[6] = {x};
    for (int i = 0; i < 2; i++) {
        inputs[1 + i] =
            affine ? state(at, i ? "bias" : "weight")
                   : cd_onnx_emit_floats(at->builder, &(cd_dims){1, {channels}}, &(double){!i}, 1);
        inputs[3 + i] = running ? state(at, i ? "running_var" : "running_mean") : NULL;
    }
    const char *y = cd_onnx_emit(at->builder, at->op, inputs);
    cd_onnx_set_float(at->builder, "epsilon", cd_layer_number(at->layer, "eps"));
    if (running)
        cd_onnx_set_float(at->builder, "momentum", 1 - cd_layer_number(at->layer, "momentum"));
    return y;
}

static const char *channel_norm(const exporting *at) {
    return normalize(at, at->x, at->channels, cd_layer_number(at->layer, "affine") != 0,
                     strcmp(at->op, "BatchNormalization") == 0);
}

// As PyTorch writes it: the operator of that name changed its meaning between operator sets.
static const char *group_norm(const exporting *at) {
    cd_onnx_builder *builder = at->builder;
    int64_t groups = (int64_t)cd_layer_number(at->layer, "groups");
    const char *y = CD_EMIT(builder, "Reshape", at->x,
                            cd_onnx_emit_integers(builder, (int64_t[]){0, groups, -1}, 3));
    y = normalize(at, y, groups, false, false);
    y = CD_EMIT(builder, "Reshape", y, CD_EMIT(builder, "Shape", at->x));
    if (cd_layer_number(at->layer, "affine") == 0)
        return y;
    y = CD_EMIT(builder, "Mul", y, add_spatial_axes(at, state(at, "weight"), at->rank - 2));
    return CD_EMIT(builder, "Add", y, add_spatial_axes(at, state(at, "bias"), at->rank - 2));
}

static const char *prelu(const exporting *at) {
    return CD_EMIT(at->builder, at->op, at->x,
                   add_spatial_axes(at, state(at, "weight"), at->rank - 2));
}

static const char *with_alpha(const exporting *at) {
    const char *y = plain(at);
    cd_onnx_set_float(at->builder, "alpha", at->layer->options[0].numbers[0]);
    return y;
}

static const char *hard_sigmoid(const exporting *at) {
    const char *y = plain(at);
    cd_onnx_set_float(at->builder, "alpha", 1.0 / 6);
    return y;
}

static const char *silu(const exporting *at) {
    return CD_EMIT(at->builder, "Mul", at->x, plain(at));
}

static const char *softmax(const exporting *at) {
    const char *y = plain(at);
    cd_onnx_set_integer(at->builder, "axis", 1);
    return y;
}

static const char *dropout(const exporting *at) {
    return CD_EMIT(at->builder, at->op, at->x,
                   cd_onnx_emit_float(at->builder, cd_layer_number(at->layer, "p")));
}

static const char *elementwise(const exporting *at) {
    const cd_lowering *lowering = at->builder->lowering;
    bool flat = lowering->tensors[at->layer - lowering->network->layers].flat;
    const char *y = NULL;
    for (int i = 0; i < at->layer->input_count; i++) {
        int source = at->layer->inputs[i];
        bool widens = lowering->tensors[source].flat && !flat;
        const char *x = add_spatial_axes(at, at->names[source], widens ? at->dims : 0);
        y = y ? CD_EMIT(at->builder, at->op, y, x) : x;
    }
    return y;
}

static const char *concat(const exporting *at) {
    const char **parts = CD_NEW(at->builder->pool, const char *, at->layer->input_count + 1);
    for (int i = 0; i < at->layer->input_count; i++)
        parts[i] = at->names[at->layer->inputs[i]];
    return join(at, parts, 1);
}

static const char *upsample(const exporting *at) {
    cd_onnx_builder *builder = at->builder;
    double factors[CD_AXES] = {1, 1};
    memcpy(&factors[2], cd_layer_option(at->layer, "scale")->numbers,
           (size_t)at->dims * sizeof *factors);
    const char *y = NULL;
    if (like(at)) {
        const char *parts[] = {axes_of(at, at->x, 0, 2), axes_of(at, like(at), 2, at->rank), NULL};
        y = CD_EMIT(builder, at->op, at->x, "", "", join(at, parts, 0));
    } else {
        y = CD_EMIT(builder, at->op, at->x, "",
                    cd_onnx_emit_floats(builder, &(cd_dims){1, {at->rank}}, factors, at->rank));
    }
    bool linear = cd_layer_word_is(at->layer, "mode", "linear");
    cd_onnx_set_word(builder, "mode", linear ? "linear" : "nearest");
    cd_onnx_set_word(builder, "nearest_mode", "floor");
    cd_onnx_set_word(builder, "coordinate_transformation_mode",
                     cd_layer_number(at->layer, "align_corners") != 0 ? "align_corners"
                     : linear                                         ? "half_pixel"
                                                                      : "asymmetric");
    return y;
}

// Reshape, Transpose, Reshape: between [n, c, blocks..., sizes...] and [n, c, size, block, ...].
static const char *shuffle_by_parts(const exporting *at, bool to_space, const int64_t *block) {
    cd_onnx_builder *builder = at->builder;
    int64_t channels = at->channels, order[CD_RANK] = {0, 1};
    const char *deep[CD_RANK + 1] = {0}, *shallow[CD_RANK + 1] = {0}, *sizes[CD_AXES] = {0};
    for (int i = 0; i < at->dims; i++) {
        const char *size = axes_of(at, at->x, 2 + i, 3 + i);
        const char *factor = cd_onnx_emit_integers(builder, &block[i], 1);
        sizes[1 + i] = CD_EMIT(builder, to_space ? "Mul" : "Div", size, factor);
        int deep_axis[] = {2 + at->dims + i, 2 + i};
        for (int k = 0; k < 2; k++) {
            int shallow_axis = 2 + 2 * i + k;
            deep[deep_axis[k] - 1] = shallow[shallow_axis - 1] = k          ? factor
                                                                 : to_space ? size
                                                                            : sizes[1 + i];
            order[to_space ? shallow_axis : deep_axis[k]] = to_space ? deep_axis[k] : shallow_axis;
        }
        channels = to_space ? channels / block[i] : channels * block[i];
    }
    deep[0] = shallow[0] =
        cd_onnx_emit_integers(builder, (int64_t[]){0, cd_min(channels, at->channels)}, 2);
    sizes[0] = cd_onnx_emit_integers(builder, (int64_t[]){0, channels}, 2);
    const char *y = CD_EMIT(builder, "Reshape", at->x, join(at, to_space ? deep : shallow, 0));
    y = CD_EMIT(builder, "Transpose", y);
    cd_onnx_set_integers(builder, "perm", order, 2 + 2 * at->dims);
    return CD_EMIT(builder, "Reshape", y, join(at, sizes, 0));
}

static const char *shuffle(const exporting *at) {
    int64_t block[CD_SPATIAL];
    cd_layer_spatial(at->layer, "scale", at->dims, 1, block);
    bool to_space = at->op != NULL;
    if (!to_space || at->dims != 2 || block[1] != block[2])
        return shuffle_by_parts(at, to_space, &block[CD_SPATIAL - at->dims]);
    const char *y = plain(at);
    cd_onnx_set_integer(at->builder, "blocksize", block[2]);
    cd_onnx_set_word(at->builder, "mode", "CRD");
    return y;
}

static const char *pad(const exporting *at) {
    static const char *const modes[] = {"constant", "reflect", "edge", "wrap"};
    cd_onnx_builder *builder = at->builder;
    const char *none = cd_onnx_emit_integers(builder, (int64_t[]){0, 0}, 2);
    const char *parts[] = {none, NULL, none, NULL, NULL};
    if (like(at)) {
        const char *total = CD_EMIT(builder, "Sub", axes_of(at, like(at), 2, at->rank),
                                    axes_of(at, at->x, 2, at->rank));
        parts[1] = CD_EMIT(builder, "Div", total, cd_onnx_emit_integers(builder, &(int64_t){2}, 1));
        parts[3] = CD_EMIT(builder, "Sub", total, parts[1]);
    }
    for (int side = 0; side < 2 && !like(at); side++) {
        int64_t amounts[CD_SPATIAL];
        cd_layer_spatial(at->layer, side ? "after" : "before", at->dims, 0, amounts);
        parts[1 + 2 * side] =
            cd_onnx_emit_integers(builder, &amounts[CD_SPATIAL - at->dims], at->dims);
    }
    const char *y = CD_EMIT(builder, at->op, at->x, join(at, parts, 0));
    cd_onnx_set_word(builder, "mode", modes[cd_layer_option(at->layer, "mode")->word]);
    if (cd_layer_word_is(at->layer, "mode", "circular"))
        builder->opset = 19;
    return y;
}

// A pointwise layer needs a row only where ONNX has a better operator than its expression gives.
static const struct {
    const char *type, *op;
    const char *(*emit)(const exporting *at);
} exporters[] = {
    {"conv", "Conv", conv},
    {"conv_transpose", "ConvTranspose", conv_transpose},
    {"dense", "Gemm", dense},
    {"max_pool", "MaxPool", pool},
    {"avg_pool", "AveragePool", pool},
    {"global_avg_pool", "GlobalAveragePool", global_pool},
    {"global_max_pool", "GlobalMaxPool", global_pool},
    {"batch_norm", "BatchNormalization", channel_norm},
    {"instance_norm", "InstanceNormalization", channel_norm},
    {"group_norm", "InstanceNormalization", group_norm},
    {"leaky_relu", "LeakyRelu", with_alpha},
    {"prelu", "PRelu", prelu},
    {"elu", "Elu", with_alpha},
    {"silu", "Sigmoid", silu},
    {"sigmoid", "Sigmoid", plain},
    {"softplus", "Softplus", plain},
    {"hard_sigmoid", "HardSigmoid", hard_sigmoid},
    {"hard_swish", "HardSwish", plain},
    {"softmax", "Softmax", softmax},
    {"dropout", "Dropout", dropout},
    {"add", "Add", elementwise},
    {"mul", "Mul", elementwise},
    {"concat", "Concat", concat},
    {"flatten", "Flatten", plain},
    {"upsample", "Resize", upsample},
    {"pixel_shuffle", "DepthToSpace", shuffle},
    {"pixel_unshuffle", NULL, shuffle},
    {"pad", "Pad", pad},
};

static cd_status emit_layer(cd_onnx_builder *builder, int index, const char **names) {
    const cd_lowering *lowering = builder->lowering;
    const cd_layer *layer = &lowering->network->layers[index];
    int source = layer->inputs[0], dims = lowering->network->dims;
    cd_layer_value x = lowering->tensors[source];
    exporting at = {builder,       layer,
                    NULL,          names,
                    names[source], x.flat ? 2 : 2 + dims,
                    dims,          cd_value_channels(lowering->graph, x.value)};
    builder->scope = layer->name;
    for (int i = 0; i < CD_COUNT(exporters); i++)
        if (strcmp(exporters[i].type, layer->type->name) == 0) {
            at.op = exporters[i].op;
            names[index] = exporters[i].emit(&at);
            return CD_OK;
        }
    if (!layer->type->pointwise)
        return CD_REFUSE("layer '%s' (%s) has no form in ONNX", layer->name, layer->type->name);
    names[index] = cd_onnx_emit_pointwise(builder, layer, at.x);
    return CD_OK;
}

// Element CD_NETWORK_INPUT is the input.
static const bool *needed_layers(cd_pool *pool, const cd_network *network) {
    bool *needed = CD_NEW(pool, bool, network->layer_count + 1) + 1;
    needed[network->output] = true;
    for (int i = network->output; i >= 0; i--) {
        const cd_layer *layer = &network->layers[i];
        for (int k = 0; needed[i] && k < layer->input_count; k++)
            needed[layer->inputs[k]] = true;
        for (int k = 0; needed[i] && layer->type->options[k].name; k++)
            if (layer->type->options[k].kind == CD_OPTION_LAYER && layer->options[k].given)
                needed[layer->options[k].layer] = true;
    }
    return needed;
}

cd_status cd_onnx_emit_layers(cd_onnx_builder *builder, const char *input, const char **output) {
    const cd_network *network = builder->options->network;
    const cd_graph *graph = builder->lowering->graph;
    const bool *needed = needed_layers(builder->pool, network);
    const char **names = CD_NEW(builder->pool, const char *, network->layer_count + 1) + 1;
    names[CD_NETWORK_INPUT] = input;
    for (int i = 0; i < network->layer_count; i++)
        if (needed[i])
            CD_TRY(emit_layer(builder, i, names));
    for (int i = 0; i < cd_graph_state_count(graph); i++)
        if (needed[cd_graph_state_at(graph, i)->layer])
            cd_onnx_add_state(builder, cd_graph_state_at(graph, i));
    *output = names[network->output];
    return CD_OK;
}
