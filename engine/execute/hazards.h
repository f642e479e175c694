// The bytes that an operation touches, and which earlier operations it must therefore follow.
#pragma once

#include "base/device.h"

typedef struct {
    uintptr_t begin, end;
    bool writes;
} cd_access;

enum { CD_ACCESSES = CD_OPERANDS + 2 };

// Starts as {0}. Empty ranges are left out.
typedef struct {
    int count;
    cd_access access[CD_ACCESSES];
} cd_accesses;

void cd_accesses_add(cd_accesses *accesses, const void *data, int64_t bytes, bool writes);
void cd_accesses_add_view(cd_accesses *accesses, const cd_view *view, bool writes);
cd_accesses cd_accesses_of_call(const cd_call *call);

// Sorts, and joins neighbours of one kind across the smallest gaps until at most `most` are left.
// Gives the new count.
int cd_access_list_merge(cd_access *list, int count, int most);

enum { CD_HISTORY = 2048 };

// The latest accesses of one queue, whose operations are numbered from 1. Starts as {0}.
typedef struct {
    struct {
        cd_access access;
        int64_t operation;
    } entry[CD_HISTORY];
    int64_t count;
} cd_history;

void cd_history_add(cd_history *history, int64_t operation, const cd_access *list, int count);

// The last operation after `known` that may conflict with the list, or 0 if there is none.
int64_t cd_history_conflict(const cd_history *history, int64_t known, const cd_access *list,
                            int count);
