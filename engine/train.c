#include <math.h>

#include "base/clock.h"
#include "base/units.h"
#include "engine/output.h"
#include "engine/rate.h"
#include "engine/store/replace.h"

// By the clock, a checkpoint is due after this long, or after 50 times what the last one took.
#define CHECKPOINT_SECONDS 300.0

typedef struct {
    cd_setup setup;
    cd_output output;
    cd_trainer trainer;
    cd_pulse pulse;
    int64_t last_step, samples;
    double began_seconds, earlier_seconds; // when this run's steps began; the standing's then
    double next_log_seconds;               // on the standing's clock
    double next_checkpoint_seconds;        // on the pulse's
    cd_status log_status;                  // of rank 0, until the ranks next meet
} training;

// From 1, for the step that has just been taken.
static int64_t epoch_of(const cd_position *position) {
    return position->epoch + (position->first > 0);
}

static bool validation_due(const training *run) {
    const cd_standing *standing = &run->output.standing;
    int64_t step = standing->position.step, every = run->setup.job->train.val_every;
    return run->trainer.validation.set && step > 0 && standing->validated_step != step &&
           (step >= run->last_step || (every ? step % every == 0 : standing->position.first == 0));
}

static void add_validation(json_t *object, json_t *figures) {
    const char *name = NULL;
    json_t *figure = NULL;
    json_object_foreach(figures, name, figure) {
        char key[64];
        snprintf(key, sizeof key, "val_%s", name);
        json_object_set(object, key, figure);
    }
}

static void tick(training *run) {
    run->output.standing.seconds = run->earlier_seconds + cd_clock_seconds() - run->began_seconds;
}

// By the clock, lines are a second apart at first, and a minute apart in a long run.
static void write_log(training *run, bool always) {
    const cd_standing *standing = &run->output.standing;
    int64_t step = standing->position.step, every = run->setup.job->train.log_every;
    bool due = every ? step % every == 0 : standing->seconds >= run->next_log_seconds;
    if (run->setup.world->rank != 0 || run->log_status != CD_OK || !(due || always))
        return;
    run->next_log_seconds = standing->seconds + fmin(fmax(standing->seconds / 100, 1), 60);
    json_t *line = json_pack("{sI sI so sf sf}", "step", (json_int_t)step, "epoch",
                             (json_int_t)epoch_of(&standing->position), "loss",
                             cd_figure_to_json(standing->loss), "lr", standing->rate, "seconds",
                             round(standing->seconds * 1e6) / 1e6);
    if (standing->validated_step == step)
        add_validation(line, standing->validation);
    run->log_status = cd_metrics_write(&run->output.metrics, line);
    json_decref(line);
}

static cd_status validate(training *run) {
    cd_standing *standing = &run->output.standing;
    CD_TRY(cd_pulse_meet(&run->pulse, run->log_status));
    CD_TRY(cd_trainer_validate(&run->trainer, standing->validation));
    tick(run);
    standing->validated_step = standing->position.step;
    double loss = cd_figure_from_json(json_object_get(standing->validation, "loss"));
    if (isfinite(loss) && (standing->best_step == 0 || loss < standing->best_loss)) {
        standing->best_step = standing->position.step;
        standing->best_loss = loss;
    }
    cd_pool pool = {0};
    cd_setup_say(&run->setup, "step %lld, epoch %lld: validation %s",
                 (long long)standing->position.step, (long long)epoch_of(&standing->position),
                 cd_evaluation_words(&pool, standing->validation));
    cd_pool_free(&pool);
    return cd_pulse_meet(&run->pulse, CD_OK);
}

static cd_status save(training *run, bool checkpoint) {
    const cd_standing *standing = &run->output.standing;
    int64_t step = standing->position.step, every = run->setup.job->train.checkpoint_every;
    bool best = standing->best_step == step;
    // Weights are never left without a checkpoint, so they cannot pass for another run's.
    checkpoint |= (best && !run->output.has_checkpoint) ||
                  (every ? step % every == 0 : run->pulse.seconds >= run->next_checkpoint_seconds);
    if (!checkpoint && !best)
        return CD_OK;
    CD_TRY(cd_pulse_meet(&run->pulse, run->log_status));
    double before = run->pulse.seconds;
    CD_TRY(cd_output_save(&run->trainer, (cd_output_files){checkpoint, checkpoint, best},
                          &run->output));
    CD_TRY(cd_pulse_meet(&run->pulse, CD_OK));
    if (checkpoint)
        run->next_checkpoint_seconds =
            run->pulse.seconds + fmax(CHECKPOINT_SECONDS, 50 * (run->pulse.seconds - before));
    return CD_OK;
}

static bool asked_to_stop(const training *run) {
    double most = run->setup.job->train.max_seconds;
    return run->output.standing.position.step < run->last_step &&
           (run->pulse.signal || (most > 0 && run->pulse.seconds >= most));
}

// Validates, logs and saves as the step calls for. A stop does not wait for validation: the next
// run does that, and writes the step's line.
static cd_status conclude_step(training *run, bool may_stop) {
    bool stop = may_stop && asked_to_stop(run), validated = false;
    if (validation_due(run) && !stop) {
        cd_status status = validate(run);
        if (status != CD_OK && status != CD_STOPPED)
            return status;
        validated = status == CD_OK;
        stop = !validated || (may_stop && asked_to_stop(run));
    }
    bool last = run->output.standing.position.step >= run->last_step;
    if (!validation_due(run))
        write_log(run, validated || last || stop);
    CD_TRY(save(run, last || stop));
    return stop ? CD_STOPPED : CD_OK;
}

static cd_status take_step(training *run) {
    cd_standing *standing = &run->output.standing;
    int64_t samples = 0;
    standing->rate =
        cd_rate_at(&run->setup.job->train.rate, standing->position.step + 1, run->last_step);
    CD_TRY(cd_trainer_step(&run->trainer, standing->rate, &standing->position, &standing->loss,
                           &samples));
    CD_TRY(cd_pulse_turn(&run->pulse, run->log_status));
    tick(run);
    run->samples += samples;
    double rate = (double)run->samples / (standing->seconds - run->earlier_seconds);
    cd_setup_progress(&run->setup, (cd_progress){.activity = "train",
                                                 .done = standing->position.step,
                                                 .total = run->last_step,
                                                 .epoch = epoch_of(&standing->position),
                                                 .loss = standing->loss,
                                                 .samples_per_second = rate,
                                                 .peak_bytes = run->pulse.peak_bytes});
    return conclude_step(run, true);
}

// What the last run may not have had time for after its checkpoint.
static cd_status catch_up(training *run) {
    const cd_standing *standing = &run->output.standing;
    int64_t step = standing->position.step;
    if (step >= run->last_step)
        cd_setup_say(&run->setup,
                     "%s has all its %lld steps; a longer train.steps or train.epochs "
                     "continues it",
                     run->setup.job->output, (long long)step);
    else
        cd_setup_say(&run->setup, "resuming at step %lld of %lld from %s", (long long)step + 1,
                     (long long)run->last_step, run->setup.weights.file.path);
    if (validation_due(run))
        return conclude_step(run, false);
    cd_output_files files = {.weights = step >= run->last_step,
                             .best = standing->best_step == step};
    return files.weights || files.best ? cd_output_save(&run->trainer, files, &run->output) : CD_OK;
}

static cd_status prepare(training *run) {
    cd_setup *setup = &run->setup;
    const cd_job *job = setup->job;
    CD_TRY(cd_setup_open(setup, job->output));
    CD_TRY(cd_output_open(setup, &run->output));
    if (setup->site.scratch && job->scratch == job->output)
        setup->site.scratch = job->output; // which exists by now
    if (setup->onnx && cd_onnx_describe(setup->onnx)->caution)
        cd_setup_say(setup, "%s", cd_onnx_describe(setup->onnx)->caution);
    run->trainer =
        (cd_trainer){.setup = setup, .parking = cd_setup_output_path(setup, CD_OUTPUT_PARKED)};
    CD_TRY(cd_trainer_open(&run->trainer));
    if (job->train.steps == 0 && job->train.epochs == 0)
        return CD_FAIL(CD_BAD_INPUT, "%s gives neither train.epochs nor train.steps", job->path);
    CD_TRY(cd_output_check_data(&run->trainer, &run->output));
    CD_TRY(cd_trainer_plan(&run->trainer));
    const char *untrained = cd_onnx_untrained(&setup->pool, &run->trainer.stage.steps[0]);
    if (untrained)
        cd_setup_say(setup, "%s", untrained);
    CD_TRY(cd_stage_announce(setup, &run->trainer.stage));
    CD_TRY(cd_trainer_start(&run->trainer));
    const cd_position *position = &run->output.standing.position;
    run->last_step = cd_trainer_last_step(&run->trainer, position);
    return cd_output_begin(&run->trainer, position->step - validation_due(run), &run->output);
}

static cd_status run_steps(training *run) {
    const cd_standing *standing = &run->output.standing;
    json_object_set_new(run->setup.summary, "resumed_at", json_integer(standing->position.step));
    run->began_seconds = cd_clock_seconds();
    run->earlier_seconds = standing->seconds;
    run->next_checkpoint_seconds = CHECKPOINT_SECONDS;
    if (run->output.has_checkpoint)
        CD_TRY(catch_up(run));
    cd_tensors_close(
        &run->setup.weights.file); // or its disk would not be freed when it is replaced
    while (standing->position.step < run->last_step)
        CD_TRY(take_step(run));
    return CD_OK;
}

// The run is safe by now, so a page that cannot be written is only mentioned.
static void write_report(training *run) {
    cd_setup *setup = &run->setup;
    const cd_reporter *reporter = &setup->command->reporter;
    if (setup->world->rank != 0 || !reporter->report)
        return;
    cd_report report = {.job = setup->job,
                        .request = &run->trainer.stage.request,
                        .plan = run->trainer.stage.plan,
                        .device = run->trainer.stage.options.device->description,
                        .metrics_path = run->output.metrics.path,
                        .steps = run->output.standing.position.step,
                        .total_steps = run->last_step,
                        .peak_host_bytes = run->pulse.peak_bytes};
    cd_replacement page = {0};
    cd_status status =
        cd_replacement_begin(&setup->pool, cd_setup_output_path(setup, CD_OUTPUT_REPORT), &page);
    char device[sizeof run->trainer.stage.options.device->description];
    report.device = memcpy(device, report.device, sizeof device);
    cd_stage_shut(&run->trainer.stage); // its memory is the page's now
    if (status == CD_OK)
        status = reporter->report(reporter->context, &report, page.file);
    if (cd_replacement_end(&page, NULL, status) != CD_OK)
        cd_setup_say(setup, "%s", cd_error_message());
}

static void summarise(const training *run) {
    const cd_standing *standing = &run->output.standing;
    json_t *summary = run->setup.summary;
    json_object_update_new(
        summary, json_pack("{sI sI so sf}", "steps", (json_int_t)standing->position.step, "epoch",
                           (json_int_t)epoch_of(&standing->position), "loss",
                           cd_figure_to_json(standing->loss), "seconds", standing->seconds));
    json_object_set_new(summary, "output", json_string(run->setup.job->output));
    add_validation(summary, standing->validation);
    if (standing->best_step > 0)
        json_object_set_new(summary, "best_step", json_integer(standing->best_step));
}

static cd_status train(training *run) {
    cd_setup *setup = &run->setup;
    const cd_standing *standing = &run->output.standing;
    CD_TRY(prepare(run));
    cd_status status = run_steps(run);
    summarise(run);
    if (status != CD_OK && status != CD_STOPPED)
        return status;
    CD_TRY(cd_pulse_meet(&run->pulse, CD_OK));
    CD_TRY(cd_stage_account(setup, &run->trainer.stage, run->trainer.runs));
    write_report(run);
    if (status == CD_STOPPED)
        return CD_FAIL(status,
                       "stopped by %s after step %lld of %lld, and saved in %s: the same command "
                       "goes on from there",
                       run->pulse.signal ? cd_pulse_signal_name(&run->pulse) : "train.max_time",
                       (long long)standing->position.step, (long long)run->last_step,
                       setup->job->output);
    cd_setup_say(setup, "%s in %s, loss %.6g, peak %s a rank; the weights are %s",
                 cd_count_text(standing->position.step, "step").text,
                 cd_seconds_text(standing->seconds).text, standing->loss,
                 cd_bytes_text(run->pulse.peak_bytes).text,
                 cd_setup_output_path(setup, CD_OUTPUT_WEIGHTS));
    return CD_OK;
}

cd_status cd_train(const cd_job *job, const cd_command *command, json_t *summary) {
    training run = {.setup = {.job = job, .command = command, .summary = summary},
                    .pulse = cd_pulse_start(command->world)};
    cd_pulse_catch_signals();
    cd_status status = train(&run);
    cd_trainer_close(&run.trainer);
    cd_output_close(&run.setup, &run.output);
    return cd_setup_close(&run.setup, status);
}
