// The lives of a program's buffers, their offsets, and the peaks that follow.
#pragma once

#include "partition/program.h"

// Once the segments are there: when each home is in use, and when it is idle longest.
void cd_memory_find_lives(cd_program *program);

// Once the homes have places: every offset, and the size of each arena.
void cd_memory_lay_out(cd_program *program);

// The bytes on the device while each primitive runs, were there no gaps between buffers.
int64_t *cd_memory_timeline(cd_pool *pool, cd_program *program);

typedef struct {
    int64_t host_bytes, device_bytes, largest_buffer_bytes, scratch_bytes;
    int64_t bound_kernels;
} cd_peak;

// Of programs that take turns in the same arenas. On the CPU, the device's peak is the host's.
cd_peak cd_memory_peak(const cd_program *const *programs, int count);

// What the device's arena may take.
int64_t cd_memory_device_room(const cd_program *program);

// The largest ratio of a peak to its limit. A plan fits if this is at most 1.
double cd_peak_strain(const cd_peak *peak, const cd_request *request);
