// The operations of a map, its random numbers and its reductions.
#pragma once

#include <math.h>

#include "base/kernel.h"
#include "base/random.h"

// The body of cd_op_float and cd_op_double, given the C library's functions for the type.
#define CD_OP_SWITCH(absolute, exponential, logarithm, root, hyperbolic_tangent, error_function)   \
    switch (op) {                                                                                  \
    case CD_OP_NEGATE:                                                                             \
        return -a;                                                                                 \
    case CD_OP_ABS:                                                                                \
        return absolute(a);                                                                        \
    case CD_OP_EXP:                                                                                \
        return exponential(a);                                                                     \
    case CD_OP_LOG:                                                                                \
        return logarithm(a);                                                                       \
    case CD_OP_SQRT:                                                                               \
        return root(a);                                                                            \
    case CD_OP_TANH:                                                                               \
        return hyperbolic_tangent(a);                                                              \
    case CD_OP_ERF:                                                                                \
        return error_function(a);                                                                  \
    case CD_OP_RELU:                                                                               \
        return a < 0 ? 0 : a;                                                                      \
    case CD_OP_ADD:                                                                                \
        return a + b;                                                                              \
    case CD_OP_SUBTRACT:                                                                           \
        return a - b;                                                                              \
    case CD_OP_MULTIPLY:                                                                           \
        return a * b;                                                                              \
    case CD_OP_DIVIDE:                                                                             \
        return a / b;                                                                              \
    case CD_OP_MAX:                                                                                \
        return a > b || isnan(a) ? a : b;                                                          \
    case CD_OP_MIN:                                                                                \
        return a < b || isnan(a) ? a : b;                                                          \
    case CD_OP_LESS:                                                                               \
        return a < b ? 1 : 0;                                                                      \
    case CD_OP_EQUAL:                                                                              \
        return a == b ? 1 : 0;                                                                     \
    case CD_OP_GATE:                                                                               \
        return b > 0 ? a : 0;                                                                      \
    default:                                                                                       \
        return a != 0 ? b : c;                                                                     \
    }

// For operations from CD_OP_NEGATE on. A map that is not wide rounds every result to fp32, so that
// a value computed again equals the one that was stored.
CD_INLINE float cd_op_float(cd_op op, float a, float b, float c) {
    CD_OP_SWITCH(fabsf, expf, logf, sqrtf, tanhf, erff);
}

CD_INLINE double cd_op_double(cd_op op, double a, double b, double c) {
    CD_OP_SWITCH(fabs, exp, log, sqrt, tanh, erf);
}

// CD_OP_RANDOM is cd_random_uniform of a key for the sample and a counter for the place in it, so
// consecutive channels have consecutive counters.
CD_INLINE uint64_t cd_map_random_key(const cd_scalars *scalars, uint64_t stream, int64_t sample) {
    return cd_random_mix(cd_random_mix(scalars->random_key, stream),
                         (uint64_t)(scalars->first_sample + sample));
}

CD_INLINE uint64_t cd_map_random_counter(const int64_t extent[CD_AXES],
                                         const int64_t position[CD_AXES]) {
    int64_t counter = 0;
    for (int axis = CD_D; axis < CD_AXES; axis++)
        counter = counter * extent[axis] + position[axis];
    return (uint64_t)counter;
}

CD_INLINE float cd_map_random(const cd_scalars *scalars, uint64_t stream,
                              const int64_t extent[CD_AXES], const int64_t position[CD_AXES]) {
    return cd_random_uniform(cd_map_random_key(scalars, stream, position[CD_N]),
                             cd_map_random_counter(extent, position));
}

// The offset of the element of an operand that serves a point of the domain.
CD_INLINE int64_t cd_map_offset(const cd_view *operand, const int64_t divisor[CD_AXES],
                                const int64_t point[CD_AXES]) {
    int64_t position[CD_AXES];
    for (int axis = 0; axis < CD_AXES; axis++)
        position[axis] =
            divisor[axis] > 1 ? point[axis] / divisor[axis] : point[axis] * divisor[axis];
    return cd_view_offset(operand, position);
}

// The points of a domain that are reduced into one position of the outputs.
CD_INLINE cd_box cd_map_gathered(const cd_box *domain, const int64_t divisor[CD_AXES],
                                 const int64_t position[CD_AXES]) {
    cd_box points = *domain;
    for (int axis = 0; axis < CD_AXES; axis++)
        if (divisor[axis] != 0) {
            points.begin[axis] = position[axis] * divisor[axis];
            points.end[axis] = points.begin[axis] + divisor[axis];
        }
    return cd_box_intersect(&points, domain);
}

CD_INLINE double cd_reduction_start(cd_reduction reduction) {
    return reduction == CD_REDUCE_MAX ? -INFINITY : 0;
}

// Joins two partial results.
CD_INLINE double cd_reduction_join(cd_reduction reduction, double a, double b) {
    return cd_op_double(reduction == CD_REDUCE_MAX ? CD_OP_MAX : CD_OP_ADD, a, b, 0);
}

CD_INLINE double cd_reduction_take(cd_reduction reduction, double total, double value) {
    return cd_reduction_join(reduction, total,
                             reduction == CD_REDUCE_SQUARES ? value * value : value);
}
