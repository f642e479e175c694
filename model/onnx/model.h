// An open ONNX model: its nodes in order, with every name resolved to a slot.
#pragma once

#include "model/onnx/onnx.h"
#include "model/onnx/stored.h"

enum { CD_NO_SLOT = -1, CD_NO_NODE = -1 };

// A named value: an input of the model, an initializer, or an output of a node.
typedef struct {
    const char *name;
    int producer;            // a node, or CD_NO_NODE
    const cd_stored *stored; // of an initializer, or of a Constant node's tensor
} cd_onnx_slot;

typedef struct {
    const Onnx__NodeProto *proto;
    const char *name; // its own, or one made from its operator and place
    int input_count, output_count;
    int *inputs, *outputs;   // slots, or CD_NO_SLOT for what is left out
    const cd_stored *stored; // its attribute `value`
} cd_onnx_node;

struct cd_onnx {
    cd_pool pool;
    FILE *file;
    cd_stored_files files;
    const Onnx__ModelProto *proto;
    int64_t opset;
    bool from_pytorch; // or from us: PyTorch's meaning holds where it differs from ONNX's

    int slot_count, node_count;
    cd_onnx_slot *slots; // sorted by name
    cd_onnx_node *nodes;

    int input; // a slot
    const Onnx__ValueInfoProto *input_info;
    cd_dims input_dims; // 0 for a free axis
    cd_onnx_facts facts;
};

int cd_onnx_find_slot(const cd_onnx *model, const char *name);
bool cd_onnx_node_is(const cd_onnx_node *node, const char *operator_name);

// Marks the nodes that a slot depends on.
bool *cd_onnx_needed_nodes(cd_pool *pool, const cd_onnx *model, const cd_onnx_node *nodes,
                           int slot);

// The length of a PyTorch module's path in the name of its weight or bias, with the dot; or -1.
int cd_onnx_module_length(const char *name);
