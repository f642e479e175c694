// The one exchange: between the ranks' tiles of a tensor and the parts of its home that they hold.
// Halos, channel groups, changes of split, partial sums and shared updates are all this.
#pragma once

#include "engine/execute/holding.h"

typedef struct {
    int tensor;
    bool stores;      // from the tiles to the home
    cd_digits paired; // as in cd_slot
    cd_combine combine;
    cd_view tile; // this rank's; it may be empty

    const cd_peers *peers; // NULL if every rank's tile lies in its own part
    cd_box (*tile_of)(void *context, int rank);
    void *context;
} cd_transfer;

// Collective, unless there are no peers.
cd_status cd_exchange(cd_session *session, const cd_transfer *transfer, int64_t *received_bytes);

// Collective: completes a common sum on every rank.
cd_status cd_exchange_all_reduce(cd_session *session, int tensor, cd_combine combine);

// The turn in which a rank sends to another. The other receives in the same turn.
int cd_exchange_turn(int from, int to, int ranks);
