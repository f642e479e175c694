// One launch of a kernel of ours. Its program is compiled in as constants, so each distinct program
// becomes straight-line code for the card at hand; its arguments are passed at the launch.
#pragma once

#include "base/kernel.h"

enum { CD_BLOCK_THREADS = 256, CD_VECTOR = 4 };

// A map's domain, with the channel axis cut in two where runs of channels are reduced.
enum { CD_LOOPS = CD_AXES + 1 };

// What a map needs to know of a point is affine in its coordinates: the offset in each operand, the
// global position on each axis, and the counter of the random numbers.
enum {
    CD_INDEX_POSITION = CD_OPERANDS,
    CD_INDEX_COUNTER = CD_INDEX_POSITION + CD_AXES,
    CD_INDICES
};

// How an index moves over the points of a vector.
typedef enum {
    CD_WALK_UNUSED,
    CD_WALK_SAME,
    CD_WALK_ALIGNED, // by 1, and one aligned access covers the vector
    CD_WALK_STRIDED,
    CD_WALK_DIVIDED, // by the channel over a divisor
} cd_thread_walk;

// It holds only int32_t, so it is hashed as memory and written out as a flat list of numbers.
typedef struct {
    int32_t kind; // a cd_kernel_kind
    int32_t type[CD_OPERANDS];
    // Of a gather:
    int32_t variant; // the pass of a convolution; or whether backward, transposed or to space
    int32_t window[4][CD_SPATIAL]; // of a max pool
    // Of a map:
    int32_t length, inputs, outputs, wide;
    int32_t lanes;                    // points in a vector: 1 or CD_VECTOR
    int32_t kept_loops, summed_loops; // the kept ones come first
    int32_t vector_loop;              // the last of the kept, or of the summed
    int32_t masked;                   // the loops overhang the domain's channels
    int32_t walk[CD_INDICES];
    int32_t result[CD_MAP_OUTPUTS], reduction[CD_MAP_OUTPUTS];
    struct {
        int32_t op, a, b, c;
    } code[CD_MAP_LENGTH];
} cd_cuda_program;

typedef struct {
    int64_t start, stride[CD_LOOPS];
} cd_index;

typedef struct {
    void *data[CD_OPERANDS];
    cd_index index[CD_INDICES];
    int64_t divisor[CD_OPERANDS];
    int64_t extent[CD_LOOPS]; // the vector loop's counts vectors
    int64_t kept, summed;     // the products of the extents
    int64_t channel_begin, channel_end;
    // A reducing block is kept_threads by summed_threads, a power of 2. The summed points are dealt
    // to `slices` blocks, whose results lie `slice_stride` elements apart.
    int32_t kept_threads, summed_threads, slices;
    int64_t slice_stride;
    const cd_scalars *scalars;
    double wide_constant[CD_MAP_LENGTH];
    float constant[CD_MAP_LENGTH];
} cd_map_arguments;

typedef struct {
    cd_kernel kernel;
    cd_view operand[CD_CONV_OPERANDS];
    int64_t count; // of threads that have work
} cd_gather_arguments;

typedef struct {
    cd_cuda_program program;
    int64_t blocks;
    int threads;
    union {
        cd_map_arguments map;
        cd_gather_arguments gather;
    } arguments;
} cd_cuda_launch;
