// What depends on no sample comes first. The work on samples keeps its order, and all else runs
// when it is first needed, or at the end; but with one group, large states are updated early, so
// that their gradients never pile up.
#include "model/graph/order.h"

// This many of the smallest early updates may wait together.
enum { WAITING_UPDATES = 8 };

typedef struct {
    int count, *items;
} cd_list;

typedef struct {
    const cd_schedule *schedule;
    cd_list *follows; // for each primitive, those that must run before it
    bool *placed;
    int count;
    cd_primitive *ordered;
} cd_ordering;

static void link_tensors(cd_schedule *schedule) {
    for (int t = 0; t < schedule->tensor_count; t++)
        schedule->tensors[t].producer = schedule->tensors[t].last_reader = CD_NONE;
    for (int p = 0; p < schedule->primitive_count; p++)
        for (int i = 0; i < schedule->primitives[p].operand_count; i++) {
            const cd_operand *operand = &schedule->primitives[p].operands[i];
            if (operand->tensor == CD_NONE)
                continue;
            cd_tensor *tensor = &schedule->tensors[operand->tensor];
            *(operand->output ? &tensor->producer : &tensor->last_reader) = p;
        }
}

// A value is read after it is written, and a state before.
static cd_list *find_dependencies(cd_pool *pool, const cd_schedule *schedule) {
    cd_list *follows = CD_NEW(pool, cd_list, schedule->primitive_count);
    for (int p = 0; p < schedule->primitive_count; p++)
        for (int i = 0; i < schedule->primitives[p].operand_count; i++) {
            const cd_operand *operand = &schedule->primitives[p].operands[i];
            if (operand->tensor == CD_NONE)
                continue;
            const cd_tensor *tensor = &schedule->tensors[operand->tensor];
            if (tensor->producer == CD_NONE || tensor->producer == p)
                continue;
            bool state = tensor->role == CD_TENSOR_STATE;
            int earlier = state ? p : tensor->producer, later = state ? tensor->producer : p;
            CD_REQUIRE(earlier < later);
            *CD_PUSH(pool, follows[later].items, follows[later].count) = earlier;
        }
    return follows;
}

static void place(cd_ordering *ordering, int p, cd_phase phase) {
    if (ordering->placed[p])
        return;
    ordering->placed[p] = true;
    for (int i = 0; i < ordering->follows[p].count; i++)
        place(ordering, ordering->follows[p].items[i], phase);
    cd_primitive *primitive = &ordering->ordered[ordering->count++];
    *primitive = ordering->schedule->primitives[p];
    primitive->phase = phase;
}

// For each primitive, the last one on samples that it is or that it follows; or CD_NONE.
static int *find_readiness(cd_pool *pool, cd_schedule *schedule, const cd_list *follows) {
    int *ready = CD_NEW(pool, int, schedule->primitive_count);
    for (int p = 0; p < schedule->primitive_count; p++) {
        const cd_primitive *primitive = &schedule->primitives[p];
        ready[p] = primitive->batched ? p : CD_NONE;
        for (int i = 0; i < follows[p].count; i++)
            ready[p] = (int)cd_max(ready[p], ready[follows[p].items[i]]);
        for (int i = 0; primitive->batched && i < primitive->operand_count; i++) {
            const cd_operand *operand = &primitive->operands[i];
            if (operand->tensor == CD_NONE || operand->output)
                continue;
            const cd_tensor *tensor = &schedule->tensors[operand->tensor];
            schedule->whole_batch |= tensor->role == CD_TENSOR_VALUE &&
                                     tensor->shape.form != CD_FORM_BATCHED &&
                                     ready[tensor->producer] != CD_NONE;
        }
    }
    return ready;
}

static int64_t updated_elements(const cd_schedule *schedule, int p) {
    const cd_primitive *primitive = &schedule->primitives[p];
    const cd_tensor *output = &schedule->tensors[primitive->operands[primitive->output].tensor];
    return primitive->assigns ? cd_shape_volume(&output->shape) : 0;
}

// Whether the primitive waits for a sum, and so starts a segment in any case.
static bool follows_barrier(const cd_ordering *ordering, int p) {
    for (int i = 0; i < ordering->follows[p].count; i++)
        if (!ordering->placed[ordering->follows[p].items[i]])
            return true;
    return false;
}

static void place_updates(cd_ordering *ordering, cd_list *waiting) {
    for (int i = 0; i < waiting->count; i++)
        place(ordering, waiting->items[i], CD_PHASE_BODY);
    waiting->count = 0;
}

// An update waits for a barrier, so as not to break a segment, unless much is waiting. A very large
// one comes straight after its gradient, which then need never be whole.
static void place_body(cd_pool *pool, cd_ordering *ordering, const int *ready,
                       const cd_list *updates, int64_t most_waiting_elements) {
    const cd_schedule *schedule = ordering->schedule;
    cd_list waiting = {0};
    int64_t waiting_elements = 0;
    for (int p = 0; p < schedule->primitive_count; p++) {
        if (!schedule->primitives[p].batched)
            continue;
        for (int i = 0; i < updates[p].count; i++) {
            const cd_list *needed = &ordering->follows[updates[p].items[i]];
            for (int k = 0; k < needed->count; k++)
                if (ready[needed->items[k]] < p &&
                    updated_elements(schedule, updates[p].items[i]) > most_waiting_elements)
                    place(ordering, needed->items[k], CD_PHASE_BODY);
        }
        if (follows_barrier(ordering, p))
            place_updates(ordering, &waiting);
        place(ordering, p, CD_PHASE_BODY);
        waiting_elements = waiting.count ? waiting_elements : 0;
        for (int i = 0; i < updates[p].count; i++) {
            int update = updates[p].items[i];
            waiting_elements += updated_elements(schedule, update);
            if (updated_elements(schedule, update) > most_waiting_elements)
                place(ordering, update, CD_PHASE_BODY);
            *CD_PUSH(pool, waiting.items, waiting.count) = update;
        }
        if (waiting_elements > most_waiting_elements)
            place_updates(ordering, &waiting);
    }
}

void cd_order_primitives(cd_pool *pool, cd_schedule *schedule, const cd_schedule_options *options) {
    int count = schedule->primitive_count;
    const cd_primitive *primitives = schedule->primitives;
    cd_pool scratch = {0};
    link_tensors(schedule);
    cd_ordering ordering = {.schedule = schedule,
                            .follows = find_dependencies(&scratch, schedule),
                            .placed = CD_NEW(&scratch, bool, count),
                            .ordered = CD_NEW(pool, cd_primitive, count)};
    const int *ready = find_readiness(&scratch, schedule, ordering.follows);
    cd_list *updates = CD_NEW(&scratch, cd_list, count);
    for (int p = 0; p < count; p++)
        if (ready[p] == CD_NONE && !primitives[p].assigns)
            place(&ordering, p, CD_PHASE_HEAD);
        else if (ready[p] != CD_NONE && (schedule->whole_batch || !options->grouped) &&
                 updated_elements(schedule, p) > options->early_update_elements)
            *CD_PUSH(&scratch, updates[ready[p]].items, updates[ready[p]].count) = p;
    place_body(&scratch, &ordering, ready, updates,
               WAITING_UPDATES * options->early_update_elements);
    for (int p = 0; p < count; p++)
        place(&ordering, p, CD_PHASE_TAIL);
    schedule->primitives = ordering.ordered;
    link_tensors(schedule);
    cd_pool_free(&scratch);
}
