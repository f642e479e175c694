// The frame of an exported model: its input, its output, and the scaling of both.
#include "model/onnx/builder.h"
#include "model/onnx/operator.h"

// A tensor of floats whose axes are free where `dims` has 0. Named ones are equal to their
// namesakes.
static Onnx__ValueInfoProto *describe(cd_pool *pool, const char *name, const cd_dims *dims,
                                      bool name_axes) {
    Onnx__TensorShapeProto *shape = CD_NEW(pool, Onnx__TensorShapeProto, 1);
    onnx__tensor_shape_proto__init(shape);
    for (int axis = 0; axis < dims->rank; axis++) {
        Onnx__TensorShapeProto__Dimension *dim = CD_NEW(pool, Onnx__TensorShapeProto__Dimension, 1);
        onnx__tensor_shape_proto__dimension__init(dim);
        if (dims->at[axis]) {
            dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE;
            dim->dim_value = dims->at[axis];
        } else if (axis == 0 || (name_axes && axis >= 2)) {
            dim->value_case = ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_PARAM;
            dim->dim_param =
                (char *)(axis ? cd_spatial_names[CD_SPATIAL - dims->rank + axis] : "batch");
        }
        *CD_PUSH(pool, shape->dim, shape->n_dim) = dim;
    }
    Onnx__TypeProto__Tensor *tensor = CD_NEW(pool, Onnx__TypeProto__Tensor, 1);
    onnx__type_proto__tensor__init(tensor);
    tensor->has_elem_type = true;
    tensor->elem_type = ONNX__TENSOR_PROTO__DATA_TYPE__FLOAT;
    tensor->shape = shape;
    Onnx__ValueInfoProto *info = CD_NEW(pool, Onnx__ValueInfoProto, 1);
    onnx__value_info_proto__init(info);
    info->name = (char *)name;
    info->type = CD_NEW(pool, Onnx__TypeProto, 1);
    onnx__type_proto__init(info->type);
    info->type->value_case = ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE;
    info->type->tensor_type = tensor;
    return info;
}

// x `op` the scaling, unless that changes nothing. `dims` are x's.
static cd_status scale(cd_onnx_builder *builder, const char *op, const cd_onnx_scaling *scaling,
                       double neutral, const cd_dims *dims, const char **x) {
    bool changes = false;
    for (int i = 0; i < scaling->count; i++)
        changes |= scaling->values[i] != neutral;
    if (!changes)
        return CD_OK;
    if (scaling->count > 1 && (dims->rank < 2 || dims->at[1] != scaling->count))
        return CD_REFUSE("a scaling has %d values, which is not one for each channel of %s",
                         scaling->count, cd_dims_describe(builder->pool, dims));
    cd_dims along = {scaling->count > 1 ? dims->rank - 1 : 0, {scaling->count, 1, 1, 1, 1, 1, 1}};
    *x = CD_EMIT(builder, op, *x,
                 cd_onnx_emit_floats(builder, &along, scaling->values, scaling->count));
    return CD_OK;
}

// A channel that is the same everywhere is divided by 1.
static cd_status scale_input(cd_onnx_builder *builder, const cd_dims *dims, const char **x) {
    const cd_onnx_export_options *options = builder->options;
    const char *centred = NULL;
    builder->scope = "input_scaling";
    if (options->mean.by_sample || options->std.by_sample) {
        if (dims->rank < 3)
            return CD_REFUSE("scaling by sample needs an input with spatial axes");
        centred = CD_EMIT(builder, "Sub", *x, CD_EMIT(builder, "GlobalAveragePool", *x));
    }
    if (options->mean.by_sample)
        *x = centred;
    else
        CD_TRY(scale(builder, "Sub", &options->mean, 0, dims, x));
    if (!options->std.by_sample)
        return scale(builder, "Div", &options->std, 1, dims, x);
    const char *squares = CD_EMIT(builder, "Mul", centred, centred);
    const char *deviation =
        CD_EMIT(builder, "Sqrt", CD_EMIT(builder, "GlobalAveragePool", squares));
    const char *varies = CD_EMIT(builder, "Less", cd_onnx_emit_float(builder, 0), deviation);
    *x = CD_EMIT(builder, "Div", *x,
                 CD_EMIT(builder, "Where", varies, deviation, cd_onnx_emit_float(builder, 1)));
    return CD_OK;
}

// The names and shapes of the model's two ends.
typedef struct {
    const char *name[2];
    cd_dims dims[2];
} ends;

// Flattening several pixels fixes the size.
static bool takes_any_size(cd_onnx_builder *builder) {
    const cd_lowering *lowering = builder->lowering;
    for (int i = 0; i < lowering->network->layer_count; i++) {
        cd_value image = lowering->tensors[i].unflattened;
        cd_shape shape =
            cd_value_shape(lowering->graph, image ? image : lowering->tensors[i].value);
        if (image && cd_shape_pixels(&shape) > 1)
            return false;
    }
    return true;
}

static ends ends_of_layers(cd_onnx_builder *builder, const cd_step *step) {
    int dims = builder->options->network->dims;
    const int64_t *input = builder->options->input;
    ends both = {
        {"input", "output"},
        {{2 + dims, {0, input[CD_C]}}, {step->flat ? 2 : 2 + dims, {0, step->output[CD_C]}}}};
    if (!takes_any_size(builder))
        memcpy(&both.dims[0].at[2], &input[CD_C - dims], (size_t)dims * sizeof *input);
    return both;
}

static ends ends_of_imported(const cd_onnx_builder *builder, const cd_onnx_layer *layer) {
    const cd_onnx *model = layer->model;
    const cd_onnx_context *context = builder->lowering->imported;
    const cd_dims *output = &context->values[layer->output].dims;
    return (ends){{model->slots[model->input].name, model->slots[layer->output].name},
                  {model->input_dims, {output->rank, {0, output->at[1]}}}};
}

static cd_status export_step(cd_pool *pool, const cd_onnx_export_options *options,
                             const cd_step *step) {
    const cd_network *network = options->network;
    const cd_onnx_layer *imported = network->layer_count ? network->layers[0].imported : NULL;
    cd_onnx_builder builder = {.pool = pool,
                               .options = options,
                               .lowering = step->lowering,
                               .imported = imported ? imported->model : NULL,
                               .opset = imported ? imported->model->opset : 17,
                               .graph = ONNX__GRAPH_PROTO__INIT};
    builder.graph.name = "convdist";
    ends both = imported ? ends_of_imported(&builder, imported) : ends_of_layers(&builder, step);
    cd_dims input = both.dims[0];
    if (input.rank > 2)
        input.at[1] = options->input[CD_C];
    const char *x = both.name[0];
    CD_TRY(scale_input(&builder, &input, &x));
    CD_TRY(imported ? cd_onnx_emit_imported(&builder, x, &x)
                    : cd_onnx_emit_layers(&builder, x, &x));
    builder.scope = "output_scaling";
    CD_TRY(scale(&builder, "Mul", &options->target_std, 1, &both.dims[1], &x));
    CD_TRY(scale(&builder, "Add", &options->target_mean, 0, &both.dims[1], &x));
    CD_EMIT(&builder, "Identity", x);
    builder.graph.node[builder.graph.n_node - 1]->output[0] = (char *)both.name[1];

    if (imported) // its second axis need not be channels, and may follow the input's size
        both.dims[1].at[1] = 0;
    *CD_PUSH(pool, builder.graph.input, builder.graph.n_input) =
        describe(pool, both.name[0], &both.dims[0], true);
    *CD_PUSH(pool, builder.graph.output, builder.graph.n_output) =
        describe(pool, both.name[1], &both.dims[1], false);
    return cd_onnx_write(&builder);
}

cd_status cd_onnx_export(const cd_onnx_export_options *options) {
    cd_pool pool = {0};
    cd_step_options wanted = {.purpose = CD_PURPOSE_PREDICT};
    memcpy(wanted.input, options->input, sizeof wanted.input);
    cd_step step;
    cd_status status = cd_step_build(&pool, options->network, &wanted, &step);
    if (status == CD_OK)
        status = export_step(&pool, options, &step);
    cd_pool_free(&pool);
    return status;
}
