#include "tests/execute/trial.h"

#include <math.h>

#include "base/random.h"
#include "engine/execute/session.h"

typedef struct {
    cd_pool *pool;
    const test_place *place;
    const test_steps *steps;
    test_findings *findings;
    uint64_t data_key;
    cd_view whole; // of doubles, for pieces to be put in
} test_trial;

cd_status test_steps_build(cd_pool *pool, const test_job *job, cd_precision precision,
                           test_steps *steps) {
    cd_step *built[] = {&steps->train, &steps->eval, &steps->predict};
    for (int purpose = 0; purpose < CD_COUNT(built); purpose++) {
        cd_step_options options = {.purpose = (cd_purpose)purpose,
                                   .precision = precision,
                                   .optimizer = job->job.train.optimizer,
                                   .psnr_peak = 1};
        memcpy(options.input, job->input, sizeof options.input);
        CD_TRY(cd_step_build(pool, &job->job.network, &options, built[purpose]));
    }
    return CD_OK;
}

static cd_status read_data(void *context, cd_source source, const cd_view *view) {
    const test_trial *trial = context;
    const cd_target *target = &trial->steps->train.target;
    for (int64_t i = 0; i < cd_box_volume(&view->box); i++) {
        int64_t position[CD_AXES];
        cd_box_position(&view->box, i, position);
        uint64_t key = cd_random_mix(trial->data_key, source);
        for (int axis = 0; axis < CD_AXES; axis++)
            key = cd_random_mix(key, (uint64_t)position[axis]);
        float value = cd_random_uniform(key, 0);
        if (source == CD_SOURCE_INPUT)
            value = 2 * value - 1;
        else if (target->classes) // sample 0 is never ignored, so the loss is a number
            value = target->ignores && position[CD_N] > 0 && key % 4 == 0
                        ? -1
                        : floorf(value * (float)target->classes);
        ((float *)view->data)[i] = value;
    }
    return CD_OK;
}

// Adds, so that an element that is written twice, or never, shows.
static cd_status add_piece(void *context, const cd_view *view) {
    const test_trial *trial = context;
    CD_REQUIRE(cd_box_contains(&trial->whole.box, &view->box));
    for (int64_t i = 0; i < cd_box_volume(&view->box); i++) {
        int64_t position[CD_AXES];
        cd_box_position(&view->box, i, position);
        ((double *)trial->whole.data)[cd_view_offset(&trial->whole, position)] +=
            ((const float *)view->data)[i];
    }
    return CD_OK;
}

static cd_status take_state(void *context, const cd_state *state, const cd_view *piece) {
    (void)state;
    return add_piece(context, piece);
}

static cd_status fill_state(void *context, const cd_state *state, const cd_view *piece) {
    const test_trial *trial = context;
    if (state->initialize)
        return state->initialize(state, trial->steps->seed, piece);
    memset(piece->data, 0, (size_t)cd_box_volume(&piece->box) * sizeof(float));
    return CD_OK;
}

static test_series *add_series(test_trial *trial, const char *name, int64_t count) {
    test_series *series = CD_PUSH(trial->pool, trial->findings->series, trial->findings->count);
    *series =
        (test_series){.name = name, .count = count, .values = CD_NEW(trial->pool, double, count)};
    return series;
}

static void start_whole(test_trial *trial, const char *name, const int64_t extent[CD_AXES]) {
    cd_box box = cd_box_whole(extent);
    trial->whole =
        cd_view_packed(add_series(trial, name, cd_box_volume(&box))->values, CD_F64, &box);
}

static cd_status run(test_trial *trial, cd_session *session, const cd_graph *graph, int program,
                     int64_t samples, int64_t step) {
    trial->data_key = cd_random_mix(trial->steps->seed, (uint64_t)step);
    CD_TRY(cd_session_run(session, &(cd_run){.program = program,
                                             .samples = samples,
                                             .feed = {trial, read_data, add_piece},
                                             .random_key = trial->data_key + 1,
                                             .rate = 0.02,
                                             .step = step}));
    bool counted = false;
    for (int i = 0; i < cd_graph_result_count(graph); i++) {
        const char *name = cd_graph_result_at(graph, i)->name;
        int64_t count;
        const double *values = cd_session_result(session, name, &count);
        // A figure comes before its numerators and denominators.
        if (!strstr(name, "numerator") && !strstr(name, "denominator"))
            counted = strcmp(name, "accuracy") == 0 || strcmp(name, "dice") == 0;
        test_series *series =
            add_series(trial, cd_pool_printf(trial->pool, "%s of run %d", name, (int)step), count);
        series->counted = counted;
        memcpy(series->values, values, (size_t)count * sizeof *values);
    }
    return CD_OK;
}

// For the last series, which is that of this state.
static cd_status note_start(test_trial *trial, const cd_state *state) {
    test_series *series = &trial->findings->series[trial->findings->count - 1];
    float *first = CD_NEW(trial->pool, float, series->count);
    cd_view view = cd_view_packed(first, CD_F32, &trial->whole.box);
    CD_TRY(fill_state(trial, state, &view));
    series->start = CD_NEW(trial->pool, double, series->count);
    for (int64_t i = 0; i < series->count; i++)
        series->start[i] = first[i];
    return CD_OK;
}

// Three steps, so that a device that can replay one does, with validation in between.
static cd_status train(test_trial *trial, cd_session *session) {
    const test_steps *steps = trial->steps;
    const cd_graph *graph = steps->train.graph;
    CD_TRY(run(trial, session, graph, 0, steps->batch, 1));
    CD_TRY(run(trial, session, graph, 0, steps->batch, 2));
    CD_TRY(run(trial, session, steps->eval.graph, 1, steps->set_samples, 9));
    CD_TRY(run(trial, session, graph, 0, steps->last_batch, 3));
    for (int i = 0; i < cd_graph_state_count(graph); i++) {
        const cd_state *state = cd_graph_state_at(graph, i);
        start_whole(trial, state->name, state->shape.extent);
        CD_TRY(cd_session_save(session, i, take_state, trial));
        if (state->role == CD_STATE_PARAMETER)
            CD_TRY(note_start(trial, state));
    }
    return CD_OK;
}

static cd_status predict(test_trial *trial, cd_session *session) {
    const test_steps *steps = trial->steps;
    int64_t extent[CD_AXES];
    memcpy(extent, steps->predict.output, sizeof extent);
    extent[CD_N] = steps->set_samples;
    start_whole(trial, "prediction", extent);
    CD_TRY(run(trial, session, steps->predict.graph, 0, steps->set_samples, 10));
    return cd_world_sum(trial->place->world, trial->whole.data,
                        (int)cd_box_volume(&trial->whole.box));
}

static cd_status in_session(test_trial *trial, const cd_plan *plan, const cd_graph *graph,
                            cd_status (*act)(test_trial *, cd_session *)) {
    cd_session *session;
    CD_TRY(cd_session_open(&(cd_session_options){.world = trial->place->world,
                                                 .device = trial->place->device,
                                                 .transport = trial->place->transport,
                                                 .plan = plan,
                                                 .scratch_folder = "."},
                           &session));
    cd_status status = CD_OK;
    for (int i = 0; status == CD_OK && i < cd_graph_state_count(graph); i++)
        status = cd_session_load(session, i, fill_state, trial);
    if (status == CD_OK)
        status = act(trial, session);
    cd_session_close(session);
    return status;
}

cd_status test_trial_run(cd_pool *pool, const test_place *place, const test_steps *steps,
                         const cd_plan *training, const cd_plan *predicting,
                         test_findings *findings) {
    *findings = (test_findings){0};
    test_trial trial = {.pool = pool, .place = place, .steps = steps, .findings = findings};
    CD_TRY(in_session(&trial, training, steps->train.graph, train));
    return in_session(&trial, predicting, steps->predict.graph, predict);
}
