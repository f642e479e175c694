#include "kernels/cpu/map.h"

#include "kernels/arithmetic/map.h"
#include "kernels/reference/reference.h"

enum { TOTALS = CD_MAP_OUTPUTS * CD_MAP_LONGEST_BLOCK };

// The start of a worker's scratch; the registers follow.
typedef struct {
    double totals[TOTALS];
    double carried[TOTALS]; // of a group that an earlier worker began
} ledger;

typedef struct {
    const cd_cpu *cpu;
    const cd_map_plan *plan;
    int64_t blocks;
} job;

// A place in the loops over blocks.
typedef struct {
    const cd_routines *routines;
    const cd_map_plan *plan;
    int64_t index[CD_AXES]; // of the block's first point
    char *slots;
    cd_block_value value[CD_MAP_LENGTH];
} cursor;

static void seek(cursor *at, int64_t block) {
    for (int i = CD_AXES - 1; i >= 0; i--) {
        int axis = at->plan->order[i];
        at->index[axis] = block ? block % at->plan->blocks[axis] * at->plan->block[axis] : 0;
        block = block ? block / at->plan->blocks[axis] : 0;
    }
}

// Returns a bit for each axis that moved.
static unsigned advance(cursor *at) {
    unsigned moved = 0;
    for (int i = CD_AXES - 1; i >= 0; i--) {
        int axis = at->plan->order[i];
        if (at->plan->blocks[axis] == 1)
            continue;
        moved |= 1U << axis;
        at->index[axis] += at->plan->block[axis];
        if (at->index[axis] < at->plan->extent[axis])
            break;
        at->index[axis] = 0;
    }
    return moved;
}

// The part of a walk in the block. On axes outside `axes` the block is taken at its full size, so
// that the value serves later blocks too.
typedef struct {
    int64_t origin, rows, columns, row_step, column_step;
} span;

static int64_t extent_on(const cursor *at, int axis, unsigned axes) {
    int64_t full = at->plan->block[axis];
    return axes >> axis & 1 ? cd_min(full, at->plan->extent[axis] - at->index[axis]) : full;
}

static int64_t count_on(const cursor *at, unsigned axes) {
    return extent_on(at, CD_MAP_ROWS, axes) * extent_on(at, CD_MAP_COLUMNS, axes);
}

static inline span span_of(const cursor *at, int index, unsigned axes) {
    const cd_walk *walk = &at->plan->walk[index];
    span part = {walk->origin, extent_on(at, CD_MAP_ROWS, axes),
                 extent_on(at, CD_MAP_COLUMNS, axes),
                 walk->axes >> CD_MAP_ROWS & 1 ? walk->step[CD_MAP_ROWS] : 0,
                 walk->axes >> CD_MAP_COLUMNS & 1 ? walk->step[CD_MAP_COLUMNS] : 0};
    for (int axis = 0; axis < CD_AXES; axis++)
        part.origin += at->index[axis] * walk->step[axis];
    return part;
}

static int64_t span_at(const span *part, int64_t row, int64_t column) {
    return part->origin + row * part->row_step + column * part->column_step;
}

static cd_type slot_type(const cursor *at) {
    return at->plan->map->wide ? CD_F64 : CD_F32;
}

static void *slot_of(const cursor *at, int instruction) {
    return at->slots + at->plan->value[instruction].slot * at->plan->slot_bytes;
}

// The operand's own memory, if it can serve as a register; else NULL.
static void *in_place(const cursor *at, const cd_view *view, const span *part) {
    if (view->type != slot_type(at) || part->column_step != 1 ||
        (part->rows > 1 && part->row_step != part->columns) ||
        (part->rows * part->columns & (at->routines->lanes - 1)) != 0)
        return NULL;
    return (char *)view->data + part->origin * cd_type_bytes(view->type);
}

// ---- Instructions without arguments.

static bool load_vectors(cursor *at, int instruction, const cd_view *view, const span *part) {
    if (at->plan->map->wide || view->type == CD_F64 || part->column_step > 1)
        return false;
    cd_rows rows = {part->rows, part->columns, part->row_step, part->columns};
    (part->column_step ? at->routines->widen : at->routines->stretch)(
        slot_of(at, instruction), cd_source_at((cd_source){view->data, view->type}, part->origin),
        &rows);
    return true;
}

static void load(cursor *at, int instruction, int operand, unsigned axes) {
    const cd_view *view = &at->plan->call->operand[operand];
    int64_t divisor = at->plan->map->divisor[operand][CD_C];
    span part = span_of(at, operand, axes), channel = {0};
    if (at->value[instruction].uniform) {
        part.rows = 1;
        part.columns = at->routines->lanes;
    }
    void *own = divisor > 1 ? NULL : in_place(at, view, &part), *to = slot_of(at, instruction);
    at->value[instruction].data = own ? own : to;
    if (divisor > 1)
        channel = span_of(at, CD_WALK_POSITION + CD_C, axes);
    else if (own || load_vectors(at, instruction, view, &part))
        return;
    cd_type type = slot_type(at);
    for (int64_t i = 0; i < part.rows; i++)
        for (int64_t j = 0; j < part.columns; j++) {
            int64_t from =
                span_at(&part, i, j) + (divisor > 1 ? span_at(&channel, i, j) / divisor : 0);
            cd_number_store(to, type, i * part.columns + j,
                            cd_number_load(view->data, view->type, from));
        }
}

static void draw(cursor *at, int instruction, const span *shape, unsigned axes) {
    const cd_scalars *scalars = at->plan->call->scalars;
    uint64_t stream = (uint64_t)at->plan->map->code[instruction].constant;
    span sample = span_of(at, CD_WALK_POSITION + CD_N, axes);
    span counter = span_of(at, CD_WALK_COUNTER, axes);
    cd_type type = slot_type(at);
    void *to = slot_of(at, instruction);
    bool runs = type == CD_F32 && sample.column_step == 0 && counter.column_step == 1;
    for (int64_t i = 0; i < shape->rows; i++)
        for (int64_t j = 0; j < (runs ? 1 : shape->columns); j++) {
            uint64_t key = cd_map_random_key(scalars, stream, span_at(&sample, i, j));
            uint64_t place = (uint64_t)span_at(&counter, i, j);
            if (runs)
                at->routines->random((float *)to + i * shape->columns, key, place, shape->columns);
            else
                cd_number_store(to, type, i * shape->columns + j, cd_random_uniform(key, place));
        }
}

static void fetch(cursor *at, int instruction) {
    const cd_instruction *code = &at->plan->map->code[instruction];
    unsigned axes = at->plan->value[instruction].axes;
    if (code->op == CD_OP_LOAD) {
        load(at, instruction, code->a, axes);
        return;
    }
    span part = {0, extent_on(at, CD_MAP_ROWS, axes), extent_on(at, CD_MAP_COLUMNS, axes), 0, 0};
    if (code->op == CD_OP_POSITION)
        part = span_of(at, CD_WALK_POSITION + code->a, axes);
    if (at->value[instruction].uniform) {
        part.rows = 1;
        part.columns = at->routines->lanes;
    }
    if (code->op == CD_OP_RANDOM) {
        draw(at, instruction, &part, axes);
        return;
    }
    double number = code->op == CD_OP_SCALAR     ? at->plan->call->scalars->value[code->a]
                    : code->op == CD_OP_CONSTANT ? code->constant
                                                 : 0;
    cd_type type = slot_type(at);
    void *to = slot_of(at, instruction);
    if (code->op == CD_OP_POSITION)
        for (int64_t i = 0; i < part.rows; i++)
            for (int64_t j = 0; j < part.columns; j++)
                cd_number_store(to, type, i * part.columns + j, (double)span_at(&part, i, j));
    else
        for (int64_t i = 0; i < part.rows * part.columns; i++)
            cd_number_store(to, type, i, number);
}

// ---- The other instructions, and results.

static void compute(const cursor *at, const cd_block_step *step, int steps, int64_t count) {
    if (!at->plan->map->wide) {
        at->routines->compute(step, steps, at->value, count);
        return;
    }
    for (const cd_block_step *end = step + steps; step < end; step++) {
        const double *from[3];
        int64_t moves[3];
        for (int k = 0; k < 3; k++) {
            const cd_block_value *value =
                &at->value[step->argument[k < cd_op_arity(step->op) ? k : 0]];
            from[k] = value->data;
            moves[k] = !value->uniform;
        }
        double *to = at->value[step->result].data;
        cd_op op = step->op;
        for (int64_t i = 0, last = step->uniform ? 1 : count; i < last; i++)
            to[i] = cd_op_double(op, from[0][i * moves[0]], from[1][i * moves[1]],
                                 from[2][i * moves[2]]);
    }
}

static void store(const cursor *at, const cd_view *view, const span *part, const void *from,
                  cd_type type, int64_t from_step) {
    if (type == CD_F32 && view->type != CD_F64 && part->column_step == 1) {
        cd_sink to = cd_sink_at((cd_sink){.data = view->data, .type = view->type}, part->origin, 0);
        at->routines->narrow(&to, from,
                             &(cd_rows){part->rows, part->columns, from_step, part->row_step});
        return;
    }
    for (int64_t i = 0; i < part->rows; i++)
        for (int64_t j = 0; j < part->columns; j++)
            cd_number_store(view->data, view->type, span_at(part, i, j),
                            cd_number_load(from, type, i * from_step + j));
}

// Leaves the block's results in their registers, but for those that went straight to an output.
static void run_block(cursor *at, unsigned moved) {
    const cd_map_plan *plan = at->plan;
    unsigned outer = ~(1U << plan->inner);
    for (int k = 0; k < plan->leaves; k++)
        if (moved == ~0U || plan->value[plan->leaf[k]].axes & moved)
            fetch(at, plan->leaf[k]);
    if (moved & outer)
        compute(at, plan->outer_step, plan->outer_steps, count_on(at, outer));
    compute(at, plan->inner_step, plan->inner_steps, count_on(at, ~0U));
}

static void map_block(cursor *at, unsigned moved) {
    const cd_map *map = at->plan->map;
    const cd_view *outputs = &at->plan->call->operand[map->inputs];
    span part[CD_MAP_OUTPUTS];
    void *own[CD_MAP_OUTPUTS];
    for (int k = 0; k < map->outputs; k++) {
        int result = map->result[k];
        part[k] = span_of(at, map->inputs + k, ~0U);
        own[k] = NULL;
        if (at->plan->value[result].output == k) {
            own[k] = in_place(at, &outputs[k], &part[k]);
            at->value[result].data = own[k] ? own[k] : slot_of(at, result);
        }
        // A result that is an input, where that lies, could be overwritten by an earlier output.
    }
    run_block(at, moved);
    for (int k = 1; k < map->outputs; k++) {
        cd_block_value *value = &at->value[map->result[k]];
        if (map->code[map->result[k]].op == CD_OP_LOAD &&
            value->data != slot_of(at, map->result[k]))
            value->data = memcpy(slot_of(at, map->result[k]), value->data,
                                 (size_t)(count_on(at, at->plan->value[map->result[k]].axes) *
                                          cd_type_bytes(slot_type(at))));
    }
    for (int k = 0; k < map->outputs; k++)
        if (!own[k])
            store(at, &outputs[k], &part[k], at->value[map->result[k]].data, slot_type(at),
                  part[k].columns);
}

// ---- Reductions keep a total for each point of a block, and fold those at the end of a group.

static void start_totals(const cursor *at, double *totals) {
    int64_t count = count_on(at, 0);
    for (int k = 0; k < at->plan->map->outputs; k++, totals += CD_MAP_LONGEST_BLOCK) {
        double start = cd_reduction_start(at->plan->map->reduction[k]);
        for (int64_t i = 0; i < count; i++)
            totals[i] = start;
    }
}

static void add_to_totals(const cursor *at, double *totals) {
    const cd_map *map = at->plan->map;
    int64_t count = count_on(at, ~0U);
    for (int k = 0; k < map->outputs; k++, totals += CD_MAP_LONGEST_BLOCK) {
        const void *from = at->value[map->result[k]].data;
        if (!map->wide)
            at->routines->accumulate(totals, from, count, map->reduction[k]);
        else
            for (int64_t i = 0; i < count; i++)
                totals[i] =
                    cd_reduction_take(map->reduction[k], totals[i], ((const double *)from)[i]);
    }
}

static void join(cd_reduction reduction, double *to, const double *from, int64_t count) {
    if (reduction == CD_REDUCE_MAX)
        for (int64_t i = 0; i < count; i++)
            to[i] = cd_reduction_join(CD_REDUCE_MAX, to[i], from[i]);
    else
        for (int64_t i = 0; i < count; i++)
            to[i] += from[i];
}

// Folds `count` items of `width` totals each into the first, by halves.
static void fold(cd_reduction reduction, double *totals, int64_t count, int64_t width) {
    for (; count > 1; count -= count / 2)
        join(reduction, totals, totals + (count - count / 2) * width, count / 2 * width);
}

static void store_totals(const cursor *at, double *totals) {
    const cd_map_plan *plan = at->plan;
    for (int k = 0; k < plan->map->outputs; k++, totals += CD_MAP_LONGEST_BLOCK) {
        span part = span_of(at, plan->map->inputs + k, plan->kept);
        int64_t width = part.columns;
        if (!(plan->kept >> CD_MAP_ROWS & 1)) {
            fold(plan->map->reduction[k], totals, part.rows, width);
            part.rows = 1;
        }
        if (!(plan->kept >> CD_MAP_COLUMNS & 1)) {
            for (int64_t i = 0; i < part.rows; i++)
                fold(plan->map->reduction[k], totals + i * width, width, 1);
            part.columns = 1;
        }
        store(at, &plan->call->operand[plan->map->inputs + k], &part, totals, CD_F64, width);
    }
}

static ledger *ledger_of(const job *work, int worker) {
    return (ledger *)cd_cpu_scratch(work->cpu, worker);
}

static void run_blocks(const void *given, int worker, int workers) {
    const job *work = given;
    const cd_map_plan *plan = work->plan;
    ledger *own = ledger_of(work, worker);
    cursor at;
    at.routines = work->cpu->routines;
    at.plan = plan;
    at.slots = (char *)(own + 1);
    for (int i = 0; i < plan->map->length; i++)
        at.value[i] = (cd_block_value){slot_of(&at, i), plan->value[i].uniform};
    cd_range mine = cd_piece(work->blocks, workers, worker);
    seek(&at, mine.begin);
    int64_t done = mine.begin % plan->group_blocks;
    double *totals = done ? own->carried : own->totals;
    unsigned moved = ~0U;
    for (int64_t block = mine.begin; block < mine.end; block++, moved = advance(&at)) {
        if (!plan->reduces) {
            map_block(&at, moved);
            continue;
        }
        if (done == 0 || block == mine.begin)
            start_totals(&at, totals);
        run_block(&at, moved);
        add_to_totals(&at, totals);
        if (++done < plan->group_blocks)
            continue;
        if (totals == own->totals)
            store_totals(&at, totals);
        totals = own->totals;
        done = 0;
    }
}

// Finishes, in order, the groups that several workers shared.
static void join_workers(const job *work, int workers) {
    const cd_map_plan *plan = work->plan;
    cursor at = {.routines = work->cpu->routines, .plan = plan};
    double *open = ledger_of(work, 0)->totals;
    for (int worker = 1; worker < workers; worker++) {
        cd_range mine = cd_piece(work->blocks, workers, worker);
        int64_t group_end = cd_round_up(mine.begin, plan->group_blocks);
        ledger *own = ledger_of(work, worker);
        if (group_end > mine.begin) {
            seek(&at, mine.begin);
            for (int64_t k = 0; k < plan->map->outputs; k++)
                join(plan->map->reduction[k], open + k * CD_MAP_LONGEST_BLOCK,
                     own->carried + k * CD_MAP_LONGEST_BLOCK, count_on(&at, 0));
            if (group_end <= mine.end)
                store_totals(&at, open);
        }
        if (group_end < mine.end)
            open = own->totals;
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
    double each = (plan.map->wide ? 3 : 1.5 / (double)cpu->routines->lanes) *
                  (plan.inner_steps + plan.map->inputs + plan.map->outputs);
    int workers =
        (int)cd_min(cd_cpu_workers(cpu, each * (double)cd_box_volume(&call->domain)), work.blocks);
    cd_cpu_parallel(cpu, workers, run_blocks, &work);
    if (plan.reduces && workers > 1)
        join_workers(&work, workers);
}
