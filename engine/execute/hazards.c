#include "engine/execute/hazards.h"

#include <stdlib.h>

void cd_accesses_add(cd_accesses *accesses, const void *data, int64_t bytes, bool writes) {
    if (!data || bytes <= 0)
        return;
    CD_REQUIRE(accesses->count < CD_ACCESSES);
    accesses->access[accesses->count++] =
        (cd_access){(uintptr_t)data, (uintptr_t)data + (uintptr_t)bytes, writes};
}

void cd_accesses_add_view(cd_accesses *accesses, const cd_view *view, bool writes) {
    cd_accesses_add(accesses, view->data, cd_view_span(view) * cd_type_bytes(view->type), writes);
}

cd_accesses cd_accesses_of_call(const cd_call *call) {
    cd_accesses accesses = {0};
    for (int i = 0; i < cd_kernel_operands(call->kernel); i++)
        cd_accesses_add_view(&accesses, &call->operand[i], cd_kernel_writes(call->kernel, i));
    cd_accesses_add(&accesses, call->workspace, call->workspace_bytes, true);
    cd_accesses_add(&accesses, call->scalars, sizeof *call->scalars, false);
    return accesses;
}

static int by_kind_and_address(const void *left, const void *right) {
    const cd_access *a = left, *b = right;
    if (a->writes != b->writes)
        return a->writes - b->writes;
    return (a->begin > b->begin) - (a->begin < b->begin);
}

static int join_across(cd_access *list, int count, uintptr_t gap) {
    int kept = 1;
    for (int i = 1; i < count; i++) {
        cd_access *last = &list[kept - 1];
        if (last->writes != list[i].writes || list[i].begin > last->end + gap)
            list[kept++] = list[i];
        else if (list[i].end > last->end)
            last->end = list[i].end;
    }
    return kept;
}

int cd_access_list_merge(cd_access *list, int count, int most) {
    CD_REQUIRE(most >= 2);
    if (count == 0)
        return 0;
    qsort(list, (size_t)count, sizeof *list, by_kind_and_address);
    count = join_across(list, count, 0);
    for (uintptr_t gap = 256; count > most; gap *= 2)
        count = join_across(list, count, gap);
    return count;
}

void cd_history_add(cd_history *history, int64_t operation, const cd_access *list, int count) {
    for (int i = 0; i < count; i++, history->count++) {
        history->entry[history->count % CD_HISTORY].access = list[i];
        history->entry[history->count % CD_HISTORY].operation = operation;
    }
}

static bool conflicts(const cd_access *earlier, const cd_access *list, int count) {
    for (int i = 0; i < count; i++)
        if ((earlier->writes || list[i].writes) && earlier->begin < list[i].end &&
            list[i].begin < earlier->end)
            return true;
    return false;
}

int64_t cd_history_conflict(const cd_history *history, int64_t known, const cd_access *list,
                            int count) {
    for (int64_t i = history->count - 1; i >= 0; i--) {
        int64_t operation = history->entry[i % CD_HISTORY].operation;
        if (operation <= known)
            return 0;
        // What lies before the oldest entry is forgotten, and may conflict.
        if (i == history->count - CD_HISTORY ||
            conflicts(&history->entry[i % CD_HISTORY].access, list, count))
            return operation;
    }
    return 0;
}
