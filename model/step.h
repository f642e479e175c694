// From a network and the shapes of its data to the graph of one step.
#pragma once

#include "model/network.h"

typedef enum { CD_PURPOSE_TRAIN, CD_PURPOSE_EVAL, CD_PURPOSE_PREDICT } cd_purpose;

typedef enum { CD_OPTIMIZER_SGD, CD_OPTIMIZER_ADAM, CD_OPTIMIZER_ADAMW } cd_optimizer_kind;

typedef struct {
    cd_optimizer_kind kind;
    double momentum, betas[2], eps, weight_decay;
    double clip_norm; // 0 for none
    bool nesterov;
} cd_optimizer;

// What the losses want as their target, for one sample.
typedef struct {
    int64_t classes;         // 0 for values; otherwise each element is an index below this, or -1
    int64_t extent[CD_AXES]; // for classes, channels count the softmaxes
    bool ignores;            // a stored label of `ignored` becomes -1
    double ignored;
    bool probabilities; // values, each from 0 to 1
} cd_target;

typedef struct {
    cd_purpose purpose;
    cd_precision precision;
    int64_t input[CD_AXES]; // one sample: [1, d, h, w, c]
    cd_optimizer optimizer;
    bool argmax;      // predict class numbers
    double psnr_peak; // in the network's units
} cd_step_options;

// Results: "loss" in training and evaluation; in evaluation also "accuracy", "dice" (one for each
// class) and "psnr", where they apply.
typedef struct {
    cd_graph *graph;
    int64_t output[CD_AXES];     // one sample of the network's output, before any argmax
    bool flat;                   // the output is [n, c]
    cd_target target;            // with `argmax`, the class numbers that are predicted
    const cd_lowering *lowering; // how it was made, for the rest of this folder
} cd_step;

// The graph's first layers are the network's, in order. A network of no layers, whose output and
// losses take CD_NETWORK_INPUT, scores predictions that were made before.
// CD_BAD_INPUT, naming the layer, where a shape does not fit.
cd_status cd_step_build(cd_pool *pool, const cd_network *network, const cd_step_options *options,
                        cd_step *step);
