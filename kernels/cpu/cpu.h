// The CPU device, and the kernels that it runs.
#pragma once

#include "base/device.h"
#include "kernels/arithmetic/window.h"
#include "kernels/cpu/routines.h"

// The planner describes one too, with no scratch, so that it makes the choices that a run will.
typedef struct {
    cd_device device;
    const cd_routines *routines;
    bool multiplies_bf16;
    int threads;
    int64_t scratch_floats; // for each thread: what a kernel keeps in its core's cache
    float *scratch;
    struct cd_bound_conv *bound; // oneDNN's convolutions
    int64_t unbound_kernels;     // how many more of them the plan allows
} cd_cpu;

cd_cpu cd_cpu_outline(int level, int threads);

static inline int64_t cd_cpu_scratch_bytes(const cd_cpu *cpu) {
    return cpu->scratch_floats * cpu->threads * 4;
}

static inline float *cd_cpu_scratch(const cd_cpu *cpu, int worker) {
    return cpu->scratch + worker * cpu->scratch_floats;
}

// Runs `work` once for each worker, on the caller alone if there is one. How work is divided
// depends on nothing but the number of workers, so results repeat from run to run.
typedef void cd_cpu_work(const void *job, int worker, int workers);
void cd_cpu_parallel(const cd_cpu *cpu, int workers, cd_cpu_work *work, const void *job);

// How many workers it pays to wake for so many cycles of one core.
int cd_cpu_workers(const cd_cpu *cpu, double cycles);

// The smallest multiple of `unit` that covers `extent` in as few blocks as `most` would.
static inline int64_t cd_even_block(int64_t extent, int64_t most, int64_t unit) {
    int64_t blocks = cd_ceil_divide(extent, cd_max(most / unit, 1) * unit);
    return cd_round_up(cd_ceil_divide(extent, blocks), unit);
}

// An odd number of cache lines: rows this far apart spread over all the sets of a cache.
static inline int64_t cd_odd_lines(int64_t floats) {
    return (cd_ceil_divide(floats, CD_MOST_LANES) | 1) * CD_MOST_LANES;
}

cd_status cd_cpu_conv_bind(cd_cpu *cpu, const cd_call *call);
cd_status cd_cpu_conv(cd_cpu *cpu, const cd_call *call);
void cd_cpu_map(const cd_cpu *cpu, const cd_call *call);
void cd_cpu_copy(const cd_cpu *cpu, const cd_view *to, const cd_view *from, cd_combine combine);
void cd_cpu_fill(const cd_cpu *cpu, const cd_view *to, double value);

void cd_cpu_gate(const cd_cpu *cpu, const cd_view *to, const cd_view *gate);

// These decline doubles and very large windows, which the reference kernels then take.
bool cd_cpu_max_pool(const cd_cpu *cpu, const cd_call *call);
bool cd_cpu_resample(const cd_cpu *cpu, const cd_call *call);

void cd_cpu_shuffle(const cd_cpu *cpu, const cd_call *call);

// A cycle is the time in which a core does two vector multiply-adds.
typedef struct {
    int64_t workspace_bytes;
    double cycles;
    bool by_library;
} cd_conv_cost;

// Of one multiply-add in a product that is so many vectors wide. A lone one waits on its own sums.
static inline double cd_multiply_cycles(int64_t vectors) {
    return vectors == 1 ? 0.75 : 0.53;
}

cd_conv_cost cd_cpu_conv_cost(const cd_cpu *cpu, const cd_conv_shape *given);
