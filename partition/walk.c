#include "partition/walk.h"

cd_walk cd_walk_create(cd_pool *pool, const cd_program *const *programs, int count) {
    int64_t primitives = 0, slots = 0;
    for (int i = 0; i < count; i++)
        for (int s = 0; s < programs[i]->segment_count; s++) {
            const cd_segment *segment = &programs[i]->segments[s];
            primitives = cd_max(primitives, segment->end - segment->first);
            slots = cd_max(slots, segment->slot_count);
        }
    return (cd_walk){.portions = CD_NEW(pool, cd_portion, primitives),
                     .boxes = CD_NEW(pool, cd_box, slots),
                     .owned = CD_NEW(pool, cd_box, slots)};
}

bool cd_portion_empty(const cd_portion *portion) {
    for (int cut = 0; cut < CD_CUTS; cut++)
        if (portion->span[cut].begin >= portion->span[cut].end)
            return true;
    return false;
}

cd_box cd_portion_box(const cd_portion *portion, const cd_task *task, const cd_operand *operand,
                      const int64_t extent[CD_AXES]) {
    cd_box box;
    for (int axis = 0; axis < CD_AXES; axis++) {
        const cd_rule *rule = &operand->rule[axis];
        cd_span span = portion->span[rule->cut];
        if (rule->scale == 0 || span.begin < span.end)
            span = cd_rule_apply(rule, span, task->space[rule->cut], extent[axis]);
        box.begin[axis] = span.begin;
        box.end[axis] = cd_max(span.end, span.begin);
    }
    return box;
}

static void extend_box(cd_box *box, const cd_box *other) {
    if (cd_box_empty(other))
        return;
    bool first = cd_box_empty(box);
    for (int axis = 0; axis < CD_AXES; axis++) {
        box->begin[axis] =
            first ? other->begin[axis] : cd_min(box->begin[axis], other->begin[axis]);
        box->end[axis] = first ? other->end[axis] : cd_max(box->end[axis], other->end[axis]);
    }
}

typedef struct {
    const cd_program *program;
    const cd_segment *segment;
    cd_coordinates rank, tile;
    int64_t samples;
} cd_walker;

static cd_portion owned_portion(const cd_walker *walker, const cd_task *task) {
    const cd_split *tiles = &walker->segment->tiles;
    cd_portion portion;
    for (int cut = 0; cut < CD_CUTS; cut++) {
        cd_digits digits = task->digits[cut];
        int64_t per_rank = cd_split_count(tiles, digits);
        int64_t count = cd_split_count(&task->split, digits) * per_rank, index = 0;
        if (count > 1)
            index = cd_coordinates_fold(&walker->rank, &task->split, digits) * per_rank +
                    cd_coordinates_fold(&walker->tile, tiles, digits);
        portion.span[cut] = cd_share(task->space[cut], index, count);
    }
    if (task->primitive->batched)
        portion.span[CD_CUT_SAMPLE].end = cd_min(portion.span[CD_CUT_SAMPLE].end, walker->samples);
    return portion;
}

// The axes that are summed over stay as they are: nothing divides them if a result is read here.
static void cover(cd_portion *portion, const cd_task *task, const cd_box *box,
                  const int64_t extent[CD_AXES]) {
    for (int axis = 0; axis < CD_AXES; axis++) {
        const cd_rule *rule = &task->primitive->operands[task->primitive->output].rule[axis];
        if (rule->scale == 0)
            continue;
        cd_rule inverse = cd_rule_invert(rule);
        portion->span[rule->cut] =
            cd_rule_apply(&inverse, (cd_span){box->begin[axis], box->end[axis]}, extent[axis],
                          task->space[rule->cut]);
    }
}

static void walk_task(cd_walk *walk, const cd_walker *walker, int p) {
    const cd_program *program = walker->program;
    const cd_task *task = &program->tasks[p];
    const cd_primitive *primitive = task->primitive;
    const cd_operand *output = &primitive->operands[primitive->output];
    const int64_t *extent = program->homes[output->tensor].extent;
    cd_portion *portion = &walk->portions[p - walker->segment->first];
    *portion = owned_portion(walker, task);
    cd_box owned = cd_portion_box(portion, task, output, extent), made = {{0}, {0}};
    for (int i = primitive->output; i < primitive->operand_count; i++) {
        int slot = task->uses[i].slot;
        if (!primitive->operands[i].output)
            continue;
        extend_box(&made, &walk->boxes[slot]);
        if (walker->segment->slots[slot].stored)
            extend_box(&made, &owned);
        walk->owned[slot] = owned;
    }
    if (cd_box_empty(&made)) {
        *portion = (cd_portion){0};
        return;
    }
    cover(portion, task, &made, extent);
    bool reads = !cd_portion_empty(portion);
    for (int i = 0; i < primitive->operand_count; i++) {
        const cd_operand *operand = &primitive->operands[i];
        if (operand->tensor == CD_NONE || !(reads || operand->output))
            continue;
        cd_box box = cd_portion_box(portion, task, operand, program->homes[operand->tensor].extent);
        extend_box(&walk->boxes[task->uses[i].slot], &box);
    }
}

void cd_walk_segment(cd_walk *walk, const cd_program *program, const cd_segment *segment, int rank,
                     int64_t round, int64_t samples) {
    const cd_split *split = &program->tasks[segment->first].split;
    memset(walk->boxes, 0, (size_t)segment->slot_count * sizeof *walk->boxes);
    if (rank >= cd_split_count(split, CD_DIGITS_ALL)) {
        memset(walk->owned, 0, (size_t)segment->slot_count * sizeof *walk->owned);
        memset(walk->portions, 0, (size_t)(segment->end - segment->first) * sizeof *walk->portions);
        return;
    }
    cd_walker walker = {.program = program,
                        .segment = segment,
                        .rank = cd_coordinates_of_rank(split, rank),
                        .tile = cd_coordinates_of_round(&segment->tiles, round),
                        .samples = samples};
    for (int p = segment->end - 1; p >= segment->first; p--)
        walk_task(walk, &walker, p);
}

cd_box cd_home_overlap(const cd_home *home, cd_digits paired, const cd_box *tile, int rank,
                       int holder) {
    if (cd_box_empty(tile) || !cd_layout_pairs(&home->layout, paired, rank, holder))
        return (cd_box){{0}, {0}};
    cd_box held = cd_layout_box(&home->layout, home->extent, holder);
    return cd_box_intersect(tile, &held);
}
