// Writing to a run's folder: see engine/output.h.
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/units.h"
#include "engine/io/file.h"
#include "engine/output.h"
#include "engine/save.h"
#include "engine/scaling.h"
#include "engine/store/replace.h"

// The checkpoints are last, so that a move that is cut short leaves a run that can be resumed.
static const char *const run_files[] = {
    CD_OUTPUT_PARKED,  CD_OUTPUT_REPORT,  CD_OUTPUT_METRICS,  CD_OUTPUT_BEST,
    CD_OUTPUT_WEIGHTS, CD_OUTPUT_DAMAGED, CD_OUTPUT_PREVIOUS, CD_OUTPUT_CHECKPOINT,
};

static cd_status move(cd_setup *setup, const char *name, const char *to) {
    const char *from = cd_setup_output_path(setup, name);
    if (rename(from, to) != 0)
        return CD_FAIL(CD_FAILED, "cannot move %s to %s: %s", from, to, strerror(errno));
    return CD_OK;
}

// The folder may hold the user's own files too, and they stay.
static cd_status move_aside(cd_setup *setup) {
    const char *aside = NULL;
    for (int i = 0; i < CD_COUNT(run_files); i++) {
        if (strcmp(run_files[i], CD_OUTPUT_PARKED) == 0 ||
            access(cd_setup_output_path(setup, run_files[i]), F_OK) != 0)
            continue;
        for (int number = 1; !aside; number++) {
            const char *folder =
                cd_pool_printf(&setup->pool, "%s/old-%d", setup->job->output, number);
            if (mkdir(folder, 0777) == 0)
                aside = folder;
            else if (errno != EEXIST)
                return CD_FAIL(CD_FAILED, "cannot make %s: %s", folder, strerror(errno));
        }
        CD_TRY(
            move(setup, run_files[i], cd_pool_printf(&setup->pool, "%s/%s", aside, run_files[i])));
    }
    if (aside)
        cd_setup_say(setup, "the old run is now in %s", aside);
    return CD_OK;
}

static cd_status check_disk(const cd_trainer *trainer) {
    const char *folder = trainer->setup->job->output;
    const cd_graph *graph = trainer->stage.steps[0].graph;
    int64_t needed = cd_save_bytes(graph, true) +
                     cd_save_bytes(graph, false) * (trainer->validation.set ? 2 : 1);
    int64_t free_bytes = cd_folder_free_bytes(folder);
    if (needed <= free_bytes)
        return CD_OK;
    return CD_FAIL(CD_NO_FIT, "saving a checkpoint and the weights takes %s, and %s has %s free",
                   cd_bytes_text(needed).text, folder, cd_bytes_text(free_bytes).text);
}

static cd_status prepare_folder(const cd_trainer *trainer, int64_t logged_step, cd_output *output) {
    cd_setup *setup = trainer->setup;
    for (int i = 0; i < CD_COUNT(run_files); i++) // what a killed run was writing
        unlink(cd_pool_printf(&setup->pool, "%s/%s" CD_PARTIAL_SUFFIX, setup->job->output,
                              run_files[i]));
    CD_TRY(check_disk(trainer));
    if (setup->command->restart)
        CD_TRY(move_aside(setup));
    // Or the next save would keep it in place of the whole one.
    if (output->newest_damaged)
        CD_TRY(move(setup, CD_OUTPUT_CHECKPOINT, cd_setup_output_path(setup, CD_OUTPUT_DAMAGED)));
    return cd_metrics_open(cd_setup_output_path(setup, CD_OUTPUT_METRICS), logged_step,
                           &output->metrics);
}

cd_status cd_output_begin(const cd_trainer *trainer, int64_t logged_step, cd_output *output) {
    const cd_setup *setup = trainer->setup;
    return cd_setup_agree(
        setup, setup->world->rank == 0 ? prepare_folder(trainer, logged_step, output) : CD_OK);
}

// What `eval`, `predict` and `export` need beside the tensors.
static json_t *weights_record(const cd_trainer *trainer, const cd_standing *standing) {
    const cd_setup *setup = trainer->setup;
    json_t *input = json_pack("[I]", (json_int_t)trainer->largest[CD_C]);
    for (int axis = CD_C - setup->network.dims; axis < CD_C; axis++)
        json_array_append_new(input, json_integer(trainer->largest[axis]));
    bool scores = cd_setup_gives_scores(setup, trainer->largest);
    double peak = scores ? 0 : cd_dataset_describe(trainer->set)->target_peak;
    return json_pack("{sI so so so sb sf}", "step", (json_int_t)standing->position.step, "input",
                     input, "scaling", cd_scaling_to_json(&setup->data), "classes",
                     cd_class_names_to_json(trainer->set), "scores", scores, "target_peak", peak);
}

static json_t *checkpoint_record(json_t *weights, const cd_output *output) {
    const cd_standing *standing = &output->standing;
    json_t *record = json_pack(
        "{sI sI so sf sf sI sO sI so sO sO}", "epoch", (json_int_t)standing->position.epoch,
        "position", (json_int_t)standing->position.first, "loss", cd_figure_to_json(standing->loss),
        "lr", standing->rate, "seconds", standing->seconds, "validated_step",
        (json_int_t)standing->validated_step, "validation", standing->validation, "best_step",
        (json_int_t)standing->best_step, "best_loss", cd_figure_to_json(standing->best_loss),
        "data", output->data, "job", output->job);
    json_object_update(record, weights);
    return record;
}

// A checkpoint never gets ahead of the log on the disk.
static cd_status check_ready(const cd_output *output) {
    CD_TRY(cd_lock_check(output->lock));
    return cd_metrics_sync(&output->metrics);
}

cd_status cd_output_save(const cd_trainer *trainer, cd_output_files files, cd_output *output) {
    const cd_setup *setup = trainer->setup;
    CD_TRY(cd_setup_agree(setup, setup->world->rank == 0 ? check_ready(output) : CD_OK));
    cd_pool pool = {0};
    const char *folder = setup->job->output;
    json_t *weights = weights_record(trainer, &output->standing);
    json_t *whole = checkpoint_record(weights, output);
    cd_save_target targets[CD_SAVE_TARGETS];
    int count = 0;
    if (files.checkpoint)
        targets[count++] =
            (cd_save_target){.path = cd_pool_printf(&pool, "%s/" CD_OUTPUT_CHECKPOINT, folder),
                             .kept = cd_pool_printf(&pool, "%s/" CD_OUTPUT_PREVIOUS, folder),
                             .checkpoint = true,
                             .record = whole};
    if (files.weights)
        targets[count++] = (cd_save_target){
            .path = cd_pool_printf(&pool, "%s/" CD_OUTPUT_WEIGHTS, folder), .record = weights};
    if (files.best)
        targets[count++] = (cd_save_target){
            .path = cd_pool_printf(&pool, "%s/" CD_OUTPUT_BEST, folder), .record = weights};
    cd_status status = cd_save(setup, &trainer->stage, targets, count);
    output->has_checkpoint |= status == CD_OK && files.checkpoint;
    json_decref(whole);
    json_decref(weights);
    cd_pool_free(&pool);
    return status;
}
