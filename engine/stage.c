#include "engine/stage.h"

#include <malloc.h>

#include "base/random.h"
#include "base/units.h"
#include "engine/io/file.h"

// Rank 0 remembers recipes, since sets of several sizes come back to each size again and again.
#define KNOWN_RECIPES_BYTES (CD_MIB / 2)

// Two batches at this rate take a fiftieth of a step to read: not worth the memory to hide.
#define NEGLIGIBLE_BYTES_PER_SECOND 40e6

cd_status cd_stage_add(cd_stage *stage, const cd_network *network, const cd_step_options *options,
                       int64_t samples) {
    int work = stage->request.work_count;
    CD_TRY(cd_step_build(&stage->pool, network, options, &stage->steps[work]));
    memcpy(stage->input[work], options->input, sizeof options->input);
    stage->request.work[work] = (cd_work){.graph = stage->steps[work].graph, .samples = samples};
    stage->request.work_count++;
    int64_t kind[] = {network->layer_count, network->output, options->purpose, options->argmax,
                      samples};
    stage->key = cd_hash_bytes(stage->key, kind, sizeof kind);
    stage->key = cd_hash_bytes(stage->key, options->input, sizeof options->input);
    return CD_OK;
}

cd_status cd_stage_check_states(const cd_stage *stage, const cd_graph *graph, const char *key) {
    const cd_graph *first = stage->steps[0].graph;
    int count = cd_graph_state_count(first);
    for (int i = 0, at = 0; i < cd_graph_state_count(graph); i++) {
        const cd_state *state = cd_graph_state_at(graph, i);
        // Both graphs have their states in nearly the same order.
        for (int tried = 0; tried < count; tried++, at = (at + 1) % count) {
            const cd_state *twin = cd_graph_state_at(first, at);
            if (strcmp(twin->name, state->name) != 0)
                continue;
            if (state->role != CD_STATE_CONSTANT &&
                memcmp(twin->shape.extent, state->shape.extent, sizeof state->shape.extent) != 0)
                return CD_FAIL(CD_BAD_INPUT,
                               "the samples of %s have another size than those that are trained "
                               "on, and %s cannot take both",
                               key, cd_graph_layer_at(graph, state->layer)->name);
            break;
        }
    }
    return CD_OK;
}

static cd_status place_pins(const cd_setup *setup, cd_stage *stage) {
    const cd_network *network = &setup->network;
    cd_split *pins = CD_NEW(&stage->pool, cd_split, network->layer_count);
    for (const cd_pin *pin = setup->job->pins; pin < setup->job->pins + setup->job->pin_count;
         pin++) {
        if (!pin->layer) {
            stage->request.everywhere = pin->split;
            continue;
        }
        int matches = 0;
        for (int i = 0; i < network->layer_count; i++) {
            if (cd_layer_matches(&network->layers[i], pin->layer)) {
                pins[i] = pin->split;
                matches++;
            }
        }
        if (matches == 0)
            return CD_FAIL(CD_BAD_INPUT,
                           "%s: partition names \"%s\", and the network has no such layer",
                           pin->where, pin->layer);
        stage->request.pins = pins;
        stage->request.pin_count = network->layer_count;
    }
    return CD_OK;
}

cd_status cd_stage_request(const cd_setup *setup, int64_t extra_bytes, cd_stage *stage) {
    stage->site = setup->site;
    stage->request.machine = setup->site.machine;
    stage->request.machine.process_bytes += setup->held_bytes + extra_bytes;
    stage->request.limits = setup->site.limits;
    stage->request.grain_bytes = setup->site.grain_bytes;
    return place_pins(setup, stage);
}

static uint64_t key_of(const cd_stage *stage) {
    const cd_request *request = &stage->request;
    int64_t terms[] = {request->limits.host_bytes,   request->limits.device_bytes,
                       request->limits.buffer_bytes, request->machine.process_bytes,
                       request->pin_count,           request->grain_bytes};
    uint64_t key = cd_hash_bytes(stage->key, terms, sizeof terms);
    return cd_hash_bytes(key, &request->everywhere, sizeof request->everywhere);
}

static cd_status find_recipe(cd_setup *setup, const cd_stage *stage, cd_recipe *recipe) {
    uint64_t key = key_of(stage);
    for (int i = 0; i < setup->recipe_count; i++) {
        if (setup->recipes[i].key == key && setup->recipes[i].recipe.bytes == recipe->bytes) {
            memcpy(recipe->data, setup->recipes[i].recipe.data, (size_t)recipe->bytes);
            return CD_OK;
        }
    }
    CD_TRY(cd_plan_search(&stage->request, recipe));
    if ((setup->recipe_count + 1) * recipe->bytes <= KNOWN_RECIPES_BYTES) {
        cd_known_recipe *known = CD_PUSH(&setup->pool, setup->recipes, setup->recipe_count);
        *known = (cd_known_recipe){key, cd_recipe_create(&setup->pool, &stage->request)};
        memcpy(known->recipe.data, recipe->data, (size_t)recipe->bytes);
    }
    return CD_OK;
}

static cd_status plan_once(cd_setup *setup, cd_stage *stage) {
    cd_recipe recipe = cd_recipe_create(&stage->pool, &stage->request);
    CD_TRY(cd_setup_agree(setup,
                          setup->world->rank == 0 ? find_recipe(setup, stage, &recipe) : CD_OK));
    CD_TRY(cd_world_broadcast(setup->world, recipe.data, recipe.bytes));
    stage->plan = cd_plan_build(&stage->pool, &stage->request, &recipe);
    return CD_OK;
}

cd_status cd_stage_plan(cd_setup *setup, bool modest, cd_stage *stage) {
    cd_limits limits = stage->request.limits;
    if (modest) {
        cd_limits *promised = &stage->request.limits;
        promised->host_bytes = cd_min(limits.host_bytes, setup->outlook.host_bytes);
        if (!stage->request.machine.host_memory)
            promised->device_bytes = cd_min(limits.device_bytes, setup->outlook.device_bytes);
        CD_TRY(plan_once(setup, stage));
        if (stage->plan->fits)
            return CD_OK;
    }
    stage->request.limits = limits;
    return plan_once(setup, stage);
}

void cd_stage_allow_reading_ahead(cd_stage *stage, int64_t samples) {
    cd_box input = cd_box_whole(stage->input[0]),
           target = cd_box_whole(stage->steps[0].target.extent);
    double wanted = 2.0 * sizeof(float) * (double)samples *
                    (double)(cd_box_volume(&input) + cd_box_volume(&target)) /
                    stage->request.machine.ranks;
    cd_plan *plan = stage->plan;
    int64_t spare = stage->request.limits.host_bytes - plan->peak_host_bytes;
    if (!plan->fits || wanted <= 2 * CD_MIB ||
        wanted < plan->step_seconds * NEGLIGIBLE_BYTES_PER_SECOND ||
        wanted > (double)cd_min(spare / 2, 256 * CD_MIB))
        return;
    stage->ahead_bytes = (int64_t)wanted;
    plan->peak_host_bytes += stage->ahead_bytes;
    if (plan->machine.host_memory) {
        plan->peak_device_bytes += stage->ahead_bytes;
        plan->allowance_bytes += stage->ahead_bytes;
    }
}

void cd_stage_promise(cd_setup *setup, const cd_stage *stage, int64_t scratch_bytes) {
    const cd_plan *plan = stage->plan;
    cd_outlook *outlook = &setup->outlook;
    outlook->host_bytes = cd_max(outlook->host_bytes, plan->peak_host_bytes);
    outlook->device_bytes = cd_max(outlook->device_bytes, plan->peak_device_bytes);
    outlook->buffer_bytes = cd_max(outlook->buffer_bytes, plan->largest_buffer_bytes);
    outlook->scratch_bytes = cd_max(
        outlook->scratch_bytes, plan->scratch_bytes + setup->held_scratch_bytes + scratch_bytes);
    if (plan->fits || (outlook->refusal && plan->minimum_bytes <= outlook->minimum_bytes))
        return;
    cd_request stated = stage->request;
    stated.limits.host_bytes = setup->site.own_host_bytes;
    stated.limits.device_bytes = setup->site.own_device_bytes;
    cd_plan_refuse(&stated, plan);
    outlook->refusal = cd_pool_printf(&setup->pool, "%s", cd_error_message());
    const cd_graph *graph = stage->steps[0].graph;
    int layer = (int)cd_min(plan->layer, cd_graph_layer_count(graph) - 1);
    outlook->layer = cd_pool_printf(&setup->pool, "%s", cd_graph_layer_at(graph, layer)->name);
    outlook->minimum_bytes = plan->minimum_bytes;
}

static cd_status check_fit(const cd_setup *setup) {
    const cd_outlook *outlook = &setup->outlook;
    if (!outlook->refusal)
        return CD_OK;
    json_object_update_new(setup->summary,
                           json_pack("{sb ss* sI}", "fits", false, "layer", outlook->layer,
                                     "minimum_bytes", (json_int_t)outlook->minimum_bytes));
    return CD_FAIL(CD_NO_FIT, "%s", outlook->refusal);
}

static json_t *layers_of(const cd_stage *stage) {
    const cd_graph *graph = stage->steps[0].graph;
    json_t *layers = json_array();
    for (int i = 0; i < cd_graph_layer_count(graph); i++) {
        const cd_graph_layer *layer = cd_graph_layer_at(graph, i);
        const cd_layer_plan *row = &stage->plan->layers[i];
        json_t *split = json_object();
        for (int cut = 0; cut < CD_CUTS; cut++)
            json_object_set_new(split, cd_cut_names[cut], json_integer(row->split.factor[cut]));
        json_array_append_new(
            layers,
            json_pack("{ss ss so sI sI sI sI sI so}", "name", layer->name, "type", layer->type,
                      "split", split, "tiles", (json_int_t)row->tiles, "state_bytes",
                      (json_int_t)row->state_bytes, "live_bytes", (json_int_t)row->live_bytes,
                      "exchange_bytes", (json_int_t)row->exchange_bytes, "spill_bytes",
                      (json_int_t)row->spill_bytes, "seconds", cd_figure_to_json(row->seconds)));
    }
    return layers;
}

static json_t *forecast_of(const cd_outlook *outlook, const cd_stage *stage) {
    const cd_plan *plan = stage->plan;
    return json_pack(
        "{sb sI sI sI sI sI sI so so}", "fits", true, "peak_host_bytes",
        (json_int_t)outlook->host_bytes, "peak_device_bytes", (json_int_t)outlook->device_bytes,
        "largest_buffer_bytes", (json_int_t)outlook->buffer_bytes, "scratch_bytes",
        (json_int_t)outlook->scratch_bytes, "spill_bytes", (json_int_t)plan->spill_bytes,
        "micro_batch", (json_int_t)plan->group_samples, "step_seconds",
        cd_figure_to_json(plan->step_seconds), "layers", layers_of(stage));
}

cd_status cd_stage_announce(const cd_setup *setup, const cd_stage *stage) {
    const cd_reporter *reporter = &setup->command->reporter;
    const cd_outlook *outlook = &setup->outlook;
    cd_setup_say(setup, "%s", setup->site.description);
    if (setup->world->rank == 0 && reporter->planned && (setup->foreseen || !outlook->refusal))
        reporter->planned(reporter->context, &stage->request, stage->plan);
    if (outlook->host_bytes > stage->plan->peak_host_bytes && !outlook->refusal)
        cd_setup_say(setup, "validation has a plan of its own, with a peak of %s a rank",
                     cd_bytes_text(outlook->host_bytes).text);
    json_object_update_new(setup->summary,
                           setup->foreseen
                               ? forecast_of(outlook, stage)
                               : json_pack("{sI sI}", "planned_host_bytes",
                                           (json_int_t)outlook->host_bytes, "planned_device_bytes",
                                           (json_int_t)outlook->device_bytes));
    json_object_set_new(setup->summary, "host_limit_bytes",
                        json_integer(setup->site.limits.host_bytes));
    return check_fit(setup);
}

static cd_status check_disk(const cd_setup *setup) {
    int64_t needed = setup->outlook.scratch_bytes * setup->world->node_ranks;
    const char *folder = setup->site.scratch;
    if (needed == 0 || !folder || needed <= cd_folder_free_bytes(folder))
        return CD_OK;
    return CD_FAIL(CD_NO_FIT,
                   "the plan needs %s of scratch space in %s, which has %s free: give "
                   "memory.scratch another folder, or raise the memory limit",
                   cd_bytes_text(needed).text, folder,
                   cd_bytes_text(cd_folder_free_bytes(folder)).text);
}

cd_status cd_stage_open(const cd_setup *setup, const cd_weights *weights, cd_stage *stage) {
    CD_TRY(check_fit(setup));
    CD_TRY(cd_setup_agree(setup, check_disk(setup)));
    malloc_trim(0); // what the search, or an earlier session, has freed
    cd_session_options *options = &stage->options;
    *options = (cd_session_options){.world = setup->world,
                                    .plan = stage->plan,
                                    .scratch_folder = setup->site.scratch,
                                    .profile = setup->command->profile};
    CD_TRY(
        cd_setup_agree(setup, cd_site_open_device(&stage->site, setup->world,
                                                  stage->plan->bound_kernels, &options->device)));
    CD_TRY(cd_setup_agree(setup,
                          cd_transport_open(setup->world, options->device, &options->transport)));
    CD_TRY(cd_session_open(options, &stage->session));
    return cd_weights_load(weights, stage->steps[0].graph, stage->session);
}

void cd_stage_shut(cd_stage *stage) {
    if (stage->session)
        cd_session_close(stage->session);
    if (stage->options.transport)
        stage->options.transport->close(stage->options.transport);
    if (stage->options.device)
        stage->options.device->close(stage->options.device);
    stage->session = NULL;
    stage->options = (cd_session_options){0};
}

void cd_stage_free(cd_stage *stage) {
    cd_stage_shut(stage);
    cd_pool_free(&stage->pool);
    *stage = (cd_stage){0};
}

// Three sums and three maxima over the ranks, for each layer.
static cd_status gather_profile(cd_pool *pool, const cd_setup *setup, const cd_stage *stage,
                                int64_t runs, cd_layer_times *rows) {
    int count = cd_graph_layer_count(stage->steps[0].graph);
    double(*sums)[3] = cd_pool_allocate(pool, (size_t)count, sizeof *sums);
    int64_t(*most)[3] = cd_pool_allocate(pool, (size_t)count, sizeof *most);
    for (int i = 0; i < count; i++) {
        const cd_layer_profile *own = cd_session_profile(stage->session, i);
        sums[i][0] = own->compute_seconds;
        sums[i][1] = own->transfer_seconds;
        sums[i][2] = own->flops;
        most[i][0] = (int64_t)(1e9 * own->compute_seconds);
        most[i][1] = own->exchange_bytes;
        most[i][2] = own->spill_bytes;
    }
    CD_TRY(cd_world_sum(setup->world, *sums, 3 * count));
    CD_TRY(cd_world_max(setup->world, *most, 3 * count));
    double shares = (double)runs * setup->world->ranks;
    for (int i = 0; i < count; i++)
        rows[i] = (cd_layer_times){.compute_seconds = sums[i][0] / shares,
                                   .transfer_seconds = sums[i][1] / shares,
                                   .flops = sums[i][2] / (double)runs,
                                   .slowest_seconds = 1e-9 * (double)most[i][0] / (double)runs,
                                   .exchange_bytes = most[i][1] / runs,
                                   .spill_bytes = most[i][2] / runs};
    return CD_OK;
}

// A card's memory is shared evenly by the ranks on it.
static cd_status measure_device(const cd_setup *setup, const cd_session_options *open) {
    json_object_set_new(setup->summary, "transport", json_string(open->transport->name));
    if (!open->device->measure)
        return CD_OK;
    int64_t used_bytes = 0;
    CD_TRY(cd_setup_agree(setup, open->device->measure(open->device, &used_bytes, &(int64_t){0})));
    used_bytes /= open->transport->card_ranks;
    CD_TRY(cd_world_max(setup->world, &used_bytes, 1));
    json_object_set_new(setup->summary, "peak_device_bytes", json_integer(used_bytes));
    return CD_OK;
}

cd_status cd_stage_account(const cd_setup *setup, const cd_stage *stage, int64_t runs) {
    CD_TRY(measure_device(setup, &stage->options));
    const cd_reporter *reporter = &setup->command->reporter;
    if (!setup->command->profile || runs == 0)
        return CD_OK;
    cd_pool pool = {0};
    cd_layer_times *rows =
        CD_NEW(&pool, cd_layer_times, cd_graph_layer_count(stage->steps[0].graph));
    cd_status status = gather_profile(&pool, setup, stage, runs, rows);
    if (status == CD_OK && setup->world->rank == 0 && reporter->profiled)
        reporter->profiled(reporter->context, &stage->request, stage->plan, rows);
    cd_pool_free(&pool);
    return status;
}
