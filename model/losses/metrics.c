#include "model/losses/metrics.h"

#include <inttypes.h>
#include <math.h>

#include "model/layers/types.h"
#include "model/losses/classes.h"

static cd_value exceeds(cd_graph *graph, cd_value value, double threshold) {
    return cd_binary(graph, CD_OP_LESS, cd_constant(graph, threshold), value);
}

// A class that is neither there nor predicted scores 1.
static void add_dice(cd_lowering *lowering, cd_ratio ratio) {
    ratio.name = "dice";
    ratio.scale = 1;
    ratio.smooth = CD_TINY;
    cd_ratio_add(lowering, ratio);
}

static void add_class_metrics(cd_lowering *lowering, cd_layer_value output) {
    cd_graph *graph = lowering->graph;
    cd_value labels = lowering->target_value;
    int64_t groups = cd_value_channels(graph, labels);
    cd_value chosen = cd_argmax(graph, output.value, groups);
    cd_value right = cd_binary(graph, CD_OP_EQUAL, chosen, labels);
    cd_ratio_add(lowering, (cd_ratio){.name = "accuracy",
                                      .numerator = cd_sum_all(graph, right),
                                      .denominator = cd_sum_all(graph, cd_labelled(graph, labels)),
                                      .scale = 1,
                                      .smooth = CD_TINY});
    cd_shape shape = cd_value_shape(graph, labels);
    if (groups == 1 && cd_shape_pixels(&shape) > 1)
        add_dice(lowering,
                 cd_dice_ratio(graph, cd_one_hot(graph, chosen, lowering->target.classes), labels));
}

// Each channel is a class of its own, present where its logit is positive.
static void add_binary_metrics(cd_lowering *lowering, cd_layer_value output) {
    cd_graph *graph = lowering->graph;
    cd_value chosen = exceeds(graph, output.value, 0);
    cd_value truth = exceeds(graph, lowering->target_value, 0.5);
    cd_ratio_add_mean(lowering, "accuracy", cd_binary(graph, CD_OP_EQUAL, chosen, truth), 1);
    cd_shape shape = cd_value_shape(graph, truth);
    if (cd_shape_pixels(&shape) == 1)
        return;
    cd_shape each = cd_shape_of_channels(CD_FORM_SHARED, shape.extent[CD_C]);
    cd_value twice_both = cd_scale(graph, cd_multiply(graph, chosen, truth), 2, 0);
    cd_value either = cd_add(graph, chosen, truth);
    add_dice(lowering, (cd_ratio){.numerator = cd_reduce(graph, CD_REDUCE_SUM, twice_both, &each),
                                  .denominator = cd_reduce(graph, CD_REDUCE_SUM, either, &each)});
}

// A perfect sample scores 200 dB, not infinity.
static void add_psnr(cd_lowering *lowering, cd_layer_value output) {
    cd_graph *graph = lowering->graph;
    cd_shape shape = cd_value_shape(graph, output.value);
    cd_shape one = cd_shape_of_channels(CD_FORM_BATCHED, 1);
    double peak = lowering->options->psnr_peak;
    if (cd_shape_pixels(&shape) == 1 || !(peak > 0))
        return;
    cd_value error = cd_subtract(graph, output.value, lowering->target_value);
    cd_value relative = cd_scale(graph, cd_reduce(graph, CD_REDUCE_SQUARES, error, &one),
                                 1 / (peak * peak * (double)cd_shape_volume(&shape)), 1e-20);
    cd_ratio_add_mean(lowering, "psnr", cd_unary(graph, CD_OP_LOG, relative), -10 / M_LN10);
}

void cd_metrics_add(cd_lowering *lowering, cd_layer_value output) {
    const cd_target *target = &lowering->target;
    cd_shape shape = cd_value_shape(lowering->graph, output.value);
    cd_shape scored = cd_value_shape(lowering->graph, lowering->target_value);
    scored.extent[CD_C] *= cd_max(target->classes, 1);
    if (memcmp(shape.extent, scored.extent, sizeof shape.extent) != 0)
        return; // the losses read another layer
    if (target->classes)
        add_class_metrics(lowering, output);
    else if (target->probabilities)
        add_binary_metrics(lowering, output);
    else
        add_psnr(lowering, output);
}

cd_status cd_metrics_classify(cd_lowering *lowering, cd_layer_value output, cd_value *classes) {
    cd_graph *graph = lowering->graph;
    int64_t channels = cd_value_channels(graph, output.value), groups = 1;
    bool binary = false;
    for (int i = 0; i < lowering->network->loss_count; i++) {
        const cd_layer *loss = &lowering->network->losses[i];
        if (loss->type == &cd_cross_entropy_loss)
            groups = (int64_t)cd_layer_number(loss, "groups");
        binary |= loss->type == &cd_bce_loss && channels == 1;
    }
    if (!binary && (channels % groups != 0 || channels / groups < 2 || channels > CD_MOST_SIZE))
        return CD_FAIL(CD_BAD_INPUT,
                       "predict.argmax: the output is %s, which is not %" PRId64
                       " set%s of scores for 2 to 2^24 classes",
                       cd_lowering_describe(lowering, output), groups, groups == 1 ? "" : "s");
    *classes = binary ? exceeds(graph, output.value, 0) : cd_argmax(graph, output.value, groups);
    cd_shape shape = cd_value_shape(graph, *classes);
    lowering->target.classes = binary ? 2 : channels / groups;
    memcpy(lowering->target.extent, shape.extent, sizeof shape.extent);
    return CD_OK;
}
