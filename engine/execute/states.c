// States in and out of a session, a piece at a time, in the order that files hold them.
#include "engine/execute/exchange.h"
#include "model/state.h"

static cd_pieces cut_in_stored_order(const cd_session *session, const cd_box *box) {
    cd_box stored;
    for (int i = 0; i < CD_AXES; i++) {
        stored.begin[i] = box->begin[cd_stored_axes[i]];
        stored.end[i] = box->end[cd_stored_axes[i]];
    }
    int64_t bytes = cd_min(session->program->fixtures.piece_bytes, CD_MIB);
    return cd_pieces_cut(&stored, bytes / cd_type_bytes(CD_F32));
}

// In device memory.
static cd_view piece_at(const cd_session *session, const cd_pieces *pieces, int64_t index) {
    cd_box stored = cd_pieces_at(pieces, index), box;
    for (int i = 0; i < CD_AXES; i++) {
        box.begin[cd_stored_axes[i]] = stored.begin[i];
        box.end[cd_stored_axes[i]] = stored.end[i];
    }
    return cd_view_packed(cd_arena_at(session, CD_PLACE_DEVICE, session->program->fixtures.piece),
                          CD_F32, &box);
}

static cd_status load(cd_session *session, int state, cd_piece_visitor fill, void *context) {
    cd_holding holding = cd_holding_of(session, state);
    cd_pieces pieces = cut_in_stored_order(session, &holding.box);
    for (int64_t i = 0; i < pieces.count && session->failure == CD_OK; i++) {
        cd_view piece = piece_at(session, &pieces, i), staged;
        CD_TRY(cd_stage_on_host(session, CD_F32, &piece.box, &staged));
        cd_session_note(session,
                        fill(context, cd_graph_state_at(session->program->graph, state), &staged));
        CD_TRY(cd_issue_upload(session->issuer, piece.data, staged.data, cd_view_bytes(&piece)));
        CD_TRY(cd_holding_write(session, &holding, &piece, CD_COMBINE_REPLACE));
    }
    return cd_session_agree(session);
}

static cd_box tile_on_first_rank(void *context, int rank) {
    return rank == 0 ? *(const cd_box *)context : (cd_box){{0}, {0}};
}

static cd_status save(cd_session *session, int state, cd_piece_visitor take, void *context) {
    const cd_home *home = &session->program->homes[state];
    int rank = session->options.world->rank;
    cd_box whole = cd_box_whole(home->extent);
    cd_pieces pieces = cut_in_stored_order(session, &whole);
    for (int64_t i = 0, received_bytes = 0; i < pieces.count; i++) {
        cd_view piece = piece_at(session, &pieces, i), staged;
        cd_box own = tile_on_first_rank(&piece.box, rank);
        cd_transfer transfer = {.tensor = state,
                                .paired = cd_layout_free_digits(&home->layout),
                                .tile = cd_view_part(&piece, &own),
                                .peers = &session->all_peers,
                                .tile_of = tile_on_first_rank,
                                .context = &piece.box};
        CD_TRY(cd_exchange(session, &transfer, &received_bytes));
        if (rank != 0 || session->failure != CD_OK)
            continue;
        CD_TRY(cd_stage_download(session, &piece, &staged));
        cd_session_note(session,
                        take(context, cd_graph_state_at(session->program->graph, state), &staged));
    }
    return cd_session_agree(session);
}

// States are the first program's, but the results to be read are still those of the last run.
static cd_status visit_state(cd_session *session, int state, bool saving, cd_piece_visitor visitor,
                             void *context) {
    int program = (int)(session->bound - session->bound_programs);
    cd_session_select(session, 0);
    cd_status status = (saving ? save : load)(session, state, visitor, context);
    cd_session_select(session, program);
    return status;
}

cd_status cd_session_load(cd_session *session, int state, cd_piece_visitor fill, void *context) {
    return visit_state(session, state, false, fill, context);
}

cd_status cd_session_save(cd_session *session, int state, cd_piece_visitor take, void *context) {
    return visit_state(session, state, true, take, context);
}
