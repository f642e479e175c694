#include "model/tally.h"

#include "model/losses/objective.h"

typedef struct cd_tallied_ratio {
    cd_ratio ratio;
    int64_t channels;
    double *sums[2]; // the denominators and the numerators
} tallied_ratio;

void cd_tally_add(cd_pool *pool, cd_tally *tally, const cd_step *step, cd_result_reader read,
                  const void *context) {
    if (!tally->ratios) {
        tally->ratio_count = step->lowering->ratio_count;
        tally->ratios = CD_NEW(pool, tallied_ratio, step->lowering->ratio_count);
    }
    // A sample of one pixel has fewer metrics than an image has.
    tally->ratio_count = (int)cd_min(tally->ratio_count, step->lowering->ratio_count);
    for (int i = 0; i < tally->ratio_count; i++) {
        tallied_ratio *kept = &tally->ratios[i];
        kept->ratio = step->lowering->ratios[i];
        for (int top = 0; top < 2; top++) {
            char name[CD_RATIO_NAME_BYTES];
            cd_ratio_result_name(i, top, name);
            const double *sums = read(context, name, &kept->channels);
            CD_REQUIRE(sums);
            if (!kept->sums[top])
                kept->sums[top] = CD_NEW(pool, double, kept->channels);
            for (int64_t channel = 0; channel < kept->channels; channel++)
                kept->sums[top][channel] += sums[channel];
        }
    }
}

const double *cd_tally_result(cd_pool *pool, const cd_tally *tally, const char *name,
                              int64_t *count) {
    double *values = NULL;
    for (int i = 0; i < tally->ratio_count; i++) {
        const tallied_ratio *kept = &tally->ratios[i];
        const cd_ratio *ratio = &kept->ratio;
        if (strcmp(ratio->name, name) != 0)
            continue;
        *count = ratio->averaged ? 1 : kept->channels;
        values = values ? values : CD_NEW(pool, double, *count);
        double share = ratio->averaged ? 1 / (double)(kept->channels - ratio->first_channel) : 1;
        for (int64_t c = ratio->first_channel; c < kept->channels; c++) {
            double value = (kept->sums[1][c] + ratio->smooth) / (kept->sums[0][c] + ratio->smooth);
            values[ratio->averaged ? 0 : c] += share * (ratio->offset + ratio->scale * value);
        }
    }
    return values;
}
