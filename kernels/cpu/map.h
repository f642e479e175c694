// Maps run a block at a time: a few rows of a few columns, laid end to end. Axes that every operand
// steps through evenly are merged first, so blocks are full whatever the number of channels. What
// does not change from block to block is computed once, and the rest by a program for a machine
// whose one register holds a strip of the block.
#pragma once

#include "kernels/cpu/cpu.h"

enum { CD_MAP_ROWS = CD_AXES - 2, CD_MAP_COLUMNS = CD_AXES - 1 };
enum { CD_MAP_LONGEST_BLOCK = 2048 };

// What steps through the domain: the operands, the position on each axis, and the random counter.
enum { CD_WALK_POSITION = CD_OPERANDS, CD_WALK_COUNTER = CD_WALK_POSITION + CD_AXES, CD_WALKS };

typedef struct {
    int64_t origin, step[CD_AXES];
    unsigned axes; // a bit for each axis on which it moves
} cd_map_walk;

// The machine's values are the instructions' results, then the operands.
enum { CD_VALUE_OPERAND = CD_MAP_LENGTH, CD_VALUES = CD_VALUE_OPERAND + CD_OPERANDS };

typedef struct {
    unsigned axes;
    bool in_place; // it is an operand's own memory
    cd_pace pace;
    int offset_bytes; // in a worker's buffers
} cd_map_value;

// A load, an operation and a store for each instruction; a fetch, a load and a store for operands.
typedef struct {
    int length;
    cd_strip_step step[3 * CD_VALUES];
} cd_strip_program;

// A worker's scratch starts with this, and its buffers follow.
typedef struct {
    double totals[CD_MAP_OUTPUTS][CD_MAP_LONGEST_BLOCK + CD_MOST_LANES];
} cd_map_totals;

typedef struct {
    cd_map_totals own, carried; // the second for a group that an earlier worker began
} cd_map_ledger;

typedef struct {
    const cd_call *call;
    const cd_map *map;
    const cd_routines *routines;
    bool reduces;
    cd_map_walk walk[CD_WALKS];
    int64_t extent[CD_AXES], block[CD_AXES], blocks[CD_AXES];
    int order[CD_AXES];   // of the loops over blocks, outermost first; reduced axes come last
    int inner;            // the axis that changes from each block to the next
    unsigned kept;        // a bit for each axis that is not reduced
    int64_t group_blocks; // consecutive blocks that are reduced together
    bool streams;         // all the blocks along the inner axis can run as one

    cd_map_value value[CD_VALUES];
    uint8_t leaf[CD_MAP_LENGTH]; // instructions without arguments
    int leaves;
    cd_strip_program outer_program, inner_program;
} cd_map_plan;

// False for the few shapes that it leaves to the reference kernel.
bool cd_map_plan_make(const cd_cpu *cpu, const cd_call *call, cd_map_plan *plan);

// The second half of that: the values and the programs, given the loops and the values' axes.
void cd_map_compile(cd_map_plan *plan);

// ---- A place in the loops over blocks.

typedef struct {
    const cd_map_plan *plan;
    int64_t index[CD_AXES]; // of the block's first point
    int64_t run;            // blocks along the inner axis that are taken at once
    cd_strip_value value[CD_VALUES];
} cd_map_cursor;

// The part of a walk in the block.
typedef struct {
    int64_t origin, rows, columns, row_step, column_step;
} cd_map_part;

// On axes outside `axes` the block is taken at its full size, so that a value serves later ones
// too.
static inline int64_t cd_map_extent(const cd_map_cursor *at, int axis, unsigned axes) {
    const cd_map_plan *plan = at->plan;
    if (!(axes >> axis & 1))
        return plan->block[axis];
    return cd_min(plan->block[axis] * (axis == plan->inner ? at->run : 1),
                  plan->extent[axis] - at->index[axis]);
}

static inline int64_t cd_map_count(const cd_map_cursor *at, unsigned axes) {
    return cd_map_extent(at, CD_MAP_ROWS, axes) * cd_map_extent(at, CD_MAP_COLUMNS, axes);
}

static inline cd_map_part cd_map_part_of(const cd_map_cursor *at, int index, unsigned axes) {
    const cd_map_walk *walk = &at->plan->walk[index];
    cd_map_part part = {walk->origin, cd_map_extent(at, CD_MAP_ROWS, axes),
                        cd_map_extent(at, CD_MAP_COLUMNS, axes), walk->step[CD_MAP_ROWS],
                        walk->step[CD_MAP_COLUMNS]};
    for (int axis = 0; axis < CD_AXES; axis++)
        part.origin += at->index[axis] * walk->step[axis];
    return part;
}

static inline cd_type cd_map_type(const cd_map *map) {
    return map->wide ? CD_F64 : CD_F32;
}

// Gives an instruction without arguments its value in the block.
void cd_map_fetch(cd_map_cursor *at, int instruction);

// Writes rows that lie `from_step` apart to an operand.
void cd_map_store(const cd_map_cursor *at, int operand, const cd_map_part *part, cd_supply from,
                  int64_t from_step);
