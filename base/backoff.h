// Polling that leaves the core to whoever has work for it.
#pragma once

// Starts as {0}.
typedef struct {
    double waited_seconds; // not counting time in which the process was suspended
    double last_seconds;
} cd_backoff;

// Call between polls. It yields at first, and later sleeps for a small share of the time waited.
void cd_backoff_pause(cd_backoff *backoff);
