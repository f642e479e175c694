// max_pool, avg_pool, and their global forms.
#include "model/layers/pool.h"

#include <inttypes.h>

#include "model/layers/types.h"

static cd_status slide(const cd_graph *graph, const cd_geometry *geometry, cd_value x,
                       int64_t size[CD_SPATIAL]) {
    for (int axis = 0; axis < CD_SPATIAL; axis++) {
        int64_t padding = cd_max(geometry->window.pad[axis], geometry->after[axis]);
        int64_t span = cd_window_span(&geometry->window, axis);
        if (padding >= span)
            return CD_REFUSE("its padding of %" PRId64 " must be less than its window of %" PRId64,
                             padding, span);
    }
    return cd_geometry_slide(graph, geometry, x, size);
}

cd_status cd_max_pool_apply(cd_graph *graph, cd_value x, const cd_geometry *geometry, cd_value *y) {
    int64_t size[CD_SPATIAL];
    CD_TRY(slide(graph, geometry, x, size));
    *y = cd_pool_max(graph, x, &geometry->window, size);
    return CD_OK;
}

cd_status cd_avg_pool_apply(cd_graph *graph, cd_value x, const cd_geometry *geometry,
                            bool count_padding, cd_value *y) {
    int64_t size[CD_SPATIAL];
    CD_TRY(slide(graph, geometry, x, size));
    const cd_window *window = &geometry->window;
    cd_shape shape = cd_value_shape(graph, x);
    cd_resample_axis axes[CD_SPATIAL] = {0};
    bool changes = false;
    for (int axis = 0; axis < CD_SPATIAL; axis++) {
        int64_t inputs = shape.extent[CD_D + axis];
        if (window->size[axis] == 1 && size[axis] == inputs)
            continue;
        changes = true;
        axes[axis] =
            (cd_resample_axis){.mode = CD_RESAMPLE_AVERAGE,
                               .inputs = inputs,
                               .outputs = size[axis],
                               .scale = window->stride[axis],
                               .offset = -window->pad[axis],
                               .divisor = 1,
                               .size = window->size[axis],
                               .count_begin = count_padding ? -window->pad[axis] : 0,
                               .count_end = inputs + (count_padding ? geometry->after[axis] : 0)};
    }
    *y = changes ? cd_resample_space(graph, x, axes) : x;
    return CD_OK;
}

cd_value cd_mean(cd_graph *graph, cd_value x, const cd_shape *each) {
    cd_shape shape = cd_value_shape(graph, x);
    double share = (double)cd_shape_volume(each) / (double)cd_shape_volume(&shape);
    return cd_scale(graph, cd_reduce(graph, CD_REDUCE_SUM, x, each), share, 0);
}

static cd_status lower_windowed(cd_lowering *lowering, const cd_layer *layer, bool maximum) {
    cd_value x = 0, *y = &lowering->output->value;
    CD_TRY(cd_lowering_image(lowering, &x));
    cd_geometry geometry = cd_geometry_of_layer(layer, lowering->network->dims, maximum);
    geometry.ceil = cd_layer_number(layer, "ceil") != 0;
    if (maximum)
        return cd_max_pool_apply(lowering->graph, x, &geometry, y);
    return cd_avg_pool_apply(lowering->graph, x, &geometry,
                             cd_layer_number(layer, "count_padding") != 0, y);
}

static cd_status lower_max(cd_lowering *lowering, const cd_layer *layer) {
    return lower_windowed(lowering, layer, true);
}

static cd_status lower_average(cd_lowering *lowering, const cd_layer *layer) {
    return lower_windowed(lowering, layer, false);
}

#define POOL_OPTIONS                                                                               \
    {"kernel", CD_OPTION_SPATIAL, "the window's size", CD_REQUIRED_SIZE},                          \
        {"stride", CD_OPTION_SPATIAL, "the step between windows; the kernel", CD_SIZE_OR(0)},      \
        {"padding", CD_OPTION_SPATIAL, "on each side", CD_WORDS("valid", "same"),                  \
         .most = CD_MOST_SIZE},                                                                    \
    {                                                                                              \
        "ceil", CD_OPTION_BOOLEAN, "whether a last window may overhang", .fallback = 0             \
    }

const cd_layer_type cd_max_pool_layer = {
    .name = "max_pool",
    .help = "the maximum of each window",
    .options =
        (const cd_option[]){
            POOL_OPTIONS,
            {"dilation", CD_OPTION_SPATIAL, "the step within a window", CD_SIZE_OR(1)},
            {0},
        },
    CD_ONE_INPUT,
    .lower = lower_max,
};

const cd_layer_type cd_avg_pool_layer = {
    .name = "avg_pool",
    .help = "the mean of each window",
    .options =
        (const cd_option[]){
            POOL_OPTIONS,
            {"count_padding", CD_OPTION_BOOLEAN, "whether padding counts as zeros", .fallback = 1},
            {0},
        },
    CD_ONE_INPUT,
    .lower = lower_average,
};

static cd_status lower_global(cd_lowering *lowering, bool maximum) {
    cd_graph *graph = lowering->graph;
    cd_value x = 0;
    CD_TRY(cd_lowering_image(lowering, &x));
    cd_shape each = cd_shape_of_channels(CD_FORM_BATCHED, cd_value_channels(graph, x));
    cd_value y = maximum ? cd_reduce(graph, CD_REDUCE_MAX, x, &each) : cd_mean(graph, x, &each);
    return cd_lowering_give(lowering, y, true);
}

static cd_status lower_global_max(cd_lowering *lowering, const cd_layer *layer) {
    (void)layer;
    return lower_global(lowering, true);
}

static cd_status lower_global_average(cd_lowering *lowering, const cd_layer *layer) {
    (void)layer;
    return lower_global(lowering, false);
}

const cd_layer_type cd_global_max_pool_layer = {"global_max_pool", "the maximum of each channel",
                                                cd_no_options, CD_ONE_INPUT,
                                                .lower = lower_global_max};
const cd_layer_type cd_global_avg_pool_layer = {"global_avg_pool", "the mean of each channel",
                                                cd_no_options, CD_ONE_INPUT,
                                                .lower = lower_global_average};
