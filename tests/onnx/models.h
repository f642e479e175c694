// ONNX files as protobuf-c's structures, for tests to alter. Memory comes from test_pool().
#pragma once

#include <onnx.pb-c.h>

#include "tests/model/batch.h"

Onnx__ModelProto *test_model_read(const char *path);
Onnx__TensorProto *test_tensor_read(const char *path);
void test_model_write(const char *path, const Onnx__ModelProto *model);

// The first node with this operator.
Onnx__NodeProto *test_model_node(const Onnx__ModelProto *model, const char *op);
Onnx__AttributeProto *test_node_attribute(const Onnx__NodeProto *node, const char *name);
