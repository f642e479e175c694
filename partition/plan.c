// From a recipe to programs, and to what users are told of them.
#include <inttypes.h>

#include "base/units.h"
#include "partition/eviction.h"
#include "partition/recipe.h"

static void describe_segment(cd_plan *plan, const cd_program *program, const cd_segment *segment) {
    double passes = cd_program_passes(program, segment->first);
    for (int p = segment->first; p < segment->end; p++) {
        const cd_task *task = &program->tasks[p];
        cd_layer_plan *layer = &plan->layers[task->primitive->layer];
        layer->tiles = cd_max(layer->tiles, segment->rounds);
        layer->flops += passes * task->flops;
        plan->moments[p].seconds += passes * task->seconds;
    }
    for (const cd_slot *slot = segment->slots; slot < segment->slots + segment->slot_count; slot++)
        plan->layers[program->tasks[slot->first].primitive->layer].exchange_bytes +=
            (int64_t)(passes * slot->exchange_bytes);
}

static void describe(cd_pool *pool, cd_plan *plan, cd_program *program) {
    const cd_schedule *schedule = program->schedule;
    int layer_count = cd_graph_layer_count(program->graph);
    plan->group_samples = program->group;
    plan->layers = CD_NEW(pool, cd_layer_plan, layer_count);
    plan->moment_count = schedule->primitive_count;
    plan->moments = CD_NEW(pool, cd_moment, plan->moment_count);
    for (int layer = 0; layer < layer_count; layer++)
        plan->layers[layer] = (cd_layer_plan){.split = program->splits[layer], .tiles = 1};
    for (int t = 0; t < cd_graph_state_count(program->graph); t++)
        plan->layers[schedule->tensors[t].layer].state_bytes += program->homes[t].bytes;
    for (int s = 0; s < program->segment_count; s++)
        describe_segment(plan, program, &program->segments[s]);

    const int64_t *live = cd_memory_timeline(pool, program);
    const cd_spill *spills = cd_eviction_spills(pool, program);
    for (int p = 0; p < plan->moment_count; p++) {
        cd_moment *moment = &plan->moments[p];
        moment->seconds += spills[p].seconds;
        moment->live_bytes = live[p];
        moment->layer = schedule->primitives[p].layer;
        cd_layer_plan *layer = &plan->layers[moment->layer];
        layer->live_bytes = cd_max(layer->live_bytes, live[p]);
        layer->seconds += moment->seconds;
        layer->spill_bytes += (int64_t)spills[p].bytes;
        plan->step_seconds += moment->seconds;
        plan->spill_bytes += (int64_t)spills[p].bytes;
    }
}

// The layer with the largest state or value among those that are there at the fullest moment.
static int heaviest_layer(const cd_plan *plan, const cd_program *program) {
    int moment = 0;
    for (int p = 0; p < plan->moment_count; p++)
        moment = plan->moments[p].live_bytes > plan->moments[moment].live_bytes ? p : moment;
    int layer = plan->moments[moment].layer;
    int64_t largest = plan->moments[moment].live_bytes / 16;
    for (int t = 0; t < program->schedule->tensor_count; t++) {
        const cd_home *home = &program->homes[t];
        if (home->place == CD_PLACE_DEVICE && home->parking == CD_PLACE_DEVICE &&
            home->first <= moment && moment <= home->last && home->bytes > largest) {
            largest = home->bytes;
            layer = program->schedule->tensors[t].layer;
        }
    }
    return layer;
}

cd_plan *cd_plan_build(cd_pool *pool, const cd_request *given, const cd_recipe *recipe) {
    cd_request *request = CD_NEW(pool, cd_request, 1);
    *request = *given;
    cd_plan *plan = CD_NEW(pool, cd_plan, 1);
    plan->machine = request->machine;
    plan->program_count = request->work_count;
    cd_program *first = cd_recipe_read(pool, request, recipe, 0, NULL);
    plan->programs[0] = first;
    if (request->work_count > 1)
        plan->programs[1] = cd_recipe_read(pool, request, recipe, 1, first);
    describe(pool, plan, first);
    plan->layer = heaviest_layer(plan, first);

    cd_peak peak = cd_memory_peak(plan->programs, plan->program_count);
    plan->minimum_bytes = *cd_recipe_minimum_bytes(recipe);
    plan->fits = plan->minimum_bytes == 0;
    plan->peak_host_bytes = peak.host_bytes;
    plan->peak_device_bytes = peak.device_bytes;
    plan->largest_buffer_bytes = peak.largest_buffer_bytes;
    plan->scratch_bytes = peak.scratch_bytes;
    plan->bound_kernels = peak.bound_kernels;
    plan->allowance_bytes = peak.device_bytes;
    for (int i = 0; i < plan->program_count; i++)
        plan->allowance_bytes =
            cd_min(plan->allowance_bytes,
                   peak.device_bytes - plan->programs[i]->arena_bytes[CD_PLACE_DEVICE]);
    return plan;
}

// ---- Refusals.

static bool would_fit(const cd_request *request) {
    cd_pool pool = {0};
    cd_recipe recipe = cd_recipe_create(&pool, request);
    bool fits = cd_plan_search(request, &recipe) == CD_OK && !*cd_recipe_minimum_bytes(&recipe);
    cd_pool_free(&pool);
    return fits;
}

// The fewest ranks, by doubling, on which the job fits; or 0.
static int sufficient_ranks(const cd_request *request, const cd_plan *plan, int64_t limit_bytes) {
    enum { MOST_DOUBLINGS = 3, MOST_RANKS = 1 << 16 };
    double room = (double)(limit_bytes - plan->allowance_bytes);
    double arenas = (double)(plan->peak_device_bytes - plan->allowance_bytes);
    cd_request larger = *request;
    for (int tries = 0; room > 0 && tries < MOST_DOUBLINGS && larger.machine.ranks < MOST_RANKS;) {
        larger.machine.ranks *= 2;
        if (arenas * request->machine.ranks / larger.machine.ranks > room)
            continue;
        if (would_fit(&larger))
            return larger.machine.ranks;
        tries++;
    }
    return 0;
}

cd_status cd_plan_refuse(const cd_request *request, const cd_plan *plan) {
    const cd_limits *limits = &request->limits;
    const char *key = "memory.buffer";
    int64_t limit_bytes = limits->buffer_bytes;
    bool shared = request->machine.host_memory;
    bool smaller_host = shared && limits->host_bytes <= limits->device_bytes;
    if ((shared ? plan->peak_host_bytes : plan->peak_device_bytes) > limits->device_bytes &&
        !smaller_host) {
        key = "memory.device";
        limit_bytes = limits->device_bytes;
    } else if (plan->peak_host_bytes > limits->host_bytes) {
        key = "memory.host";
        limit_bytes = limits->host_bytes;
    }
    cd_pool pool = {0};
    bool whole_process = limit_bytes != limits->buffer_bytes;
    int ranks = whole_process ? sufficient_ranks(request, plan, limit_bytes) : 0;
    cd_request spilling = *request;
    spilling.limits.scratch = true;
    spilling.limits.scratch_is_memory = false;
    bool disk = (!limits->scratch || limits->scratch_is_memory) && would_fit(&spilling);
    int64_t least_mib = cd_ceil_divide(plan->minimum_bytes, CD_MIB);
    const char *cure = cd_pool_printf(&pool, "%s=%" PRId64 "MiB", key, least_mib);
    // On the CPU both keys limit the one memory.
    if (shared && whole_process &&
        plan->minimum_bytes > cd_max(limits->host_bytes, limits->device_bytes))
        cure = cd_pool_printf(&pool, "%s memory.%s=%" PRId64 "MiB", cure,
                              smaller_host ? "device" : "host", least_mib);
    cd_error_set("layer %s does not fit in %s (%s) on %d rank%s. It runs with %s%s%s",
                 cd_graph_layer_at(request->work[0].graph, plan->layer)->name,
                 cd_bytes_text(limit_bytes).text, key, request->machine.ranks,
                 request->machine.ranks == 1 ? "" : "s", cure,
                 ranks ? cd_pool_printf(&pool, ", or on %d ranks", ranks) : "",
                 disk ? ", or with a memory.scratch folder on a disk" : "");
    cd_pool_free(&pool);
    return CD_NO_FIT;
}
