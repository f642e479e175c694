// Where predictions go: one file, or a folder with a result for each input file. Every rank writes
// its own boxes. A result gets its name only when it is whole, and a stopped run is taken up again.
// Calls are collective, and give every rank the same status, unless they say otherwise.
//
//     cd_results_open
//     for each size of the set:
//         a sampler with .one_size, .size and .skipped = cd_results_done(); nothing if it is empty
//         for each batch, in order:
//             cd_sampler_seek, cd_results_begin, cd_results_write for each box, cd_results_commit
//     cd_results_close
#pragma once

#include "engine/io/sampler.h"

typedef struct cd_results cd_results;

typedef struct {
    const cd_world *world;
    cd_dataset *set; // the inputs; its target scaling is undone unless `argmax`
    const char *to;  // a file, a folder, or "folder/*.EXTENSION"
    bool force;
    bool flat;          // the network's output is [n, c]
    int64_t channels;   // of the network's output, before any argmax
    bool argmax;        // the boxes hold class numbers; data.label_base is added
    int64_t groups;     // with `argmax`: class numbers for each pixel; 0 for 1
    double target_peak; // of the training set, as in cd_dataset_facts
    int64_t class_count;
    const char *const *class_names; // for CSV; from the training set, or NULL
    uint64_t identity; // of the network, weights and settings; others' work is not resumed
    const char *const *also_read; // NULL, or paths ending with NULL that are never replaced; only
                                  // cd_results_open reads it
} cd_results_options;

// Beside the set's own, on each rank.
#define CD_RESULTS_BYTES (3 * CD_MIB)

// Writes nothing. Refuses what would replace a file without `force`, or a file that is read.
cd_status cd_results_open(const cd_results_options *options, cd_results **results);
void cd_results_close(cd_results *results); // local; unfinished work stays for the next run

// For each input file, the samples that earlier runs finished. Local.
const int64_t *cd_results_done(const cd_results *results);

// `extent` is one sample's result, [1, d, h, w, ·], without any padding that is to be cropped.
cd_status cd_results_begin(cd_results *results, const cd_sampler *sampler, const cd_batch *batch,
                           const int64_t extent[CD_AXES]);

// A packed CD_F32 view, whose sample axis counts from the start of the batch. What lies outside
// `extent` is dropped. Local.
cd_status cd_results_write(cd_results *results, const cd_view *view);

// After all of the batch is written. Finishes the files that are now whole, and notes the progress
// of the others every half minute, or now if `stopping`.
cd_status cd_results_commit(cd_results *results, bool stopping);
