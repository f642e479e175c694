// metrics.jsonl: one JSON object a line, in rising order of "step". All calls are local.
#pragma once

#include <jansson.h>
#include <stdint.h>
#include <stdio.h>

#include "base/status.h"

// Starts as {0}.
typedef struct {
    const char *path;
    FILE *file;
} cd_metrics;

// Keeps the whole lines up to `step`, and drops what a run that went further left after them.
cd_status cd_metrics_open(const char *path, int64_t step, cd_metrics *metrics);
void cd_metrics_close(cd_metrics *metrics);

// Readers see the line at once; it is on the disk after cd_metrics_sync.
cd_status cd_metrics_write(const cd_metrics *metrics, const json_t *line);
cd_status cd_metrics_sync(const cd_metrics *metrics);
