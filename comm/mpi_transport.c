#include "comm/mpi_transport.h"

#include <math.h>
#include <stdlib.h>

#include "comm/vigil.h"

enum { EVENT = CD_EVENTS - 1 };

static const int64_t STAGE_BYTES = CD_PIECE_BYTES(false) * 2 * CD_MESSAGES;

typedef struct {
    cd_transport table;
    cd_device *device;
    bool alone;
    MPI_Op maximum;
    char *stage; // NULL where MPI reaches the device's memory
} mpi_transport;

// MPI_MAX leaves open what a NaN does. Here it wins, whichever rank has it.
static void take_maximum(void *in, void *in_out, int *count, MPI_Datatype *datatype) {
    cd_type type = *datatype == MPI_DOUBLE ? CD_F64 : CD_F32;
    for (int i = 0; i < *count; i++) {
        double value = cd_number_load(in, type, i);
        if (value > cd_number_load(in_out, type, i) || isnan(value))
            cd_number_store(in_out, type, i, value);
    }
}

static cd_status exchange_on_host(const cd_message *sends, int send_count,
                                  const cd_message *receives, int receive_count) {
    MPI_Request requests[2 * CD_MESSAGES];
    int peers[2 * CD_MESSAGES], count = 0;
    for (const cd_message *m = receives; m < receives + receive_count; m++, count++) {
        peers[count] = m->peer;
        CD_TRY(cd_vigil_mpi(MPI_Irecv(m->data, (int)m->bytes, MPI_BYTE, m->peer, CD_TAG_EXCHANGE,
                                      MPI_COMM_WORLD, &requests[count])));
    }
    for (const cd_message *m = sends; m < sends + send_count; m++, count++) {
        peers[count] = m->peer;
        CD_TRY(cd_vigil_mpi(MPI_Isend(m->data, (int)m->bytes, MPI_BYTE, m->peer, CD_TAG_EXCHANGE,
                                      MPI_COMM_WORLD, &requests[count])));
    }
    return cd_vigil_wait(requests, peers, count, "an exchange");
}

// This also completes the uploads of the call before, which frees the stage.
static cd_status drain(cd_device *device) {
    CD_TRY(device->mark(device, CD_QUEUE_EXCHANGE, EVENT));
    return device->finish(device, EVENT);
}

static void place(const cd_message *messages, int count, char **next, cd_message *staged) {
    for (int i = 0; i < count; i++) {
        CD_REQUIRE(messages[i].bytes <= CD_PIECE_BYTES(false));
        staged[i] = (cd_message){messages[i].peer, *next, messages[i].bytes};
        *next += cd_round_up(messages[i].bytes, 256);
    }
}

static cd_status exchange(cd_transport *transport, const cd_message *sends, int send_count,
                          const cd_message *receives, int receive_count) {
    mpi_transport *mpi = (mpi_transport *)transport;
    cd_device *device = mpi->device;
    CD_REQUIRE(send_count <= CD_MESSAGES && receive_count <= CD_MESSAGES);
    CD_TRY(cd_vigil_status());
    if (send_count + receive_count == 0)
        return CD_OK;
    CD_REQUIRE(!mpi->alone);
    if (!mpi->stage)
        return exchange_on_host(sends, send_count, receives, receive_count);
    cd_message out[CD_MESSAGES], in[CD_MESSAGES];
    char *next = mpi->stage;
    place(sends, send_count, &next, out);
    place(receives, receive_count, &next, in);
    for (int i = 0; i < send_count; i++)
        CD_TRY(
            device->download(device, CD_QUEUE_EXCHANGE, out[i].data, sends[i].data, out[i].bytes));
    CD_TRY(drain(device));
    CD_TRY(exchange_on_host(out, send_count, in, receive_count));
    for (int i = 0; i < receive_count; i++)
        CD_TRY(
            device->upload(device, CD_QUEUE_EXCHANGE, receives[i].data, in[i].data, in[i].bytes));
    return CD_OK;
}

static cd_status all_reduce(cd_transport *transport, void *data, int64_t count, cd_type type,
                            cd_combine combine) {
    mpi_transport *mpi = (mpi_transport *)transport;
    cd_device *device = mpi->device;
    int64_t bytes = count * cd_type_bytes(type);
    CD_REQUIRE(type != CD_BF16 && combine != CD_COMBINE_REPLACE && bytes <= STAGE_BYTES);
    if (mpi->alone || count == 0)
        return CD_OK;
    if (mpi->stage) {
        CD_TRY(device->download(device, CD_QUEUE_EXCHANGE, mpi->stage, data, bytes));
        CD_TRY(drain(device));
    }
    CD_TRY(cd_vigil_all_reduce(
        mpi->stage ? mpi->stage : data, (int)count, type == CD_F64 ? MPI_DOUBLE : MPI_FLOAT,
        combine == CD_COMBINE_MAX ? mpi->maximum : MPI_SUM, "a sum over all ranks"));
    return mpi->stage ? device->upload(device, CD_QUEUE_EXCHANGE, data, mpi->stage, bytes) : CD_OK;
}

static void close_transport(cd_transport *transport) {
    mpi_transport *mpi = (mpi_transport *)transport;
    if (mpi->stage)
        mpi->device->release(mpi->device, CD_MEMORY_HOST, mpi->stage, STAGE_BYTES);
    if (!mpi->alone)
        MPI_Op_free(&mpi->maximum);
    free(mpi);
}

cd_status cd_mpi_transport_open(const cd_world *world, cd_device *device,
                                cd_transport **transport) {
    bool alone = world->ranks == 1, staged = !alone && !device->host_memory;
    mpi_transport *mpi = malloc(sizeof *mpi);
    if (!mpi)
        return CD_FAIL(CD_FAILED, "out of memory while opening the transport");
    *mpi = (mpi_transport){
        .table = {.name = staged ? "MPI through host memory" : "MPI",
                  .recordable = alone,
                  .exchange = exchange,
                  .all_reduce = all_reduce,
                  .close = close_transport},
        .device = device,
        .alone = alone,
    };
    void *stage = NULL;
    cd_status status = alone ? CD_OK : cd_vigil_mpi(MPI_Op_create(take_maximum, 1, &mpi->maximum));
    if (status == CD_OK && staged)
        status = device->allocate(device, CD_MEMORY_HOST, STAGE_BYTES, &stage);
    if (status != CD_OK) {
        free(mpi);
        return status;
    }
    mpi->stage = stage;
    *transport = &mpi->table;
    return CD_OK;
}
