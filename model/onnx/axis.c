// The operators that cut, join and pad along axes, on tensors and on constants.
#include <inttypes.h>

#include "model/layers/merge.h"
#include "model/layers/pad.h"
#include "model/layers/types.h"
#include "model/onnx/operator.h"

// The product of the axes from `first` up to `end`.
static int64_t product(const cd_dims *dims, int first, int end) {
    int64_t volume = 1;
    for (int axis = first; axis < end; axis++)
        volume *= dims->at[axis];
    return volume;
}

// The lead under which `axis` is not the samples'.
static cd_status lead_before(const cd_onnx_context *context, const cd_dims *dims, int axis,
                             int *lead) {
    *lead = axis > 0 && cd_onnx_lead(context, dims);
    return axis == 0 && context->batched ? cd_onnx_refuse_batch() : CD_OK;
}

typedef struct {
    int axis;
    int64_t first, step, count;
} selection;

static cd_status select_from_tensor(cd_onnx_context *context, const selection *part,
                                    cd_onnx_value *x) {
    cd_dims dims = x->dims;
    int lead = 0, axis = part->axis;
    CD_TRY(lead_before(context, &dims, axis, &lead));
    if (part->count < 1)
        return CD_REFUSE("it takes nothing of axis %d, which has %" PRId64, axis, dims.at[axis]);
    if (part->step != 1 && axis == lead) { // only a spatial axis can be stepped along
        cd_dims spatial = {4,
                           {context->batch, 1, dims.at[axis], product(&dims, axis + 1, dims.rank)}};
        *x = cd_onnx_reshape(x, &spatial);
        lead = 1;
        axis = 2;
    }
    cd_value y = 0;
    CD_TRY(cd_onnx_place(context, x, lead, &y));
    int along = cd_onnx_graph_axis(&x->dims, lead, axis);
    cd_padding crop = {0};
    crop.before[along] = -part->first;
    crop.after[along] = part->first + part->count - dims.at[part->axis];
    if (part->step == 1)
        CD_TRY(cd_pad_apply(context->graph, y, &crop, &y));
    else
        y = cd_take_every(context->graph, y, along, part->first, part->step, part->count);
    dims.at[part->axis] = part->count;
    *x = cd_onnx_tensor(y, &dims);
    return CD_OK;
}

static cd_status select_along(cd_onnx_context *context, selection part, cd_onnx_value *x) {
    if (part.count <= 1)
        part.step = 1;
    if (part.step == 1 && part.count == x->dims.at[part.axis])
        return CD_OK;
    if (x->value)
        return select_from_tensor(context, &part, x);
    cd_onnx_value whole = *x;
    cd_dims dims = whole.dims;
    int64_t steps[CD_RANK] = {0};
    cd_dims_strides(&dims, steps);
    int64_t first = part.first * steps[part.axis];
    steps[part.axis] *= part.step;
    dims.at[part.axis] = part.count;
    return cd_onnx_stride(context, &whole, &dims, first, steps, x);
}

// As Python slices.
static selection slice_of(int axis, int64_t extent, int64_t start, int64_t end, int64_t step) {
    int64_t least = step > 0 ? 0 : -1, most = extent + least;
    start = cd_min(cd_max(start < 0 ? start + extent : start, 0), most);
    end = cd_min(cd_max(end < 0 ? end + extent : end, least), most);
    int64_t count =
        step > 0 ? cd_ceil_divide(end - start, step) : cd_ceil_divide(start - end, -step);
    return (selection){axis, start, step, cd_max(count, 0)};
}

static cd_status lower_slice(cd_onnx_context *context) {
    cd_onnx_value x = *cd_onnx_input(context, 0);
    cd_onnx_list starts, ends, axes, steps;
    unsigned mask = 0;
    CD_TRY(cd_onnx_list_read(context, "starts", 1, &starts));
    CD_TRY(cd_onnx_list_read(context, "ends", 2, &ends));
    CD_TRY(cd_onnx_list_read(context, "axes", 3, &axes));
    CD_TRY(cd_onnx_list_read(context, NULL, 4, &steps));
    CD_TRY(cd_onnx_axes(&axes, x.dims.rank, &mask));
    if (ends.count != starts.count || (axes.given && axes.count != starts.count) ||
        (steps.given && steps.count != starts.count))
        return CD_REFUSE("its starts, ends, axes and steps differ in number");
    for (int i = 0, axis = 0; i < starts.count; i++) {
        CD_TRY(cd_onnx_axis(axes.given ? axes.integer[i] : i, x.dims.rank, &axis));
        int64_t step = steps.given ? steps.integer[i] : 1, end = ends.integer[i];
        if (step == 0)
            return CD_REFUSE("it has a step of 0");
        // A crop that is counted from the far edge suits any size.
        if (x.value && axis >= 2 && context->resized && !ends.element[i].measured && step > 0 &&
            end > 0 && end < INT32_MAX)
            return cd_onnx_refuse_baked("end", &ends, context->pool);
        CD_TRY(select_along(context, slice_of(axis, x.dims.at[axis], starts.integer[i], end, step),
                            &x));
    }
    return cd_onnx_give(context, 0, &x);
}

static cd_status lower_split(cd_onnx_context *context) {
    const cd_onnx_value *x = cd_onnx_input(context, 0);
    int axis = 0, count = context->node->output_count;
    cd_onnx_list sizes;
    CD_TRY(cd_onnx_axis(cd_onnx_integer(context, "axis", 0), x->dims.rank, &axis));
    CD_TRY(cd_onnx_list_read(context, "split", 1, &sizes));
    if (sizes.given && sizes.count != count)
        return CD_REFUSE("it has %d sizes for %d outputs", sizes.count, count);
    int64_t extent = x->dims.at[axis], first = 0;
    for (int i = 0; i < count; i++) {
        int64_t size =
            sizes.given ? sizes.integer[i] : cd_min(cd_ceil_divide(extent, count), extent - first);
        if (size < 0 || size > extent - first || (i == count - 1 && size != extent - first))
            return CD_REFUSE("its sizes do not add up to the %" PRId64 " of axis %d", extent, axis);
        cd_onnx_value part = *x;
        CD_TRY(select_along(context, (selection){axis, first, 1, size}, &part));
        CD_TRY(cd_onnx_give(context, i, &part));
        first += size;
    }
    return CD_OK;
}

// Copies `count` positions of an axis. Both constants have the same other axes.
static void copy_along(cd_onnx_element *to, const cd_dims *to_dims, int64_t to_first,
                       const cd_onnx_element *from, const cd_dims *from_dims,
                       const selection *part) {
    int axis = part->axis;
    int64_t inner = product(from_dims, axis + 1, from_dims->rank);
    int64_t outer = inner * part->count == 0 ? 0 : product(from_dims, 0, axis);
    for (int64_t i = 0; i < outer; i++)
        memcpy(to + (i * to_dims->at[axis] + to_first) * inner,
               from + (i * from_dims->at[axis] + part->first) * inner,
               (size_t)(part->count * inner) * sizeof *to);
}

static cd_status gather_constant(cd_onnx_context *context, int axis, const int64_t *indices,
                                 int count, cd_onnx_value *x) {
    cd_onnx_value whole = *x;
    cd_dims dims = whole.dims;
    dims.at[axis] = count;
    const cd_onnx_element *from = NULL;
    cd_onnx_element *to = NULL;
    CD_TRY(cd_onnx_load(context, &whole, &from));
    CD_TRY(cd_onnx_constant(context, &dims, whole.integer, x, &to));
    for (int i = 0; i < count; i++)
        copy_along(to, &dims, i, from, &whole.dims, &(selection){axis, indices[i], 1, 1});
    return CD_OK;
}

static cd_status lower_gather(cd_onnx_context *context) {
    cd_onnx_value x = *cd_onnx_input(context, 0);
    const cd_dims *picked = &cd_onnx_input(context, 1)->dims;
    int axis = 0;
    cd_onnx_list list;
    CD_TRY(cd_onnx_axis(cd_onnx_integer(context, "axis", 0), x.dims.rank, &axis));
    CD_TRY(cd_onnx_list_read(context, NULL, 1, &list));
    if (x.dims.rank - 1 + picked->rank > CD_RANK)
        return CD_REFUSE("its result has more than %d axes", CD_RANK);
    int64_t extent = x.dims.at[axis], *indices = CD_NEW(context->pool, int64_t, list.count + 2);
    bool even = true;
    for (int i = 0; i < list.count; i++) {
        if (list.integer[i] < -extent || list.integer[i] >= extent)
            return CD_REFUSE("it takes index %" PRId64 " of an axis of %" PRId64, list.integer[i],
                             extent);
        indices[i] = list.integer[i] + (list.integer[i] < 0 ? extent : 0);
        even &= i == 0 || indices[i] - indices[i - 1] == indices[1] - indices[0];
    }
    int64_t step = indices[1] - indices[0];
    if (x.value && (!even || (step == 0 && list.count > 1)))
        return CD_REFUSE("from a tensor, it can take only indices that are evenly spaced");
    cd_dims dims = {0};
    for (int i = 0; i < x.dims.rank; i++)
        for (int k = 0; k < (i == axis ? picked->rank : 1); k++)
            dims.at[dims.rank++] = i == axis ? picked->at[k] : x.dims.at[i];
    CD_TRY(x.value ? select_along(context, (selection){axis, indices[0], step, list.count}, &x)
                   : gather_constant(context, axis, indices, list.count, &x));
    x = cd_onnx_reshape(&x, &dims);
    return cd_onnx_give(context, 0, &x);
}

static cd_status concatenate_constants(cd_onnx_context *context, int axis, const cd_dims *dims) {
    cd_onnx_value result;
    cd_onnx_element *to = NULL;
    CD_TRY(cd_onnx_constant(context, dims, cd_onnx_input(context, 0)->integer, &result, &to));
    int64_t first = 0;
    for (int i = 0; i < context->node->input_count; i++) {
        const cd_onnx_value *x = cd_onnx_input(context, i);
        const cd_onnx_element *from = NULL;
        CD_TRY(cd_onnx_load(context, x, &from));
        copy_along(to, dims, first, from, &x->dims, &(selection){axis, 0, 1, x->dims.at[axis]});
        first += x->dims.at[axis];
    }
    return cd_onnx_give(context, 0, &result);
}

static cd_status concatenate_tensors(cd_onnx_context *context, int axis, const cd_dims *dims) {
    int count = context->node->input_count, lead = 0;
    cd_value *values = CD_NEW(context->pool, cd_value, count), y = 0;
    CD_TRY(lead_before(context, dims, axis, &lead));
    for (int i = 0; i < count; i++) {
        CD_TRY(cd_onnx_place(context, cd_onnx_input(context, i), lead, &values[i]));
        cd_shape shape = cd_value_shape(context->graph, values[i]);
        shape.form = CD_FORM_BATCHED;
        values[i] = cd_broadcast(context->graph, values[i], &shape);
    }
    CD_TRY(cd_concatenate(context->pool, context->graph, values, count,
                          cd_onnx_graph_axis(dims, lead, axis), &y));
    return cd_onnx_give_tensor(context, y, dims);
}

static cd_status lower_concat(cd_onnx_context *context) {
    const cd_dims *first = &cd_onnx_input(context, 0)->dims;
    cd_dims dims = *first;
    int axis = 0;
    bool varies = false;
    CD_TRY(cd_onnx_axis(cd_onnx_integer(context, "axis", 1), dims.rank, &axis));
    dims.at[axis] = 0;
    for (int i = 0; i < context->node->input_count; i++) {
        const cd_onnx_value *x = cd_onnx_input(context, i);
        cd_dims others = x->dims;
        others.at[axis] = dims.at[axis];
        if (!cd_dims_equal(&others, &dims))
            return cd_onnx_refuse_pair(context, first, &x->dims);
        dims.at[axis] += x->dims.at[axis];
        if (cd_dims_volume(&dims) == INT64_MAX)
            return CD_REFUSE("its result is too large");
        varies |= x->value != 0;
    }
    return varies ? concatenate_tensors(context, axis, &dims)
                  : concatenate_constants(context, axis, &dims);
}

// Before and after each axis of the input.
static cd_status read_pads(cd_onnx_context *context, int rank, int64_t amounts[2][CD_RANK]) {
    cd_onnx_list pads, axes;
    unsigned mask = 0;
    CD_TRY(cd_onnx_list_read(context, "pads", 1, &pads));
    CD_TRY(cd_onnx_list_read(context, NULL, 3, &axes));
    CD_TRY(cd_onnx_axes(&axes, rank, &mask));
    int count = axes.given ? axes.count : rank;
    if (pads.count != 2 * count)
        return CD_REFUSE("it has %d pads for %d axes", pads.count, count);
    for (int i = 0, axis = 0; i < pads.count; i++) {
        CD_TRY(cd_onnx_axis(axes.given ? axes.integer[i % count] : i % count, rank, &axis));
        if (pads.integer[i] < -CD_MOST_SIZE || pads.integer[i] > CD_MOST_SIZE)
            return CD_REFUSE("it pads by %" PRId64 "; the limit is 2^24", pads.integer[i]);
        amounts[i / count][axis] = pads.integer[i];
    }
    return CD_OK;
}

static cd_status lower_pad(cd_onnx_context *context) {
    static const char *const modes[] = {"constant", "reflect", "edge", "wrap", NULL};
    const cd_onnx_value *x = cd_onnx_input(context, 0);
    cd_dims dims = x->dims;
    int64_t amounts[2][CD_RANK] = {0};
    int mode = 0, lead = 0;
    CD_TRY(read_pads(context, dims.rank, amounts));
    CD_TRY(cd_onnx_word(context, "mode", modes, &mode));
    cd_padding padding = {.mode = (cd_pad_mode)mode};
    CD_TRY(cd_onnx_number(context, "value", 2, &padding.constant));
    CD_TRY(lead_before(context, &dims, amounts[0][0] == 0 && amounts[1][0] == 0, &lead));
    cd_value y = 0;
    CD_TRY(cd_onnx_place(context, x, lead, &y));
    for (int axis = lead; axis < dims.rank; axis++) {
        int along = cd_onnx_graph_axis(&dims, lead, axis);
        padding.before[along] = amounts[0][axis];
        padding.after[along] = amounts[1][axis];
        dims.at[axis] += amounts[0][axis] + amounts[1][axis];
    }
    if (mode != CD_PAD_CONSTANT && (padding.before[CD_C] || padding.after[CD_C]))
        return CD_REFUSE("the mode '%s' can pad only spatial axes", modes[mode]);
    CD_TRY(cd_pad_apply(context->graph, y, &padding, &y));
    return cd_onnx_give_tensor(context, y, &dims);
}

const cd_onnx_operator cd_onnx_axis_operators[] = {
    {"Slice", lower_slice, 1, 5, 1, true, .attributes = " starts:I ends:I axes:I"},
    {"Split", lower_split, 1, 2, 1, true, .attributes = " axis:i split:I num_outputs:i"},
    {"Gather", lower_gather, 2, 2, 1, true, .attributes = " axis:i"},
    {"Concat", lower_concat, 1, CD_ANY_INPUTS, CD_ANY_INPUTS, true, .attributes = " axis:i"},
    {"Pad", lower_pad, 1, 4, 1, .attributes = " mode:s pads:I value:f"},
    {0},
};
