// The loops over a map's blocks, and its reductions.
#include "kernels/cpu/map.h"

#include "kernels/arithmetic/map.h"
#include "kernels/reference/reference.h"

typedef struct {
    const cd_cpu *cpu;
    const cd_map_plan *plan;
    int64_t blocks;
} job;

static void seek(cd_map_cursor *at, int64_t block) {
    for (int i = CD_AXES - 1; i >= 0; i--) {
        int axis = at->plan->order[i];
        at->index[axis] = block ? block % at->plan->blocks[axis] * at->plan->block[axis] : 0;
        block = block ? block / at->plan->blocks[axis] : 0;
    }
}

// Returns a bit for each axis that moved.
static unsigned advance(cd_map_cursor *at) {
    unsigned moved = 0;
    for (int i = CD_AXES - 1; i >= 0; i--) {
        int axis = at->plan->order[i];
        if (at->plan->blocks[axis] == 1)
            continue;
        at->index[axis] += at->plan->block[axis] * (moved ? 1 : at->run);
        moved |= 1U << axis;
        if (at->index[axis] < at->plan->extent[axis])
            break;
        at->index[axis] = 0;
    }
    return moved;
}

// ---- The strip machine in double, for small tensors.

static void step_wide(const cd_strip_step *step, double *held, double *first, const double *second,
                      int64_t count) {
    int code = step->code;
    if (code == CD_STRIP_LOAD)
        memcpy(held, first, (size_t)count * sizeof *held);
    else if (code == CD_STRIP_STORE)
        memcpy(first, held, (size_t)count * sizeof *held);
    else if (code >= CD_STRIP_SUM)
        for (int64_t i = 0; i < count; i++)
            first[i] = cd_reduction_take(CD_REDUCE_SUM + code - CD_STRIP_SUM, first[i], held[i]);
    else if (code >= CD_STRIP_SWAPPED)
        for (int64_t i = 0; i < count; i++)
            held[i] = cd_op_double(code - CD_STRIP_SWAPPED, first[i], held[i], 0);
    else if (code < CD_OP_ADD)
        for (int64_t i = 0; i < count; i++)
            held[i] = cd_op_double(code, held[i], 0, 0);
    else
        for (int64_t i = 0; i < count; i++)
            held[i] = cd_op_double(code, held[i], first[i], code == CD_OP_SELECT ? second[i] : 0);
}

static void compute_wide(const cd_strips *strips, int64_t strip) {
    double held[CD_STRIP_VECTORS * CD_MOST_LANES] = {0};
    for (int64_t done = 0, count = 0; done < strips->count; done += count) {
        int64_t at[] = {0, done % strips->block, done};
        count = cd_min(strip, cd_min(strips->count - done, strips->block - at[CD_PACE_BLOCK]));
        for (const cd_strip_step *step = strips->step; step < strips->step + strips->steps;
             step++) {
            const cd_strip_value *first = &strips->value[step->first];
            const cd_strip_value *second = &strips->value[step->second];
            step_wide(step, held, (double *)first->data + at[first->pace],
                      (double *)second->data + at[second->pace], count);
        }
    }
}

static void compute(const cd_map_cursor *at, const cd_strip_program *program, unsigned axes) {
    const cd_routines *routines = at->plan->routines;
    cd_strips strips = {program->step, program->length, at->value, cd_map_count(at, axes),
                        cd_map_count(at, 0)};
    if (at->plan->map->wide)
        compute_wide(&strips, CD_STRIP_VECTORS * routines->lanes);
    else if (program->length > 0)
        routines->compute(&strips);
}

static void run_block(cd_map_cursor *at, unsigned moved) {
    const cd_map_plan *plan = at->plan;
    unsigned outer = ~(1U << plan->inner);
    for (int k = 0; k < plan->leaves; k++)
        if (moved == ~0U || plan->value[plan->leaf[k]].axes & moved)
            cd_map_fetch(at, plan->leaf[k]);
    if (moved & outer)
        compute(at, &plan->outer_program, outer);
    compute(at, &plan->inner_program, ~0U);
}

static void map_block(cd_map_cursor *at, unsigned moved) {
    const cd_map *map = at->plan->map;
    cd_map_part part[CD_MAP_OUTPUTS];
    for (int k = 0, operand = map->inputs; k < map->outputs; k++, operand++) {
        const cd_view *view = &at->plan->call->operand[operand];
        part[k] = cd_map_part_of(at, operand, ~0U);
        if (at->plan->value[CD_VALUE_OPERAND + operand].in_place)
            at->value[CD_VALUE_OPERAND + operand].data =
                (char *)view->data + part[k].origin * cd_type_bytes(view->type);
    }
    run_block(at, moved);
    for (int k = 0, operand = map->inputs; k < map->outputs; k++, operand++)
        if (!at->plan->value[CD_VALUE_OPERAND + operand].in_place)
            cd_map_store(at, operand, &part[k],
                         (cd_supply){at->value[CD_VALUE_OPERAND + operand].data, cd_map_type(map)},
                         part[k].columns);
}

// ---- Reductions keep a total for each point of a block, and fold those at the end of a group.

static void start_totals(cd_map_cursor *at, cd_map_totals *all) {
    const cd_map *map = at->plan->map;
    int64_t count = cd_map_count(at, 0);
    for (int k = 0; k < map->outputs; k++) {
        double start = cd_reduction_start(map->reduction[k]);
        for (int64_t i = 0; i < count; i++)
            all->totals[k][i] = start;
        at->value[CD_VALUE_OPERAND + map->inputs + k].data = all->totals[k];
    }
}

static void store_totals(const cd_map_cursor *at, cd_map_totals *all) {
    const cd_map_plan *plan = at->plan;
    for (int k = 0; k < plan->map->outputs; k++) {
        cd_map_part part = cd_map_part_of(at, plan->map->inputs + k, plan->kept);
        cd_reduction reduction = plan->map->reduction[k];
        double *totals = all->totals[k];
        int64_t width = part.columns;
        for (; !(plan->kept >> CD_MAP_ROWS & 1) && part.rows > 1; part.rows -= part.rows / 2)
            plan->routines->join(totals, totals + (part.rows - part.rows / 2) * width,
                                 part.rows / 2 * width, reduction);
        if (!(plan->kept >> CD_MAP_COLUMNS & 1)) {
            plan->routines->join_across(totals, part.rows, width, reduction);
            part.columns = width = 1;
        }
        cd_map_store(at, plan->map->inputs + k, &part, (cd_supply){totals, CD_F64}, width);
    }
}

static cd_map_ledger *ledger_of(const job *work, int worker) {
    return (cd_map_ledger *)cd_cpu_scratch(work->cpu, worker);
}

static void place_values(cd_map_cursor *at, char *buffers, int first, int count) {
    for (int i = first; i < first + count; i++)
        at->value[i] =
            (cd_strip_value){buffers + at->plan->value[i].offset_bytes, at->plan->value[i].pace};
}

static void run_blocks(const void *given, int worker, int workers) {
    const job *work = given;
    const cd_map_plan *plan = work->plan;
    cd_map_ledger *ledger = ledger_of(work, worker);
    cd_map_cursor at;
    at.plan = plan;
    place_values(&at, (char *)(ledger + 1), 0, plan->map->length);
    place_values(&at, (char *)(ledger + 1), CD_VALUE_OPERAND,
                 plan->map->inputs + plan->map->outputs);
    cd_span mine = cd_share(work->blocks, worker, workers);
    seek(&at, mine.begin);
    int64_t done = mine.begin % plan->group_blocks, across = plan->blocks[plan->inner];
    cd_map_totals *totals = done ? &ledger->carried : &ledger->own;
    unsigned moved = ~0U;
    for (int64_t block = mine.begin; block < mine.end; block += at.run, moved = advance(&at)) {
        at.run = plan->streams ? cd_min(mine.end - block, across - block % across) : 1;
        if (!plan->reduces) {
            map_block(&at, moved);
            continue;
        }
        if (done == 0 || block == mine.begin)
            start_totals(&at, totals);
        run_block(&at, moved);
        done += at.run;
        if (done < plan->group_blocks)
            continue;
        if (totals == &ledger->own)
            store_totals(&at, totals);
        totals = &ledger->own;
        done = 0;
    }
}

// Finishes, in order, the groups that several workers shared.
static void join_workers(const job *work, int workers) {
    const cd_map_plan *plan = work->plan;
    cd_map_cursor at = {.plan = plan, .run = 1};
    cd_map_totals *open = &ledger_of(work, 0)->own;
    for (int worker = 1; worker < workers; worker++) {
        cd_span mine = cd_share(work->blocks, worker, workers);
        int64_t group_end = cd_round_up(mine.begin, plan->group_blocks);
        cd_map_ledger *ledger = ledger_of(work, worker);
        if (group_end > mine.begin) {
            seek(&at, mine.begin);
            for (int k = 0; k < plan->map->outputs; k++)
                plan->routines->join(open->totals[k], ledger->carried.totals[k],
                                     cd_map_count(&at, 0), plan->map->reduction[k]);
            if (group_end <= mine.end)
                store_totals(&at, open);
        }
        if (group_end < mine.end)
            open = &ledger->own;
    }
}

void cd_cpu_map(const cd_cpu *cpu, const cd_call *call) {
    cd_map_plan plan;
    if (!cd_map_plan_make(cpu, call, &plan)) {
        cd_reference_map(call);
        return;
    }
    job work = {cpu, &plan, 1};
    for (int axis = 0; axis < CD_AXES; axis++)
        work.blocks *= plan.blocks[axis];
    double each = (plan.map->wide ? 2 : 1 / (double)cpu->routines->lanes) *
                  (plan.inner_program.length + plan.map->inputs);
    int workers =
        (int)cd_min(cd_cpu_workers(cpu, each * (double)cd_box_volume(&call->domain)), work.blocks);
    cd_cpu_parallel(cpu, workers, run_blocks, &work);
    if (plan.reduces && workers > 1)
        join_workers(&work, workers);
}
