// The strip machine that runs maps, and their reductions.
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

enum { AHEAD_BYTES = 4096 };

typedef int64_t double_mask __attribute__((vector_size(4 * LANES)));

INLINE doubles join_vectors(cd_reduction reduction, doubles a, doubles b) {
    if (reduction != CD_REDUCE_MAX)
        return a + b;
    double_mask stays = (a > b) | (((double_mask)a & INT64_MAX) > INT64_C(0x7ff0000000000000));
    return (doubles)((stays & (double_mask)a) | (~stays & (double_mask)b));
}

INLINE void accumulate(cd_reduction reduction, double *totals, vector value, int64_t count) {
    if (count < LANES) {
        for (int64_t i = 0; i < count; i++)
            totals[i] = cd_reduction_take(reduction, totals[i], value[i]);
        return;
    }
    UNROLL for (int i = 0; i < 2; i++) {
        doubles *total = (doubles *)totals + i, half = half_in_double(value, i);
        if (reduction == CD_REDUCE_SQUARES)
            half *= half;
        *total = join_vectors(reduction, *total, half);
    }
}

INLINE void fetch_line(const char *data, int64_t offset_bytes) {
    if (offset_bytes % CD_LINE_BYTES == 0)
        __builtin_prefetch(data + AHEAD_BYTES);
}

#define EACH_HELD UNROLL for (int64_t v = 0; v < vectors; v++)
#define FLOATS(place) ((float *)(place).data + reached[(place).pace] + v * LANES)
#define HALVES(place) ((uint16_t *)(place).data + done + v * LANES)
#define HELD_CASE(code, statement)                                                                 \
    case code:                                                                                     \
        EACH_HELD {                                                                                \
            statement;                                                                             \
        }                                                                                          \
        break
#define UNARY_CASE(op) HELD_CASE(op, held[v] = apply(op, held[v], held[v], held[v]))
#define BINARY_CASES(op)                                                                           \
    HELD_CASE(op, held[v] = apply(op, held[v], load_some(FLOATS(first), count), held[v]));         \
    HELD_CASE(CD_STRIP_SWAPPED + (op),                                                             \
              held[v] = apply(op, load_some(FLOATS(first), count), held[v], held[v]))
#define REDUCING_CASE(code, reduction)                                                             \
    HELD_CASE(code,                                                                                \
              accumulate(reduction, (double *)first.data + in_block + v * LANES, held[v], count))

// Runs the program on `vectors` vectors of `count` lanes each.
INLINE void run_strip(const cd_strips *strips, int64_t in_block, int64_t done, int vectors,
                      int64_t count) {
    vector held[CD_STRIP_VECTORS] = {0};
    const cd_strip_value *value = strips->value;
    const int64_t reached[] = {[CD_PACE_BLOCK] = in_block, [CD_PACE_STREAM] = done};
    for (const cd_strip_step *step = strips->step, *end = step + strips->steps; step < end;
         step++) {
        const cd_strip_value first = value[step->first];
        switch (step->code) {
            UNARY_CASE(CD_OP_NEGATE);
            UNARY_CASE(CD_OP_ABS);
            UNARY_CASE(CD_OP_EXP);
            UNARY_CASE(CD_OP_LOG);
            UNARY_CASE(CD_OP_SQRT);
            UNARY_CASE(CD_OP_TANH);
            UNARY_CASE(CD_OP_ERF);
            UNARY_CASE(CD_OP_RELU);
            BINARY_CASES(CD_OP_ADD);
            BINARY_CASES(CD_OP_SUBTRACT);
            BINARY_CASES(CD_OP_MULTIPLY);
            BINARY_CASES(CD_OP_DIVIDE);
            BINARY_CASES(CD_OP_MAX);
            BINARY_CASES(CD_OP_MIN);
            BINARY_CASES(CD_OP_LESS);
            BINARY_CASES(CD_OP_EQUAL);
            BINARY_CASES(CD_OP_GATE);
            HELD_CASE(CD_OP_SELECT,
                      held[v] = apply(CD_OP_SELECT, held[v], load_some(FLOATS(first), count),
                                      load_some(FLOATS(value[step->second]), count)));
            HELD_CASE(CD_STRIP_LOAD, held[v] = load_some(FLOATS(first), count));
            HELD_CASE(CD_STRIP_STORE, store_some(FLOATS(first), held[v], count));
            HELD_CASE(CD_STRIP_LOAD_BF16, held[v] = load_bf16(HALVES(first), count));
            HELD_CASE(CD_STRIP_STORE_BF16, store_bf16(HALVES(first), held[v], count));
            HELD_CASE(CD_STRIP_FETCH, fetch_line((char *)FLOATS(first), v * LANES * 4));
            HELD_CASE(CD_STRIP_FETCH_BF16, fetch_line((char *)HALVES(first), v * LANES * 2));
            REDUCING_CASE(CD_STRIP_SUM, CD_REDUCE_SUM);
            REDUCING_CASE(CD_STRIP_SQUARES, CD_REDUCE_SQUARES);
            REDUCING_CASE(CD_STRIP_MAX, CD_REDUCE_MAX);
        default:
            __builtin_unreachable();
        }
    }
}

static void compute(const cd_strips *given) {
    const cd_strips strips = *given;
    const int64_t strip = (int64_t)CD_STRIP_VECTORS * LANES;
    for (int64_t done = 0; done < strips.count; done += strips.block) {
        int64_t count = cd_min(strips.block, strips.count - done), i = 0;
        for (; i + strip <= count; i += strip)
            run_strip(&strips, i, done + i, CD_STRIP_VECTORS, LANES);
        for (; i < count; i += LANES)
            run_strip(&strips, i, done + i, 1, lanes_left(i, count));
    }
}

// The compiler vectorises this.
static void draw(float *to, uint64_t key, uint64_t counter, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] = cd_random_uniform(key, counter + (uint64_t)i);
}

static void join(double *to, const double *from, int64_t count, cd_reduction reduction) {
    int64_t i = 0;
    for (; i + LANES / 2 <= count; i += LANES / 2)
        *(doubles *)(to + i) =
            join_vectors(reduction, *(doubles *)(to + i), *(const doubles *)(from + i));
    for (; i < count; i++)
        to[i] = cd_reduction_join(reduction, to[i], from[i]);
}

// A vector of rows at a time.
static void join_across(double *totals, int64_t rows, int64_t columns, cd_reduction reduction) {
    for (int64_t first = 0; first < rows; first += LANES / 2) {
        int64_t width = columns, count = cd_min(rows - first, LANES / 2), start[LANES / 2];
        for (; width > LANES; width -= width / 2)
            for (int64_t i = first; i < first + count; i++)
                join(totals + i * columns, totals + i * columns + width - width / 2, width / 2,
                     reduction);
        UNROLL for (int64_t i = 0; i < LANES / 2; i++) start[i] =
            (first + cd_min(i, count - 1)) * columns;
        doubles total = {0}, next = {0};
        for (int64_t j = 0; j < width; j++) {
            UNROLL for (int i = 0; i < LANES / 2; i++) next[i] = totals[start[i] + j];
            total = j == 0 ? next : join_vectors(reduction, total, next);
        }
        for (int64_t i = 0; i < count; i++)
            totals[first + i] = total[i];
    }
}
