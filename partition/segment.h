// A run of primitives as a segment: its slots, and their sizes under a tiling. A segment uses the
// tasks of its primitives, so of segments that overlap only the last one linked is valid.
#pragma once

#include "partition/program.h"

// False if primitives [first, end) cannot share their tiles.
bool cd_segment_link(cd_program *program, cd_segment *segment, int first, int end);

// Sizes and prices a linked segment.
void cd_segment_measure(cd_program *program, cd_segment *segment, const cd_split *tiles);

// Links and measures the program's next segment, and settles the types of the homes that it fills.
void cd_segment_append(cd_program *program, int end, const cd_split *tiles);

// When a slot's buffer is in use.
cd_span cd_slot_life(const cd_segment *segment, const cd_slot *slot);

int64_t cd_lengths_volume(const int64_t length[CD_AXES]);
