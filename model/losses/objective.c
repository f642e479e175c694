#include "model/losses/objective.h"

#include <stdio.h>

cd_value cd_sum_all(cd_graph *graph, cd_value value) {
    cd_shape one = cd_shape_of_channels(CD_FORM_SHARED, 1);
    return cd_reduce(graph, CD_REDUCE_SUM, value, &one);
}

cd_value cd_count_all(cd_graph *graph, cd_value value) {
    cd_shape shape = cd_value_shape(graph, value);
    return cd_scale(graph, cd_scalar(graph, CD_SCALAR_SAMPLES), (double)cd_shape_volume(&shape), 0);
}

void cd_ratio_add(cd_lowering *lowering, cd_ratio ratio) {
    *CD_PUSH(lowering->pool, lowering->ratios, lowering->ratio_count) = ratio;
}

void cd_ratio_add_mean(cd_lowering *lowering, const char *name, cd_value value, double scale) {
    cd_ratio_add(lowering, (cd_ratio){.name = name,
                                      .numerator = cd_sum_all(lowering->graph, value),
                                      .denominator = cd_count_all(lowering->graph, value),
                                      .scale = scale});
}

static cd_value ratio_value(cd_graph *graph, const cd_ratio *ratio, cd_value denominator) {
    cd_value value = cd_divide(graph, cd_scale(graph, ratio->numerator, 1, ratio->smooth),
                               cd_scale(graph, denominator, 1, ratio->smooth));
    double scale = ratio->scale;
    if (ratio->averaged) {
        int64_t channels = cd_value_channels(graph, value);
        cd_value counted = cd_scale(graph, cd_channel_index(graph, channels), 1,
                                    (double)(1 - ratio->first_channel));
        value = cd_sum_all(graph, cd_binary(graph, CD_OP_GATE, value, counted));
        scale /= (double)(channels - ratio->first_channel);
    }
    return cd_scale(graph, value, scale, ratio->offset);
}

static cd_value figure(const cd_lowering *lowering, const char *name, bool nominal) {
    cd_value sum = 0;
    for (int i = 0; i < lowering->ratio_count; i++) {
        const cd_ratio *ratio = &lowering->ratios[i];
        if (strcmp(ratio->name, name) != 0)
            continue;
        cd_value own =
            ratio_value(lowering->graph, ratio, nominal ? ratio->nominal : ratio->denominator);
        sum = sum ? cd_add(lowering->graph, sum, own) : own;
    }
    return sum;
}

cd_value cd_figure_value(const cd_lowering *lowering, const char *name) {
    return figure(lowering, name, false);
}

cd_value cd_figure_objective(const cd_lowering *lowering, cd_value *correction) {
    cd_graph *graph = lowering->graph;
    const cd_ratio *first = &lowering->ratios[0];
    bool alike = true;
    for (int i = 0; i < lowering->ratio_count; i++)
        alike &= lowering->ratios[i].nominal && lowering->ratios[i].nominal == first->nominal &&
                 lowering->ratios[i].denominator == first->denominator;
    *correction = 0;
    if (alike) {
        cd_value factor = cd_divide(graph, first->nominal, first->denominator);
        *correction = cd_binary(graph, CD_OP_GATE, factor, first->denominator);
    }
    return figure(lowering, "loss", alike);
}

void cd_ratio_result_name(int ratio, bool numerator, char name[CD_RATIO_NAME_BYTES]) {
    snprintf(name, CD_RATIO_NAME_BYTES, "%s %d", numerator ? "numerator" : "denominator", ratio);
}

void cd_figures_publish(const cd_lowering *lowering) {
    for (int i = 0; i < lowering->ratio_count; i++) {
        const cd_ratio *ratio = &lowering->ratios[i];
        if (i == 0 || strcmp(ratio->name, ratio[-1].name) != 0)
            cd_graph_result(lowering->graph, ratio->name, cd_figure_value(lowering, ratio->name));
        for (int top = 0; top < 2 && !lowering->training; top++) {
            char *name = CD_NEW(lowering->pool, char, CD_RATIO_NAME_BYTES);
            cd_ratio_result_name(i, top, name);
            cd_graph_result(lowering->graph, name, top ? ratio->numerator : ratio->denominator);
        }
    }
}

static const char *describe(const cd_lowering *lowering, const cd_target *target) {
    const int64_t *extent = target->extent;
    return cd_pool_printf(lowering->pool, "%s of %lld channels on %lld x %lld x %lld pixels",
                          target->classes ? "classes" : "values",
                          (long long)extent[CD_C] * cd_max(target->classes, 1),
                          (long long)extent[CD_D], (long long)extent[CD_H],
                          (long long)extent[CD_W]);
}

cd_status cd_target_request(cd_lowering *lowering, const cd_target *wanted, cd_value *target) {
    cd_target *known = &lowering->target;
    if (!lowering->target_value) {
        cd_shape shape = {.form = CD_FORM_BATCHED};
        memcpy(shape.extent, wanted->extent, sizeof shape.extent);
        *known = *wanted;
        lowering->target_value = cd_graph_source(lowering->graph, CD_SOURCE_TARGET, &shape);
    }
    if (known->classes != wanted->classes ||
        memcmp(known->extent, wanted->extent, sizeof known->extent) != 0)
        return CD_REFUSE("takes %s, but an earlier loss takes %s, and all losses share one target",
                         describe(lowering, wanted), describe(lowering, known));
    if (known->ignores != wanted->ignores || (known->ignores && known->ignored != wanted->ignored))
        return CD_REFUSE("must have the same `ignore` as the losses before it, as they share one "
                         "target");
    known->probabilities |= wanted->probabilities;
    *target = lowering->target_value;
    return CD_OK;
}
