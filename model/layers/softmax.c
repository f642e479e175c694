#include "model/layers/softmax.h"

#include "model/layers/types.h"

cd_softmax_parts cd_softmax_split(cd_graph *graph, cd_value x, const cd_shape *each) {
    // The result does not depend on the shift, so its gradient would only cancel.
    cd_value most = cd_detach(graph, cd_reduce(graph, CD_REDUCE_MAX, x, each));
    cd_softmax_parts parts = {.shifted = cd_subtract(graph, x, most)};
    parts.power = cd_unary(graph, CD_OP_EXP, parts.shifted);
    parts.sum = cd_reduce(graph, CD_REDUCE_SUM, parts.power, each);
    return parts;
}

cd_value cd_softmax(cd_graph *graph, cd_value x, const cd_shape *each) {
    cd_softmax_parts parts = cd_softmax_split(graph, x, each);
    return cd_divide(graph, parts.power, parts.sum);
}

static cd_status lower(cd_lowering *lowering, const cd_layer *layer) {
    (void)layer;
    cd_layer_value x = cd_lowering_input(lowering, 0);
    cd_shape each = cd_shape_with_channels(cd_value_shape(lowering->graph, x.value), 1);
    return cd_lowering_give(lowering, cd_softmax(lowering->graph, x.value, &each), x.flat);
}

const cd_layer_type cd_softmax_layer = {"softmax", "probabilities over the channels", cd_no_options,
                                        CD_ONE_INPUT, .lower = lower};
