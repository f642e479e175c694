#include "kernels/cpu/library.h"

#include <math.h>
#include <stdlib.h>

#include "base/module.h"

#define MOST_WORKSPACE_BYTES (12 * CD_MIB)

struct cd_bound_conv {
    struct cd_bound_conv *next;
    cd_conv_shape shape;
    const cd_onednn_module *module;
    cd_onednn_conv *conv;
    int64_t workspace_bytes;
};

static double volume_of(const int64_t extent[CD_SPATIAL]) {
    return (double)extent[0] * (double)extent[1] * (double)extent[2];
}

cd_conv_cost cd_library_cost(const cd_cpu *cpu, const cd_conv_shape *shape) {
    cd_conv_cost none = {.cycles = INFINITY};
    if (shape->precision != CD_PRECISION_BF16 || shape->groups != 1 || !cpu->multiplies_bf16)
        return none;
    for (int i = 0; i < CD_SPATIAL; i++) // beyond these, it falls back on slow code
        if (shape->size[i] > 7 || shape->dilation[i] > 1 ||
            cd_max(shape->before[i], shape->after[i]) >= shape->size[i])
            return none;
    bool few = shape->channels < 8 && shape->pass != CD_PASS_DATA;
    double channels = (double)cd_round_up(shape->channels, few ? 2 : 16);
    double filters = (double)cd_round_up(shape->filters, 16);
    double weights = channels * filters * volume_of(shape->size);
    double outputs = volume_of(shape->y), inputs = volume_of(shape->x);
    // Its scratchpads hold, for each thread, about one sample or one copy of the weights.
    double own = shape->pass == CD_PASS_FORWARD ? 65536
                 : shape->pass == CD_PASS_DATA
                     ? 4 * inputs * channels
                     : 4 * weights + 3 * (inputs * channels + outputs * filters);
    double bytes = (shape->pass == CD_PASS_WEIGHTS ? 5 : 3) * weights * (few ? 16 / channels : 1) +
                   own * cpu->threads;
    if (bytes > MOST_WORKSPACE_BYTES)
        return none;
    double pixels = (double)shape->samples * outputs;
    double product = pixels * weights / 64 / (shape->pass == CD_PASS_WEIGHTS ? 0.62 : 0.88);
    double moving = (double)shape->samples * (inputs * channels + outputs * filters) / 16 *
                    (shape->gate ? 3 : 1.5);
    return (cd_conv_cost){.workspace_bytes = (int64_t)bytes + 64 * CD_KIB,
                          .cycles = (product + moving + 3.5 * weights) / cpu->threads + 30000,
                          .by_library = true};
}

cd_status cd_library_bind(cd_cpu *cpu, const cd_conv_shape *shape, int64_t workspace_bytes,
                          const cd_onednn_conv **conv) {
    *conv = NULL;
    struct cd_bound_conv *bound = cpu->bound;
    while (bound && memcmp(&bound->shape, shape, sizeof *shape) != 0)
        bound = bound->next;
    if (!bound && cpu->unbound_kernels > 0) {
        const void *module = NULL;
        CD_TRY(cd_module_find("onednn", "cd_onednn", &module));
        bound = malloc(sizeof *bound);
        if (!bound)
            return CD_FAIL(CD_FAILED, "out of memory while binding a convolution");
        *bound = (struct cd_bound_conv){.next = cpu->bound, .shape = *shape, .module = module};
        bound->conv = bound->module->create(shape, cpu->threads, &bound->workspace_bytes);
        cpu->bound = bound;
        cpu->unbound_kernels--;
    }
    if (bound && bound->workspace_bytes <= workspace_bytes)
        *conv = bound->conv;
    return CD_OK;
}

cd_status cd_library_run(const cd_cpu *cpu, const cd_onednn_conv *conv, const cd_call *call) {
    if (!cpu->bound->module->run(conv, call))
        return CD_FAIL(CD_FAILED, "oneDNN failed to run a convolution that it had accepted");
    const cd_view *gate = &call->operand[CD_CONV_GATE];
    if (call->kernel->conv.pass == CD_PASS_DATA && !cd_box_empty(&gate->box))
        cd_cpu_gate(cpu, &call->operand[CD_CONV_X], gate);
    return CD_OK;
}

void cd_library_close(cd_cpu *cpu) {
    while (cpu->bound) {
        struct cd_bound_conv *bound = cpu->bound;
        cpu->bound = bound->next;
        if (bound->conv)
            bound->module->destroy(bound->conv);
        free(bound);
    }
}
