#include "kernels/cuda/conv.h"

enum { BEST_ALIGNMENT_BYTES = 16, MOST_REFUSALS = 8 };

static bool is_routed(const cd_conv_route *route) {
    return route->matmul.product || route->cudnn.plan;
}

static void release_route(void *value) {
    cd_conv_route *route = value;
    cd_matmul_release(&route->matmul);
    cd_cudnn_release(&route->cudnn);
}

static cd_conv_task without_ending(cd_conv_task task) {
    task.shape.bias = task.shape.relu = 0;
    return task;
}

// The libraries fuse a ReLU only after a bias.
static bool can_fuse(const cd_conv_task *task) {
    return task->shape.bias;
}

static cd_status try_matmul(cd_card *card, const cd_conv_task *task, cd_conv_route *route) {
    // cuBLASLt wants a bias of the operands' type, and ours is always fp32.
    if (can_fuse(task) && task->shape.precision != CD_PRECISION_BF16) {
        route->library = *task;
        CD_TRY(cd_matmul_prepare(card, &route->library, &route->matmul));
    }
    if (is_routed(route))
        return CD_OK;
    route->library = without_ending(*task);
    return cd_matmul_prepare(card, &route->library, &route->matmul);
}

// The fused form is taken unless it would give up the tensor cores.
static cd_status try_cudnn(cd_card *card, const cd_conv_task *task, cd_conv_route *route) {
    cd_conv_task plain = without_ending(*task);
    cd_cudnn_plan fused = {0};
    if (can_fuse(task))
        CD_TRY(cd_cudnn_prepare(card, task, &fused));
    cd_status status = CD_OK;
    if (!fused.plan || (!fused.tensor_cores && task->shape.precision != CD_PRECISION_FP32))
        status = cd_cudnn_prepare(card, &plain, &route->cudnn);
    route->library = plain;
    if (status == CD_OK && fused.plan && !route->cudnn.tensor_cores) {
        cd_cudnn_release(&route->cudnn);
        route->cudnn = fused;
        route->library = *task;
    } else {
        cd_cudnn_release(&fused);
    }
    return status;
}

// cuDNN gives results of bf16 operands only as bf16. They are summed in fp32 and rounded once.
static cd_status try_staged(cd_card *card, const cd_conv_task *task, cd_conv_route *route) {
    cd_conv_task rounded = without_ending(*task);
    route->stage_bytes =
        cd_round_up(cd_conv_elements(&task->shape, cd_conv_output((cd_pass)task->shape.pass)) *
                        cd_type_bytes(CD_BF16),
                    256);
    rounded.shape.output_type = CD_BF16;
    rounded.workspace_bytes -= route->stage_bytes;
    return rounded.workspace_bytes < 0 ? CD_OK : try_cudnn(card, &rounded, route);
}

static cd_status choose(cd_card *card, cd_conv_task task, cd_conv_route *route) {
    task.shape.gate = 0;
    task.refusals = route->refusals;
    for (int slot = CD_CONV_X; slot <= CD_CONV_Y; slot++)
        if (cd_conv_elements(&task.shape, slot) == 0)
            return CD_OK;
    if (task.shape.precision == CD_PRECISION_BF16 && card->capability < CD_AMPERE)
        return CD_OK;
    if (cd_conv_is_matmul(&task.shape) && task.refusals == 0)
        CD_TRY(try_matmul(card, &task, route));
    if (is_routed(route))
        return CD_OK;
    bool widens = task.shape.precision == CD_PRECISION_BF16 && task.shape.output_type == CD_F32;
    return widens ? try_staged(card, &task, route) : try_cudnn(card, &task, route);
}

cd_status cd_card_route(cd_card *card, const cd_conv_task *task, cd_conv_route **route) {
    cd_conv_route *found = cd_cache_at(&card->convolutions, task, sizeof *task, sizeof *found);
    if (!found->chosen)
        CD_TRY(choose(card, *task, found));
    found->chosen = true;
    *route = found;
    return CD_OK;
}

static int64_t alignment_of(const cd_call *call) {
    uintptr_t bits = BEST_ALIGNMENT_BYTES;
    for (int slot = CD_CONV_X; slot <= CD_CONV_BIAS; slot++)
        if (!cd_box_empty(&call->operand[slot].box))
            bits |= (uintptr_t)call->operand[slot].data;
    return (int64_t)(bits & (~bits + 1));
}

cd_conv_task cd_conv_task_of(const cd_call *call) {
    const cd_conv *conv = &call->kernel->conv;
    cd_conv_task task = {.shape = cd_conv_shape_of(conv, call->operand),
                         .alignment_bytes = alignment_of(call),
                         .workspace_bytes = call->workspace_bytes};
    task.shape.bias &= conv->pass == CD_PASS_FORWARD;
    task.shape.relu &= conv->pass == CD_PASS_FORWARD;
    task.shape.gate &= conv->pass == CD_PASS_DATA;
    return task;
}

// Where the library leaves its part.
static cd_view result_of(const cd_conv_route *route, const cd_call *call) {
    const cd_view *output = &call->operand[cd_conv_output(call->kernel->conv.pass)];
    return route->stage_bytes ? cd_view_packed(call->workspace, CD_BF16, &output->box) : *output;
}

static cd_status run_plan(cd_card *card, cudaStream_t stream, const cd_conv_route *route,
                          const cd_call *call) {
    cd_conv_memory memory = {0};
    for (int slot = 0; slot < CD_CONV_OPERANDS; slot++)
        memory.operand[slot] = call->operand[slot].data;
    memory.operand[cd_conv_output(call->kernel->conv.pass)] = result_of(route, call).data;
    if (route->library.workspace_bytes > 0)
        memory.workspace = (char *)call->workspace + route->stage_bytes;
    if (route->matmul.product)
        return cd_matmul_run(card, stream, &route->library, &route->matmul, &memory);
    return cd_cudnn_run(card, stream, &route->library, &route->cudnn, &memory);
}

// A library may refuse to run a plan that it has built. The next best then takes its place.
static cd_status run_library(cd_card *card, cudaStream_t stream, const cd_conv_task *task,
                             cd_conv_route *route, const cd_call *call) {
    for (;;) {
        cd_status status = run_plan(card, stream, route, call);
        if (status == CD_OK || route->refusals == MOST_REFUSALS)
            return status;
        release_route(route);
        *route = (cd_conv_route){.chosen = true, .refusals = route->refusals + 1};
        CD_TRY(choose(card, *task, route));
        if (!is_routed(route))
            return status;
    }
}

cd_status cd_card_conv(cd_card *card, cudaStream_t stream, const cd_call *call) {
    const cd_conv *conv = &call->kernel->conv;
    // Our direct kernel would do it, but far too slowly to let a run start.
    if (!stream && conv->precision == CD_PRECISION_BF16 && card->capability < CD_AMPERE)
        return CD_FAIL(CD_BAD_INPUT,
                       "precision bf16 needs compute capability 8.0, and the %s has %d.%d",
                       card->name, card->capability / 10, card->capability % 10);
    cd_conv_task task = cd_conv_task_of(call);
    cd_conv_route *route = NULL;
    CD_TRY(cd_card_route(card, &task, &route));
    if (!is_routed(route))
        return cd_card_gather(card, stream, call);
    if (stream)
        CD_TRY(run_library(card, stream, &task, route, call));
    cd_view result = result_of(route, call);
    bool bias = task.shape.bias && !route->library.shape.bias;
    bool relu = task.shape.relu && !route->library.shape.relu;
    if (!bias && !relu && !task.shape.gate && !route->stage_bytes)
        return CD_OK;
    return cd_card_finish_conv(card, stream, &call->operand[cd_conv_output(conv->pass)], &result,
                               bias ? &call->operand[CD_CONV_BIAS] : NULL, relu,
                               task.shape.gate ? &call->operand[CD_CONV_GATE] : NULL);
}

void cd_card_free_convolutions(cd_card *card) {
    cd_cache_free(&card->convolutions, release_route);
    if (card->cudnn)
        cudnnDestroy(card->cudnn);
    if (card->cublas)
        cublasLtDestroy(card->cublas);
}
