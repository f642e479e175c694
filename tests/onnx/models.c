#include "tests/onnx/models.h"

#include <string.h>

static void *allocate(void *pool, size_t bytes) {
    return cd_pool_allocate(pool, bytes, 1);
}

static void leave_to_pool(void *pool, void *data) {
    (void)pool;
    (void)data;
}

static void *read_message(const char *path, const ProtobufCMessageDescriptor *type) {
    size_t bytes = 0;
    const uint8_t *packed = (const uint8_t *)test_read_file(path, &bytes);
    ProtobufCAllocator allocator = {allocate, leave_to_pool, test_pool()};
    void *message = protobuf_c_message_unpack(type, &allocator, bytes, packed);
    if (!message)
        fail_msg("%s is no %s", path, type->name);
    return message;
}

Onnx__ModelProto *test_model_read(const char *path) {
    return read_message(path, &onnx__model_proto__descriptor);
}

Onnx__TensorProto *test_tensor_read(const char *path) {
    return read_message(path, &onnx__tensor_proto__descriptor);
}

void test_model_write(const char *path, const Onnx__ModelProto *model) {
    uint8_t *packed = CD_NEW(test_pool(), uint8_t, onnx__model_proto__get_packed_size(model));
    test_write_bytes(path, packed, onnx__model_proto__pack(model, packed));
}

Onnx__NodeProto *test_model_node(const Onnx__ModelProto *model, const char *op) {
    size_t i = 0;
    while (i < model->graph->n_node && strcmp(model->graph->node[i]->op_type, op) != 0)
        i++;
    CD_REQUIRE(i < model->graph->n_node);
    return model->graph->node[i];
}

Onnx__AttributeProto *test_node_attribute(const Onnx__NodeProto *node, const char *name) {
    size_t i = 0;
    while (i < node->n_attribute && strcmp(node->attribute[i]->name, name) != 0)
        i++;
    CD_REQUIRE(i < node->n_attribute);
    return node->attribute[i];
}
