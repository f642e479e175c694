// What every command starts from: the site, the network, its weights and its data. Calls are
// collective, and give every rank the same status, unless they say otherwise.
#pragma once

#include "engine/commands.h"
#include "engine/io/sampler.h"
#include "engine/pulse.h"
#include "engine/site.h"
#include "engine/weights.h"
#include "model/onnx/onnx.h"

// The worst of each figure over all the plans that a command has made.
typedef struct {
    int64_t host_bytes, device_bytes, buffer_bytes, scratch_bytes;
    // Of the plan that is furthest from fitting, if any does not fit:
    const char *refusal, *layer;
    int64_t minimum_bytes;
} cd_outlook;

typedef struct {
    uint64_t key;
    cd_recipe recipe;
} cd_known_recipe;

typedef struct {
    // The caller sets these four, and zeroes the rest.
    const cd_job *job;
    const cd_command *command;
    json_t *summary;
    bool foreseen; // nothing will run, and nothing is written

    const cd_world *world;
    cd_pool pool;
    cd_site site;
    cd_onnx *onnx;
    cd_network network;
    cd_weights weights;
    cd_data data; // the job's, with the scaling that is applied
    int set_count;
    cd_dataset *sets[3];

    // What each rank holds beside any plan's own memory and scratch file.
    int64_t held_bytes, held_scratch_bytes;
    cd_outlook outlook;
    int recipe_count; // on rank 0
    cd_known_recipe *recipes;
} cd_setup;

// `results` is the folder that the command writes to. The setup is to be closed after a failure
// too.
cd_status cd_setup_open(cd_setup *setup, const char *results);

// Adds the measured peak to the summary, and gives `status` back.
cd_status cd_setup_close(cd_setup *setup, cd_status status);

// Both reach the user on rank 0 only. Local.
void cd_setup_say(const cd_setup *setup, const char *format, ...) CD_PRINTF(2);
void cd_setup_progress(const cd_setup *setup, cd_progress progress);

// Shows that this many more samples are done, as of the pulse's last meeting. Local.
void cd_setup_advance(const cd_setup *setup, const cd_pulse *pulse, int64_t samples,
                      cd_progress *progress);

cd_status cd_setup_agree(const cd_setup *setup, cd_status status);

// Local.
bool cd_setup_is_bare_model(const cd_setup *setup);
const char *cd_setup_output_path(cd_setup *setup, const char *name);

// Opens setup->weights.file, in place of any other.
cd_status cd_setup_open_weights(cd_setup *setup, const char *path, bool trained);

// Opens what `eval`, `predict` and `export` use, and settles the scaling.
cd_status cd_setup_open_final_weights(cd_setup *setup);

// Refuses weights that do not match the graph, or that are random. Local.
cd_status cd_setup_check_final_weights(const cd_setup *setup, const cd_graph *graph);

// Whether the network's outputs are scores for classes or probabilities, and so not in the targets'
// units. The job's losses tell, for an input of this size, or else the weights do. Local.
bool cd_setup_gives_scores(const cd_setup *setup, const int64_t input[CD_AXES]);

// Leaves in setup->data only the target scaling that results are to undo. Local.
void cd_setup_scale_results(cd_setup *setup, const int64_t input[CD_AXES]);

// The files that the job names, but for predict's own, with NULL at the end. Local.
const char **cd_setup_job_files(cd_pool *pool, const cd_setup *setup);

// Opens a set, which the setup closes, and counts its memory.
cd_status cd_setup_open_set(cd_setup *setup, const cd_data_files *files, const char *key,
                            bool targets, cd_dataset **set);

// A shape as users give it, [c, spatial...], as one sample's extent. Local.
cd_status cd_setup_extent_of(const cd_setup *setup, const int64_t *shape, int count,
                             int64_t extent[CD_AXES]);

// The spatial size, as "64x48". Local.
const char *cd_setup_extent_words(cd_setup *setup, const int64_t extent[CD_AXES]);

// A number for JSON, which has no NaN or infinity: those are null.
json_t *cd_figure_to_json(double number);
double cd_figure_from_json(const json_t *value); // NaN for anything but a number

// A list, which is empty where the set names no classes.
json_t *cd_class_names_to_json(const cd_dataset *set);
