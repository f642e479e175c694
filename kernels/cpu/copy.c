// Copies, fills and shuffles, as maps of one or three instructions.
#include "kernels/cpu/cpu.h"

#define ONES                                                                                       \
    { 1, 1, 1, 1, 1 }
#define COPY_MAP(is_wide)                                                                          \
    {                                                                                              \
        .length = 1, .inputs = 1, .outputs = 1, .wide = (is_wide), .code = {{.op = CD_OP_LOAD}},   \
        .divisor = {ONES, ONES},                                                                   \
    }
#define COMBINE_MAP(combination, is_wide)                                                          \
    {                                                                                              \
        .length = 3, .inputs = 2, .outputs = 1, .wide = (is_wide),                                 \
        .code = {{.op = CD_OP_LOAD}, {.op = CD_OP_LOAD, .a = 1}, {.op = (combination), .a = 1}},   \
        .result = {2}, .divisor = {ONES, ONES, ONES},                                              \
    }

static const cd_map copy_maps[][2] = {
    [CD_COMBINE_REPLACE] = {COPY_MAP(false), COPY_MAP(true)},
    [CD_COMBINE_ADD] = {COMBINE_MAP(CD_OP_ADD, false), COMBINE_MAP(CD_OP_ADD, true)},
    [CD_COMBINE_MAX] = {COMBINE_MAP(CD_OP_MAX, false), COMBINE_MAP(CD_OP_MAX, true)},
};

// Operand 0 is `from`, and the others are `to`. Views may have any channel stride.
static void run_map(const cd_cpu *cpu, const cd_map *map, const cd_view *to, const cd_view *from) {
    cd_kernel kernel = {.kind = CD_KERNEL_MAP, .map = map};
    cd_call call;
    call.kernel = &kernel;
    call.domain = to->box;
    call.operand[0] = *from;
    call.operand[0].box = to->box;
    call.operand[1] = call.operand[2] = *to;
    call.scalars = NULL;
    cd_cpu_map(cpu, &call);
}

void cd_cpu_copy(const cd_cpu *cpu, const cd_view *to, const cd_view *from, cd_combine combine) {
    run_map(cpu, &copy_maps[combine][to->type == CD_F64 || from->type == CD_F64], to, from);
}

void cd_cpu_gate(const cd_cpu *cpu, const cd_view *to, const cd_view *gate) {
    static const cd_map map = COMBINE_MAP(CD_OP_GATE, false);
    run_map(cpu, &map, to, gate);
}

void cd_cpu_fill(const cd_cpu *cpu, const cd_view *to, double value) {
    float narrow = (float)value;
    cd_view number = to->type == CD_F64 ? (cd_view){.data = &value, .type = CD_F64}
                                        : (cd_view){.data = &narrow, .type = CD_F32};
    cd_cpu_copy(cpu, to, &number, CD_COMBINE_REPLACE);
}

// The part of both tensors that one pixel of the block joins, in the shallow one's channels and the
// deep one's pixels.
static void match_pixel(const cd_shuffle *shuffle, int64_t pixel, cd_view *shallow, cd_view *deep) {
    int64_t pixels = shuffle->block[0] * shuffle->block[1] * shuffle->block[2];
    int64_t scale[CD_AXES] = {1, 1, 1, 1, shuffle->block_major ? 1 : pixels};
    int64_t shift[CD_AXES] = {[CD_C] = shuffle->block_major ? pixel * shuffle->channels : pixel};
    for (int i = CD_SPATIAL - 1; i >= 0; pixel /= shuffle->block[i--]) {
        scale[CD_D + i] = shuffle->block[i];
        shift[CD_D + i] = pixel % shuffle->block[i];
    }
    cd_box common;
    int64_t shallow_offset = 0, deep_offset = 0;
    for (int axis = 0; axis < CD_AXES; axis++) {
        cd_view *spaced = axis == CD_C ? deep : shallow, *dense = axis == CD_C ? shallow : deep;
        cd_span range = cd_span_of_multiples(spaced->box.begin[axis] - shift[axis],
                                             spaced->box.end[axis] - 1 - shift[axis], scale[axis],
                                             dense->box.begin[axis], dense->box.end[axis]);
        common.begin[axis] = range.begin;
        common.end[axis] = range.end;
        *(axis == CD_C ? &deep_offset : &shallow_offset) +=
            (range.begin * scale[axis] + shift[axis] - spaced->box.begin[axis]) *
            spaced->stride[axis];
        *(axis == CD_C ? &shallow_offset : &deep_offset) +=
            (range.begin - dense->box.begin[axis]) * dense->stride[axis];
        spaced->stride[axis] *= scale[axis];
    }
    shallow->box = deep->box = common;
    if (cd_box_empty(&common))
        return;
    shallow->data = (char *)shallow->data + shallow_offset * cd_type_bytes(shallow->type);
    deep->data = (char *)deep->data + deep_offset * cd_type_bytes(deep->type);
}

// Copies each pixel of the block, or only counts the elements that it would.
static int64_t shuffle_pixels(const cd_cpu *cpu, const cd_call *call, bool copying) {
    const cd_shuffle *shuffle = &call->kernel->shuffle;
    int64_t moved = 0;
    for (int64_t i = shuffle->block[0] * shuffle->block[1] * shuffle->block[2]; i-- > 0;) {
        cd_view from = call->operand[0], to = call->operand[1];
        match_pixel(shuffle, i, shuffle->to_space ? &to : &from, shuffle->to_space ? &from : &to);
        moved += cd_box_volume(&to.box);
        if (copying)
            cd_cpu_copy(cpu, &to, &from, CD_COMBINE_REPLACE);
    }
    return moved;
}

void cd_cpu_shuffle(const cd_cpu *cpu, const cd_call *call) {
    if (shuffle_pixels(cpu, call, false) < cd_box_volume(&call->operand[1].box))
        cd_cpu_fill(cpu, &call->operand[1], 0);
    shuffle_pixels(cpu, call, true);
}
