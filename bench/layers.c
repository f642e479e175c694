// Times the three passes of single convolutions on the CPU, beside the planner's prediction.
//
//     convdist-layers THREADS fp32|bf16 N,C,F,D,H,W,KERNEL,STRIDE,GROUPS...
//
// The kernel and the stride apply to each axis that is longer than 1, with `same` padding.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/random.h"
#include "kernels/devices.h"

enum { SAMPLES, CHANNELS, FILTERS, DEPTH, KERNEL = DEPTH + CD_SPATIAL, STRIDE, GROUPS, NUMBERS };

typedef struct {
    cd_device *device;
    cd_machine machine;
    cd_type type;
} subject;

static cd_status make_operand(cd_device *device, cd_type type, const int64_t extent[CD_AXES],
                              cd_view *view) {
    cd_box box = cd_box_whole(extent);
    void *data = NULL;
    CD_TRY(device->allocate(device, CD_MEMORY_DEVICE, 4 * cd_box_volume(&box), &data));
    for (int64_t i = cd_box_volume(&box); i-- > 0;)
        cd_number_store(data, type, i, cd_random_uniform(1, (uint64_t)i) - 0.5);
    *view = cd_view_packed(data, type, &box);
    return CD_OK;
}

static cd_status time_pass(const subject *on, cd_call *call) {
    cd_conv_shape shape = cd_conv_shape_of(&call->kernel->conv, call->operand);
    call->workspace_bytes = on->machine.conv_workspace_bytes(&on->machine, &shape);
    CD_TRY(on->device->allocate(on->device, CD_MEMORY_DEVICE, call->workspace_bytes,
                                &call->workspace));
    double best = INFINITY, start = cd_clock_seconds();
    for (int runs = 0; runs < 3 || cd_clock_seconds() < start + 0.06; runs++) {
        double before = cd_clock_seconds();
        CD_TRY(on->device->run(on->device, CD_QUEUE_COMPUTE, call));
        best = fmin(best, cd_clock_seconds() - before);
    }
    printf(" | %8.3f %5.2f %5.0f %4.1f", best * 1e3,
           on->machine.conv_seconds(&on->machine, &shape) / best,
           cd_conv_flops(&shape) / best / 1e9, (double)call->workspace_bytes / CD_MIB);
    on->device->release(on->device, CD_MEMORY_DEVICE, call->workspace, call->workspace_bytes);
    return CD_OK;
}

static cd_status time_layer(const subject *on, const int64_t number[NUMBERS]) {
    cd_kernel kernel = {.kind = CD_KERNEL_CONV};
    cd_window *window = &kernel.conv.window;
    kernel.conv.precision = on->type == CD_BF16 ? CD_PRECISION_BF16 : CD_PRECISION_FP32;
    int64_t extent[3][CD_AXES] = {
        [CD_CONV_X] = {number[SAMPLES], [CD_C] = number[CHANNELS]},
        [CD_CONV_W] = {number[FILTERS], [CD_C] = number[CHANNELS] / number[GROUPS]},
        [CD_CONV_Y] = {number[SAMPLES], [CD_C] = number[FILTERS]},
    };
    for (int i = 0; i < CD_SPATIAL; i++) {
        int64_t length = extent[CD_CONV_X][CD_D + i] = number[DEPTH + i];
        window->size[i] = extent[CD_CONV_W][CD_D + i] = length > 1 ? number[KERNEL] : 1;
        window->stride[i] = length > 1 ? number[STRIDE] : 1;
        window->dilation[i] = 1;
        window->pad[i] = (window->size[i] - 1) / 2;
        extent[CD_CONV_Y][CD_D + i] = cd_ceil_divide(length, window->stride[i]);
    }
    cd_call call = {.kernel = &kernel};
    for (int slot = 0; slot < 3; slot++)
        CD_TRY(make_operand(on->device, on->type, extent[slot], &call.operand[slot]));
    for (cd_pass pass = CD_PASS_FORWARD; pass <= CD_PASS_WEIGHTS; pass++) {
        kernel.conv.pass = pass;
        call.operand[CD_CONV_W].type = pass == CD_PASS_WEIGHTS ? CD_F32 : on->type;
        CD_TRY(time_pass(on, &call));
    }
    for (int slot = 0; slot < 3; slot++)
        on->device->release(on->device, CD_MEMORY_DEVICE, call.operand[slot].data,
                            4 * cd_box_volume(&call.operand[slot].box));
    return CD_OK;
}

static cd_status read_numbers(const char *text, int64_t *number, int count) {
    const char *next = text;
    for (int i = 0; i < count; i++) {
        char *end = NULL;
        number[i] = strtoll(next, &end, 10);
        if (number[i] < 1 || number[i] > 1 << 24 || *end != (i < count - 1 ? ',' : '\0'))
            return CD_FAIL(CD_BAD_INPUT, "'%s' is not a list of %d positive numbers", text, count);
        next = end + 1;
    }
    return CD_OK;
}

static cd_status time_layers(const subject *on, char **layers) {
    printf("%s; for each pass: ms, predicted over measured, GFLOP/s as direct, workspace MiB\n",
           on->device->description);
    for (; *layers; layers++) {
        int64_t number[NUMBERS];
        CD_TRY(read_numbers(*layers, number, NUMBERS));
        if (number[CHANNELS] % number[GROUPS] || number[FILTERS] % number[GROUPS])
            return CD_FAIL(CD_BAD_INPUT, "'%s': the groups do not divide the channels", *layers);
        printf("%-30s", *layers);
        CD_TRY(time_layer(on, number));
        printf("\n");
    }
    return CD_OK;
}

static cd_status run(int count, char **arguments) {
    int64_t threads = 0;
    if (count < 4 || (strcmp(arguments[2], "fp32") != 0 && strcmp(arguments[2], "bf16") != 0))
        return CD_FAIL(CD_BAD_INPUT,
                       "usage: %s THREADS fp32|bf16 N,C,F,D,H,W,KERNEL,STRIDE,GROUPS...",
                       arguments[0]);
    CD_TRY(read_numbers(arguments[1], &threads, 1));
    subject on = {.machine = {.ranks = 1, .ranks_per_node = 1, .threads = (int)threads},
                  .type = strcmp(arguments[2], "bf16") == 0 ? CD_BF16 : CD_F32};
    on.machine.precision = on.type == CD_BF16 ? CD_PRECISION_BF16 : CD_PRECISION_FP32;
    cd_cpu_describe(&on.machine);
    CD_TRY(cd_cpu_open(&(cd_device_options){.threads = (int)threads, .bound_kernels = 1000},
                       &on.device));
    cd_status status = time_layers(&on, arguments + 3);
    on.device->close(on.device);
    return status;
}

int main(int count, char **arguments) {
    cd_status status = run(count, arguments);
    if (status != CD_OK)
        fprintf(stderr, "%s\n", cd_error_message());
    return status;
}
