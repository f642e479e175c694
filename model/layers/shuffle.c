// flatten, pixel_shuffle and pixel_unshuffle.
#include "model/layers/shuffle.h"

#include <inttypes.h>

#include "model/layers/types.h"

cd_value cd_flatten(cd_graph *graph, cd_value x) {
    cd_shape shape = cd_value_shape(graph, x);
    cd_shuffle whole = {.to_space = false};
    memcpy(whole.block, &shape.extent[CD_D], sizeof whole.block);
    return cd_shuffle_pixels(graph, x, &whole);
}

cd_status cd_shuffle_apply(cd_graph *graph, cd_value x, const cd_shuffle *shuffle, cd_value *y) {
    cd_shape shape = cd_value_shape(graph, x);
    int64_t channels = shape.extent[CD_C];
    for (int axis = 0; axis < CD_SPATIAL; axis++) {
        int64_t block = shuffle->block[axis], *extent = &shape.extent[CD_D + axis];
        if (shuffle->to_space && shape.extent[CD_C] % block != 0)
            return CD_REFUSE("the %" PRId64 " channels of its input are no multiple of the pixels "
                             "in a block, whose %s is %" PRId64,
                             channels, cd_spatial_names[axis], block);
        if (!shuffle->to_space && *extent % block != 0)
            return CD_REFUSE("its input's %s of %" PRId64 " is no multiple of %" PRId64,
                             cd_spatial_names[axis], *extent, block);
        *extent = shuffle->to_space ? *extent * block : *extent / block;
        shape.extent[CD_C] =
            shuffle->to_space ? shape.extent[CD_C] / block : shape.extent[CD_C] * block;
    }
    CD_TRY(cd_shape_check(&shape, "result"));
    *y = cd_shuffle_pixels(graph, x, shuffle);
    return CD_OK;
}

// A dense layer reads the unflattened value, and then nothing is moved.
static cd_status lower_flatten(cd_lowering *lowering, const cd_layer *layer) {
    (void)layer;
    cd_layer_value x = cd_lowering_input(lowering, 0);
    return cd_lowering_give_flattened(lowering, x.unflattened ? x.unflattened : x.value);
}

static cd_status lower_blocks(cd_lowering *lowering, const cd_layer *layer, bool to_space) {
    cd_value x = 0;
    CD_TRY(cd_lowering_image(lowering, &x));
    cd_shuffle shuffle = {.to_space = to_space};
    cd_layer_spatial(layer, "scale", lowering->network->dims, 1, shuffle.block);
    return cd_shuffle_apply(lowering->graph, x, &shuffle, &lowering->output->value);
}

static cd_status lower_shuffle(cd_lowering *lowering, const cd_layer *layer) {
    return lower_blocks(lowering, layer, true);
}

static cd_status lower_unshuffle(cd_lowering *lowering, const cd_layer *layer) {
    return lower_blocks(lowering, layer, false);
}

static const cd_option block_options[] = {
    {"scale", CD_OPTION_SPATIAL, "the size of a block of pixels", CD_REQUIRED_SIZE},
    {0},
};

const cd_layer_type cd_flatten_layer = {"flatten", "each sample as one row, in c, d, h, w order",
                                        cd_no_options, CD_ONE_INPUT, .lower = lower_flatten};
const cd_layer_type cd_pixel_shuffle_layer = {"pixel_shuffle", "channels into blocks of pixels",
                                              block_options, CD_ONE_INPUT, .lower = lower_shuffle};
const cd_layer_type cd_pixel_unshuffle_layer = {"pixel_unshuffle", "blocks of pixels into channels",
                                                block_options, CD_ONE_INPUT,
                                                .lower = lower_unshuffle};
