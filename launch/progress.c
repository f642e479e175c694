#include "launch/progress.h"

#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/units.h"

enum { LINE_BYTES = 256, BAR_COLUMNS = 24, LEAST_BAR_COLUMNS = 6 };

static const double bar_seconds = 0.1, first_line_seconds = 5, last_line_seconds = 60;

// A launcher may hold back a line until it ends, so the bar is a whole line that the next replaces.
static const char erase_line_above[] = "\033[A\r\033[K";

static int columns_of(int descriptor) {
    struct winsize size = {0};
    if (ioctl(descriptor, TIOCGWINSZ, &size) != 0)
        return 0;
    return size.ws_col > 0 ? size.ws_col : 80;
}

// mpirun gives each rank a pipe, and copies from that to its own standard error.
static int launcher_columns(void) {
    struct stat own = {0}, launchers = {0};
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)getppid(), STDERR_FILENO);
    const char *rank_variable = "OMPI_COMM_WORLD_RANK";
    if (!getenv(rank_variable) || fstat(STDERR_FILENO, &own) != 0 || !S_ISFIFO(own.st_mode) ||
        stat(path, &launchers) != 0 || !S_ISCHR(launchers.st_mode))
        return 0;
    int descriptor = open(path, O_WRONLY | O_NOCTTY | O_CLOEXEC);
    if (descriptor < 0)
        return 0;
    int columns = columns_of(descriptor);
    close(descriptor);
    return columns;
}

int cd_terminal_columns(void) {
    const char *terminal = getenv("TERM");
    if (terminal && strcmp(terminal, "dumb") == 0)
        return 0;
    int columns = columns_of(STDERR_FILENO);
    return columns > 0 ? columns : launcher_columns();
}

void cd_meter_clear(cd_meter *meter) {
    if (meter->bar_shown)
        fputs(erase_line_above, meter->file);
    meter->bar_shown = false;
}

static void put_figures(FILE *line, const cd_progress *progress, const cd_pace *pace,
                        double elapsed_seconds, bool brief) {
    fprintf(line, "%" PRId64 "/%" PRId64, progress->done, progress->total);
    if (!brief && strcmp(progress->activity, "train") == 0)
        fprintf(line, "  epoch %" PRId64, progress->epoch);
    if (!isnan(progress->loss))
        fprintf(line, "  loss %.4g", progress->loss);
    double rate = progress->samples_per_second;
    if (rate > 0)
        fprintf(line, rate < 100 ? "  %.3g%s/s" : "  %.0f%s/s", rate, brief ? "" : " samples");
    double done = (double)(progress->done - pace->first_done);
    double left = (double)(progress->total - progress->done);
    if (done > 0 && left > 0)
        fprintf(line, "  %s left", cd_seconds_text(fmax(elapsed_seconds * left / done, 1)).text);
    fprintf(line, "  %s", cd_bytes_text(progress->peak_bytes).text);
    if (progress->limit_bytes > 0 && progress->limit_bytes != CD_UNLIMITED)
        fprintf(line, " of %s", cd_bytes_text(progress->limit_bytes).text);
}

static void put_bar(cd_meter *meter, const cd_progress *progress, const char *figures) {
    char bar[BAR_COLUMNS + 4] = "", line[2 * LINE_BYTES];
    int room =
        meter->columns - 1 - (int)(strlen(progress->activity) + strlen(" [] ") + strlen(figures));
    int width = (int)cd_min(room, BAR_COLUMNS);
    if (width >= LEAST_BAR_COLUMNS) {
        double share = (double)progress->done / (double)cd_max(progress->total, 1);
        snprintf(bar, sizeof bar, " [%*s]", width, "");
        memset(bar + 2, '=', (size_t)(fmin(share, 1) * width));
    }
    snprintf(line, sizeof line, "%s%s %s", progress->activity, bar, figures);
    cd_meter_clear(meter);
    fprintf(meter->file, "%.*s\n", meter->columns - 1, line);
    meter->bar_shown = true;
}

void cd_meter_show(cd_meter *meter, const cd_progress *progress, double now_seconds) {
    bool training = strcmp(progress->activity, "train") == 0;
    cd_pace *pace = training ? &meter->training : &meter->other;
    if (!pace->activity || progress->done < pace->done)
        *pace = (cd_pace){progress->activity, now_seconds, now_seconds, progress->done, 0};
    pace->done = progress->done;

    // Lines thin out as a run goes on, so that a long one leaves a short log.
    double elapsed_seconds = now_seconds - pace->first_seconds;
    double pause_seconds =
        meter->columns ? bar_seconds
                       : fmin(fmax(elapsed_seconds / 10, first_line_seconds), last_line_seconds);
    bool finished = progress->done >= progress->total;
    if (finished)
        pace->activity = NULL;
    if (!(finished && training) && now_seconds - pace->shown_seconds < pause_seconds)
        return;
    pace->shown_seconds = now_seconds;

    char figures[LINE_BYTES] = "";
    FILE *line = fmemopen(figures, sizeof figures - 1, "w");
    CD_REQUIRE(line);
    put_figures(line, progress, pace, elapsed_seconds, meter->columns > 0 && meter->columns < 110);
    fclose(line);
    if (meter->columns)
        put_bar(meter, progress, figures);
    else
        fprintf(meter->file, "%s %s\n", progress->activity, figures);
    meter->bar_shown &= !(finished && training);
    fflush(meter->file);
}
