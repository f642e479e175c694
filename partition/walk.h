// The boxes of one rank in one round of a segment. Each stored result is divided into owned boxes;
// from those, the segment is walked in reverse to find what each primitive has to compute and read.
#pragma once

#include "partition/program.h"

// A box of an iteration space.
typedef struct {
    cd_span span[CD_CUTS];
} cd_portion;

typedef struct {
    cd_portion *portions; // for each primitive of the segment
    cd_box *boxes;        // for each slot: what is loaded or made
    cd_box *owned;        // for each slot: what is stored
} cd_walk;

// With room for any segment of the programs.
cd_walk cd_walk_create(cd_pool *pool, const cd_program *const *programs, int count);

// `samples` are those of this group, which may be fewer than the program's.
void cd_walk_segment(cd_walk *walk, const cd_program *program, const cd_segment *segment, int rank,
                     int64_t round, int64_t samples);

// Its output may still have a box: a sum of nothing.
bool cd_portion_empty(const cd_portion *portion);

cd_box cd_portion_box(const cd_portion *portion, const cd_task *task, const cd_operand *operand,
                      const int64_t extent[CD_AXES]);

// What moves between a rank's tile and one holder's part of its home.
cd_box cd_home_overlap(const cd_home *home, cd_digits paired, const cd_box *tile, int rank,
                       int holder);
