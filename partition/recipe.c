#include "partition/recipe.h"

#include "partition/memory.h"
#include "partition/segment.h"

typedef struct {
    int64_t minimum_bytes;
    int64_t group[CD_WORKS];
} cd_recipe_head;

// Entry i speaks of layer i, of primitive i and of tensor i.
typedef struct {
    cd_split split;
    cd_split tiles; // all 0 unless a segment ends with this primitive
    uint8_t place, parking;
} cd_recipe_entry;

static int64_t entry_count(const cd_request *request, int work) {
    const cd_graph *graph = request->work[work].graph;
    return cd_max(cd_schedule_bound(graph), cd_graph_layer_count(graph));
}

static cd_recipe_entry *entries_of(const cd_request *request, const cd_recipe *recipe, int work) {
    cd_recipe_entry *entries = (cd_recipe_entry *)((cd_recipe_head *)recipe->data + 1);
    return work == 0 ? entries : entries + entry_count(request, 0);
}

cd_recipe cd_recipe_create(cd_pool *pool, const cd_request *request) {
    int64_t bytes = sizeof(cd_recipe_head);
    for (int work = 0; work < request->work_count; work++)
        bytes += entry_count(request, work) * (int64_t)sizeof(cd_recipe_entry);
    return (cd_recipe){.data = cd_pool_allocate(pool, (size_t)bytes, 1), .bytes = bytes};
}

int64_t *cd_recipe_minimum_bytes(const cd_recipe *recipe) {
    return &((cd_recipe_head *)recipe->data)->minimum_bytes;
}

void cd_recipe_write(cd_recipe *recipe, int work, const cd_program *program) {
    cd_recipe_entry *entries = entries_of(program->request, recipe, work);
    memset(entries, 0, (size_t)entry_count(program->request, work) * sizeof *entries);
    ((cd_recipe_head *)recipe->data)->group[work] = program->group;
    for (int layer = 0; layer < cd_graph_layer_count(program->graph); layer++)
        entries[layer].split = program->splits[layer];
    for (int s = 0; s < program->segment_count; s++)
        entries[program->segments[s].end - 1].tiles = program->segments[s].tiles;
    for (int t = 0; t < program->schedule->tensor_count; t++) {
        entries[t].place = (uint8_t)program->homes[t].place;
        entries[t].parking = (uint8_t)program->homes[t].parking;
    }
}

cd_program *cd_recipe_read(cd_pool *pool, const cd_request *request, const cd_recipe *recipe,
                           int work, const cd_program *leader) {
    const cd_recipe_entry *entries = entries_of(request, recipe, work);
    int64_t group = ((const cd_recipe_head *)recipe->data)->group[work];
    int layer_count = cd_graph_layer_count(request->work[work].graph);
    cd_split *splits = CD_NEW(pool, cd_split, layer_count);
    for (int layer = 0; layer < layer_count; layer++)
        splits[layer] = entries[layer].split;
    const cd_schedule *schedule =
        cd_program_schedule(pool, request, work, splits, group < request->work[work].samples);
    cd_program *program = cd_program_create(pool, request, work, schedule, leader);
    cd_program_divide(program, splits, group);
    for (int p = 0; p < schedule->primitive_count; p++)
        if (entries[p].tiles.factor[0])
            cd_segment_append(program, p + 1, &entries[p].tiles);
    cd_memory_find_lives(program);
    for (int t = 0; t < schedule->tensor_count; t++) {
        program->homes[t].place = (cd_place)entries[t].place;
        program->homes[t].parking = (cd_place)entries[t].parking;
    }
    cd_memory_lay_out(program);
    return program;
}
