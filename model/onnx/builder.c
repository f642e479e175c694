#include "model/onnx/builder.h"

const char *cd_onnx_fresh_name(cd_onnx_builder *builder, const char *kind) {
    const char *name = NULL;
    do
        name =
            cd_pool_printf(builder->pool, "%s/%s_%d", builder->scope, kind, builder->name_count++);
    while (builder->imported && cd_onnx_find_slot(builder->imported, name) != CD_NO_SLOT);
    return name;
}

const char *cd_onnx_emit(cd_onnx_builder *builder, const char *op, const char *const *inputs) {
    cd_pool *pool = builder->pool;
    Onnx__NodeProto *node = CD_NEW(pool, Onnx__NodeProto, 1);
    onnx__node_proto__init(node);
    node->op_type = (char *)op;
    node->name = (char *)cd_onnx_fresh_name(builder, op);
    for (; *inputs; inputs++)
        *CD_PUSH(pool, node->input, node->n_input) = (char *)*inputs;
    *CD_PUSH(pool, node->output, node->n_output) = node->name;
    *CD_PUSH(pool, builder->graph.node, builder->graph.n_node) = node;
    return node->name;
}

static Onnx__AttributeProto *add_attribute(cd_onnx_builder *builder, const char *name,
                                           Onnx__AttributeProto__AttributeType type) {
    Onnx__NodeProto *node = builder->graph.node[builder->graph.n_node - 1];
    Onnx__AttributeProto *attribute = CD_NEW(builder->pool, Onnx__AttributeProto, 1);
    onnx__attribute_proto__init(attribute);
    attribute->name = (char *)name;
    attribute->has_type = true;
    attribute->type = type;
    return *CD_PUSH(builder->pool, node->attribute, node->n_attribute) = attribute;
}

static int64_t *keep(cd_onnx_builder *builder, const int64_t *values, int count) {
    return memcpy(CD_NEW(builder->pool, int64_t, count), values, (size_t)count * sizeof *values);
}

void cd_onnx_set_integer(cd_onnx_builder *builder, const char *name, int64_t value) {
    Onnx__AttributeProto *to =
        add_attribute(builder, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT);
    to->has_i = true;
    to->i = value;
}

void cd_onnx_set_integers(cd_onnx_builder *builder, const char *name, const int64_t *values,
                          int count) {
    Onnx__AttributeProto *to =
        add_attribute(builder, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS);
    to->n_ints = (size_t)count;
    to->ints = keep(builder, values, count);
}

void cd_onnx_set_float(cd_onnx_builder *builder, const char *name, double value) {
    Onnx__AttributeProto *to =
        add_attribute(builder, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOAT);
    to->has_f = true;
    to->f = (float)value;
}

void cd_onnx_set_word(cd_onnx_builder *builder, const char *name, const char *word) {
    Onnx__AttributeProto *to =
        add_attribute(builder, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__STRING);
    to->has_s = true;
    to->s = (ProtobufCBinaryData){strlen(word), (uint8_t *)word};
}

static Onnx__TensorProto tensor_head(cd_onnx_builder *builder, int type, const int64_t *dims,
                                     int rank) {
    Onnx__TensorProto head = ONNX__TENSOR_PROTO__INIT;
    head.has_data_type = true;
    head.data_type = type;
    head.n_dims = (size_t)rank;
    head.dims = keep(builder, dims, rank);
    return head;
}

static const char *emit_constant(cd_onnx_builder *builder, Onnx__TensorProto tensor, void *data,
                                 size_t bytes) {
    const char *name = cd_onnx_emit(builder, "Constant", (const char *[]){NULL});
    tensor.has_raw_data = true;
    tensor.raw_data = (ProtobufCBinaryData){bytes, data};
    Onnx__AttributeProto *to =
        add_attribute(builder, "value", ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__TENSOR);
    to->t = CD_NEW(builder->pool, Onnx__TensorProto, 1);
    *to->t = tensor;
    return name;
}

const char *cd_onnx_emit_integers(cd_onnx_builder *builder, const int64_t *values, int count) {
    Onnx__TensorProto head =
        tensor_head(builder, ONNX__TENSOR_PROTO__DATA_TYPE__INT64, &(int64_t){count}, 1);
    return emit_constant(builder, head, keep(builder, values, count),
                         (size_t)count * sizeof *values);
}

const char *cd_onnx_emit_floats(cd_onnx_builder *builder, const cd_dims *dims, const double *values,
                                int count) {
    int64_t volume = cd_dims_volume(dims);
    float *floats = CD_NEW(builder->pool, float, volume);
    for (int64_t i = 0; i < volume; i++)
        floats[i] = (float)values[i % count];
    Onnx__TensorProto head =
        tensor_head(builder, ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT, dims->at, dims->rank);
    return emit_constant(builder, head, floats, (size_t)volume * sizeof *floats);
}

const char *cd_onnx_emit_float(cd_onnx_builder *builder, double value) {
    return cd_onnx_emit_floats(builder, &(cd_dims){0}, &value, 1);
}

void cd_onnx_add_state(cd_onnx_builder *builder, const cd_state *state) {
    cd_onnx_bulk bulk = {.state = state,
                         .head = tensor_head(builder, ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT,
                                             state->stored, state->stored_rank)};
    bulk.head.name = (char *)state->name;
    *CD_PUSH(builder->pool, builder->bulk, builder->bulk_count) = bulk;
}

void cd_onnx_add_stored(cd_onnx_builder *builder, const cd_stored *stored, const char *name) {
    if (stored->descriptor < 0) {
        Onnx__TensorProto *copy = CD_NEW(builder->pool, Onnx__TensorProto, 1);
        *copy = *stored->proto;
        copy->name = (char *)name;
        *CD_PUSH(builder->pool, builder->graph.initializer, builder->graph.n_initializer) = copy;
        return;
    }
    cd_onnx_bulk bulk = {
        .stored = stored,
        .head = tensor_head(builder, stored->proto->data_type, stored->dims.at, stored->dims.rank)};
    bulk.head.name = (char *)name;
    *CD_PUSH(builder->pool, builder->bulk, builder->bulk_count) = bulk;
}
