// Turns a pass of a convolution into correlations, and gives each to the method predicted fastest.
#include <math.h>

#include "kernels/cpu/direct.h"
#include "kernels/cpu/library.h"
#include "kernels/cpu/taps.h"
#include "kernels/cpu/winograd.h"
#include "kernels/reference/reference.h"

typedef struct {
    cd_correlation sum;
    bool reversed; // `in` is y
    enum { DIRECT, WINOGRAD, TAPS } kind;
    cd_direct direct;
    cd_winograd winograd;
    cd_taps taps;
    cd_conv_cost cost;
} method;

static method choose_method(const cd_cpu *cpu, const cd_conv_shape *given, int64_t phase,
                            int64_t workspace_bytes) {
    const cd_conv_shape flat = cd_correlation_flatten(given), *shape = &flat;
    method chosen = {.reversed = shape->pass == CD_PASS_DATA};
    chosen.sum =
        chosen.reversed ? cd_correlation_backward(shape, phase) : cd_correlation_forward(shape);
    if (cd_places_volume(chosen.sum.size) == 0)
        return chosen;
    chosen.direct = cd_direct_plan(cpu, &chosen.sum, workspace_bytes);
    chosen.cost = chosen.direct.cost;
    if (cd_winograd_plan(cpu, &chosen.sum, workspace_bytes, &chosen.winograd) &&
        chosen.winograd.cost.cycles < chosen.cost.cycles) {
        chosen.kind = WINOGRAD;
        chosen.cost = chosen.winograd.cost;
        return chosen;
    }
    if (shape->stride[0] * shape->stride[1] * shape->stride[2] != 1)
        return chosen;
    if (cd_taps_plan(cpu, &chosen.sum, workspace_bytes, &chosen.taps) &&
        chosen.taps.cost.cycles < chosen.cost.cycles) {
        chosen.kind = TAPS;
        chosen.cost = chosen.taps.cost;
    }
    // At stride 1 the window can slide over y instead. Vectors then hold x's channels, as the
    // weights do, and are full even where there is one filter.
    if (shape->pass == CD_PASS_WEIGHTS) {
        cd_correlation reversed = cd_correlation_backward(shape, 0);
        reversed.gradient = true;
        cd_direct plan = cd_direct_plan(cpu, &reversed, workspace_bytes);
        if (plan.cost.cycles < chosen.cost.cycles)
            return (method){.sum = reversed, .reversed = true, .direct = plan, .cost = plan.cost};
    }
    return chosen;
}

static bool is_empty(const cd_conv_shape *shape) {
    return cd_conv_flops(shape) == 0 || shape->groups == 0 ||
           shape->x[0] * shape->x[1] * shape->x[2] == 0;
}

static int64_t phases_of(const cd_conv_shape *shape) {
    return shape->pass == CD_PASS_DATA ? cd_correlation_phases(shape) : 1;
}

// A few phases stand for the rest.
static cd_conv_cost own_cost(const cd_cpu *cpu, const cd_conv_shape *shape) {
    cd_conv_cost cost = {0};
    int64_t phases = phases_of(shape), tried = cd_min(phases, 8);
    for (int64_t i = 0; i < tried; i++) {
        cd_conv_cost one = choose_method(cpu, shape, i * phases / tried, INT64_MAX).cost;
        cost.workspace_bytes = cd_max(cost.workspace_bytes, one.workspace_bytes);
        cost.cycles += one.cycles * (double)phases / (double)tried;
    }
    return cost;
}

cd_conv_cost cd_cpu_conv_cost(const cd_cpu *cpu, const cd_conv_shape *given) {
    if (is_empty(given))
        return (cd_conv_cost){0};
    cd_conv_shape shape = cd_correlation_simplify(given);
    cd_conv_cost own = own_cost(cpu, &shape), library = cd_library_cost(cpu, &shape);
    if (own.cycles <= library.cycles)
        return own;
    library.workspace_bytes = cd_max(library.workspace_bytes, own.workspace_bytes);
    return library;
}

// False for the calls that only the reference kernel takes: they hold no work to speak of.
static bool find_shape(const cd_call *call, cd_conv_shape *shape) {
    const cd_box *x = &call->operand[CD_CONV_X].box, *y = &call->operand[CD_CONV_Y].box;
    *shape = cd_conv_shape_of(&call->kernel->conv, call->operand);
    if (is_empty(shape) || x->begin[CD_N] != y->begin[CD_N] || x->end[CD_N] != y->end[CD_N])
        return false;
    *shape = cd_correlation_simplify(shape);
    return true;
}

static cd_status find_in_library(cd_cpu *cpu, const cd_conv_shape *shape, const cd_call *call,
                                 const cd_onednn_conv **conv) {
    double cycles = cd_library_cost(cpu, shape).cycles;
    if (isinf(cycles) || own_cost(cpu, shape).cycles <= cycles)
        return CD_OK;
    return cd_library_bind(cpu, shape, call->workspace_bytes, conv);
}

cd_status cd_cpu_conv_bind(cd_cpu *cpu, const cd_call *call) {
    cd_conv_shape shape;
    const cd_onednn_conv *conv = NULL;
    return find_shape(call, &shape) ? find_in_library(cpu, &shape, call, &conv) : CD_OK;
}

static cd_supply source_of(const cd_view *view) {
    return cd_box_empty(&view->box) ? (cd_supply){0} : (cd_supply){view->data, view->type};
}

static cd_correlation_memory memory_of(const cd_call *call, bool reversed) {
    const cd_conv *conv = &call->kernel->conv;
    const cd_view *operand = call->operand, *result = &operand[cd_conv_output(conv->pass)];
    int out = reversed ? CD_CONV_X : CD_CONV_Y;
    cd_correlation_memory memory = {
        .in = source_of(&operand[reversed ? CD_CONV_Y : CD_CONV_X]),
        .other = source_of(&operand[conv->pass == CD_PASS_WEIGHTS ? out : CD_CONV_W]),
        .result = {.data = result->data, .type = result->type},
        .workspace = call->workspace,
    };
    if (conv->pass == CD_PASS_FORWARD) {
        memory.result.bias = source_of(&operand[CD_CONV_BIAS]).data;
        memory.result.relu = conv->relu;
    }
    if (conv->pass == CD_PASS_DATA)
        memory.result.gate = source_of(&operand[CD_CONV_GATE]);
    return memory;
}

static void zero_phase(const cd_cpu *cpu, const cd_correlation *sum, const cd_sink *result) {
    cd_view view = {.data = cd_sink_at(*result, sum->out.origin, 0).data, .type = result->type};
    memcpy(view.box.end, sum->out.extent, sizeof sum->out.extent);
    memcpy(view.stride, sum->out.step, sizeof sum->out.step);
    view.box.end[CD_C] = sum->groups * sum->out.channels;
    view.stride[CD_C] = 1;
    cd_cpu_fill(cpu, &view, 0);
}

cd_status cd_cpu_conv(cd_cpu *cpu, const cd_call *call) {
    cd_conv_shape shape;
    if (!find_shape(call, &shape))
        return cd_reference_run(&cpu->device, CD_QUEUE_COMPUTE, call);
    const cd_onednn_conv *conv = NULL;
    CD_TRY(find_in_library(cpu, &shape, call, &conv));
    if (conv)
        return cd_library_run(cpu, conv, call);
    for (int64_t phase = 0, phases = phases_of(&shape); phase < phases; phase++) {
        method chosen = choose_method(cpu, &shape, phase, INT64_MAX);
        if (chosen.cost.workspace_bytes > call->workspace_bytes)
            chosen = choose_method(cpu, &shape, phase, call->workspace_bytes);
        cd_correlation_memory memory = memory_of(call, chosen.reversed);
        if (cd_places_volume(chosen.sum.size) == 0)
            zero_phase(cpu, &chosen.sum, &memory.result);
        else if (chosen.kind == TAPS)
            cd_taps_run(cpu, &chosen.sum, &chosen.taps, &memory);
        else if (chosen.kind == WINOGRAD)
            cd_winograd_run(cpu, &chosen.sum, &chosen.winograd, &memory);
        else
            cd_direct_run(cpu, &chosen.sum, &chosen.direct, &memory);
    }
    return CD_OK;
}
