// Maps run a block at a time: a few rows of a few columns, laid end to end in a register that stays
// in L1. Axes that every operand steps through evenly are merged first, so blocks are full whatever
// the number of channels, and what does not change from block to block is computed once.
#pragma once

#include "kernels/cpu/cpu.h"

enum { CD_MAP_ROWS = CD_AXES - 2, CD_MAP_COLUMNS = CD_AXES - 1 };
enum { CD_MAP_BLOCK = 512, CD_MAP_LONGEST_BLOCK = 768 };

// What steps through the domain: the operands, the position on each axis, and the random counter.
enum { CD_WALK_POSITION = CD_OPERANDS, CD_WALK_COUNTER = CD_WALK_POSITION + CD_AXES, CD_WALKS };

typedef struct {
    int64_t origin, step[CD_AXES];
    unsigned axes; // a bit for each axis on which it moves
} cd_walk;

typedef struct {
    unsigned axes;
    bool uniform;
    int slot;   // its register
    int output; // that it may be computed straight into, or -1
} cd_map_value;

typedef struct {
    const cd_call *call;
    const cd_map *map;
    bool reduces;
    cd_walk walk[CD_WALKS];
    int64_t extent[CD_AXES], block[CD_AXES], blocks[CD_AXES];
    int order[CD_AXES];   // of the loops over blocks, outermost first; reduced axes come last
    int inner;            // the axis that changes from each block to the next
    unsigned kept;        // a bit for each axis that is not reduced
    int64_t group_blocks; // consecutive blocks that are reduced together
    int64_t slot_bytes;

    cd_map_value value[CD_MAP_LENGTH];
    uint8_t leaf[CD_MAP_LENGTH]; // instructions without arguments
    int leaves;
    cd_block_step outer_step[CD_MAP_LENGTH], inner_step[CD_MAP_LENGTH];
    int outer_steps, inner_steps;
} cd_map_plan;

// False for the few shapes that it leaves to the reference kernel.
bool cd_map_plan_make(const cd_cpu *cpu, const cd_call *call, cd_map_plan *plan);
