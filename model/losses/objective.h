// What losses and metrics share: the target, and the ratios of sums that they all are.
#pragma once

#include "model/lowering.h"

// offset + scale * (numerator + smooth) / (denominator + smooth), for each channel of the sums.
// The figure `name` is the sum of all its ratios.
typedef struct cd_ratio {
    const char *name;
    cd_value numerator, denominator; // shared, with equal channels
    double scale, offset, smooth;
    bool averaged; // over the channels from `first_channel` on, to one number
    int64_t first_channel;
    // 0, or a count that the step knows beforehand, and near enough to stand in for the denominator
    // until the gradients are summed. That leaves samples independent, as micro-batches need.
    cd_value nominal;
} cd_ratio;

// Keeps 0 / 0, as when every label is ignored, from being NaN. It is lost beside any real count.
#define CD_TINY 1e-30

void cd_ratio_add(cd_lowering *lowering, cd_ratio ratio);

// The mean of a batched value's elements, times `scale`.
void cd_ratio_add_mean(cd_lowering *lowering, const char *name, cd_value value, double scale);

// The sum of the ratios of that name, or 0 if there are none.
cd_value cd_figure_value(const cd_lowering *lowering, const char *name);

// The loss to differentiate, and 0 or the factor that then makes its gradients the true ones.
cd_value cd_figure_objective(const cd_lowering *lowering, cd_value *correction);

// Gives each figure as a result, and in evaluation the sums that a tally reads.
void cd_figures_publish(const cd_lowering *lowering);

enum { CD_RATIO_NAME_BYTES = 32 };
void cd_ratio_result_name(int ratio, bool numerator, char name[CD_RATIO_NAME_BYTES]);

// The target, which all losses must want alike.
cd_status cd_target_request(cd_lowering *lowering, const cd_target *wanted, cd_value *target);

cd_value cd_sum_all(cd_graph *graph, cd_value value);
cd_value cd_count_all(cd_graph *graph, cd_value value); // its elements over all samples

#define CD_LOSS_WEIGHT_OPTION                                                                      \
    { "weight", CD_OPTION_NUMBER, "what this loss is multiplied by", .fallback = 1 }
