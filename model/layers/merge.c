// The layers with several inputs: add, mul and concat.
#include "model/layers/merge.h"

#include "model/layers/types.h"

enum { MOST_INPUTS = 1024 };

cd_status cd_concatenate(cd_pool *pool, cd_graph *graph, const cd_value *values, int count,
                         int axis, cd_value *y) {
    cd_placed *parts = CD_NEW(pool, cd_placed, count);
    cd_shape shape = cd_value_shape(graph, values[0]);
    shape.extent[axis] = 0;
    for (int i = 0; i < count; i++) {
        parts[i].value = values[i];
        parts[i].shift[axis] = shape.extent[axis];
        shape.extent[axis] += cd_value_shape(graph, values[i]).extent[axis];
    }
    CD_TRY(cd_shape_check(&shape, "result"));
    *y = count == 1 ? values[0] : cd_paste(graph, parts, count, &shape);
    return CD_OK;
}

static const char *input_name(const cd_lowering *lowering, int index) {
    int source = lowering->layer->inputs[index];
    return source == CD_NETWORK_INPUT ? "input" : lowering->network->layers[source].name;
}

static cd_status refuse_pair(const cd_lowering *lowering, int first, int second) {
    return CD_REFUSE("its inputs do not match: '%s' is %s and '%s' is %s",
                     input_name(lowering, first),
                     cd_lowering_describe(lowering, cd_lowering_input(lowering, first)),
                     input_name(lowering, second),
                     cd_lowering_describe(lowering, cd_lowering_input(lowering, second)));
}

static cd_status lower_elementwise(cd_lowering *lowering, const cd_layer *layer, cd_op op) {
    cd_graph *graph = lowering->graph;
    cd_layer_value y = cd_lowering_input(lowering, 0);
    cd_shape shape = cd_value_shape(graph, y.value);
    int widest[CD_AXES] = {0}; // the input that has set each extent
    for (int i = 1; i < layer->input_count; i++) {
        cd_layer_value x = cd_lowering_input(lowering, i);
        cd_shape own = cd_value_shape(graph, x.value);
        for (int axis = 0; axis < CD_AXES; axis++) {
            if (shape.extent[axis] == 1) {
                shape.extent[axis] = own.extent[axis];
                widest[axis] = i;
            } else if (own.extent[axis] != 1 && own.extent[axis] != shape.extent[axis]) {
                return refuse_pair(lowering, widest[axis], i);
            }
        }
        CD_TRY(cd_shape_check(&shape, "result"));
        y.value = cd_binary(graph, op, y.value, x.value);
        y.flat &= x.flat;
    }
    return cd_lowering_give(lowering, y.value, y.flat);
}

static cd_status lower_add(cd_lowering *lowering, const cd_layer *layer) {
    return lower_elementwise(lowering, layer, CD_OP_ADD);
}

static cd_status lower_mul(cd_lowering *lowering, const cd_layer *layer) {
    return lower_elementwise(lowering, layer, CD_OP_MULTIPLY);
}

static cd_status lower_concat(cd_lowering *lowering, const cd_layer *layer) {
    cd_layer_value first = cd_lowering_input(lowering, 0);
    cd_shape shape = cd_value_shape(lowering->graph, first.value);
    cd_value *values = CD_NEW(lowering->pool, cd_value, layer->input_count);
    for (int i = 0; i < layer->input_count; i++) {
        cd_layer_value x = cd_lowering_input(lowering, i);
        cd_shape own =
            cd_shape_with_channels(cd_value_shape(lowering->graph, x.value), shape.extent[CD_C]);
        if (x.flat != first.flat || memcmp(own.extent, shape.extent, sizeof own.extent) != 0)
            return refuse_pair(lowering, 0, i);
        values[i] = x.value;
    }
    lowering->output->flat = first.flat;
    return cd_concatenate(lowering->pool, lowering->graph, values, layer->input_count, CD_C,
                          &lowering->output->value);
}

#define SEVERAL_INPUTS .least_inputs = 2, .most_inputs = MOST_INPUTS

const cd_layer_type cd_add_layer = {"add", "the sum of its inputs", cd_no_options, SEVERAL_INPUTS,
                                    .lower = lower_add};
const cd_layer_type cd_mul_layer = {"mul", "the product of its inputs", cd_no_options,
                                    SEVERAL_INPUTS, .lower = lower_mul};
const cd_layer_type cd_concat_layer = {"concat", "the channels of its inputs, one after another",
                                       cd_no_options, SEVERAL_INPUTS, .lower = lower_concat};
