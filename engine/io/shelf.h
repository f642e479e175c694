// Numbered records that are costly to make again, kept in a scratch file. Which records it holds is
// noted in the file too, so it takes no memory. Where the disk is short, records share slots.
#pragma once

#include "base/pool.h"

typedef struct {
    const char *folder; // NULL for none
    int ranks;          // that share its free space
} cd_scratch;

// What one shelf may take of the disk.
int64_t cd_scratch_share_bytes(const cd_scratch *scratch);

typedef enum { CD_RECORD_NEW, CD_RECORD_SEEN, CD_RECORD_KEPT } cd_record_state;

// Starts with the first three given, and the rest zero.
typedef struct {
    cd_scratch scratch;
    int64_t records, record_bytes;
    int64_t slots; // 0 until the file is made
    int file;
} cd_shelf;

enum { CD_SPARE_RECORD = -1 }; // has a slot of its own, and no state

cd_status cd_shelf_make(cd_shelf *shelf); // the file, unless there is one
void cd_shelf_close(cd_shelf *shelf);

cd_record_state cd_shelf_state(const cd_shelf *shelf, int64_t record);
cd_status cd_shelf_mark(cd_shelf *shelf, int64_t record, cd_record_state state);
int64_t cd_shelf_offset(const cd_shelf *shelf, int64_t record);

// Small records: some in memory, and with a scratch folder all of them on a shelf.
typedef struct {
    cd_shelf shelf;
    int64_t held;
    int64_t *holds; // each place's record, plus 1
    char *places;
} cd_memo;

typedef cd_status (*cd_memo_maker)(void *context, void *record);

// The memory that it takes.
int64_t cd_memo_bytes(int64_t records, int64_t record_bytes);
cd_memo cd_memo_create(cd_pool *pool, cd_scratch scratch, int64_t records, int64_t record_bytes);

// What `record` is set to lasts until the next call.
cd_status cd_memo_get(cd_memo *memo, int64_t number, cd_memo_maker make, void *context,
                      const void **record);
