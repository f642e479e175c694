// An ONNX graph under construction, and writing it out. Values are known by their names.
#pragma once

#include "model/lowering.h"
#include "model/onnx/model.h"

// An initializer whose values are read only while the file is written: from one or the other.
typedef struct {
    Onnx__TensorProto head;
    const cd_state *state;
    const cd_stored *stored;
} cd_onnx_bulk;

typedef struct {
    cd_pool *pool;
    const cd_onnx_export_options *options;
    const cd_lowering *lowering; // of the network's step for prediction
    const cd_onnx *imported;     // NULL for a network from a job
    const char *scope;           // that new names start with
    int64_t opset;
    int name_count, bulk_count;
    Onnx__GraphProto graph;
    cd_onnx_bulk *bulk;
} cd_onnx_builder;

const char *cd_onnx_fresh_name(cd_onnx_builder *builder, const char *kind);

// Adds a node and gives its output. The inputs end with NULL.
const char *cd_onnx_emit(cd_onnx_builder *builder, const char *op, const char *const *inputs);
#define CD_EMIT(builder, op, ...)                                                                  \
    cd_onnx_emit(builder, op, (const char *const[]){__VA_ARGS__, NULL})

// Attributes of the last node.
void cd_onnx_set_integer(cd_onnx_builder *builder, const char *name, int64_t value);
void cd_onnx_set_integers(cd_onnx_builder *builder, const char *name, const int64_t *values,
                          int count);
void cd_onnx_set_float(cd_onnx_builder *builder, const char *name, double value);
void cd_onnx_set_word(cd_onnx_builder *builder, const char *name, const char *word);

// Constant nodes. `values` are repeated to fill `dims`.
const char *cd_onnx_emit_integers(cd_onnx_builder *builder, const int64_t *values, int count);
const char *cd_onnx_emit_floats(cd_onnx_builder *builder, const cd_dims *dims, const double *values,
                                int count);
const char *cd_onnx_emit_float(cd_onnx_builder *builder, double value);

// Initializers. A state goes by its own name.
void cd_onnx_add_state(cd_onnx_builder *builder, const cd_state *state);
void cd_onnx_add_stored(cd_onnx_builder *builder, const cd_stored *stored, const char *name);

// Each adds the network after the value `input`, and names the value that it gives.
cd_status cd_onnx_emit_layers(cd_onnx_builder *builder, const char *input, const char **output);
cd_status cd_onnx_emit_imported(cd_onnx_builder *builder, const char *input, const char **output);

// The expression of a pointwise layer, one operator for each of its operations.
const char *cd_onnx_emit_pointwise(cd_onnx_builder *builder, const cd_layer *layer, const char *x);

cd_status cd_onnx_write(cd_onnx_builder *builder);
