// Cuts a divided program into segments, and each segment into tiles.
#pragma once

#include "partition/program.h"

typedef struct {
    int64_t tile_bytes; // a primitive whose smallest tile is larger runs in that, alone
    bool spilling;      // count every large home as off the device: fewer, longer segments
} cd_budget;

// Segments grow for as long as one more primitive costs no more inside than after. Gives the most
// that any tile takes.
int64_t cd_tiling_choose(cd_program *program, const cd_budget *budget);
