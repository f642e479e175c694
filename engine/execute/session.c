// Opening a session, and a run: the head, the body for each group of samples, and the tail.
#include <stdio.h>
#include <stdlib.h>

#include "engine/execute/holding.h"
#include "engine/execute/segments.h"

// A recording grows with every round in it, and long rounds gain nothing from one.
enum { MOST_RECORDED_ROUNDS = 32 };

void cd_session_select(cd_session *session, int program) {
    session->program = session->options.plan->programs[program];
    session->bound = &session->bound_programs[program];
    session->first_sample = 0;
    session->samples = session->program->group;
}

void cd_session_note(cd_session *session, cd_status status) {
    if (status == CD_OK || session->failure != CD_OK)
        return;
    session->failure = status;
    snprintf(session->failure_message, sizeof session->failure_message, "%s", cd_error_message());
}

cd_status cd_session_agree(cd_session *session) {
    CD_TRY(cd_issue_finish(session->issuer));
    cd_status failure = session->failure;
    if (failure != CD_OK)
        cd_error_set("%s", session->failure_message);
    session->failure = CD_OK;
    session->unchecked_work = 0;
    return cd_world_agree(session->options.world, failure);
}

// Whether the device can run the segment without the host.
static bool is_recordable(const cd_program *program, const cd_segment *segment) {
    for (int s = 0; s < segment->slot_count; s++) {
        const cd_home *home = &program->homes[segment->slots[s].tensor];
        if (home->place != CD_PLACE_DEVICE || home->parking != CD_PLACE_DEVICE)
            return false;
    }
    return segment->rounds <= MOST_RECORDED_ROUNDS;
}

static cd_phase phase_of(const cd_program *program, int segment) {
    return program->tasks[program->segments[segment].first].primitive->phase;
}

static void find_recordable_runs(cd_session *session) {
    const cd_program *program = session->program;
    for (int first = 0, end = 0; first < program->segment_count;
         first = (int)cd_max(end, first + 1)) {
        for (end = first; end < program->segment_count &&
                          phase_of(program, end) == phase_of(program, first) &&
                          is_recordable(program, &program->segments[end]);)
            end++;
        session->bound->segments[first].recorded_end = end > first ? end : 0;
    }
}

static cd_status bind_program(cd_session *session, int index) {
    cd_session_select(session, index);
    const cd_program *program = session->program;
    cd_bound_program *bound = session->bound;
    bound->held = CD_NEW(&session->pool, cd_box, program->schedule->tensor_count);
    bound->segments = CD_NEW(&session->pool, cd_bound_segment, program->segment_count);
    bound->results = CD_NEW(&session->pool, double *, cd_graph_result_count(program->graph));
    for (int t = 0; t < program->schedule->tensor_count; t++)
        bound->held[t] = cd_layout_box(&program->homes[t].layout, program->homes[t].extent,
                                       session->options.world->rank);
    for (int i = 0; i < cd_graph_result_count(program->graph); i++)
        bound->results[i] = CD_NEW(&session->pool, double,
                                   cd_box_volume(&bound->held[program->schedule->results[i]]));
    if (cd_issue_can_record(session->issuer) && !session->options.profile)
        find_recordable_runs(session);
    for (int s = 0; s < program->segment_count; s++)
        CD_TRY(cd_segment_bind(session, s));
    return CD_OK;
}

static cd_status prepare(cd_session *session) {
    const cd_session_options *options = &session->options;
    const cd_plan *plan = options->plan;
    CD_REQUIRE(plan->fits && plan->machine.ranks == options->world->ranks);
    session->walk = cd_walk_create(&session->pool, plan->programs, plan->program_count);
    session->other_walk = cd_walk_create(&session->pool, plan->programs, plan->program_count);
    session->profile =
        CD_NEW(&session->pool, cd_layer_profile, cd_graph_layer_count(plan->programs[0]->graph));
    for (int turn = 0; turn < options->world->ranks - 1; turn++)
        *CD_PUSH(&session->pool, session->all_peers.turns, session->all_peers.count) = turn;
    CD_TRY(cd_issuer_open(options->device, options->transport, &session->issuer));
    CD_TRY(cd_arenas_take(session));
    for (int i = 0; i < plan->program_count; i++)
        CD_TRY(bind_program(session, i));
    return CD_OK;
}

cd_status cd_session_open(const cd_session_options *options, cd_session **opened) {
    cd_pool pool = {0};
    cd_session *session = CD_NEW(&pool, cd_session, 1);
    *session = (cd_session){.options = *options, .pool = pool, .scratch = -1};
    cd_status status = cd_world_agree(options->world, prepare(session));
    if (status != CD_OK)
        cd_session_close(session);
    *opened = status == CD_OK ? session : NULL;
    return status;
}

void cd_session_close(cd_session *session) {
    if (!session)
        return;
    if (session->issuer)
        cd_issuer_close(session->issuer);
    cd_arenas_release(session);
    cd_pool pool = session->pool;
    cd_pool_free(&pool);
}

// ---- A run.

// The first time eagerly, so that the libraries have made their choices; from then on as a replay.
static cd_status run_recorded(cd_session *session, int first) {
    cd_bound_segment *bound = &session->bound->segments[first];
    if (!bound->recording) {
        bool recording = bound->warm;
        if (recording)
            CD_TRY(cd_issue_record_begin(session->issuer));
        cd_status status = CD_OK;
        for (int s = first; status == CD_OK && s < bound->recorded_end; s++)
            status = cd_segment_run(session, s, false);
        bound->warm = true;
        if (!recording)
            return status;
        cd_status ended = cd_issue_record_end(session->issuer, &bound->recording);
        CD_TRY(status != CD_OK ? status : ended);
    }
    return cd_issue_replay(session->issuer, bound->recording);
}

static cd_status run_phase(cd_session *session, cd_phase phase) {
    const cd_program *program = session->program;
    for (int s = 0; s < program->segment_count; s++) {
        if (phase_of(program, s) != phase)
            continue;
        int recorded_end = session->bound->segments[s].recorded_end;
        if (recorded_end && (phase != CD_PHASE_BODY || session->samples == program->group)) {
            CD_TRY(run_recorded(session, s));
            s = recorded_end - 1;
        } else {
            CD_TRY(cd_segment_run(session, s, true));
        }
    }
    return CD_OK;
}

static cd_status start_group(cd_session *session, const cd_run *run, int64_t first_sample) {
    const cd_fixtures *fixtures = &session->program->fixtures;
    session->first_sample = first_sample;
    session->samples = cd_min(session->program->group, run->samples - first_sample);
    cd_scalars *scalars = cd_arena_at(session, CD_PLACE_HOST, fixtures->host_scalars);
    CD_TRY(cd_issue_host_write(session->issuer, scalars, sizeof *scalars));
    *scalars = (cd_scalars){.random_key = run->random_key,
                            .first_sample = first_sample,
                            .value = {[CD_SCALAR_SAMPLES] = (double)run->samples,
                                      [CD_SCALAR_RATE] = run->rate,
                                      [CD_SCALAR_STEP] = (double)run->step}};
    return cd_issue_upload(session->issuer,
                           cd_arena_at(session, CD_PLACE_DEVICE, fixtures->scalars), scalars,
                           sizeof *scalars);
}

static cd_status fetch_result(cd_session *session, int result) {
    const cd_program *program = session->program;
    cd_holding holding = cd_holding_of(session, program->schedule->results[result]);
    cd_view whole = cd_holding_view(session, &holding);
    cd_pieces pieces = cd_stage_pieces(session, &holding.box, holding.type);
    double *values = session->bound->results[result];
    for (int64_t i = 0; i < pieces.count; i++) {
        cd_box box = cd_pieces_at(&pieces, i);
        cd_view part = cd_view_part(&whole, &box), staged;
        CD_TRY(cd_stage_download(session, &part, &staged));
        for (int64_t k = 0; k < cd_box_volume(&box); k++)
            *values++ = cd_number_load(staged.data, staged.type, k);
    }
    return CD_OK;
}

cd_status cd_session_run(cd_session *session, const cd_run *run) {
    cd_session_select(session, run->program);
    const cd_program *program = session->program;
    CD_REQUIRE(run->samples >= 1 && run->samples <= program->samples);
    session->feed = run->feed;
    CD_TRY(start_group(session, run, 0));
    CD_TRY(run_phase(session, CD_PHASE_HEAD));
    for (int s = 0; s < program->segment_count; s++)
        CD_TRY(cd_segment_start_sums(session, s));
    for (int64_t first = 0; first < run->samples; first += program->group) {
        if (first > 0)
            CD_TRY(start_group(session, run, first));
        CD_TRY(run_phase(session, CD_PHASE_BODY));
    }
    for (int s = 0; s < program->segment_count; s++)
        CD_TRY(cd_segment_complete_sums(session, s));
    CD_TRY(run_phase(session, CD_PHASE_TAIL));
    for (int i = 0; i < cd_graph_result_count(program->graph); i++)
        CD_TRY(fetch_result(session, i));
    return cd_session_agree(session);
}

const double *cd_session_result(const cd_session *session, const char *name, int64_t *count) {
    const cd_program *program = session->program;
    for (int i = 0; i < cd_graph_result_count(program->graph); i++)
        if (strcmp(cd_graph_result_at(program->graph, i)->name, name) == 0) {
            if (count)
                *count = cd_box_volume(&session->bound->held[program->schedule->results[i]]);
            return session->bound->results[i];
        }
    return NULL;
}

const cd_layer_profile *cd_session_profile(const cd_session *session, int layer) {
    return &session->profile[layer];
}
