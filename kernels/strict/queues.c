#include "kernels/strict/queues.h"

#include <stdlib.h>

// The first `count` items of a queue, in the live schedule (0) or in a recording.
typedef struct {
    int64_t schedule;
    cd_queue queue;
    int64_t count;
} place;

typedef struct item {
    struct item *next;
    cd_lazy_action action; // NULL for a wait
    place awaited;
    _Alignas(max_align_t) unsigned char argument[];
} item;

typedef struct {
    int64_t number;
    struct {
        item *first, *last, *next; // what runs is freed in the live schedule, kept in a recording
        int64_t pushed, done;
    } queue[CD_QUEUES];
} schedule;

struct cd_lazy_queues {
    schedule live, *current;
    int64_t recordings;
    place event[CD_LAZY_EVENTS];
};

static void *allocate(size_t bytes) {
    void *memory = calloc(1, bytes);
    CD_REQUIRE(memory);
    return memory;
}

static void drop_items(schedule *items) {
    for (int queue = 0; queue < CD_QUEUES; queue++)
        for (item *at = items->queue[queue].first, *next = NULL; at; at = next) {
            next = at->next;
            free(at);
        }
}

cd_lazy_queues *cd_lazy_create(void) {
    cd_lazy_queues *queues = allocate(sizeof *queues);
    queues->current = &queues->live;
    return queues;
}

void cd_lazy_destroy(cd_lazy_queues *queues) {
    if (queues->current != &queues->live)
        cd_lazy_discard(queues->current);
    drop_items(&queues->live);
    free(queues);
}

static item *append(schedule *items, cd_queue queue, size_t bytes) {
    item *added = allocate(sizeof *added + bytes);
    if (items->queue[queue].first)
        items->queue[queue].last->next = added;
    else
        items->queue[queue].first = items->queue[queue].next = added;
    items->queue[queue].last = added;
    items->queue[queue].pushed++;
    return added;
}

void cd_lazy_push(cd_lazy_queues *queues, cd_queue queue, cd_lazy_action action,
                  const void *argument, size_t bytes) {
    item *added = append(queues->current, queue, bytes);
    added->action = action;
    memcpy(added->argument, argument, bytes);
}

void cd_lazy_mark(cd_lazy_queues *queues, cd_queue queue, int event) {
    CD_REQUIRE(event >= 0 && event < CD_LAZY_EVENTS);
    const schedule *items = queues->current;
    queues->event[event] = (place){items->number, queue, items->queue[queue].pushed};
}

static cd_status check_event(const cd_lazy_queues *queues, int event) {
    CD_REQUIRE(event >= 0 && event < CD_LAZY_EVENTS);
    if (queues->event[event].schedule != queues->current->number)
        return CD_FAIL(CD_FAILED, "strict device: a wait for event %d crosses a recording", event);
    return CD_OK;
}

cd_status cd_lazy_wait(cd_lazy_queues *queues, cd_queue queue, int event) {
    CD_TRY(check_event(queues, event));
    append(queues->current, queue, 0)->awaited = queues->event[event];
    return CD_OK;
}

// A wait names only items that came before it, so the recursion never meets itself.
static cd_status run_until(schedule *items, cd_queue queue, int64_t count) {
    while (items->queue[queue].done < count) {
        item *at = items->queue[queue].next;
        cd_status status = at->action ? at->action(at->argument)
                                      : run_until(items, at->awaited.queue, at->awaited.count);
        items->queue[queue].next = at->next;
        items->queue[queue].done++;
        if (items->number == 0) {
            items->queue[queue].first = at->next;
            free(at);
        }
        CD_TRY(status);
    }
    return CD_OK;
}

cd_status cd_lazy_finish(cd_lazy_queues *queues, int event) {
    if (queues->current != &queues->live)
        return CD_FAIL(CD_FAILED, "strict device: the host waits during a recording");
    CD_TRY(check_event(queues, event));
    return run_until(&queues->live, queues->event[event].queue, queues->event[event].count);
}

cd_status cd_lazy_record_begin(cd_lazy_queues *queues) {
    if (queues->current != &queues->live)
        return CD_FAIL(CD_FAILED, "strict device: a recording begins inside another");
    queues->current = allocate(sizeof *queues->current);
    queues->current->number = ++queues->recordings;
    return CD_OK;
}

cd_status cd_lazy_record_end(cd_lazy_queues *queues, void **recording) {
    if (queues->current == &queues->live)
        return CD_FAIL(CD_FAILED, "strict device: a recording ends that never began");
    *recording = queues->current;
    queues->current = &queues->live;
    return CD_OK;
}

// The queue that runs first changes from replay to replay, as a graph's branches may.
static cd_status run_recording(void *argument) {
    static int turn;
    schedule *items = *(schedule **)argument;
    for (int queue = 0; queue < CD_QUEUES; queue++) {
        items->queue[queue].next = items->queue[queue].first;
        items->queue[queue].done = 0;
    }
    turn = (turn + 1) % CD_QUEUES;
    for (int i = 0; i < CD_QUEUES; i++) {
        cd_queue queue = (cd_queue)((turn + i) % CD_QUEUES);
        CD_TRY(run_until(items, queue, items->queue[queue].pushed));
    }
    return CD_OK;
}

void cd_lazy_replay(cd_lazy_queues *queues, void *recording) {
    cd_lazy_push(queues, CD_QUEUE_COMPUTE, run_recording, &recording, sizeof recording);
}

void cd_lazy_discard(void *recording) {
    drop_items(recording);
    free(recording);
}
