// What the commands do, given a job and a place to run. All are collective, and return the same
// status and message on every rank.
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "comm/world.h"
#include "engine/job.h"

typedef struct {
    const char *activity; // "train", "validate", "eval" or "predict"
    int64_t done, total;  // steps in training, otherwise samples
    int64_t epoch;
    double loss; // NaN where there is none
    double samples_per_second;
    int64_t peak_bytes, limit_bytes;
} cd_progress;

// A layer's share of one run of the first work, as measured.
typedef struct {
    double compute_seconds, transfer_seconds; // the mean over ranks
    double slowest_seconds;                   // the largest compute time of any rank
    double flops;                             // of all ranks
    int64_t exchange_bytes, spill_bytes;      // on the worst rank
} cd_layer_times;

// How a training run ended: finished or stopped. Its metrics.jsonl is whole.
typedef struct {
    const cd_job *job;
    const cd_request *request;
    const cd_plan *plan;
    const char *device;       // its description
    const char *metrics_path; // metrics.jsonl
    int64_t steps, total_steps;
    int64_t peak_host_bytes; // measured, on the worst rank
} cd_report;

// Called on rank 0 only. `progress` is called after every step or group of samples, so it must
// be cheap when it draws nothing.
typedef struct {
    void *context;
    void (*say)(void *context, const char *line);
    void (*planned)(void *context, const cd_request *request, const cd_plan *plan);
    void (*progress)(void *context, const cd_progress *progress);
    // With --profile, at the end: one row for each layer of the first work's graph.
    void (*profiled)(void *context, const cd_request *request, const cd_plan *plan,
                     const cd_layer_times *layers);
    // Writes the page that becomes report.html.
    cd_status (*report)(void *context, const cd_report *report, FILE *page);
} cd_reporter;

typedef struct {
    const cd_world *world;
    cd_reporter reporter;
    bool resume, restart, force, profile;
    // For `plan`:
    int ranks; // 0 for the world's
    cd_purpose purpose;
    int shape_count; // 0 to take the shape from the data
    int64_t shape[1 + CD_SPATIAL];
} cd_command;

// Each adds to `summary` what --json prints, also where it fails.
cd_status cd_train(const cd_job *job, const cd_command *command, json_t *summary);
cd_status cd_eval(const cd_job *job, const cd_command *command, json_t *summary);
cd_status cd_predict(const cd_job *job, const cd_command *command, json_t *summary);
cd_status cd_verify(const cd_job *job, const cd_command *command, json_t *summary);
cd_status cd_export(const cd_job *job, const cd_command *command, const char *path,
                    json_t *summary);

// Gives the plan to the reporter, whether or not it fits, and runs nothing.
cd_status cd_foresee(const cd_job *job, const cd_command *command, json_t *summary);
