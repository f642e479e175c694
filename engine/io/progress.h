// What earlier runs of a prediction finished. Only rank 0 reads or writes this.
//
// Unfinished results lie in a hidden folder, beside a record of the samples that they hold. A
// folder of results also has a journal, which tells the files that this network made from today's
// inputs from any others of the same name. Runs on other inputs may write to the same folder at
// once.
#pragma once

#include "engine/io/outputs.h"

typedef struct {
    const cd_outputs *outputs;
    const char *work;  // the hidden folder
    uint64_t network;  // with its settings
    uint64_t identity; // of that, all inputs and the results' names
    // For each input the samples that are done, and then for each output where its elements start.
    int64_t *state;
    int64_t state_bytes;
    int lock; // or -1
} cd_progress_record;

// On every rank; only rank 0's identity counts.
void cd_progress_create(cd_pool *pool, const cd_outputs *outputs, cd_progress_record *progress);

// The file in which an output is put together.
const char *cd_progress_path(cd_pool *pool, const cd_progress_record *progress, int output);

// Fills `state`. Refuses to replace a file, unless that is forced.
cd_status cd_progress_load(cd_progress_record *progress);

// Makes the folders. Refuses if the same prediction is running.
cd_status cd_progress_start(cd_progress_record *progress);
cd_status cd_progress_save(const cd_progress_record *progress);

// Just before these outputs get their names: makes way for them, and enters them in the journal.
cd_status cd_progress_note(const cd_progress_record *progress, const int *outputs, int count);

// With `clear`, removes the unfinished files of this run, and of others that no longer run.
void cd_progress_end(cd_progress_record *progress, bool clear);
