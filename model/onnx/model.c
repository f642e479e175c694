#include "model/onnx/model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/random.h"
#include "model/lowering.h"
#include "model/onnx/skeleton.h"

enum { MOST_NODES = 32768, MOST_BATCH = 65536 };

static int compare_slots(const void *a, const void *b) {
    return strcmp(((const cd_onnx_slot *)a)->name, ((const cd_onnx_slot *)b)->name);
}

int cd_onnx_find_slot(const cd_onnx *model, const char *name) {
    cd_onnx_slot key = {.name = name};
    const cd_onnx_slot *found =
        name && model->slot_count
            ? bsearch(&key, model->slots, (size_t)model->slot_count, sizeof key, compare_slots)
            : NULL;
    return found ? (int)(found - model->slots) : CD_NO_SLOT;
}

bool cd_onnx_node_is(const cd_onnx_node *node, const char *operator_name) {
    return strcmp(node->proto->op_type, operator_name) == 0;
}

bool *cd_onnx_needed_nodes(cd_pool *pool, const cd_onnx *model, const cd_onnx_node *nodes,
                           int slot) {
    bool *needed = CD_NEW(pool, bool, model->node_count + 1) + 1; // CD_NO_NODE has a place too
    needed[model->slots[slot].producer] = true;
    for (int i = model->node_count - 1; i >= 0; i--)
        for (int k = 0; needed[i] && k < nodes[i].input_count; k++)
            if (nodes[i].inputs[k] != CD_NO_SLOT)
                needed[model->slots[nodes[i].inputs[k]].producer] = true;
    return needed;
}

int cd_onnx_module_length(const char *name) {
    const char *dot = strrchr(name, '.'), *last = dot ? dot + 1 : name;
    return strcmp(last, "weight") == 0 || strcmp(last, "bias") == 0 ? (int)(last - name) : -1;
}

static void add_slot(cd_onnx *model, const char *name, int producer, const cd_stored *stored) {
    if (name && *name)
        *CD_PUSH(&model->pool, model->slots, model->slot_count) =
            (cd_onnx_slot){name, producer, stored};
}

static cd_status open_tensor(cd_onnx *model, const Onnx__TensorProto *proto, const char *name,
                             const cd_stored **opened) {
    enum { PROBE_BYTES = 64 };
    cd_stored *stored = CD_NEW(&model->pool, cd_stored, 1);
    if (cd_stored_open(&model->pool, &model->files, proto, stored) != CD_OK)
        return CD_REFUSE("tensor '%s': %s", name ? name : "", cd_error_message());
    *opened = stored;
    model->facts.resident_bytes += (int64_t)sizeof *stored;
    if (stored->descriptor < 0)
        return CD_OK;
    uint8_t probe[PROBE_BYTES];
    int64_t count = cd_min(PROBE_BYTES, cd_dims_volume(&stored->dims) * stored->element_bytes);
    CD_TRY(cd_stored_read_bytes(stored, 0, count, probe));
    model->facts.fingerprint = cd_hash_bytes(model->facts.fingerprint, probe, count);
    return CD_OK;
}

static cd_status add_node(cd_onnx *model, int index) {
    const Onnx__NodeProto *proto = model->proto->graph->node[index];
    if (!proto->op_type)
        return CD_REFUSE("node %d has no operator", index);
    cd_onnx_node *node = &model->nodes[index];
    *node = (cd_onnx_node){.proto = proto,
                           .name = proto->name,
                           .input_count = (int)proto->n_input,
                           .output_count = (int)proto->n_output,
                           .inputs = CD_NEW(&model->pool, int, proto->n_input),
                           .outputs = CD_NEW(&model->pool, int, proto->n_output)};
    if (!node->name || !*node->name)
        node->name = cd_pool_printf(&model->pool, "%s_%d", proto->op_type, index);
    for (size_t i = 0; i < proto->n_attribute; i++) {
        const Onnx__AttributeProto *attribute = proto->attribute[i];
        if (!attribute->name)
            return CD_REFUSE("node '%s' has an attribute with no name", node->name);
        if (attribute->t && strcmp(attribute->name, "value") == 0)
            CD_TRY(open_tensor(model, attribute->t, node->name, &node->stored));
    }
    for (int i = 0; i < node->output_count; i++)
        add_slot(model, proto->output[i], index,
                 cd_onnx_node_is(node, "Constant") ? node->stored : NULL);
    return CD_OK;
}

static void sort_slots(cd_onnx *model) {
    if (model->slot_count)
        qsort(model->slots, (size_t)model->slot_count, sizeof *model->slots, compare_slots);
}

// Old exporters list the initializers among the inputs too.
static cd_status add_input(cd_onnx *model) {
    const Onnx__GraphProto *graph = model->proto->graph;
    sort_slots(model);
    for (size_t i = 0; i < graph->n_input; i++) {
        const char *name = graph->input[i]->name;
        if (!name || !*name || cd_onnx_find_slot(model, name) != CD_NO_SLOT)
            continue;
        if (model->input_info)
            return CD_REFUSE("it has more than one input ('%s' and '%s'), and convdist feeds one",
                             model->input_info->name, name);
        model->input_info = graph->input[i];
    }
    if (!model->input_info)
        return CD_REFUSE("it has no input");
    add_slot(model, model->input_info->name, CD_NO_NODE, NULL);
    return CD_OK;
}

static cd_status link_node(cd_onnx *model, int index) {
    cd_onnx_node *node = &model->nodes[index];
    for (int i = 0; i < node->output_count; i++)
        node->outputs[i] = cd_onnx_find_slot(model, node->proto->output[i]);
    for (int i = 0; i < node->input_count; i++) {
        const char *name = node->proto->input[i];
        int slot = node->inputs[i] = cd_onnx_find_slot(model, name);
        if (*name && (slot == CD_NO_SLOT || model->slots[slot].producer >= index))
            return CD_REFUSE("node '%s' reads '%s', which nothing before it gives", node->name,
                             name);
    }
    return CD_OK;
}

static cd_status index_graph(cd_onnx *model) {
    const Onnx__GraphProto *graph = model->proto->graph;
    if (graph->n_node > MOST_NODES)
        return CD_REFUSE("it has %zu nodes; the limit is %d", graph->n_node, MOST_NODES);
    if (graph->n_sparse_initializer)
        return CD_REFUSE("it has sparse tensors, which are not supported");
    for (size_t i = 0; i < graph->n_initializer; i++) {
        const cd_stored *stored = NULL;
        CD_TRY(open_tensor(model, graph->initializer[i], graph->initializer[i]->name, &stored));
        add_slot(model, graph->initializer[i]->name, CD_NO_NODE, stored);
    }
    CD_TRY(add_input(model));
    model->node_count = (int)graph->n_node;
    model->nodes = CD_NEW(&model->pool, cd_onnx_node, model->node_count);
    for (int i = 0; i < model->node_count; i++)
        CD_TRY(add_node(model, i));
    sort_slots(model);
    for (int i = 1; i < model->slot_count; i++)
        if (compare_slots(&model->slots[i - 1], &model->slots[i]) == 0)
            return CD_REFUSE("two of its values are named '%s'", model->slots[i].name);
    for (int i = 0; i < model->node_count; i++)
        CD_TRY(link_node(model, i));
    model->input = cd_onnx_find_slot(model, model->input_info->name);
    for (size_t i = 0; i < graph->n_output; i++)
        if (cd_onnx_find_slot(model, graph->output[i]->name) == CD_NO_SLOT)
            return CD_REFUSE("nothing in it gives its output number %zu", i + 1);
    return graph->n_output ? CD_OK : CD_REFUSE("it has no output");
}

static cd_status describe_input(cd_onnx *model) {
    const Onnx__TypeProto *type = model->input_info->type;
    const char *name = model->input_info->name;
    if (!type || type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE ||
        !cd_onnx_type_is_float(type->tensor_type->elem_type))
        return CD_REFUSE("its input '%s' is not a tensor of floating-point numbers", name);
    const Onnx__TensorShapeProto *shape = type->tensor_type->shape;
    if (!shape || shape->n_dim < 2 || shape->n_dim > CD_AXES)
        return CD_REFUSE("its input '%s' must be [n, c] with up to three spatial axes, but it "
                         "declares %zu axes",
                         name, shape ? shape->n_dim : 0);
    cd_dims *dims = &model->input_dims;
    dims->rank = (int)shape->n_dim;
    for (int axis = 0; axis < dims->rank; axis++) {
        const Onnx__TensorShapeProto__Dimension *dim = shape->dim[axis];
        if (dim->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE)
            dims->at[axis] = cd_max(dim->dim_value, 0);
        if (dims->at[axis] > (axis == 0 ? MOST_BATCH : CD_MOST_EXTENT))
            return CD_REFUSE("axis %d of its input is too long, at %" PRId64, axis, dims->at[axis]);
        if (axis >= 2)
            model->facts.size[CD_SPATIAL - dims->rank + axis] = dims->at[axis];
    }
    model->facts.dims = (int)cd_max(dims->rank - 2, 1);
    model->facts.channels = dims->rank > 2 ? dims->at[1] : 0;
    return CD_OK;
}

static cd_status find_opset(cd_onnx *model) {
    for (size_t i = 0; i < model->proto->n_opset_import; i++) {
        const Onnx__OperatorSetIdProto *set = model->proto->opset_import[i];
        if (!set->domain || !*set->domain || strcmp(set->domain, "ai.onnx") == 0)
            model->opset = set->version;
    }
    if (model->opset < 1)
        return CD_REFUSE("it names no operator set: it is cut short, or not an ONNX model");
    return CD_OK;
}

// A folded batch norm leaves no trace but in the names that the TorchScript exporter makes up.
static const char *caution(const cd_onnx *model) {
    bool normalizes = false, folded = false;
    for (int i = 0; i < model->node_count; i++)
        normalizes |= cd_onnx_node_is(&model->nodes[i], "BatchNormalization");
    for (int i = 0; i < model->slot_count; i++)
        folded |= strncmp(model->slots[i].name, "onnx::Conv", strlen("onnx::Conv")) == 0;
    if (normalizes && !folded)
        return NULL;
    return "By default PyTorch's exporters fold batch norm into the convolutions and drop dropout. "
           "If the module had either, this file trains as another network, and weights that kept "
           "their names may hold other values. To keep all: call model.train(), set the batch "
           "norms to .eval(), and export with dynamo=False, "
           "training=torch.onnx.TrainingMode.PRESERVE, do_constant_folding=False";
}

static cd_status read_model(cd_onnx *model, const char *path) {
    int64_t bytes = 0;
    model->files.path = cd_pool_printf(&model->pool, "%s", path);
    CD_TRY(cd_open_regular(path, &model->files.descriptor, &bytes));
    model->file = fdopen(model->files.descriptor, "rb");
    if (!model->file) {
        close(model->files.descriptor);
        return CD_FAIL(CD_FAILED, "there is no memory to read it");
    }
    cd_skeleton skeleton;
    CD_TRY(cd_skeleton_read(&model->pool, model->file, bytes, &skeleton));
    model->proto = skeleton.proto;
    model->facts.fingerprint = skeleton.hash;
    CD_TRY(find_opset(model));
    CD_TRY(index_graph(model));
    CD_TRY(describe_input(model));

    const char *producer = model->proto->producer_name ? model->proto->producer_name : "";
    model->from_pytorch = strcmp(producer, "pytorch") == 0 || strcmp(producer, "convdist") == 0;
    if (strcmp(producer, "pytorch") == 0)
        model->facts.caution = caution(model);
    // Arrays that grow leave their earlier copies in the pool.
    model->facts.resident_bytes += skeleton.bytes +
                                   4 * (int64_t)sizeof *model->slots * model->slot_count +
                                   4 * (int64_t)sizeof *model->nodes * model->node_count;
    return CD_OK;
}

cd_status cd_onnx_open(const char *path, cd_onnx **model) {
    cd_pool pool = {0};
    *model = CD_NEW(&pool, cd_onnx, 1);
    (*model)->pool = pool;
    cd_status status = read_model(*model, path);
    if (status == CD_OK)
        return CD_OK;
    cd_onnx_close(*model);
    *model = NULL;
    return CD_FAIL(status, "%s: %s", path, cd_error_message());
}

void cd_onnx_close(cd_onnx *model) {
    if (!model)
        return;
    if (model->file)
        fclose(model->file);
    cd_stored_close(&model->files);
    cd_pool pool = model->pool;
    cd_pool_free(&pool);
}

const cd_onnx_facts *cd_onnx_describe(const cd_onnx *model) {
    return &model->facts;
}
