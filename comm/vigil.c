#include "comm/vigil.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/backoff.h"
#include "base/pool.h"

static const double DEFAULT_TIMEOUT_SECONDS = 1800;
static const double ROLL_CALL_SECONDS = 2;
static const double LISTEN_AFTER_SECONDS = 0.01; // shorter waits do not look for alarms

enum { REASON_BYTES = 1024, MOST_NAMED = 8 };

typedef struct {
    int status;
    int origin;  // the rank that first raised it
    int stalled; // a wait timed out, so whoever does not answer is the cause
    char reason[REASON_BYTES];
} alarm_message;

static struct {
    cd_world world;
    double timeout_seconds;
    cd_status broken;
    char message[CD_MESSAGE_BYTES];
    bool speaks;
    alarm_message sent; // outlives its sends, which may never complete
} vigil;

cd_status cd_vigil_start(const cd_world *world) {
    vigil.world = *world;
    vigil.timeout_seconds = DEFAULT_TIMEOUT_SECONDS;
    const char *text = getenv("CONVDIST_TIMEOUT");
    if (!text || !*text)
        return CD_OK;
    char *end = NULL;
    double seconds = strtod(text, &end);
    if (*end != '\0' || !(seconds > 0))
        return CD_FAIL(CD_BAD_INPUT, "CONVDIST_TIMEOUT is '%s', but must be seconds, above 0",
                       text);
    vigil.timeout_seconds = seconds;
    return CD_OK;
}

cd_status cd_vigil_status(void) {
    return vigil.broken == CD_OK ? CD_OK : CD_FAIL(vigil.broken, "%s", vigil.message);
}

bool cd_world_speaks(const cd_world *world) {
    return vigil.broken == CD_OK ? world->rank == 0 : vigil.speaks;
}

// ---- The roll call. Its own MPI errors are ignored: a rank out of reach is one that is silent.

static void post(int rank, int tag) {
    MPI_Request request;
    if (MPI_Isend(&vigil.sent, sizeof vigil.sent, MPI_BYTE, rank, tag, MPI_COMM_WORLD, &request) ==
        MPI_SUCCESS)
        MPI_Request_free(&request);
}

// Gives the rank that an alarm came from, or -1 if none has come.
static int hear(int tag, alarm_message *alarm) {
    int arrived = 0;
    MPI_Status from;
    if (MPI_Iprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &arrived, &from) != MPI_SUCCESS || !arrived)
        return -1;
    if (MPI_Recv(alarm, sizeof *alarm, MPI_BYTE, from.MPI_SOURCE, tag, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE) != MPI_SUCCESS)
        return -1;
    return from.MPI_SOURCE;
}

// Of several alarms all ranks keep the same: a failure before a stall, then the lowest origin.
static bool outranks(const alarm_message *a, const alarm_message *b) {
    return a->stalled != b->stalled ? b->stalled : a->origin < b->origin;
}

static void collect_answers(bool *answered, alarm_message *kept) {
    int silent = 0;
    for (int rank = 0; rank < vigil.world.ranks; rank++)
        silent += !answered[rank];
    for (cd_backoff backoff = {0}; silent > 0 && backoff.waited_seconds < ROLL_CALL_SECONDS;) {
        alarm_message heard;
        int rank = hear(CD_TAG_ALARM, &heard);
        if (rank < 0) {
            cd_backoff_pause(&backoff);
            continue;
        }
        silent -= !answered[rank];
        answered[rank] = true;
        if (outranks(&heard, kept))
            *kept = heard;
    }
}

static void word_message(cd_pool *pool, const alarm_message *alarm, const bool *answered) {
    const char *names = "";
    int silent = 0;
    for (int rank = 0; alarm->stalled && rank < vigil.world.ranks; rank++)
        if (!answered[rank] && silent++ < MOST_NAMED)
            names = cd_pool_printf(pool, "%s%s%d", names, silent > 1 ? ", " : "", rank);
    if (silent > MOST_NAMED)
        names = cd_pool_printf(pool, "%s and %d more", names, silent - MOST_NAMED);
    if (silent == 0)
        snprintf(vigil.message, sizeof vigil.message, "%s", alarm->reason);
    else
        snprintf(vigil.message, sizeof vigil.message, "%s %s %s not answer: %s",
                 silent > 1 ? "ranks" : "rank", names, silent > 1 ? "do" : "does", alarm->reason);
}

// The lowest rank that answered speaks, and tells the silent ones so, in case they are only late.
static void choose_speaker(const bool *answered) {
    int lowest = 0;
    while (!answered[lowest])
        lowest++;
    alarm_message unused;
    vigil.speaks = lowest == vigil.world.rank && hear(CD_TAG_SPOKEN, &unused) < 0;
    for (int rank = 0; vigil.speaks && rank < vigil.world.ranks; rank++)
        if (!answered[rank])
            post(rank, CD_TAG_SPOKEN);
}

// `heard_from` is the rank whose alarm this is: this one, if it raises it.
static cd_status break_world(const alarm_message *alarm, int heard_from) {
    vigil.sent = *alarm;
    for (int rank = 0; rank < vigil.world.ranks; rank++)
        if (rank != vigil.world.rank)
            post(rank, CD_TAG_ALARM);
    cd_pool pool = {0};
    bool *answered = CD_NEW(&pool, bool, vigil.world.ranks);
    answered[vigil.world.rank] = answered[heard_from] = true;
    alarm_message kept = *alarm;
    collect_answers(answered, &kept);
    word_message(&pool, &kept, answered);
    choose_speaker(answered);
    cd_pool_free(&pool);
    vigil.broken = (cd_status)kept.status;
    return cd_vigil_status();
}

cd_status cd_world_abandon(cd_status status) {
    if (status == CD_OK || vigil.world.ranks <= 1)
        return status;
    if (vigil.broken != CD_OK)
        return cd_vigil_status();
    alarm_message alarm = {.status = (int)status, .origin = vigil.world.rank};
    snprintf(alarm.reason, sizeof alarm.reason, "rank %d: %s", alarm.origin, cd_error_message());
    return break_world(&alarm, alarm.origin);
}

// ---- Waiting.

cd_status cd_vigil_mpi(int result) {
    if (result == MPI_SUCCESS)
        return CD_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(result, text, &length);
    return cd_world_abandon(CD_FAIL(CD_FAILED, "MPI failed: %s", text));
}

cd_status cd_vigil_check(double waited_seconds, const char *activity, int peer) {
    CD_TRY(cd_vigil_status());
    if (waited_seconds < LISTEN_AFTER_SECONDS || vigil.world.ranks == 1)
        return CD_OK;
    alarm_message alarm = {.status = CD_FAILED, .origin = vigil.world.rank, .stalled = true};
    int rank = hear(CD_TAG_ALARM, &alarm);
    if (rank >= 0)
        return break_world(&alarm, rank);
    if (waited_seconds < vigil.timeout_seconds)
        return CD_OK;
    char whom[32] = "the other ranks";
    if (peer != CD_ALL_RANKS)
        snprintf(whom, sizeof whom, "rank %d", peer);
    snprintf(alarm.reason, sizeof alarm.reason,
             "rank %d timed out after %g s, waiting for %s in %s (CONVDIST_TIMEOUT sets the "
             "seconds)",
             alarm.origin, vigil.timeout_seconds, whom, activity);
    return break_world(&alarm, alarm.origin);
}

cd_status cd_vigil_wait(MPI_Request *requests, const int *peers, int count, const char *activity) {
    cd_backoff backoff = {0};
    for (int i = 0; i < count;) {
        int done = 0;
        CD_TRY(cd_vigil_mpi(MPI_Test(&requests[i], &done, MPI_STATUS_IGNORE)));
        if (done) {
            i++;
            continue;
        }
        cd_backoff_pause(&backoff);
        CD_TRY(cd_vigil_check(backoff.waited_seconds, activity, peers ? peers[i] : CD_ALL_RANKS));
    }
    return CD_OK;
}

cd_status cd_vigil_all_reduce(void *data, int count, MPI_Datatype type, MPI_Op op,
                              const char *activity) {
    CD_TRY(cd_vigil_status());
    if (vigil.world.ranks == 1 || count == 0)
        return CD_OK;
    MPI_Request request;
    CD_TRY(cd_vigil_mpi(
        MPI_Iallreduce(MPI_IN_PLACE, data, count, type, op, MPI_COMM_WORLD, &request)));
    return cd_vigil_wait(&request, NULL, 1, activity);
}
