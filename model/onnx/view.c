// Between ONNX's tensors, of any rank and order, and the five axes of the step graph.
#include "model/layers/shuffle.h"
#include "model/onnx/operator.h"

cd_onnx_value cd_onnx_tensor(cd_value value, const cd_dims *dims) {
    cd_onnx_value tensor = {.known = true, .dims = *dims, .value = value, .base = *dims};
    for (int axis = 0; axis < CD_RANK; axis++)
        tensor.order[axis] = axis;
    return tensor;
}

// A transposition with its axes of 1 left out, and neighbours that stay neighbours merged. Two that
// move elements alike have the same one.
typedef struct {
    cd_dims extent;
    int64_t stride[CD_RANK]; // in the source
} movement;

static movement movement_of(const cd_dims *base, const int order[CD_RANK]) {
    int64_t strides[CD_RANK];
    cd_dims_strides(base, strides);
    movement moves = {0};
    for (int i = 0; i < base->rank; i++) {
        int64_t extent = base->at[order[i]], stride = strides[order[i]];
        int last = moves.extent.rank - 1;
        if (extent == 1)
            continue;
        if (last >= 0 && moves.stride[last] == extent * stride)
            extent *= moves.extent.at[last];
        else
            last = moves.extent.rank++;
        moves.extent.at[last] = extent;
        moves.stride[last] = stride;
    }
    return moves;
}

bool cd_onnx_in_order(const cd_onnx_value *x) {
    return movement_of(&x->base, x->order).extent.rank <= 1;
}

static bool is_only_transposed(const cd_onnx_value *x) {
    cd_dims permuted = cd_dims_permute(&x->base, x->order);
    return cd_dims_equal(&permuted, &x->dims);
}

cd_onnx_value cd_onnx_reshape(const cd_onnx_value *x, const cd_dims *dims) {
    cd_onnx_value result = x->value && cd_onnx_in_order(x) ? cd_onnx_tensor(x->value, dims) : *x;
    result.dims = *dims;
    result.expects = x->expects;
    return result;
}

// The same elements in c, d, h, w order, under another shape.
static cd_value reshape_value(cd_graph *graph, cd_value x, const cd_shape *shape) {
    cd_shape from = cd_value_shape(graph, x);
    if (cd_shape_equal(&from, shape))
        return x;
    cd_shuffle unflatten = {.to_space = true};
    memcpy(unflatten.block, &shape->extent[CD_D], sizeof unflatten.block);
    return cd_shuffle_pixels(graph, cd_flatten(graph, x), &unflatten);
}

// Whether one pixel shuffle, in either direction and either order, is the whole movement.
static bool find_shuffle(const cd_shape *from, const cd_shape *to, const movement *wanted,
                         cd_shuffle *shuffle) {
    // The source's axes are c, d, block, h, block, w, block if it is the shallow tensor, and
    // otherwise c and the three blocks, in either order, and d, h, w.
    static const int orders[2][2][CD_RANK] = {{{0, 2, 4, 6, 1, 3, 5}, {2, 4, 6, 0, 1, 3, 5}},
                                              {{0, 4, 1, 5, 2, 6, 3}, {3, 4, 0, 5, 1, 6, 2}}};
    bool to_space = to->extent[CD_C] < from->extent[CD_C];
    const int64_t *deep = (to_space ? from : to)->extent, *shallow = (to_space ? to : from)->extent;
    for (int major = 0; major < 2; major++) {
        cd_dims base = {.rank = 7};
        base.at[to_space && major ? 3 : 0] = shallow[CD_C];
        *shuffle = (cd_shuffle){.to_space = to_space, .block_major = major};
        for (int i = 0; i < CD_SPATIAL; i++) {
            if (shallow[CD_D + i] % deep[CD_D + i] != 0)
                return false;
            shuffle->block[i] = shallow[CD_D + i] / deep[CD_D + i];
            base.at[to_space ? 4 + i : 1 + 2 * i] = deep[CD_D + i];
            base.at[to_space ? i + !major : 2 + 2 * i] = shuffle->block[i];
        }
        movement moves = movement_of(&base, orders[to_space][major]);
        if (cd_dims_equal(&moves.extent, &wanted->extent) &&
            memcmp(moves.stride, wanted->stride, sizeof moves.stride) == 0)
            return true;
    }
    return false;
}

// From [a, b, rest] to [b, a, rest]. Where the rest is the pixels, no element leaves its pixel.
static cd_value swap_leading(cd_graph *graph, cd_value x, int64_t a, int64_t b) {
    cd_shape shape = cd_value_shape(graph, x);
    if (shape.extent[CD_C] != a * b)
        shape = (cd_shape){CD_FORM_BATCHED, {1, 1, 1, cd_shape_volume(&shape) / (a * b), a * b}};
    x = cd_shuffle_pixels(graph, reshape_value(graph, x, &shape),
                          &(cd_shuffle){.to_space = true, .block = {1, 1, b}});
    return cd_shuffle_pixels(graph, x, &(cd_shuffle){.block_major = true, .block = {1, 1, b}});
}

// Any movement: each axis in turn, from the last, is brought to the front.
static cd_value move_by_swaps(cd_graph *graph, cd_value x, const movement *moves) {
    int count = moves->extent.rank, sorted = count - 1;
    while (sorted > 0 && moves->stride[sorted - 1] > moves->stride[sorted])
        sorted--; // these keep their order, so moving the others before them is enough
    for (int i = sorted - 1; i >= 0; i--) {
        int64_t before = 1;
        for (int other = 0; other < count; other++) {
            bool moved = other > i && other < sorted;
            if (moved || moves->stride[other] > moves->stride[i])
                before *= moves->extent.at[other];
        }
        if (before > 1)
            x = swap_leading(graph, x, before, moves->extent.at[i]);
    }
    return x;
}

static cd_value arrange(const cd_onnx_context *context, const cd_onnx_value *x,
                        const cd_shape *shape) {
    cd_dims base = x->base;
    if (context->batched)
        base.at[0] = 1;
    movement moves = movement_of(&base, x->order);
    cd_shape from = cd_value_shape(context->graph, x->value);
    cd_shuffle shuffle;
    if (moves.extent.rank > 1 && find_shuffle(&from, shape, &moves, &shuffle))
        return cd_shuffle_pixels(context->graph, x->value, &shuffle);
    return reshape_value(context->graph, move_by_swaps(context->graph, x->value, &moves), shape);
}

int cd_onnx_lead(const cd_onnx_context *context, const cd_dims *dims) {
    return dims->rank > 0 && (context->batched || dims->at[0] == 1);
}

int cd_onnx_graph_axis(const cd_dims *dims, int lead, int axis) {
    return axis < lead ? CD_N : axis == lead ? CD_C : CD_C - (dims->rank - axis);
}

cd_status cd_onnx_shape(const cd_onnx_context *context, const cd_dims *dims, int lead,
                        cd_shape *shape) {
    if (dims->rank - lead > 1 + CD_SPATIAL)
        return CD_REFUSE("it computes on %s, which is more than channels and three spatial axes",
                         cd_dims_describe(context->pool, dims));
    *shape = cd_shape_of_channels(CD_FORM_BATCHED, 1);
    for (int axis = lead; axis < dims->rank; axis++)
        shape->extent[cd_onnx_graph_axis(dims, lead, axis)] = dims->at[axis];
    return cd_shape_check(shape, "tensor");
}

static cd_status place_constant(cd_onnx_context *context, const cd_onnx_value *x, int lead,
                                cd_shape shape, cd_value *value) {
    shape.form = CD_FORM_SHARED;
    int64_t count = cd_dims_volume(&x->dims);
    const cd_onnx_element *elements = x->elements;
    if (count == 1)
        CD_TRY(cd_onnx_load(context, x, &elements));
    bool uniform = elements && count > 0, measured = false;
    for (int64_t i = 0; elements && i < count; i++) {
        uniform &= elements[i].number == elements[0].number;
        measured |= elements[i].measured;
    }
    if (uniform) {
        *value =
            cd_broadcast(context->graph, cd_constant(context->graph, elements[0].number), &shape);
        return CD_OK;
    }
    if (lead && x->dims.at[0] != 1)
        return cd_onnx_refuse_batch();
    // Training and validation share their states, but need not share a size.
    if (measured && cd_shape_pixels(&shape) > 1 && context->lowering->training)
        return CD_REFUSE("a constant image that follows the input's size cannot be trained with");
    return cd_onnx_state(context, -1, x, cd_state_listed(context->pool, &shape, NULL, 0), value);
}

cd_status cd_onnx_place(cd_onnx_context *context, const cd_onnx_value *x, int lead,
                        cd_value *value) {
    cd_shape shape;
    CD_TRY(cd_onnx_shape(context, &x->dims, lead, &shape));
    if (!x->value)
        return place_constant(context, x, lead, shape, value);
    *value = arrange(context, x, &shape);
    return CD_OK;
}

cd_status cd_onnx_image(cd_onnx_context *context, cd_value *x) {
    const cd_onnx_value *input = cd_onnx_input(context, 0);
    if (input->dims.rank < 3 || !cd_onnx_lead(context, &input->dims))
        return CD_REFUSE("it needs [n, c, spatial axes], but its input is %s",
                         cd_dims_describe(context->pool, &input->dims));
    return cd_onnx_place(context, input, 1, x);
}

cd_status cd_onnx_give_image(cd_onnx_context *context, cd_value y) {
    cd_dims dims = cd_onnx_input(context, 0)->dims;
    cd_shape shape = cd_value_shape(context->graph, y);
    for (int axis = 1; axis < dims.rank; axis++)
        dims.at[axis] = shape.extent[cd_onnx_graph_axis(&dims, 1, axis)];
    return cd_onnx_give_tensor(context, y, &dims);
}

static cd_status transpose_constant(cd_onnx_context *context, const cd_onnx_value *x,
                                    const int order[CD_RANK], cd_onnx_value *result) {
    cd_dims dims = cd_dims_permute(&x->dims, order);
    bool moves = movement_of(&x->dims, order).extent.rank > 1;
    bool matrix = !x->elements && dims.rank == 2 && x->stored->dims.rank == 2 &&
                  x->dims.at[0] == x->stored->dims.at[x->transposed];
    if (!moves || matrix) {
        *result = cd_onnx_reshape(x, &dims);
        result->transposed ^= moves;
        return CD_OK;
    }
    int64_t strides[CD_RANK], steps[CD_RANK] = {0};
    cd_dims_strides(&x->dims, strides);
    for (int axis = 0; axis < dims.rank; axis++)
        steps[axis] = strides[order[axis]];
    return cd_onnx_stride(context, x, &dims, 0, steps, result);
}

cd_status cd_onnx_transpose(cd_onnx_context *context, const cd_onnx_value *x,
                            const int order[CD_RANK], cd_onnx_value *result) {
    if (!x->value)
        return transpose_constant(context, x, order, result);
    if (context->batched && order[0] != 0)
        return cd_onnx_refuse_batch();
    cd_onnx_value from = *x;
    if (!is_only_transposed(x)) { // a view holds one transposition, so the earlier one is made
        cd_shape shape = cd_value_shape(context->graph, x->value);
        int lead = cd_onnx_lead(context, &x->dims);
        if (x->dims.rank - lead <= 1 + CD_SPATIAL)
            CD_TRY(cd_onnx_shape(context, &x->dims, lead, &shape));
        from = cd_onnx_tensor(arrange(context, x, &shape), &x->dims);
    }
    cd_onnx_value moved = from;
    for (int axis = 0; axis < from.dims.rank; axis++)
        moved.order[axis] = from.order[order[axis]];
    moved.dims = cd_dims_permute(&from.dims, order);
    *result = moved;
    return CD_OK;
}

cd_onnx_value cd_onnx_untransposed(const cd_onnx_value *x, int order[CD_RANK]) {
    bool only = is_only_transposed(x);
    for (int axis = 0; axis < CD_RANK; axis++)
        order[axis] = only ? x->order[axis] : axis;
    return only ? cd_onnx_tensor(x->value, &x->base) : *x;
}
