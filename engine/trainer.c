#include "engine/trainer.h"

#include <math.h>

#include "base/random.h"
#include "engine/save.h"
#include "engine/scaling.h"

cd_step_options cd_trainer_options(const cd_setup *setup, const int64_t input[CD_AXES]) {
    cd_step_options options = {.purpose = CD_PURPOSE_TRAIN,
                               .precision = setup->site.precision,
                               .optimizer = setup->job->train.optimizer};
    memcpy(options.input, input, sizeof options.input);
    return options;
}

// Builds the graph for one size, to check the weights against it.
static cd_status check_size(const cd_trainer *trainer, const int64_t extent[CD_AXES], bool expect) {
    const cd_setup *setup = trainer->setup;
    cd_pool pool = {0};
    cd_step step;
    cd_step_options options = cd_trainer_options(setup, extent);
    cd_status status = cd_step_build(&pool, &setup->network, &options, &step);
    if (status == CD_OK)
        status = cd_weights_check(&setup->weights, step.graph);
    if (status == CD_OK && expect)
        status = cd_dataset_expect(trainer->set, &step.target);
    cd_pool_free(&pool);
    return status;
}

static cd_status survey_sizes(cd_trainer *trainer) {
    cd_sampler_extent(trainer->sampler, 0, 0, trainer->largest);
    CD_TRY(check_size(trainer, trainer->largest, true));
    if (cd_sampler_uniform(trainer->sampler))
        return CD_OK;
    if (trainer->setup->job->train.batch > 1)
        return CD_FAIL(CD_BAD_INPUT, "the samples of data.train differ in size, so they cannot "
                                     "share a batch: give data.augment a crop, or set train.batch "
                                     "to 1");
    cd_sampler_options one = trainer->order;
    one.one_size = true;
    for (one.size = 0; one.size < cd_dataset_describe(trainer->set)->size_count; one.size++) {
        cd_sampler *sampler = NULL;
        CD_TRY(cd_sampler_open(trainer->set, &one, &sampler));
        cd_box box = {0}, largest = cd_box_whole(trainer->largest);
        if (cd_sampler_count(sampler) > 0)
            cd_sampler_extent(sampler, 0, 0, box.end);
        cd_sampler_close(sampler);
        if (!cd_box_empty(&box))
            CD_TRY(check_size(trainer, box.end, false));
        if (cd_box_volume(&box) > cd_box_volume(&largest))
            memcpy(trainer->largest, box.end, sizeof box.end);
    }
    return CD_OK;
}

static cd_status open_sampler(cd_trainer *trainer) {
    if (trainer->sampler)
        cd_sampler_close(trainer->sampler);
    trainer->sampler = NULL;
    CD_TRY(cd_sampler_open(trainer->set, &trainer->order, &trainer->sampler));
    trainer->positions = cd_sampler_count(trainer->sampler);
    return trainer->positions ? CD_OK
                              : CD_FAIL(CD_BAD_INPUT, "data.train has no sample to train on");
}

static cd_status settle_scaling(const cd_trainer *trainer) {
    cd_setup *setup = trainer->setup;
    const cd_weights *weights = &setup->weights;
    const char *overruled = NULL;
    if (cd_scaling_merge(&setup->pool, json_object_get(weights->file.record, "scaling"),
                         weights->trained ? CD_SCALING_NUMBERS_WIN : CD_SCALING_JOB_WINS,
                         &setup->data, &overruled) != CD_OK)
        return CD_FAIL(CD_BAD_INPUT, "%s: %s", weights->file.path, cd_error_message());
    if (setup->foreseen)
        return CD_OK;
    CD_TRY(cd_dataset_measure(trainer->set, setup->world, setup->job->seed, &setup->pool,
                              &setup->data));
    return cd_setup_agree(setup, cd_dataset_scale(trainer->set, &setup->data));
}

cd_status cd_trainer_open(cd_trainer *trainer) {
    cd_setup *setup = trainer->setup;
    const cd_job *job = setup->job;
    if (setup->network.loss_count == 0 || setup->data.train.file_count == 0)
        return CD_FAIL(CD_BAD_INPUT, "%s has no `%s`, which training needs", job->path,
                       setup->network.loss_count == 0 ? "loss" : "data.train");
    CD_TRY(cd_setup_open_set(setup, &setup->data.train, "data.train", true, &trainer->set));
    CD_TRY(cd_evaluation_open(setup, trainer->set, &trainer->validation));
    trainer->order = (cd_sampler_options){
        .part = trainer->validation.set == trainer->set ? CD_PART_KEPT : CD_PART_ALL,
        .seed = job->seed,
        .shuffle = job->train.shuffle,
        .augment = true,
    };
    CD_TRY(cd_setup_agree(setup, open_sampler(trainer)));
    CD_TRY(cd_setup_agree(setup, survey_sizes(trainer)));
    CD_TRY(settle_scaling(trainer));
    return trainer->validation.set ? cd_evaluation_prepare(setup, &trainer->validation) : CD_OK;
}

void cd_trainer_close(cd_trainer *trainer) {
    cd_stage_free(&trainer->stage);
    if (trainer->sampler)
        cd_sampler_close(trainer->sampler);
    if (trainer->validation_sampler)
        cd_sampler_close(trainer->validation_sampler);
}

// ---- Plans.

// Validation of one size, on whole samples that need no padding, is a second work of the stage. Any
// other is planned by itself, and the two sessions take turns.
static cd_status add_validation(cd_trainer *trainer, cd_inference *inference) {
    cd_setup *setup = trainer->setup;
    CD_TRY(cd_inference_shape(setup, inference));
    const cd_graph *graph = inference->stage.steps[0].graph;
    CD_TRY(cd_stage_check_states(&trainer->stage, graph, "data.val"));
    if (trainer->validation.class_count > 1 || inference->windowed || inference->padded ||
        !cd_sampler_uniform(trainer->sampler))
        return cd_inference_plan(setup, false, inference);
    cd_step_options options = cd_trainer_options(setup, inference->stage.input[0]);
    options.purpose = CD_PURPOSE_EVAL;
    options.psnr_peak = inference->psnr_peak;
    return cd_stage_add(&trainer->stage, &setup->network, &options, trainer->validation.samples);
}

static cd_status plan_size(cd_trainer *trainer, const int64_t extent[CD_AXES], bool first) {
    cd_setup *setup = trainer->setup;
    cd_stage *stage = &trainer->stage;
    cd_stage_free(stage);
    trainer->runs = 0;
    cd_step_options options = cd_trainer_options(setup, extent);
    int64_t batch = cd_min(setup->job->train.batch, trainer->positions);
    CD_TRY(cd_stage_add(stage, &setup->network, &options, batch));
    if (first && trainer->validation.set) {
        cd_inference inference = cd_evaluation_inference(setup, &trainer->validation, 0);
        cd_status status = add_validation(trainer, &inference);
        cd_inference_free(&inference);
        CD_TRY(status);
    }
    CD_TRY(cd_stage_request(setup, 0, stage));
    CD_TRY(cd_stage_plan(setup, !first, stage));
    if (cd_sampler_uniform(trainer->sampler) &&
        (!trainer->validation.set || stage->request.work_count == 2))
        cd_stage_allow_reading_ahead(stage, batch);
    cd_stage_promise(setup, stage, 0);
    return CD_OK;
}

cd_status cd_trainer_plan(cd_trainer *trainer) {
    return plan_size(trainer, trainer->largest, true);
}

static cd_status open_samplers(cd_trainer *trainer) {
    if (trainer->order.ahead_bytes != trainer->stage.ahead_bytes) {
        trainer->order.ahead_bytes = trainer->stage.ahead_bytes;
        CD_TRY(open_sampler(trainer));
    }
    if (trainer->stage.request.work_count == 1 || trainer->validation_sampler)
        return CD_OK;
    return cd_sampler_open(trainer->validation.set, &trainer->validation.options,
                           &trainer->validation_sampler);
}

cd_status cd_trainer_start(cd_trainer *trainer) {
    const cd_setup *setup = trainer->setup;
    CD_TRY(cd_setup_agree(setup, open_samplers(trainer)));
    return cd_stage_open(setup, &setup->weights, &trainer->stage);
}

static cd_status change_size(cd_trainer *trainer, const int64_t extent[CD_AXES]) {
    cd_weights parked;
    cd_status status = cd_save_parked(trainer->setup, &trainer->stage, trainer->parking, &parked);
    if (status == CD_OK)
        status = plan_size(trainer, extent, false);
    if (status == CD_OK)
        status = cd_weights_check(&parked, trainer->stage.steps[0].graph);
    if (status == CD_OK)
        status = cd_stage_open(trainer->setup, &parked, &trainer->stage);
    cd_tensors_close(&parked.file);
    return status;
}

// ---- Steps.

int64_t cd_trainer_last_step(const cd_trainer *trainer, const cd_position *position) {
    const cd_training *train = &trainer->setup->job->train;
    if (train->steps > 0)
        return train->steps;
    int64_t each = cd_ceil_divide(trainer->positions, train->batch);
    int64_t left = cd_ceil_divide(cd_max(trainer->positions - position->first, 0), train->batch);
    return position->step + left + (train->epochs - position->epoch - 1) * each;
}

static cd_status read_samples(void *sampler, cd_source source, const cd_view *view) {
    return cd_sampler_read(sampler, source, view);
}

static cd_status run_batch(cd_trainer *trainer, const cd_batch *batch, int64_t step, double rate,
                           double *loss) {
    cd_sampler_seek(trainer->sampler, batch);
    uint64_t key = cd_random_mix(trainer->setup->job->seed, CD_STREAM_DROPOUT);
    cd_run run = {.samples = batch->count,
                  .feed = {.context = trainer->sampler, .read = read_samples},
                  .random_key = cd_random_mix(key, (uint64_t)step),
                  .rate = rate,
                  .step = step};
    CD_TRY(cd_session_run(trainer->stage.session, &run));
    trainer->runs++;
    *loss = *cd_session_result(trainer->stage.session, "loss", &(int64_t){0});
    return CD_OK;
}

// Halves the batch, at a rate of 0, down to the first sample whose loss is not finite.
static cd_status explain_loss(cd_trainer *trainer, cd_batch batch, int64_t step, double loss) {
    bool others_fine = false;
    for (int64_t end = batch.first + batch.count; batch.first + 1 < end;) {
        batch.count = (end - batch.first) / 2;
        cd_batch rest = batch;
        rest.first += batch.count;
        rest.count = end - rest.first;
        double lower = 0, upper = NAN;
        CD_TRY(run_batch(trainer, &batch, step, 0, &lower));
        if (!isfinite(lower) && !others_fine)
            CD_TRY(run_batch(trainer, &rest, step, 0, &upper));
        others_fine |= isfinite(lower) || isfinite(upper);
        if (isfinite(lower))
            batch = rest;
        else
            end = rest.first;
    }
    char name[512];
    cd_sampler_name(trainer->sampler, batch.epoch, batch.first, name, sizeof name);
    return CD_FAIL(CD_FAILED,
                   "step %lld: the loss is %s, so the weights were not updated, and the last "
                   "checkpoint, if there is one, stays. It shows first on %s%s",
                   (long long)step, isnan(loss) ? "NaN" : "infinite", name,
                   others_fine ? ", and not on all of the batch: check that sample's values"
                               : ": if the loss was rising, lower train.lr or set train.clip_norm; "
                                 "else check data.mean and data.std");
}

cd_status cd_trainer_step(cd_trainer *trainer, double rate, cd_position *position, double *loss,
                          int64_t *samples) {
    if (position->first >= trainer->positions) // the set has shrunk since the checkpoint
        *position = (cd_position){.step = position->step, .epoch = position->epoch + 1};
    int64_t extent[CD_AXES];
    if (!cd_sampler_uniform(trainer->sampler)) {
        cd_sampler_extent(trainer->sampler, position->epoch, position->first, extent);
        if (memcmp(extent, trainer->stage.input[0], sizeof extent) != 0)
            CD_TRY(change_size(trainer, extent));
    }
    *samples = cd_min(trainer->setup->job->train.batch, trainer->positions - position->first);
    cd_batch batch = {position->epoch, position->first, *samples, &trainer->stage.steps[0].target};
    cd_status status = run_batch(trainer, &batch, position->step + 1, rate, loss);
    if (status != CD_OK)
        return CD_FAIL(status, "step %lld: %s", (long long)position->step + 1, cd_error_message());
    if (!isfinite(*loss))
        return explain_loss(trainer, batch, position->step + 1, *loss);
    position->step++;
    position->first = (position->first + *samples) % trainer->positions;
    position->epoch += position->first == 0;
    return CD_OK;
}

static cd_status validate_apart(cd_trainer *trainer, json_t *figures) {
    cd_setup *setup = trainer->setup;
    cd_weights parked;
    cd_status status = cd_save_parked(setup, &trainer->stage, trainer->parking, &parked);
    if (status == CD_OK) {
        cd_stage_shut(&trainer->stage);
        trainer->runs = 0;
        status = cd_evaluation_run(setup, &trainer->validation, &parked, "validate", figures);
        cd_status reopened = status == CD_OK || status == CD_STOPPED
                                 ? cd_stage_open(setup, &parked, &trainer->stage)
                                 : CD_OK;
        status = reopened == CD_OK ? status : reopened;
    }
    cd_tensors_close(&parked.file);
    return status;
}

cd_status cd_trainer_validate(cd_trainer *trainer, json_t *figures) {
    if (!trainer->validation_sampler)
        return validate_apart(trainer, figures);
    cd_batch all = {.count = trainer->validation.samples,
                    .target = &trainer->stage.steps[1].target};
    cd_sampler_seek(trainer->validation_sampler, &all);
    cd_pool pool = {0};
    cd_tally tally = {0};
    cd_status status =
        cd_score_batch(&trainer->stage, 1, trainer->validation_sampler, all.count, &pool, &tally);
    if (status == CD_OK)
        cd_evaluation_figures(&pool, &tally, figures);
    cd_pool_free(&pool);
    return status;
}
