#include "engine/execute/holding.h"

#include <fcntl.h>
#include <math.h>

#include "engine/io/file.h"

int64_t cd_view_bytes(const cd_view *view) {
    return cd_box_volume(&view->box) * cd_type_bytes(view->type);
}

cd_holding cd_holding_of(const cd_session *session, int tensor) {
    const cd_home *home = &session->program->homes[tensor];
    bool returned = home->parking != CD_PLACE_DEVICE && session->moment >= home->idle_before;
    return (cd_holding){.place = home->place,
                        .offset = returned ? home->second_offset : home->offset,
                        .type = home->type,
                        .box = session->bound->held[tensor],
                        .source = session->program->schedule->tensors[tensor].source};
}

cd_view cd_holding_view(const cd_session *session, const cd_holding *holding) {
    return cd_view_packed(cd_arena_at(session, holding->place, holding->offset), holding->type,
                          &holding->box);
}

cd_pieces cd_stage_pieces(const cd_session *session, const cd_box *box, cd_type type) {
    return cd_pieces_cut(box, session->program->fixtures.piece_bytes / cd_type_bytes(type));
}

cd_status cd_stage_on_host(cd_session *session, cd_type type, const cd_box *box, cd_view *staged) {
    int64_t offset = session->program->fixtures.host_staging[session->host_staging_turn ^= 1];
    *staged = cd_view_packed(cd_arena_at(session, CD_PLACE_HOST, offset), type, box);
    return cd_issue_host_write(session->issuer, staged->data, cd_view_bytes(staged));
}

cd_status cd_stage_download(cd_session *session, const cd_view *from, cd_view *staged) {
    CD_TRY(cd_stage_on_host(session, from->type, &from->box, staged));
    CD_TRY(cd_issue_download(session->issuer, staged->data, from->data, cd_view_bytes(from)));
    return cd_issue_host_read(session->issuer, staged->data, cd_view_bytes(staged));
}

static cd_view stage_on_device(const cd_session *session, cd_type type, const cd_box *box) {
    return cd_view_packed(cd_arena_at(session, CD_PLACE_DEVICE, session->program->fixtures.staging),
                          type, box);
}

// ---- Between a holding off the device and memory that the host can touch, of the same type.

static cd_status move_fed(cd_session *session, const cd_holding *holding, const cd_view *view,
                          bool writing) {
    cd_view fed = cd_view_packed(view->data, view->type, &view->box);
    fed.box.begin[CD_N] += session->first_sample;
    fed.box.end[CD_N] += session->first_sample;
    const cd_feed *feed = &session->feed;
    return writing ? feed->write(feed->context, &fed)
                   : feed->read(feed->context, holding->source, &fed);
}

static cd_status move_runs(cd_session *session, const cd_holding *holding, const cd_view *view,
                           bool writing) {
    cd_view whole = cd_view_packed(NULL, holding->type, &holding->box);
    cd_view part = cd_view_part(&whole, &view->box);
    int64_t element_bytes = cd_type_bytes(view->type);
    cd_pieces runs = cd_pieces_cut(&view->box, cd_min(cd_view_run(&part), cd_view_run(view)));
    for (int64_t i = 0; i < runs.count; i++) {
        cd_box run = cd_pieces_at(&runs, i);
        void *data = cd_view_part(view, &run).data;
        int64_t bytes = cd_box_volume(&run) * element_bytes;
        int64_t offset = holding->offset + cd_view_offset(&whole, run.begin) * element_bytes;
        if (holding->place == CD_PLACE_HOST) {
            void *home = cd_arena_at(session, CD_PLACE_HOST, offset);
            memcpy(writing ? home : data, writing ? data : home, (size_t)bytes);
        } else {
            CD_TRY(writing
                       ? cd_file_write(session->scratch, data, bytes, offset, "the scratch file")
                       : cd_file_read(session->scratch, data, bytes, offset, "the scratch file"));
        }
    }
    return CD_OK;
}

// After a failure nothing more is moved, and reads give NaN, so that no update follows from them.
static cd_status move_on_host(cd_session *session, const cd_holding *holding, const cd_view *view,
                              bool writing) {
    if (holding->place == CD_PLACE_HOST) {
        cd_view whole = cd_holding_view(session, holding), part = cd_view_part(&whole, &view->box);
        int64_t bytes = cd_view_span(&part) * cd_type_bytes(part.type);
        CD_TRY(writing ? cd_issue_host_write(session->issuer, part.data, bytes)
                       : cd_issue_host_read(session->issuer, part.data, bytes));
    }
    if (session->failure == CD_OK)
        cd_session_note(session, holding->place == CD_PLACE_FEED
                                     ? move_fed(session, holding, view, writing)
                                     : move_runs(session, holding, view, writing));
    for (int64_t i = 0; session->failure != CD_OK && !writing && cd_view_is_packed(view) &&
                        i < cd_box_volume(&view->box);
         i++)
        cd_number_store(view->data, view->type, i, NAN);
    return CD_OK;
}

// ---- Between such a holding and device memory.

static bool is_plain(const cd_holding *holding, const cd_view *view, cd_combine combine) {
    return combine == CD_COMBINE_REPLACE && view->type == holding->type && cd_view_is_packed(view);
}

// Where the holding is in host memory and the view's box is one run of it.
static void *run_on_host(const cd_session *session, const cd_holding *holding, const cd_box *box) {
    if (holding->place != CD_PLACE_HOST)
        return NULL;
    cd_view whole = cd_holding_view(session, holding), part = cd_view_part(&whole, box);
    return cd_view_is_packed(&part) ? part.data : NULL;
}

static bool moves_at_once(const cd_session *session, const cd_holding *holding, const cd_box *box) {
    return session->options.device->host_memory || run_on_host(session, holding, box);
}

// `to` is plain, and no larger than a piece unless it moves at once.
static cd_status read_plain(cd_session *session, const cd_holding *holding, const cd_view *to) {
    if (session->options.device->host_memory)
        return move_on_host(session, holding, to, false);
    cd_view staged = {.data = run_on_host(session, holding, &to->box)};
    if (!staged.data) {
        CD_TRY(cd_stage_on_host(session, to->type, &to->box, &staged));
        CD_TRY(move_on_host(session, holding, &staged, false));
    }
    return cd_issue_upload(session->issuer, to->data, staged.data, cd_view_bytes(to));
}

static cd_status write_plain(cd_session *session, const cd_holding *holding, const cd_view *from) {
    if (session->options.device->host_memory)
        return move_on_host(session, holding, from, true);
    void *run = run_on_host(session, holding, &from->box);
    if (run)
        return cd_issue_download(session->issuer, run, from->data, cd_view_bytes(from));
    cd_view staged;
    CD_TRY(cd_stage_download(session, from, &staged));
    return move_on_host(session, holding, &staged, true);
}

cd_status cd_holding_read(cd_session *session, const cd_holding *holding, const cd_view *to,
                          cd_combine combine) {
    if (cd_box_empty(&to->box))
        return CD_OK;
    if (holding->place == CD_PLACE_DEVICE) {
        cd_view whole = cd_holding_view(session, holding), part = cd_view_part(&whole, &to->box);
        bool borrowed = part.data == to->data;
        return borrowed ? CD_OK : cd_issue_copy(session->issuer, to, &part, combine);
    }
    if (is_plain(holding, to, combine) && moves_at_once(session, holding, &to->box))
        return read_plain(session, holding, to);
    cd_pieces pieces = cd_stage_pieces(session, &to->box, holding->type);
    for (int64_t i = 0; i < pieces.count; i++) {
        cd_box box = cd_pieces_at(&pieces, i);
        cd_view part = cd_view_part(to, &box),
                staged = stage_on_device(session, holding->type, &box);
        bool plain = is_plain(holding, &part, combine);
        CD_TRY(read_plain(session, holding, plain ? &part : &staged));
        if (!plain)
            CD_TRY(cd_issue_copy(session->issuer, &part, &staged, combine));
    }
    return CD_OK;
}

cd_status cd_holding_write(cd_session *session, const cd_holding *holding, const cd_view *from,
                           cd_combine combine) {
    if (cd_box_empty(&from->box))
        return CD_OK;
    if (holding->place == CD_PLACE_DEVICE) {
        cd_view whole = cd_holding_view(session, holding), part = cd_view_part(&whole, &from->box);
        return cd_issue_copy(session->issuer, &part, from, combine);
    }
    if (is_plain(holding, from, combine) && moves_at_once(session, holding, &from->box))
        return write_plain(session, holding, from);
    cd_pieces pieces = cd_stage_pieces(session, &from->box, holding->type);
    for (int64_t i = 0; i < pieces.count; i++) {
        cd_box box = cd_pieces_at(&pieces, i);
        cd_view part = cd_view_part(from, &box),
                staged = stage_on_device(session, holding->type, &box);
        bool plain = is_plain(holding, &part, combine);
        if (combine != CD_COMBINE_REPLACE)
            CD_TRY(read_plain(session, holding, &staged));
        if (!plain)
            CD_TRY(cd_issue_copy(session->issuer, &staged, &part, combine));
        CD_TRY(write_plain(session, holding, plain ? &part : &staged));
    }
    return CD_OK;
}

void cd_holding_expect(const cd_session *session, const cd_holding *holding, const cd_box *box) {
    enum { MOST_OVERREAD = 4 };
    if (holding->place != CD_PLACE_FILE || cd_box_empty(box))
        return;
    cd_view whole = cd_view_packed(NULL, holding->type, &holding->box),
            part = cd_view_part(&whole, box);
    int64_t element_bytes = cd_type_bytes(holding->type),
            bytes = cd_view_span(&part) * element_bytes;
    if (bytes <= MOST_OVERREAD * cd_view_bytes(&part))
        posix_fadvise(session->scratch,
                      holding->offset + cd_view_offset(&whole, box->begin) * element_bytes, bytes,
                      POSIX_FADV_WILLNEED);
}

cd_status cd_holding_fill(cd_session *session, const cd_holding *holding, double value) {
    if (holding->place == CD_PLACE_DEVICE) {
        cd_view whole = cd_holding_view(session, holding);
        return cd_issue_fill(session->issuer, &whole, value);
    }
    cd_pieces pieces = cd_stage_pieces(session, &holding->box, holding->type);
    for (int64_t i = 0; i < pieces.count; i++) {
        cd_box box = cd_pieces_at(&pieces, i);
        cd_view staged = stage_on_device(session, holding->type, &box);
        CD_TRY(cd_issue_fill(session->issuer, &staged, value));
        CD_TRY(write_plain(session, holding, &staged));
    }
    return CD_OK;
}
