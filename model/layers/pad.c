#include "model/layers/pad.h"

#include <inttypes.h>

#include "model/layers/types.h"
#include "model/layers/upsample.h"

cd_value cd_take_every(cd_graph *graph, cd_value x, int axis, int64_t first, int64_t step,
                       int64_t count) {
    cd_resample_axis axes[CD_SPATIAL] = {0};
    axes[axis - CD_D] = (cd_resample_axis){.mode = CD_RESAMPLE_NEAREST,
                                           .inputs = cd_value_shape(graph, x).extent[axis],
                                           .outputs = count,
                                           .scale = step,
                                           .offset = first,
                                           .divisor = 1};
    return cd_resample_space(graph, x, axes);
}

static cd_value pad_constant(cd_graph *graph, cd_value x, const cd_padding *padding,
                             const cd_shape *shape) {
    cd_placed part = {.value = x};
    memcpy(part.shift, padding->before, sizeof part.shift);
    cd_value y = cd_paste(graph, &part, 1, shape);
    if (padding->constant == 0)
        return y;
    cd_shape input = cd_value_shape(graph, x);
    part.value = cd_broadcast(graph, cd_constant(graph, 1), &input);
    return cd_select(graph, cd_paste(graph, &part, 1, shape), y,
                     cd_constant(graph, padding->constant));
}

// One axis, from the input and a strip of it on each side.
static cd_status pad_from_input(cd_graph *graph, const cd_padding *padding, int axis, cd_value *x) {
    cd_shape shape = cd_value_shape(graph, *x);
    int64_t inputs = shape.extent[axis], before = padding->before[axis];
    int64_t after = padding->after[axis];
    shape.extent[axis] = before + inputs + after;
    if (padding->mode == CD_PAD_REPLICATE) {
        *x = cd_take_every(graph, *x, axis, -before, 1, shape.extent[axis]);
        return CD_OK;
    }
    // A circle closes on what cropping leaves; a mirror sees all of the input.
    bool mirror = padding->mode == CD_PAD_REFLECT;
    int64_t most = mirror ? inputs - 1 : inputs + cd_min(before, 0) + cd_min(after, 0);
    if (cd_max(before, after) > most)
        return CD_REFUSE("in this mode it can pad a %s of %" PRId64 " by %" PRId64
                         " at most, not by %" PRId64,
                         cd_spatial_names[axis - CD_D], inputs, most, cd_max(before, after));
    cd_placed parts[3] = {{.value = *x}};
    int count = 1, step = mirror ? -1 : 1;
    parts[0].shift[axis] = before;
    if (before > 0) {
        int64_t first = mirror ? before : inputs + cd_min(after, 0) - before;
        parts[count++].value = cd_take_every(graph, *x, axis, first, step, before);
    }
    if (after > 0) {
        int64_t first = mirror ? inputs - 2 : -cd_min(before, 0);
        parts[count].shift[axis] = before + inputs;
        parts[count++].value = cd_take_every(graph, *x, axis, first, step, after);
    }
    *x = cd_paste(graph, parts, count, &shape);
    return CD_OK;
}

cd_status cd_pad_apply(cd_graph *graph, cd_value x, const cd_padding *padding, cd_value *y) {
    cd_shape shape = cd_value_shape(graph, x), largest = shape;
    bool changes = false;
    for (int axis = CD_D; axis < CD_AXES; axis++) {
        int64_t before = padding->before[axis], after = padding->after[axis];
        if (shape.extent[axis] + cd_min(before, 0) + cd_min(after, 0) < 1)
            return CD_REFUSE("it crops all of its input's %s of %" PRId64,
                             axis == CD_C ? "channel axis" : cd_spatial_names[axis - CD_D],
                             shape.extent[axis]);
        shape.extent[axis] += before + after;
        largest.extent[axis] = cd_max(largest.extent[axis], shape.extent[axis]);
        changes |= before != 0 || after != 0;
    }
    CD_TRY(cd_shape_check(&largest, "result"));
    *y = changes && padding->mode == CD_PAD_CONSTANT ? pad_constant(graph, x, padding, &shape) : x;
    for (int axis = CD_D; axis < CD_C && padding->mode != CD_PAD_CONSTANT; axis++)
        if (padding->before[axis] != 0 || padding->after[axis] != 0)
            CD_TRY(pad_from_input(graph, padding, axis, y));
    return CD_OK;
}

static cd_status lower(cd_lowering *lowering, const cd_layer *layer) {
    cd_value x = 0;
    CD_TRY(cd_lowering_image(lowering, &x));
    cd_padding padding = {.mode = (cd_pad_mode)cd_layer_option(layer, "mode")->word};
    cd_layer_spatial(layer, "before", lowering->network->dims, 0, &padding.before[CD_D]);
    cd_layer_spatial(layer, "after", lowering->network->dims, 0, &padding.after[CD_D]);
    if (cd_layer_option(layer, "like")->given) {
        if (cd_layer_option(layer, "before")->given || cd_layer_option(layer, "after")->given)
            return CD_REFUSE("takes `like`, or `before` and `after`, but not both");
        int64_t size[CD_SPATIAL];
        CD_TRY(cd_lowering_like(lowering, size));
        cd_shape shape = cd_value_shape(lowering->graph, x);
        for (int axis = CD_D; axis < CD_C; axis++) {
            int64_t total = size[axis - CD_D] - shape.extent[axis];
            padding.before[axis] = total / 2;
            padding.after[axis] = total - total / 2;
        }
    }
    return cd_pad_apply(lowering->graph, x, &padding, &lowering->output->value);
}

#define SIGNED_SIZE .least = -CD_MOST_SIZE, .most = CD_MOST_SIZE

const cd_layer_type cd_pad_layer = {
    .name = "pad",
    .help = "pads or crops the spatial axes",
    .options =
        (const cd_option[]){
            {"before", CD_OPTION_SPATIAL, "added at the start; negative crops", SIGNED_SIZE},
            {"after", CD_OPTION_SPATIAL, "added at the end; negative crops", SIGNED_SIZE},
            {.name = "like", .kind = CD_OPTION_LAYER, .help = "the layer whose size to take"},
            {"mode", CD_OPTION_WORD, "what is added",
             CD_WORDS("zero", "reflect", "replicate", "circular")},
            {0},
        },
    CD_ONE_INPUT,
    .lower = lower,
};
