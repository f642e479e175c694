// Maps, interpreted a point at a time.
#include "kernels/arithmetic/map.h"
#include "kernels/reference/reference.h"

static double fetch(const cd_call *call, const cd_instruction *instruction,
                    const int64_t point[CD_AXES]) {
    const cd_map *map = call->kernel->map;
    switch (instruction->op) {
    case CD_OP_LOAD: {
        const cd_view *input = &call->operand[instruction->a];
        return cd_number_load(input->data, input->type,
                              cd_map_offset(input, map->divisor[instruction->a], point));
    }
    case CD_OP_CONSTANT:
        return instruction->constant;
    case CD_OP_SCALAR:
        return call->scalars->value[instruction->a];
    case CD_OP_POSITION:
        return (double)point[instruction->a];
    default:
        return cd_map_random(call->scalars, (uint64_t)instruction->constant, map->extent, point);
    }
}

static void evaluate(const cd_call *call, const int64_t point[CD_AXES],
                     double value[CD_MAP_LENGTH]) {
    const cd_map *map = call->kernel->map;
    for (int i = 0; i < map->length; i++) {
        const cd_instruction *instruction = &map->code[i];
        cd_op op = instruction->op;
        int arity = cd_op_arity(op);
        if (arity == 0) {
            double fetched = fetch(call, instruction, point);
            value[i] = map->wide ? fetched : (float)fetched;
            continue;
        }
        double a = value[instruction->a];
        double b = arity > 1 ? value[instruction->b] : 0, c = arity > 2 ? value[instruction->c] : 0;
        value[i] =
            map->wide ? cd_op_double(op, a, b, c) : cd_op_float(op, (float)a, (float)b, (float)c);
    }
}

// Steps through a box in channels-last order; false after its last point.
static bool advance(const cd_box *box, int64_t point[CD_AXES]) {
    for (int axis = CD_AXES - 1; axis >= 0; axis--) {
        if (++point[axis] < box->end[axis])
            return true;
        point[axis] = box->begin[axis];
    }
    return false;
}

static bool start(const cd_box *box, int64_t point[CD_AXES]) {
    memcpy(point, box->begin, sizeof box->begin);
    return !cd_box_empty(box);
}

static void run_pointwise(const cd_call *call) {
    const cd_map *map = call->kernel->map;
    double value[CD_MAP_LENGTH] = {0};
    int64_t point[CD_AXES];
    for (bool more = start(&call->domain, point); more; more = advance(&call->domain, point)) {
        evaluate(call, point, value);
        for (int i = 0; i < map->outputs; i++) {
            const cd_view *output = &call->operand[map->inputs + i];
            cd_number_store(output->data, output->type,
                            cd_map_offset(output, map->divisor[map->inputs + i], point),
                            value[map->result[i]]);
        }
    }
}

static void run_reduction(const cd_call *call) {
    const cd_map *map = call->kernel->map;
    const cd_view *outputs = &call->operand[map->inputs];
    double value[CD_MAP_LENGTH] = {0}, total[CD_MAP_OUTPUTS] = {0};
    int64_t position[CD_AXES], point[CD_AXES];
    for (bool left = start(&outputs->box, position); left;
         left = advance(&outputs->box, position)) {
        cd_box points = cd_map_gathered(&call->domain, map->divisor[map->inputs], position);
        for (int i = 0; i < map->outputs; i++)
            total[i] = cd_reduction_start(map->reduction[i]);
        for (bool more = start(&points, point); more; more = advance(&points, point)) {
            evaluate(call, point, value);
            for (int i = 0; i < map->outputs; i++)
                total[i] = cd_reduction_take(map->reduction[i], total[i], value[map->result[i]]);
        }
        for (int i = 0; i < map->outputs; i++)
            cd_number_store(outputs[i].data, outputs[i].type, cd_view_offset(&outputs[i], position),
                            total[i]);
    }
}

void cd_reference_map(const cd_call *call) {
    if (call->kernel->map->reduction[0] == CD_REDUCE_NONE)
        run_pointwise(call);
    else
        run_reduction(call);
}
