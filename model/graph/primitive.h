// A step graph as a list of primitives: kernels with iteration spaces, and for each operand the
// rules that give the box it touches. Ranks and tiles are both cuts of those spaces.
#pragma once

#include "model/graph/graph.h"
#include "model/graph/rule.h"

// A split has one digit for each cd_cut. This is a set of them, with bit i for cut i.
typedef unsigned cd_digits;

enum {
    CD_DIGITS_ALL = (1 << CD_CUTS) - 1,
    CD_DIGITS_CHANNELS = 1 << CD_CUT_FILTER | 1 << CD_CUT_CHANNEL,
};

typedef enum {
    CD_TENSOR_STATE, // tensor i is state i
    CD_TENSOR_VALUE,
    CD_TENSOR_SOURCE,
    CD_TENSOR_PREDICTION,
} cd_tensor_role;

enum { CD_NONE = -1 };

typedef struct {
    cd_tensor_role role;
    cd_shape shape;
    cd_type type;
    cd_source source;
    bool result;
    cd_reduction reduction; // how partial values of it combine
    int layer;
    int producer, last_reader; // primitives, or CD_NONE
} cd_tensor;

typedef struct {
    int tensor; // or CD_NONE
    bool output;
    cd_rule rule[CD_AXES];
} cd_operand;

// With several groups of samples, the body runs for each, between the head and the tail.
typedef enum { CD_PHASE_HEAD, CD_PHASE_BODY, CD_PHASE_TAIL } cd_phase;

typedef struct {
    cd_kernel kernel;
    int layer;
    cd_phase phase;
    bool batched; // the sample axis of the space is a group of samples, whatever `space` says
    int64_t space[CD_CUTS];
    // The digits that divide each axis of the space. Ranks or tiles that differ only in other
    // digits do the same work.
    cd_digits digits[CD_CUTS];
    cd_digits summed;  // those that leave each output a partial value
    bool fused;        // ends with a step that is not linear, so its sum cannot be divided
    bool assigns;      // its outputs are states
    int operand_count; // in the kernel's order; all outputs have the same rules
    cd_operand *operands;
    int output;     // the first
    cd_operand map; // for a map, the rules that give its domain
} cd_primitive;

typedef struct {
    int primitive_count, tensor_count;
    cd_primitive *primitives;
    cd_tensor *tensors;
    int *results; // the tensor of each result of the graph
    bool assigns;
    bool whole_batch; // a sample depends on the others, so there can be one group only
} cd_schedule;

typedef struct {
    bool grouped; // for several groups of samples; has no effect on a `whole_batch` graph
    // NULL, or for each layer the digits that ranks divide, where fusion must leave room for that.
    const cd_digits *divided;
    int64_t early_update_elements; // larger states are updated as soon as their gradient is there
} cd_schedule_options;

cd_schedule *cd_schedule_create(cd_pool *pool, const cd_graph *graph,
                                const cd_schedule_options *options);

// No schedule of the graph has more primitives than this, or more tensors.
int cd_schedule_bound(const cd_graph *graph);
