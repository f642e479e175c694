#include "engine/execute/segments.h"

#include "base/clock.h"
#include "engine/execute/exchange.h"
#include "engine/execute/task.h"

// Later rounds bind what they have not met when they come to it.
enum { MOST_BOUND_ROUNDS = 4096 };

// Roughly a second of a CPU's work. It is counted in units that are the same on all ranks.
static const double flops_between_checks = 2e11, bytes_between_checks = 1e10;

typedef struct {
    cd_session *session;
    const cd_segment *segment;
    const cd_peers *peers;
    int64_t round;
    int slot;
} cd_round;

static const cd_tensor *tensor_of(const cd_session *session, const cd_slot *slot) {
    return &session->program->schedule->tensors[slot->tensor];
}

static void walk(const cd_round *round, cd_walk *into, int rank, int64_t number) {
    cd_walk_segment(into, round->session->program, round->segment, rank, number,
                    round->session->samples);
}

// What a rank moves of the round's slot. A kept tile stays for as long as its box does.
static cd_box moved_box(const cd_round *round, const cd_walk *walked, int rank) {
    const cd_slot *slot = &round->segment->slots[round->slot];
    cd_box box = slot->made ? walked->owned[round->slot] : walked->boxes[round->slot];
    if (!slot->kept || round->round == 0)
        return box;
    cd_walk *earlier = &round->session->other_walk;
    walk(round, earlier, rank, round->round - 1);
    return cd_box_equal(&box, &earlier->boxes[round->slot]) ? (cd_box){{0}, {0}} : box;
}

static cd_box tile_of(void *context, int rank) {
    const cd_round *round = context;
    walk(round, &round->session->other_walk, rank, round->round);
    return moved_box(round, &round->session->other_walk, rank);
}

static cd_status move_slot(cd_round *round, int index, cd_layer_profile *profile) {
    cd_session *session = round->session;
    const cd_slot *slot = &round->segment->slots[index];
    const cd_home *home = &session->program->homes[slot->tensor];
    if (cd_slot_is_view(session->program, slot) || slot->made != slot->stored)
        return CD_OK;
    round->slot = index;
    cd_view whole = cd_slot_view(session, round->segment, index);
    cd_box box = moved_box(round, &session->walk, session->options.world->rank);
    bool partial = !slot->made && home->layout.partial & cd_split_used(&home->layout.split);
    cd_transfer transfer = {.tensor = slot->tensor,
                            .stores = slot->made,
                            .paired = slot->paired,
                            .combine = slot->accumulates || partial
                                           ? cd_tensor_combine(tensor_of(session, slot))
                                           : CD_COMBINE_REPLACE,
                            .tile = cd_view_part(&whole, &box),
                            .peers = slot->local ? NULL : round->peers,
                            .tile_of = tile_of,
                            .context = round};
    if (partial)
        CD_TRY(cd_issue_fill(session->issuer, &transfer.tile,
                             cd_tensor_identity(tensor_of(session, slot))));
    if (home->place != CD_PLACE_DEVICE && home->place != CD_PLACE_FEED)
        profile->spill_bytes += cd_view_bytes(&transfer.tile) * (slot->accumulates ? 2 : 1);
    return cd_exchange(session, &transfer, &profile->exchange_bytes);
}

static cd_holding parked_holding(const cd_session *session, int tensor) {
    cd_holding holding = cd_holding_of(session, tensor);
    holding.place = session->program->homes[tensor].parking;
    holding.offset = session->program->homes[tensor].parking_offset;
    return holding;
}

// Has the disk start on what the round after this one reads.
static void expect_next(const cd_round *round) {
    cd_session *session = round->session;
    const cd_program *program = session->program;
    cd_round next = *round;
    if (++next.round == round->segment->rounds) {
        next.round = 0;
        next.segment++;
    }
    if (program->arena_bytes[CD_PLACE_FILE] == 0 ||
        next.segment == program->segments + program->segment_count)
        return;
    walk(&next, &session->other_walk, session->options.world->rank, next.round);
    for (int s = 0; s < next.segment->slot_count; s++) {
        const cd_slot *slot = &next.segment->slots[s];
        if (slot->made || (slot->kept && next.round > 0))
            continue;
        cd_holding holding = cd_holding_of(session, slot->tensor),
                   parked = parked_holding(session, slot->tensor);
        cd_box box = cd_box_intersect(&holding.box, &session->other_walk.boxes[s]);
        cd_holding_expect(session, &holding, &box);
        int idle_before = program->homes[slot->tensor].idle_before;
        if (next.round == 0 && idle_before >= next.segment->first &&
            idle_before < next.segment->end)
            cd_holding_expect(session, &parked, &parked.box);
    }
}

// Sends away the homes whose idle time starts after this moment, or fetches those whose ends at it.
static cd_status park(const cd_round *round, bool leaving, cd_layer_profile *profile) {
    cd_session *session = round->session;
    for (int s = 0; s < round->segment->slot_count; s++) {
        const cd_slot *slot = &round->segment->slots[s];
        const cd_home *home = &session->program->homes[slot->tensor];
        if (home->parking == CD_PLACE_DEVICE ||
            session->moment != (leaving ? home->idle_after : home->idle_before))
            continue;
        cd_holding near = cd_holding_of(session, slot->tensor),
                   away = parked_holding(session, slot->tensor);
        cd_view view = cd_holding_view(session, &near);
        CD_TRY(leaving ? cd_holding_write(session, &away, &view, CD_COMBINE_REPLACE)
                       : cd_holding_read(session, &away, &view, CD_COMBINE_REPLACE));
        profile->spill_bytes += cd_view_bytes(&view);
    }
    return CD_OK;
}

// ---- Sums.

static bool spans_groups(const cd_session *session, const cd_slot *slot) {
    const cd_program *program = session->program;
    return program->group < program->samples && program->tasks[slot->first].primitive->batched &&
           tensor_of(session, slot)->shape.form != CD_FORM_BATCHED;
}

static cd_status start_sum(cd_session *session, const cd_slot *slot) {
    if (!slot->accumulates)
        return CD_OK;
    cd_holding holding = cd_holding_of(session, slot->tensor);
    return cd_holding_fill(session, &holding, cd_tensor_identity(tensor_of(session, slot)));
}

static cd_status complete_sum(cd_session *session, const cd_slot *slot) {
    if (!cd_slot_all_reduces(session->program, slot))
        return CD_OK;
    return cd_exchange_all_reduce(session, slot->tensor,
                                  cd_tensor_combine(tensor_of(session, slot)));
}

static cd_status visit_spanning_sums(cd_session *session, int index,
                                     cd_status (*visit)(cd_session *, const cd_slot *)) {
    const cd_segment *segment = &session->program->segments[index];
    for (int s = 0; s < segment->slot_count; s++)
        if (spans_groups(session, &segment->slots[s]))
            CD_TRY(visit(session, &segment->slots[s]));
    return CD_OK;
}

cd_status cd_segment_start_sums(cd_session *session, int index) {
    return visit_spanning_sums(session, index, start_sum);
}

cd_status cd_segment_complete_sums(cd_session *session, int index) {
    return visit_spanning_sums(session, index, complete_sum);
}

// ---- Rounds.

// Adds the time since the last call to `seconds`, if the session is being profiled.
static cd_status clock_in(const cd_session *session, double *last, double *seconds) {
    if (!session->options.profile)
        return CD_OK;
    CD_TRY(cd_issue_finish(session->issuer));
    double now = cd_clock_seconds();
    *seconds += now - *last;
    *last = now;
    return CD_OK;
}

// Slots [first, end) are those that the primitive is the first to use.
static cd_status run_primitive(cd_round *round, int p, int first, int end) {
    cd_session *session = round->session;
    const cd_segment *segment = round->segment;
    bool profiled = session->program == session->options.plan->programs[0];
    cd_layer_profile unused = {0};
    cd_layer_profile *profile =
        profiled ? &session->profile[session->program->tasks[p].primitive->layer] : &unused;
    bool first_round = round->round == 0, last_round = round->round == segment->rounds - 1;
    double clock = session->options.profile ? cd_clock_seconds() : 0;
    session->moment = p;
    if (first_round)
        CD_TRY(park(round, false, profile));
    for (int s = first; s < end; s++)
        if (!segment->slots[s].made)
            CD_TRY(move_slot(round, s, profile));
    CD_TRY(clock_in(session, &clock, &profile->transfer_seconds));
    CD_TRY(cd_task_run(session, segment, p, &profile->flops));
    CD_TRY(clock_in(session, &clock, &profile->compute_seconds));
    for (int s = first; s < end; s++) {
        const cd_slot *slot = &segment->slots[s];
        if (!slot->stored)
            continue;
        if (first_round && !spans_groups(session, slot))
            CD_TRY(start_sum(session, slot));
        CD_TRY(move_slot(round, s, profile));
    }
    if (last_round)
        CD_TRY(park(round, true, profile));
    return clock_in(session, &clock, &profile->transfer_seconds);
}

static cd_status check_now_and_then(cd_session *session, const cd_segment *segment) {
    session->unchecked_work += (double)segment->tile_bytes / bytes_between_checks;
    for (int p = segment->first; p < segment->end; p++)
        session->unchecked_work +=
            session->program->tasks[p].flops / (double)segment->rounds / flops_between_checks;
    bool alone = session->options.world->ranks == 1;
    return (alone ? session->failure != CD_OK : session->unchecked_work >= 1)
               ? cd_session_agree(session)
               : CD_OK;
}

cd_status cd_segment_run(cd_session *session, int index, bool checking) {
    const cd_segment *segment = &session->program->segments[index];
    cd_round round = {
        .session = session, .segment = segment, .peers = &session->bound->segments[index].peers};
    for (; round.round < segment->rounds; round.round++) {
        expect_next(&round);
        walk(&round, &session->walk, session->options.world->rank, round.round);
        for (int p = segment->first, first = 0, end = 0; p < segment->end; p++, first = end) {
            while (end < segment->slot_count && segment->slots[end].first == p)
                end++;
            CD_TRY(run_primitive(&round, p, first, end));
        }
        if (checking)
            CD_TRY(check_now_and_then(session, segment));
    }
    for (int s = 0; s < segment->slot_count; s++)
        if (!spans_groups(session, &segment->slots[s]))
            CD_TRY(complete_sum(session, &segment->slots[s]));
    return CD_OK;
}

// ---- Binding.

static bool deals_with(const cd_round *round, const cd_walk *walked, int worker, int holder) {
    for (int s = 0; s < round->segment->slot_count; s++) {
        const cd_slot *slot = &round->segment->slots[s];
        if (slot->local || slot->made != slot->stored)
            continue;
        cd_box box =
            cd_home_overlap(&round->session->program->homes[slot->tensor], slot->paired,
                            slot->made ? &walked->owned[s] : &walked->boxes[s], worker, holder);
        if (!cd_box_empty(&box))
            return true;
    }
    return false;
}

// With many ranks, most are no concern of this one's in most segments.
static cd_peers find_peers(cd_round *round) {
    cd_session *session = round->session;
    const cd_world *world = session->options.world;
    bool exchanges = false;
    for (const cd_slot *slot = round->segment->slots;
         slot < round->segment->slots + round->segment->slot_count; slot++)
        exchanges |= !slot->local && slot->made == slot->stored;
    if (!exchanges || world->ranks <= 3)
        return session->all_peers;
    cd_pool pool = {0};
    bool *used = CD_NEW(&pool, bool, world->ranks);
    for (int64_t number = 0; number < round->segment->rounds; number++) {
        walk(round, &session->walk, world->rank, number);
        for (int peer = 0; peer < world->ranks; peer++) {
            if (peer == world->rank)
                continue;
            int to = cd_exchange_turn(world->rank, peer, world->ranks);
            int from = cd_exchange_turn(peer, world->rank, world->ranks);
            if (used[to] && used[from])
                continue;
            walk(round, &session->other_walk, peer, number);
            if (deals_with(round, &session->walk, world->rank, peer) ||
                deals_with(round, &session->other_walk, peer, world->rank))
                used[to] = used[from] = true;
        }
    }
    cd_peers peers = {0};
    for (int turn = 0; turn < world->ranks - 1; turn++)
        if (used[turn])
            *CD_PUSH(&session->pool, peers.turns, peers.count) = turn;
    cd_pool_free(&pool);
    return peers;
}

cd_status cd_segment_bind(cd_session *session, int index) {
    const cd_segment *segment = &session->program->segments[index];
    cd_round round = {.session = session, .segment = segment};
    session->bound->segments[index].peers = find_peers(&round);
    for (; round.round < cd_min(segment->rounds, MOST_BOUND_ROUNDS); round.round++) {
        walk(&round, &session->walk, session->options.world->rank, round.round);
        for (session->moment = segment->first; session->moment < segment->end; session->moment++)
            CD_TRY(cd_task_bind(session, segment, session->moment));
    }
    return CD_OK;
}
