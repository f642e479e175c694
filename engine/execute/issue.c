#include "engine/execute/issue.h"

#include "base/pool.h"
#include "engine/execute/hazards.h"

enum { HOST = CD_QUEUES };

// A queue is marked at least this often, and the host waits for a mark before it uses its event
// again. So the host never runs far enough ahead to block inside a driver, where no deadline holds.
enum { MARK_EVERY = 8 };

enum { RECORDED_ACCESSES = 64 };

// For each queue, the last of its operations that is certain to have come before.
typedef struct {
    int64_t after[CD_QUEUES];
} frontier;

typedef struct {
    int64_t operations, marked; // the last one issued, and the last one under a mark
    int64_t marks;              // mark i has the queue's event i % CD_QUEUE_EVENTS
    frontier mark[CD_QUEUE_EVENTS];
    cd_history history;
} queue_state;

struct cd_recording {
    cd_recording *next;
    void *graph;
    cd_access *accesses;
    int access_count;
};

struct cd_issuer {
    cd_device *device;
    cd_transport *transport;
    cd_pool pool;
    queue_state *queue; // NULL where the device's memory is the host's
    frontier known[CD_QUEUES + 1];
    cd_queue last_queue;
    cd_recording *recordings, *recording;
    cd_pool recording_pool;
};

cd_status cd_issuer_open(cd_device *device, cd_transport *transport, cd_issuer **issuer) {
    cd_pool pool = {0};
    cd_issuer *opened = CD_NEW(&pool, cd_issuer, 1);
    opened->device = device;
    opened->transport = transport;
    opened->queue = device->host_memory ? NULL : CD_NEW(&pool, queue_state, CD_QUEUES);
    opened->pool = pool;
    *issuer = opened;
    return CD_OK;
}

void cd_issuer_close(cd_issuer *issuer) {
    if (!issuer)
        return;
    for (cd_recording *recording = issuer->recordings; recording; recording = recording->next)
        issuer->device->discard(issuer->device, recording->graph);
    cd_pool_free(&issuer->recording_pool);
    cd_pool pool = issuer->pool;
    cd_pool_free(&pool);
}

// ---- Ordering. A waiter is a queue or the HOST.

static int64_t known_to(const cd_issuer *issuer, int waiter, int queue) {
    return cd_max(issuer->known[waiter].after[queue], issuer->known[HOST].after[queue]);
}

static int event_of(int queue, int64_t mark) {
    return queue * CD_QUEUE_EVENTS + (int)(mark % CD_QUEUE_EVENTS);
}

static cd_status await_mark(cd_issuer *issuer, int waiter, int queue, int64_t mark) {
    cd_device *device = issuer->device;
    const frontier *reached = &issuer->queue[queue].mark[mark % CD_QUEUE_EVENTS];
    if (reached->after[queue] <= known_to(issuer, waiter, queue))
        return CD_OK;
    CD_REQUIRE(waiter != HOST || !issuer->recording);
    CD_TRY(waiter == HOST ? device->finish(device, event_of(queue, mark))
                          : device->wait(device, (cd_queue)waiter, event_of(queue, mark)));
    for (int other = 0; other < CD_QUEUES; other++)
        issuer->known[waiter].after[other] =
            cd_max(issuer->known[waiter].after[other], reached->after[other]);
    return CD_OK;
}

static cd_status mark_queue(cd_issuer *issuer, int queue) {
    queue_state *state = &issuer->queue[queue];
    if (state->marked == state->operations)
        return CD_OK;
    if (!issuer->recording)
        CD_TRY(await_mark(issuer, HOST, queue, state->marks));
    CD_TRY(issuer->device->mark(issuer->device, (cd_queue)queue, event_of(queue, state->marks)));
    state->mark[state->marks++ % CD_QUEUE_EVENTS] = issuer->known[queue];
    state->marked = state->operations;
    return CD_OK;
}

// Waits for the earliest mark that covers the operation.
static cd_status await_operation(cd_issuer *issuer, int waiter, int queue, int64_t operation) {
    queue_state *state = &issuer->queue[queue];
    if (operation <= known_to(issuer, waiter, queue))
        return CD_OK;
    if (operation > state->marked)
        CD_TRY(mark_queue(issuer, queue));
    int64_t mark = cd_max(state->marks - CD_QUEUE_EVENTS, 0);
    while (state->mark[mark % CD_QUEUE_EVENTS].after[queue] < operation)
        mark++;
    return await_mark(issuer, waiter, queue, mark);
}

static int64_t conflict(const cd_issuer *issuer, int waiter, int queue, const cd_access *list,
                        int count) {
    return cd_history_conflict(&issuer->queue[queue].history, known_to(issuer, waiter, queue), list,
                               count);
}

static cd_status await_conflicts(cd_issuer *issuer, int waiter, const cd_access *list, int count) {
    for (int queue = 0; queue < CD_QUEUES; queue++)
        if (queue != waiter)
            CD_TRY(await_operation(issuer, waiter, queue,
                                   conflict(issuer, waiter, queue, list, count)));
    return CD_OK;
}

// Makes a queue ready for its next operation.
static cd_status enter_list(cd_issuer *issuer, cd_queue queue, const cd_access *list, int count) {
    queue_state *state = &issuer->queue[queue];
    if (queue != issuer->last_queue || state->operations - state->marked >= MARK_EVERY)
        CD_TRY(mark_queue(issuer, issuer->last_queue));
    issuer->last_queue = queue;
    CD_TRY(await_conflicts(issuer, queue, list, count));
    issuer->known[queue].after[queue] = ++state->operations;
    cd_history_add(&state->history, state->operations, list, count);
    cd_recording *recording = issuer->recording;
    for (int i = 0; recording && i < count; i++)
        *CD_PUSH(&issuer->recording_pool, recording->accesses, recording->access_count) = list[i];
    return CD_OK;
}

static cd_status enter(cd_issuer *issuer, cd_queue queue, const cd_accesses *accesses) {
    if (!issuer->queue)
        return CD_OK;
    return cd_world_abandon(enter_list(issuer, queue, accesses->access, accesses->count));
}

// A copy that would make the compute queue wait for another joins that one instead: packing and
// unpacking follow their messages.
static cd_queue queue_for_copy(const cd_issuer *issuer, const cd_accesses *accesses) {
    for (int queue = CD_QUEUE_EXCHANGE; issuer->queue && queue < CD_QUEUES; queue++)
        if (conflict(issuer, CD_QUEUE_COMPUTE, queue, accesses->access, accesses->count))
            return (cd_queue)queue;
    return CD_QUEUE_COMPUTE;
}

// ---- Operations. A rank whose device fails can no longer keep in step, so it abandons the world.

cd_status cd_issue_call(cd_issuer *issuer, const cd_call *call) {
    if (issuer->queue) {
        cd_accesses accesses = cd_accesses_of_call(call);
        CD_TRY(enter(issuer, CD_QUEUE_COMPUTE, &accesses));
    }
    return cd_world_abandon(issuer->device->run(issuer->device, CD_QUEUE_COMPUTE, call));
}

cd_status cd_issue_copy(cd_issuer *issuer, const cd_view *to, const cd_view *from,
                        cd_combine combine) {
    if (cd_box_empty(&to->box))
        return CD_OK;
    cd_accesses accesses = {0};
    cd_accesses_add_view(&accesses, to, true);
    cd_accesses_add_view(&accesses, from, false);
    cd_queue queue = queue_for_copy(issuer, &accesses);
    CD_TRY(enter(issuer, queue, &accesses));
    return cd_world_abandon(issuer->device->copy(issuer->device, queue, to, from, combine));
}

cd_status cd_issue_fill(cd_issuer *issuer, const cd_view *to, double value) {
    if (cd_box_empty(&to->box))
        return CD_OK;
    cd_accesses accesses = {0};
    cd_accesses_add_view(&accesses, to, true);
    cd_queue queue = queue_for_copy(issuer, &accesses);
    CD_TRY(enter(issuer, queue, &accesses));
    return cd_world_abandon(issuer->device->fill(issuer->device, queue, to, value));
}

typedef cd_status transfer_entry(cd_device *, cd_queue, void *, const void *, int64_t);

static cd_status transfer(cd_issuer *issuer, transfer_entry *entry, void *to, const void *from,
                          int64_t bytes) {
    if (bytes == 0 || to == from)
        return CD_OK;
    if (!issuer->queue) {
        memmove(to, from, (size_t)bytes);
        return CD_OK;
    }
    cd_accesses accesses = {0};
    cd_accesses_add(&accesses, to, bytes, true);
    cd_accesses_add(&accesses, from, bytes, false);
    CD_TRY(enter(issuer, CD_QUEUE_COPY, &accesses));
    return cd_world_abandon(entry(issuer->device, CD_QUEUE_COPY, to, from, bytes));
}

cd_status cd_issue_upload(cd_issuer *issuer, void *to, const void *from, int64_t bytes) {
    return transfer(issuer, issuer->device->upload, to, from, bytes);
}

cd_status cd_issue_download(cd_issuer *issuer, void *to, const void *from, int64_t bytes) {
    return transfer(issuer, issuer->device->download, to, from, bytes);
}

// Messages keep their order even where a replay sends them from the compute queue: each counts as
// writing the transport.
static cd_accesses message_accesses(const cd_issuer *issuer) {
    cd_accesses accesses = {0};
    cd_accesses_add(&accesses, issuer->transport, 1, true);
    return accesses;
}

cd_status cd_issue_exchange(cd_issuer *issuer, const cd_message *sends, int send_count,
                            const cd_message *receives, int receive_count) {
    if (send_count + receive_count == 0)
        return CD_OK;
    cd_accesses accesses = message_accesses(issuer);
    for (int i = 0; i < send_count; i++)
        cd_accesses_add(&accesses, sends[i].data, sends[i].bytes, false);
    for (int i = 0; i < receive_count; i++)
        cd_accesses_add(&accesses, receives[i].data, receives[i].bytes, true);
    CD_TRY(enter(issuer, CD_QUEUE_EXCHANGE, &accesses));
    return cd_world_abandon(
        issuer->transport->exchange(issuer->transport, sends, send_count, receives, receive_count));
}

cd_status cd_issue_all_reduce(cd_issuer *issuer, void *data, int64_t count, cd_type type,
                              cd_combine combine) {
    cd_accesses accesses = message_accesses(issuer);
    cd_accesses_add(&accesses, data, count * cd_type_bytes(type), true);
    CD_TRY(enter(issuer, CD_QUEUE_EXCHANGE, &accesses));
    return cd_world_abandon(
        issuer->transport->all_reduce(issuer->transport, data, count, type, combine));
}

static cd_status host_access(cd_issuer *issuer, const void *data, int64_t bytes, bool writes) {
    if (!issuer->queue)
        return CD_OK;
    CD_REQUIRE(!issuer->recording);
    cd_accesses accesses = {0};
    cd_accesses_add(&accesses, data, bytes, writes);
    return cd_world_abandon(await_conflicts(issuer, HOST, accesses.access, accesses.count));
}

cd_status cd_issue_host_read(cd_issuer *issuer, const void *data, int64_t bytes) {
    return host_access(issuer, data, bytes, false);
}

cd_status cd_issue_host_write(cd_issuer *issuer, void *data, int64_t bytes) {
    return host_access(issuer, data, bytes, true);
}

cd_status cd_issue_finish(cd_issuer *issuer) {
    for (int queue = 0; issuer->queue && queue < CD_QUEUES; queue++)
        CD_TRY(cd_world_abandon(
            await_operation(issuer, HOST, queue, issuer->queue[queue].operations)));
    return CD_OK;
}

// ---- Recording.

bool cd_issue_can_record(const cd_issuer *issuer) {
    return issuer->device->record_begin && issuer->transport->recordable;
}

cd_status cd_issue_record_begin(cd_issuer *issuer) {
    CD_REQUIRE(cd_issue_can_record(issuer) && !issuer->recording);
    CD_TRY(cd_issue_finish(issuer));
    CD_TRY(cd_world_abandon(issuer->device->record_begin(issuer->device)));
    issuer->recording = CD_NEW(&issuer->pool, cd_recording, 1);
    return CD_OK;
}

cd_status cd_issue_record_end(cd_issuer *issuer, const cd_recording **recording) {
    cd_recording *ended = issuer->recording;
    issuer->recording = NULL;
    // Nothing has run, so nothing is left to wait for.
    for (int queue = 0; queue < CD_QUEUES; queue++) {
        queue_state *state = &issuer->queue[queue];
        issuer->known[HOST].after[queue] = state->marked = state->operations;
    }
    const cd_access *all = ended->accesses;
    ended->access_count =
        cd_access_list_merge(ended->accesses, ended->access_count, RECORDED_ACCESSES);
    ended->accesses = CD_NEW(&issuer->pool, cd_access, ended->access_count);
    for (int i = 0; i < ended->access_count; i++)
        ended->accesses[i] = all[i];
    cd_pool_free(&issuer->recording_pool);
    CD_TRY(cd_world_abandon(issuer->device->record_end(issuer->device, &ended->graph)));
    ended->next = issuer->recordings;
    *recording = issuer->recordings = ended;
    return CD_OK;
}

cd_status cd_issue_replay(cd_issuer *issuer, const cd_recording *recording) {
    CD_REQUIRE(!issuer->recording);
    CD_TRY(cd_world_abandon(
        enter_list(issuer, CD_QUEUE_COMPUTE, recording->accesses, recording->access_count)));
    return cd_world_abandon(issuer->device->replay(issuer->device, recording->graph));
}
