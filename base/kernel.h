// What a device is asked to compute. A kernel sees its operands as views in global coordinates,
// overwrites the whole of each output, and takes what lies outside an input's box as absent
// (zero in a sum, no candidate for a maximum). An input's box may be empty; an output's never is.
// Both the C compiler and nvcc build this header.
#pragma once

#include "base/box.h"

// Output o on spatial axis i reads inputs o * stride - pad + tap * dilation, for tap < size.
typedef struct {
    int64_t size[CD_SPATIAL], stride[CD_SPATIAL], dilation[CD_SPATIAL], pad[CD_SPATIAL];
} cd_window;

// ---- Convolution. A dense layer is one whose window covers its whole input.

typedef enum {
    CD_PASS_FORWARD, // y = x * w, plus the bias, then the ReLU
    CD_PASS_DATA,    // x = y * w transposed, then zero where the gate is not positive
    CD_PASS_WEIGHTS, // w = the sum over samples and pixels of y times x
} cd_pass;

// Operand slots, the same in each pass. An absent bias or gate has an empty box. All are packed.
// Under bf16, x, y, w and the gate are CD_BF16 where they are read, and the output is CD_BF16 or
// CD_F32 (always CD_F32 for weights). Otherwise all are CD_F32, as the bias always is.
enum { CD_CONV_X, CD_CONV_W, CD_CONV_Y, CD_CONV_BIAS, CD_CONV_GATE, CD_CONV_OPERANDS };

// The boxes hold whole groups, so their number is x's channels over w's.
typedef struct {
    cd_pass pass;
    cd_precision precision;
    bool relu;
    cd_window window;
} cd_conv;

// A convolution without its origins: all that a library's descriptor depends on. It has no
// padding bytes, so it can be hashed and compared as memory.
typedef struct {
    int64_t pass, precision, output_type;
    int64_t bias, relu, gate; // 0 or 1
    int64_t samples, groups;
    int64_t channels, filters; // of x and of y, all groups together
    int64_t x[CD_SPATIAL], y[CD_SPATIAL];
    int64_t size[CD_SPATIAL], stride[CD_SPATIAL], dilation[CD_SPATIAL];
    // Unless x or y is empty, before >= 0 and after > -stride. Either may exceed the window.
    int64_t before[CD_SPATIAL], after[CD_SPATIAL];
} cd_conv_shape;

// ---- Maps: a straight-line program run at each point of a domain.

typedef enum {
    CD_OP_LOAD,     // operand number a
    CD_OP_CONSTANT, // `constant`
    CD_OP_SCALAR,   // cd_scalars.value[a]
    CD_OP_POSITION, // the global position on axis a
    CD_OP_RANDOM,   // cd_map_random, with `constant` as the stream
    CD_OP_NEGATE,   // from here on, a, b and c are earlier instructions
    CD_OP_ABS,
    CD_OP_EXP,
    CD_OP_LOG,
    CD_OP_SQRT,
    CD_OP_TANH,
    CD_OP_ERF,
    CD_OP_RELU, // NaN stays NaN, as in CD_OP_MAX and CD_OP_MIN
    CD_OP_ADD,  // from here on, two arguments
    CD_OP_SUBTRACT,
    CD_OP_MULTIPLY,
    CD_OP_DIVIDE,
    CD_OP_MAX,
    CD_OP_MIN,
    CD_OP_LESS,   // 1 or 0
    CD_OP_EQUAL,  // 1 or 0
    CD_OP_GATE,   // b > 0 ? a : 0
    CD_OP_SELECT, // a != 0 ? b : c
    CD_OPS
} cd_op;

CD_INLINE int cd_op_arity(cd_op op) {
    return op < CD_OP_NEGATE ? 0 : op < CD_OP_ADD ? 1 : op < CD_OP_SELECT ? 2 : 3;
}

typedef enum {
    CD_REDUCE_NONE,
    CD_REDUCE_SUM,     // as accurate as a sum in double, to within a few fp32 roundings
    CD_REDUCE_SQUARES, // squared in double and summed in double: a variance is taken from it
    CD_REDUCE_MAX,     // NaN wins
} cd_reduction;

typedef struct {
    uint8_t op, a, b, c;
    double constant;
} cd_instruction;

enum { CD_MAP_LENGTH = 64, CD_MAP_OUTPUTS = 4, CD_OPERANDS = 16 };

// The operands are the inputs, then the outputs, each of any type and with any strides. Either no
// output is reduced, or all are, to one box. An output may be the same memory as an input: a
// point's loads come before its stores.
typedef struct {
    int length, inputs, outputs;
    bool wide; // computes in double; only small tensors do
    cd_instruction code[CD_MAP_LENGTH];
    uint8_t result[CD_MAP_OUTPUTS]; // the instruction that gives each output
    cd_reduction reduction[CD_MAP_OUTPUTS];
    int64_t extent[CD_AXES]; // of the whole domain, for one sample
    // Point p is element p / divisor of the operand, or element 0 where the divisor is 0. Divisors
    // above 1 occur on the channel axis alone, and seldom on large domains.
    int64_t divisor[CD_OPERANDS][CD_AXES];
} cd_map;

// What changes from step to step. It lives in device memory, so that a recorded step replays.
typedef enum {
    CD_SCALAR_SAMPLES, // in the whole run of the program, over all groups and ranks
    CD_SCALAR_RATE,    // the learning rate
    CD_SCALAR_STEP,    // from 1
    CD_SCALARS
} cd_scalar_id;

typedef struct {
    uint64_t random_key;  // from the seed and the step
    int64_t first_sample; // the place in the batch of sample 0 of the boxes
    double value[CD_SCALARS];
} cd_scalars;

// ---- Gathers: each output element is a function of a few input elements. Operands have any
// type and strides.

// Forward: operands x, y, and the tap (row-major, CD_F32) of the first maximum, whose box is empty
// if it is not wanted. Backward: y's gradient, the taps, and x's gradient.
typedef struct {
    bool backward;
    cd_window window;
} cd_max_pool;

typedef enum {
    CD_RESAMPLE_NEAREST, // input floor((o * scale + offset) / divisor), clamped to the input
    CD_RESAMPLE_LINEAR,  // interpolated at (o * scale + offset) / divisor, clamped likewise
    CD_RESAMPLE_AVERAGE, // the inputs o * scale + offset + [0, size), over how many of those
                         // positions lie in [count_begin, count_end)
} cd_resample_mode;

// One axis of a separable linear map from `inputs` positions to `outputs`. A negative scale flips.
typedef struct {
    cd_resample_mode mode;
    int64_t inputs, outputs;
    int64_t scale, offset, divisor;
    int64_t size, count_begin, count_end;
} cd_resample_axis;

// Operands: the input and the output; or, transposed, the output's gradient and the input's.
typedef struct {
    bool transposed;
    cd_resample_axis axis[CD_SPATIAL];
} cd_resample;

// Moves blocks of pixels into channels, or back. With B pixels in a block, pixel b (row-major) of
// channel c is deep channel c * B + b, or b * channels + c if `block_major`. Operands: from, to.
typedef struct {
    bool to_space, block_major;
    int64_t block[CD_SPATIAL];
    int64_t channels; // of the shallow tensor
} cd_shuffle;

// ---- A kernel, and one call of it.

typedef enum {
    CD_KERNEL_CONV,
    CD_KERNEL_MAP,
    CD_KERNEL_MAX_POOL,
    CD_KERNEL_RESAMPLE,
    CD_KERNEL_SHUFFLE,
    CD_KERNEL_PASTE, // shifted copies; the engine runs it with `fill` and `copy`
    CD_KERNELS
} cd_kernel_kind;

typedef struct {
    cd_kernel_kind kind;
    union {
        cd_conv conv;
        const cd_map *map;
        cd_max_pool max_pool;
        cd_resample resample;
        cd_shuffle shuffle;
    };
} cd_kernel;

typedef struct {
    const cd_kernel *kernel;
    cd_box domain; // of a map
    cd_view operand[CD_OPERANDS];
    const cd_scalars *scalars;
    void *workspace; // aligned to 256 bytes
    int64_t workspace_bytes;
} cd_call;

// The slot that a pass writes.
CD_INLINE int cd_conv_output(cd_pass pass) {
    return pass == CD_PASS_FORWARD ? CD_CONV_Y : pass == CD_PASS_DATA ? CD_CONV_X : CD_CONV_W;
}

// How many operand slots a kernel has, and which of them it writes.
int cd_kernel_operands(const cd_kernel *kernel);
bool cd_kernel_writes(const cd_kernel *kernel, int slot);

// Reads the boxes and types of the operands, not their memory.
cd_conv_shape cd_conv_shape_of(const cd_conv *conv, const cd_view operand[CD_CONV_OPERANDS]);

// The elements of CD_CONV_X, CD_CONV_W or CD_CONV_Y.
int64_t cd_conv_elements(const cd_conv_shape *shape, int slot);

// Whether x, as it lies in memory, is a matrix that w multiplies: a dense or 1x1 layer.
bool cd_conv_is_matmul(const cd_conv_shape *shape);

// Multiplications and additions of the direct method.
double cd_conv_flops(const cd_conv_shape *shape);
