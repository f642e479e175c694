// A map's instructions and reductions, each as one loop over a block in L1.
#pragma once

#include "base/random.h"
#include "kernels/arithmetic/map.h"
#include "kernels/cpu/vector/functions.h"

INLINE mask is_nan(vector x) {
    return (mask)magnitude(x) > (mask)splat(INFINITY);
}

INLINE vector apply(cd_op op, vector a, vector b, vector c) {
    switch (op) {
    case CD_OP_NEGATE:
        return -a;
    case CD_OP_ABS:
        return magnitude(a);
    case CD_OP_EXP:
        return exponential(a);
    case CD_OP_LOG:
        return logarithm(a);
    case CD_OP_SQRT:
        return square_root(a);
    case CD_OP_TANH:
        return hyperbolic_tangent(a);
    case CD_OP_ERF:
        return error_function(a);
    case CD_OP_RELU:
        return at_least(a, splat(0));
    case CD_OP_ADD:
        return a + b;
    case CD_OP_SUBTRACT:
        return a - b;
    case CD_OP_MULTIPLY:
        return a * b;
    case CD_OP_DIVIDE:
        return a / b;
    case CD_OP_MAX:
        return choose((a > b) | is_nan(a), a, b);
    case CD_OP_MIN:
        return choose((a < b) | is_nan(a), a, b);
    case CD_OP_LESS:
        return choose(a < b, splat(1), splat(0));
    case CD_OP_EQUAL:
        return choose(a == b, splat(1), splat(0));
    case CD_OP_GATE:
        return where_positive(b, a);
    default:
        return choose(a != 0, b, c);
    }
}

INLINE void apply_to_block(cd_op op, const cd_block_step *step, const cd_block_value *value,
                           int64_t count) {
    const float *from[3];
    int64_t advance[3];
    UNROLL for (int i = 0; i < 3; i++) {
        const cd_block_value *argument = &value[step->argument[i < cd_op_arity(op) ? i : 0]];
        from[i] = argument->data;
        advance[i] = argument->uniform ? 0 : LANES;
    }
    float *to = value[step->result].data, *end = to + (step->uniform ? 1 : count);
    for (; to < end; to += LANES) {
        store(to, apply(op, load(from[0]), load(from[1]), load(from[2])));
        UNROLL for (int i = 0; i < 3; i++) from[i] += advance[i];
    }
}

#define BLOCK_CASE(op)                                                                             \
    case op:                                                                                       \
        apply_to_block(op, step, value, count);                                                    \
        break

static void compute(const cd_block_step *step, int steps, const cd_block_value *value,
                    int64_t count) {
    for (const cd_block_step *end = step + steps; step < end; step++)
        switch (step->op) {
            BLOCK_CASE(CD_OP_NEGATE);
            BLOCK_CASE(CD_OP_ABS);
            BLOCK_CASE(CD_OP_EXP);
            BLOCK_CASE(CD_OP_LOG);
            BLOCK_CASE(CD_OP_SQRT);
            BLOCK_CASE(CD_OP_TANH);
            BLOCK_CASE(CD_OP_ERF);
            BLOCK_CASE(CD_OP_RELU);
            BLOCK_CASE(CD_OP_ADD);
            BLOCK_CASE(CD_OP_SUBTRACT);
            BLOCK_CASE(CD_OP_MULTIPLY);
            BLOCK_CASE(CD_OP_DIVIDE);
            BLOCK_CASE(CD_OP_MAX);
            BLOCK_CASE(CD_OP_MIN);
            BLOCK_CASE(CD_OP_LESS);
            BLOCK_CASE(CD_OP_EQUAL);
            BLOCK_CASE(CD_OP_GATE);
            BLOCK_CASE(CD_OP_SELECT);
        default:
            break;
        }
}

// The compiler vectorises these two.

static void draw(float *to, uint64_t key, uint64_t counter, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] = cd_random_uniform(key, counter + (uint64_t)i);
}

INLINE void accumulate_as(cd_reduction reduction, double *restrict totals,
                          const float *restrict from, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        totals[i] = cd_reduction_take(reduction, totals[i], from[i]);
}

static void accumulate(double *totals, const float *from, int64_t count, cd_reduction reduction) {
    if (reduction == CD_REDUCE_SUM)
        accumulate_as(CD_REDUCE_SUM, totals, from, count);
    else if (reduction == CD_REDUCE_SQUARES)
        accumulate_as(CD_REDUCE_SQUARES, totals, from, count);
    else
        accumulate_as(CD_REDUCE_MAX, totals, from, count);
}
