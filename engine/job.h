// A job with its overrides applied, its defaults filled in and its paths resolved.
#pragma once

#include "engine/io/data.h"
#include "model/step.h"
#include "partition/plan.h"

typedef enum {
    CD_RATE_CONSTANT,
    CD_RATE_STEP,
    CD_RATE_POLYNOMIAL,
    CD_RATE_COSINE,
} cd_rate_kind;

// The learning rate over the steps of a run.
typedef struct {
    cd_rate_kind kind;
    double lr;
    int64_t warmup;
    int64_t every, period; // a period of 0 is the whole run
    double gamma, power, min_lr, growth;
} cd_rate;

typedef struct {
    int64_t batch;
    int64_t epochs, steps; // one is 0
    cd_optimizer optimizer;
    cd_rate rate;
    bool shuffle;
    int64_t log_every, val_every, checkpoint_every; // 0 for the defaults
    double max_seconds;                             // 0 for none
} cd_training;

typedef struct {
    cd_data_files from;
    const char *to;
    bool argmax;
    int64_t window[CD_SPATIAL]; // all 0 if not given
    double overlap;             // of neighbouring windows, from 0 to under 1
} cd_prediction;

typedef enum { CD_DEVICE_AUTO, CD_DEVICE_CPU, CD_DEVICE_CUDA, CD_DEVICE_STRICT } cd_device_choice;

// A name from `partition`, with 0 for the factors that it leaves open.
typedef struct {
    const char *layer; // NULL for `default`
    const char *where;
    cd_split split;
} cd_pin;

typedef struct {
    const char *path;     // of the job file, or of a bare ONNX model
    const char *resolved; // the whole job as JSON, to tell later what has changed

    // From model.layers. For model.onnx it has only the losses and `init`, until the model is
    // imported for the shape of the data; so the lists of names are kept as given.
    cd_network network;
    const char *onnx, *model_output;
    int freeze_count, reinit_count;
    const char **freeze, **reinit;
    const char *weights;
    bool weights_overridden; // model.weights was given on the command line

    cd_data data;
    bool scaling_overridden; // a mean or std of `data` was given on the command line
    cd_training train;
    cd_prediction predict;

    int64_t host_bytes, device_bytes, buffer_bytes; // 0 where not given
    const char *scratch;                            // NULL for `none`
    int pin_count;
    const cd_pin *pins;

    cd_device_choice device;
    bool precision_given;
    cd_precision precision;
    uint64_t seed;
    const char *output;
} cd_job;
