// What a layer sees while it adds its forward expression to a step graph.
#pragma once

#include "model/state.h"
#include "model/step.h"

// Limits on any tensor of a network, for one sample. They keep all index arithmetic in 64 bits.
#define CD_MOST_EXTENT (INT64_C(1) << 31)
#define CD_MOST_VOLUME (INT64_C(1) << 44)

typedef struct {
    cd_value value;
    bool flat;            // [n, c] to users
    cd_value unflattened; // 0, or the tensor that `value` flattens, which costs nothing to read
} cd_layer_value;

struct cd_lowering {
    cd_pool *pool;
    cd_graph *graph;
    const cd_network *network;
    const cd_step_options *options;
    bool training;

    const cd_layer *layer;   // being lowered
    cd_layer_value *output;  // its result
    cd_layer_value *tensors; // of each layer so far; element CD_NETWORK_INPUT is the input
    void *imported;          // what the layers of an ONNX model share

    // For losses and metrics: see model/losses/objective.h.
    cd_target target;
    cd_value target_value;
    int ratio_count;
    struct cd_ratio *ratios;
};

// Refuses a layer. The message goes on from the layer's name, which cd_step_build puts before it.
#define CD_REFUSE(...) CD_FAIL(CD_BAD_INPUT, __VA_ARGS__)

// Input number `index` of the current layer.
cd_layer_value cd_lowering_input(const cd_lowering *lowering, int index);

// The first input, which must be [n, c, spatial...].
cd_status cd_lowering_image(const cd_lowering *lowering, cd_value *x);

// Sets the current layer's result. Always CD_OK, so that `lower` can end with it.
cd_status cd_lowering_give(cd_lowering *lowering, cd_value value, bool flat);
cd_status cd_lowering_give_flattened(cd_lowering *lowering, cd_value value);

// Adds a state of the current layer, named LAYER.suffix.
cd_value cd_lowering_state(cd_lowering *lowering, const char *suffix, cd_state state);

// Whether the current layer learns from this step: it is a training step, and it is not frozen.
bool cd_lowering_learns(const cd_lowering *lowering);

// The `lower` of layers that have a `pointwise`.
cd_status cd_lower_pointwise(cd_lowering *lowering, const cd_layer *layer);

// "[n, 3, 32, 32]", as PyTorch would print it.
const char *cd_lowering_describe(const cd_lowering *lowering, cd_layer_value tensor);

// Refuses a shape that is empty or past the limits. `what` names it: "result", "weights".
cd_status cd_shape_check(const cd_shape *shape, const char *what);

// [1, 1, 1, 1, channels].
cd_shape cd_shape_of_channels(cd_form form, int64_t channels);
cd_shape cd_shape_with_channels(cd_shape shape, int64_t channels);
int64_t cd_value_channels(const cd_graph *graph, cd_value value);

extern const char *const cd_spatial_names[CD_SPATIAL];
