#include "engine/setup.h"

#include <math.h>
#include <stdarg.h>
#include <unistd.h>

#include "base/units.h"
#include "engine/host.h"
#include "engine/io/file.h"
#include "engine/io/sources.h"
#include "engine/output.h"
#include "engine/scaling.h"
#include "engine/store/checkpoint.h"

// A piece of a state in the order of its file, and the lists of the files that it goes to.
#define STORE_BYTES (2 * CD_MIB)

cd_status cd_setup_agree(const cd_setup *setup, cd_status status) {
    return cd_world_agree(setup->world, status);
}

void cd_setup_say(const cd_setup *setup, const char *format, ...) {
    const cd_reporter *reporter = &setup->command->reporter;
    if (setup->world->rank != 0 || !reporter->say)
        return;
    char text[CD_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    for (char *rest = text; rest;)
        reporter->say(reporter->context, strsep(&rest, "\n"));
}

void cd_setup_progress(const cd_setup *setup, cd_progress progress) {
    const cd_reporter *reporter = &setup->command->reporter;
    progress.limit_bytes = setup->site.limits.host_bytes;
    if (setup->world->rank == 0 && reporter->progress)
        reporter->progress(reporter->context, &progress);
}

void cd_setup_advance(const cd_setup *setup, const cd_pulse *pulse, int64_t samples,
                      cd_progress *progress) {
    progress->done += samples;
    progress->samples_per_second = (double)progress->done / pulse->seconds;
    progress->peak_bytes = pulse->peak_bytes;
    cd_setup_progress(setup, *progress);
}

double cd_figure_from_json(const json_t *value) {
    return json_is_number(value) ? json_number_value(value) : NAN;
}

json_t *cd_figure_to_json(double number) {
    return isfinite(number) ? json_real(number) : json_null();
}

json_t *cd_class_names_to_json(const cd_dataset *set) {
    const cd_dataset_facts *facts = cd_dataset_describe(set);
    json_t *classes = json_array();
    for (int64_t i = 0; i < facts->class_count; i++) {
        json_t *name = json_string(facts->class_names[i]); // NULL unless it is UTF-8
        json_array_append_new(classes, name ? name : json_sprintf("%lld", (long long)i));
    }
    return classes;
}

bool cd_setup_is_bare_model(const cd_setup *setup) {
    return setup->job->onnx && strcmp(setup->job->onnx, setup->job->path) == 0;
}

const char *cd_setup_output_path(cd_setup *setup, const char *name) {
    return cd_pool_printf(&setup->pool, "%s/%s", setup->job->output, name);
}

static cd_status open_network(cd_setup *setup) {
    const cd_job *job = setup->job;
    cd_network *network = &setup->network;
    *network = job->network;
    if (job->onnx) {
        CD_TRY(cd_onnx_open(job->onnx, &setup->onnx));
        CD_TRY(cd_onnx_import(&setup->pool, setup->onnx, job->model_output, network));
        setup->held_bytes += cd_onnx_describe(setup->onnx)->resident_bytes;
    }
    return cd_network_mark(network, job->freeze, job->freeze_count, job->reinit, job->reinit_count);
}

// Scratch files have no names, so the default place need not be made for them; one that the job
// names is.
static cd_status find_scratch(cd_setup *setup) {
    const cd_job *job = setup->job;
    if (!setup->site.scratch)
        return CD_OK;
    if (job->scratch != job->output && !setup->foreseen)
        CD_TRY(cd_folder_make(setup->site.scratch));
    setup->site.scratch = cd_folder_nearest(&setup->pool, setup->site.scratch);
    return CD_OK;
}

cd_status cd_setup_open(cd_setup *setup, const char *results) {
    const cd_command *command = setup->command;
    setup->world = command->world;
    setup->data = setup->job->data;
    setup->weights = (cd_weights){.network = &setup->network, .seed = setup->job->seed};
    setup->held_bytes = STORE_BYTES;
    int ranks = !setup->foreseen ? 0 : command->ranks ? command->ranks : setup->world->ranks;
    CD_TRY(cd_site_survey(&setup->pool, setup->job, setup->world, ranks, results, &setup->site));
    CD_TRY(cd_setup_agree(setup, open_network(setup)));
    CD_TRY(cd_setup_agree(setup, find_scratch(setup)));
    static const char *const devices[] = {
        [CD_DEVICE_CPU] = "cpu", [CD_DEVICE_CUDA] = "cuda", [CD_DEVICE_STRICT] = "strict"};
    json_object_update_new(setup->summary,
                           json_pack("{ss si si}", "device", devices[setup->site.device], "ranks",
                                     setup->site.machine.ranks, "threads",
                                     setup->site.machine.threads));
    return CD_OK;
}

cd_status cd_setup_close(cd_setup *setup, cd_status status) {
    if (!setup->foreseen && (status == CD_OK || status == CD_STOPPED)) {
        int64_t peak_bytes = cd_host_peak_bytes();
        cd_status met = cd_world_max(setup->world, &peak_bytes, 1);
        status = met == CD_OK ? status : met;
        json_object_set_new(setup->summary, "peak_host_bytes", json_integer(peak_bytes));
    }
    for (int i = 0; i < setup->set_count; i++)
        cd_dataset_close(setup->sets[i]);
    cd_tensors_close(&setup->weights.file);
    if (setup->onnx)
        cd_onnx_close(setup->onnx);
    cd_pool_free(&setup->pool);
    return status;
}

cd_status cd_setup_open_weights(cd_setup *setup, const char *path, bool trained) {
    cd_tensors *file = &setup->weights.file;
    cd_tensors_close(file);
    setup->weights.trained = trained;
    cd_status status = cd_tensors_open(path, file);
    if (status == CD_OK && file->checksummed && setup->world->rank == 0 && !setup->foreseen)
        status = cd_checkpoint_check(file);
    CD_TRY(cd_setup_agree(setup, status));
    int64_t step = cd_max(json_integer_value(json_object_get(file->record, "step")), 0);
    int64_t steps[] = {step, -step};
    CD_TRY(cd_world_max(setup->world, steps, CD_COUNT(steps)));
    if (steps[0] != -steps[1])
        return CD_FAIL(CD_FAILED, "%s was replaced while the ranks opened it: run this again",
                       path);
    return CD_OK;
}

// A run that was killed as it saved may have left its checkpoint alone.
static cd_status find_trained(cd_setup *setup, const char **path) {
    static const char *const names[] = {CD_OUTPUT_WEIGHTS, CD_OUTPUT_CHECKPOINT};
    int64_t found = 0;
    if (setup->job->weights_overridden || cd_setup_is_bare_model(setup))
        return CD_OK;
    while (found < CD_COUNT(names) && access(cd_setup_output_path(setup, names[found]), F_OK) != 0)
        found++;
    CD_TRY(cd_world_broadcast(setup->world, &found, sizeof found));
    if (found < CD_COUNT(names))
        *path = cd_setup_output_path(setup, names[found]);
    return CD_OK;
}

// For weights that do not bring their own scaling.
static cd_status measure_scaling(cd_setup *setup) {
    if (!cd_scaling_has_auto(&setup->data) || setup->foreseen)
        return CD_OK;
    if (setup->data.train.file_count == 0)
        return CD_FAIL(CD_BAD_INPUT, "a scaling of `auto` is measured on data.train, which the "
                                     "job does not give, and the weights hold no scaling");
    bool targets = setup->data.target_mean.kind == CD_SCALING_AUTO ||
                   setup->data.target_std.kind == CD_SCALING_AUTO;
    cd_dataset *set = NULL;
    CD_TRY(cd_setup_open_set(setup, &setup->data.train, "data.train", targets, &set));
    if (targets) {
        cd_step step;
        cd_step_options options = {.purpose = CD_PURPOSE_EVAL, .psnr_peak = 1};
        memcpy(options.input, cd_dataset_describe(set)->sizes[0], sizeof options.input);
        CD_TRY(cd_step_build(&setup->pool, &setup->network, &options, &step));
        CD_TRY(cd_setup_agree(setup, cd_dataset_expect(set, &step.target)));
    }
    return cd_dataset_measure(set, setup->world, setup->job->seed, &setup->pool, &setup->data);
}

cd_status cd_setup_open_final_weights(cd_setup *setup) {
    const cd_job *job = setup->job;
    const char *trained = NULL;
    CD_TRY(find_trained(setup, &trained));
    const char *path = trained ? trained : job->weights;
    if (path)
        CD_TRY(cd_setup_open_weights(setup, path, trained || job->weights_overridden));
    const json_t *record = setup->weights.file.record;
    const char *overruled = NULL;
    if (cd_scaling_merge(&setup->pool, json_object_get(record, "scaling"),
                         job->scaling_overridden ? CD_SCALING_NUMBERS_WIN : CD_SCALING_STORED_WINS,
                         &setup->data, &overruled) != CD_OK)
        return CD_FAIL(CD_BAD_INPUT, "%s: %s", path, cd_error_message());
    json_int_t step = json_integer_value(json_object_get(record, "step"));
    const char *source = path ? path : job->onnx;
    if (source && !setup->foreseen) {
        cd_setup_say(setup, "weights: %s%s", source,
                     step ? cd_pool_printf(&setup->pool, ", trained for %s",
                                           cd_count_text(step, "step").text)
                          : "");
        json_object_set_new(setup->summary, "weights", json_string(source));
    }
    if (overruled)
        cd_setup_say(setup, "data.%s is not what the weights were trained with, so theirs is used",
                     overruled);
    return measure_scaling(setup);
}

cd_status cd_setup_check_final_weights(const cd_setup *setup, const cd_graph *graph) {
    if (setup->foreseen)
        return CD_OK;
    CD_TRY(cd_weights_check(&setup->weights, graph));
    const cd_state *random = cd_weights_find_random(&setup->weights, graph);
    if (random)
        return CD_FAIL(CD_BAD_INPUT,
                       "%s would be random, as %s holds no trained weights: train the job first, "
                       "or give model.weights for every layer",
                       random->name, setup->job->output);
    return CD_OK;
}

bool cd_setup_gives_scores(const cd_setup *setup, const int64_t input[CD_AXES]) {
    cd_pool pool = {0};
    cd_step step;
    cd_step_options options = {.purpose = CD_PURPOSE_EVAL, .psnr_peak = 1};
    memcpy(options.input, input, sizeof options.input);
    bool told = setup->network.loss_count > 0 &&
                cd_step_build(&pool, &setup->network, &options, &step) == CD_OK;
    cd_pool_free(&pool);
    return told ? step.target.classes > 0 || step.target.probabilities
                : json_is_true(json_object_get(setup->weights.file.record, "scores"));
}

void cd_setup_scale_results(cd_setup *setup, const int64_t input[CD_AXES]) {
    if (cd_setup_gives_scores(setup, input))
        setup->data.target_mean = setup->data.target_std = (cd_scaling){0};
}

const char **cd_setup_job_files(cd_pool *pool, const cd_setup *setup) {
    const cd_job *job = setup->job;
    const char **paths = NULL;
    int count = 0;
    const char *single[] = {job->path, job->onnx, job->weights, setup->weights.file.path};
    for (int i = 0; i < CD_COUNT(single); i++)
        if (single[i])
            *CD_PUSH(pool, paths, count) = single[i];
    const cd_data_files *train = &job->data.train, *val = &job->data.val;
    const char **lists[] = {train->files, train->target_files, val->files, val->target_files};
    for (int list = 0; list < CD_COUNT(lists); list++) {
        for (int i = 0; lists[list] && i < (list < 2 ? train : val)->file_count; i++) {
            cd_sources inside = {0};
            // These sets are not read now, so a fault in one is no reason to stop.
            if (cd_is_folder(lists[list][i]))
                (void)cd_sources_list(pool, &lists[list][i], 1, &inside);
            else
                *CD_PUSH(pool, paths, count) = lists[list][i];
            for (int file = 0; file < inside.count; file++)
                *CD_PUSH(pool, paths, count) = inside.files[file].path;
        }
    }
    *CD_PUSH(pool, paths, count) = NULL;
    return paths;
}

cd_status cd_setup_open_set(cd_setup *setup, const cd_data_files *files, const char *key,
                            bool targets, cd_dataset **set) {
    CD_REQUIRE(setup->set_count < CD_COUNT(setup->sets));
    int64_t channels = cd_weights_channels(&setup->weights);
    if (channels == 0 && setup->onnx &&
        !(setup->network.layer_count && setup->network.layers[0].reinit))
        channels = cd_onnx_describe(setup->onnx)->channels;
    if (channels == 0 && setup->set_count > 0)
        channels = cd_dataset_describe(setup->sets[0])->sizes[0][CD_C];
    cd_dataset_options *options = CD_NEW(&setup->pool, cd_dataset_options, 1);
    *options = (cd_dataset_options){
        .data = &setup->data,
        .files = files,
        .key = key,
        .targets = targets,
        .dims = setup->network.dims,
        .channels = channels,
        .unit_images = cd_setup_is_bare_model(setup),
        .scratch_folder = setup->site.limits.scratch_is_memory ? NULL : setup->site.scratch,
        .ranks = setup->site.machine.ranks,
    };
    cd_status status = cd_dataset_open(options, set);
    if (status == CD_OK)
        setup->sets[setup->set_count++] = *set;
    CD_TRY(cd_setup_agree(setup, status));
    const cd_dataset_facts *facts = cd_dataset_describe(*set);
    int64_t print = (int64_t)(facts->fingerprint >> 1);
    int64_t most[] = {facts->resident_bytes, facts->scratch_bytes, print, -print};
    CD_TRY(cd_world_max(setup->world, most, CD_COUNT(most)));
    if (most[2] != -most[3])
        return CD_FAIL(CD_BAD_INPUT, "%s: the ranks see different data in %s%s", key,
                       files->files[0], files->file_count > 1 ? " or the files after it" : "");
    setup->held_bytes += most[0] + CD_SAMPLER_BYTES;
    setup->held_scratch_bytes += most[1];
    cd_setup_say(setup, "%s", facts->reading);
    return CD_OK;
}

cd_status cd_setup_extent_of(const cd_setup *setup, const int64_t *shape, int count,
                             int64_t extent[CD_AXES]) {
    int dims = setup->network.dims;
    if (count != 1 + dims)
        return CD_FAIL(CD_BAD_INPUT,
                       "the shape has %d numbers, and a %d-D network needs %d: the channels, then "
                       "each spatial axis",
                       count, dims, 1 + dims);
    for (int axis = CD_N; axis < CD_C; axis++)
        extent[axis] = axis < CD_C - dims ? 1 : shape[1 + axis - (CD_C - dims)];
    extent[CD_C] = shape[0];
    return CD_OK;
}

const char *cd_setup_extent_words(cd_setup *setup, const int64_t extent[CD_AXES]) {
    const char *text = "";
    for (int axis = CD_C - setup->network.dims; axis < CD_C; axis++)
        text = cd_pool_printf(&setup->pool, "%s%s%lld", text, text[0] ? "x" : "",
                              (long long)extent[axis]);
    return text;
}
