// Taking a run's folder, and finding what to resume from: see engine/output.h.
#include <math.h>
#include <unistd.h>

#include "engine/changes.h"
#include "engine/io/file.h"
#include "engine/output.h"
#include "engine/store/checkpoint.h"
#include "engine/store/replace.h"

typedef struct {
    bool newest, previous, weights;
    bool too_new;
} contents;

static bool holds(cd_setup *setup, const char *name) {
    return access(cd_setup_output_path(setup, name), F_OK) == 0;
}

static cd_status take_folder(cd_setup *setup, cd_output *output, contents *found) {
    output->existing = cd_folder_nearest(&setup->pool, setup->job->output);
    CD_TRY(cd_folder_make(setup->job->output));
    CD_TRY(cd_lock_take(setup->job->output, &output->lock));
    if (setup->command->restart)
        return CD_OK;
    found->newest = holds(setup, CD_OUTPUT_CHECKPOINT);
    found->previous = holds(setup, CD_OUTPUT_PREVIOUS);
    found->weights = holds(setup, CD_OUTPUT_WEIGHTS) || holds(setup, CD_OUTPUT_BEST);
    found->too_new =
        found->newest && cd_checkpoint_version(cd_setup_output_path(setup, CD_OUTPUT_CHECKPOINT)) >
                             CD_CHECKPOINT_VERSION;
    return CD_OK;
}

static bool is_count(json_int_t number) {
    return number >= 0 && number < INT64_C(1) << 48;
}

static cd_status read_standing(const cd_tensors *file, cd_standing *standing) {
    json_int_t step = 0, epoch = 0, first = 0, validated_step = 0, best_step = 0;
    json_t *loss = NULL, *best_loss = NULL, *validation = NULL;
    double rate = 0, seconds = 0;
    if (!file->checksummed ||
        json_unpack(file->record, "{sI sI sI so sF sF sI so sI so s{}}", "step", &step, "epoch",
                    &epoch, "position", &first, "loss", &loss, "lr", &rate, "seconds", &seconds,
                    "validated_step", &validated_step, "validation", &validation, "best_step",
                    &best_step, "best_loss", &best_loss, "job") != 0 ||
        !is_count(step) || !is_count(epoch) || !is_count(first) || epoch > step ||
        !json_is_object(validation))
        return CD_FAIL(CD_BAD_INPUT, "%s does not say how far its run had come", file->path);
    json_object_update(standing->validation, validation);
    *standing = (cd_standing){.position = {step, epoch, first},
                              .loss = cd_figure_from_json(loss),
                              .rate = rate,
                              .seconds = seconds,
                              .validated_step = validated_step,
                              .validation = standing->validation,
                              .best_step = best_step,
                              .best_loss = cd_figure_from_json(best_loss)};
    return CD_OK;
}

static cd_status open_checkpoint(cd_setup *setup, const char *name, cd_output *output) {
    CD_TRY(cd_setup_open_weights(setup, cd_setup_output_path(setup, name), true));
    setup->weights.optimizer = true;
    return read_standing(&setup->weights.file, &output->standing);
}

static cd_status open_newest_whole(cd_setup *setup, const contents *found, cd_output *output) {
    cd_status status = found->newest ? open_checkpoint(setup, CD_OUTPUT_CHECKPOINT, output)
                                     : CD_FAIL(CD_BAD_INPUT, "%s is missing",
                                               cd_setup_output_path(setup, CD_OUTPUT_CHECKPOINT));
    if (status != CD_BAD_INPUT || found->too_new)
        return status;
    const char *fault = cd_pool_printf(&setup->pool, "%s", cd_error_message());
    if (!found->previous)
        return CD_FAIL(status, "%s, and there is no earlier checkpoint; --restart starts again",
                       fault);
    status = open_checkpoint(setup, CD_OUTPUT_PREVIOUS, output);
    if (status != CD_OK)
        return CD_FAIL(status, "%s, and %s; --restart starts again", fault, cd_error_message());
    cd_setup_say(setup, "%s, so the one before it is used: %s", fault, setup->weights.file.path);
    output->newest_damaged = found->newest;
    return CD_OK;
}

static cd_status refuse_change(const cd_setup *setup, const char *what, const char *lines,
                               bool model) {
    return CD_FAIL(CD_BAD_INPUT,
                   "%s holds a run with %s:%s\n%s--restart moves it aside and starts again, and "
                   "another `output` leaves it be",
                   setup->job->output, what, lines,
                   model ? "" : "--resume goes on with it regardless, ");
}

static void forget_validation(cd_standing *standing) {
    standing->best_step = standing->validated_step = 0;
    json_object_clear(standing->validation);
}

static cd_status check_job(cd_setup *setup, cd_output *output) {
    cd_changes changes = cd_changes_between(
        &setup->pool, json_object_get(setup->weights.file.record, "job"), output->job);
    if (changes.model || (changes.count > 0 && !setup->command->resume))
        return refuse_change(setup, changes.model ? "another model" : "other settings",
                             changes.text, changes.model);
    if (changes.count > 0)
        cd_setup_say(setup, "going on with other settings:%s", changes.text);
    if (changes.validation)
        forget_validation(&output->standing);
    return CD_OK;
}

static json_t *job_of(cd_setup *setup) {
    json_t *job = json_loads(setup->job->resolved, 0, NULL);
    CD_REQUIRE(json_is_object(job));
    if (setup->onnx)
        json_object_set_new(
            json_object_get(job, "model"), "contents",
            json_sprintf("%016llx",
                         (unsigned long long)cd_onnx_describe(setup->onnx)->fingerprint));
    return job;
}

cd_status cd_output_open(cd_setup *setup, cd_output *output) {
    const cd_job *job = setup->job;
    output->standing = (cd_standing){.loss = NAN, .best_loss = NAN, .validation = json_object()};
    output->job = job_of(setup);
    contents found = {0};
    CD_TRY(cd_setup_agree(setup,
                          setup->world->rank == 0 ? take_folder(setup, output, &found) : CD_OK));
    CD_TRY(cd_world_broadcast(setup->world, &found, sizeof found));
    output->has_checkpoint = found.newest || found.previous;
    if (output->has_checkpoint) {
        CD_TRY(open_newest_whole(setup, &found, output));
        return check_job(setup, output);
    }
    if (found.weights)
        return CD_FAIL(CD_BAD_INPUT,
                       "%s holds weights but no checkpoint to resume from: --restart moves them "
                       "aside and starts again, and another `output` leaves them be",
                       job->output);
    return job->weights ? cd_setup_open_weights(setup, job->weights, false) : CD_OK;
}

cd_status cd_output_check_data(const cd_trainer *trainer, cd_output *output) {
    cd_setup *setup = trainer->setup;
    const json_t *before = json_object_get(setup->weights.file.record, "data");
    json_t *now = output->data = json_object();
    const cd_dataset *sets[] = {trainer->set, trainer->validation.set};
    const char *lines = "";
    for (int i = 0; i < CD_COUNT(sets) && sets[i]; i++) {
        const char *key = i == 0 ? "train" : "val";
        const cd_dataset_facts *facts = cd_dataset_describe(sets[i]);
        json_t *print = json_sprintf("%lld samples, fingerprint %016llx", (long long)facts->samples,
                                     (unsigned long long)facts->fingerprint);
        json_object_set_new(now, key, print);
        const char *was = json_string_value(json_object_get(before, key));
        if (!output->has_checkpoint || !was || strcmp(was, json_string_value(print)) == 0)
            continue;
        if (i == 0 || sets[1] != sets[0])
            lines = cd_pool_printf(&setup->pool, "%s\n  data.%s: was %s; is %s", lines, key, was,
                                   json_string_value(print));
        if (i == 1)
            forget_validation(&output->standing);
    }
    if (lines[0] && !setup->command->resume)
        return refuse_change(setup, "other data", lines, false);
    if (lines[0])
        cd_setup_say(setup, "going on with other data:%s", lines);
    return CD_OK;
}

void cd_output_close(cd_setup *setup, cd_output *output) {
    cd_metrics_close(&output->metrics);
    cd_lock_release(output->lock);
    // A run that was refused leaves no empty folders.
    const char *folder = setup->job->output;
    while (output->existing && strcmp(folder, output->existing) != 0 && rmdir(folder) == 0)
        folder = cd_path_folder(&setup->pool, folder);
    json_decref(output->standing.validation);
    json_decref(output->job);
    json_decref(output->data);
}
