// Turns go in batches that are the same on all ranks, and within a batch every message moves one
// piece at a time. So all ranks order all messages alike, and none can wait on a later one.
#include "engine/execute/exchange.h"

// What goes to or comes from one peer.
typedef struct {
    int peer;
    cd_pieces pieces;
    cd_view buffer; // of the piece that is under way, if it needs one
} cd_stream_of_pieces;

typedef struct {
    cd_session *session;
    const cd_transfer *transfer;
    cd_holding holding;
    int send_count, receive_count;
    cd_stream_of_pieces sends[CD_MESSAGES], receives[CD_MESSAGES];
} cd_batch_of_turns;

int cd_exchange_turn(int from, int to, int ranks) {
    int ahead = (to - from + ranks) % ranks, behind = ranks - ahead;
    return ahead <= behind ? 2 * (ahead - 1) : 2 * behind - 1;
}

static int shift_of(int turn) {
    return turn % 2 == 0 ? turn / 2 + 1 : -(turn / 2 + 1);
}

// What moves between a worker's tile and a holder's part.
static cd_box overlap(const cd_session *session, const cd_transfer *transfer, int worker,
                      int holder) {
    cd_box tile = worker == session->options.world->rank
                      ? transfer->tile.box
                      : transfer->tile_of(transfer->context, worker);
    return cd_home_overlap(&session->program->homes[transfer->tensor], transfer->paired, &tile,
                           worker, holder);
}

static void add_turn(cd_batch_of_turns *batch, int turn) {
    const cd_world *world = batch->session->options.world;
    for (int sending = 0; sending <= 1; sending++) {
        int peer =
            (world->rank + (sending ? 1 : -1) * shift_of(turn) + world->ranks) % world->ranks;
        bool works = sending == batch->transfer->stores;
        cd_box box = overlap(batch->session, batch->transfer, works ? world->rank : peer,
                             works ? peer : world->rank);
        if (!cd_box_empty(&box))
            *(sending ? &batch->sends[batch->send_count++]
                      : &batch->receives[batch->receive_count++]) = (cd_stream_of_pieces){
                .peer = peer, .pieces = cd_stage_pieces(batch->session, &box, batch->holding.type)};
    }
}

// A piece travels straight from or to its place where it lies there as one run.
static cd_message next_message(cd_batch_of_turns *batch, cd_stream_of_pieces *stream, int64_t index,
                               bool sending, int buffer) {
    const cd_session *session = batch->session;
    const cd_transfer *transfer = batch->transfer;
    cd_box box = cd_pieces_at(&stream->pieces, index);
    bool in_tile = sending == transfer->stores;
    stream->buffer.data = NULL;
    if ((in_tile || batch->holding.place == CD_PLACE_DEVICE) &&
        (sending || transfer->combine == CD_COMBINE_REPLACE)) {
        cd_view whole = in_tile ? transfer->tile : cd_holding_view(session, &batch->holding);
        cd_view part = cd_view_part(&whole, &box);
        if (part.type == batch->holding.type && cd_view_is_packed(&part))
            return (cd_message){stream->peer, part.data, cd_view_bytes(&part)};
    }
    int64_t offset = session->program->fixtures.messages[2 * buffer + sending];
    stream->buffer =
        cd_view_packed(cd_arena_at(session, CD_PLACE_DEVICE, offset), batch->holding.type, &box);
    return (cd_message){stream->peer, stream->buffer.data, cd_view_bytes(&stream->buffer)};
}

static cd_status pack(const cd_batch_of_turns *batch, const cd_view *buffer) {
    if (!batch->transfer->stores)
        return cd_holding_read(batch->session, &batch->holding, buffer, CD_COMBINE_REPLACE);
    cd_view part = cd_view_part(&batch->transfer->tile, &buffer->box);
    return cd_issue_copy(batch->session->issuer, buffer, &part, CD_COMBINE_REPLACE);
}

static cd_status unpack(const cd_batch_of_turns *batch, const cd_view *buffer) {
    const cd_transfer *transfer = batch->transfer;
    if (transfer->stores)
        return cd_holding_write(batch->session, &batch->holding, buffer, transfer->combine);
    cd_view part = cd_view_part(&transfer->tile, &buffer->box);
    return cd_issue_copy(batch->session->issuer, &part, buffer, transfer->combine);
}

static cd_status run_batch(cd_batch_of_turns *batch, int64_t *received_bytes) {
    for (int64_t index = 0;; index++) {
        cd_message sends[CD_MESSAGES], receives[CD_MESSAGES];
        int send_count = 0, receive_count = 0;
        for (int i = 0; i < batch->send_count; i++) {
            cd_stream_of_pieces *stream = &batch->sends[i];
            if (index >= stream->pieces.count)
                continue;
            sends[send_count++] = next_message(batch, stream, index, true, i);
            if (stream->buffer.data)
                CD_TRY(pack(batch, &stream->buffer));
        }
        for (int i = 0; i < batch->receive_count; i++)
            if (index < batch->receives[i].pieces.count) {
                receives[receive_count] = next_message(batch, &batch->receives[i], index, false, i);
                *received_bytes += receives[receive_count++].bytes;
            }
        if (send_count + receive_count == 0)
            return CD_OK;
        CD_TRY(
            cd_issue_exchange(batch->session->issuer, sends, send_count, receives, receive_count));
        for (int i = 0; i < batch->receive_count; i++)
            if (index < batch->receives[i].pieces.count && batch->receives[i].buffer.data)
                CD_TRY(unpack(batch, &batch->receives[i].buffer));
    }
}

cd_status cd_exchange(cd_session *session, const cd_transfer *transfer, int64_t *received_bytes) {
    int rank = session->options.world->rank;
    cd_batch_of_turns batch;
    batch.session = session;
    batch.transfer = transfer;
    batch.holding = cd_holding_of(session, transfer->tensor);
    cd_box box = transfer->peers ? overlap(session, transfer, rank, rank) : transfer->tile.box;
    cd_view own = cd_view_part(&transfer->tile, &box);
    CD_REQUIRE(cd_box_contains(&batch.holding.box, &box));
    CD_TRY(transfer->stores ? cd_holding_write(session, &batch.holding, &own, transfer->combine)
                            : cd_holding_read(session, &batch.holding, &own, transfer->combine));
    const cd_peers *peers = transfer->peers;
    for (int i = 0; peers && i < peers->count;) {
        batch.send_count = batch.receive_count = 0;
        int number = peers->turns[i] / CD_MESSAGES;
        while (i < peers->count && peers->turns[i] / CD_MESSAGES == number)
            add_turn(&batch, peers->turns[i++]);
        CD_TRY(run_batch(&batch, received_bytes));
    }
    return CD_OK;
}

cd_status cd_exchange_all_reduce(cd_session *session, int tensor, cd_combine combine) {
    cd_holding holding = cd_holding_of(session, tensor);
    cd_view whole = cd_holding_view(session, &holding);
    cd_pieces pieces = cd_stage_pieces(session, &holding.box, holding.type);
    for (int64_t i = 0; i < pieces.count; i++) {
        cd_box box = cd_pieces_at(&pieces, i);
        CD_TRY(cd_issue_all_reduce(session->issuer, cd_view_part(&whole, &box).data,
                                   cd_box_volume(&box), holding.type, combine));
    }
    return CD_OK;
}
