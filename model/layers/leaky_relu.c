// leaky_relu, and the example to copy for a new pointwise layer. Such a layer is this one file and
// a line in types.c. Its gradient, its fusion with its neighbours, its splits and tiles, its GPU
// code and its ONNX export all follow from the expression.
#include "model/layers/activations.h"
#include "model/layers/types.h"

// The layer's value, from the operations of model/graph/graph.h. This runs once, while the step
// graph is built: a cd_value names a whole tensor and holds no numbers.
//
// The gradient is that of the expression as written, so mind the points where it has a corner.
// PyTorch's gradient at 0 is the slope, so the test is 0 < x and not x < 0.
cd_value cd_leaky_relu(cd_graph *graph, cd_value x, cd_value slope) {
    cd_value positive = cd_binary(graph, CD_OP_LESS, cd_constant(graph, 0), x);
    return cd_select(graph, positive, x, cd_multiply(graph, x, slope));
}

// The job parser has checked the options against the table below, and filled in the defaults.
static cd_value leaky_relu(cd_graph *graph, cd_value x, const cd_layer *layer) {
    return cd_leaky_relu(graph, x, cd_constant(graph, cd_layer_number(layer, "slope")));
}

const cd_layer_type cd_leaky_relu_layer = {
    .name = "leaky_relu", // as a job spells it
    .help = "x where it is positive, else slope * x",
    // `name` and `from` come with every layer. A layer with no more takes cd_no_options.
    .options =
        (const cd_option[]){
            {"slope", CD_OPTION_NUMBER, "for negative inputs", .fallback = 0.01},
            {0},
        },
    CD_POINTWISE(leaky_relu),
};
