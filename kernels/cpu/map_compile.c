// Turns a map's instructions into steps of the strip machine. A result stays in the register where
// the next instruction alone needs it, and operands are used where they lie if that can be done.
#include "kernels/cpu/map.h"

typedef struct {
    cd_map_plan *plan;
    cd_strip_program *program;
    int held;                    // the instruction whose result is in the register, or -1
    int uses[CD_MAP_LENGTH];     // as an argument
    int last_use[CD_MAP_LENGTH]; // the last instruction that reads it
    int buffer_bytes;
} compiler;

static bool is_inner(const cd_map_plan *plan, int value) {
    return plan->value[value].axes >> plan->inner & 1;
}

static int argument_of(const cd_instruction *code, int k) {
    return k == 0 ? code->a : k == 1 ? code->b : code->c;
}

static void emit(compiler *state, int code, int first, int second) {
    state->program->step[state->program->length++] =
        (cd_strip_step){(uint8_t)code, (uint8_t)first, (uint8_t)second};
}

static void hold(compiler *state, int instruction) {
    if (state->held != instruction)
        emit(state, CD_STRIP_LOAD, instruction, 0);
    state->held = instruction;
}

static void give_buffer(compiler *state, int index, cd_pace pace) {
    const cd_map_plan *plan = state->plan;
    int64_t count = pace == CD_PACE_FIXED ? CD_STRIP_VECTORS * plan->routines->lanes
                                          : plan->block[CD_MAP_ROWS] * plan->block[CD_MAP_COLUMNS];
    state->plan->value[index].pace = pace;
    state->plan->value[index].offset_bytes = state->buffer_bytes;
    state->buffer_bytes += (int)((cd_round_up(count, CD_MOST_LANES) + CD_MOST_LANES) *
                                 cd_type_bytes(cd_map_type(plan->map)));
}

// Whether each block of an operand is one run of memory, in a type that the machine takes.
static bool lies_flat(const cd_map_plan *plan, int operand, bool inner) {
    const cd_map_walk *walk = &plan->walk[operand];
    cd_type type = plan->call->operand[operand].type;
    return (type == cd_map_type(plan->map) || (type == CD_BF16 && inner && !plan->map->wide)) &&
           plan->map->divisor[operand][CD_C] <= 1 && walk->step[CD_MAP_COLUMNS] == 1 &&
           (plan->block[CD_MAP_ROWS] == 1 ||
            walk->step[CD_MAP_ROWS] == plan->block[CD_MAP_COLUMNS]);
}

static void use_in_place(compiler *state, int index, int operand, bool inner) {
    cd_map_plan *plan = state->plan;
    plan->value[index].in_place = true;
    plan->value[index].pace = inner ? CD_PACE_STREAM : CD_PACE_BLOCK;
    if (!inner)
        return;
    int64_t block_step = plan->block[plan->inner] * plan->walk[operand].step[plan->inner];
    plan->streams &= block_step == plan->block[CD_MAP_ROWS] * plan->block[CD_MAP_COLUMNS];
    if (plan->blocks[plan->inner] > 2 && !plan->map->wide)
        emit(state,
             plan->call->operand[operand].type == CD_BF16 ? CD_STRIP_FETCH_BF16 : CD_STRIP_FETCH,
             index, 0);
}

static const void *start_of(const cd_map_plan *plan, int operand) {
    const cd_view *view = &plan->call->operand[operand];
    return cd_supply_at((cd_supply){view->data, view->type}, plan->walk[operand].origin).data;
}

// Whether a store after instruction `done` would replace an input that is still to be read.
static bool overwrites_input(const compiler *state, int operand, int done) {
    const cd_map_plan *plan = state->plan;
    for (int i = 0; i < plan->map->length; i++) {
        const cd_instruction *code = &plan->map->code[i];
        if (code->op == CD_OP_LOAD && state->last_use[i] > done &&
            start_of(plan, code->a) == start_of(plan, operand))
            return true;
    }
    return false;
}

static void emit_outputs(compiler *state, int instruction) {
    cd_map_plan *plan = state->plan;
    const cd_map *map = plan->map;
    for (int k = 0; k < map->outputs; k++) {
        int operand = map->inputs + k, index = CD_VALUE_OPERAND + operand;
        if (map->result[k] != instruction)
            continue;
        plan->value[index] = (cd_map_value){.pace = CD_PACE_BLOCK};
        hold(state, instruction);
        if (plan->reduces) {
            emit(state, CD_STRIP_SUM + (int)map->reduction[k] - CD_REDUCE_SUM, index, 0);
        } else if (lies_flat(plan, operand, true) &&
                   !overwrites_input(state, operand, instruction)) {
            use_in_place(state, index, operand, true);
            emit(state,
                 plan->call->operand[operand].type == CD_BF16 ? CD_STRIP_STORE_BF16
                                                              : CD_STRIP_STORE,
                 index, 0);
        } else {
            give_buffer(state, index, CD_PACE_BLOCK);
            emit(state, CD_STRIP_STORE, index, 0);
            plan->streams = false;
        }
    }
}

// Stores the register, unless its one reader comes next and can take it from there.
static void keep(compiler *state, int instruction) {
    const cd_map_plan *plan = state->plan;
    bool inner = is_inner(plan, instruction);
    int next = instruction + 1;
    while (
        next < plan->map->length && state->last_use[instruction] > next &&
        (!is_inner(plan, next) || (cd_op_arity(plan->map->code[next].op) == 0 &&
                                   plan->call->operand[plan->map->code[next].a].type != CD_BF16)) &&
        memchr(plan->map->result, next, (size_t)plan->map->outputs) == NULL)
        next++;
    state->held = instruction;
    if (inner && (state->uses[instruction] == 0 ||
                  (state->uses[instruction] == 1 && state->last_use[instruction] == next &&
                   plan->map->code[next].op != CD_OP_SELECT)))
        return;
    give_buffer(state, instruction, inner ? CD_PACE_FIXED : CD_PACE_BLOCK);
    emit(state, CD_STRIP_STORE, instruction, 0);
}

static void compile_leaf(compiler *state, int instruction) {
    cd_map_plan *plan = state->plan;
    const cd_instruction *code = &plan->map->code[instruction];
    bool inner = is_inner(plan, instruction);
    plan->leaf[plan->leaves++] = (uint8_t)instruction;
    if (code->op != CD_OP_LOAD || !lies_flat(plan, code->a, inner)) {
        bool uniform = !(plan->value[instruction].axes >> CD_MAP_ROWS);
        give_buffer(state, instruction, uniform ? CD_PACE_FIXED : CD_PACE_BLOCK);
        plan->streams &= !inner;
    } else if (plan->call->operand[code->a].type != CD_BF16) {
        use_in_place(state, instruction, code->a, inner);
    } else {
        use_in_place(state, CD_VALUE_OPERAND + code->a, code->a, inner);
        emit(state, CD_STRIP_LOAD_BF16, CD_VALUE_OPERAND + code->a, 0);
        keep(state, instruction);
    }
}

static void compile_operation(compiler *state, int instruction) {
    const cd_instruction *code = &state->plan->map->code[instruction];
    if (cd_op_arity(code->op) == 2 && state->held == code->b && state->held != code->a) {
        emit(state, CD_STRIP_SWAPPED + code->op, code->a, 0);
    } else {
        hold(state, code->a);
        emit(state, code->op, cd_op_arity(code->op) > 1 ? code->b : code->a,
             code->op == CD_OP_SELECT ? code->c : 0);
    }
    keep(state, instruction);
}

static void count_uses(compiler *state) {
    const cd_map *map = state->plan->map;
    for (int i = 0; i < map->length; i++) {
        state->uses[i] = 0;
        state->last_use[i] = i;
        for (int k = 0; k < cd_op_arity(map->code[i].op); k++) {
            state->uses[argument_of(&map->code[i], k)]++;
            state->last_use[argument_of(&map->code[i], k)] = i;
        }
    }
}

void cd_map_compile(cd_map_plan *plan) {
    compiler state;
    state.plan = plan;
    state.buffer_bytes = 0;
    count_uses(&state);
    plan->leaves = plan->outer_program.length = plan->inner_program.length = 0;
    plan->streams = plan->inner >= CD_MAP_ROWS && (!plan->reduces || plan->group_blocks > 1);
    for (int operand = 0; operand < plan->map->inputs; operand++)
        plan->value[CD_VALUE_OPERAND + operand] = (cd_map_value){0};
    for (int inner = 0; inner < 2; inner++) {
        state.program = inner ? &plan->inner_program : &plan->outer_program;
        state.held = -1;
        for (int i = 0; i < plan->map->length; i++) {
            if (is_inner(plan, i) == inner)
                (cd_op_arity(plan->map->code[i].op) ? compile_operation : compile_leaf)(&state, i);
            if (inner)
                emit_outputs(&state, i);
        }
    }
}
