// Runs the programs of a plan on one rank. Calls are collective unless they say otherwise.
#pragma once

#include "comm/transport.h"
#include "partition/plan.h"

typedef struct cd_session cd_session;

// Where samples come from and predictions go. Views are packed CD_F32 in host memory, and their
// sample axis counts from the start of the run. Each rank is asked only for the boxes that it
// needs, possibly more than once, and is given each predicted element exactly once over all ranks.
typedef struct {
    void *context;
    cd_status (*read)(void *context, cd_source source, const cd_view *view);
    cd_status (*write)(void *context, const cd_view *view);
} cd_feed;

typedef struct {
    int program;
    int64_t samples; // from 1 to the work's
    cd_feed feed;
    uint64_t random_key;
    double rate;
    int64_t step;
} cd_run;

typedef struct {
    const cd_world *world;
    cd_device *device;
    cd_transport *transport;
    const cd_plan *plan;
    const char *scratch_folder;
    bool profile;
} cd_session_options;

// Binds the kernels, and takes the arenas and a scratch file that has no name. States are
// undefined until they are loaded. Everything in `options` outlives the session.
cd_status cd_session_open(const cd_session_options *options, cd_session **opened);
void cd_session_close(cd_session *session);

// A rank whose feed or scratch file fails keeps in step with the others, and all return its
// status and message within a second or so. What could not be read counts as NaN.
cd_status cd_session_run(cd_session *session, const cd_run *run);

// A result of the last run, on every rank, or NULL if its graph has none of that name. Local.
const double *cd_session_result(const cd_session *session, const char *name, int64_t *count);

// States are numbered as in the first work's graph. Both calls go by pieces of at most 1 MiB, as
// packed CD_F32 views in host memory, and return the same status on every rank.
typedef cd_status (*cd_piece_visitor)(void *context, const cd_state *state, const cd_view *piece);

// Each rank's visitor fills the pieces that the rank holds.
cd_status cd_session_load(cd_session *session, int state, cd_piece_visitor fill, void *context);

// Rank 0's visitor is shown the whole state. Each piece is whole on the spatial axes, unless one
// window is too large for that, and follows the last in PyTorch's order.
cd_status cd_session_save(cd_session *session, int state, cd_piece_visitor take, void *context);

// This rank's totals for a layer over all runs of program 0, if `profile` was set. Local.
typedef struct {
    double compute_seconds, transfer_seconds, flops;
    int64_t exchange_bytes, spill_bytes;
} cd_layer_profile;

const cd_layer_profile *cd_session_profile(const cd_session *session, int layer);
