#include "tests/cuda/stand_in/graph.h"

#include <stdlib.h>

static int64_t span_of(const stand_in_tensor *tensor) {
    int64_t span = 1;
    for (int axis = 0; axis < CD_AXES; axis++)
        span += (tensor->extent[axis] - 1) * tensor->stride[axis];
    return span;
}

static void reach(stand_in_tensor *tensor) {
    if (!tensor->data || (uintptr_t)tensor->data % (uintptr_t)tensor->alignment_bytes != 0)
        stand_in_fail("cuDNN: tensor %d is missing, or less aligned than was declared",
                      (int)tensor->number);
    tensor->data = stand_in_reach(tensor->data, span_of(tensor) * cd_type_bytes(tensor->type));
}

static double value_of(const stand_in_tensor *tensor, int64_t offset) {
    return cd_number_load(tensor->data, tensor->type, offset);
}

// Each product of x, w and y that the convolution joins adds to the one that the pass makes.
static void add_products(const stand_in_graph *graph, int64_t x, int64_t w, int64_t y,
                         double *sums) {
    int64_t channels = graph->w.extent[1], filters = graph->w.extent[0];
    int64_t group_filters = filters * channels / graph->x.extent[1];
    for (int64_t filter = 0; filter < filters; filter++)
        for (int64_t channel = 0; channel < channels; channel++) {
            int64_t in = x + (filter / group_filters * channels + channel) * graph->x.stride[1];
            int64_t weight = w + filter * graph->w.stride[0] + channel * graph->w.stride[1];
            int64_t out = y + filter * graph->y.stride[1];
            if (graph->pass == CD_PASS_FORWARD)
                sums[out] += value_of(&graph->x, in) * value_of(&graph->w, weight);
            else if (graph->pass == CD_PASS_DATA)
                sums[in] += value_of(&graph->y, out) * value_of(&graph->w, weight);
            else
                sums[weight] += value_of(&graph->x, in) * value_of(&graph->y, out);
        }
}

static void add_pixel(const stand_in_graph *graph, const int64_t pixel[CD_AXES], double *sums) {
    cd_box window = cd_box_whole(graph->w.extent);
    window.end[0] = window.end[1] = 1;
    for (int64_t t = 0; t < cd_box_volume(&window); t++) {
        int64_t tap[CD_AXES], w = 0;
        int64_t x = pixel[0] * graph->x.stride[0], y = pixel[0] * graph->y.stride[0];
        cd_box_position(&window, t, tap);
        bool inside = true;
        for (int axis = 2; axis < CD_AXES; axis++) {
            int64_t at = pixel[axis] * graph->stride[axis - 2] - graph->before[axis - 2] +
                         tap[axis] * graph->dilation[axis - 2];
            inside &= at >= 0 && at < graph->x.extent[axis];
            x += at * graph->x.stride[axis];
            w += tap[axis] * graph->w.stride[axis];
            y += pixel[axis] * graph->y.stride[axis];
        }
        if (inside)
            add_products(graph, x, w, y, sums);
    }
}

static void store(const stand_in_graph *graph, const stand_in_tensor *result, const double *sums) {
    cd_box all = cd_box_whole(result->extent);
    for (int64_t i = cd_box_volume(&all); i-- > 0;) {
        int64_t at[CD_AXES], offset = 0;
        cd_box_position(&all, i, at);
        for (int axis = 0; axis < CD_AXES; axis++)
            offset += at[axis] * result->stride[axis];
        double sum = sums[offset];
        if (graph->bias.number)
            sum += value_of(&graph->bias, at[1] * graph->bias.stride[1]);
        cd_number_store(result->data, result->type, offset, graph->relu && sum < 0 ? 0 : sum);
    }
}

cd_status stand_in_run_graph(void *graph) {
    stand_in_graph run = *(const stand_in_graph *)graph;
    reach(&run.x);
    reach(&run.w);
    reach(&run.y);
    if (run.bias.number)
        reach(&run.bias);
    if (run.workspace_bytes > 0 && (!run.workspace || (uintptr_t)run.workspace % 16 != 0))
        stand_in_fail("cuDNN: the workspace is missing or misaligned");
    if (run.workspace_bytes > 0)
        memset(stand_in_reach(run.workspace, run.workspace_bytes), 0x7f,
               (size_t)run.workspace_bytes);
    const stand_in_tensor *result = run.pass == CD_PASS_FORWARD ? &run.y
                                    : run.pass == CD_PASS_DATA  ? &run.x
                                                                : &run.w;
    double *sums = calloc((size_t)span_of(result), sizeof *sums);
    CD_REQUIRE(sums);
    cd_box pixels = cd_box_whole(run.y.extent);
    pixels.end[1] = 1;
    for (int64_t i = 0; i < cd_box_volume(&pixels); i++) {
        int64_t pixel[CD_AXES];
        cd_box_position(&pixels, i, pixel);
        add_pixel(&run, pixel, sums);
    }
    store(&run, result, sums);
    free(sums);
    return CD_OK;
}
