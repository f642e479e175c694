#include "launch/plan_view.h"

#include <inttypes.h>

#include "base/units.h"

int64_t cd_plan_limit_bytes(const cd_request *request) {
    const cd_limits *limits = &request->limits;
    return request->machine.host_memory ? cd_min(limits->host_bytes, limits->device_bytes)
                                        : limits->device_bytes;
}

int64_t cd_plan_peak_bytes(const cd_plan *plan) {
    return plan->machine.host_memory ? plan->peak_host_bytes : plan->peak_device_bytes;
}

const cd_plan *cd_plan_vary(cd_pool *pool, const cd_request *request, int ranks,
                            int64_t limit_bytes) {
    cd_request *other = CD_NEW(pool, cd_request, 1);
    *other = *request;
    other->machine.ranks = ranks;
    if (ranks < other->machine.ranks_per_node ||
        request->machine.ranks == request->machine.ranks_per_node)
        other->machine.ranks_per_node = ranks;
    other->limits.device_bytes = limit_bytes;
    if (request->machine.host_memory || limit_bytes == CD_UNLIMITED)
        other->limits.host_bytes = limit_bytes;
    if (limit_bytes == CD_UNLIMITED)
        other->limits.buffer_bytes = CD_UNLIMITED;
    cd_recipe recipe = cd_recipe_create(pool, other);
    return cd_plan_search(other, &recipe) == CD_OK ? cd_plan_build(pool, other, &recipe) : NULL;
}

// The first spatial axis that any layer has.
static int first_axis(const cd_graph *graph) {
    int first = CD_W;
    for (int i = 0; i < cd_graph_layer_count(graph); i++)
        for (int axis = CD_D; axis < first; axis++)
            if (cd_graph_layer_at(graph, i)->shape.extent[axis] > 1)
                first = axis;
    return first;
}

static const char *shape_text(cd_pool *pool, const cd_shape *shape, int first) {
    if (shape->form != CD_FORM_BATCHED)
        return "";
    const char *text = cd_pool_printf(pool, "%" PRId64, shape->extent[CD_C]);
    bool flat = cd_shape_volume(shape) == shape->extent[CD_C];
    for (int axis = first; !flat && axis <= CD_W; axis++)
        text = cd_pool_printf(pool, "%sx%" PRId64, text, shape->extent[axis]);
    return text;
}

static const char *split_text(cd_pool *pool, const cd_split *split) {
    const char *text = "";
    for (int cut = 0; cut < CD_CUTS; cut++)
        if (split->factor[cut] > 1)
            text = cd_pool_printf(pool, "%s%s%s %d", text, *text ? ", " : "", cd_cut_names[cut],
                                  split->factor[cut]);
    return *text ? text : "whole";
}

static cd_table start_table(cd_pool *pool, const char *const *headings, int text_columns) {
    cd_table table = {.text_columns = text_columns};
    for (; headings[table.columns]; table.columns++)
        cd_table_add(pool, &table, "%s", headings[table.columns]);
    return table;
}

static void add_bytes(cd_pool *pool, cd_table *table, int64_t bytes) {
    cd_table_add(pool, table, "%s", bytes > 0 ? cd_bytes_text(bytes).text : "");
}

static void add_seconds(cd_pool *pool, cd_table *table, double seconds) {
    cd_table_add(pool, table, "%s", seconds >= 1e-6 ? cd_seconds_text(seconds).text : "");
}

cd_table cd_plan_table(cd_pool *pool, const cd_request *request, const cd_plan *plan) {
    static const char *const headings[] = {"layer",  "shape",   "split",   "tiles", "weights",
                                           "memory", "traffic", "spilled", "time",  NULL};
    cd_table table = start_table(pool, headings, 3);
    const cd_graph *graph = request->work[0].graph;
    int first = first_axis(graph);
    for (int i = 0; i < cd_graph_layer_count(graph); i++) {
        const cd_graph_layer *layer = cd_graph_layer_at(graph, i);
        const cd_layer_plan *row = &plan->layers[i];
        cd_table_add(pool, &table, "%s", layer->name);
        cd_table_add(pool, &table, "%s", shape_text(pool, &layer->shape, first));
        cd_table_add(pool, &table, "%s", split_text(pool, &row->split));
        cd_table_add(pool, &table, "%.0" PRId64, row->tiles > 1 ? row->tiles : 0);
        add_bytes(pool, &table, row->state_bytes);
        add_bytes(pool, &table, row->live_bytes);
        add_bytes(pool, &table, row->exchange_bytes);
        add_bytes(pool, &table, row->spill_bytes);
        add_seconds(pool, &table, row->seconds);
    }
    return table;
}

static void add_profile_row(cd_pool *pool, cd_table *table, const char *name,
                            const cd_layer_times *row, double planned_seconds) {
    bool ran = row->compute_seconds > 0;
    double imbalance = ran ? 100 * (row->slowest_seconds / row->compute_seconds - 1) : 0;
    double rate = ran ? row->flops / row->compute_seconds / 1e9 : 0;
    cd_table_add(pool, table, "%s", name);
    add_seconds(pool, table, row->compute_seconds);
    cd_table_add(pool, table, "%s",
                 imbalance >= 1 ? cd_pool_printf(pool, "+%.0f%%", imbalance) : "");
    cd_table_add(pool, table, "%s", rate >= 1 ? cd_pool_printf(pool, "%.0f", rate) : "");
    add_seconds(pool, table, row->transfer_seconds);
    add_bytes(pool, table, row->exchange_bytes);
    add_bytes(pool, table, row->spill_bytes);
    add_seconds(pool, table, planned_seconds);
}

cd_table cd_profile_table(cd_pool *pool, const cd_request *request, const cd_plan *plan,
                          const cd_layer_times *layers) {
    static const char *const headings[] = {"layer",   "compute", "slowest rank",
                                           "GFLOP/s", "moving",  "traffic",
                                           "spilled", "planned", NULL};
    cd_table table = start_table(pool, headings, 1);
    const cd_graph *graph = request->work[0].graph;
    cd_layer_times total = {0};
    for (int i = 0; i < cd_graph_layer_count(graph); i++) {
        const cd_layer_times *row = &layers[i];
        add_profile_row(pool, &table, cd_graph_layer_at(graph, i)->name, row,
                        plan->layers[i].seconds);
        total.compute_seconds += row->compute_seconds;
        total.slowest_seconds += row->slowest_seconds;
        total.transfer_seconds += row->transfer_seconds;
        total.flops += row->flops;
        total.exchange_bytes += row->exchange_bytes;
        total.spill_bytes += row->spill_bytes;
    }
    add_profile_row(pool, &table, "all", &total, plan->step_seconds);
    return table;
}

static const char *use_text(cd_pool *pool, int64_t peak_bytes, int64_t limit_bytes) {
    if (limit_bytes == CD_UNLIMITED)
        return cd_pool_printf(pool, "%s", cd_bytes_text(peak_bytes).text);
    return cd_pool_printf(pool, "%s of %s", cd_bytes_text(peak_bytes).text,
                          cd_bytes_text(limit_bytes).text);
}

static const char *headline(cd_pool *pool, const cd_request *request, const cd_plan *plan) {
    const char *memory = use_text(pool, cd_plan_peak_bytes(plan), cd_plan_limit_bytes(request));
    if (!plan->machine.host_memory)
        memory = cd_pool_printf(pool, "%s on the GPU and %s on the host", memory,
                                use_text(pool, plan->peak_host_bytes, request->limits.host_bytes));
    int ranks = plan->machine.ranks;
    int64_t samples = request->work[0].samples;
    return cd_pool_printf(pool, "%s %s takes %s%s, and about %s for %s.",
                          plan->fits ? "The plan for" : "Even the smallest plan for",
                          cd_count_text(ranks, "rank").text, memory, ranks > 1 ? " a rank" : "",
                          cd_seconds_text(plan->step_seconds).text,
                          cd_count_text(samples, "sample").text);
}

// The sentences below are NULL where the plan does no such thing.

static const char *split_sentence(cd_pool *pool, const cd_plan *plan, int layer_count) {
    const char *text = NULL;
    for (int cut = 0; cut < CD_CUTS; cut++) {
        int count = 0;
        for (int i = 0; i < layer_count; i++)
            count += plan->layers[i].split.factor[cut] > 1;
        if (count > 0)
            text = cd_pool_printf(pool, "%s %s by %s",
                                  text ? cd_pool_printf(pool, "%s,", text) : "Ranks share",
                                  cd_count_text(count, "layer").text, cd_cut_names[cut]);
    }
    return text ? cd_pool_printf(pool, "%s.", text) : NULL;
}

static const char *group_sentence(cd_pool *pool, const cd_request *request, const cd_plan *plan) {
    if (plan->group_samples >= request->work[0].samples)
        return NULL;
    return cd_pool_printf(pool, "Samples go through %" PRId64 " at a time.", plan->group_samples);
}

static const char *tile_sentence(cd_pool *pool, const cd_graph *graph, const cd_plan *plan) {
    int count = 0, most = 0;
    for (int i = 0; i < cd_graph_layer_count(graph); i++) {
        count += plan->layers[i].tiles > 1;
        most = plan->layers[i].tiles > plan->layers[most].tiles ? i : most;
    }
    if (count == 0)
        return NULL;
    return cd_pool_printf(
        pool, "%d layer%s in tiles, up to %" PRId64 " in %s; the largest buffer is %s.", count,
        count == 1 ? " runs" : "s run", plan->layers[most].tiles,
        cd_graph_layer_at(graph, most)->name, cd_bytes_text(plan->largest_buffer_bytes).text);
}

static const char *spill_sentence(cd_pool *pool, const cd_plan *plan) {
    cd_quantity moved = cd_bytes_text(plan->spill_bytes);
    if (plan->scratch_bytes > 0)
        return cd_pool_printf(
            pool, "What does not fit waits on disk: %s a rank, with %s read and written.",
            cd_bytes_text(plan->scratch_bytes).text, moved.text);
    if (plan->spill_bytes > 0)
        return cd_pool_printf(pool, "What does not fit waits on the host, with %s copied.",
                              moved.text);
    return NULL;
}

static const char *allowance_sentence(cd_pool *pool, const cd_plan *plan) {
    return cd_pool_printf(pool, "Beside the layers' memory, %s is allowed for %s.",
                          cd_bytes_text(plan->allowance_bytes).text,
                          plan->machine.host_memory ? "code, libraries and reading"
                                                    : "the GPU's context and libraries");
}

static const char *cost_sentence(cd_pool *pool, const cd_plan *plan, const cd_plan *ample) {
    if (!ample || cd_plan_peak_bytes(ample) <= cd_plan_peak_bytes(plan) || ample->step_seconds <= 0)
        return NULL;
    return cd_pool_printf(
        pool, "That is %.2f times the time of the plan with no limit, which takes %s.",
        plan->step_seconds / ample->step_seconds, cd_bytes_text(cd_plan_peak_bytes(ample)).text);
}

const char **cd_plan_sentences(cd_pool *pool, const cd_request *request, const cd_plan *plan,
                               const cd_plan *ample) {
    const cd_graph *graph = request->work[0].graph;
    const char *all[] = {
        headline(pool, request, plan),
        cost_sentence(pool, plan, ample),
        split_sentence(pool, plan, cd_graph_layer_count(graph)),
        group_sentence(pool, request, plan),
        tile_sentence(pool, graph, plan),
        spill_sentence(pool, plan),
        ample ? allowance_sentence(pool, plan) : NULL,
    };
    const char **sentences = CD_NEW(pool, const char *, CD_COUNT(all) + 1);
    for (int i = 0, count = 0; i < CD_COUNT(all); i++)
        if (all[i])
            sentences[count++] = all[i];
    return sentences;
}
