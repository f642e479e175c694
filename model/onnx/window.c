// The operators that move along the spatial axes: pools, Resize, and DepthToSpace with its inverse.
#include "model/onnx/window.h"

#include <inttypes.h>

#include "model/layers/pool.h"
#include "model/layers/shuffle.h"
#include "model/layers/types.h"
#include "model/layers/upsample.h"

// An attribute with `rows` numbers for each spatial axis. What it leaves out stays as it is.
static cd_status read_spatial(cd_onnx_context *context, const char *name, int64_t least, int rows,
                              int64_t *const *to) {
    int dims = cd_onnx_input(context, 0)->dims.rank - 2;
    cd_onnx_list list;
    CD_TRY(cd_onnx_list_read(context, name, -1, &list));
    if (list.count != 0 && list.count != rows * dims)
        return CD_REFUSE("its %s has %d numbers for %d spatial axes", name, list.count, dims);
    for (int i = 0; i < list.count; i++) {
        if (list.integer[i] < least || list.integer[i] > CD_MOST_SIZE)
            return CD_REFUSE("its %s has %" PRId64 ", which is not from %" PRId64 " to 2^24", name,
                             list.integer[i], least);
        to[i / dims][CD_SPATIAL - dims + i % dims] = list.integer[i];
    }
    return CD_OK;
}

typedef enum { PADS_GIVEN, PADS_NONE, PADS_MORE_AFTER, PADS_MORE_BEFORE } automatic_pads;

static void share_padding(cd_geometry *geometry, int axis, int64_t total, automatic_pads pads) {
    int64_t half = cd_floor_divide(total, 2);
    geometry->window.pad[axis] = pads == PADS_MORE_AFTER ? half : total - half;
    geometry->after[axis] = total - geometry->window.pad[axis];
}

static cd_status complete_padding(cd_onnx_context *context, bool transposed,
                                  cd_geometry *geometry) {
    static const char *const words[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", NULL};
    int pads = 0;
    int64_t extra[CD_SPATIAL] = {0}, wanted[CD_SPATIAL] = {0};
    cd_shape shape;
    CD_TRY(cd_onnx_word(context, "auto_pad", words, &pads));
    CD_TRY(read_spatial(context, "output_padding", 0, 1, (int64_t *[]){extra}));
    CD_TRY(read_spatial(context, "output_shape", 1, 1, (int64_t *[]){wanted}));
    CD_TRY(cd_onnx_shape(context, &cd_onnx_input(context, 0)->dims, 1, &shape));
    for (int axis = 0; axis < CD_SPATIAL; axis++) {
        int64_t inputs = shape.extent[CD_D + axis], stride = geometry->window.stride[axis];
        int64_t windows = transposed ? inputs : cd_ceil_divide(inputs, stride);
        int64_t reach = (windows - 1) * stride + cd_window_span(&geometry->window, axis);
        if (wanted[axis] && context->resized)
            return CD_REFUSE("its output_shape is a constant that was made for the exported size");
        if (transposed && (wanted[axis] || pads >= PADS_MORE_AFTER))
            share_padding(geometry, axis,
                          reach + extra[axis] - (wanted[axis] ? wanted[axis] : inputs * stride),
                          pads);
        else if (pads != PADS_GIVEN)
            share_padding(geometry, axis, pads == PADS_NONE ? 0 : cd_max(reach - inputs, 0), pads);
        geometry->after[axis] -= extra[axis];
    }
    return CD_OK;
}

cd_status cd_onnx_geometry(cd_onnx_context *context, const int64_t kernel[CD_SPATIAL],
                           bool transposed, cd_geometry *geometry) {
    *geometry = (cd_geometry){.window = {{1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {0}},
                              .ceil = cd_onnx_integer(context, "ceil_mode", 0) != 0};
    cd_window *window = &geometry->window;
    if (kernel)
        memcpy(window->size, kernel, sizeof window->size);
    else if (!cd_onnx_attribute(context, "kernel_shape"))
        return CD_REFUSE("it has no kernel_shape");
    CD_TRY(read_spatial(context, "kernel_shape", 1, 1, (int64_t *[]){window->size}));
    if (kernel && memcmp(window->size, kernel, sizeof window->size) != 0)
        return CD_REFUSE("its kernel_shape is not that of its weights");
    CD_TRY(read_spatial(context, "strides", 1, 1, (int64_t *[]){window->stride}));
    CD_TRY(read_spatial(context, "dilations", 1, 1, (int64_t *[]){window->dilation}));
    CD_TRY(read_spatial(context, "pads", 0, 2, (int64_t *[]){window->pad, geometry->after}));
    return complete_padding(context, transposed, geometry);
}

static cd_status lower_pool(cd_onnx_context *context) {
    cd_value x = 0, y = 0;
    cd_geometry geometry;
    CD_TRY(cd_onnx_image(context, &x));
    CD_TRY(cd_onnx_geometry(context, NULL, false, &geometry));
    if (cd_onnx_node_is(context->node, "MaxPool")) {
        CD_TRY(cd_max_pool_apply(context->graph, x, &geometry, &y));
        return cd_onnx_give_image(context, y);
    }
    for (int axis = 0; axis < CD_SPATIAL; axis++)
        if (geometry.window.dilation[axis] != 1)
            return CD_REFUSE("dilations other than 1 are not supported");
    bool count_padding = cd_onnx_integer(context, "count_include_pad", 0) != 0;
    CD_TRY(cd_avg_pool_apply(context->graph, x, &geometry, count_padding, &y));
    return cd_onnx_give_image(context, y);
}

static cd_status lower_blocks(cd_onnx_context *context) {
    cd_value x = 0, y = 0;
    int channel_major = 0;
    CD_TRY(cd_onnx_image(context, &x));
    CD_TRY(cd_onnx_word(context, "mode", (const char *[]){"DCR", "CRD", NULL}, &channel_major));
    int64_t block = cd_onnx_integer(context, "blocksize", 0);
    if (cd_onnx_input(context, 0)->dims.rank != 4 || block < 1 || block > 4096)
        return CD_REFUSE("it needs [n, c, h, w] and a blocksize from 1 to 4096");
    cd_shuffle shuffle = {.to_space = cd_onnx_node_is(context->node, "DepthToSpace"),
                          .block_major = !channel_major,
                          .block = {1, block, block}};
    CD_TRY(cd_shuffle_apply(context->graph, x, &shuffle, &y));
    return cd_onnx_give_image(context, y);
}

typedef struct {
    cd_resize_grid grid;
    cd_resize_method method;
    bool lone_at_start; // an axis of one output takes the first input
    bool cubic;         // in place of linear
} resizing;

static cd_status read_resizing(const cd_onnx_context *context, resizing *how) {
    static const char *const modes[] = {"nearest", "linear", "cubic", NULL};
    static const char *const policies[] = {"stretch", NULL};
    static const char *const grids[] = {"half_pixel", "pytorch_half_pixel", "asymmetric",
                                        "align_corners", NULL};
    static const cd_resize_grid grid_of[] = {CD_RESIZE_HALF_PIXEL, CD_RESIZE_HALF_PIXEL,
                                             CD_RESIZE_ASYMMETRIC, CD_RESIZE_ALIGN_CORNERS};
    static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                            "ceil", NULL};
    static const cd_resize_method method_of[] = {CD_RESIZE_ROUND_DOWN, CD_RESIZE_ROUND_UP,
                                                 CD_RESIZE_FLOOR, CD_RESIZE_CEIL};
    int mode = 0, grid = 0, rounding = 0, policy = 0;
    CD_TRY(cd_onnx_word(context, "mode", modes, &mode));
    CD_TRY(cd_onnx_word(context, "coordinate_transformation_mode", grids, &grid));
    CD_TRY(cd_onnx_word(context, "nearest_mode", roundings, &rounding));
    CD_TRY(cd_onnx_word(context, "keep_aspect_ratio_policy", policies, &policy));
    if (cd_onnx_integer(context, "antialias", 0))
        return CD_REFUSE("antialias is not supported");
    *how = context->model->opset < 11
               ? (resizing){CD_RESIZE_ASYMMETRIC, CD_RESIZE_FLOOR, false, mode == 2}
               : (resizing){grid_of[grid], method_of[rounding], grid == 1, mode == 2};
    if (how->cubic && cd_onnx_integer(context, "exclude_outside", 0))
        return CD_REFUSE("exclude_outside is not supported");
    if (mode != 0)
        how->method = CD_RESIZE_LINEAR;
    return CD_OK;
}

static cd_status read_scale(cd_onnx_context *context, const cd_onnx_list *list, int i, bool sized,
                            int axis, cd_fraction *scale) {
    int64_t inputs = cd_onnx_input(context, 0)->dims.at[axis];
    double number = list->element[i].number;
    if (sized && axis >= 2 && context->resized && !list->element[i].measured)
        return cd_onnx_refuse_baked("size", list, context->pool);
    if (sized ? !(number >= 1 && number <= (double)CD_MOST_EXTENT)
              : !(number >= 1.0 / 4096 && number <= 4096))
        return CD_REFUSE("its %s of %g is out of range", sized ? "size" : "scale", number);
    *scale = sized ? (cd_fraction){list->integer[i], inputs} : cd_fraction_near(number);
    if (axis < 2 && scale->numerator != scale->denominator)
        return CD_REFUSE("it resizes axis %d, and only spatial axes can be", axis);
    return CD_OK;
}

static cd_status resize_axis(const cd_onnx_context *context, const resizing *how, int64_t inputs,
                             cd_fraction scale, cd_resample_axis *axis) {
    int64_t outputs = inputs * scale.numerator / scale.denominator;
    if (outputs < 1 || outputs > CD_MOST_EXTENT)
        return CD_REFUSE("it resizes an axis of %" PRId64 " to %" PRId64, inputs, outputs);
    // PyTorch aligns the corners of the whole outputs; ONNX, those of their fractional number.
    if (how->grid == CD_RESIZE_ALIGN_CORNERS && context->model->from_pytorch)
        scale = (cd_fraction){outputs, inputs};
    bool lone = how->lone_at_start && outputs == 1;
    *axis = cd_resize_axis(inputs, scale, lone ? CD_RESIZE_ASYMMETRIC : how->grid, how->method);
    return CD_OK;
}

static cd_status lower_resize(cd_onnx_context *context) {
    cd_value x = 0, y = 0;
    resizing how;
    cd_onnx_list scales, sizes, named;
    unsigned mask = 0;
    const cd_dims *dims = &cd_onnx_input(context, 0)->dims;
    CD_TRY(cd_onnx_image(context, &x));
    CD_TRY(read_resizing(context, &how));
    CD_TRY(cd_onnx_list_read(context, "scales", context->model->opset < 11 ? 1 : 2, &scales));
    CD_TRY(cd_onnx_list_read(context, NULL, 3, &sizes));
    CD_TRY(cd_onnx_list_read(context, "axes", -1, &named));
    CD_TRY(cd_onnx_axes(&named, dims->rank, &mask));
    const cd_onnx_list *list = sizes.count ? &sizes : &scales;
    if (list->count != (named.given ? named.count : dims->rank))
        return CD_REFUSE("it needs a scale or a size for each axis, but has %d", list->count);
    cd_resample_axis axes[CD_SPATIAL] = {0};
    for (int i = 0; i < list->count; i++) {
        int axis = i;
        cd_fraction scale = {1, 1};
        if (named.given)
            CD_TRY(cd_onnx_axis(named.integer[i], dims->rank, &axis));
        CD_TRY(read_scale(context, list, i, list == &sizes, axis, &scale));
        if (axis >= 2)
            CD_TRY(resize_axis(context, &how, dims->at[axis], scale,
                               &axes[CD_SPATIAL - dims->rank + axis]));
    }
    CD_TRY(cd_resize_apply(context->graph, x, axes, &y)); // which checks the sizes for both
    if (!how.cubic)
        return cd_onnx_give_image(context, y);
    double a = cd_onnx_float(context, "cubic_coeff_a", -0.75);
    for (int i = 0; i < CD_SPATIAL; i++)
        if (axes[i].inputs)
            CD_TRY(cd_resize_cubic(context->graph, x, CD_D + i, &axes[i], a, &x));
    return cd_onnx_give_image(context, x);
}

#define POOL " kernel_shape:I strides:I dilations:I pads:I auto_pad:s ceil_mode:i"

const cd_onnx_operator cd_onnx_window_operators[] = {
    {"MaxPool", lower_pool, 1, 1, 1, .attributes = POOL " storage_order:i"},
    {"AveragePool", lower_pool, 1, 1, 1, .attributes = POOL " count_include_pad:i"},
    {"DepthToSpace", lower_blocks, 1, 1, 1, .attributes = " blocksize:i mode:s"},
    {"SpaceToDepth", lower_blocks, 1, 1, 1, .attributes = " blocksize:i"},
    // The last attribute bears only on a mode that is refused.
    {"Resize", lower_resize, 1, 4, 1,
     .attributes = " mode:s coordinate_transformation_mode:s nearest_mode:s axes:I antialias:i"
                   " keep_aspect_ratio_policy:s cubic_coeff_a:f exclude_outside:i"
                   " extrapolation_value:f"},
    {"Upsample", lower_resize, 1, 2, 1, .attributes = " mode:s scales:F"},
    {0},
};
