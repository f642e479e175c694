// A network as its user wrote it, in a job file or an ONNX model: layers with options, no shapes.
#pragma once

#include "model/graph/graph.h"

typedef enum {
    CD_OPTION_INTEGER,
    CD_OPTION_NUMBER,
    CD_OPTION_BOOLEAN,
    CD_OPTION_WORD,    // one of `words`
    CD_OPTION_SPATIAL, // an integer, one for each spatial axis, or one of `words` if there are any
    CD_OPTION_SCALES,  // the same with numbers
    CD_OPTION_NUMBERS, // a list of any length
    CD_OPTION_LAYER,   // the name of an earlier layer
} cd_option_kind;

typedef struct {
    const char *name; // NULL ends a table
    cd_option_kind kind;
    const char *help;
    bool required;
    double fallback;          // the default number, on every axis
    const char *const *words; // ends with NULL; the first is the default
    double least, most;       // inclusive bounds on each number; none if both are 0
} cd_option;

typedef struct {
    bool given;
    int word; // index in `words`, or -1 where numbers were given
    int layer;
    int count;             // 1; `dims` for spatial kinds; or a list's length
    const double *numbers; // booleans are 0 and 1
} cd_option_value;

typedef struct cd_layer cd_layer;
typedef struct cd_lowering cd_lowering;

// Losses are layer types too, in a table of their own.
typedef struct {
    const char *name;
    const char *help;
    const cd_option *options;
    int least_inputs, most_inputs;
    cd_status (*lower)(cd_lowering *lowering, const cd_layer *layer);
    // Of a layer whose `lower` is cd_lower_pointwise: what it does to each element.
    cd_value (*pointwise)(cd_graph *graph, cd_value x, const cd_layer *layer);
} cd_layer_type;

enum { CD_NETWORK_INPUT = -1 };

struct cd_layer {
    const cd_layer_type *type;
    const char *name;
    const char *where; // for messages: "train.yaml:7"
    int input_count;
    const int *inputs;        // earlier layers, or CD_NETWORK_INPUT
    cd_option_value *options; // in the order of type->options
    bool frozen, reinit;
    const char *alias;    // NULL, or a second name: that of its ONNX node
    const void *imported; // that node
};

typedef enum { CD_INIT_HE, CD_INIT_PYTORCH, CD_INIT_TRUNCATED_NORMAL } cd_init;

typedef struct {
    int dims;
    int layer_count;
    cd_layer *layers;
    int output; // a layer
    int loss_count;
    cd_layer *losses; // each has one input, a layer, and the option `weight`
    cd_init init;
    double init_std; // of the truncated normal
} cd_network;

// Both end with NULL. `repeat`, `name` and `from` belong to the job file, and are in neither.
extern const cd_layer_type *const cd_layer_types[];
extern const cd_layer_type *const cd_loss_types[];

// A layer with every option at its default.
cd_layer cd_layer_create(cd_pool *pool, const cd_layer_type *type, int dims);

// The value of an option that the layer's type has.
const cd_option_value *cd_layer_option(const cd_layer *layer, const char *name);
double cd_layer_number(const cd_layer *layer, const char *name);
bool cd_layer_word_is(const cd_layer *layer, const char *name, const char *word);

// A spatial option on all three axes, with `unused` on those beyond `dims`, and for a word.
void cd_layer_spatial(const cd_layer *layer, const char *name, int dims, int64_t unused,
                      int64_t values[CD_SPATIAL]);

// Whether `name` is the layer's, or that of a block that holds it: "stage" for "stage.0.conv1".
bool cd_layer_matches(const cd_layer *layer, const char *name);

// Sets `frozen` and `reinit` on the layers that the names match. Each must match one at least.
cd_status cd_network_mark(cd_network *network, const char *const *freeze, int freeze_count,
                          const char *const *reinit, int reinit_count);
