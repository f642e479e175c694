#include "engine/execute/task.h"

#include <math.h>

double cd_tensor_identity(const cd_tensor *tensor) {
    return tensor->reduction == CD_REDUCE_MAX ? -INFINITY : 0;
}

cd_combine cd_tensor_combine(const cd_tensor *tensor) {
    return tensor->reduction == CD_REDUCE_MAX ? CD_COMBINE_MAX : CD_COMBINE_ADD;
}

cd_view cd_slot_view(const cd_session *session, const cd_segment *segment, int index) {
    const cd_slot *slot = &segment->slots[index];
    const cd_box *box = &session->walk.boxes[index];
    if (cd_slot_is_view(session->program, slot)) {
        cd_holding holding = cd_holding_of(session, slot->tensor);
        CD_REQUIRE(cd_box_contains(&holding.box, box));
        return cd_holding_view(session, &holding);
    }
    if (slot->borrows && session->program->homes[slot->tensor].place == CD_PLACE_DEVICE) {
        cd_holding holding = cd_holding_of(session, slot->tensor);
        cd_view whole = cd_holding_view(session, &holding);
        if (!cd_box_empty(box) && cd_box_contains(&holding.box, box)) {
            cd_view part = cd_view_part(&whole, box);
            if (cd_view_is_packed(&part))
                return cd_view_packed(part.data, part.type, box);
        }
    }
    cd_view view =
        cd_view_packed(cd_arena_at(session, CD_PLACE_DEVICE, slot->offset), slot->type, box);
    CD_REQUIRE(cd_view_bytes(&view) <= slot->bytes);
    return view;
}

static const cd_portion *portion_of(const cd_session *session, const cd_segment *segment, int p) {
    return &session->walk.portions[p - segment->first];
}

static cd_view operand_view(const cd_session *session, const cd_segment *segment, int p, int i) {
    const cd_task *task = &session->program->tasks[p];
    const cd_operand *operand = &task->primitive->operands[i];
    if (operand->tensor == CD_NONE)
        return (cd_view){0};
    cd_view whole = cd_slot_view(session, segment, task->uses[i].slot);
    cd_box box = cd_portion_box(portion_of(session, segment, p), task, operand,
                                session->program->homes[operand->tensor].extent);
    return cd_view_part(&whole, &box);
}

// Makes each operand of a convolution packed and of the right type, by a copy if `copying`.
static cd_status prepare_conv(cd_session *session, const cd_task *task, cd_call *call,
                              bool copying) {
    // Where the channels are divided, the first of their parts alone adds the bias.
    if (call->operand[CD_CONV_W].box.begin[CD_C] != 0)
        call->operand[CD_CONV_BIAS] = (cd_view){0};
    for (int i = 0; i < CD_CONV_OPERANDS; i++) {
        const cd_use *use = &task->uses[i];
        cd_view given = call->operand[i];
        if (use->slot == CD_NONE)
            continue;
        bool ready =
            cd_box_empty(&given.box) || (given.type == use->type && cd_view_is_packed(&given));
        void *data = ready ? given.data : cd_arena_at(session, CD_PLACE_DEVICE, use->copy_offset);
        call->operand[i] = cd_view_packed(data, use->type, &given.box);
        CD_REQUIRE(ready || cd_view_bytes(&call->operand[i]) <= use->copy_bytes);
        if (!ready && copying)
            CD_TRY(cd_issue_copy(session->issuer, &call->operand[i], &given, CD_COMBINE_REPLACE));
    }
    return CD_OK;
}

static cd_status prepare_call(cd_session *session, const cd_segment *segment, int p, bool copying,
                              cd_call *call) {
    const cd_program *program = session->program;
    const cd_task *task = &program->tasks[p];
    const cd_kernel *kernel = &task->primitive->kernel;
    *call = (cd_call){.kernel = kernel,
                      .scalars = cd_arena_at(session, CD_PLACE_DEVICE, program->fixtures.scalars),
                      .workspace_bytes = task->workspace_bytes};
    if (task->workspace_bytes)
        call->workspace = cd_arena_at(session, CD_PLACE_DEVICE, task->workspace_offset);
    for (int i = 0; i < task->primitive->operand_count; i++)
        call->operand[i] = operand_view(session, segment, p, i);
    if (kernel->kind == CD_KERNEL_MAP) {
        int64_t extent[CD_AXES];
        memcpy(extent, kernel->map->extent, sizeof extent);
        extent[CD_N] = task->primitive->batched ? program->group : extent[CD_N];
        call->domain =
            cd_portion_box(portion_of(session, segment, p), task, &task->primitive->map, extent);
    }
    return kernel->kind == CD_KERNEL_CONV ? prepare_conv(session, task, call, copying) : CD_OK;
}

static cd_status paste(cd_session *session, const cd_segment *segment, int p) {
    const cd_primitive *primitive = session->program->tasks[p].primitive;
    cd_view output = operand_view(session, segment, p, primitive->output);
    int64_t bare = cd_box_volume(&output.box);
    for (int i = 0; i < primitive->output; i++) {
        cd_view part = operand_view(session, segment, p, i);
        bare -= cd_box_volume(&part.box);
    }
    if (bare > 0)
        CD_TRY(cd_issue_fill(session->issuer, &output, 0));
    for (int i = 0; i < primitive->output; i++) {
        cd_view from = operand_view(session, segment, p, i);
        cd_box box = from.box;
        for (int axis = 0; axis < CD_AXES; axis++) {
            box.begin[axis] -= primitive->operands[i].rule[axis].low;
            box.end[axis] -= primitive->operands[i].rule[axis].low;
        }
        cd_view to = cd_view_part(&output, &box);
        CD_TRY(cd_issue_copy(session->issuer, &to, &from, CD_COMBINE_REPLACE));
    }
    return CD_OK;
}

// A rank or a tile with no share of a sum still has a part of the result to give.
static cd_status sum_nothing(cd_session *session, const cd_segment *segment, int p) {
    const cd_task *task = &session->program->tasks[p];
    for (int i = 0; i < task->primitive->operand_count; i++) {
        const cd_operand *operand = &task->primitive->operands[i];
        if (!operand->output)
            continue;
        cd_view whole = cd_slot_view(session, segment, task->uses[i].slot);
        cd_view part = cd_view_part(&whole, &session->walk.boxes[task->uses[i].slot]);
        CD_TRY(cd_issue_fill(
            session->issuer, &part,
            cd_tensor_identity(&session->program->schedule->tensors[operand->tensor])));
    }
    return CD_OK;
}

cd_status cd_task_bind(cd_session *session, const cd_segment *segment, int p) {
    if (session->program->tasks[p].primitive->kernel.kind == CD_KERNEL_PASTE ||
        cd_portion_empty(portion_of(session, segment, p)))
        return CD_OK;
    cd_call call;
    CD_TRY(prepare_call(session, segment, p, false, &call));
    return session->options.device->bind(session->options.device, &call);
}

cd_status cd_task_run(cd_session *session, const cd_segment *segment, int p, double *flops) {
    const cd_kernel *kernel = &session->program->tasks[p].primitive->kernel;
    if (cd_portion_empty(portion_of(session, segment, p)))
        return sum_nothing(session, segment, p);
    if (kernel->kind == CD_KERNEL_PASTE)
        return paste(session, segment, p);
    cd_call call;
    CD_TRY(prepare_call(session, segment, p, true, &call));
    if (kernel->kind == CD_KERNEL_CONV) {
        cd_conv_shape shape = cd_conv_shape_of(&kernel->conv, call.operand);
        *flops += cd_conv_flops(&shape);
    }
    return cd_issue_call(session->issuer, &call);
}
