// Chooses the loops of a map: which axes merge, the size of a block, and their order.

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
static cd_map_walk start_walk(const cd_call *call, int index) {
    const cd_map *map = call->kernel->map;
    cd_map_walk walk = {0};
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
        EACH_BIT(w, walks) {
            joins = joins &&
                    plan->walk[w].step[axis] == plan->walk[w].step[filled] * plan->extent[filled];
        }
        if (joins) {
            plan->extent[filled] *= extent;
            continue;
        }
        plan->extent[--filled] = extent;
        EACH_BIT(w, walks) {
            cd_map_walk *walk = &plan->walk[w];
            walk->step[filled] = walk->step[axis];
            walk->axes |= walk->step[filled] ? bit(filled) : 0;
        }
    }
    for (int axis = 0; axis < filled; axis++) {
        plan->extent[axis] = 1;
        EACH_BIT(w, walks) {
            plan->walk[w].step[axis] = 0;
        }
    }
}

// A block of whole strips runs fastest, and one of whole vectors next.
static void choose_block(const cd_cpu *cpu, cd_map_plan *plan) {
    int64_t room = (4 * cpu->scratch_floats - (int64_t)sizeof(cd_map_ledger)) /
                   (plan->map->length + plan->map->outputs) / cd_type_bytes(cd_map_type(plan->map));
    int64_t longest = cd_min(CD_MAP_LONGEST_BLOCK, room - INT64_C(2) * CD_MOST_LANES);
    int64_t best = cd_min(CD_MAP_LONGEST_BLOCK / 2, longest),
            strip = CD_STRIP_VECTORS * cpu->routines->lanes;
    int64_t columns = plan->extent[CD_MAP_COLUMNS], rows = 1;
    if (columns > longest) {
        columns = cd_even_block(columns, best, strip);
    } else {
        int64_t unit = strip / cd_min(columns & -columns, strip);
        while (unit * columns > longest)
            unit /= 2;
        rows = cd_min(cd_max(best / (unit * columns), 1) * unit, plan->extent[CD_MAP_ROWS]);
    }
    for (int axis = 0; axis < CD_AXES; axis++) {
        plan->block[axis] = axis == CD_MAP_COLUMNS ? columns : axis == CD_MAP_ROWS ? rows : 1;
        plan->blocks[axis] = cd_ceil_divide(plan->extent[axis], plan->block[axis]);
    }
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

// Finds the axes on which each instruction's value varies.
static void trace_values(cd_map_plan *plan) {
    for (int i = 0; i < plan->map->length; i++) {
        const cd_instruction *code = &plan->map->code[i];
        const uint8_t argument[] = {code->a, code->b, code->c};
        unsigned axes = 0;
        for (int k = 0; k < cd_op_arity(code->op); k++)
            axes |= plan->value[argument[k]].axes;
        EACH_BIT(w, walks_of(plan->map, code)) {
            axes |= plan->walk[w].axes;
        }
        plan->value[i] = (cd_map_value){.axes = axes};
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
    plan->routines = cpu->routines;
    plan->reduces = map->reduction[0] != CD_REDUCE_NONE;
    if (cd_box_empty(&call->domain) || (plan->reduces && !reduces_evenly(call)))
        return false;
    unsigned walks = (bit(map->outputs) - 1) << map->inputs;
    for (int i = 0; i < map->length; i++)
        walks |= walks_of(map, &map->code[i]);
    EACH_BIT(w, walks) plan->walk[w] = start_walk(call, w);
    merge_axes(plan, walks);
    choose_block(cpu, plan);
    order_loops(plan);
    trace_values(plan);
    cd_map_compile(plan);
    return true;
}
