#include "model/lowering.h"

#include <inttypes.h>

#include "model/layers/shuffle.h"

const char *const cd_spatial_names[CD_SPATIAL] = {"depth", "height", "width"};

cd_layer_value cd_lowering_input(const cd_lowering *lowering, int index) {
    const cd_layer *layer = lowering->layer;
    int source = layer->input_count ? layer->inputs[index] : lowering->network->output;
    return lowering->tensors[source];
}

cd_status cd_lowering_image(const cd_lowering *lowering, cd_value *x) {
    cd_layer_value input = cd_lowering_input(lowering, 0);
    if (input.flat)
        return CD_REFUSE("needs spatial axes, but its input is %s",
                         cd_lowering_describe(lowering, input));
    *x = input.value;
    return CD_OK;
}

cd_status cd_lowering_give(cd_lowering *lowering, cd_value value, bool flat) {
    *lowering->output = (cd_layer_value){.value = value, .flat = flat};
    return CD_OK;
}

cd_status cd_lowering_give_flattened(cd_lowering *lowering, cd_value value) {
    *lowering->output = (cd_layer_value){
        .value = cd_flatten(lowering->graph, value), .flat = true, .unflattened = value};
    return CD_OK;
}

cd_value cd_lowering_state(cd_lowering *lowering, const char *suffix, cd_state state) {
    state.name = cd_pool_printf(lowering->pool, "%s.%s", lowering->layer->name, suffix);
    state.frozen = lowering->layer->frozen;
    return cd_graph_state(lowering->graph, &state);
}

bool cd_lowering_learns(const cd_lowering *lowering) {
    return lowering->training && !lowering->layer->frozen;
}

cd_status cd_lower_pointwise(cd_lowering *lowering, const cd_layer *layer) {
    cd_layer_value x = cd_lowering_input(lowering, 0);
    cd_value operand = x.unflattened ? x.unflattened : x.value;
    cd_value y = layer->type->pointwise(lowering->graph, operand, layer);
    return x.unflattened ? cd_lowering_give_flattened(lowering, y)
                         : cd_lowering_give(lowering, y, x.flat);
}

const char *cd_lowering_describe(const cd_lowering *lowering, cd_layer_value tensor) {
    cd_shape shape = cd_value_shape(lowering->graph, tensor.value);
    const char *text = cd_pool_printf(lowering->pool, "[n, %" PRId64, shape.extent[CD_C]);
    for (int axis = CD_C - lowering->network->dims; axis < CD_C && !tensor.flat; axis++)
        text = cd_pool_printf(lowering->pool, "%s, %" PRId64, text, shape.extent[axis]);
    return cd_pool_printf(lowering->pool, "%s]", text);
}

cd_status cd_shape_check(const cd_shape *shape, const char *what) {
    double volume = 1;
    for (int axis = 0; axis < CD_AXES; axis++) {
        int64_t extent = shape->extent[axis];
        if (extent < 1 || extent > CD_MOST_EXTENT)
            return CD_REFUSE("its %s would have an axis of %" PRId64 "; an axis has 1 to 2^31",
                             what, extent);
        volume *= (double)extent;
    }
    if (volume > (double)CD_MOST_VOLUME)
        return CD_REFUSE("its %s would have %.3g elements; the limit is 2^44", what, volume);
    return CD_OK;
}

cd_shape cd_shape_of_channels(cd_form form, int64_t channels) {
    return (cd_shape){.form = form, .extent = {1, 1, 1, 1, channels}};
}

cd_shape cd_shape_with_channels(cd_shape shape, int64_t channels) {
    shape.extent[CD_C] = channels;
    return shape;
}

int64_t cd_value_channels(const cd_graph *graph, cd_value value) {
    return cd_value_shape(graph, value).extent[CD_C];
}
