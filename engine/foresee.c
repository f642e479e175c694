// `plan`: each command's own way to its plan, with nothing run or written.
#include <unistd.h>

#include "engine/trainer.h"

// What a set that is not opened is taken to hold: an HDF5 file with a chunk for each sample.
#define TYPICAL_SET_BYTES (2 * CD_MIB + CD_SAMPLER_BYTES)

static cd_status foresee_training_shape(cd_setup *setup, int64_t extent[CD_AXES], cd_stage *stage) {
    const cd_augment *augment = &setup->data.augment;
    if (setup->network.loss_count == 0)
        return CD_FAIL(CD_BAD_INPUT, "%s has no `loss` to train with; --for predict needs none",
                       setup->job->path);
    for (int axis = 0; axis < CD_SPATIAL; axis++)
        if (augment->crop[axis])
            extent[CD_D + axis] = augment->crop[axis];
    cd_step_options options = cd_trainer_options(setup, extent);
    CD_TRY(cd_stage_add(stage, &setup->network, &options, setup->job->train.batch));
    CD_TRY(cd_stage_request(setup, 0, stage));
    CD_TRY(cd_stage_plan(setup, false, stage));
    cd_stage_allow_reading_ahead(stage, setup->job->train.batch);
    cd_stage_promise(setup, stage, 0);
    return cd_stage_announce(setup, stage);
}

static cd_status foresee_shape(cd_setup *setup) {
    const cd_command *command = setup->command;
    cd_inference one = {.purpose = command->purpose, .group.samples = 1, .psnr_peak = 1};
    CD_TRY(cd_setup_extent_of(setup, command->shape, command->shape_count, one.group.extent));
    setup->held_bytes += TYPICAL_SET_BYTES;
    if (command->purpose != CD_PURPOSE_TRAIN)
        return cd_inference_announce(setup, one);
    cd_stage stage = {0};
    cd_status status = foresee_training_shape(setup, one.group.extent, &stage);
    cd_stage_free(&stage);
    return status;
}

static cd_status foresee_training(cd_trainer *trainer) {
    CD_TRY(cd_trainer_open(trainer));
    CD_TRY(cd_trainer_plan(trainer));
    return cd_stage_announce(trainer->setup, &trainer->stage);
}

// On the set that the command would read, or else on the next best that the job has.
static cd_status foresee_inference(cd_setup *setup) {
    const cd_data_files *files = &setup->job->predict.from;
    cd_purpose purpose = setup->command->purpose;
    bool own = purpose == CD_PURPOSE_PREDICT && files->file_count > 0;
    cd_evaluation set = {0};
    if (!own && purpose == CD_PURPOSE_EVAL)
        CD_TRY(cd_evaluation_open(setup, NULL, &set));
    if (!set.set) {
        bool val = setup->data.val.file_count > 0;
        files = own ? files : val ? &setup->data.val : &setup->data.train;
        if (files->file_count == 0)
            return CD_FAIL(CD_BAD_INPUT, "%s names no data to take a shape from: give --shape",
                           setup->job->path);
        CD_TRY(cd_setup_open_set(setup, files,
                                 own   ? "predict"
                                 : val ? "data.val"
                                       : "data.train",
                                 purpose == CD_PURPOSE_EVAL, &set.set));
        CD_TRY(cd_setup_agree(setup, cd_size_classes(&setup->pool, set.set, &set.options,
                                                     &set.classes, &set.class_count)));
        if (set.class_count == 0)
            return CD_FAIL(CD_BAD_INPUT, "%s holds no samples", files->files[0]);
    }
    return cd_inference_announce(
        setup, (cd_inference){.purpose = purpose, .group = set.classes[0], .psnr_peak = 1});
}

static cd_status foresee(cd_setup *setup) {
    const cd_job *job = setup->job;
    CD_TRY(cd_setup_open(setup, job->output));
    if (setup->command->shape_count > 0)
        return foresee_shape(setup);
    // Weights settle how the data is read, but may be yet to come.
    int64_t present = !job->weights || access(job->weights, F_OK) == 0;
    CD_TRY(cd_world_min(setup->world, &present, 1));
    if (setup->command->purpose != CD_PURPOSE_TRAIN) {
        if (present)
            CD_TRY(cd_setup_open_final_weights(setup));
        return foresee_inference(setup);
    }
    if (setup->data.train.file_count == 0)
        return CD_FAIL(CD_BAD_INPUT,
                       "%s has no data.train to take a shape from: give --shape, or --for predict",
                       job->path);
    if (present && job->weights)
        CD_TRY(cd_setup_open_weights(setup, job->weights, false));
    cd_trainer trainer = {.setup = setup};
    cd_status status = foresee_training(&trainer);
    cd_trainer_close(&trainer);
    return status;
}

cd_status cd_foresee(const cd_job *job, const cd_command *command, json_t *summary) {
    cd_setup setup = {.job = job, .command = command, .summary = summary, .foreseen = true};
    return cd_setup_close(&setup, foresee(&setup));
}
