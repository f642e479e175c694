#include "engine/io/ahead.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

enum { MOST_REQUESTS = 128 };

typedef struct {
    cd_source source;
    cd_box box;
} request;

typedef struct {
    int count;
    request items[MOST_REQUESTS];
} requests;

typedef struct {
    cd_batch batch;
    cd_target target; // that the batch points to
    requests held;    // one after another in `values`
    float *values;
} batch_load;

struct cd_ahead {
    cd_sample_reader read;
    void *context;
    int64_t capacity; // of each of the two, in elements
    batch_load loads[2], *current, *next;
    requests asked; // of the current batch

    bool started;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool busy, ending;
};

static int64_t sample_elements(const cd_box *box) {
    return cd_box_volume(box) / cd_max(cd_box_extent(box, CD_N), 1);
}

static cd_box one_sample(cd_box box, int64_t sample) {
    box.begin[CD_N] = sample;
    box.end[CD_N] = sample + 1;
    return box;
}

// Each request shrinks to the samples that were read.
static void fill(cd_ahead *ahead, batch_load *load) {
    int64_t used = 0;
    for (int i = 0; i < load->held.count; i++) {
        request *item = &load->held.items[i];
        int64_t elements = sample_elements(&item->box);
        int64_t end = cd_min(item->box.end[CD_N], load->batch.count);
        int64_t sample = item->box.begin[CD_N];
        for (; sample < end && used + elements <= ahead->capacity; sample++, used += elements) {
            cd_box box = one_sample(item->box, sample);
            cd_view view = cd_view_packed(load->values + used, CD_F32, &box);
            if (ahead->read(ahead->context, &load->batch, item->source, &view) != CD_OK)
                break;
        }
        item->box.end[CD_N] = sample;
    }
}

static void *work(void *argument) {
    cd_ahead *ahead = argument;
    pthread_mutex_lock(&ahead->lock);
    while (!ahead->ending) {
        if (!ahead->busy) {
            pthread_cond_wait(&ahead->changed, &ahead->lock);
            continue;
        }
        pthread_mutex_unlock(&ahead->lock);
        fill(ahead, ahead->next);
        pthread_mutex_lock(&ahead->lock);
        ahead->busy = false;
        pthread_cond_broadcast(&ahead->changed);
    }
    pthread_mutex_unlock(&ahead->lock);
    return NULL;
}

static bool start(cd_ahead *ahead) {
    if (ahead->started)
        return true;
    for (int i = 0; i < 2; i++)
        if (!ahead->loads[i].values)
            ahead->loads[i].values = malloc((size_t)ahead->capacity * sizeof(float));
    // Signals are for the main thread.
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    ahead->started = ahead->loads[0].values && ahead->loads[1].values &&
                     pthread_create(&ahead->thread, NULL, work, ahead) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return ahead->started;
}

static void wake(cd_ahead *ahead, bool *reason) {
    pthread_mutex_lock(&ahead->lock);
    *reason = true;
    pthread_cond_broadcast(&ahead->changed);
    pthread_mutex_unlock(&ahead->lock);
}

cd_ahead *cd_ahead_create(cd_sample_reader read, void *context, int64_t bytes) {
    cd_ahead *ahead = calloc(1, sizeof *ahead);
    CD_REQUIRE(ahead);
    ahead->read = read;
    ahead->context = context;
    ahead->capacity = bytes / 2 / (int64_t)sizeof(float);
    ahead->current = &ahead->loads[0];
    ahead->next = &ahead->loads[1];
    pthread_mutex_init(&ahead->lock, NULL);
    pthread_cond_init(&ahead->changed, NULL);
    return ahead;
}

void cd_ahead_destroy(cd_ahead *ahead) {
    if (!ahead)
        return;
    if (ahead->started) {
        wake(ahead, &ahead->ending);
        pthread_join(ahead->thread, NULL);
    }
    pthread_cond_destroy(&ahead->changed);
    pthread_mutex_destroy(&ahead->lock);
    free(ahead->loads[0].values);
    free(ahead->loads[1].values);
    free(ahead);
}

static void assign(batch_load *load, const cd_batch *batch) {
    load->batch = *batch;
    if (batch->target) {
        load->target = *batch->target;
        load->batch.target = &load->target;
    }
}

static bool holds(const batch_load *load, const cd_batch *batch) {
    return load->batch.epoch == batch->epoch && load->batch.first == batch->first &&
           !load->batch.target == !batch->target &&
           (!batch->target ||
            memcmp(load->target.extent, batch->target->extent, sizeof load->target.extent) == 0);
}

void cd_ahead_turn(cd_ahead *ahead, const cd_batch *batch, const cd_batch *next) {
    pthread_mutex_lock(&ahead->lock);
    while (ahead->busy)
        pthread_cond_wait(&ahead->changed, &ahead->lock);
    pthread_mutex_unlock(&ahead->lock);

    batch_load *ready = ahead->next;
    ahead->next = ahead->current;
    ahead->current = ready;
    if (!holds(ready, batch))
        ready->held.count = 0;
    assign(ready, batch);
    ahead->next->held.count = 0;
    if (next && ahead->asked.count && ahead->capacity && start(ahead)) {
        assign(ahead->next, next);
        ahead->next->held = ahead->asked;
        wake(ahead, &ahead->busy);
    }
    ahead->asked.count = 0;
}

static bool covers(const request *item, cd_source source, const cd_box *box) {
    cd_box held = one_sample(item->box, box->begin[CD_N]);
    held.end[CD_N] = box->end[CD_N];
    return item->source == source && memcmp(&held, box, sizeof held) == 0 &&
           item->box.begin[CD_N] <= box->begin[CD_N] && box->end[CD_N] <= item->box.end[CD_N];
}

static void remember(requests *asked, cd_source source, const cd_box *box) {
    for (int i = 0; i < asked->count; i++)
        if (covers(&asked->items[i], source, box))
            return;
    if (asked->count < MOST_REQUESTS)
        asked->items[asked->count++] = (request){source, *box};
}

// How many samples from the start of `box` were read ahead, and where they are.
static int64_t find(const batch_load *load, cd_source source, const cd_box *box,
                    const float **found) {
    cd_box first = one_sample(*box, box->begin[CD_N]);
    int64_t used = 0;
    for (int i = 0; i < load->held.count; i++) {
        const request *item = &load->held.items[i];
        if (covers(item, source, &first)) {
            *found = load->values + used +
                     (box->begin[CD_N] - item->box.begin[CD_N]) * cd_box_volume(&first);
            return cd_min(item->box.end[CD_N], box->end[CD_N]) - box->begin[CD_N];
        }
        used += cd_box_volume(&item->box);
    }
    return 0;
}

cd_status cd_ahead_read(cd_ahead *ahead, cd_source source, const cd_view *view) {
    if (cd_box_empty(&view->box))
        return CD_OK;
    remember(&ahead->asked, source, &view->box);
    for (cd_box left = view->box; left.begin[CD_N] < left.end[CD_N];) {
        cd_box box = one_sample(left, left.begin[CD_N]);
        cd_view part = cd_view_part(view, &box);
        const float *found = NULL;
        int64_t samples = find(ahead->current, source, &left, &found);
        if (samples > 0)
            memcpy(part.data, found, (size_t)(samples * cd_box_volume(&box)) * sizeof *found);
        else
            CD_TRY(ahead->read(ahead->context, &ahead->current->batch, source, &part));
        left.begin[CD_N] += cd_max(samples, 1);
    }
    return CD_OK;
}
