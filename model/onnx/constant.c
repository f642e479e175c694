// Constants: as numbers for shape arithmetic, and as states of the step graph.
#include <inttypes.h>
#include <math.h>

#include "model/onnx/operator.h"

enum { MOST_ELEMENTS = 1 << 22 };

typedef struct cd_onnx_parameter {
    int state; // its number plus 1, or 0 if the slot has none yet
    bool transposed;
} parameter;

cd_status cd_onnx_spend(cd_onnx_context *context, int64_t elements) {
    if (elements > MOST_ELEMENTS - context->elements)
        return CD_REFUSE("the model computes more than the limit of %d constant numbers; export it "
                         "with constant folding",
                         MOST_ELEMENTS);
    context->elements += elements;
    return CD_OK;
}

cd_status cd_onnx_constant(cd_onnx_context *context, const cd_dims *dims, bool integer,
                           cd_onnx_value *value, cd_onnx_element **elements) {
    CD_TRY(cd_onnx_spend(context, cd_dims_volume(dims)));
    *elements = CD_NEW(context->pool, cd_onnx_element, cd_dims_volume(dims));
    *value = (cd_onnx_value){.dims = *dims, .integer = integer, .elements = *elements};
    return CD_OK;
}

cd_status cd_onnx_load(cd_onnx_context *context, const cd_onnx_value *constant,
                       const cd_onnx_element **elements) {
    *elements = constant->elements;
    if (constant->elements)
        return CD_OK;
    cd_onnx_value loaded;
    cd_onnx_element *to = NULL;
    CD_TRY(cd_onnx_constant(context, &constant->dims, constant->integer, &loaded, &to));
    int64_t count = cd_dims_volume(&constant->dims);
    double *numbers = CD_NEW(context->pool, double, count);
    CD_TRY(cd_stored_read(constant->stored, 0, count, CD_F64, numbers));
    const int64_t *matrix = constant->stored->dims.at;
    for (int64_t i = 0; i < count; i++)
        to[constant->transposed ? i % matrix[1] * matrix[0] + i / matrix[1] : i].number =
            numbers[i];
    *elements = to;
    return CD_OK;
}

cd_status cd_onnx_stride(cd_onnx_context *context, const cd_onnx_value *constant,
                         const cd_dims *dims, int64_t first, const int64_t steps[CD_RANK],
                         cd_onnx_value *result) {
    const cd_onnx_element *from = NULL;
    cd_onnx_element *to = NULL;
    CD_TRY(cd_onnx_load(context, constant, &from));
    CD_TRY(cd_onnx_constant(context, dims, constant->integer, result, &to));
    for (int64_t i = 0, count = cd_dims_volume(dims); i < count; i++) {
        int64_t source = first, rest = i;
        for (int axis = dims->rank - 1; axis >= 0; rest /= dims->at[axis--])
            source += rest % dims->at[axis] * steps[axis];
        to[i] = from[source];
    }
    return CD_OK;
}

cd_status cd_onnx_expand(cd_onnx_context *context, const cd_onnx_value *constant,
                         const cd_dims *dims, cd_onnx_value *result) {
    cd_dims wide = cd_dims_widen(&constant->dims, dims->rank);
    int64_t steps[CD_RANK] = {0};
    cd_dims_strides(&wide, steps);
    for (int axis = 0; axis < wide.rank; axis++)
        steps[axis] *= wide.at[axis] != 1;
    return cd_onnx_stride(context, constant, dims, 0, steps, result);
}

static cd_status read_constant(const void *context, int64_t first, int64_t count, float *values) {
    const cd_onnx_value *constant = context;
    if (!constant->elements)
        return cd_stored_read(constant->stored, first, count, CD_F32, values);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)constant->elements[first + i].number;
    return CD_OK;
}

// The file holds the filters last, so each read gives one element of several filters.
static cd_status gather_transposed(const cd_shape *shape, const cd_stored *stored,
                                   const cd_view *view) {
    enum { CHUNK = 1024 };
    const int64_t *extent = shape->extent;
    cd_box filter = view->box;
    filter.end[CD_N] = filter.begin[CD_N] + 1;
    for (int64_t i = 0, count = cd_box_volume(&filter); i < count; i++) {
        int64_t at[CD_AXES];
        cd_box_position(&filter, i, at);
        int64_t row =
            ((at[CD_C] * extent[CD_D] + at[CD_D]) * extent[CD_H] + at[CD_H]) * extent[CD_W] +
            at[CD_W];
        for (; at[CD_N] < view->box.end[CD_N]; at[CD_N] += CHUNK) {
            float values[CHUNK], *to = (float *)view->data + cd_view_offset(view, at);
            int64_t run = cd_min(CHUNK, view->box.end[CD_N] - at[CD_N]);
            CD_TRY(cd_stored_read(stored, row * extent[CD_N] + at[CD_N], run, CD_F32, values));
            for (int64_t k = 0; k < run; k++)
                to[k * view->stride[CD_N]] = values[k];
        }
    }
    return CD_OK;
}

static cd_status initialize(const cd_state *state, uint64_t seed, const cd_view *view) {
    (void)seed;
    const cd_onnx_value *constant = state->initializer;
    CD_TRY(constant->transposed ? gather_transposed(&state->shape, constant->stored, view)
                                : cd_state_gather(&state->shape, view, read_constant, constant));
    // A constant may be infinite, as a bound or a mask is.
    int64_t count = state->role == CD_STATE_CONSTANT ? 0 : cd_box_volume(&view->box);
    bool finite = true;
    for (int64_t i = 0; i < count; i++)
        finite &= isfinite(((const float *)view->data)[i]) != 0;
    return finite ? CD_OK
                  : CD_REFUSE("the ONNX model's %s holds a value that is not finite", state->name);
}

static cd_status take_values(cd_onnx_context *context, const cd_onnx_value *constant,
                             cd_state *state) {
    cd_onnx_value *kept = CD_NEW(context->pool, cd_onnx_value, 1);
    *kept = *constant;
    if (kept->transposed && kept->stored->dims.at[1] != state->shape.extent[CD_N]) {
        CD_TRY(cd_onnx_load(context, constant, &kept->elements));
        kept->transposed = false;
    }
    state->initialize = initialize;
    state->initializer = kept;
    state->pretrained = true;
    return CD_OK;
}

// A name that serves several nodes alike is one state: their weights are tied.
static int add_parameter(cd_onnx_context *context, int input, const cd_onnx_value *constant,
                         cd_state *state) {
    parameter *known = &context->parameters[constant->slot];
    state->name = context->model->slots[constant->slot].name;
    if (known->state) {
        const cd_state *other = cd_graph_state_at(context->graph, known->state - 1);
        if (other->role == CD_STATE_PARAMETER && state->role == CD_STATE_PARAMETER &&
            known->transposed == constant->transposed &&
            cd_shape_equal(&other->shape, &state->shape))
            return known->state - 1;
        state->name = cd_pool_printf(context->pool, "%s:%d:%d", state->name,
                                     (int)(context->node - context->model->nodes), input);
    }
    const cd_dims *dims = &constant->stored->dims;
    if (dims->rank <= CD_AXES) {
        state->stored_rank = dims->rank;
        for (int axis = 0; axis < dims->rank; axis++)
            state->stored[axis] = dims->at[constant->transposed ? 1 - axis : axis];
    }
    state->frozen = context->lowering->layer->frozen;
    cd_graph_state(context->graph, state);
    int number = cd_graph_state_count(context->graph) - 1;
    if (!known->state)
        *known = (parameter){number + 1, constant->transposed};
    return number;
}

cd_status cd_onnx_state(cd_onnx_context *context, int input, const cd_onnx_value *constant,
                        cd_state fresh, cd_value *state) {
    CD_TRY(cd_shape_check(&fresh.shape, "constant"));
    CD_REQUIRE(cd_shape_volume(&fresh.shape) == cd_dims_volume(&constant->dims));
    int node = (int)(context->node - context->model->nodes);
    bool trained = constant->trainable && !constant->integer && fresh.role != CD_STATE_CONSTANT;
    if (!trained || !context->lowering->layer->reinit)
        CD_TRY(take_values(context, constant, &fresh));
    if (!trained) {
        fresh.role = CD_STATE_CONSTANT;
        fresh.name = cd_pool_printf(context->pool, "constant %d of node %d",
                                    context->node_constants++, node);
        *state = cd_graph_state(context->graph, &fresh);
        return CD_OK;
    }
    if (!context->parameters)
        context->parameters = CD_NEW(context->pool, parameter, context->model->slot_count);
    int number = add_parameter(context, input, constant, &fresh);
    const cd_onnx_value *taken = cd_onnx_input(context, input);
    *CD_PUSH(context->pool, context->bindings, context->binding_count) = (cd_onnx_binding){
        node, input, number, taken->dims, .transposed = taken->transposed != constant->transposed};
    *state = cd_graph_state_value(context->graph, number);
    return CD_OK;
}

cd_status cd_onnx_channel_state(cd_onnx_context *context, int input, cd_state fresh,
                                cd_value *state) {
    const cd_onnx_value *constant = cd_onnx_input(context, input);
    *state = 0;
    if (!constant)
        return CD_OK;
    if (cd_dims_volume(&constant->dims) != fresh.shape.extent[CD_C])
        return CD_REFUSE("its input '%s' is %s, but there are %" PRId64 " channels",
                         context->node->proto->input[input],
                         cd_dims_describe(context->pool, &constant->dims),
                         fresh.shape.extent[CD_C]);
    return cd_onnx_state(context, input, constant, fresh, state);
}
