// Which ranks run each primitive, and which hold each tensor.
#include "partition/program.h"

int64_t cd_request_grain_bytes(const cd_request *request) {
    return request->grain_bytes ? request->grain_bytes : 256 * CD_KIB;
}

int64_t cd_request_small_bytes(const cd_request *request) {
    return cd_request_grain_bytes(request) / 4;
}

cd_schedule *cd_program_schedule(cd_pool *pool, const cd_request *request, int work,
                                 const cd_split *splits, bool grouped) {
    const cd_graph *graph = request->work[work].graph;
    cd_digits *divided = CD_NEW(pool, cd_digits, cd_graph_layer_count(graph));
    for (int layer = 0; splits && layer < cd_graph_layer_count(graph); layer++)
        divided[layer] = cd_split_used(&splits[layer]);
    cd_schedule_options options = {.grouped = grouped,
                                   .divided = divided,
                                   .early_update_elements = cd_request_small_bytes(request)};
    return cd_schedule_create(pool, graph, &options);
}

static int find_state(const cd_graph *graph, const char *name, int from) {
    int count = cd_graph_state_count(graph);
    for (int i = 0; i < count; i++)
        if (strcmp(cd_graph_state_at(graph, (from + i) % count)->name, name) == 0)
            return (from + i) % count;
    return CD_NONE;
}

cd_program *cd_program_create(cd_pool *pool, const cd_request *request, int work,
                              const cd_schedule *schedule, const cd_program *leader) {
    cd_program *program = CD_NEW(pool, cd_program, 1);
    const cd_graph *graph = request->work[work].graph;
    *program = (cd_program){.request = request,
                            .graph = graph,
                            .schedule = schedule,
                            .leader = leader,
                            .samples = request->work[work].samples,
                            .tasks = CD_NEW(pool, cd_task, schedule->primitive_count),
                            .homes = CD_NEW(pool, cd_home, schedule->tensor_count),
                            .leaders_state = CD_NEW(pool, int, cd_graph_state_count(graph)),
                            .slot_of = CD_NEW(pool, int, schedule->tensor_count),
                            .segments = CD_NEW(pool, cd_segment, schedule->primitive_count)};
    int operands = 0;
    for (int p = 0; p < schedule->primitive_count; p++)
        operands += schedule->primitives[p].operand_count;
    cd_use *uses = CD_NEW(pool, cd_use, operands);
    cd_slot *slots = CD_NEW(pool, cd_slot, operands);
    for (int p = 0, used = 0; p < schedule->primitive_count; p++) {
        program->tasks[p] = (cd_task){
            .primitive = &schedule->primitives[p], .uses = uses + used, .slots = slots + used};
        used += schedule->primitives[p].operand_count;
    }
    for (int i = 0, found = 0; i < cd_graph_state_count(graph); i++) {
        found = leader ? find_state(leader->graph, cd_graph_state_at(graph, i)->name, found) : i;
        CD_REQUIRE(found != CD_NONE);
        program->leaders_state[i] = found;
    }
    return program;
}

// A last, smaller group fills the first ranks' shares, and so may take as long as a whole one.
double cd_program_passes(const cd_program *program, int primitive) {
    const cd_task *task = &program->tasks[primitive];
    if (task->primitive->phase != CD_PHASE_BODY)
        return 1;
    int64_t rest = program->samples % program->group;
    int64_t busy = cd_min(rest * task->split.factor[CD_CUT_SAMPLE], program->group);
    return (double)(program->samples - rest + busy) / (double)program->group;
}

int64_t cd_home_length(const cd_home *home, int axis) {
    int64_t count = cd_split_count(&home->layout.split, home->layout.digits[axis]);
    return count == 1 ? home->extent[axis] : cd_ceil_divide(home->extent[axis], count);
}

void cd_home_set_type(cd_home *home, cd_type type) {
    home->type = type;
    home->bytes = cd_type_bytes(type);
    for (int axis = 0; axis < CD_AXES; axis++)
        home->bytes *= cd_home_length(home, axis);
}

bool cd_slot_all_reduces(const cd_program *program, const cd_slot *slot) {
    return slot->stored && program->homes[slot->tensor].common &&
           !program->tasks[slot->first].everywhere && program->request->machine.ranks > 1;
}

static cd_split all_ranks(const cd_program *program) {
    cd_split split = cd_split_none;
    split.factor[CD_CUT_SAMPLE] = program->request->machine.ranks;
    return split;
}

static bool is_common(const cd_program *program, const cd_tensor *tensor) {
    if (tensor->result)
        return true;
    bool divided = tensor->shape.form == CD_FORM_WEIGHT &&
                   cd_split_used(&program->splits[tensor->layer]) & CD_DIGITS_CHANNELS;
    return tensor->shape.form != CD_FORM_BATCHED && !divided &&
           cd_shape_volume(&tensor->shape) * 4 <= cd_request_small_bytes(program->request);
}

// Every rank computes a common tensor for itself, from the same bits, unless it is a sum.
static void divide_task(const cd_program *program, cd_task *task) {
    const cd_primitive *primitive = task->primitive;
    bool everywhere = false;
    for (int i = primitive->output; !primitive->batched && i < primitive->operand_count; i++) {
        int tensor = primitive->operands[i].tensor;
        everywhere |= program->homes[tensor].common &&
                      program->schedule->tensors[tensor].reduction == CD_REDUCE_NONE;
    }
    task->everywhere = everywhere;
    task->split = everywhere ? all_ranks(program) : program->splits[primitive->layer];
    task->summed = everywhere ? 0 : primitive->summed;
    for (int cut = 0; cut < CD_CUTS; cut++) {
        task->space[cut] = primitive->space[cut];
        task->digits[cut] = everywhere ? 0 : primitive->digits[cut];
    }
    if (primitive->batched)
        task->space[CD_CUT_SAMPLE] = program->group;
}

// A tensor lies where it is made, and a state where it is first read. The partial sums of an
// activation go straight to their owners, so that no rank has all of its channels.
static cd_layout layout_of(const cd_task *task, const cd_operand *operand,
                           const cd_tensor *tensor) {
    cd_layout layout = {.split = task->split};
    for (int axis = 0; axis < CD_AXES; axis++)
        if (operand->rule[axis].scale != 0)
            layout.digits[axis] = task->digits[operand->rule[axis].cut];
    if (!operand->output)
        return layout;
    if (task->primitive->kernel.kind == CD_KERNEL_CONV && tensor->shape.form == CD_FORM_BATCHED)
        layout.digits[CD_C] |= task->summed;
    else
        layout.partial = task->summed;
    return layout;
}

static void start_home(cd_program *program, int t) {
    const cd_tensor *tensor = &program->schedule->tensors[t];
    cd_home *home = &program->homes[t];
    if (tensor->role == CD_TENSOR_STATE && program->leader) {
        *home = program->leader->homes[program->leaders_state[t]];
        return;
    }
    bool fed = tensor->role == CD_TENSOR_SOURCE || tensor->role == CD_TENSOR_PREDICTION;
    *home = (cd_home){.common = is_common(program, tensor),
                      .place = fed ? CD_PLACE_FEED : CD_PLACE_DEVICE};
    memcpy(home->extent, tensor->shape.extent, sizeof home->extent);
    if (tensor->shape.form == CD_FORM_BATCHED)
        home->extent[CD_N] = program->group;
    if (home->common || fed)
        home->layout.split = all_ranks(program);
}

void cd_program_divide(cd_program *program, const cd_split *splits, int64_t group) {
    const cd_schedule *schedule = program->schedule;
    program->splits = splits;
    program->group = group;
    program->segment_count = 0;
    for (int t = 0; t < schedule->tensor_count; t++)
        start_home(program, t);
    for (int p = 0; p < schedule->primitive_count; p++) {
        cd_task *task = &program->tasks[p];
        divide_task(program, task);
        for (int i = 0; i < task->primitive->operand_count; i++) {
            const cd_operand *operand = &task->primitive->operands[i];
            if (operand->tensor == CD_NONE)
                continue;
            const cd_tensor *tensor = &schedule->tensors[operand->tensor];
            cd_layout *layout = &program->homes[operand->tensor].layout;
            if (layout->split.factor[0] == 0)
                *layout = layout_of(task, operand, tensor);
        }
    }
    for (int t = 0; t < schedule->tensor_count; t++) {
        cd_home *home = &program->homes[t];
        if (home->layout.split.factor[0] == 0) // a state that nothing touches
            home->layout =
                (cd_layout){.split = all_ranks(program), .digits = {1U << CD_CUT_SAMPLE}};
        cd_home_set_type(home, schedule->tensors[t].type);
    }
}
