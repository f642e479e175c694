#include "engine/evaluation.h"

#include <math.h>

#include "base/clock.h"
#include "base/units.h"
#include "engine/pulse.h"

enum { SHOWN_CLASSES = 20 };

// A set's labels count its own classes, which must be those that the network learns or has learnt.
static cd_status check_classes(const cd_setup *setup, const cd_dataset *train,
                               const cd_dataset *set) {
    json_t *own = cd_class_names_to_json(set);
    json_t *learnt = train ? cd_class_names_to_json(train)
                           : json_incref(json_object_get(setup->weights.file.record, "classes"));
    cd_status status = CD_OK;
    if (json_array_size(own) && json_array_size(learnt) && !json_equal(own, learnt)) {
        size_t at = 0;
        while (json_equal(json_array_get(own, at), json_array_get(learnt, at)))
            at++;
        const char *here = json_string_value(json_array_get(own, at));
        const char *there = json_string_value(json_array_get(learnt, at));
        status = CD_FAIL(
            CD_BAD_INPUT,
            "class %zu is %s in %s, but %s in %s; pack the sets from the same class folders", at,
            here ? here : "missing",
            (setup->data.val.file_count ? setup->data.val : setup->data.train).files[0],
            there ? there : "missing", train ? "data.train" : setup->weights.file.path);
    }
    json_decref(own);
    json_decref(learnt);
    return cd_setup_agree(setup, status);
}

cd_status cd_evaluation_open(cd_setup *setup, cd_dataset *train, cd_evaluation *evaluation) {
    const cd_data *data = &setup->data;
    *evaluation = (cd_evaluation){.options = {.seed = setup->job->seed}};
    if (data->val.file_count > 0) {
        CD_TRY(cd_setup_open_set(setup, &data->val, "data.val", true, &evaluation->set));
    } else if (data->val_fraction > 0 && data->train.file_count > 0) {
        evaluation->set = train;
        evaluation->options.part = CD_PART_HELD_OUT;
        if (!train)
            CD_TRY(cd_setup_open_set(setup, &data->train, "data.train", true, &evaluation->set));
    } else {
        return CD_OK;
    }
    CD_TRY(check_classes(setup, train, evaluation->set));
    CD_TRY(
        cd_setup_agree(setup, cd_size_classes(&setup->pool, evaluation->set, &evaluation->options,
                                              &evaluation->classes, &evaluation->class_count)));
    for (int i = 0; i < evaluation->class_count; i++)
        evaluation->samples += evaluation->classes[i].samples;
    if (evaluation->samples == 0)
        return CD_FAIL(CD_BAD_INPUT, "%s leaves no sample to validate on",
                       data->val.file_count > 0 ? "data.val" : "data.val_fraction");
    return CD_OK;
}

// What one of the network's units is in the targets' own.
static double target_unit(const cd_setup *setup) {
    const cd_scaling *std = &setup->data.target_std;
    double sum = 0;
    for (int i = 0; i < std->count; i++)
        sum += fabs(std->values[i]);
    return std->count > 0 ? sum / std->count : 1;
}

// In the targets' own units.
static double peak_of(const cd_setup *setup, const cd_evaluation *evaluation) {
    double stored = cd_dataset_describe(evaluation->set)->target_peak;
    return stored > 0 ? stored : target_unit(setup);
}

cd_inference cd_evaluation_inference(const cd_setup *setup, const cd_evaluation *evaluation,
                                     int group) {
    return (cd_inference){.purpose = CD_PURPOSE_EVAL,
                          .group = evaluation->classes[group],
                          .psnr_peak = peak_of(setup, evaluation) / target_unit(setup)};
}

cd_status cd_evaluation_prepare(const cd_setup *setup, const cd_evaluation *evaluation) {
    cd_status status = CD_OK;
    for (int i = 0; i < evaluation->class_count && status == CD_OK; i++) {
        cd_inference inference = cd_evaluation_inference(setup, evaluation, i);
        status = cd_inference_shape(setup, &inference);
        if (status == CD_OK && i == 0)
            status = cd_dataset_expect(evaluation->set, inference.target);
        cd_inference_free(&inference);
    }
    if (status == CD_OK && !setup->foreseen)
        status = cd_dataset_scale(evaluation->set, &setup->data);
    return cd_setup_agree(setup, status);
}

typedef struct {
    cd_pool pool;
    cd_tally tally;
    cd_pulse pulse;
    cd_progress progress;
} tallying;

static cd_status run_class(cd_setup *setup, const cd_evaluation *evaluation,
                           const cd_weights *weights, cd_inference *inference, tallying *sum) {
    bool first = sum->progress.done == 0;
    CD_TRY(cd_inference_shape(setup, inference));
    CD_TRY(cd_weights_check(weights, inference->stage.steps[0].graph));
    CD_TRY(cd_inference_plan(setup, !first, inference));
    CD_TRY(cd_inference_open(setup, weights, evaluation->set, evaluation->options, inference));
    for (int64_t done = 0; done < inference->group.samples;) {
        cd_batch batch = cd_inference_seek(inference, done);
        CD_TRY(cd_inference_score(inference, &batch, &sum->pool, &sum->tally));
        done += batch.count;
        CD_TRY(cd_pulse_meet(&sum->pulse, CD_OK));
        cd_setup_advance(setup, &sum->pulse, batch.count, &sum->progress);
    }
    bool own_command = weights == &setup->weights;
    return first && own_command ? cd_stage_account(setup, &inference->stage, inference->runs)
                                : CD_OK;
}

cd_status cd_evaluation_run(cd_setup *setup, const cd_evaluation *evaluation,
                            const cd_weights *weights, const char *activity, json_t *figures) {
    tallying sum = {.pulse = cd_pulse_start(setup->world),
                    .progress = {.activity = activity, .total = evaluation->samples, .loss = NAN}};
    cd_status status = CD_OK;
    for (int i = 0; i < evaluation->class_count && status == CD_OK; i++) {
        cd_inference inference = cd_evaluation_inference(setup, evaluation, i);
        status = run_class(setup, evaluation, weights, &inference, &sum);
        cd_inference_free(&inference);
    }
    if (status == CD_OK)
        cd_evaluation_figures(&sum.pool, &sum.tally, figures);
    cd_pool_free(&sum.pool);
    return status;
}

void cd_evaluation_figures(cd_pool *pool, const cd_tally *tally, json_t *figures) {
    static const char *const names[] = {"loss", "accuracy", "dice", "psnr"};
    for (int i = 0; i < CD_COUNT(names); i++) {
        int64_t count = 0;
        const double *values = cd_tally_result(pool, tally, names[i], &count);
        if (!values)
            continue;
        json_t *figure =
            strcmp(names[i], "dice") == 0 ? json_array() : cd_figure_to_json(values[0]);
        for (int64_t group = 0; json_is_array(figure) && group < count; group++)
            json_array_append_new(figure, cd_figure_to_json(values[group]));
        json_object_set_new(figures, names[i], figure);
    }
}

const char *cd_evaluation_words(cd_pool *pool, const json_t *figures) {
    const json_t *accuracy = json_object_get(figures, "accuracy");
    const json_t *psnr = json_object_get(figures, "psnr"), *dice = json_object_get(figures, "dice");
    const char *text =
        cd_pool_printf(pool, "loss %.6g", cd_figure_from_json(json_object_get(figures, "loss")));
    if (accuracy)
        text =
            cd_pool_printf(pool, "%s, accuracy %.2f%%", text, 100 * cd_figure_from_json(accuracy));
    if (psnr)
        text = cd_pool_printf(pool, "%s, PSNR %.2f dB", text, cd_figure_from_json(psnr));
    for (size_t i = 0; i < json_array_size(dice) && i < SHOWN_CLASSES; i++)
        text = cd_pool_printf(pool, "%s%s %.4f", text, i == 0 ? ", Dice" : "",
                              cd_figure_from_json(json_array_get(dice, i)));
    return json_array_size(dice) > SHOWN_CLASSES ? cd_pool_printf(pool, "%s ...", text) : text;
}

// ---- The command.

static cd_status evaluate(cd_setup *setup) {
    double started_seconds = cd_clock_seconds();
    CD_TRY(cd_setup_open(setup, setup->job->output));
    CD_TRY(cd_setup_open_final_weights(setup));
    cd_evaluation evaluation;
    CD_TRY(cd_evaluation_open(setup, NULL, &evaluation));
    if (!evaluation.set)
        return CD_FAIL(CD_BAD_INPUT,
                       "%s has neither data.val nor data.val_fraction: give the file to evaluate "
                       "after the job's name",
                       setup->job->path);
    CD_TRY(cd_evaluation_prepare(setup, &evaluation));
    CD_TRY(cd_inference_announce(setup, cd_evaluation_inference(setup, &evaluation, 0)));
    json_t *summary = setup->summary;
    json_object_set_new(summary, "samples", json_integer(evaluation.samples));
    CD_TRY(cd_evaluation_run(setup, &evaluation, &setup->weights, "eval", summary));
    json_object_set_new(summary, "seconds", json_real(cd_clock_seconds() - started_seconds));
    const char *peak = "";
    if (json_object_get(summary, "psnr")) {
        json_object_set_new(summary, "psnr_peak", json_real(peak_of(setup, &evaluation)));
        peak = cd_pool_printf(&setup->pool, " with a peak of %g", peak_of(setup, &evaluation));
    }
    cd_setup_say(setup, "%s: %s%s", cd_count_text(evaluation.samples, "sample").text,
                 cd_evaluation_words(&setup->pool, summary), peak);
    if (!json_is_number(json_object_get(summary, "loss")))
        return CD_FAIL(CD_FAILED, "the loss is not finite: the network overflows on this data; "
                                  "check data.mean and data.std");
    return CD_OK;
}

cd_status cd_eval(const cd_job *job, const cd_command *command, json_t *summary) {
    cd_setup setup = {.job = job, .command = command, .summary = summary};
    return cd_setup_close(&setup, evaluate(&setup));
}
