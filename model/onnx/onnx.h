// ONNX models in and out. All calls are local.
#pragma once

#include <stdio.h>

#include "model/step.h"

typedef struct cd_onnx cd_onnx;

typedef struct {
    int dims;
    int64_t channels;         // of the input, or 0 if the file does not say
    int64_t size[CD_SPATIAL]; // that it was exported for, or 0 where an axis is free
    int64_t resident_bytes;   // that the open model holds: its structure, and no large tensor
    uint64_t fingerprint;     // of its structure and of probed weights
    const char *caution;      // NULL, or a line to show before training
} cd_onnx_facts;

// Reads the structure. Weights stay in the files, which are kept open, until a state's
// `initialize` asks for a piece. CD_BAD_INPUT for anything but a whole, consistent model.
cd_status cd_onnx_open(const char *path, cd_onnx **model);
void cd_onnx_close(cd_onnx *model); // after the last use of its networks and their graphs
const cd_onnx_facts *cd_onnx_describe(const cd_onnx *model);

// Gives `network`, which comes with its losses and `init`, a layer for each node that `output`
// needs: an output of the model, a layer, or NULL for the first output. The network serves every
// input size and purpose, since cd_step_build evaluates the shape arithmetic afresh. Its states
// are `pretrained`, but for layers that are then marked `reinit`.
cd_status cd_onnx_import(cd_pool *pool, const cd_onnx *model, const char *output,
                         cd_network *network);

// NULL, or a line that names the weights of a PyTorch module that the step takes as constants.
const char *cd_onnx_untrained(cd_pool *pool, const cd_step *step);

// Where 0 values are given, a mean is 0 and a deviation 1.
typedef struct {
    bool by_sample; // measured on each channel of each sample; not for targets
    int count;      // 0, 1, or one for each channel
    const double *values;
} cd_onnx_scaling;

typedef struct {
    const cd_network *network; // from a job or from cd_onnx_import
    int64_t input[CD_AXES];    // one sample, of any size that the network takes
    cd_onnx_scaling mean, std, target_mean, target_std;

    // Gives elements [first, first + count) of a parameter or buffer, in PyTorch's order.
    cd_status (*read)(void *context, const cd_state *state, int64_t first, int64_t count,
                      float *values);
    void *context;

    FILE *file;
    // NULL, or the file beside it that takes the weights, and its name. Without one, a model of
    // more than CD_ONNX_MOST_BYTES is refused.
    FILE *data_file;
    const char *data_name;
} cd_onnx_export_options;

#define CD_ONNX_MOST_BYTES (2 * CD_GIB - 1)

// Writes the network for inference, in pieces of bounded size. The caller flushes and closes.
cd_status cd_onnx_export(const cd_onnx_export_options *options);
