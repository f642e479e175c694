// The losses on class scores: cross_entropy and dice.
#include "model/losses/classes.h"

#include <inttypes.h>
#include <math.h>

#include "model/layers/softmax.h"
#include "model/layers/types.h"

// Each channel's class within its softmax.
static cd_value class_index(cd_graph *graph, int64_t groups, int64_t classes) {
    cd_value index = cd_channel_index(graph, groups * classes);
    if (groups == 1)
        return index;
    return cd_subtract(graph, index,
                       cd_scale(graph, cd_channel_index(graph, groups), (double)classes, 0));
}

cd_value cd_one_hot(cd_graph *graph, cd_value labels, int64_t classes) {
    cd_value index = class_index(graph, cd_value_channels(graph, labels), classes);
    return cd_binary(graph, CD_OP_EQUAL, index, labels);
}

cd_value cd_labelled(cd_graph *graph, cd_value labels) {
    return cd_binary(graph, CD_OP_LESS, cd_constant(graph, -1), labels);
}

cd_value cd_argmax(cd_graph *graph, cd_value scores, int64_t groups) {
    cd_shape shape = cd_value_shape(graph, scores), each = cd_shape_with_channels(shape, groups);
    int64_t classes = shape.extent[CD_C] / groups;
    double last = (double)(classes - 1);
    cd_value best = cd_reduce(graph, CD_REDUCE_MAX, scores, &each);
    cd_value from_end = cd_scale(graph, class_index(graph, groups, classes), -1, last);
    cd_value beaten = cd_binary(graph, CD_OP_LESS, scores, best);
    cd_value candidates = cd_select(graph, beaten, cd_constant(graph, 0), from_end);
    return cd_scale(graph, cd_reduce(graph, CD_REDUCE_MAX, candidates, &each), -1, last);
}

cd_ratio cd_dice_ratio(cd_graph *graph, cd_value predicted, cd_value labels) {
    int64_t classes = cd_value_channels(graph, predicted);
    cd_shape each = cd_shape_of_channels(CD_FORM_SHARED, classes);
    cd_value truth = cd_one_hot(graph, labels, classes);
    cd_value both = cd_multiply(graph, predicted, truth);
    cd_value either =
        cd_add(graph, cd_multiply(graph, predicted, cd_labelled(graph, labels)), truth);
    return (cd_ratio){.numerator =
                          cd_scale(graph, cd_reduce(graph, CD_REDUCE_SUM, both, &each), 2, 0),
                      .denominator = cd_reduce(graph, CD_REDUCE_SUM, either, &each)};
}

static cd_status request_labels(cd_lowering *lowering, cd_value scores, int64_t groups,
                                cd_value *labels) {
    cd_shape shape = cd_value_shape(lowering->graph, scores);
    if (shape.extent[CD_C] % groups != 0)
        return CD_REFUSE("%" PRId64 " groups do not divide the %" PRId64 " channels of its input",
                         groups, shape.extent[CD_C]);
    cd_target wanted = {.classes = shape.extent[CD_C] / groups,
                        .ignores = cd_layer_option(lowering->layer, "ignore")->given,
                        .ignored = cd_layer_number(lowering->layer, "ignore")};
    if (wanted.classes > CD_MOST_SIZE)
        return CD_REFUSE("has %" PRId64 " classes; the limit is 2^24", wanted.classes);
    memcpy(wanted.extent, shape.extent, sizeof wanted.extent);
    wanted.extent[CD_C] = groups;
    return cd_target_request(lowering, &wanted, labels);
}

// The channel of each softmax that `truth` marks, or 0.
static cd_value pick(cd_graph *graph, cd_value truth, cd_value values, cd_value labels) {
    cd_shape each = cd_value_shape(graph, labels);
    return cd_reduce(graph, CD_REDUCE_SUM, cd_binary(graph, CD_OP_GATE, values, truth), &each);
}

static cd_status lower_cross_entropy(cd_lowering *lowering, const cd_layer *layer) {
    cd_graph *graph = lowering->graph;
    cd_value scores = cd_lowering_input(lowering, 0).value, labels = 0;
    CD_TRY(request_labels(lowering, scores, (int64_t)cd_layer_number(layer, "groups"), &labels));
    int64_t classes = lowering->target.classes;
    cd_value truth = cd_one_hot(graph, labels, classes), counts = cd_labelled(graph, labels);

    const cd_option_value *weights = cd_layer_option(layer, "weights");
    if (weights->given) {
        if (weights->count != classes)
            return CD_REFUSE("has %d weights for %" PRId64 " classes", weights->count, classes);
        cd_shape shape = cd_shape_of_channels(CD_FORM_SHARED, cd_value_channels(graph, scores));
        cd_state state = cd_state_listed(lowering->pool, &shape, weights->numbers, classes);
        state.name = cd_pool_printf(lowering->pool, "loss %d weights", lowering->ratio_count);
        counts = pick(graph, truth, cd_graph_state(graph, &state), labels);
    }

    cd_shape each = cd_value_shape(graph, labels);
    cd_softmax_parts softmax = cd_softmax_split(graph, scores, &each);
    cd_value surprise = cd_subtract(graph, cd_unary(graph, CD_OP_LOG, softmax.sum),
                                    pick(graph, truth, softmax.shifted, labels));
    // Only images are padded with ignored labels unasked.
    bool all_count = !weights->given && !lowering->target.ignores && cd_shape_pixels(&each) == 1;
    if (all_count)
        cd_ratio_add_mean(lowering, "loss", surprise, cd_layer_number(layer, "weight"));
    else
        cd_ratio_add(lowering, (cd_ratio){.name = "loss",
                                          .numerator = cd_sum_all(
                                              graph, cd_multiply(graph, surprise, counts)),
                                          .denominator = cd_sum_all(graph, counts),
                                          .nominal = cd_count_all(graph, labels),
                                          .scale = cd_layer_number(layer, "weight"),
                                          .smooth = CD_TINY});
    return CD_OK;
}

static cd_status lower_dice(cd_lowering *lowering, const cd_layer *layer) {
    cd_graph *graph = lowering->graph;
    cd_value scores = cd_lowering_input(lowering, 0).value, labels = 0;
    if (cd_value_channels(graph, scores) < 2)
        return CD_REFUSE("takes a softmax, so its input needs a channel for each class, the "
                         "background too; it has 1");
    CD_TRY(request_labels(lowering, scores, 1, &labels));
    cd_shape each = cd_value_shape(graph, labels);
    cd_ratio ratio = cd_dice_ratio(graph, cd_softmax(graph, scores, &each), labels);
    ratio.name = "loss";
    ratio.offset = cd_layer_number(layer, "weight");
    ratio.scale = -ratio.offset;
    ratio.smooth = 1e-5;
    ratio.averaged = true;
    ratio.first_channel = cd_layer_number(layer, "background") == 0;
    cd_ratio_add(lowering, ratio);
    return CD_OK;
}

#define IGNORE_OPTION                                                                              \
    { "ignore", CD_OPTION_NUMBER, "a stored label that does not count", .fallback = INFINITY }

const cd_layer_type cd_cross_entropy_loss = {
    .name = "cross_entropy",
    .help = "softmax over the channels, then the negative log of the true class",
    .options =
        (const cd_option[]){
            CD_LOSS_WEIGHT_OPTION,
            {"weights", CD_OPTION_NUMBERS, "a weight for each class", .most = 1e30},
            {"groups", CD_OPTION_INTEGER, "softmaxes, over consecutive channels", CD_SIZE_OR(1)},
            IGNORE_OPTION,
            {0},
        },
    CD_ONE_INPUT,
    .lower = lower_cross_entropy,
};

const cd_layer_type cd_dice_loss = {
    .name = "dice",
    .help = "1 minus the soft Dice score of the softmax, averaged over classes",
    .options =
        (const cd_option[]){
            CD_LOSS_WEIGHT_OPTION,
            {"background", CD_OPTION_BOOLEAN, "whether class 0 counts", .fallback = 1},
            IGNORE_OPTION,
            {0},
        },
    CD_ONE_INPUT,
    .lower = lower_dice,
};
