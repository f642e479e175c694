// Weights arrive in our layout, so each call reorders them through the workspace. The first part
// of this file hides the differences between oneDNN 2 and 3.
#include "kernels/cpu/onednn/module.h"

#include <dnnl.h>
#include <omp.h>
#include <stdlib.h>

#define OK(call) ((call) == dnnl_success)

// Strides, dilations and padding as oneDNN counts them, without the leading axes of extent 1.
typedef struct {
    int axes;
    dnnl_dims_t stride, dilation, before, after;
} geometry;

#if DNNL_VERSION_MAJOR >= 3
typedef dnnl_memory_desc_t layout;
typedef const_dnnl_memory_desc_t layout_of_library;

static layout new_layout(int axes, const dnnl_dims_t extent, dnnl_data_type_t type,
                         dnnl_format_tag_t tag) {
    layout made = NULL;
    dnnl_memory_desc_create_with_tag(&made, axes, extent, type, tag);
    return made;
}

static void free_layout(layout made) {
    dnnl_memory_desc_destroy(made);
}

static bool append_relu(dnnl_post_ops_t steps) {
    return OK(dnnl_post_ops_append_eltwise(steps, dnnl_eltwise_relu, 0, 0));
}

static dnnl_primitive_desc_t describe(cd_pass pass, const layout *of, const geometry *g,
                                      const_dnnl_primitive_attr_t options, dnnl_engine_t engine,
                                      const_dnnl_primitive_desc_t forward) {
    dnnl_primitive_desc_t made = NULL;
    layout x = of[CD_CONV_X], w = of[CD_CONV_W], y = of[CD_CONV_Y];
    if (pass == CD_PASS_FORWARD)
        dnnl_convolution_forward_primitive_desc_create(
            &made, engine, dnnl_forward_training, dnnl_convolution_direct, x, w, of[CD_CONV_BIAS],
            y, g->stride, g->dilation, g->before, g->after, options);
    else if (pass == CD_PASS_DATA)
        dnnl_convolution_backward_data_primitive_desc_create(&made, engine, dnnl_convolution_direct,
                                                             x, w, y, g->stride, g->dilation,
                                                             g->before, g->after, forward, options);
    else
        dnnl_convolution_backward_weights_primitive_desc_create(
            &made, engine, dnnl_convolution_direct, x, w, NULL, y, g->stride, g->dilation,
            g->before, g->after, forward, options);
    return made;
}
#else
typedef dnnl_memory_desc_t *layout;
typedef const dnnl_memory_desc_t *layout_of_library;

static layout new_layout(int axes, const dnnl_dims_t extent, dnnl_data_type_t type,
                         dnnl_format_tag_t tag) {
    layout made = calloc(1, sizeof *made);
    if (made)
        dnnl_memory_desc_init_by_tag(made, axes, extent, type, tag);
    return made;
}

static void free_layout(layout made) {
    free(made);
}

static bool append_relu(dnnl_post_ops_t steps) {
    return OK(dnnl_post_ops_append_eltwise(steps, 1, dnnl_eltwise_relu, 0, 0));
}

static dnnl_primitive_desc_t describe(cd_pass pass, const layout *of, const geometry *g,
                                      const_dnnl_primitive_attr_t options, dnnl_engine_t engine,
                                      const_dnnl_primitive_desc_t forward) {
    dnnl_convolution_desc_t operation;
    dnnl_status_t status = dnnl_success;
    layout x = of[CD_CONV_X], w = of[CD_CONV_W], y = of[CD_CONV_Y];
    if (pass == CD_PASS_FORWARD)
        status = dnnl_dilated_convolution_forward_desc_init(
            &operation, dnnl_forward_training, dnnl_convolution_direct, x, w, of[CD_CONV_BIAS], y,
            g->stride, g->dilation, g->before, g->after);
    else if (pass == CD_PASS_DATA)
        status = dnnl_dilated_convolution_backward_data_desc_init(
            &operation, dnnl_convolution_direct, x, w, y, g->stride, g->dilation, g->before,
            g->after);
    else
        status = dnnl_dilated_convolution_backward_weights_desc_init(
            &operation, dnnl_convolution_direct, x, w, NULL, y, g->stride, g->dilation, g->before,
            g->after);
    dnnl_primitive_desc_t made = NULL;
    if (OK(status))
        dnnl_primitive_desc_create(&made, &operation, options, engine, forward);
    return made;
}
#endif

// The operands keep their slots. After them come the parts of the workspace.
enum { BLOCKED = CD_CONV_BIAS + 1, SCRATCHPAD, REORDER_SCRATCHPAD, MEMORIES };

struct cd_onednn_conv {
    cd_pass pass;
    int threads;
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_primitive_t convolve, reorder;
    dnnl_memory_t memory[MEMORIES];
    int64_t offset[MEMORIES]; // in the workspace
    int64_t workspace_bytes;
};

static geometry geometry_of(const cd_conv_shape *shape) {
    geometry g = {0};
    for (int i = 0; i < CD_SPATIAL; i++) {
        if (i == 0 && shape->x[i] * shape->y[i] * shape->size[i] == 1 && shape->before[i] == 0)
            continue;
        g.stride[g.axes] = shape->stride[i];
        g.dilation[g.axes] = shape->dilation[i] - 1;
        g.before[g.axes] = shape->before[i];
        g.after[g.axes++] = shape->after[i];
    }
    return g;
}

// Channels last, or as oneDNN likes it.
static layout new_tensor(const geometry *g, int64_t outer, int64_t channels,
                         const int64_t extent[CD_SPATIAL], int64_t type, bool any) {
    dnnl_dims_t all = {outer, channels};
    for (int i = 0; i < g->axes; i++)
        all[2 + i] = extent[CD_SPATIAL - g->axes + i];
    dnnl_format_tag_t last = g->axes == 2 ? dnnl_acdb : dnnl_acdeb;
    return new_layout(2 + g->axes, all, type == CD_F32 ? dnnl_f32 : dnnl_bf16,
                      any ? dnnl_format_tag_any : last);
}

// Fills the operands' slots, with the weights as oneDNN likes them; BLOCKED gets ours.
static void new_layouts(const cd_conv_shape *shape, const geometry *g, cd_pass pass,
                        layout of[BLOCKED + 1]) {
    int64_t read = shape->precision == CD_PRECISION_BF16 ? CD_BF16 : CD_F32;
    int64_t type[] = {read, read, read};
    if (pass == shape->pass)
        type[cd_conv_output(pass)] = shape->output_type;
    of[CD_CONV_X] =
        new_tensor(g, shape->samples, shape->channels, shape->x, type[CD_CONV_X], false);
    of[CD_CONV_Y] = new_tensor(g, shape->samples, shape->filters, shape->y, type[CD_CONV_Y], false);
    of[CD_CONV_W] =
        new_tensor(g, shape->filters, shape->channels, shape->size, type[CD_CONV_W], true);
    of[BLOCKED] =
        new_tensor(g, shape->filters, shape->channels, shape->size, type[CD_CONV_W], false);
    of[CD_CONV_BIAS] = shape->bias && shape->pass == CD_PASS_FORWARD
                           ? new_layout(1, (dnnl_dims_t){shape->filters}, dnnl_f32, dnnl_a)
                           : NULL;
}

static void free_layouts(layout of[BLOCKED + 1]) {
    for (int i = 0; i <= BLOCKED; i++)
        free_layout(of[i]);
}

static dnnl_primitive_attr_t new_options(bool relu) {
    dnnl_primitive_attr_t options = NULL;
    dnnl_post_ops_t steps = NULL;
    bool made = OK(dnnl_primitive_attr_create(&options)) && OK(dnnl_post_ops_create(&steps)) &&
                OK(dnnl_primitive_attr_set_scratchpad_mode(options, dnnl_scratchpad_mode_user)) &&
                (!relu || append_relu(steps)) &&
                OK(dnnl_primitive_attr_set_post_ops(options, steps));
    dnnl_post_ops_destroy(steps);
    if (!made)
        dnnl_primitive_attr_destroy(options);
    return made ? options : NULL;
}

static bool is_fast(const_dnnl_primitive_desc_t described) {
    const char *name = NULL;
    return described &&
           OK(dnnl_primitive_desc_query(described, dnnl_query_impl_info_str, 0, &name)) &&
           !strstr(name, "ref") && !strstr(name, "gemm:");
}

static bool add_memory(cd_onednn_conv *conv, int slot, layout_of_library of) {
    if (slot >= BLOCKED) {
        conv->offset[slot] = conv->workspace_bytes;
        conv->workspace_bytes += cd_round_up((int64_t)dnnl_memory_desc_get_size(of), 256);
    }
    return !of || OK(dnnl_memory_create(&conv->memory[slot], of, conv->engine, DNNL_MEMORY_NONE));
}

static bool add_primitives(cd_onednn_conv *conv, const_dnnl_primitive_desc_t described,
                           const layout *of, const_dnnl_primitive_attr_t options) {
    bool writes = conv->pass == CD_PASS_WEIGHTS;
    layout_of_library plain = of[BLOCKED],
                      blocked = dnnl_primitive_desc_query_md(
                          described, writes ? dnnl_query_diff_weights_md : dnnl_query_weights_md,
                          0);
    dnnl_primitive_desc_t reorder = NULL;
    bool made =
        OK(dnnl_reorder_primitive_desc_create(&reorder, writes ? blocked : plain, conv->engine,
                                              writes ? plain : blocked, conv->engine, options)) &&
        OK(dnnl_primitive_create(&conv->convolve, described)) &&
        OK(dnnl_primitive_create(&conv->reorder, reorder)) && add_memory(conv, BLOCKED, blocked) &&
        add_memory(conv, SCRATCHPAD,
                   dnnl_primitive_desc_query_md(described, dnnl_query_scratchpad_md, 0)) &&
        add_memory(conv, REORDER_SCRATCHPAD,
                   dnnl_primitive_desc_query_md(reorder, dnnl_query_scratchpad_md, 0));
    for (int slot = 0; slot < BLOCKED; slot++)
        made = made && add_memory(conv, slot, slot == CD_CONV_W ? plain : of[slot]);
    dnnl_primitive_desc_destroy(reorder);
    return made;
}

static bool prepare(cd_onednn_conv *conv, const cd_conv_shape *shape) {
    geometry g = geometry_of(shape);
    layout of[BLOCKED + 1];
    dnnl_primitive_attr_t plain = new_options(false);
    dnnl_primitive_attr_t fused = new_options(shape->relu && conv->pass == CD_PASS_FORWARD);
    new_layouts(shape, &g, CD_PASS_FORWARD, of);
    dnnl_primitive_desc_t forward = describe(CD_PASS_FORWARD, of, &g, fused, conv->engine, NULL);
    dnnl_primitive_desc_t backward = NULL;
    if (conv->pass != CD_PASS_FORWARD && forward) {
        free_layouts(of);
        new_layouts(shape, &g, conv->pass, of);
        backward = describe(conv->pass, of, &g, plain, conv->engine, forward);
    }
    dnnl_primitive_desc_t described = conv->pass == CD_PASS_FORWARD ? forward : backward;
    bool made = plain && fused && is_fast(described) && add_primitives(conv, described, of, plain);
    dnnl_primitive_desc_destroy(forward);
    dnnl_primitive_desc_destroy(backward);
    dnnl_primitive_attr_destroy(plain);
    dnnl_primitive_attr_destroy(fused);
    free_layouts(of);
    return made;
}

static void destroy(cd_onednn_conv *conv) {
    for (int slot = 0; slot < MEMORIES; slot++)
        dnnl_memory_destroy(conv->memory[slot]);
    dnnl_primitive_destroy(conv->convolve);
    dnnl_primitive_destroy(conv->reorder);
    dnnl_stream_destroy(conv->stream);
    dnnl_engine_destroy(conv->engine);
    free(conv);
}

static cd_onednn_conv *create(const cd_conv_shape *shape, int threads, int64_t *workspace_bytes) {
    cd_onednn_conv *conv = calloc(1, sizeof *conv);
    if (!conv)
        return NULL;
    conv->pass = (cd_pass)shape->pass;
    conv->threads = threads;
    omp_set_num_threads(threads);
    dnnl_set_primitive_cache_capacity(0); // the caller's cache is the one that the plan allows for
    if (!OK(dnnl_engine_create(&conv->engine, dnnl_cpu, 0)) ||
        !OK(dnnl_stream_create(&conv->stream, conv->engine, dnnl_stream_default_flags)) ||
        !prepare(conv, shape)) {
        destroy(conv);
        return NULL;
    }
    *workspace_bytes = conv->workspace_bytes;
    return conv;
}

static bool reorder_weights(const cd_onednn_conv *conv, int from, int to) {
    dnnl_exec_arg_t argument[] = {{DNNL_ARG_FROM, conv->memory[from]},
                                  {DNNL_ARG_TO, conv->memory[to]},
                                  {DNNL_ARG_SCRATCHPAD, conv->memory[REORDER_SCRATCHPAD]}};
    return OK(dnnl_primitive_execute(conv->reorder, conv->stream, 3, argument));
}

static bool run(const cd_onednn_conv *conv, const cd_call *call) {
    omp_set_num_threads(conv->threads);
    for (int slot = 0; slot < MEMORIES; slot++) {
        void *data = slot < BLOCKED ? call->operand[slot].data
                                    : (char *)call->workspace + conv->offset[slot];
        if (conv->memory[slot] && !OK(dnnl_memory_set_data_handle(conv->memory[slot], data)))
            return false;
    }
    cd_pass pass = conv->pass;
    dnnl_exec_arg_t argument[] = {
        {pass == CD_PASS_DATA ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC, conv->memory[CD_CONV_X]},
        {pass == CD_PASS_WEIGHTS ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, conv->memory[BLOCKED]},
        {pass == CD_PASS_FORWARD ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, conv->memory[CD_CONV_Y]},
        {DNNL_ARG_SCRATCHPAD, conv->memory[SCRATCHPAD]},
        {DNNL_ARG_BIAS, conv->memory[CD_CONV_BIAS]},
    };
    return (pass == CD_PASS_WEIGHTS || reorder_weights(conv, CD_CONV_W, BLOCKED)) &&
           OK(dnnl_primitive_execute(conv->convolve, conv->stream,
                                     conv->memory[CD_CONV_BIAS] ? 5 : 4, argument)) &&
           (pass != CD_PASS_WEIGHTS || reorder_weights(conv, BLOCKED, CD_CONV_W)) &&
           OK(dnnl_stream_wait(conv->stream));
}

const cd_onednn_module cd_onednn = {.create = create, .run = run, .destroy = destroy};
