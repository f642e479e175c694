#include "model/layers/upsample.h"

#include <math.h>

#include "model/layers/pad.h"
#include "model/layers/types.h"

cd_fraction cd_fraction_near(double scale) {
    cd_fraction before = {1, 0}, best = {(int64_t)scale, 1};
    double rest = scale - floor(scale);
    while (fabs((double)best.numerator / (double)best.denominator - scale) > 0x1p-23 * scale) {
        rest = 1 / rest;
        int64_t term = (int64_t)rest;
        rest -= (double)term;
        cd_fraction next = {term * best.numerator + before.numerator,
                            term * best.denominator + before.denominator};
        before = best;
        best = next;
    }
    return best;
}

cd_resample_axis cd_resize_axis(int64_t inputs, cd_fraction scale, cd_resize_grid grid,
                                cd_resize_method method) {
    int64_t common = cd_common_divisor(scale.numerator, scale.denominator);
    CD_REQUIRE(common > 0);
    int64_t up = scale.numerator / common, down = scale.denominator / common;
    CD_REQUIRE(down > 0);
    cd_resample_axis axis = {.mode = method == CD_RESIZE_LINEAR ? CD_RESAMPLE_LINEAR
                                                                : CD_RESAMPLE_NEAREST,
                             .inputs = inputs,
                             .outputs = inputs * up / down,
                             .scale = down,
                             .divisor = up};
    if (up == down)
        return (cd_resample_axis){0};
    if (grid == CD_RESIZE_ALIGN_CORNERS) {
        axis.scale = (inputs - 1) * down;
        axis.divisor = cd_max(inputs * up - down, 1);
        common = cd_common_divisor(axis.scale, axis.divisor);
        axis.scale /= common;
        axis.divisor /= common;
    }
    // In halves from here on, where a half is needed.
    bool rounds = method == CD_RESIZE_ROUND_DOWN || method == CD_RESIZE_ROUND_UP;
    if (grid == CD_RESIZE_HALF_PIXEL || rounds) {
        axis.offset = (grid == CD_RESIZE_HALF_PIXEL ? down - up : 0) + (rounds ? axis.divisor : 0);
        axis.scale *= 2;
        axis.divisor *= 2;
    }
    if (method == CD_RESIZE_CEIL)
        axis.offset += axis.divisor - 1;
    else if (method == CD_RESIZE_ROUND_DOWN)
        axis.offset--;
    return axis;
}

cd_status cd_resize_apply(cd_graph *graph, cd_value x, const cd_resample_axis axes[CD_SPATIAL],
                          cd_value *y) {
    cd_shape shape = cd_value_shape(graph, x);
    bool changes = false;
    for (int axis = 0; axis < CD_SPATIAL; axis++) {
        if (axes[axis].inputs == 0)
            continue;
        changes = true;
        shape.extent[CD_D + axis] = axes[axis].outputs;
        if (fabs((double)axes[axis].scale) * (double)axes[axis].outputs > 0x1p61 ||
            (double)axes[axis].divisor * (double)axes[axis].inputs > 0x1p61)
            return CD_REFUSE("its %s is too large to resize exactly", cd_spatial_names[axis]);
    }
    CD_TRY(cd_shape_check(&shape, "result"));
    *y = changes ? cd_resample_space(graph, x, axes) : x;
    return CD_OK;
}

static double cubic_weight(double distance, double a) {
    return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                         : (((distance - 5) * distance + 8) * distance - 4) * a;
}

// Outputs that are a period apart have the same four weights. Each phase of the period is made as
// channels, and a pixel shuffle interleaves them, so nothing is stored that depends on the size.
cd_status cd_resize_cubic(cd_graph *graph, cd_value x, int axis, const cd_resample_axis *linear,
                          double a, cd_value *y) {
    enum { MOST_PHASES = 64 };
    int64_t common = cd_common_divisor(linear->scale, linear->divisor);
    CD_REQUIRE(common > 0);
    int64_t phases = cd_max(cd_min(linear->divisor / common, linear->outputs), 1);
    if (phases > MOST_PHASES)
        return CD_REFUSE("cubic resizing needs weights that repeat within %d outputs, as they do "
                         "for a whole scale without align_corners",
                         MOST_PHASES);
    cd_shape shape = cd_value_shape(graph, x);
    int64_t channels = shape.extent[CD_C], count = cd_ceil_divide(linear->outputs, phases);
    shape.extent[axis] = count;
    shape.extent[CD_C] *= phases;
    CD_TRY(cd_shape_check(&shape, "result"));
    cd_placed parts[MOST_PHASES] = {0};
    for (int64_t phase = 0; phase < phases; phase++) {
        int64_t place = phase * linear->scale + linear->offset;
        int64_t before = cd_floor_divide(place, linear->divisor);
        double past = (double)(place - before * linear->divisor) / (double)linear->divisor;
        cd_value sum = 0;
        for (int tap = -1; tap <= 2; tap++) {
            cd_value term = cd_take_every(graph, x, axis, before + tap,
                                          cd_max(linear->scale / common, 1), count);
            term = cd_scale(graph, term, cubic_weight(fabs(tap - past), a), 0);
            sum = sum ? cd_add(graph, sum, term) : term;
        }
        parts[phase] = (cd_placed){sum, {[CD_C] = phase * channels}};
    }
    cd_shuffle interleave = {.to_space = true, .block_major = true, .block = {1, 1, 1}};
    interleave.block[axis - CD_D] = phases;
    cd_padding crop = {0};
    crop.after[axis] = linear->outputs - count * phases;
    x = cd_shuffle_pixels(graph, cd_paste(graph, parts, (int)phases, &shape), &interleave);
    return cd_pad_apply(graph, x, &crop, y);
}

cd_status cd_lowering_like(const cd_lowering *lowering, int64_t size[CD_SPATIAL]) {
    cd_layer_value like = lowering->tensors[cd_layer_option(lowering->layer, "like")->layer];
    if (like.flat)
        return CD_REFUSE("`like` needs a layer with spatial axes, but that one gives %s",
                         cd_lowering_describe(lowering, like));
    cd_shape shape = cd_value_shape(lowering->graph, like.value);
    memcpy(size, &shape.extent[CD_D], CD_SPATIAL * sizeof *size);
    return CD_OK;
}

static cd_status lower(cd_lowering *lowering, const cd_layer *layer) {
    cd_value x = 0;
    CD_TRY(cd_lowering_image(lowering, &x));
    const cd_option_value *scales = cd_layer_option(layer, "scale");
    if (scales->given == cd_layer_option(layer, "like")->given)
        return CD_REFUSE("needs either `scale` or `like`");
    bool linear = cd_layer_word_is(layer, "mode", "linear");
    bool corners = cd_layer_number(layer, "align_corners") != 0;
    if (corners && !linear)
        return CD_REFUSE("`align_corners` needs `mode: linear`");
    cd_resize_grid grid = corners  ? CD_RESIZE_ALIGN_CORNERS
                          : linear ? CD_RESIZE_HALF_PIXEL
                                   : CD_RESIZE_ASYMMETRIC;
    int64_t size[CD_SPATIAL] = {0};
    if (!scales->given)
        CD_TRY(cd_lowering_like(lowering, size));

    cd_shape shape = cd_value_shape(lowering->graph, x);
    cd_resample_axis axes[CD_SPATIAL] = {0};
    for (int first = CD_SPATIAL - lowering->network->dims, i = first; i < CD_SPATIAL; i++) {
        int64_t inputs = shape.extent[CD_D + i];
        cd_fraction scale = scales->given ? cd_fraction_near(scales->numbers[i - first])
                                          : (cd_fraction){size[i], inputs};
        if (corners) // PyTorch aligns the corners of the whole outputs
            scale = (cd_fraction){inputs * scale.numerator / scale.denominator, inputs};
        if (scale.numerator > CD_MOST_EXTENT)
            return CD_REFUSE("its result's %s would be over 2^31", cd_spatial_names[i]);
        axes[i] = cd_resize_axis(inputs, scale, grid, linear ? CD_RESIZE_LINEAR : CD_RESIZE_FLOOR);
    }
    return cd_resize_apply(lowering->graph, x, axes, &lowering->output->value);
}

const cd_layer_type cd_upsample_layer = {
    .name = "upsample",
    .help = "resizes by a scale, or to the size of another layer",
    .options =
        (const cd_option[]){
            {"scale", CD_OPTION_SCALES, "the factor", .fallback = 1, .least = 1.0 / 4096,
             .most = 4096},
            {.name = "like", .kind = CD_OPTION_LAYER, .help = "the layer whose size to take"},
            {"mode", CD_OPTION_WORD, "how to interpolate", CD_WORDS("nearest", "linear")},
            {"align_corners", CD_OPTION_BOOLEAN, "whether the corner pixels keep their values",
             .fallback = 0},
            {0},
        },
    CD_ONE_INPUT,
    .lower = lower,
};
