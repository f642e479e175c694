#include "engine/pulse.h"

#include <signal.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/number.h"
#include "base/pool.h"
#include "engine/host.h"

#define MEETING_SECONDS 0.05

// mpirun leaves one second between SIGTERM and SIGKILL.
#define PATIENCE_SECONDS 0.3

static atomic_int caught;
static _Atomic double caught_seconds;

static void on_signal(int number) {
    if (caught == 0)
        caught_seconds = cd_clock_seconds();
    caught = number;
}

void cd_pulse_catch_signals(void) {
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    action.sa_flags |= SA_RESETHAND;
    sigaction(SIGINT, &action, NULL);
    // A file past `ulimit -f` then fails as one on a full disk does.
    signal(SIGXFSZ, SIG_IGN);
}

bool cd_pulse_overdue(void) {
    return caught != 0 && cd_clock_seconds() - caught_seconds > PATIENCE_SECONDS;
}

cd_pulse cd_pulse_start(const cd_world *world) {
    return (cd_pulse){.world = world, .started_seconds = cd_clock_seconds(), .turns_between = 1};
}

cd_status cd_pulse_meet(cd_pulse *pulse, cd_status status) {
    int64_t nanoseconds = (int64_t)(1e9 * (cd_clock_seconds() - pulse->started_seconds));
    int64_t news[] = {status, caught, nanoseconds, cd_host_peak_bytes()};
    CD_TRY(cd_world_max(pulse->world, news, CD_COUNT(news)));
    double seconds = 1e-9 * (double)news[2];
    if (pulse->turns > 0) {
        double fitting = MEETING_SECONDS * (double)pulse->turns / (seconds - pulse->seconds + 1e-9);
        pulse->turns_between = cd_max(1, cd_min((int64_t)fitting, 2 * pulse->turns_between));
    }
    pulse->turns = 0;
    pulse->signal = (int)news[1];
    pulse->seconds = seconds;
    pulse->peak_bytes = news[3];
    return news[0] == CD_OK ? CD_OK : cd_world_agree(pulse->world, status);
}

cd_status cd_pulse_turn(cd_pulse *pulse, cd_status status) {
    return ++pulse->turns < pulse->turns_between ? CD_OK : cd_pulse_meet(pulse, status);
}

const char *cd_pulse_signal_name(const cd_pulse *pulse) {
    return pulse->signal == SIGUSR1 ? "SIGUSR1" : pulse->signal == SIGINT ? "SIGINT" : "SIGTERM";
}
