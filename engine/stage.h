// The step graphs for one size of sample, their plan, and the session that runs it. Calls are
// collective, and give every rank the same status, unless they say otherwise.
#pragma once

#include "engine/setup.h"

// Starts as {0}. It is not copied, and is to be freed after a failure too.
typedef struct {
    cd_pool pool;
    cd_site site;
    cd_step steps[CD_WORKS];
    int64_t input[CD_WORKS][CD_AXES];
    uint64_t key; // of what has been added
    cd_request request;
    cd_plan *plan;
    int64_t ahead_bytes; // that the plan has left room for, for a sampler
    cd_session_options options;
    cd_session *session; // NULL unless open
} cd_stage;

// Builds the graph of one more work. Local, and the same on every rank.
cd_status cd_stage_add(cd_stage *stage, const cd_network *network, const cd_step_options *options,
                       int64_t samples);

// Refuses a graph, for the samples of the set `key`, whose weights have other shapes than those of
// the stage's first. Local.
cd_status cd_stage_check_states(const cd_stage *stage, const cd_graph *graph, const char *key);

// Makes the request that the job and the setup's site call for, with `extra_bytes` more held beside
// the plan. Local.
cd_status cd_stage_request(const cd_setup *setup, int64_t extra_bytes, cd_stage *stage);

// Plans the request. One that does not fit is no failure yet. With `modest`, the plan stays under
// the peaks that the setup has already promised, if it can.
cd_status cd_stage_plan(cd_setup *setup, bool modest, cd_stage *stage);

// Leaves room to read runs of this many samples ahead, if there is plenty. Local.
void cd_stage_allow_reading_ahead(cd_stage *stage, int64_t samples);

// Counts the plan, with `scratch_bytes` more on the disk, in the setup's outlook. Local.
void cd_stage_promise(cd_setup *setup, const cd_stage *stage, int64_t scratch_bytes);

// Shows the site and the plan, and fills in the summary. CD_NO_FIT if any promised plan does not
// fit. Local.
cd_status cd_stage_announce(const cd_setup *setup, const cd_stage *stage);

// Checks the disk, opens the session and loads every state.
cd_status cd_stage_open(const cd_setup *setup, const cd_weights *weights, cd_stage *stage);

// Gives back the session's memory, and keeps the plan.
void cd_stage_shut(cd_stage *stage);
void cd_stage_free(cd_stage *stage);

// After the session's `runs` runs: adds what a GPU has in use to the summary, and with --profile
// shows the mean of the runs.
cd_status cd_stage_account(const cd_setup *setup, const cd_stage *stage, int64_t runs);
