#include "partition/eviction.h"

#include <math.h>

#include "partition/arena.h"
#include "partition/cost.h"
#include "partition/segment.h"

// Prefixes that lower the peak by less than this are not laid out.
static const double least_step = 0.985;

typedef struct {
    int tensor;
    bool parks;         // only through its idle time
    int64_t peak_bytes; // of the timeline, after this move
} cd_move;

// A slot that needs a buffer once its home is gone.
typedef struct cd_view_slot {
    cd_span life;
    int64_t bytes;
    struct cd_view_slot *next;
} cd_view_slot;

typedef struct {
    cd_program *program;
    cd_place away;
    int64_t *live;
    int candidate_count, *candidates;
    double *seconds;      // for each tensor, the cost of its living away
    cd_view_slot **views; // for each tensor
    int forced_count, move_count;
    cd_move *moves;
} cd_evictor;

static bool is_movable(const cd_program *program, int t) {
    const cd_home *home = &program->homes[t];
    bool state = program->schedule->tensors[t].role == CD_TENSOR_STATE;
    return home->place != CD_PLACE_FEED && !(state && program->leader) && !home->common &&
           home->last >= home->first && home->bytes > cd_request_small_bytes(program->request) / 4;
}

static void find_candidates(cd_pool *pool, cd_evictor *evictor) {
    const cd_program *program = evictor->program;
    for (int t = 0; t < program->schedule->tensor_count; t++)
        if (is_movable(program, t))
            *CD_PUSH(pool, evictor->candidates, evictor->candidate_count) = t;
    for (int s = 0; s < program->segment_count; s++) {
        const cd_segment *segment = &program->segments[s];
        for (const cd_slot *slot = segment->slots; slot < segment->slots + segment->slot_count;
             slot++) {
            evictor->seconds[slot->tensor] +=
                cd_cost_slot_spill(&program->request->machine, slot, evictor->away) *
                cd_program_passes(program, slot->first);
            if (!slot->viewable)
                continue;
            cd_view_slot *view = CD_NEW(pool, cd_view_slot, 1);
            *view = (cd_view_slot){cd_slot_life(segment, slot), slot->bytes,
                                   evictor->views[slot->tensor]};
            evictor->views[slot->tensor] = view;
        }
    }
}

static double parking_seconds(const cd_program *program, const cd_home *home, cd_place place) {
    return cd_cost_spill(&program->request->machine, place, 2 * (double)home->bytes, 2) *
           cd_program_passes(program, home->idle_after);
}

static void add_live(cd_evictor *evictor, int64_t begin, int64_t end, int64_t bytes) {
    for (int64_t p = begin; p < end; p++)
        evictor->live[p] += bytes;
}

static void apply(cd_program *program, const cd_move *move, cd_place place) {
    cd_home *home = &program->homes[move->tensor];
    home->place = move->parks ? CD_PLACE_DEVICE : place;
    home->parking = move->parks ? place : CD_PLACE_DEVICE;
}

static int fullest_moment(const cd_evictor *evictor) {
    int moment = 0;
    for (int p = 1; p < evictor->program->schedule->primitive_count; p++)
        moment = evictor->live[p] > evictor->live[moment] ? p : moment;
    return moment;
}

// Gives the fullest moment after the move.
static int add_move(cd_pool *pool, cd_evictor *evictor, cd_move move) {
    const cd_home *home = &evictor->program->homes[move.tensor];
    if (move.parks || home->parking != CD_PLACE_DEVICE)
        add_live(evictor, home->idle_after + 1, home->idle_before,
                 move.parks ? -home->bytes : home->bytes);
    if (!move.parks) {
        add_live(evictor, home->first, home->last + 1, -home->bytes);
        for (const cd_view_slot *view = evictor->views[move.tensor]; view; view = view->next)
            add_live(evictor, view->life.begin, view->life.end, view->bytes);
    }
    apply(evictor->program, &move, evictor->away);
    int moment = fullest_moment(evictor);
    move.peak_bytes = evictor->live[moment];
    *CD_PUSH(pool, evictor->moves, evictor->move_count) = move;
    return moment;
}

// The move that frees memory at this moment for the least time a byte; of equals, for the longest.
static cd_move cheapest_move(const cd_evictor *evictor, int moment) {
    const cd_program *program = evictor->program;
    cd_move best = {.tensor = CD_NONE};
    double best_price = INFINITY;
    for (int i = 0; i < evictor->candidate_count; i++) {
        int t = evictor->candidates[i];
        const cd_home *home = &program->homes[t];
        bool idle = moment > home->idle_after && moment < home->idle_before;
        bool parked = home->parking != CD_PLACE_DEVICE;
        if (home->place != CD_PLACE_DEVICE || moment < home->first || moment > home->last ||
            (idle && parked))
            continue;
        int64_t freed = home->bytes;
        for (const cd_view_slot *view = evictor->views[t]; view; view = view->next)
            freed -= moment >= view->life.begin && moment < view->life.end ? view->bytes : 0;
        double parking = idle || parked ? parking_seconds(program, home, evictor->away) : 0;
        bool parks = idle && parking < evictor->seconds[t];
        double seconds = parks ? parking : fmax(evictor->seconds[t] - (parked ? parking : 0), 0);
        int span = parks ? home->idle_before - home->idle_after : home->last - home->first;
        double price =
            seconds / (double)freed * (2 - (double)span / program->schedule->primitive_count);
        if (freed > 0 && price < best_price) {
            best = (cd_move){.tensor = t, .parks = parks};
            best_price = price;
        }
    }
    return best;
}

// Homes too large for one buffer go first. The moves end with the one that gives the lowest peak.
static void find_moves(cd_pool *pool, cd_evictor *evictor) {
    const cd_program *program = evictor->program;
    find_candidates(pool, evictor);
    int64_t chunk_bytes = cd_arena_chunk_bytes(program->request->limits.buffer_bytes);
    for (int i = 0; i < evictor->candidate_count; i++)
        if (program->homes[evictor->candidates[i]].bytes > chunk_bytes)
            add_move(pool, evictor, (cd_move){.tensor = evictor->candidates[i]});
    int moment = fullest_moment(evictor), count = evictor->forced_count = evictor->move_count;
    int64_t lowest = evictor->live[moment];
    for (cd_move move; (move = cheapest_move(evictor, moment)).tensor != CD_NONE;) {
        moment = add_move(pool, evictor, move);
        if (evictor->live[moment] < lowest) {
            lowest = evictor->live[moment];
            count = evictor->move_count;
        }
    }
    evictor->move_count = count;
}

static void bring_all_back(cd_program *program) {
    for (int t = 0; t < program->schedule->tensor_count; t++)
        if (program->homes[t].place != CD_PLACE_FEED &&
            !(program->leader && program->schedule->tensors[t].role == CD_TENSOR_STATE))
            program->homes[t].place = program->homes[t].parking = CD_PLACE_DEVICE;
}

static cd_peak measure(cd_program *program, const cd_peak *reserved) {
    cd_memory_lay_out(program);
    const cd_program *programs[] = {program, program->leader};
    cd_peak peak = cd_memory_peak(programs, program->leader ? 2 : 1);
    peak.host_bytes += reserved->host_bytes;
    peak.device_bytes += reserved->device_bytes;
    return peak;
}

// Where the host cannot take all that leaves the device, the first to leave go on to the file.
static cd_peak try_prefix(const cd_evictor *evictor, int count, const cd_peak *reserved) {
    enum { HOST_STEPS = 8 };
    cd_program *program = evictor->program;
    const cd_limits *limits = &program->request->limits;
    bool file = limits->scratch && !limits->scratch_is_memory;
    for (int step = 0;; step++) {
        bring_all_back(program);
        for (int i = 0; i < count; i++) {
            bool filed = i * HOST_STEPS < step * count || (file && i < evictor->forced_count);
            apply(program, &evictor->moves[i], filed ? CD_PLACE_FILE : evictor->away);
        }
        cd_peak peak = measure(program, reserved);
        if (evictor->away == CD_PLACE_FILE || !file || step == HOST_STEPS || count == 0 ||
            peak.host_bytes <= limits->host_bytes)
            return peak;
    }
}

static cd_peak fit(cd_pool *pool, cd_evictor *evictor, const cd_peak *reserved) {
    cd_program *program = evictor->program;
    const cd_request *request = program->request;
    bool can_spill = !request->machine.host_memory ||
                     (request->limits.scratch && !request->limits.scratch_is_memory);
    int64_t room = cd_memory_device_room(program), tried = evictor->live[fullest_moment(evictor)];
    if (tried <= room || !can_spill) {
        cd_peak peak = measure(program, reserved);
        if (!can_spill || cd_peak_strain(&peak, request) <= 1)
            return peak;
    }
    find_moves(pool, evictor);
    for (int count = (int)cd_max(evictor->forced_count, 1); count < evictor->move_count; count++) {
        int64_t peak_bytes = evictor->moves[count - 1].peak_bytes;
        if (count > evictor->forced_count && (double)peak_bytes > least_step * (double)tried)
            continue;
        tried = peak_bytes;
        if (tried > room)
            continue;
        cd_peak peak = try_prefix(evictor, count, reserved);
        if (cd_peak_strain(&peak, request) <= 1)
            return peak;
    }
    return try_prefix(evictor, evictor->move_count, reserved);
}

cd_peak cd_eviction_fit(cd_program *program, const cd_peak *reserved) {
    cd_pool pool = {0};
    bring_all_back(program);
    cd_memory_find_lives(program);
    int tensors = program->schedule->tensor_count;
    cd_evictor evictor = {.program = program,
                          .away = cd_spill_place(&program->request->machine),
                          .live = cd_memory_timeline(&pool, program),
                          .seconds = CD_NEW(&pool, double, tensors),
                          .views = CD_NEW(&pool, cd_view_slot *, tensors)};
    cd_peak peak = fit(&pool, &evictor, reserved);
    cd_pool_free(&pool);
    return peak;
}

cd_spill *cd_eviction_spills(cd_pool *pool, const cd_program *program) {
    const cd_machine *machine = &program->request->machine;
    cd_spill *spills = CD_NEW(pool, cd_spill, program->schedule->primitive_count);
    for (int s = 0; s < program->segment_count; s++) {
        const cd_segment *segment = &program->segments[s];
        double passes = cd_program_passes(program, segment->first);
        for (const cd_slot *slot = segment->slots; slot < segment->slots + segment->slot_count;
             slot++) {
            cd_place place = program->homes[slot->tensor].place;
            if (place == CD_PLACE_DEVICE || place == CD_PLACE_FEED)
                continue;
            spills[slot->first].seconds += passes * cd_cost_slot_spill(machine, slot, place);
            spills[slot->first].bytes += passes * slot->moves * (double)slot->bytes;
        }
    }
    for (int t = 0; t < program->schedule->tensor_count; t++) {
        const cd_home *home = &program->homes[t];
        if (home->parking == CD_PLACE_DEVICE)
            continue;
        spills[home->idle_after].seconds += parking_seconds(program, home, home->parking);
        spills[home->idle_after].bytes +=
            2 * (double)home->bytes * cd_program_passes(program, home->idle_after);
    }
    return spills;
}
