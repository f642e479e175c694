#include "model/layers/geometry.h"

#include <inttypes.h>

int64_t cd_window_span(const cd_window *window, int axis) {
    return window->dilation[axis] * (window->size[axis] - 1) + 1;
}

cd_geometry cd_geometry_of_layer(const cd_layer *layer, int dims, bool dilated) {
    cd_geometry geometry = {.window.dilation = {1, 1, 1}};
    cd_window *window = &geometry.window;
    cd_layer_spatial(layer, "kernel", dims, 1, window->size);
    cd_layer_spatial(layer, "stride", dims, 1, window->stride);
    cd_layer_spatial(layer, "padding", dims, 0, window->pad);
    if (dilated)
        cd_layer_spatial(layer, "dilation", dims, 1, window->dilation);
    for (int axis = 0; axis < CD_SPATIAL; axis++) {
        int64_t total = cd_layer_word_is(layer, "padding", "same")
                            ? cd_window_span(window, axis) - 1
                            : 2 * window->pad[axis];
        window->pad[axis] = total / 2;
        geometry.after[axis] = total - total / 2;
        if (window->stride[axis] == 0)
            window->stride[axis] = window->size[axis];
    }
    return geometry;
}

cd_status cd_geometry_slide(const cd_graph *graph, const cd_geometry *geometry, cd_value x,
                            int64_t size[CD_SPATIAL]) {
    const cd_window *window = &geometry->window;
    cd_shape shape = cd_value_shape(graph, x);
    for (int axis = 0; axis < CD_SPATIAL; axis++) {
        int64_t inputs = shape.extent[CD_D + axis], stride = window->stride[axis];
        int64_t padded = window->pad[axis] + inputs + geometry->after[axis];
        int64_t room = padded - cd_window_span(window, axis);
        size[axis] = 1 + cd_floor_divide(room + (geometry->ceil ? stride - 1 : 0), stride);
        if (geometry->ceil && (size[axis] - 1) * stride >= window->pad[axis] + inputs)
            size[axis]--;
        if (size[axis] < 1)
            return CD_REFUSE("its window spans %" PRId64 " in %s, but its input has only %" PRId64
                             ", and %" PRId64 " with the padding",
                             cd_window_span(window, axis), cd_spatial_names[axis], inputs, padded);
        shape.extent[CD_D + axis] = size[axis];
    }
    return cd_shape_check(&shape, "result");
}
