#include "base/backoff.h"

#include <math.h>
#include <sched.h>
#include <time.h>

#include "base/clock.h"

static const double YIELD_SECONDS = 1e-3, SLEEP_SHARE = 1.0 / 64, LONGEST_SLEEP_SECONDS = 5e-4;

// A longer gap between two polls means that the job was suspended, and its peers with it.
static const double LONGEST_GAP_SECONDS = 1;

void cd_backoff_pause(cd_backoff *backoff) {
    double now = cd_clock_seconds();
    if (backoff->last_seconds > 0)
        backoff->waited_seconds += fmin(now - backoff->last_seconds, LONGEST_GAP_SECONDS);
    backoff->last_seconds = now;
    if (backoff->waited_seconds < YIELD_SECONDS) {
        sched_yield();
        return;
    }
    double seconds = fmin(backoff->waited_seconds * SLEEP_SHARE, LONGEST_SLEEP_SECONDS);
    nanosleep(&(struct timespec){.tv_nsec = (long)(seconds * 1e9)}, NULL);
}
