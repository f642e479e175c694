// batch_norm, instance_norm and group_norm.
#include "model/layers/norm.h"

#include <inttypes.h>

#include "model/layers/types.h"

typedef struct {
    cd_value mean, variance;
} moments;

// A group's sums go by way of its channels', so that the large pass sees whole channels only.
static cd_value sum(cd_graph *graph, cd_reduction reduction, cd_value x, const cd_shape *each) {
    cd_shape shape = cd_value_shape(graph, x);
    cd_shape by_channel = cd_shape_with_channels(*each, shape.extent[CD_C]);
    if (each->extent[CD_C] == shape.extent[CD_C] ||
        cd_shape_pixels(each) == cd_shape_pixels(&shape))
        return cd_reduce(graph, reduction, x, each);
    return cd_reduce(graph, CD_REDUCE_SUM, cd_reduce(graph, reduction, x, &by_channel), each);
}

static moments measure(cd_graph *graph, cd_value x, const cd_shape *each, cd_value count) {
    cd_value mean = cd_divide(graph, sum(graph, CD_REDUCE_SUM, x, each), count);
    cd_shape shape = cd_value_shape(graph, x);
    // A sum over channels alone is in fp32, where a variance from raw sums would be poor.
    if (each->form == shape.form && cd_shape_pixels(each) == cd_shape_pixels(&shape)) {
        cd_value centred = cd_subtract(graph, x, mean);
        return (moments){mean,
                         cd_divide(graph, sum(graph, CD_REDUCE_SQUARES, centred, each), count)};
    }
    cd_value square = cd_divide(graph, sum(graph, CD_REDUCE_SQUARES, x, each), count);
    cd_value variance = cd_subtract(graph, square, cd_multiply(graph, mean, mean));
    return (moments){mean, cd_binary(graph, CD_OP_MAX, variance, cd_constant(graph, 0))};
}

static cd_value normalize(cd_graph *graph, cd_value x, moments of, const cd_norm *norm) {
    cd_value deviation = cd_unary(graph, CD_OP_SQRT, cd_scale(graph, of.variance, 1, norm->eps));
    cd_value scale =
        cd_divide(graph, norm->weight ? norm->weight : cd_constant(graph, 1), deviation);
    cd_value shift = cd_subtract(graph, norm->bias ? norm->bias : cd_constant(graph, 0),
                                 cd_multiply(graph, of.mean, scale));
    return cd_add(graph, cd_multiply(graph, x, scale), shift);
}

cd_value cd_sample_norm(cd_graph *graph, cd_value x, const cd_shape *each, const cd_norm *norm) {
    cd_shape shape = cd_value_shape(graph, x);
    double count = (double)cd_shape_volume(&shape) / (double)cd_shape_volume(each);
    return normalize(graph, x, measure(graph, x, each, cd_constant(graph, count)), norm);
}

static void track(cd_graph *graph, cd_value running, cd_value seen, double momentum) {
    cd_graph_assign(graph, running,
                    cd_add(graph, cd_scale(graph, running, 1 - momentum, 0),
                           cd_scale(graph, seen, momentum, 0)));
}

cd_value cd_batch_norm(cd_graph *graph, cd_value x, const cd_norm *norm, bool learns) {
    if (!learns)
        return normalize(graph, x, (moments){norm->running_mean, norm->running_var}, norm);
    cd_shape shape = cd_value_shape(graph, x);
    cd_shape each = cd_shape_of_channels(CD_FORM_SHARED, shape.extent[CD_C]);
    cd_value count =
        cd_scale(graph, cd_scalar(graph, CD_SCALAR_SAMPLES), (double)cd_shape_pixels(&shape), 0);
    moments batch = measure(graph, x, &each, count);
    // The running variance is unbiased. An epoch may end in one lone value, which has none to give.
    cd_value freedom = cd_scale(graph, count, 1, -1);
    cd_value unbiased = cd_divide(graph, cd_multiply(graph, batch.variance, count),
                                  cd_binary(graph, CD_OP_MAX, freedom, cd_constant(graph, 1)));
    track(graph, norm->running_mean, batch.mean, norm->momentum);
    track(graph, norm->running_var, cd_select(graph, freedom, unbiased, norm->running_var),
          norm->momentum);
    return normalize(graph, x, batch, norm);
}

static cd_value add_state(cd_lowering *lowering, const char *suffix, cd_state_role role,
                          double value) {
    int64_t channels = cd_value_channels(lowering->graph, cd_lowering_input(lowering, 0).value);
    return cd_lowering_state(lowering, suffix,
                             cd_state_filled(lowering->pool, role, channels, value));
}

static cd_norm norm_of_layer(cd_lowering *lowering) {
    cd_norm norm = {.eps = cd_layer_number(lowering->layer, "eps")};
    if (cd_layer_number(lowering->layer, "affine") != 0) {
        norm.weight = add_state(lowering, "weight", CD_STATE_PARAMETER, 1);
        norm.bias = add_state(lowering, "bias", CD_STATE_PARAMETER, 0);
    }
    return norm;
}

static cd_status lower_batch_norm(cd_lowering *lowering, const cd_layer *layer) {
    cd_layer_value x = cd_lowering_input(lowering, 0);
    cd_norm norm = norm_of_layer(lowering);
    norm.momentum = cd_layer_number(layer, "momentum");
    norm.running_mean = add_state(lowering, "running_mean", CD_STATE_BUFFER, 0);
    norm.running_var = add_state(lowering, "running_var", CD_STATE_BUFFER, 1);
    cd_value y = cd_batch_norm(lowering->graph, x.value, &norm, cd_lowering_learns(lowering));
    return cd_lowering_give(lowering, y, x.flat);
}

static cd_status lower_groups(cd_lowering *lowering, int64_t groups) {
    cd_layer_value x = cd_lowering_input(lowering, 0);
    cd_norm norm = norm_of_layer(lowering);
    cd_shape each = cd_shape_of_channels(CD_FORM_BATCHED, groups);
    return cd_lowering_give(lowering, cd_sample_norm(lowering->graph, x.value, &each, &norm),
                            x.flat);
}

static cd_status lower_instance_norm(cd_lowering *lowering, const cd_layer *layer) {
    (void)layer;
    cd_value x = 0;
    CD_TRY(cd_lowering_image(lowering, &x));
    cd_shape shape = cd_value_shape(lowering->graph, x);
    if (cd_shape_pixels(&shape) == 1)
        return CD_REFUSE("needs more than one pixel to normalise, but its input is %s",
                         cd_lowering_describe(lowering, cd_lowering_input(lowering, 0)));
    return lower_groups(lowering, shape.extent[CD_C]);
}

static cd_status lower_group_norm(cd_lowering *lowering, const cd_layer *layer) {
    int64_t channels = cd_value_channels(lowering->graph, cd_lowering_input(lowering, 0).value);
    int64_t groups = (int64_t)cd_layer_number(layer, "groups");
    if (channels % groups != 0)
        return CD_REFUSE("%" PRId64 " groups do not divide its %" PRId64 " channels", groups,
                         channels);
    return lower_groups(lowering, groups);
}

#define NORM_OPTIONS                                                                               \
    {"eps", CD_OPTION_NUMBER, "added to the variance", .fallback = 1e-5, .most = 1e30}, {          \
        "affine", CD_OPTION_BOOLEAN, "whether a weight and a bias are learnt", .fallback = 1       \
    }

const cd_layer_type cd_batch_norm_layer = {
    .name = "batch_norm",
    .help = "normalises each channel over the whole batch",
    .options =
        (const cd_option[]){
            NORM_OPTIONS,
            {"momentum", CD_OPTION_NUMBER, "a batch's share in the running statistics",
             .fallback = 0.1, .most = 1},
            {0},
        },
    CD_ONE_INPUT,
    .lower = lower_batch_norm,
};

const cd_layer_type cd_instance_norm_layer = {
    "instance_norm", "normalises each channel of each sample",
    (const cd_option[]){NORM_OPTIONS, {0}}, CD_ONE_INPUT, .lower = lower_instance_norm};

const cd_layer_type cd_group_norm_layer = {
    .name = "group_norm",
    .help = "normalises groups of channels of each sample",
    .options =
        (const cd_option[]){
            NORM_OPTIONS,
            {"groups", CD_OPTION_INTEGER, "of consecutive channels", CD_REQUIRED_SIZE},
            {0},
        },
    CD_ONE_INPUT,
    .lower = lower_group_norm,
};
