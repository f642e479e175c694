// The sessions and feeds of engine/inference.h.
#include "engine/inference.h"
#include "engine/pulse.h"

typedef struct {
    cd_sampler *sampler;
    cd_results *results;
    cd_inference *inference; // with windows
} flow;

static cd_status heed_stop(void) {
    return cd_pulse_overdue() ? CD_FAIL(CD_STOPPED, "stopped by a signal") : CD_OK;
}

static cd_status read_samples(void *context, cd_source source, const cd_view *view) {
    CD_TRY(heed_stop());
    return cd_sampler_read(((flow *)context)->sampler, source, view);
}

static cd_status write_results(void *context, const cd_view *view) {
    return cd_results_write(((flow *)context)->results, view);
}

static cd_status read_window(void *context, cd_source source, const cd_view *view) {
    (void)source;
    CD_TRY(heed_stop());
    return cd_window_input(context, view);
}

static cd_status write_window(void *context, const cd_view *view) {
    return cd_window_output(context, view);
}

static cd_status run_windows(void *context, int64_t count) {
    cd_inference *inference = ((flow *)context)->inference;
    inference->runs++;
    cd_run run = {.samples = count, .feed = {inference->window, read_window, write_window}};
    return cd_session_run(inference->stage.session, &run);
}

static cd_status read_blended(void *context, cd_source source, const cd_view *view) {
    if (source == CD_SOURCE_INPUT)
        return cd_window_read(((flow *)context)->inference->window, view);
    return read_samples(context, source, view);
}

static cd_status blend(flow *feed) {
    cd_window_calls calls = {.context = feed, .run = run_windows, .write = write_results};
    return cd_window_blend(feed->inference->window, feed->sampler, 0, &calls);
}

cd_status cd_inference_open(const cd_setup *setup, const cd_weights *weights, cd_dataset *set,
                            cd_sampler_options options, cd_inference *inference) {
    options.one_size = true;
    options.padded = inference->padded;
    options.size = inference->group.size;
    CD_TRY(cd_setup_agree(setup, cd_sampler_open(set, &options, &inference->sampler)));
    CD_TRY(cd_stage_open(setup, weights, &inference->stage));
    if (!inference->windowed)
        return CD_OK;
    if (inference->window_options.keep)
        CD_TRY(
            cd_stage_open(setup, &(cd_weights){.network = &inference->losses}, &inference->scorer));
    return cd_setup_agree(setup, cd_window_open(&inference->window_options, &inference->window));
}

void cd_inference_free(cd_inference *inference) {
    if (inference->window)
        cd_window_close(inference->window);
    if (inference->sampler)
        cd_sampler_close(inference->sampler);
    cd_stage_free(&inference->scorer);
    cd_stage_free(&inference->stage);
}

cd_batch cd_inference_seek(cd_inference *inference, int64_t first) {
    cd_batch batch = {
        .first = first,
        .count = cd_min(inference->run_samples, inference->group.samples - first),
        .target = inference->purpose == CD_PURPOSE_EVAL ? inference->target : NULL,
    };
    cd_sampler_seek(inference->sampler, &batch);
    return batch;
}

cd_status cd_inference_predict(cd_inference *inference, const cd_batch *batch,
                               cd_results *results) {
    flow feed = {.sampler = inference->sampler, .results = results, .inference = inference};
    CD_TRY(cd_results_begin(results, inference->sampler, batch, inference->result));
    if (inference->windowed)
        return blend(&feed);
    inference->runs++;
    cd_run run = {.samples = batch->count, .feed = {&feed, read_samples, write_results}};
    return cd_session_run(inference->stage.session, &run);
}

static const double *read_result(const void *session, const char *name, int64_t *count) {
    return cd_session_result(session, name, count);
}

static cd_status score(const cd_stage *stage, const cd_run *run, cd_pool *pool, cd_tally *tally) {
    CD_TRY(cd_session_run(stage->session, run));
    cd_tally_add(pool, tally, &stage->steps[run->program], read_result, stage->session);
    return CD_OK;
}

cd_status cd_score_batch(const cd_stage *stage, int work, cd_sampler *sampler, int64_t samples,
                         cd_pool *pool, cd_tally *tally) {
    flow feed = {.sampler = sampler};
    cd_run run = {.program = work, .samples = samples, .feed = {&feed, read_samples, NULL}};
    return score(stage, &run, pool, tally);
}

cd_status cd_inference_score(cd_inference *inference, const cd_batch *batch, cd_pool *pool,
                             cd_tally *tally) {
    if (!inference->windowed) {
        inference->runs++;
        return cd_score_batch(&inference->stage, 0, inference->sampler, batch->count, pool, tally);
    }
    flow feed = {.sampler = inference->sampler, .inference = inference};
    CD_TRY(blend(&feed));
    cd_sampler_seek(inference->sampler, batch);
    cd_run run = {.samples = 1, .feed = {&feed, read_blended, NULL}};
    return score(&inference->scorer, &run, pool, tally);
}
