// Copies between device memory and this rank's part of a home, wherever that is. Nothing else
// knows the difference between the device, host memory, the scratch file and the feed.
#pragma once

#include "engine/execute/runtime.h"

typedef struct {
    cd_place place;
    int64_t offset;
    cd_type type;
    cd_box box;
    cd_source source;
} cd_holding;

// At the session's moment.
cd_holding cd_holding_of(const cd_session *session, int tensor);

// Of a holding on the device or the host.
cd_view cd_holding_view(const cd_session *session, const cd_holding *holding);

// The views are in device memory, and lie within the holding.
cd_status cd_holding_read(cd_session *session, const cd_holding *holding, const cd_view *to,
                          cd_combine combine);
cd_status cd_holding_write(cd_session *session, const cd_holding *holding, const cd_view *from,
                           cd_combine combine);

// Says that a box will soon be read, so that a disk can fetch it while the device computes. Writes
// overlap by themselves: the system takes them into its cache.
void cd_holding_expect(const cd_session *session, const cd_holding *holding, const cd_box *box);

cd_status cd_holding_fill(cd_session *session, const cd_holding *holding, double value);

// Host memory for a box of no more than a piece, free to write until the next call but one.
cd_status cd_stage_on_host(cd_session *session, cd_type type, const cd_box *box, cd_view *staged);

// A copy there of a packed view of device memory, ready to read.
cd_status cd_stage_download(cd_session *session, const cd_view *from, cd_view *staged);

// A box in pieces of the size that the staging buffers and messages take.
cd_pieces cd_stage_pieces(const cd_session *session, const cd_box *box, cd_type type);

int64_t cd_view_bytes(const cd_view *view); // were it packed
