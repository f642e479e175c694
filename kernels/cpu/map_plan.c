#include "kernels/arithmetic/map.h"
#include "kernels/cpu/map.h"

static unsigned bit(int index) {
    return 1U << index;
}

static bool is_divided(const cd_map *map, int operand) {
    return map->divisor[operand][CD_C] > 1;
}

// A bit for each walk that an instruction without arguments follows.
static unsigned walks_of(const cd_map *map, const cd_instruction *leaf) {
    if (leaf->op == CD_OP_LOAD)
        return bit(leaf->a) | (is_divided(map, leaf->a) ? bit(CD_WALK_POSITION + CD_C) : 0);
    if (leaf->op == CD_OP_POSITION)
        return bit(CD_WALK_POSITION + leaf->a);
    return leaf->op == CD_OP_RANDOM ? bit(CD_WALK_POSITION + CD_N) | bit(CD_WALK_COUNTER) : 0;
}

#define EACH_BIT(index, bits)                                                                      \
    for (int left = (int)(bits), (index) = 0; left && ((index) = __builtin_ctz(left), 1);          \
         left &= left - 1)

// A divided operand's channel is left out: it is found from the position.
static cd_walk start_walk(const cd_call *call, int index) {
    const cd_map *map = call->kernel->map;
    cd_walk walk = {0};
    for (int64_t axis = CD_C, counted = 1; axis >= 0; counted *= map->extent[axis--]) {
        if (index < CD_WALK_POSITION) {
            const cd_view *view = &call->operand[index];
            walk.step[axis] = map->divisor[index][axis] == 1 ? view->stride[axis] : 0;
            walk.origin -= view->box.begin[axis] * view->stride[axis];
        } else if (index == CD_WALK_COUNTER) {
            walk.step[axis] = axis == CD_N ? 0 : counted;
        } else {
            walk.step[axis] = axis == index - CD_WALK_POSITION;
        }
        walk.origin += call->domain.begin[axis] * walk.step[axis];
    }
    return walk;
}

// Merges axes in place, toward the last, and drops those of extent 1.
static void merge_axes(cd_map_plan *plan, unsigned walks) {
    int filled = CD_AXES;
    for (int axis = CD_C; axis >= 0; axis--) {
        int64_t extent = cd_box_extent(&plan->call->domain, axis);
        if (extent == 1)
            continue;
        bool joins = filled < CD_AXES;
        EACH_BIT(w, walks)
        joins =
            joins && plan->walk[w].step[axis] == plan->walk[w].step[filled] * plan->extent[filled];
        if (joins) {
            plan->extent[filled] *= extent;
            continue;
        }
        plan->extent[--filled] = extent;
        EACH_BIT(w, walks) {
            cd_walk *walk = &plan->walk[w];
            walk->step[filled] = walk->step[axis];
            walk->axes |= walk->step[filled] ? bit(filled) : 0;
        }
    }
    for (int axis = 0; axis < filled; axis++)
        plan->extent[axis] = 1;
}

// A block of whole vectors can be read and written where it lies.
static void choose_block(cd_map_plan *plan, int64_t lanes) {
    int64_t shrink = plan->map->wide ? 2 : 1, best = CD_MAP_BLOCK / shrink;
    int64_t columns = plan->extent[CD_MAP_COLUMNS], rows = 1;
    if (columns > best) {
        columns = cd_even_block(columns, best, CD_MOST_LANES);
    } else {
        int64_t unit = lanes / cd_min(columns & -columns, lanes);
        rows = best / columns;
        if (unit * columns <= CD_MAP_LONGEST_BLOCK / shrink)
            rows = cd_max(rows / unit, 1) * unit;
        rows = cd_min(rows, plan->extent[CD_MAP_ROWS]);
    }
    for (int axis = 0; axis < CD_AXES; axis++) {
        plan->block[axis] = axis == CD_MAP_COLUMNS ? columns : axis == CD_MAP_ROWS ? rows : 1;
        plan->blocks[axis] = cd_ceil_divide(plan->extent[axis], plan->block[axis]);
    }
    plan->slot_bytes = (cd_round_up(rows * columns, CD_MOST_LANES) + CD_MOST_LANES) * 4 * shrink;
}

static void order_loops(cd_map_plan *plan) {
    plan->kept = plan->reduces ? plan->walk[plan->map->inputs].axes : ~0U;
    plan->group_blocks = 1;
    plan->inner = CD_MAP_COLUMNS;
    int placed = 0;
    for (int reduced = 0; reduced < 2; reduced++)
        for (int axis = 0; axis < CD_AXES; axis++) {
            if ((int)(plan->kept >> axis & 1) == reduced)
                continue;
            plan->order[placed++] = axis;
            plan->group_blocks *= reduced ? plan->blocks[axis] : 1;
            plan->inner = plan->blocks[axis] > 1 ? axis : plan->inner;
        }
}

static void list_arguments(const cd_instruction *instruction, uint8_t argument[3]) {
    argument[0] = instruction->a;
    argument[1] = instruction->b;
    argument[2] = instruction->c;
}

// Finds the axes on which each value varies, and the last instruction that reads it.
static void trace_values(cd_map_plan *plan, int last_use[CD_MAP_LENGTH]) {
    const cd_map *map = plan->map;
    for (int i = 0; i < map->length; i++) {
        cd_map_value *value = &plan->value[i];
        *value = (cd_map_value){.output = -1};
        uint8_t argument[3];
        list_arguments(&map->code[i], argument);
        last_use[i] = i;
        for (int k = 0; k < cd_op_arity(map->code[i].op); k++) {
            value->axes |= plan->value[argument[k]].axes;
            last_use[argument[k]] = i;
        }
        EACH_BIT(w, walks_of(map, &map->code[i])) value->axes |= plan->walk[w].axes;
        value->uniform = !(value->axes & (bit(CD_MAP_ROWS) | bit(CD_MAP_COLUMNS)));
    }
    for (int k = 0; k < map->outputs; k++)
        last_use[map->result[k]] = CD_MAP_LENGTH;
}

// Whether a result may be stored before the block is done: no later step reads what it replaces.
static bool may_store_early(const cd_map_plan *plan, int output, const int *last_use) {
    const cd_view *operand = plan->call->operand;
    const cd_view *to = &operand[plan->map->inputs + output];
    for (int k = 0; k < plan->leaves; k++) {
        const cd_instruction *leaf = &plan->map->code[plan->leaf[k]];
        if (leaf->op == CD_OP_LOAD && last_use[plan->leaf[k]] > plan->map->result[output] &&
            cd_source_at((cd_source){operand[leaf->a].data, operand[leaf->a].type},
                         plan->walk[leaf->a].origin)
                    .data == cd_source_at((cd_source){to->data, to->type},
                                          plan->walk[plan->map->inputs + output].origin)
                                 .data)
            return false;
    }
    return true;
}

// Values that change with every block give their registers back, so that few are ever touched.
static void schedule(cd_map_plan *plan) {
    const cd_map *map = plan->map;
    int last_use[CD_MAP_LENGTH], free_slot[CD_MAP_LENGTH], free_slots = 0, slots = 0;
    trace_values(plan, last_use);
    plan->leaves = plan->outer_steps = plan->inner_steps = 0;
    for (int i = 0; i < map->length; i++) {
        cd_map_value *value = &plan->value[i];
        int arity = cd_op_arity(map->code[i].op);
        bool inner = value->axes & bit(plan->inner);
        value->uniform &= last_use[i] < CD_MAP_LENGTH;
        cd_block_step step = {.op = map->code[i].op, .result = (uint8_t)i};
        list_arguments(&map->code[i], step.argument);
        for (int k = 0; k < arity; k++) {
            const cd_map_value *argument = &plan->value[step.argument[k]];
            value->uniform &= argument->uniform;
            if (last_use[step.argument[k]] == i && !argument->uniform &&
                argument->axes & bit(plan->inner)) {
                free_slot[free_slots++] = argument->slot;
                last_use[step.argument[k]] = i - 1; // once, if it is given twice
            }
        }
        step.uniform = value->uniform;
        value->slot = arity > 0 && inner && free_slots > 0 ? free_slot[--free_slots] : slots++;
        if (arity == 0)
            plan->leaf[plan->leaves++] = (uint8_t)i;
        else if (inner)
            plan->inner_step[plan->inner_steps++] = step;
        else
            plan->outer_step[plan->outer_steps++] = step;
    }
}

static void store_early(cd_map_plan *plan) {
    const cd_map *map = plan->map;
    int last_use[CD_MAP_LENGTH] = {0};
    for (int s = 0; s < plan->inner_steps; s++)
        for (int k = 0; k < cd_op_arity(plan->inner_step[s].op); k++)
            last_use[plan->inner_step[s].argument[k]] = plan->inner_step[s].result;
    for (int k = 0; k < map->outputs; k++)
        last_use[map->result[k]] = CD_MAP_LENGTH;
    for (int k = 0; k < map->outputs; k++) {
        cd_map_value *value = &plan->value[map->result[k]];
        if (cd_op_arity(map->code[map->result[k]].op) > 0 && value->axes & bit(plan->inner) &&
            may_store_early(plan, k, last_use))
            value->output = k;
    }
}

// Each element of a reduction's result must stand for one whole slice of the domain.
static bool reduces_evenly(const cd_call *call) {
    const cd_map *map = call->kernel->map;
    const cd_box *result = &call->operand[map->inputs].box;
    for (int axis = 0; axis < CD_AXES; axis++) {
        int64_t divisor = map->divisor[map->inputs][axis];
        if (divisor > 1 || (divisor == 1 && (result->begin[axis] != call->domain.begin[axis] ||
                                             result->end[axis] != call->domain.end[axis])))
            return false;
    }
    return true;
}

bool cd_map_plan_make(const cd_cpu *cpu, const cd_call *call, cd_map_plan *plan) {
    const cd_map *map = call->kernel->map;
    plan->call = call;
    plan->map = map;
    plan->reduces = map->reduction[0] != CD_REDUCE_NONE;
    if (cd_box_empty(&call->domain) || (plan->reduces && !reduces_evenly(call)))
        return false;
    unsigned walks = (bit(map->outputs) - 1) << map->inputs;
    for (int i = 0; i < map->length; i++)
        walks |= walks_of(map, &map->code[i]);
    EACH_BIT(w, walks) plan->walk[w] = start_walk(call, w);
    merge_axes(plan, walks);
    choose_block(plan, cpu->routines->lanes);
    order_loops(plan);
    schedule(plan);
    if (!plan->reduces)
        store_early(plan);
    return true;
}
