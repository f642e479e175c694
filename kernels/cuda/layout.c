#include "kernels/cuda/layout.h"

#include "base/status.h"
#include "kernels/arithmetic/lanes.h"
#include "kernels/arithmetic/map.h"

enum {
    WARP_THREADS = 32,
    SECTOR_THREADS = 4, // that many side by side still use whole sectors of memory
    BUSY_BLOCKS = 1024, // enough to keep any card's memory busy
    THREAD_POINTS = 4,  // a reduction is spread over more threads only while each has this many
};

void cd_cuda_lay_out_gather(const cd_call *call, cd_cuda_launch *launch) {
    const cd_kernel *kernel = call->kernel;
    *launch = (cd_cuda_launch){.program.kind = kernel->kind, .threads = CD_BLOCK_THREADS};
    cd_cuda_program *program = &launch->program;
    cd_gather_arguments *arguments = &launch->arguments.gather;
    *arguments = (cd_gather_arguments){.kernel = *kernel};
    const cd_box *output = NULL;
    for (int i = cd_kernel_operands(kernel) - 1; i >= 0; i--) {
        arguments->operand[i] = call->operand[i];
        program->type[i] = call->operand[i].type;
        output = cd_kernel_writes(kernel, i) ? &call->operand[i].box : output;
    }
    CD_REQUIRE(output);
    bool by_lanes = kernel->kind == CD_KERNEL_MAX_POOL || kernel->kind == CD_KERNEL_RESAMPLE;
    arguments->count = by_lanes ? cd_lanes_count(output) : cd_box_volume(output);
    launch->blocks = cd_ceil_divide(arguments->count, launch->threads);
    program->variant = kernel->kind == CD_KERNEL_CONV       ? (int)kernel->conv.pass
                       : kernel->kind == CD_KERNEL_MAX_POOL ? kernel->max_pool.backward
                       : kernel->kind == CD_KERNEL_RESAMPLE ? kernel->resample.transposed
                                                            : kernel->shuffle.to_space;
    for (int i = 0; kernel->kind == CD_KERNEL_MAX_POOL && i < CD_SPATIAL; i++) {
        const cd_window *window = &kernel->max_pool.window;
        program->window[0][i] = (int32_t)window->size[i];
        program->window[1][i] = (int32_t)window->stride[i];
        program->window[2][i] = (int32_t)window->dilation[i];
        program->window[3][i] = (int32_t)window->pad[i];
    }
}

// ---- Maps.

// One loop over the domain, outermost first, and how far each index moves with it.
typedef struct {
    int64_t extent;
    bool summed;
    int64_t stride[CD_INDICES];
} loop;

typedef struct {
    int count;
    loop loop[CD_LOOPS];
} nest;

static bool reduces(const cd_cuda_program *program) {
    return program->reduction[0] != CD_REDUCE_NONE;
}

cd_box cd_cuda_map_written(const cd_call *call) {
    const cd_map *map = call->kernel->map;
    cd_box box = {{0}, {0}};
    for (int axis = 0; axis < CD_AXES && !cd_box_empty(&call->domain); axis++) {
        int64_t divisor = map->divisor[map->inputs][axis];
        box.begin[axis] = divisor ? call->domain.begin[axis] / divisor : 0;
        box.end[axis] = divisor ? cd_ceil_divide(call->domain.end[axis], divisor) : 1;
    }
    return box;
}

// Marks the indices that are used as CD_WALK_STRIDED, or CD_WALK_DIVIDED.
static void copy_program(const cd_call *call, cd_cuda_launch *launch) {
    const cd_map *map = call->kernel->map;
    cd_cuda_program *program = &launch->program;
    cd_map_arguments *arguments = &launch->arguments.map;
    *program = (cd_cuda_program){.kind = CD_KERNEL_MAP,
                                 .length = map->length,
                                 .inputs = map->inputs,
                                 .outputs = map->outputs,
                                 .wide = map->wide};
    *arguments = (cd_map_arguments){.scalars = call->scalars};
    for (int i = 0; i < map->length; i++) {
        const cd_instruction *from = &map->code[i];
        int arity = cd_op_arity(from->op);
        program->code[i].op = from->op;
        program->code[i].a = from->op == CD_OP_CONSTANT || from->op == CD_OP_RANDOM ? 0 : from->a;
        program->code[i].b = arity > 1 ? from->b : program->code[i].a;
        program->code[i].c = arity > 2 ? from->c : program->code[i].a;
        arguments->wide_constant[i] = from->constant;
        arguments->constant[i] = (float)from->constant;
        if (from->op == CD_OP_POSITION)
            program->walk[CD_INDEX_POSITION + from->a] = CD_WALK_STRIDED;
        if (from->op == CD_OP_RANDOM)
            program->walk[CD_INDEX_POSITION + CD_N] = program->walk[CD_INDEX_COUNTER] =
                CD_WALK_STRIDED;
    }
    for (int i = 0; i < map->outputs; i++) {
        program->result[i] = map->result[i];
        program->reduction[i] = map->reduction[i];
    }
    for (int i = 0; i < map->inputs + map->outputs; i++) {
        program->type[i] = call->operand[i].type;
        arguments->data[i] = call->operand[i].data;
        arguments->divisor[i] = map->divisor[i][CD_C];
        program->walk[i] =
            i < map->inputs && arguments->divisor[i] > 1 ? CD_WALK_DIVIDED : CD_WALK_STRIDED;
        if (arguments->divisor[i] > 1)
            program->walk[CD_INDEX_POSITION + CD_C] = CD_WALK_STRIDED;
    }
}

// The value of an index at a point, but for what a CD_WALK_DIVIDED adds for the channel.
static int64_t index_at(const cd_call *call, const cd_cuda_program *program, int index,
                        const int64_t point[CD_AXES]) {
    const cd_map *map = call->kernel->map;
    if (index == CD_INDEX_COUNTER)
        return (int64_t)cd_map_random_counter(map->extent, point);
    if (index >= CD_INDEX_POSITION)
        return point[index - CD_INDEX_POSITION];
    int64_t offset = cd_map_offset(&call->operand[index], map->divisor[index], point);
    return program->walk[index] == CD_WALK_DIVIDED
               ? offset - point[CD_C] / map->divisor[index][CD_C]
               : offset;
}

// A loop is dropped if it runs once, and joins the one outside it if every index runs on evenly.
static void add_loop(nest *loops, const loop *inner) {
    if (inner->extent == 1)
        return;
    loop *outer = loops->count > 0 ? &loops->loop[loops->count - 1] : NULL;
    bool joins = outer && outer->summed == inner->summed;
    for (int i = 0; joins && i < CD_INDICES; i++)
        joins = outer->stride[i] == inner->stride[i] * inner->extent;
    int64_t times = joins ? outer->extent : 1;
    loops->count += !joins;
    loops->loop[loops->count - 1] = *inner;
    loops->loop[loops->count - 1].extent *= times;
}

// Where runs of channels are reduced, one loop goes over the runs and one along each.
static nest find_loops(const cd_call *call, cd_cuda_launch *launch) {
    const cd_map *map = call->kernel->map;
    cd_cuda_program *program = &launch->program;
    cd_map_arguments *arguments = &launch->arguments.map;
    const int64_t *divisor = map->divisor[map->inputs];
    int64_t run = cd_max(divisor[CD_C], 1);
    cd_box whole = call->domain;
    arguments->channel_begin = whole.begin[CD_C];
    arguments->channel_end = whole.end[CD_C];
    whole.begin[CD_C] = whole.begin[CD_C] / run * run;
    whole.end[CD_C] = cd_round_up(whole.end[CD_C], run);
    program->masked = !cd_box_equal(&whole, &call->domain);
    for (int i = 0; i < CD_INDICES; i++)
        if (program->walk[i] != CD_WALK_UNUSED)
            arguments->index[i].start = index_at(call, program, i, whole.begin);
    nest loops = {0};
    for (int level = 0; level < CD_LOOPS; level++) {
        int axis = (int)cd_min(level, CD_C);
        int64_t step = level == CD_C ? run : 1, next[CD_AXES];
        loop added = {.extent = level > CD_C ? run : cd_box_extent(&whole, axis) / step,
                      .summed = reduces(program) && (level > CD_C || divisor[axis] == 0)};
        memcpy(next, whole.begin, sizeof next);
        next[axis] += step;
        for (int i = 0; added.extent > 1 && i < CD_INDICES; i++)
            if (program->walk[i] != CD_WALK_UNUSED)
                added.stride[i] = index_at(call, program, i, next) - arguments->index[i].start;
        add_loop(&loops, &added);
    }
    return loops;
}

static bool is_aligned(const cd_cuda_launch *launch, const nest *loops, int operand) {
    const cd_map_arguments *arguments = &launch->arguments.map;
    cd_type type = (cd_type)launch->program.type[operand];
    uintptr_t first = (uintptr_t)arguments->data[operand] +
                      (uintptr_t)(arguments->index[operand].start * cd_type_bytes(type));
    bool aligned = type != CD_F64 && loops->loop[loops->count - 1].stride[operand] == 1 &&
                   first % (uintptr_t)(CD_VECTOR * cd_type_bytes(type)) == 0;
    for (int i = 0; i < loops->count - 1; i++)
        aligned &= loops->loop[i].stride[operand] % CD_VECTOR == 0;
    return aligned;
}

// The innermost loop is taken a vector at a time, where it divides evenly.
static void choose_vectors(cd_cuda_launch *launch, const nest *loops) {
    cd_cuda_program *program = &launch->program;
    const loop *inner = &loops->loop[loops->count - 1];
    bool vectors = inner->extent % CD_VECTOR == 0 && !program->masked && !program->wide;
    for (int i = 0; i < CD_OPERANDS; i++)
        vectors &= program->walk[i] != CD_WALK_DIVIDED;
    program->lanes = vectors ? CD_VECTOR : 1;
    for (int i = 0; vectors && i < CD_INDICES; i++) {
        if (program->walk[i] == CD_WALK_UNUSED)
            continue;
        if (inner->stride[i] == 0)
            program->walk[i] = CD_WALK_SAME;
        else if (i < CD_OPERANDS && is_aligned(launch, loops, i))
            program->walk[i] = CD_WALK_ALIGNED;
    }
}

// Writes the loops into the launch, the kept ones first.
static void place_loops(cd_cuda_launch *launch, nest loops) {
    cd_cuda_program *program = &launch->program;
    cd_map_arguments *arguments = &launch->arguments.map;
    if (loops.count == 0)
        loops = (nest){.count = 1, .loop[0].extent = 1};
    choose_vectors(launch, &loops);
    loops.loop[loops.count - 1].extent /= program->lanes;
    program->summed_loops = 0;
    for (int i = 0; i < loops.count; i++)
        program->summed_loops += loops.loop[i].summed;
    program->kept_loops = loops.count - program->summed_loops;
    arguments->kept = arguments->summed = 1;
    int next_kept = 0, next_summed = program->kept_loops;
    for (const loop *from = loops.loop; from < loops.loop + loops.count; from++) {
        int to = from->summed ? next_summed++ : next_kept++;
        *(from->summed ? &arguments->summed : &arguments->kept) *= from->extent;
        arguments->extent[to] = from->extent;
        for (int i = 0; i < CD_INDICES; i++)
            arguments->index[i].stride[to] = from->stride[i];
        program->vector_loop = to;
    }
}

static int64_t power_of_two_within(int64_t most) {
    int64_t power = 1;
    while (2 * power <= most)
        power *= 2;
    return power;
}

static void shape_reduction(cd_cuda_launch *launch, int64_t most_slices) {
    const cd_cuda_program *program = &launch->program;
    cd_map_arguments *arguments = &launch->arguments.map;
    // Where slices cannot spread the work, narrower blocks do.
    int64_t widest = most_slices > 1 ? WARP_THREADS : SECTOR_THREADS;
    int64_t side_by_side =
        program->vector_loop < program->kept_loops ? cd_min(arguments->kept, widest) : 1;
    int64_t summed_threads = power_of_two_within(
        cd_min(CD_BLOCK_THREADS / side_by_side, arguments->summed / THREAD_POINTS));
    int64_t kept_threads = cd_min(arguments->kept, CD_BLOCK_THREADS / summed_threads);
    int64_t kept_blocks = cd_ceil_divide(arguments->kept, kept_threads);
    int64_t slices = cd_min(cd_min(BUSY_BLOCKS / kept_blocks, most_slices),
                            arguments->summed / (summed_threads * 2 * THREAD_POINTS));
    arguments->summed_threads = (int32_t)summed_threads;
    arguments->kept_threads = (int32_t)kept_threads;
    arguments->slices = (int32_t)cd_max(slices, 1);
    launch->threads = (int)(kept_threads * summed_threads);
    launch->blocks = kept_blocks * arguments->slices;
}

// Turns the first launch's outputs into doubles in the workspace, [output][slice][kept element],
// and makes the second launch the reduction of those.
static void reduce_in_two(cd_cuda_launch launch[2], const nest *loops, int64_t elements,
                          double *partials) {
    cd_cuda_program *first = &launch[0].program, *second = &launch[1].program;
    cd_map_arguments *early = &launch[0].arguments.map, *late = &launch[1].arguments.map;
    int count = first->outputs;
    *second = (cd_cuda_program){
        .kind = CD_KERNEL_MAP, .length = count, .inputs = count, .outputs = count, .wide = true};
    *late = (cd_map_arguments){0};
    early->slice_stride = elements;
    loop over_slices = {.extent = early->slices, .summed = true};
    for (int i = 0; i < count; i++) {
        int output = first->inputs + i;
        second->code[i].op = CD_OP_LOAD;
        second->code[i].a = second->result[i] = i;
        second->reduction[i] = first->reduction[i] == CD_REDUCE_MAX ? CD_REDUCE_MAX : CD_REDUCE_SUM;
        second->walk[i] = second->walk[count + i] = first->walk[output] = CD_WALK_STRIDED;
        second->type[count + i] = first->type[output];
        late->data[count + i] = early->data[output];
        late->index[count + i].start = early->index[output].start;
        second->type[i] = first->type[output] = CD_F64;
        late->data[i] = early->data[output] = partials + elements * early->slices * i;
        early->index[output] = (cd_index){0};
        over_slices.stride[i] = elements;
    }
    nest later = {.count = 1, .loop[0] = over_slices};
    for (const loop *from = loops->loop; from < loops->loop + loops->count; from++) {
        if (from->summed)
            continue;
        elements /= from->extent;
        loop *kept = &later.loop[later.count];
        kept->extent = from->extent;
        for (int i = 0; i < count; i++) {
            kept->stride[count + i] = from->stride[first->inputs + i];
            kept->stride[i] = early->index[first->inputs + i].stride[later.count - 1] = elements;
        }
        later.count++;
    }
    place_loops(&launch[1], later);
    shape_reduction(&launch[1], 1);
}

int cd_cuda_lay_out_map(const cd_call *call, cd_cuda_launch launch[2]) {
    if (cd_box_empty(&call->domain))
        return 0;
    copy_program(call, launch);
    nest loops = find_loops(call, launch);
    place_loops(launch, loops);
    if (!reduces(&launch->program)) {
        launch->threads = CD_BLOCK_THREADS;
        launch->blocks = cd_ceil_divide(launch->arguments.map.kept, launch->threads);
        return 1;
    }
    cd_box written = cd_cuda_map_written(call);
    int64_t elements = cd_box_volume(&written);
    shape_reduction(launch, call->workspace_bytes /
                                (elements * launch->program.outputs * (int64_t)sizeof(double)));
    if (launch->arguments.map.slices == 1)
        return 1;
    reduce_in_two(launch, &loops, elements, call->workspace);
    return 2;
}
