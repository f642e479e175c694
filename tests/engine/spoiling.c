// Linked around cd_transport_open. With SPOIL=halo, rank 1 loses the first message that it
// receives; with SPOIL=sum, its share is left out of each all-reduce of floats.
#include <stdlib.h>
#include <string.h>

#include "comm/transport.h"

static cd_transport whole;

static cd_status lose_message(cd_transport *transport, const cd_message *sends, int send_count,
                              const cd_message *receives, int receive_count) {
    cd_status status = whole.exchange(transport, sends, send_count, receives, receive_count);
    if (receive_count > 0) {
        memset(receives[0].data, 0, (size_t)receives[0].bytes);
        transport->exchange = whole.exchange;
    }
    return status;
}

static cd_status lose_share(cd_transport *transport, void *data, int64_t count, cd_type type,
                            cd_combine combine) {
    if (type == CD_F32)
        memset(data, 0, (size_t)count * sizeof(float));
    return whole.all_reduce(transport, data, count, type, combine);
}

typedef cd_status opener(const cd_world *world, cd_device *device, cd_transport **transport);
opener open_whole __asm__("__real_cd_transport_open");
opener open_spoiling __asm__("__wrap_cd_transport_open");

cd_status open_spoiling(const cd_world *world, cd_device *device, cd_transport **transport) {
    CD_TRY(open_whole(world, device, transport));
    static int opened;
    const char *spoil = opened++ == 0 ? getenv("SPOIL") : NULL; // under the job's own plan
    whole = **transport;
    if (world->rank == 1 && spoil && strcmp(spoil, "halo") == 0)
        (*transport)->exchange = lose_message;
    if (world->rank == 1 && spoil && strcmp(spoil, "sum") == 0)
        (*transport)->all_reduce = lose_share;
    return CD_OK;
}
