#include "engine/io/shelf.h"

#include <unistd.h>

#include "base/number.h"
#include "engine/io/file.h"

#define MEMO_BYTES (256 * CD_KIB)

int64_t cd_scratch_share_bytes(const cd_scratch *scratch) {
    // Inputs and targets, for training and validation, leave at least half of the disk to others.
    return scratch->folder ? cd_folder_free_bytes(scratch->folder) / 8 / cd_max(scratch->ranks, 1)
                           : 0;
}

cd_status cd_shelf_make(cd_shelf *shelf) {
    if (shelf->slots)
        return CD_OK;
    CD_TRY(cd_file_scratch(shelf->scratch.folder, &shelf->file));
    int64_t affordable = cd_scratch_share_bytes(&shelf->scratch) / shelf->record_bytes;
    shelf->slots = cd_max(cd_min(shelf->records, affordable), 1);
    return CD_OK;
}

void cd_shelf_close(cd_shelf *shelf) {
    if (shelf->slots)
        cd_file_close(&shelf->file);
    shelf->slots = 0;
}

static int64_t tag_offset(const cd_shelf *shelf, int64_t record) {
    return record % shelf->slots * (int64_t)sizeof(int64_t);
}

cd_record_state cd_shelf_state(const cd_shelf *shelf, int64_t record) {
    int64_t tag = 0;
    if (!shelf->slots || pread(shelf->file, &tag, sizeof tag, tag_offset(shelf, record)) < 0)
        return CD_RECORD_NEW;
    return tag / 4 == record ? (cd_record_state)(tag % 4) : CD_RECORD_NEW;
}

cd_status cd_shelf_mark(cd_shelf *shelf, int64_t record, cd_record_state state) {
    int64_t tag = record * 4 + state;
    CD_TRY(cd_shelf_make(shelf));
    return cd_file_write(shelf->file, &tag, sizeof tag, tag_offset(shelf, record),
                         "a scratch file");
}

int64_t cd_shelf_offset(const cd_shelf *shelf, int64_t record) {
    int64_t slot = record == CD_SPARE_RECORD ? 0 : 1 + record % shelf->slots;
    return cd_round_up(shelf->slots * (int64_t)sizeof(int64_t), 4 * CD_KIB) +
           slot * shelf->record_bytes;
}

static int64_t memo_places(int64_t records, int64_t record_bytes) {
    return cd_max(cd_min(records, MEMO_BYTES / (record_bytes + (int64_t)sizeof(int64_t))), 1);
}

int64_t cd_memo_bytes(int64_t records, int64_t record_bytes) {
    return memo_places(records, record_bytes) * (record_bytes + (int64_t)sizeof(int64_t));
}

cd_memo cd_memo_create(cd_pool *pool, cd_scratch scratch, int64_t records, int64_t record_bytes) {
    int64_t held = memo_places(records, record_bytes);
    if (held == records)
        scratch.folder = NULL;
    return (cd_memo){
        .shelf = {.scratch = scratch, .records = records, .record_bytes = record_bytes},
        .held = held,
        .holds = CD_NEW(pool, int64_t, held),
        .places = cd_pool_allocate(pool, (size_t)held, (size_t)record_bytes),
    };
}

static cd_status keep(cd_shelf *shelf, int64_t number, const void *record) {
    CD_TRY(cd_shelf_mark(shelf, number, CD_RECORD_SEEN));
    CD_TRY(cd_file_write(shelf->file, record, shelf->record_bytes, cd_shelf_offset(shelf, number),
                         "a scratch file"));
    return cd_shelf_mark(shelf, number, CD_RECORD_KEPT);
}

cd_status cd_memo_get(cd_memo *memo, int64_t number, cd_memo_maker make, void *context,
                      const void **record) {
    cd_shelf *shelf = &memo->shelf;
    int64_t *holds = &memo->holds[number % memo->held];
    char *place = memo->places + number % memo->held * shelf->record_bytes;
    *record = place;
    if (*holds == number + 1)
        return CD_OK;
    *holds = 0;
    if (cd_shelf_state(shelf, number) == CD_RECORD_KEPT) {
        CD_TRY(cd_file_read(shelf->file, place, shelf->record_bytes, cd_shelf_offset(shelf, number),
                            "a scratch file"));
    } else {
        CD_TRY(make(context, place));
        if (shelf->scratch.folder && keep(shelf, number, place) != CD_OK)
            shelf->scratch.folder = NULL; // it only saves time
    }
    *holds = number + 1;
    return CD_OK;
}
