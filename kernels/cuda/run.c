// Calls of our own kernels. Copies, fills and the ends of convolutions are small maps.
#include "kernels/arithmetic/map.h"
#include "kernels/cuda/card.h"
#include "kernels/cuda/layout.h"

cd_status cd_card_gather(cd_card *card, cudaStream_t stream, const cd_call *call) {
    cd_cuda_launch launch;
    cd_cuda_lay_out_gather(call, &launch);
    return cd_card_launch(card, stream, &launch);
}

cd_status cd_card_map(cd_card *card, cudaStream_t stream, const cd_call *call) {
    const cd_map *map = call->kernel->map;
    cd_box written = cd_cuda_map_written(call);
    for (int i = 0; i < map->outputs && map->reduction[i] != CD_REDUCE_NONE; i++) {
        const cd_view *output = &call->operand[map->inputs + i];
        if (!cd_box_contains(&written, &output->box))
            CD_TRY(cd_card_fill(card, stream, output, cd_reduction_start(map->reduction[i])));
    }
    cd_cuda_launch launch[2];
    int count = cd_cuda_lay_out_map(call, launch);
    for (int i = 0; i < count; i++)
        CD_TRY(cd_card_launch(card, stream, &launch[i]));
    return CD_OK;
}

typedef struct {
    cd_map map;
    cd_call call;
} builder;

static uint8_t emit(builder *made, cd_op op, uint8_t a, uint8_t b) {
    made->map.code[made->map.length] = (cd_instruction){.op = (uint8_t)op, .a = a, .b = b};
    return (uint8_t)made->map.length++;
}

// A bias follows only the channel axis.
static void add_operand(builder *made, int slot, const cd_view *view, int first_axis) {
    made->call.operand[slot] = *view;
    made->map.wide |= view->type == CD_F64;
    for (int axis = first_axis; axis < CD_AXES; axis++)
        made->map.divisor[slot][axis] = 1;
}

static uint8_t load(builder *made, const cd_view *view, int first_axis) {
    add_operand(made, made->map.inputs, view, first_axis);
    return emit(made, CD_OP_LOAD, (uint8_t)made->map.inputs++, 0);
}

// Stores the last instruction.
static cd_status store(cd_card *card, cudaStream_t stream, builder *made, const cd_view *to) {
    add_operand(made, made->map.inputs, to, CD_N);
    made->map.outputs = 1;
    made->map.result[0] = (uint8_t)(made->map.length - 1);
    cd_kernel kernel = {.kind = CD_KERNEL_MAP, .map = &made->map};
    cd_call call = made->call;
    call.kernel = &kernel;
    call.domain = to->box;
    return cd_card_map(card, stream, &call);
}

cd_status cd_card_copy(cd_card *card, cudaStream_t stream, const cd_view *to, const cd_view *from,
                       cd_combine combine) {
    builder made = {0};
    cd_view moved = *from;
    moved.box = to->box;
    uint8_t value = load(&made, &moved, CD_N);
    if (combine != CD_COMBINE_REPLACE) {
        uint8_t old = load(&made, to, CD_N);
        emit(&made, combine == CD_COMBINE_ADD ? CD_OP_ADD : CD_OP_MAX, old, value);
    }
    return store(card, stream, &made, to);
}

cd_status cd_card_fill(cd_card *card, cudaStream_t stream, const cd_view *to, double value) {
    builder made = {.map = {.length = 1, .code[0] = {.op = CD_OP_CONSTANT, .constant = value}}};
    return store(card, stream, &made, to);
}

cd_status cd_card_finish_conv(cd_card *card, cudaStream_t stream, const cd_view *to,
                              const cd_view *from, const cd_view *bias, bool relu,
                              const cd_view *gate) {
    builder made = {0};
    uint8_t value = load(&made, from, CD_N);
    if (bias) {
        uint8_t added = load(&made, bias, CD_C);
        value = emit(&made, CD_OP_ADD, value, added);
    }
    if (relu)
        value = emit(&made, CD_OP_RELU, value, 0);
    if (gate) {
        uint8_t open = load(&made, gate, CD_N);
        emit(&made, CD_OP_GATE, value, open);
    }
    return store(card, stream, &made, to);
}
