// Progress and messages on one stream: a bar on a terminal, and plain lines in a log.
#pragma once

#include "engine/commands.h"

// When an activity was first and last heard of.
typedef struct {
    const char *activity; // NULL before that
    double first_seconds, shown_seconds;
    int64_t first_done, done;
} cd_pace;

// Starts with only the first two set.
typedef struct {
    FILE *file;
    int columns; // 0 for plain lines
    bool bar_shown;
    cd_pace training, other; // validation interrupts training
} cd_meter;

// The width of the terminal that standard error reaches, also through mpirun; otherwise 0.
int cd_terminal_columns(void);

// `now_seconds` is on any steady clock.
void cd_meter_show(cd_meter *meter, const cd_progress *progress, double now_seconds);

// Takes the bar away, for other text to follow.
void cd_meter_clear(cd_meter *meter);
