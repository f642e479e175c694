// The step graph: what one step computes, as expressions over whole tensors. Layers, losses and
// optimisers say only what they compute forward. Gradients, fusion, ranks, tiles and devices are
// all derived from that. Callers check users' shapes first: a mismatch here is a bug, and aborts.
#pragma once

#include "base/kernel.h"
#include "base/pool.h"

typedef enum {
    CD_FORM_SHARED,  // [1, d, h, w, c], the same for all samples: a bias, a statistic, a constant
    CD_FORM_BATCHED, // [1, d, h, w, c] for each sample; the graph does not know how many there are
    CD_FORM_WEIGHT,  // [filter, d, h, w, channel]
} cd_form;

typedef struct {
    cd_form form;
    int64_t extent[CD_AXES];
} cd_shape;

typedef struct cd_graph cd_graph;
typedef int32_t cd_value; // a node of the graph; 0 is none

typedef enum {
    CD_STATE_PARAMETER, // trained, unless frozen
    CD_STATE_BUFFER,    // saved with the weights, but not trained: running statistics
    CD_STATE_CONSTANT,  // never saved: always initialised afresh
    CD_STATE_OPTIMIZER, // saved in checkpoints only
} cd_state_role;

// An fp32 tensor that lasts from step to step. Files hold it in PyTorch's order, [n, c, d, h, w]
// of `shape`, under the dimensions `stored`.
typedef struct cd_state cd_state;
struct cd_state {
    const char *name; // "conv1.weight"; unique, and the same in every graph of a network
    cd_state_role role;
    cd_shape shape;
    int stored_rank;
    int64_t stored[CD_AXES];
    bool frozen;
    int layer; // set by the graph

    // Fills a packed CD_F32 view with the first values, which depend on the seed and the global
    // position alone. NULL gives zeros.
    cd_status (*initialize)(const cd_state *state, uint64_t seed, const cd_view *view);
    const void *initializer; // for `initialize`
    bool pretrained;         // `initialize` gives the model's own values, not a random start
};

typedef enum { CD_SOURCE_INPUT, CD_SOURCE_TARGET, CD_SOURCES } cd_source;

// A small CD_FORM_SHARED value that each run gives back to the host.
typedef struct {
    const char *name;
    cd_value value;
} cd_result;

// ---- The graph as a whole. It lives in `pool`.

cd_graph *cd_graph_create(cd_pool *pool, cd_precision precision);

// Starts the next layer, numbered from 0: later nodes take its split and are reported under it.
// Losses and metrics are layers too. Every graph of a network starts with the same layers.
int cd_graph_begin_layer(cd_graph *graph, const char *name, const char *type);
void cd_graph_end_layer(cd_graph *graph, cd_value output);

// Later nodes belong to an earlier layer again: a parameter's update, say.
void cd_graph_resume_layer(cd_graph *graph, int layer);

typedef struct {
    const char *name, *type;
    cd_shape shape; // of its output
} cd_graph_layer;

int cd_graph_layer_count(const cd_graph *graph);
const cd_graph_layer *cd_graph_layer_at(const cd_graph *graph, int layer);
int cd_graph_state_count(const cd_graph *graph);
const cd_state *cd_graph_state_at(const cd_graph *graph, int state);
cd_value cd_graph_state_value(const cd_graph *graph, int state);
int cd_graph_result_count(const cd_graph *graph);
const cd_result *cd_graph_result_at(const cd_graph *graph, int result);

cd_shape cd_value_shape(const cd_graph *graph, cd_value value);
int64_t cd_shape_pixels(const cd_shape *shape);
int64_t cd_shape_volume(const cd_shape *shape);
bool cd_shape_equal(const cd_shape *a, const cd_shape *b);

// ---- What goes in and comes out.

cd_value cd_graph_source(cd_graph *graph, cd_source source, const cd_shape *shape);
cd_value cd_graph_state(cd_graph *graph, const cd_state *state); // copies the structure

// Replaces a state, once a step. Every read of the state sees the old value.
void cd_graph_assign(cd_graph *graph, cd_value state, cd_value value);
void cd_graph_result(cd_graph *graph, const char *name, cd_value value);
void cd_graph_predict(cd_graph *graph, cd_value value); // batched; at most one

// Adds the gradient of a one-element `loss`. Gives, for each state so far, its gradient, or 0 if it
// is not an unfrozen parameter or the loss does not depend on it. A step whose loss is not finite
// then assigns nothing. Batched values from before this call are not used after it.
const cd_value *cd_graph_gradients(cd_graph *graph, cd_value loss);

// ---- Pointwise. Operands broadcast: each extent is 1 or the result's, except that channels need
// only divide the result's, and then each serves a run of consecutive channels. Weights combine
// with weights of their shape and with single elements. Small values that derive from sums over
// samples or pixels are computed in double. Equal expressions give the same value.

cd_value cd_constant(cd_graph *graph, double constant);
cd_value cd_scalar(cd_graph *graph, cd_scalar_id scalar);
cd_value cd_channel_index(cd_graph *graph, int64_t channels); // 0, 1, 2... along the channels
cd_value cd_random(cd_graph *graph, const cd_shape *shape);   // batched, in [0, 1), new each step
cd_value cd_detach(cd_graph *graph, cd_value value);          // no gradient flows back
cd_value cd_broadcast(cd_graph *graph, cd_value value, const cd_shape *shape);

// Where arguments tie, CD_OP_MAX and CD_OP_MIN give the gradient to the first.
cd_value cd_unary(cd_graph *graph, cd_op op, cd_value a);
cd_value cd_binary(cd_graph *graph, cd_op op, cd_value a, cd_value b);
cd_value cd_select(cd_graph *graph, cd_value condition, cd_value then, cd_value otherwise);

cd_value cd_add(cd_graph *graph, cd_value a, cd_value b);
cd_value cd_subtract(cd_graph *graph, cd_value a, cd_value b);
cd_value cd_multiply(cd_graph *graph, cd_value a, cd_value b);
cd_value cd_divide(cd_graph *graph, cd_value a, cd_value b);
cd_value cd_scale(cd_graph *graph, cd_value a, double by, double plus);

// Reduces to a shape that broadcasts to the value's. From CD_FORM_BATCHED to CD_FORM_SHARED it runs
// over all samples; a batched value that depends on such a sum rules out micro-batches. The
// gradient of a maximum is shared equally among ties.
cd_value cd_reduce(cd_graph *graph, cd_reduction reduction, cd_value value, const cd_shape *shape);

// ---- Moving between positions, on batched values. `size` is the result's spatial extents.

// `weights` is [filters, window, channels / groups]; `bias` is 0 or shared, [1, 1, 1, 1, filters].
// `size` is what some padding after the input, of zero or more, gives.
cd_value cd_convolve(cd_graph *graph, cd_value x, cd_value weights, cd_value bias,
                     const cd_window *window, const int64_t size[CD_SPATIAL]);

// The transpose of the convolution from the result to `y`: `weights` is [y's channels, window,
// channels / groups]. Less than a stride of the result may lie past the last window.
cd_value cd_convolve_transposed(cd_graph *graph, cd_value y, cd_value weights, int64_t groups,
                                const cd_window *window, const int64_t size[CD_SPATIAL]);

cd_value cd_pool_max(cd_graph *graph, cd_value x, const cd_window *window,
                     const int64_t size[CD_SPATIAL]);

// An axis that is left as {0} is kept as it is.
cd_value cd_resample_space(cd_graph *graph, cd_value x, const cd_resample_axis axis[CD_SPATIAL]);

// `shuffle->channels` is filled in. Flattening is the shuffle whose block is the whole sample.
cd_value cd_shuffle_pixels(cd_graph *graph, cd_value x, const cd_shuffle *shuffle);

// A value placed with its origin at `shift`, which may be negative and is 0 for samples.
typedef struct {
    cd_value value;
    int64_t shift[CD_AXES];
} cd_placed;

// Zeros, with any number of values that do not overlap pasted in and clipped: concatenation,
// zero padding, cropping and slicing.
cd_value cd_paste(cd_graph *graph, const cd_placed *parts, int count, const cd_shape *shape);
