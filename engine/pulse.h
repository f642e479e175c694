// What a long loop must agree on now and then: signals, the clock, memory and late failures. Ranks
// meet about twenty times a second at most, however short a turn of the loop is.
#pragma once

#include "comm/world.h"

typedef struct {
    const cd_world *world;
    double started_seconds;
    int64_t turns, turns_between; // since the last meeting, and until the next
    // As of the last meeting, the same on every rank:
    int signal;     // that some rank has caught, or 0
    double seconds; // since the start
    int64_t peak_bytes;
} cd_pulse;

// From now on SIGUSR1, SIGTERM and SIGINT ask for a stop; a second SIGINT ends the process.
void cd_pulse_catch_signals(void);

// Whether this rank was asked to stop so long ago that work in hand should be dropped. Local.
bool cd_pulse_overdue(void);

cd_pulse cd_pulse_start(const cd_world *world);

// Both are collective. `status` is this rank's own since the last meeting; the result is the one
// that all agree on. cd_pulse_turn meets only when it is time to, and else gives CD_OK.
cd_status cd_pulse_turn(cd_pulse *pulse, cd_status status);
cd_status cd_pulse_meet(cd_pulse *pulse, cd_status status);

// "SIGTERM", say.
const char *cd_pulse_signal_name(const cd_pulse *pulse);
