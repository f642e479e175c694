// Brings a block of a map's inputs into its buffers, and takes its results out.
#include "kernels/arithmetic/map.h"
#include "kernels/cpu/map.h"

static int64_t span_at(const cd_map_part *part, int64_t row, int64_t column) {
    return part->origin + row * part->row_step + column * part->column_step;
}

// The rows of a block are too short and too few for the processor to see them coming.
static void fetch_ahead(const cd_map_cursor *at, int operand, const cd_map_part *part) {
    const cd_map_plan *plan = at->plan;
    const cd_view *view = &plan->call->operand[operand];
    int64_t step = plan->walk[operand].step[plan->inner] * plan->block[plan->inner];
    int64_t bytes = cd_type_bytes(view->type);
    if (step == 0 || part->column_step != 1 || part->columns < 8)
        return;
    for (int64_t i = 0; i < part->rows; i++) {
        const char *row = (const char *)view->data + (span_at(part, i, 0) + 2 * step) * bytes;
        for (int64_t j = 0; j < part->columns * bytes; j += CD_LINE_BYTES)
            __builtin_prefetch(row + j, 0, 2);
    }
}

static void load(cd_map_cursor *at, int instruction, const cd_map_part *part) {
    const cd_map_plan *plan = at->plan;
    int operand = plan->map->code[instruction].a;
    const cd_view *view = &plan->call->operand[operand];
    int64_t divisor = plan->map->divisor[operand][CD_C];
    void *to = at->value[instruction].data;
    if (divisor <= 1 && !plan->map->wide && view->type != CD_F64 && part->column_step <= 1) {
        fetch_ahead(at, operand, part);
        (part->column_step ? plan->routines->widen : plan->routines->stretch)(
            to, cd_supply_at((cd_supply){view->data, view->type}, part->origin),
            &(cd_rows){part->rows, part->columns, part->row_step, part->columns});
        return;
    }
    cd_map_part channel = {0};
    if (divisor > 1)
        channel = cd_map_part_of(at, CD_WALK_POSITION + CD_C, plan->value[instruction].axes);
    cd_type type = cd_map_type(plan->map);
    for (int64_t i = 0; i < part->rows; i++)
        for (int64_t j = 0; j < part->columns; j++) {
            int64_t from =
                span_at(part, i, j) + (divisor > 1 ? span_at(&channel, i, j) / divisor : 0);
            cd_number_store(to, type, i * part->columns + j,
                            cd_number_load(view->data, view->type, from));
        }
}

static void draw(cd_map_cursor *at, int instruction, const cd_map_part *counter) {
    const cd_map_plan *plan = at->plan;
    uint64_t stream = (uint64_t)plan->map->code[instruction].constant;
    cd_map_part sample = cd_map_part_of(at, CD_WALK_POSITION + CD_N, plan->value[instruction].axes);
    cd_type type = cd_map_type(plan->map);
    void *to = at->value[instruction].data;
    bool runs = type == CD_F32 && sample.column_step == 0 && counter->column_step == 1;
    for (int64_t i = 0; i < counter->rows; i++)
        for (int64_t j = 0; j < (runs ? 1 : counter->columns); j++) {
            uint64_t key = cd_map_random_key(plan->call->scalars, stream, span_at(&sample, i, j));
            uint64_t place = (uint64_t)span_at(counter, i, j);
            if (runs)
                plan->routines->random((float *)to + i * counter->columns, key, place,
                                       counter->columns);
            else
                cd_number_store(to, type, i * counter->columns + j, cd_random_uniform(key, place));
        }
}

static void count_up(void *to, cd_type type, const cd_map_part *part) {
    for (int64_t i = 0; i < part->rows; i++)
        for (int64_t j = 0; j < part->columns; j++)
            cd_number_store(to, type, i * part->columns + j, (double)span_at(part, i, j));
}

void cd_map_fetch(cd_map_cursor *at, int instruction) {
    const cd_map_plan *plan = at->plan;
    const cd_instruction *code = &plan->map->code[instruction];
    int64_t strip = cd_min(CD_STRIP_VECTORS * plan->routines->lanes, cd_map_count(at, 0));
    if (code->op == CD_OP_CONSTANT || code->op == CD_OP_SCALAR) {
        double number =
            code->op == CD_OP_SCALAR ? plan->call->scalars->value[code->a] : code->constant;
        for (int64_t i = 0; i < strip; i++)
            cd_number_store(at->value[instruction].data, cd_map_type(plan->map), i, number);
        return;
    }
    int walk = code->op == CD_OP_LOAD     ? code->a
               : code->op == CD_OP_RANDOM ? CD_WALK_COUNTER
                                          : CD_WALK_POSITION + code->a;
    cd_map_part part = cd_map_part_of(at, walk, plan->value[instruction].axes);
    int own = code->op == CD_OP_LOAD && plan->value[CD_VALUE_OPERAND + walk].in_place
                  ? CD_VALUE_OPERAND + walk
                  : instruction;
    if (plan->value[own].in_place) {
        const cd_view *view = &plan->call->operand[walk];
        at->value[own].data = (char *)view->data + part.origin * cd_type_bytes(view->type);
        return;
    }
    if (plan->value[instruction].pace == CD_PACE_FIXED) {
        part.rows = 1;
        part.columns = strip;
    }
    if (code->op == CD_OP_LOAD)
        load(at, instruction, &part);
    else if (code->op == CD_OP_RANDOM)
        draw(at, instruction, &part);
    else
        count_up(at->value[instruction].data, cd_map_type(plan->map), &part);
}

void cd_map_store(const cd_map_cursor *at, int operand, const cd_map_part *part, cd_supply from,
                  int64_t from_step) {
    const cd_view *view = &at->plan->call->operand[operand];
    if (from.type == CD_F32 && view->type != CD_F64 && part->column_step == 1) {
        fetch_ahead(at, operand, part);
        cd_sink to = cd_sink_at((cd_sink){.data = view->data, .type = view->type}, part->origin, 0);
        at->plan->routines->narrow(
            &to, from.data, &(cd_rows){part->rows, part->columns, from_step, part->row_step});
        return;
    }
    for (int64_t i = 0; i < part->rows; i++)
        for (int64_t j = 0; j < part->columns; j++)
            cd_number_store(view->data, view->type, span_at(part, i, j),
                            cd_number_load(from.data, from.type, i * from_step + j));
}
