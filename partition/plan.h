// The planner: from step graphs, a machine and limits to what each rank runs and in what memory.
#pragma once

#include "base/machine.h"
#include "partition/layout.h"

#define CD_UNLIMITED INT64_MAX

typedef struct {
    int64_t host_bytes, device_bytes, buffer_bytes; // for one rank, or CD_UNLIMITED
    bool scratch;                                   // tensors may go to a file
    bool scratch_is_memory;                         // that file counts against `host_bytes`
} cd_limits;

// A graph, and the most samples that one run of it covers: a training batch, or a whole set.
typedef struct {
    const cd_graph *graph;
    int64_t samples;
} cd_work;

enum { CD_WORKS = 2 };

typedef struct {
    // Training and then its validation, or one alone. The states of the second are found by name
    // in the first, and both use the same memory in turn.
    cd_work work[CD_WORKS];
    int work_count;
    // Factors of 0 are the planner's to choose. `everywhere` holds for each layer that has the
    // axis, unless the layer has a pin of its own.
    cd_split everywhere;
    const cd_split *pins; // NULL, or one for each of the first `pin_count` layers
    int pin_count;
    cd_machine machine;
    cd_limits limits;
    // The smallest tile worth running, from which the sizes of messages and of tensors too small
    // to split or spill follow. 0 for the default.
    int64_t grain_bytes;
} cd_request;

// The planner's choice: flat bytes, the same meaning on every rank.
typedef struct {
    void *data;
    int64_t bytes; // depends on the request alone: cd_recipe_create gives it
} cd_recipe;

typedef struct {
    cd_split split;
    int64_t tiles;          // the most rounds that any of its primitives takes
    int64_t state_bytes;    // weights and optimiser state; as below, on the worst rank
    int64_t live_bytes;     // of the arena, at the layer's fullest moment
    int64_t exchange_bytes; // received from other ranks, in one run
    int64_t spill_bytes;    // moved to and from the host or a file, in one run
    double flops, seconds;
} cd_layer_plan;

// The arena while one primitive runs.
typedef struct {
    double seconds; // that the primitive takes
    int64_t live_bytes;
    int layer;
} cd_moment;

typedef struct cd_program cd_program;

typedef struct {
    bool fits;
    // Where it does not fit, the rest describes the smallest plan.
    int layer;             // the layer at the peak
    int64_t minimum_bytes; // a limit under which it runs; set only where it does not fit
    int64_t peak_host_bytes, peak_device_bytes, largest_buffer_bytes, scratch_bytes;
    int64_t allowance_bytes; // the part of the device's peak that is not its arena
    int64_t bound_kernels;
    // Of the first work:
    double step_seconds;
    int64_t group_samples; // the micro-batch
    int64_t spill_bytes;
    cd_layer_plan *layers; // one for each layer of its graph
    int moment_count;
    cd_moment *moments; // in order

    cd_machine machine;
    int program_count;
    const cd_program *programs[CD_WORKS];
} cd_plan;

cd_recipe cd_recipe_create(cd_pool *pool, const cd_request *request);

// Finds the fastest plan that fits, or else the smallest. One rank does this and sends the recipe
// to the others. CD_BAD_INPUT if a pin asks for more ranks than there are.
cd_status cd_plan_search(const cd_request *request, cd_recipe *recipe);

// Quick, and the same on every rank.
cd_plan *cd_plan_build(cd_pool *pool, const cd_request *given, const cd_recipe *recipe);

// CD_NO_FIT, with a message that names the layer, and the limit or rank count that would do.
cd_status cd_plan_refuse(const cd_request *request, const cd_plan *plan);
