// The graphs and plans of engine/inference.h.
#include <math.h>

#include "engine/inference.h"
#include "engine/io/array.h"

// A batch is about this long, so that progress shows and a stop is quick.
#define BATCH_SECONDS 0.1
#define SCORER_BYTES (4 * CD_MIB)
enum { LEAST_WINDOW_BATCH = 4 };

cd_status cd_size_classes(cd_pool *pool, cd_dataset *set, const cd_sampler_options *options,
                          cd_size_class **classes, int *count) {
    const cd_dataset_facts *facts = cd_dataset_describe(set);
    cd_size_class *all = *classes = CD_NEW(pool, cd_size_class, facts->size_count);
    *count = 0;
    cd_sampler_options one = *options;
    one.one_size = true;
    for (one.size = 0; one.size < facts->size_count; one.size++) {
        cd_sampler *sampler = NULL;
        CD_TRY(cd_sampler_open(set, &one, &sampler));
        cd_size_class group = {.size = one.size, .samples = cd_sampler_count(sampler)};
        cd_sampler_close(sampler);
        memcpy(group.extent, facts->sizes[one.size], sizeof group.extent);
        if (group.samples == 0)
            continue;
        bool largest =
            *count > 0 && cd_extent_volume(group.extent) > cd_extent_volume(all[0].extent);
        all[*count] = largest ? all[0] : group;
        if (largest)
            all[0] = group;
        ++*count;
    }
    return CD_OK;
}

static cd_step_options options_for(const cd_setup *setup, const cd_inference *inference,
                                   const int64_t input[CD_AXES]) {
    cd_step_options options = {
        .purpose = inference->purpose,
        .precision = setup->site.precision,
        .argmax = inference->purpose == CD_PURPOSE_PREDICT && setup->job->predict.argmax,
        .psnr_peak = inference->psnr_peak,
    };
    memcpy(options.input, input, sizeof options.input);
    return options;
}

// Whether the network takes this input and makes an image of it.
static bool makes_image(const cd_network *network, const int64_t input[CD_AXES],
                        int64_t output[CD_AXES]) {
    cd_pool pool = {0};
    cd_step step = {0};
    cd_step_options options = {.purpose = CD_PURPOSE_PREDICT};
    memcpy(options.input, input, sizeof options.input);
    bool made = cd_step_build(&pool, network, &options, &step) == CD_OK && !step.flat;
    memcpy(output, step.output, sizeof step.output);
    cd_pool_free(&pool);
    return made;
}

// ---- Whole samples.

// Pads to a multiple. The result leaves out as much of the output as the padding made.
static bool pad_to(const cd_network *network, int64_t multiple, int64_t input[CD_AXES],
                   int64_t result[CD_AXES]) {
    int64_t padded[CD_AXES], larger[CD_AXES], larger_result[CD_AXES];
    for (int axis = 0; axis < CD_AXES; axis++) {
        bool spatial = axis >= CD_C - network->dims && axis < CD_C;
        padded[axis] = spatial ? cd_round_up(input[axis], multiple) : input[axis];
        larger[axis] = spatial ? padded[axis] + multiple : padded[axis];
    }
    if (!makes_image(network, padded, result) || !makes_image(network, larger, larger_result))
        return false;
    for (int axis = CD_D; axis < CD_C; axis++)
        result[axis] -=
            (padded[axis] - input[axis]) * (larger_result[axis] - result[axis]) / multiple;
    if (cd_extent_volume(result) == 0)
        return false;
    memcpy(input, padded, sizeof padded);
    return true;
}

static cd_status shape_whole(const cd_setup *setup, cd_inference *inference) {
    static const int64_t multiples[] = {2, 4, 8, 16, 32, 64, 128, 256, 3, 6, 12, 24, 5};
    cd_stage *stage = &inference->stage;
    cd_step_options options = options_for(setup, inference, inference->group.extent);
    inference->target = &stage->steps[0].target;
    cd_status status = cd_stage_add(stage, &setup->network, &options, inference->group.samples);
    memcpy(inference->result, stage->steps[0].output, sizeof inference->result);
    if (status == CD_OK)
        return CD_OK;
    const char *refusal = cd_pool_printf(&stage->pool, "%s", cd_error_message());
    for (int i = 0; i < CD_COUNT(multiples) && !inference->padded; i++)
        inference->padded = pad_to(&setup->network, multiples[i], options.input, inference->result);
    // Only a class target can mark the padding as not to be scored.
    if (inference->padded &&
        cd_stage_add(stage, &setup->network, &options, inference->group.samples) == CD_OK &&
        (inference->purpose == CD_PURPOSE_PREDICT || inference->target->classes > 0))
        return CD_OK;
    return CD_FAIL(status, "%s", refusal);
}

// ---- Windows.

static bool normalises_samples(const cd_network *network) {
    static const char *const types[] = {"instance_norm", "group_norm", "InstanceNormalization",
                                        "GroupNormalization"};
    for (int layer = 0; layer < network->layer_count; layer++)
        for (int i = 0; i < CD_COUNT(types); i++)
            if (strcmp(network->layers[layer].type->name, types[i]) == 0)
                return true;
    return false;
}

static bool choose_window(const cd_setup *setup, const int64_t sample[CD_AXES],
                          int64_t window[CD_AXES]) {
    const int64_t *given = setup->job->predict.window;
    bool automatic = given[0] + given[1] + given[2] == 0;
    const int64_t *size = automatic ? setup->job->data.augment.crop : given;
    memcpy(window, sample, CD_AXES * sizeof *window);
    for (int axis = CD_C - setup->network.dims; axis < CD_C; axis++)
        window[axis] = size[axis - CD_D] ? size[axis - CD_D] : sample[axis];
    int64_t output[CD_AXES];
    return memcmp(window, sample, CD_AXES * sizeof *window) != 0 &&
           (!automatic ||
            (normalises_samples(&setup->network) && makes_image(&setup->network, window, output)));
}

// One layer can be blended: the output, or else the first that a loss takes. Its losses are scored.
static void split_off_losses(cd_inference *inference) {
    static const int network_input = CD_NETWORK_INPUT;
    cd_network *network = &inference->network, *losses = &inference->losses;
    cd_layer *all = network->losses;
    int blended = all[0].input_count ? all[0].inputs[0] : network->output;
    for (int i = 0; i < network->loss_count; i++)
        if (all[i].input_count == 0 || all[i].inputs[0] == network->output)
            blended = network->output;
    *losses = (cd_network){.dims = network->dims, .output = CD_NETWORK_INPUT};
    for (int i = 0; i < network->loss_count; i++) {
        if ((all[i].input_count ? all[i].inputs[0] : network->output) != blended)
            continue;
        cd_layer *loss = CD_PUSH(&inference->scorer.pool, losses->losses, losses->loss_count);
        *loss = all[i];
        loss->input_count = 1;
        loss->inputs = &network_input;
    }
    network->output = blended;
}

static cd_status shape_windows(const cd_setup *setup, cd_inference *inference) {
    cd_window_options *window = &inference->window_options;
    cd_stage *stage = &inference->stage;
    window->world = setup->world;
    window->overlap = setup->job->predict.overlap;
    window->batch = cd_max(setup->site.machine.ranks, LEAST_WINDOW_BATCH);
    window->keep = inference->purpose == CD_PURPOSE_EVAL;
    window->argmax = !window->keep && setup->job->predict.argmax;
    memcpy(window->sample, inference->group.extent, sizeof window->sample);
    inference->network = setup->network;
    if (window->keep)
        split_off_losses(inference);
    cd_step_options options = options_for(setup, inference, window->input);
    options.purpose = CD_PURPOSE_PREDICT;
    if (window->argmax) {
        cd_step classes;
        CD_TRY(cd_step_build(&stage->pool, &inference->network, &options, &classes));
        inference->softmaxes = window->groups = classes.target.extent[CD_C];
    }
    options.argmax = false;
    CD_TRY(cd_stage_add(stage, &inference->network, &options, window->batch));
    if (stage->steps[0].flat)
        return CD_FAIL(CD_BAD_INPUT, "predict.window blends images, and the network gives [n, c]");
    memcpy(window->output, stage->steps[0].output, sizeof window->output);
    cd_window_needs needs;
    CD_TRY(cd_window_foresee(window, &needs));
    stage->request.work[0].samples = window->batch = cd_min(window->batch, needs.layer_windows);
    memcpy(inference->result, needs.result, sizeof inference->result);
    inference->target = &inference->scorer.steps[0].target;
    if (!window->keep)
        return CD_OK;
    options = options_for(setup, inference, needs.result);
    options.precision = CD_PRECISION_FP32;
    return cd_stage_add(&inference->scorer, &inference->losses, &options, 1);
}

cd_status cd_inference_shape(const cd_setup *setup, cd_inference *inference) {
    if (inference->purpose == CD_PURPOSE_EVAL && setup->network.loss_count == 0)
        return CD_FAIL(CD_BAD_INPUT, "%s has no `loss` to evaluate", setup->job->path);
    inference->windowed =
        choose_window(setup, inference->group.extent, inference->window_options.input);
    if (inference->windowed)
        return shape_windows(setup, inference);
    CD_TRY(shape_whole(setup, inference));
    inference->softmaxes = inference->target->extent[CD_C];
    return CD_OK;
}

// The scorer runs on the host, in a few megabytes or else the least that it can.
static cd_status plan_scorer(cd_setup *setup, cd_stage *scorer, int64_t *bytes) {
    scorer->site = cd_site_on_host(&setup->site);
    cd_request *request = &scorer->request;
    request->machine = scorer->site.machine;
    request->limits = (cd_limits){.buffer_bytes = setup->site.limits.buffer_bytes};
    int64_t limit = request->machine.process_bytes + SCORER_BYTES;
    for (int attempt = 0; attempt < 2; attempt++) {
        request->limits.host_bytes = request->limits.device_bytes = limit;
        CD_TRY(cd_stage_plan(setup, false, scorer));
        *bytes = scorer->plan->peak_host_bytes - request->machine.process_bytes;
        if (scorer->plan->fits)
            return CD_OK;
        limit = scorer->plan->minimum_bytes;
    }
    return cd_plan_refuse(request, scorer->plan);
}

// The sums stay in memory if they leave the network half of it and it fits; else they go to disk.
static cd_status plan_windows(cd_setup *setup, bool modest, int64_t extra_bytes,
                              cd_inference *inference) {
    cd_window_options *window = &inference->window_options;
    const cd_limits *limits = &setup->site.limits;
    int64_t scorer_bytes = 0;
    if (window->keep)
        CD_TRY(plan_scorer(setup, &inference->scorer, &scorer_bytes));
    bool disk = limits->scratch && !limits->scratch_is_memory;
    window->scratch_folder = disk ? setup->site.scratch : NULL;
    window->memory_bytes = disk ? limits->host_bytes / 2 : INT64_MAX;
    for (;; window->memory_bytes = 0) {
        cd_window_needs needs;
        CD_TRY(cd_window_foresee(window, &needs));
        CD_TRY(cd_stage_request(setup, extra_bytes + scorer_bytes + needs.resident_bytes,
                                &inference->stage));
        CD_TRY(cd_stage_plan(setup, modest, &inference->stage));
        if (inference->stage.plan->fits || !disk || window->memory_bytes == 0) {
            cd_stage_promise(setup, &inference->stage, needs.scratch_bytes);
            inference->run_samples = 1;
            return CD_OK;
        }
    }
}

cd_status cd_inference_plan(cd_setup *setup, bool modest, cd_inference *inference) {
    cd_stage *stage = &inference->stage;
    int64_t extra_bytes = inference->purpose == CD_PURPOSE_PREDICT ? CD_RESULTS_BYTES : 0;
    if (inference->windowed)
        return plan_windows(setup, modest, extra_bytes, inference);
    CD_TRY(cd_stage_request(setup, extra_bytes, stage));
    CD_TRY(cd_stage_plan(setup, modest, stage));
    int64_t samples = inference->group.samples, group = cd_max(stage->plan->group_samples, 1);
    double groups = (double)cd_ceil_divide(samples, group);
    double fitting = fmin(groups, groups * BATCH_SECONDS / (stage->plan->step_seconds + 1e-9));
    inference->run_samples = cd_min(samples, group * cd_max((int64_t)fitting, 1));
    cd_stage_promise(setup, stage, 0);
    return CD_OK;
}

static cd_status announce(cd_setup *setup, cd_inference *inference) {
    CD_TRY(cd_inference_shape(setup, inference));
    CD_TRY(cd_setup_check_final_weights(setup, inference->stage.steps[0].graph));
    CD_TRY(cd_inference_plan(setup, false, inference));
    const char *input = cd_setup_extent_words(setup, inference->stage.input[0]);
    if (inference->windowed)
        cd_setup_say(setup, "blending windows of %s", input);
    if (inference->padded)
        cd_setup_say(setup, "the network does not take %s, so it is padded with zeros to %s",
                     cd_setup_extent_words(setup, inference->group.extent), input);
    return cd_stage_announce(setup, &inference->stage);
}

cd_status cd_inference_announce(cd_setup *setup, cd_inference inference) {
    cd_status status = announce(setup, &inference);
    cd_inference_free(&inference);
    return status;
}
