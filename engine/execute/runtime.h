// The inside of a session, for the files of this folder.
#pragma once

#include "engine/execute/issue.h"
#include "engine/execute/session.h"
#include "partition/walk.h"

typedef struct {
    int chunk_count;
    int64_t bytes, chunk_bytes;
    char **chunks;
} cd_arena;

// The other ranks are taken in turns: those 1 away, then 2, and so on, in both directions.
typedef struct {
    int count, *turns;
} cd_peers;

// What a rank keeps for a segment.
typedef struct {
    cd_peers peers;
    // If it starts a run of segments that the device can replay:
    int recorded_end;
    bool warm;
    const cd_recording *recording;
} cd_bound_segment;

typedef struct {
    cd_box *held; // this rank's box of each home
    cd_bound_segment *segments;
    double **results;
} cd_bound_program;

struct cd_session {
    cd_session_options options;
    cd_pool pool;
    cd_issuer *issuer;
    cd_arena arenas[CD_PLACE_FILE];
    int scratch;
    int host_staging_turn;
    cd_peers all_peers;
    cd_bound_program bound_programs[CD_WORKS];
    cd_walk walk, other_walk;
    cd_layer_profile *profile;

    // Where the run stands.
    const cd_program *program;
    cd_bound_program *bound;
    cd_feed feed;
    int64_t first_sample, samples; // of the group
    int moment;                    // the primitive
    double unchecked_work;         // since the ranks last agreed that all is well

    // The first failure that leaves this rank able to keep in step.
    cd_status failure;
    char failure_message[CD_MESSAGE_BYTES];
};

void cd_session_select(cd_session *session, int program);

// Keeps the first failure, and its message, for cd_session_agree.
void cd_session_note(cd_session *session, cd_status status);

// Collective: gives all ranks the first failure that any has noted, and forgets it.
cd_status cd_session_agree(cd_session *session);

cd_status cd_arenas_take(cd_session *session);
void cd_arenas_release(cd_session *session);
void *cd_arena_at(const cd_session *session, cd_place place, int64_t offset);
