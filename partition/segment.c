#include "partition/segment.h"

#include "partition/cost.h"

int64_t cd_lengths_volume(const int64_t length[CD_AXES]) {
    int64_t volume = 1;
    for (int axis = 0; axis < CD_AXES; axis++)
        volume *= length[axis];
    return volume;
}

static int find_slot(const cd_program *program, const cd_segment *segment, int tensor) {
    int slot = program->slot_of[tensor];
    return slot < segment->slot_count && segment->slots[slot].tensor == tensor ? slot : CD_NONE;
}

static bool link_operand(cd_program *program, cd_segment *segment, int p, int i) {
    const cd_operand *operand = &program->tasks[p].primitive->operands[i];
    int *index = &program->tasks[p].uses[i].slot;
    *index = operand->tensor == CD_NONE ? CD_NONE : find_slot(program, segment, operand->tensor);
    if (operand->tensor == CD_NONE)
        return true;
    // Another reader of a state would see the tiles that earlier rounds have replaced.
    if (operand->output && *index != CD_NONE && segment->slots[*index].first != p)
        return false;
    if (operand->output || *index == CD_NONE) {
        const cd_tensor *tensor = &program->schedule->tensors[operand->tensor];
        *index = program->slot_of[operand->tensor] = segment->slot_count++;
        cd_slot *slot = &segment->slots[*index];
        slot->tensor = operand->tensor;
        slot->first = p;
        slot->readers = 0;
        slot->made = operand->output;
        slot->stored = operand->output && (tensor->role != CD_TENSOR_VALUE || tensor->result ||
                                           tensor->last_reader >= segment->end);
    }
    cd_slot *slot = &segment->slots[*index];
    slot->last = p;
    slot->readers += !operand->output;
    return true;
}

bool cd_segment_link(cd_program *program, cd_segment *segment, int first, int end) {
    const cd_task *head = &program->tasks[first];
    *segment = (cd_segment){.first = first, .end = end, .slots = head->slots};
    for (int p = first; p < end; p++) {
        const cd_task *task = &program->tasks[p];
        if (!cd_split_equal(&task->split, &head->split) ||
            task->primitive->phase != head->primitive->phase)
            return false;
        for (int i = 0; i < task->primitive->operand_count; i++)
            if (!link_operand(program, segment, p, i))
                return false;
        cd_digits dividing = 0;
        for (int cut = 0; cut < CD_CUTS; cut++)
            dividing |= task->digits[cut];
        if (task->primitive->assigns) // once, not in every round
            segment->uncut |= CD_DIGITS_ALL & ~dividing;
        if (task->primitive->fused)
            segment->uncut |= task->summed;
    }
    cd_digits whole_sums = 0;
    for (int s = 0; s < segment->slot_count; s++)
        if (segment->slots[s].made && segment->slots[s].readers)
            whole_sums |= program->tasks[segment->slots[s].first].summed;
    segment->uncut |= whole_sums;
    return !(whole_sums & cd_split_used(&head->split));
}

// ---- Bands: the walk of partition/walk.c, for all ranks and rounds at once.

static void extend_slot(cd_slot *slot, const cd_band band[CD_AXES], const int64_t *extent) {
    bool first = slot->band[0].parts == 0;
    for (int axis = 0; axis < CD_AXES; axis++)
        slot->band[axis] =
            first ? band[axis] : cd_band_hull(&slot->band[axis], &band[axis], extent[axis]);
}

// The bands of what a task computes: its share, if it stores anything, and what is read of it.
static void bound_space(const cd_program *program, const cd_segment *segment, const cd_task *task,
                        cd_band space[CD_CUTS]) {
    cd_digits used = cd_split_used(&task->split) | cd_split_used(&segment->tiles);
    for (int cut = 0; cut < CD_CUTS; cut++) {
        cd_digits digits = task->digits[cut] & used;
        int64_t parts =
            cd_split_count(&task->split, digits) * cd_split_count(&segment->tiles, digits);
        space[cut] = cd_band_shares(task->space[cut], digits, parts);
    }
    const cd_primitive *primitive = task->primitive;
    bool extend = false;
    for (int i = primitive->output; i < primitive->operand_count; i++)
        extend |= primitive->operands[i].output && segment->slots[task->uses[i].slot].stored;
    for (int i = primitive->output; i < primitive->operand_count; i++) {
        const cd_operand *operand = &primitive->operands[i];
        if (!operand->output || !segment->slots[task->uses[i].slot].readers)
            continue;
        for (int axis = 0; axis < CD_AXES; axis++) {
            if (operand->rule[axis].scale == 0)
                continue;
            cd_rule inverse = cd_rule_invert(&operand->rule[axis]);
            int64_t positions = task->space[inverse.cut];
            cd_band read = cd_band_apply(&segment->slots[task->uses[i].slot].band[axis], &inverse,
                                         program->homes[operand->tensor].extent[axis], positions);
            space[inverse.cut] =
                extend ? cd_band_hull(&space[inverse.cut], &read, positions) : read;
        }
        extend = true;
    }
}

static void bound_task(const cd_program *program, cd_segment *segment, cd_task *task) {
    cd_band space[CD_CUTS];
    bound_space(program, segment, task, space);
    for (int i = 0; i < task->primitive->operand_count; i++) {
        const cd_operand *operand = &task->primitive->operands[i];
        cd_use *use = &task->uses[i];
        if (operand->tensor == CD_NONE)
            continue;
        const int64_t *extent = program->homes[operand->tensor].extent;
        for (int axis = 0; axis < CD_AXES; axis++) {
            const cd_rule *rule = &operand->rule[axis];
            use->band[axis] =
                cd_band_apply(&space[rule->cut], rule, task->space[rule->cut], extent[axis]);
            use->length[axis] = cd_band_length(&use->band[axis], extent[axis]);
        }
        cd_slot *slot = &segment->slots[use->slot];
        if (operand->output)
            slot->band[0].parts = 0;
        extend_slot(slot, use->band, extent);
    }
}

// ---- How each slot meets its home.

static bool is_local(const cd_home *home, const cd_slot *slot, const cd_split *split) {
    const cd_layout *layout = &home->layout;
    cd_digits others =
        cd_layout_free_digits(layout) & ~slot->paired & cd_split_used(&layout->split);
    if (others ||
        cd_split_count(&layout->split, CD_DIGITS_ALL) < cd_split_count(split, CD_DIGITS_ALL))
        return false;
    for (int axis = 0; axis < CD_AXES; axis++)
        if (cd_split_count(&layout->split, layout->digits[axis]) > 1 &&
            !(cd_band_within_share(&slot->band[axis], home->extent[axis]) &&
              cd_split_nested(split, slot->band[axis].digits, &layout->split,
                              layout->digits[axis])))
            return false;
    return true;
}

static bool accumulates(const cd_program *program, const cd_segment *segment, const cd_slot *slot) {
    const cd_task *task = &program->tasks[slot->first];
    const cd_tensor *tensor = &program->schedule->tensors[slot->tensor];
    const cd_home *home = &program->homes[slot->tensor];
    bool batched = tensor->shape.form == CD_FORM_BATCHED;
    if (task->summed & cd_split_used(&segment->tiles) ||
        (task->primitive->batched && !batched && program->group < program->samples))
        return true;
    if (!cd_slot_all_reduces(program, slot))
        return task->summed & cd_split_used(&task->split) & ~home->layout.partial;
    // The all-reduce takes in all of the tensor from every rank.
    return cd_split_count(&task->split, task->summed) < program->request->machine.ranks;
}

static void settle_slot(const cd_program *program, const cd_segment *segment, cd_slot *slot) {
    const cd_task *task = &program->tasks[slot->first];
    const cd_home *home = &program->homes[slot->tensor];
    const cd_tensor *tensor = &program->schedule->tensors[slot->tensor];
    cd_digits digits = 0, tiled = cd_split_used(&segment->tiles), innermost = 0;
    for (int axis = 0; axis < CD_AXES; axis++) {
        slot->length[axis] = cd_band_length(&slot->band[axis], home->extent[axis]);
        digits |= slot->band[axis].digits;
    }
    for (int i = 0; i < CD_CUTS; i++)
        innermost = tiled & 1U << cd_fold_order[i] ? 1U << cd_fold_order[i] : innermost;
    slot->kept = !slot->made && innermost && !(digits & innermost);
    slot->accumulates = slot->stored && accumulates(program, segment, slot);
    slot->type = !slot->made                                    ? home->type
                 : slot->accumulates && tensor->type == CD_BF16 ? CD_F32
                                                                : tensor->type;
    // One rank computes each part of a state, for all of the ranks that hold it.
    bool shared_out = slot->made && tensor->role == CD_TENSOR_STATE && !task->everywhere;
    slot->paired = shared_out ? 0 : cd_layout_free_digits(&home->layout);
    if (!slot->made)
        slot->paired &= ~home->layout.partial;
    slot->local = is_local(home, slot, &task->split);
    slot->viewable = slot->local && home->place != CD_PLACE_FEED &&
                     (!slot->made || (slot->stored && !slot->accumulates));
    // A tile that overhangs what it owns is not made in the home.
    for (int axis = 0; slot->made && slot->readers && axis < CD_AXES; axis++)
        slot->viewable &= slot->band[axis].exact;
}

// ---- Convolutions take packed operands of one type.

// The axes before the first that may be longer than 1 do not matter.
static int first_inner_axis(const cd_use *use) {
    int axis = 0;
    while (axis < CD_C && use->length[axis] <= 1)
        axis++;
    return axis + 1;
}

static bool packed_in_home(const cd_use *use, const cd_home *home) {
    for (int axis = first_inner_axis(use); axis < CD_AXES; axis++)
        if (!use->band[axis].exact ||
            use->band[axis].parts != cd_split_count(&home->layout.split, home->layout.digits[axis]))
            return false;
    return true;
}

static bool packed_in_slot(const cd_program *program, const cd_use *use, const cd_slot *slot) {
    bool alone = slot->readers == 1 && !slot->stored;
    const cd_primitive *maker = program->tasks[slot->first].primitive;
    for (int i = maker->output; slot->made && i < maker->operand_count; i++) {
        const cd_operand *operand = &maker->operands[i];
        alone &=
            !operand->output || (operand->tensor == slot->tensor &&
                                 operand->rule[CD_C].scale <= 1 && operand->rule[CD_N].scale <= 1);
    }
    for (int axis = first_inner_axis(use); !alone && axis < CD_AXES; axis++)
        if (!use->band[axis].exact || !slot->band[axis].exact)
            return false;
    return true;
}

static void settle_conv(const cd_program *program, cd_segment *segment, cd_task *task) {
    bool narrow = task->primitive->kernel.conv.precision == CD_PRECISION_BF16;
    for (int i = 0; i < CD_CONV_OPERANDS; i++) {
        cd_use *use = &task->uses[i];
        if (use->slot == CD_NONE)
            continue;
        cd_slot *slot = &segment->slots[use->slot];
        const cd_home *home = &program->homes[slot->tensor];
        bool output = i == task->primitive->output;
        use->type = output ? slot->type : narrow && i != CD_CONV_BIAS ? CD_BF16 : CD_F32;
        slot->viewable &= use->type == slot->type && packed_in_home(use, home);
        if (!slot->made && slot->readers == 1 &&
            !(home->layout.partial & cd_split_used(&home->layout.split)))
            slot->type = use->type;
        if (!output && (use->type != slot->type || !packed_in_slot(program, use, slot)))
            use->copy_bytes = cd_lengths_volume(use->length) * cd_type_bytes(use->type);
    }
}

cd_span cd_slot_life(const cd_segment *segment, const cd_slot *slot) {
    return slot->kept ? (cd_span){segment->first, segment->end}
                      : (cd_span){slot->first, slot->last + 1};
}

static int64_t most_tile_bytes(const cd_program *program, const cd_segment *segment) {
    int64_t most = 0, live = 0;
    for (int s = 0; s < segment->slot_count; s++)
        live += segment->slots[s].kept ? segment->slots[s].bytes : 0;
    for (int p = segment->first, born = 0; p < segment->end; p++) {
        const cd_task *task = &program->tasks[p];
        for (; born < segment->slot_count && segment->slots[born].first == p; born++)
            live += segment->slots[born].kept ? 0 : segment->slots[born].bytes;
        int64_t copies = 0, dying = 0;
        for (int i = 0; i < task->primitive->operand_count; i++) {
            int index = task->uses[i].slot;
            bool repeated = index == CD_NONE;
            for (int k = 0; k < i; k++)
                repeated |= task->uses[k].slot == index;
            copies += task->uses[i].copy_bytes;
            if (!repeated && !segment->slots[index].kept && segment->slots[index].last == p)
                dying += segment->slots[index].bytes;
        }
        most = cd_max(most, live + copies);
        live -= dying;
    }
    return most;
}

void cd_segment_measure(cd_program *program, cd_segment *segment, const cd_split *tiles) {
    segment->tiles = *tiles;
    segment->rounds = cd_split_count(tiles, CD_DIGITS_ALL);
    for (int s = 0; s < segment->slot_count; s++)
        segment->slots[s].band[0].parts = 0;
    for (int p = segment->end - 1; p >= segment->first; p--)
        bound_task(program, segment, &program->tasks[p]);
    for (int s = 0; s < segment->slot_count; s++)
        settle_slot(program, segment, &segment->slots[s]);
    for (int p = segment->first; p < segment->end; p++) {
        cd_task *task = &program->tasks[p];
        for (int i = 0; i < task->primitive->operand_count; i++)
            task->uses[i].copy_bytes = 0;
        if (task->primitive->kernel.kind == CD_KERNEL_CONV)
            settle_conv(program, segment, task);
    }
    for (int s = 0; s < segment->slot_count; s++) {
        cd_slot *slot = &segment->slots[s];
        const cd_home *home = &program->homes[slot->tensor];
        slot->bytes = cd_lengths_volume(slot->length) * cd_type_bytes(slot->type);
        slot->borrows = !slot->made && !slot->kept && slot->type == home->type &&
                        !(home->layout.partial & cd_split_used(&home->layout.split));
    }
    segment->tile_bytes = most_tile_bytes(program, segment);
    cd_cost_segment(program, segment);
}

void cd_segment_append(cd_program *program, int end, const cd_split *tiles) {
    cd_segment *segment = &program->segments[program->segment_count++];
    CD_REQUIRE(
        cd_segment_link(program, segment, program->segment_count > 1 ? segment[-1].end : 0, end));
    cd_segment_measure(program, segment, tiles);
    for (int s = 0; s < segment->slot_count; s++)
        if (segment->slots[s].stored)
            cd_home_set_type(&program->homes[segment->slots[s].tensor], segment->slots[s].type);
}
