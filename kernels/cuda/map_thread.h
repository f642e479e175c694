// What one GPU thread does in a map. Values are kept as doubles, but are rounded to fp32 after each
// step unless the map is wide, so the compiler drops the conversions and computes in fp32.
#pragma once

#include "kernels/arithmetic/lanes.h"
#include "kernels/arithmetic/map.h"
#include "kernels/cuda/compiled.h"

// The analyser cannot know that a program reads only what it has computed.
// NOLINTBEGIN(clang-analyzer-core.uninitialized.Assign,clang-analyzer-core.CallAndMessage)

// A vector of points, by its first.
typedef struct {
    const cd_map_arguments *arguments;
    int64_t coordinate[CD_LOOPS];
} cd_point;

#define CD_EACH_POINT(lane)                                                                        \
    CD_UNROLL                                                                                      \
    for (int(lane) = 0; (lane) < compiled.lanes; (lane)++)

// Sets `count` coordinates, from loop `first` on.
CD_INLINE void cd_point_move(cd_point *point, int first, int count, int64_t number) {
    CD_UNROLL
    for (int loop = first + count - 1; loop >= first; loop--) {
        uint64_t extent = (uint64_t)point->arguments->extent[loop];
        int64_t rest = loop == first ? 0 : (int64_t)((uint64_t)number / extent);
        point->coordinate[loop] = number - rest * (int64_t)extent;
        if (loop == compiled.vector_loop)
            point->coordinate[loop] *= compiled.lanes;
        number = rest;
    }
}

CD_INLINE int64_t cd_point_index(const cd_point *point, int which, int lane) {
    const cd_index *index = &point->arguments->index[which];
    int64_t sum = index->start;
    CD_UNROLL
    for (int loop = 0; loop < compiled.kept_loops + compiled.summed_loops; loop++)
        sum += point->coordinate[loop] * index->stride[loop];
    return compiled.walk[which] == CD_WALK_SAME ? sum
                                                : sum + lane * index->stride[compiled.vector_loop];
}

CD_INLINE void cd_point_load(const cd_point *point, int operand, double value[CD_VECTOR]) {
    const void *data = point->arguments->data[operand];
    cd_type type = (cd_type)compiled.type[operand];
    int64_t offset = cd_point_index(point, operand, 0);
    int walk = compiled.walk[operand];
    if (walk == CD_WALK_ALIGNED && type == CD_F32) {
        float4 vector = *(const float4 *)((const float *)data + offset);
        value[0] = vector.x, value[1] = vector.y, value[2] = vector.z, value[3] = vector.w;
    } else if (walk == CD_WALK_ALIGNED) {
        uint2 pairs = *(const uint2 *)((const uint16_t *)data + offset);
        CD_EACH_POINT(lane) {
            value[lane] =
                cd_bf16_widen((uint16_t)((lane < 2 ? pairs.x : pairs.y) >> lane % 2 * 16));
        }
    } else if (walk == CD_WALK_DIVIDED) {
        int64_t channel = cd_point_index(point, CD_INDEX_POSITION + CD_C, 0);
        value[0] =
            cd_number_load(data, type, offset + channel / point->arguments->divisor[operand]);
    } else {
        CD_EACH_POINT(lane) {
            value[lane] = cd_number_load(data, type, cd_point_index(point, operand, lane));
        }
    }
}

CD_INLINE uint32_t cd_bf16_pair(double first, double second) {
    return cd_bf16_round((float)first) | (uint32_t)cd_bf16_round((float)second) << 16;
}

CD_INLINE void cd_point_store(const cd_point *point, int operand, const double value[CD_VECTOR]) {
    void *data = point->arguments->data[operand];
    cd_type type = (cd_type)compiled.type[operand];
    int64_t offset = cd_point_index(point, operand, 0);
    int walk = compiled.walk[operand];
    if (walk == CD_WALK_ALIGNED && type == CD_F32) {
        float4 vector = {(float)value[0], (float)value[1], (float)value[2], (float)value[3]};
        CD_STORE_VECTOR((float4 *)((float *)data + offset), vector);
    } else if (walk == CD_WALK_ALIGNED) {
        uint2 pairs = {cd_bf16_pair(value[0], value[1]), cd_bf16_pair(value[2], value[3])};
        CD_STORE_VECTOR((uint2 *)((uint16_t *)data + offset), pairs);
    } else {
        CD_EACH_POINT(lane) {
            cd_number_store(data, type, cd_point_index(point, operand, lane), value[lane]);
        }
    }
}

// An instruction that has no arguments, and is no load.
CD_INLINE double cd_point_source(const cd_point *point, int i, cd_op op, int a, int lane) {
    const cd_map_arguments *arguments = point->arguments;
    bool wide = compiled.wide;
    if (op == CD_OP_CONSTANT)
        return wide ? arguments->wide_constant[i] : arguments->constant[i];
    if (op == CD_OP_SCALAR)
        return arguments->scalars->value[a];
    if (op == CD_OP_POSITION) {
        int64_t position = cd_point_index(point, CD_INDEX_POSITION + a, lane);
        return wide ? (double)position : (float)position;
    }
    uint64_t key = cd_map_random_key(arguments->scalars, (uint64_t)arguments->wide_constant[i],
                                     cd_point_index(point, CD_INDEX_POSITION + CD_N, lane));
    return cd_random_uniform(key, (uint64_t)cd_point_index(point, CD_INDEX_COUNTER, lane));
}

CD_INLINE void cd_point_step(const cd_point *point, int i, double value[][CD_VECTOR]) {
    cd_op op = (cd_op)compiled.code[i].op;
    int a = compiled.code[i].a, b = compiled.code[i].b, c = compiled.code[i].c;
    if (op == CD_OP_LOAD)
        cd_point_load(point, a, value[i]);
    CD_EACH_POINT(lane) {
        if (op >= CD_OP_NEGATE && compiled.wide)
            value[i][lane] = cd_op_double(op, value[a][lane], value[b][lane], value[c][lane]);
        else if (op >= CD_OP_NEGATE)
            value[i][lane] = cd_op_float(op, (float)value[a][lane], (float)value[b][lane],
                                         (float)value[c][lane]);
        else if (op != CD_OP_LOAD)
            value[i][lane] = cd_point_source(point, i, op, a, lane);
        if (!compiled.wide)
            value[i][lane] = (float)value[i][lane];
    }
}

CD_INLINE void cd_point_evaluate(const cd_point *point, double value[][CD_VECTOR]) {
    CD_UNROLL
    for (int i = 0; i < compiled.length; i++)
        cd_point_step(point, i, value);
}

CD_INLINE void cd_pointwise_thread(const cd_map_arguments *arguments, int64_t number) {
    if (number >= arguments->kept)
        return;
    cd_point point = {arguments, {0}};
    cd_point_move(&point, 0, compiled.kept_loops, number);
    double value[CD_MAP_LENGTH][CD_VECTOR];
    cd_point_evaluate(&point, value);
    CD_UNROLL
    for (int i = 0; i < compiled.outputs; i++)
        cd_point_store(&point, compiled.inputs + i, value[compiled.result[i]]);
}

// ---- Reductions. Each thread takes its share of the summed points, and the block folds the
// threads' totals in shared memory, always in the same order.

typedef struct {
    cd_point point;
    bool active;       // its kept point exists
    int summed_thread; // its place among those that share the kept point
    int summed_step;   // from one of those threads to the next
    int64_t slice;
} cd_reducer;

// How many totals a thread has for each output: the lanes of a summed loop share one.
CD_INLINE int cd_reducer_lanes(void) {
    return compiled.vector_loop < compiled.kept_loops ? compiled.lanes : 1;
}

// Neighbouring threads go along the vector loop, which is the one that is contiguous in memory.
CD_INLINE cd_reducer cd_reducer_of(const cd_map_arguments *arguments, int64_t block, int thread) {
    bool kept_first = compiled.vector_loop < compiled.kept_loops;
    int fast_threads = kept_first ? arguments->kept_threads : arguments->summed_threads;
    int fast = thread % fast_threads, slow = thread / fast_threads;
    int64_t kept = block / arguments->slices * arguments->kept_threads + (kept_first ? fast : slow);
    cd_reducer reducer = {{arguments, {0}},
                          kept < arguments->kept,
                          kept_first ? slow : fast,
                          kept_first ? fast_threads : 1,
                          block % arguments->slices};
    cd_point_move(&reducer.point, 0, compiled.kept_loops, kept);
    return reducer;
}

CD_INLINE bool cd_point_is_masked(const cd_point *point) {
    if (!compiled.masked)
        return false;
    int64_t channel = cd_point_index(point, CD_INDEX_POSITION + CD_C, 0);
    return channel < point->arguments->channel_begin || channel >= point->arguments->channel_end;
}

// Total t is lane t % lanes of output t / lanes.
CD_INLINE void cd_reducer_sum(cd_reducer reducer, int thread, double shared[][CD_BLOCK_THREADS]) {
    const cd_map_arguments *arguments = reducer.point.arguments;
    int lanes = cd_reducer_lanes();
    double total[CD_MAP_OUTPUTS * CD_VECTOR], value[CD_MAP_LENGTH][CD_VECTOR];
    CD_UNROLL
    for (int t = 0; t < compiled.outputs * lanes; t++)
        total[t] = cd_reduction_start((cd_reduction)compiled.reduction[t / lanes]);
    int64_t step = (int64_t)arguments->slices * arguments->summed_threads;
    for (int64_t number = reducer.slice * arguments->summed_threads + reducer.summed_thread;
         reducer.active && number < arguments->summed; number += step) {
        cd_point_move(&reducer.point, compiled.kept_loops, compiled.summed_loops, number);
        if (cd_point_is_masked(&reducer.point))
            continue;
        cd_point_evaluate(&reducer.point, value);
        CD_UNROLL
        for (int i = 0; i < compiled.outputs; i++) {
            CD_EACH_POINT(lane) {
                int t = i * lanes + lane % lanes;
                total[t] = cd_reduction_take((cd_reduction)compiled.reduction[i], total[t],
                                             value[compiled.result[i]][lane]);
            }
        }
    }
    CD_UNROLL
    for (int t = 0; t < compiled.outputs * lanes; t++)
        shared[t][thread] = total[t];
}

// Only threads below `half` write, and only their own totals, which no other thread reads.
CD_INLINE void cd_reducer_fold(cd_reducer reducer, int thread, int half,
                               double shared[][CD_BLOCK_THREADS]) {
    int lanes = cd_reducer_lanes();
    if (reducer.summed_thread >= half)
        return;
    CD_UNROLL
    for (int t = 0; t < compiled.outputs * lanes; t++)
        shared[t][thread] =
            cd_reduction_join((cd_reduction)compiled.reduction[t / lanes], shared[t][thread],
                              shared[t][thread + half * reducer.summed_step]);
}

CD_INLINE void cd_reducer_store(cd_reducer reducer, int thread, double shared[][CD_BLOCK_THREADS]) {
    const cd_map_arguments *arguments = reducer.point.arguments;
    int lanes = cd_reducer_lanes();
    if (!reducer.active || reducer.summed_thread != 0)
        return;
    CD_UNROLL
    for (int t = 0; t < compiled.outputs * lanes; t++) {
        int operand = compiled.inputs + t / lanes;
        cd_number_store(arguments->data[operand], (cd_type)compiled.type[operand],
                        cd_point_index(&reducer.point, operand, t % lanes) +
                            reducer.slice * arguments->slice_stride,
                        shared[t][thread]);
    }
}

// `shared` has a row for each total of a thread.
CD_INLINE void cd_reduction_block(const cd_map_arguments *arguments, int64_t block,
                                  double shared[][CD_BLOCK_THREADS]) {
#define CD_THREADS (arguments->kept_threads * arguments->summed_threads)
#define CD_REDUCER cd_reducer_of(arguments, block, thread)
    CD_PHASE(CD_THREADS, cd_reducer_sum(CD_REDUCER, thread, shared));
    for (int half = arguments->summed_threads / 2; half > 0; half /= 2)
        CD_PHASE(CD_THREADS, cd_reducer_fold(CD_REDUCER, thread, half, shared));
    CD_PHASE(CD_THREADS, cd_reducer_store(CD_REDUCER, thread, shared));
#undef CD_REDUCER
#undef CD_THREADS
}

// NOLINTEND(clang-analyzer-core.uninitialized.Assign,clang-analyzer-core.CallAndMessage)
