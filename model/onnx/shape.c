// The operators that change only how elements are counted, and those that make constants.
#include <inttypes.h>
#include <math.h>

#include "model/onnx/operator.h"

static cd_status give_reshaped(cd_onnx_context *context, const cd_dims *dims) {
    cd_onnx_value result = cd_onnx_reshape(cd_onnx_input(context, 0), dims);
    return cd_onnx_give(context, 0, &result);
}

// The TorchScript exporter stores equal parameters once. Each of their names is one of its own.
static cd_status lower_identity(cd_onnx_context *context) {
    cd_onnx_value x = *cd_onnx_input(context, 0);
    if (x.trainable && x.slot == context->node->inputs[0])
        x.slot = context->node->outputs[0];
    return cd_onnx_give(context, 0, &x);
}

static cd_status read_dims(cd_onnx_context *context, int input, cd_onnx_list *list, cd_dims *dims) {
    CD_TRY(cd_onnx_list_read(context, NULL, input, list));
    if (list->count > CD_RANK)
        return CD_REFUSE("its result has %d axes; the limit is %d", list->count, CD_RANK);
    *dims = (cd_dims){.rank = list->count};
    for (int axis = 0; axis < list->count; axis++)
        dims->at[axis] = list->integer[axis];
    return CD_OK;
}

// The Reshape that ends a group norm restores the shape from before it, whatever size it names.
static void restore_size(const cd_onnx_context *context, const cd_onnx_value *x, cd_dims *dims) {
    cd_shape shape = cd_value_shape(context->graph, x->value);
    for (int axis = 2; axis < dims->rank; axis++)
        dims->at[axis] = shape.extent[cd_onnx_graph_axis(dims, 1, axis)];
}

// A shape that has a measured axis after the channels adapts to the input.
static bool names_a_size(const cd_onnx_list *shape) {
    bool sized = false;
    for (int axis = 2; axis < shape->count; axis++) {
        if (shape->element[axis].measured)
            return false;
        sized |= shape->integer[axis] > 1;
    }
    return sized;
}

static cd_status lower_reshape(cd_onnx_context *context) {
    const cd_onnx_value *x = cd_onnx_input(context, 0);
    cd_onnx_list shape;
    cd_dims dims;
    CD_TRY(read_dims(context, 1, &shape, &dims));
    bool resized = x->value && context->resized;
    if (resized && x->expects == CD_EXPECTS_WEIGHT &&
        dims.rank == context->model->input_dims.rank &&
        dims.at[1] == cd_value_channels(context->graph, x->value))
        restore_size(context, x, &dims);
    else if (resized && names_a_size(&shape))
        return cd_onnx_refuse_baked("shape", &shape, context->pool);
    int free_axis = -1;
    for (int axis = 0; axis < dims.rank; axis++) {
        if (dims.at[axis] == 0 && axis < x->dims.rank && !cd_onnx_integer(context, "allowzero", 0))
            dims.at[axis] = x->dims.at[axis];
        if (dims.at[axis] == -1 && free_axis < 0) {
            free_axis = axis;
            dims.at[axis] = 1;
        }
    }
    int64_t volume = cd_dims_volume(&x->dims), named = cd_dims_volume(&dims);
    if (free_axis >= 0 && named > 0 && named < INT64_MAX)
        dims.at[free_axis] = volume / named;
    if (cd_dims_volume(&dims) != volume ||
        (resized && free_axis == 0 && dims.at[0] != context->batch))
        return resized
                   ? cd_onnx_refuse_baked("shape", &shape, context->pool)
                   : CD_REFUSE("it cannot make %s of %s", cd_dims_describe(context->pool, &dims),
                               cd_dims_describe(context->pool, &x->dims));
    return give_reshaped(context, &dims);
}

static cd_status lower_flatten(cd_onnx_context *context) {
    const cd_dims *from = &cd_onnx_input(context, 0)->dims;
    int64_t given = cd_onnx_integer(context, "axis", 1);
    int first = from->rank;
    if (given != from->rank)
        CD_TRY(cd_onnx_axis(given, from->rank, &first));
    cd_dims dims = {2, {1, 1}};
    for (int axis = 0; axis < from->rank; axis++)
        dims.at[axis >= first] *= from->at[axis];
    return give_reshaped(context, &dims);
}

static cd_status lower_squeeze(cd_onnx_context *context) {
    const cd_onnx_value *x = cd_onnx_input(context, 0);
    cd_onnx_list axes;
    unsigned mask = 0;
    CD_TRY(cd_onnx_list_read(context, "axes", 1, &axes));
    CD_TRY(cd_onnx_axes(&axes, x->dims.rank, &mask));
    cd_dims dims = {0};
    for (int axis = 0; axis < x->dims.rank; axis++) {
        bool batch = axis == 0 && x->value && context->batched;
        bool named = mask >> axis & 1;
        if (named && batch)
            return cd_onnx_refuse_batch();
        if (named && x->dims.at[axis] != 1)
            return CD_REFUSE("axis %d of %s is not 1", axis,
                             cd_dims_describe(context->pool, &x->dims));
        if (axes.count ? !named : batch || x->dims.at[axis] != 1)
            dims.at[dims.rank++] = x->dims.at[axis];
    }
    return give_reshaped(context, &dims);
}

static cd_status lower_unsqueeze(cd_onnx_context *context) {
    const cd_onnx_value *x = cd_onnx_input(context, 0);
    cd_onnx_list axes;
    unsigned mask = 0;
    CD_TRY(cd_onnx_list_read(context, "axes", 1, &axes));
    if (axes.count > CD_RANK - x->dims.rank)
        return CD_REFUSE("its result has more than %d axes", CD_RANK);
    cd_dims dims = {.rank = x->dims.rank + axes.count};
    CD_TRY(cd_onnx_axes(&axes, dims.rank, &mask));
    if (x->value && context->batched && mask & 1)
        return cd_onnx_refuse_batch();
    for (int axis = 0, next = 0; axis < dims.rank; axis++)
        dims.at[axis] = mask >> axis & 1 ? 1 : x->dims.at[next++];
    return give_reshaped(context, &dims);
}

static cd_status lower_transpose(cd_onnx_context *context) {
    const cd_onnx_value *x = cd_onnx_input(context, 0);
    int rank = x->dims.rank, order[CD_RANK] = {0};
    cd_onnx_list list;
    unsigned mask = 0;
    CD_TRY(cd_onnx_list_read(context, "perm", -1, &list));
    CD_TRY(cd_onnx_axes(&list, rank, &mask));
    if (list.given && list.count != rank)
        return CD_REFUSE("its perm has %d numbers for %d axes", list.count, rank);
    for (int axis = 0; axis < rank; axis++)
        CD_TRY(cd_onnx_axis(list.given ? list.integer[axis] : -1 - axis, rank, &order[axis]));
    cd_onnx_value result;
    CD_TRY(cd_onnx_transpose(context, x, order, &result));
    return cd_onnx_give(context, 0, &result);
}

// Gives a constant, broadcast. Its elements follow the input's size if the shape does.
static cd_status give_expanded(cd_onnx_context *context, const cd_onnx_value *x,
                               const cd_dims *dims, const cd_onnx_list *shape) {
    cd_onnx_value result;
    CD_TRY(cd_onnx_expand(context, x, dims, &result));
    bool measured = false;
    for (int axis = 2; axis < shape->count; axis++)
        measured |= shape->element[axis].measured;
    for (int64_t i = 0, count = cd_dims_volume(dims); measured && i < count; i++)
        ((cd_onnx_element *)result.elements)[i].measured = true;
    return cd_onnx_give(context, 0, &result);
}

static cd_status lower_expand(cd_onnx_context *context) {
    const cd_onnx_value *x = cd_onnx_input(context, 0);
    cd_onnx_list list;
    cd_dims dims;
    CD_TRY(read_dims(context, 1, &list, &dims));
    if (!cd_dims_broadcast(&dims, &x->dims))
        return cd_onnx_refuse_pair(context, &x->dims, &dims);
    if (!x->value)
        return give_expanded(context, x, &dims, &list);
    if (context->batched && (dims.rank != x->dims.rank || dims.at[0] != context->batch))
        return cd_onnx_refuse_batch();
    cd_dims wide = cd_dims_widen(&x->dims, dims.rank);
    cd_onnx_value widened = cd_onnx_reshape(x, &wide);
    int lead = cd_onnx_lead(context, &dims);
    cd_value placed = 0;
    cd_shape shape;
    CD_TRY(cd_onnx_shape(context, &dims, lead, &shape));
    CD_TRY(cd_onnx_place(context, &widened, lead, &placed));
    return cd_onnx_give_tensor(context, cd_broadcast(context->graph, placed, &shape), &dims);
}

static cd_status lower_constant_of_shape(cd_onnx_context *context) {
    static const cd_onnx_element zero = {0};
    const cd_stored *stored = context->node->stored;
    cd_onnx_value number = {
        .elements = stored ? NULL : &zero, .stored = stored, .integer = stored && stored->integer};
    if (stored && cd_dims_volume(&stored->dims) != 1)
        return CD_REFUSE("its value must be one number");
    cd_onnx_list list;
    cd_dims dims;
    CD_TRY(read_dims(context, 0, &list, &dims));
    return give_expanded(context, &number, &dims, &list);
}

static cd_status lower_constant(cd_onnx_context *context) {
    const cd_stored *stored = context->node->stored;
    if (stored)
        return cd_onnx_give(
            context, 0,
            &(cd_onnx_value){.dims = stored->dims, .integer = stored->integer, .stored = stored});
    const Onnx__NodeProto *proto = context->node->proto;
    if (proto->n_attribute != 1 || strcmp(proto->attribute[0]->name, "value") == 0)
        return CD_REFUSE("it must have one value");
    const char *name = proto->attribute[0]->name; // value_int, value_floats and so on
    cd_onnx_list list;
    CD_TRY(cd_onnx_list_read(context, name, -1, &list));
    cd_onnx_value result = {.dims = {name[strlen(name) - 1] == 's', {list.count}},
                            .integer = strstr(name, "int") != NULL,
                            .elements = list.element};
    return cd_onnx_give(context, 0, &result);
}

static cd_status lower_shape(cd_onnx_context *context) {
    const cd_onnx_value *x = cd_onnx_input(context, 0);
    int64_t rank = x->dims.rank;
    int64_t ends[] = {cd_onnx_integer(context, "start", 0), cd_onnx_integer(context, "end", rank)};
    for (int i = 0; i < 2; i++)
        ends[i] = cd_min(cd_max(ends[i] < 0 ? ends[i] + rank : ends[i], 0), rank);
    cd_onnx_value result;
    cd_onnx_element *to = NULL;
    CD_TRY(cd_onnx_constant(context, &(cd_dims){1, {cd_max(ends[1] - ends[0], 0)}}, true, &result,
                            &to));
    for (int64_t axis = ends[0]; axis < ends[1]; axis++)
        *to++ = (cd_onnx_element){(double)x->dims.at[axis], .measured = x->value != 0};
    return cd_onnx_give(context, 0, &result);
}

static cd_status lower_range(cd_onnx_context *context) {
    double start = 0, limit = 0, step = 0;
    CD_TRY(cd_onnx_number(context, NULL, 0, &start));
    CD_TRY(cd_onnx_number(context, NULL, 1, &limit));
    CD_TRY(cd_onnx_number(context, NULL, 2, &step));
    double count = ceil((limit - start) / step);
    if (!(count < 0x1p60))
        return CD_REFUSE("it never gets from %g to %g in steps of %g", start, limit, step);
    const cd_onnx_value *end = cd_onnx_input(context, 1);
    bool measured = end->elements && cd_dims_volume(&end->dims) == 1 && end->elements->measured;
    cd_dims dims = {1, {(int64_t)fmax(count, 0)}};
    cd_onnx_value result;
    cd_onnx_element *to = NULL;
    CD_TRY(cd_onnx_constant(context, &dims, end->integer, &result, &to));
    for (int64_t i = 0; i < dims.at[0]; i++)
        to[i] = (cd_onnx_element){start + (double)i * step, measured};
    return cd_onnx_give(context, 0, &result);
}

// Tensors are fp32 whatever the model says, and 0 or 1 where it says boolean.
static cd_status lower_cast(cd_onnx_context *context) {
    cd_onnx_value x = *cd_onnx_input(context, 0), result;
    const cd_onnx_value *like = cd_onnx_input(context, 1);
    int64_t type = cd_onnx_integer(context, "to", 0);
    bool boolean = type == ONNX__TENSOR_PROTO__DATA_TYPE__BOOL;
    bool integer = like ? like->integer : !cd_onnx_type_is_float(type);
    if (!like && (type < 1 || type == ONNX__TENSOR_PROTO__DATA_TYPE__STRING ||
                  (integer && type > ONNX__TENSOR_PROTO__DATA_TYPE__UINT64)))
        return CD_REFUSE("a cast to number type %" PRId64 " of ONNX's list is not supported", type);
    if (x.value && integer && !boolean)
        return CD_REFUSE("a tensor cannot be cast to integers");
    if (x.value && boolean)
        x.value = cd_select(context->graph, x.value, cd_constant(context->graph, 1),
                            cd_constant(context->graph, 0));
    if (x.value || (!integer && !x.integer))
        return cd_onnx_give(context, 0, &x);
    const cd_onnx_element *from = NULL;
    cd_onnx_element *to = NULL;
    CD_TRY(cd_onnx_load(context, &x, &from));
    CD_TRY(cd_onnx_constant(context, &x.dims, integer, &result, &to));
    for (int64_t i = 0, count = cd_dims_volume(&x.dims); i < count; i++)
        to[i] = (cd_onnx_element){boolean ? from[i].number != 0 : trunc(from[i].number),
                                  from[i].measured};
    return cd_onnx_give(context, 0, &result);
}

const cd_onnx_operator cd_onnx_shape_operators[] = {
    {"Identity", lower_identity, 1, 1, 1, .folds = true},
    {"Reshape", lower_reshape, 2, 2, 1, true, .attributes = " allowzero:i"},
    {"Flatten", lower_flatten, 1, 1, 1, true, .attributes = " axis:i"},
    {"Squeeze", lower_squeeze, 1, 2, 1, true, .attributes = " axes:I"},
    {"Unsqueeze", lower_unsqueeze, 1, 2, 1, true, .attributes = " axes:I"},
    {"Transpose", lower_transpose, 1, 1, 1, true, .attributes = " perm:I"},
    {"Expand", lower_expand, 2, 2, 1, .folds = true},
    {"Cast", lower_cast, 1, 1, 1, true, .attributes = " to:i saturate:i"},
    {"CastLike", lower_cast, 2, 2, 1, true, " saturate:i", .glances = true},
    {"Shape", lower_shape, 1, 1, 0, true, " start:i end:i", .glances = true},
    {"Range", lower_range, 3, 3, .folds = true},
    {"ConstantOfShape", lower_constant_of_shape, 1, 1, 0, true, .attributes = " value:t"},
    {"Constant", lower_constant, 0, 0, 0, true,
     .attributes = " value:t value_int:i value_ints:I value_float:f value_floats:F"},
    {0},
};
