#include "partition/cost.h"

#include <math.h>

#include "partition/segment.h"

// One instruction of a map, on one element, takes as long as this many flops of a convolution.
static const double flops_per_instruction = 8;

// Each break in a stream of memory costs as much as this many bytes.
static const double run_start_bytes = 1024;

// To gather one contiguous run of a home in host memory.
static const double host_run_seconds = 2e-8;

cd_place cd_spill_place(const cd_machine *machine) {
    return machine->host_memory ? CD_PLACE_FILE : CD_PLACE_HOST;
}

double cd_cost_spill(const cd_machine *machine, cd_place place, double bytes, double runs) {
    if (place == CD_PLACE_DEVICE)
        return 0;
    double seconds = machine->host_memory ? 0 : bytes / machine->bus_bytes_per_second;
    if (place == CD_PLACE_HOST)
        return seconds + runs * host_run_seconds;
    return seconds + bytes / machine->file_bytes_per_second + runs * machine->file_call_seconds;
}

double cd_cost_slot_spill(const cd_machine *machine, const cd_slot *slot, cd_place place) {
    return cd_cost_spill(machine, place, slot->moves * (double)slot->bytes, slot->runs);
}

double cd_cost_exchange(const cd_machine *machine, bool network, double bytes, double peers) {
    double latency = network ? machine->network_latency_seconds : machine->node_latency_seconds;
    double rate = network ? machine->network_bytes_per_second : machine->node_bytes_per_second;
    return latency * (1 + peers / 4) + bytes / rate;
}

cd_conv_shape cd_task_conv_shape(const cd_task *task) {
    cd_view operands[CD_CONV_OPERANDS] = {{0}};
    for (int i = 0; i < CD_CONV_OPERANDS; i++)
        for (int axis = 0; task->uses[i].slot != CD_NONE && axis < CD_AXES; axis++) {
            operands[i].type = task->uses[i].type;
            operands[i].box.end[axis] = cd_max(task->uses[i].length[axis], 1);
        }
    cd_conv_shape shape = cd_conv_shape_of(&task->primitive->kernel.conv, operands);
    // The lengths are bounds, and a tile within the image has less padding than one at its edge.
    for (int i = 0; i < CD_SPATIAL; i++) {
        int64_t padding = shape.before[i] + shape.after[i];
        if (padding <= -shape.stride[i]) {
            shape.x[i] += padding;
            padding = 0;
        }
        shape.before[i] = cd_min(shape.before[i], cd_max(padding, 0));
        shape.after[i] = padding - shape.before[i];
    }
    return shape;
}

static double use_bytes(const cd_segment *segment, const cd_use *use) {
    if (use->slot == CD_NONE)
        return 0;
    return (double)(cd_lengths_volume(use->length) * cd_type_bytes(segment->slots[use->slot].type));
}

static double copy_seconds(const cd_machine *machine, double bytes) {
    return machine->launch_seconds + 2 * bytes / machine->cache_bytes_per_second;
}

static double conv_seconds(const cd_program *program, const cd_segment *segment, cd_task *task) {
    const cd_machine *machine = &program->request->machine;
    cd_conv_shape shape = cd_task_conv_shape(task);
    task->workspace_bytes = cd_min(machine->conv_workspace_bytes(machine, &shape),
                                   program->request->limits.buffer_bytes);
    task->binds = !machine->conv_binds || machine->conv_binds(machine, &shape);
    task->flops = cd_conv_flops(&shape);
    double seconds = machine->conv_seconds(machine, &shape);
    for (int i = 0; i < CD_CONV_OPERANDS; i++) {
        const cd_use *use = &task->uses[i];
        // Room for a copy is set aside wherever one might be needed; most often none is.
        bool copied = use->copy_bytes && use->type != segment->slots[use->slot].type;
        for (int axis = CD_D; use->copy_bytes && axis < CD_AXES; axis++)
            copied |= use->length[axis] != segment->slots[use->slot].length[axis];
        seconds += copied ? copy_seconds(machine, (double)use->copy_bytes) : 0;
    }
    return seconds;
}

// With all of its operands in the cache.
static double kernel_seconds(const cd_program *program, const cd_segment *segment, cd_task *task) {
    const cd_machine *machine = &program->request->machine;
    const cd_kernel *kernel = &task->primitive->kernel;
    if (kernel->kind == CD_KERNEL_CONV)
        return conv_seconds(program, segment, task);
    double bytes = 0, points = 0;
    for (int i = 0; i < task->primitive->operand_count; i++) {
        bytes += use_bytes(segment, &task->uses[i]);
        if (task->uses[i].slot != CD_NONE)
            points = fmax(points, (double)cd_lengths_volume(task->uses[i].length));
    }
    bool map = kernel->kind == CD_KERNEL_MAP, reduces = map && kernel->map->reduction[0];
    task->workspace_bytes =
        reduces ? cd_min(machine->reduce_workspace_bytes, program->request->limits.buffer_bytes)
                : 0;
    task->flops = 0;
    double instructions = points * (map ? kernel->map->length : 4);
    return machine->launch_seconds + bytes / machine->cache_bytes_per_second +
           instructions * flops_per_instruction / machine->flops_per_second;
}

static bool spans_nodes(const cd_machine *machine, const cd_split *split, cd_digits digits) {
    digits &= cd_split_used(split);
    cd_digits from_first = CD_DIGITS_ALL & ~((digits & -digits) - 1);
    return digits && cd_split_count(split, from_first) > machine->ranks_per_node;
}

// Of one move.
static double exchange_seconds(const cd_program *program, const cd_segment *segment,
                               cd_slot *slot) {
    const cd_machine *machine = &program->request->machine;
    const cd_home *home = &program->homes[slot->tensor];
    const cd_layout *layout = &home->layout;
    const cd_split *split = &program->tasks[slot->first].split;
    cd_digits crossed = cd_layout_free_digits(layout) & ~slot->paired;
    double copies = (double)cd_split_count(&layout->split, crossed), peers = copies, own = 1;
    for (int axis = 0; axis < CD_AXES; axis++) {
        const cd_band *band = &slot->band[axis];
        double holders = (double)cd_split_count(&layout->split, layout->digits[axis]);
        double length = fmax((double)slot->length[axis], 1), share = 1 / holders;
        if (holders == 1)
            continue;
        if (cd_split_nested(split, band->digits, &layout->split, layout->digits[axis])) {
            double halo = fmax(length - ceil((double)home->extent[axis] / (double)band->parts), 0);
            share = 1 - halo / length / (double)cd_split_count(&segment->tiles, band->digits);
        }
        if (share == 1)
            continue;
        own *= share;
        peers *= fmin(holders, 1 + ceil(length / (double)cd_home_length(home, axis)));
        crossed |= layout->digits[axis];
    }
    if (cd_split_count(&layout->split, CD_DIGITS_ALL) < cd_split_count(split, CD_DIGITS_ALL))
        own = 0;
    double bytes = (double)slot->bytes * (copies - own);
    slot->exchange_bytes = bytes * slot->moves;
    return cd_cost_exchange(machine, spans_nodes(machine, &layout->split, crossed), bytes, peers) +
           bytes / machine->memory_bytes_per_second;
}

static double all_reduce_seconds(const cd_program *program, cd_slot *slot) {
    const cd_machine *machine = &program->request->machine;
    double bytes = (double)program->homes[slot->tensor].bytes;
    double passes = cd_program_passes(program, slot->first);
    slot->exchange_bytes = bytes / passes;
    return ceil(log2(machine->ranks)) / passes *
           cd_cost_exchange(machine, machine->ranks > machine->ranks_per_node, bytes, 0);
}

static void count_moves(const cd_program *program, const cd_segment *segment, cd_slot *slot) {
    const cd_home *home = &program->homes[slot->tensor];
    cd_digits digits = 0;
    double runs = 1;
    bool broken = false;
    for (int axis = CD_C; axis >= 0; axis--) {
        digits |= slot->band[axis].digits;
        runs *= broken ? (double)slot->length[axis] : 1;
        broken |= slot->length[axis] < cd_home_length(home, axis);
    }
    slot->moves = (double)segment->rounds;
    for (int i = CD_CUTS - 1; slot->kept && i >= 0; i--) {
        cd_cut cut = cd_fold_order[i];
        if (digits & 1U << cut && segment->tiles.factor[cut] > 1)
            break;
        slot->moves /= segment->tiles.factor[cut];
    }
    slot->moves *= slot->accumulates ? 2 : 1;
    slot->runs = runs * slot->moves;
}

// The share of its rounds in which a slot is copied: a slab at the edge of a rank's part has a
// halo.
static double copied_share(const cd_program *program, const cd_segment *segment,
                           const cd_slot *slot) {
    const cd_home *home = &program->homes[slot->tensor];
    const cd_layout *layout = &home->layout;
    if (slot->viewable || !slot->borrows)
        return !slot->viewable;
    double own = 1;
    bool inner = false;
    for (int axis = 0; axis < CD_AXES; axis++) {
        const cd_band *band = &slot->band[axis];
        int64_t holders = cd_split_count(&layout->split, layout->digits[axis]);
        if ((inner && slot->length[axis] != cd_home_length(home, axis)) ||
            !cd_split_nested(&program->tasks[slot->first].split, band->digits, &layout->split,
                             layout->digits[axis]))
            return 1;
        if (holders > 1 && !cd_band_within_share(band, home->extent[axis]))
            own *= fmax(1 - (holders > 2 ? 2 : 1) /
                                (double)cd_split_count(&segment->tiles, band->digits),
                        0);
        inner |= slot->length[axis] > 1;
    }
    return 1 - own;
}

// Of one pass over the segment.
static double slot_seconds(const cd_program *program, cd_segment *segment, cd_slot *slot) {
    const cd_machine *machine = &program->request->machine;
    const cd_home *home = &program->homes[slot->tensor];
    double bytes = (double)slot->bytes, memory_seconds = bytes / machine->memory_bytes_per_second;
    bool cached = segment->tile_bytes <= machine->cache_bytes;
    slot->moves = slot->runs = slot->exchange_bytes = 0;
    double passes = (slot->readers + slot->made) * (double)segment->rounds;
    if (slot->made && !slot->stored)
        return cached ? 0 : passes * memory_seconds;

    count_moves(program, segment, slot);
    memory_seconds += slot->runs / slot->moves * run_start_bytes / machine->memory_bytes_per_second;
    double seconds = cached ? 0 : passes * memory_seconds;
    if (cached && home->bytes > machine->cache_bytes / 2)
        seconds += slot->moves * memory_seconds;
    if (home->place == CD_PLACE_FEED)
        return seconds + cd_cost_slot_spill(machine, slot, CD_PLACE_FILE);
    if (home->bytes > cd_request_small_bytes(program->request))
        segment->spill_seconds += cd_cost_slot_spill(machine, slot, cd_spill_place(machine));
    seconds += copied_share(program, segment, slot) * slot->moves *
               (copy_seconds(machine, bytes) + (cached ? 0 : 2 * memory_seconds));
    if (!slot->local)
        seconds += (slot->made ? (double)segment->rounds : slot->moves) *
                   exchange_seconds(program, segment, slot);
    if (cd_slot_all_reduces(program, slot))
        seconds += all_reduce_seconds(program, slot);
    return seconds;
}

// Tiles are priced as the largest, but some hold a sample fewer.
static double fullness(const cd_segment *segment, const cd_task *task) {
    int64_t tiles = segment->tiles.factor[CD_CUT_SAMPLE];
    if (!task->primitive->batched || tiles == 1)
        return 1;
    int64_t samples = cd_ceil_divide(task->space[CD_CUT_SAMPLE], task->split.factor[CD_CUT_SAMPLE]);
    return (double)samples / (double)cd_round_up(samples, tiles);
}

void cd_cost_segment(cd_program *program, cd_segment *segment) {
    segment->seconds = segment->spill_seconds = 0;
    for (int p = segment->first; p < segment->end; p++) {
        cd_task *task = &program->tasks[p];
        double rounds = (double)segment->rounds * fullness(segment, task);
        task->seconds = kernel_seconds(program, segment, task) * rounds;
        task->flops *= rounds;
        segment->seconds += task->seconds;
    }
    for (int s = 0; s < segment->slot_count; s++) {
        cd_task *task = &program->tasks[segment->slots[s].first];
        double seconds =
            slot_seconds(program, segment, &segment->slots[s]) * fullness(segment, task);
        task->seconds += seconds;
        segment->seconds += seconds;
    }
}
