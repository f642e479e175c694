#include "tests/onnx/conformance.h"

#include <math.h>

#include "model/onnx/builder.h"
#include "model/onnx/operator.h"

static bool is_float(const Onnx__TensorProto *tensor) {
    return tensor->data_type == ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT;
}

static const cd_onnx_operator *operator_of(const Onnx__NodeProto *node) {
    return node->domain && *node->domain ? NULL : cd_onnx_operator_named(node->op_type);
}

static bool is_initializer(const Onnx__GraphProto *graph, const char *name) {
    for (size_t i = 0; i < graph->n_initializer; i++)
        if (strcmp(graph->initializer[i]->name, name) == 0)
            return true;
    return false;
}

// False if one is a sequence or an optional value.
static bool read_tensors(const test_conformance *of, const char *kind, Onnx__ValueInfoProto **infos,
                         size_t info_count, Onnx__TensorProto ***tensors, int *count) {
    for (size_t i = 0; i < info_count; i++) {
        if (infos[i]->type->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
            return false;
        if (is_initializer(of->model->graph, infos[i]->name))
            continue;
        Onnx__TensorProto *tensor =
            test_tensor_read(test_format("%s/test_data_set_0/%s_%d.pb", of->folder, kind, *count));
        tensor->name = infos[i]->name;
        tensor->data_type = infos[i]->type->tensor_type->elem_type; // bfloat16 is stored as uint16
        *CD_PUSH(test_pool(), *tensors, *count) = tensor;
    }
    return true;
}

bool test_conformance_read(const char *folder, test_conformance *read) {
    *read = (test_conformance){.name = strrchr(folder, '/') + strlen("/test_"),
                               .folder = folder,
                               .model = test_model_read(test_format("%s/model.onnx", folder))};
    const Onnx__GraphProto *graph = read->model->graph;
    for (size_t i = 0; i < graph->n_node; i++)
        if (!operator_of(graph->node[i]))
            return false;
    if (!read_tensors(read, "input", graph->input, graph->n_input, &read->inputs,
                      &read->input_count) ||
        !read_tensors(read, "output", graph->output, graph->n_output, &read->outputs,
                      &read->output_count))
        return false;
    const char *last = graph->node[graph->n_node - 1]->op_type;
    return is_float(read->outputs[0]) ||
           (read->input_count > 0 && is_float(read->inputs[0]) && strcmp(last, "Cast") != 0 &&
            strcmp(last, "CastLike") != 0);
}

static test_array array_of(const Onnx__TensorProto *tensor) {
    cd_stored stored;
    assert_ok(cd_stored_open(test_pool(), NULL, tensor, &stored));
    test_array array = TEST_ARRAY("x", cd_dims_volume(&stored.dims));
    assert_ok(cd_stored_read(&stored, 0, array.count, CD_F32, array.values));
    return array;
}

static void append(test_array *row, test_array more) {
    test_array longer = TEST_ARRAY("x", 1, 1, row->count + more.count);
    memcpy(mempcpy(longer.values, row->values, (size_t)row->count * sizeof(float)), more.values,
           (size_t)more.count * sizeof(float));
    *row = longer;
}

static bool may_be_tensor(const Onnx__GraphProto *graph, const Onnx__TensorProto *input) {
    for (size_t i = 0; i < graph->n_node; i++) {
        const cd_onnx_operator *op = operator_of(graph->node[i]);
        for (size_t k = (size_t)op->tensor_inputs; k < graph->node[i]->n_input - op->glances; k++)
            if (strcmp(graph->node[i]->input[k], input->name) == 0)
                return false;
    }
    return is_float(input) && array_of(input).count > 0;
}

static void rename_last(cd_onnx_builder *builder, char *name) {
    builder->graph.node[builder->graph.n_node - 1]->output[0] = name;
}

static const char *reshape(cd_onnx_builder *builder, const char *x, const int64_t *dims, int rank) {
    return CD_EMIT(builder, "Reshape", x, cd_onnx_emit_integers(builder, dims, rank));
}

// Appends the tensor to the sample, and takes it from there.
static void cut_from_sample(cd_onnx_builder *builder, const Onnx__TensorProto *tensor,
                            test_array *sample) {
    test_array values = array_of(tensor);
    int64_t *places = CD_NEW(test_pool(), int64_t, values.count);
    for (int64_t i = 0; i < values.count; i++)
        places[i] = sample->count + i;
    append(sample, values);
    const char *part = CD_EMIT(builder, "Gather", "sample",
                               cd_onnx_emit_integers(builder, places, (int)values.count));
    cd_onnx_set_integer(builder, "axis", 2);
    reshape(builder, part, tensor->n_dims ? tensor->dims : places, (int)tensor->n_dims);
    rename_last(builder, tensor->name);
}

// One row: a sum over the sample that is 0, the output's values, and its shape.
static void emit_row(cd_onnx_builder *builder, const Onnx__TensorProto *output, test_array *row) {
    const char *parts[] = {
        CD_EMIT(builder, "GlobalMaxPool", CD_EMIT(builder, "Sub", "sample", "sample")),
        output->name, CD_EMIT(builder, "Shape", output->name), NULL};
    test_array values = array_of(output), shape = TEST_ARRAY("x", (int64_t)output->n_dims);
    for (int64_t axis = 0; axis < shape.count; axis++)
        shape.values[axis] = (float)output->dims[axis] / 1024; // small beside the values
    const test_array pieces[] = {TEST_ARRAY("x", 1), values, shape};
    int count = 0;
    for (int i = 0; i < CD_COUNT(pieces); i++) {
        if (pieces[i].count == 0)
            continue;
        const char *part = CD_EMIT(builder, "Cast", parts[i]);
        cd_onnx_set_integer(builder, "to", ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT);
        if (i == 2)
            part = CD_EMIT(builder, "Div", part, cd_onnx_emit_float(builder, 1024));
        parts[count++] = reshape(builder, part, (int64_t[]){1, 1, -1}, 3);
        append(row, pieces[i]);
    }
    parts[count] = NULL;
    cd_onnx_emit(builder, "Concat", parts);
    cd_onnx_set_integer(builder, "axis", 2);
    rename_last(builder, "row");
}

static test_array shaped(const Onnx__TensorProto *tensor) {
    test_array array = test_array_create("x", (int)tensor->n_dims, tensor->dims);
    array.values = array_of(tensor).values;
    return array;
}

// The batch's axis is free, and the others are as long as the data's.
static void write_model(const test_conformance *of, Onnx__GraphProto graph, const char *input,
                        test_array data, const char *output, bool batched, const char *path) {
    Onnx__TensorShapeProto shape = ONNX__TENSOR_SHAPE_PROTO__INIT;
    Onnx__TensorShapeProto__Dimension dims[TEST_RANK];
    for (int axis = 0; axis < data.rank; axis++) {
        onnx__tensor_shape_proto__dimension__init(&dims[axis]);
        dims[axis].value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
        dims[axis].dim_value = axis == 0 && batched && data.dims[0] == 1 ? 0 : data.dims[axis];
        *CD_PUSH(test_pool(), shape.dim, shape.n_dim) = &dims[axis];
    }
    Onnx__TypeProto__Tensor tensor = ONNX__TYPE_PROTO__TENSOR__INIT;
    tensor.has_elem_type = true;
    tensor.elem_type = ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT;
    tensor.shape = &shape;
    Onnx__TypeProto type = ONNX__TYPE_PROTO__INIT;
    type.value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    type.tensor_type = &tensor;
    Onnx__ValueInfoProto first = ONNX__VALUE_INFO_PROTO__INIT, last = first;
    first.name = (char *)input;
    first.type = &type;
    last.name = (char *)output;
    graph.n_input = graph.n_output = 1;
    graph.input = (Onnx__ValueInfoProto *[]){&first};
    graph.output = (Onnx__ValueInfoProto *[]){&last};
    Onnx__ModelProto model = *of->model;
    model.graph = &graph;
    test_model_write(test_format("%s.onnx", path), &model);
    test_hdf5_write(test_format("%s.h5", path), data, H5T_NATIVE_FLOAT);
}

test_array test_conformance_write(const test_conformance *of, int output, test_form form,
                                  const char *path) {
    const Onnx__GraphProto *original = of->model->graph;
    const Onnx__TensorProto *result = of->outputs[output];
    const Onnx__TensorProto *first = of->input_count ? of->inputs[0] : NULL;
    bool batched = form == TEST_AS_SAMPLES;
    if (batched && (!first || first->n_dims < 2 || first->n_dims > CD_AXES ||
                    !may_be_tensor(original, first) || array_of(result).count == 0))
        return (test_array){0};
    cd_onnx_builder builder = {
        .pool = test_pool(), .scope = "frame", .graph = ONNX__GRAPH_PROTO__INIT};
    Onnx__GraphProto *graph = &builder.graph;
    test_array sample = TEST_ARRAY("x", 1, 1, 1), row = TEST_ARRAY("x", 0);
    for (int i = batched; i < of->input_count; i++)
        if (form == TEST_IN_A_SAMPLE && may_be_tensor(original, of->inputs[i]))
            cut_from_sample(&builder, of->inputs[i], &sample);
        else
            *CD_PUSH(test_pool(), graph->initializer, graph->n_initializer) = of->inputs[i];
    if (form == TEST_IN_A_SAMPLE && sample.count == 1)
        return (test_array){0};
    for (size_t i = 0; i < original->n_initializer; i++)
        *CD_PUSH(test_pool(), graph->initializer, graph->n_initializer) = original->initializer[i];
    for (size_t i = 0; i < original->n_node; i++)
        *CD_PUSH(test_pool(), graph->node, graph->n_node) = original->node[i];
    if (batched) {
        write_model(of, *graph, first->name, shaped(first), result->name, true, path);
        return array_of(result);
    }
    emit_row(&builder, result, &row);
    write_model(of, *graph, "sample", sample, "row", false, path);
    return row;
}
