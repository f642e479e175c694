// The folder of a training run: its lock, what it resumes from, and what it leaves. Calls are
// collective, and give every rank the same status, unless they say otherwise.
#pragma once

#include "engine/store/lock.h"
#include "engine/store/metrics.h"
#include "engine/trainer.h"

#define CD_OUTPUT_CHECKPOINT "checkpoint.h5"
#define CD_OUTPUT_PREVIOUS "checkpoint.previous.h5"
#define CD_OUTPUT_DAMAGED "checkpoint.damaged.h5"
#define CD_OUTPUT_WEIGHTS "weights.safetensors"
#define CD_OUTPUT_BEST "best.safetensors"
#define CD_OUTPUT_METRICS "metrics.jsonl"
#define CD_OUTPUT_REPORT "report.html"
#define CD_OUTPUT_PARKED "states"

// How far a run has come: with the states, all that a checkpoint must hold to go on.
typedef struct {
    cd_position position;
    double loss, rate;                 // of the last step
    double seconds;                    // spent in steps and between them, over all runs
    int64_t validated_step, best_step; // 0 for none
    double best_loss;
    json_t *validation; // the figures of `validated_step`
} cd_standing;

// Starts as {0}, and is to be closed after a failure too.
typedef struct {
    cd_standing standing;
    json_t *job, *data; // as checkpoints hold them
    bool has_checkpoint, newest_damaged;
    // On rank 0:
    cd_lock *lock;
    const char *existing; // the nearest folder that was there before this run
    cd_metrics metrics;
} cd_output;

// Takes the folder, and opens the setup's weights: its newest whole checkpoint, or model.weights.
// Refuses a job that differs from the checkpoint's. Changes nothing in the folder.
cd_status cd_output_open(cd_setup *setup, cd_output *output);
void cd_output_close(cd_setup *setup, cd_output *output); // local

// Refuses data that differs from the checkpoint's. Local, and the same on every rank.
cd_status cd_output_check_data(const cd_trainer *trainer, cd_output *output);

// Checks the free disk, moves an old run aside for --restart, and opens the log with the lines up
// to `logged_step`.
cd_status cd_output_begin(const cd_trainer *trainer, int64_t logged_step, cd_output *output);

typedef struct {
    bool checkpoint, weights, best;
} cd_output_files;

cd_status cd_output_save(const cd_trainer *trainer, cd_output_files files, cd_output *output);
