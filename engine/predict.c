#include <math.h>

#include "base/random.h"
#include "base/units.h"
#include "engine/changes.h"
#include "engine/inference.h"
#include "engine/io/file.h"

typedef struct {
    cd_setup setup;
    cd_dataset *set;
    cd_results *results;
    cd_sampler_options order;
    cd_pulse pulse;
    cd_progress progress;
} prediction;

// Differs where the network, its weights or the settings do.
static cd_status find_identity(const cd_setup *setup, uint64_t *identity) {
    json_t *job = json_loads(setup->job->resolved, 0, NULL);
    *identity = cd_random_mix(cd_changes_fingerprint(job), setup->site.precision);
    json_decref(job);
    const char *sources[] = {setup->weights.file.path, setup->job->onnx};
    for (int i = 0; i < CD_COUNT(sources); i++)
        *identity = cd_random_mix(*identity, sources[i] ? cd_file_stamp(sources[i]) : 0);
    return cd_world_broadcast(setup->world, identity, sizeof *identity);
}

static void find_class_names(cd_setup *setup, cd_results_options *options) {
    const json_t *classes = json_object_get(setup->weights.file.record, "classes");
    const char **names = CD_NEW(&setup->pool, const char *, json_array_size(classes));
    for (size_t i = 0; i < json_array_size(classes); i++) {
        names[i] = json_string_value(json_array_get(classes, i));
        if (!names[i])
            return;
    }
    options->class_count = (int64_t)json_array_size(classes);
    options->class_names = options->class_count > 0 ? names : NULL;
}

static cd_status open_results(prediction *run, const cd_size_class *largest) {
    cd_setup *setup = &run->setup;
    cd_inference probe = {.purpose = CD_PURPOSE_PREDICT, .group = *largest};
    cd_status status = cd_inference_shape(setup, &probe);
    if (status == CD_OK)
        status = cd_setup_check_final_weights(setup, probe.stage.steps[0].graph);
    cd_results_options options = {
        .world = setup->world,
        .set = run->set,
        .to = setup->job->predict.to,
        .force = setup->command->force,
        .flat = probe.stage.steps[0].flat,
        .channels = probe.result[CD_C],
        .argmax = setup->job->predict.argmax,
        .groups = setup->job->predict.argmax ? probe.softmaxes : 0,
        .target_peak =
            json_number_value(json_object_get(setup->weights.file.record, "target_peak")),
    };
    if (status == CD_OK)
        cd_setup_scale_results(setup, probe.stage.input[0]);
    cd_inference_free(&probe);
    CD_TRY(status);
    CD_TRY(cd_setup_agree(setup, cd_dataset_scale(run->set, &setup->data)));
    find_class_names(setup, &options);
    CD_TRY(find_identity(setup, &options.identity));
    cd_pool passing = {0};
    options.also_read = cd_setup_job_files(&passing, setup);
    status = cd_results_open(&options, &run->results);
    cd_pool_free(&passing);
    return status;
}

static cd_status predict_class(prediction *run, cd_inference *inference) {
    cd_setup *setup = &run->setup;
    bool first = run->progress.done == 0;
    CD_TRY(cd_inference_shape(setup, inference));
    CD_TRY(cd_setup_check_final_weights(setup, inference->stage.steps[0].graph));
    CD_TRY(cd_inference_plan(setup, !first, inference));
    CD_TRY(cd_inference_open(setup, &setup->weights, run->set, run->order, inference));
    for (int64_t done = 0; done < inference->group.samples;) {
        cd_batch batch = cd_inference_seek(inference, done);
        CD_TRY(cd_inference_predict(inference, &batch, run->results));
        done += batch.count;
        CD_TRY(cd_pulse_meet(&run->pulse, CD_OK));
        bool stopping = run->pulse.signal && run->progress.done + batch.count < run->progress.total;
        CD_TRY(cd_results_commit(run->results, stopping));
        cd_setup_advance(setup, &run->pulse, batch.count, &run->progress);
        if (stopping)
            return CD_STOPPED;
    }
    return first ? cd_stage_account(setup, &inference->stage, inference->runs) : CD_OK;
}

// Predicts what earlier runs have not.
static cd_status predict_rest(prediction *run) {
    cd_setup *setup = &run->setup;
    run->order.skipped = cd_results_done(run->results);
    cd_size_class *classes = NULL;
    int count = 0;
    CD_TRY(cd_setup_agree(setup,
                          cd_size_classes(&setup->pool, run->set, &run->order, &classes, &count)));
    run->progress = (cd_progress){.activity = "predict", .loss = NAN};
    for (int i = 0; i < count; i++)
        run->progress.total += classes[i].samples;
    int64_t earlier = cd_dataset_describe(run->set)->samples - run->progress.total;
    json_object_set_new(setup->summary, "skipped", json_integer(earlier));
    if (earlier > 0)
        cd_setup_say(setup, "%lld samples were finished before", (long long)earlier);
    cd_status status = CD_OK;
    for (int i = 0; i < count && status == CD_OK; i++) {
        cd_inference inference = {.purpose = CD_PURPOSE_PREDICT, .group = classes[i]};
        if (i == 0)
            CD_TRY(cd_inference_announce(setup, inference));
        status = predict_class(run, &inference);
        cd_inference_free(&inference);
    }
    return status;
}

static cd_status predict(prediction *run) {
    cd_setup *setup = &run->setup;
    const cd_prediction *settings = &setup->job->predict;
    run->pulse = cd_pulse_start(setup->command->world);
    cd_pulse_catch_signals();
    if (settings->from.file_count == 0 || !settings->to)
        return CD_FAIL(CD_BAD_INPUT,
                       "predict needs %s: give IN and OUT after the job's name, or predict.file "
                       "and predict.to",
                       settings->from.file_count == 0 ? "something to read" : "a place to write");
    CD_TRY(cd_setup_open(setup, cd_path_folder(&setup->pool, settings->to)));
    CD_TRY(cd_setup_open_final_weights(setup));
    CD_TRY(cd_setup_open_set(setup, &settings->from, "predict", false, &run->set));
    cd_size_class *classes = NULL;
    int count = 0;
    CD_TRY(cd_setup_agree(setup,
                          cd_size_classes(&setup->pool, run->set, &run->order, &classes, &count)));
    if (count == 0)
        return CD_FAIL(CD_BAD_INPUT, "%s holds no samples", settings->from.files[0]);
    CD_TRY(open_results(run, &classes[0]));
    cd_status status = predict_rest(run);
    json_object_update_new(setup->summary,
                           json_pack("{sI sf}", "samples", (json_int_t)run->progress.done,
                                     "seconds", run->pulse.seconds));
    json_object_set_new(setup->summary, "output", json_string(settings->to));
    if (status == CD_STOPPED)
        return CD_FAIL(status,
                       "stopped by a signal after %lld of %lld samples: the same command "
                       "goes on from there",
                       (long long)run->progress.done, (long long)run->progress.total);
    if (status == CD_OK && run->progress.done > 0)
        cd_setup_say(setup, "wrote %s: %s in %s", settings->to,
                     cd_count_text(run->progress.done, "sample").text,
                     cd_seconds_text(run->pulse.seconds).text);
    return status;
}

cd_status cd_predict(const cd_job *job, const cd_command *command, json_t *summary) {
    prediction run = {.setup = {.job = job, .command = command, .summary = summary}};
    cd_status status = predict(&run);
    if (run.results)
        cd_results_close(run.results);
    return cd_setup_close(&run.setup, status);
}
