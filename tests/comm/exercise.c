// exercise cpu|strict|cuda [counts|order|abandon]: the world and the transport, on the ranks of
// this launch. The second word makes rank 1 break a rule. Prints the transport's name.
#include <math.h>
#include <stdio.h>

#include "engine/execute/issue.h"
#include "tests/support/devices.h"

// Every message is far longer than MPI would send without waiting for its receiver.
enum { LENGTH = 30000, BUFFERS = 4, BUFFER_BYTES = LENGTH * sizeof(double) };

typedef struct {
    cd_world world;
    bool counts, order, abandons;
    cd_device *device;
    cd_transport *transport;
    cd_issuer *issuer;
    double (*host)[LENGTH], (*card)[LENGTH];
} bench;

#define EXPECT(condition) CD_TRY((condition) ? CD_OK : CD_FAIL(CD_FAILED, "not %s", #condition))

static cd_status check_agreements(const cd_world *world) {
    static char text[3 * CD_MIB / 2];
    text[sizeof text - 1] = world->rank == 0 ? 'x' : 'y';
    CD_TRY(cd_world_broadcast(world, text, sizeof text));
    int64_t least = world->rank + 1, most = world->rank;
    double sum = 0.5;
    CD_TRY(cd_world_min(world, &least, 1));
    CD_TRY(cd_world_max(world, &most, 1));
    CD_TRY(cd_world_sum(world, &sum, 1));
    EXPECT(text[sizeof text - 1] == 'x' && least == 1 && most == world->ranks - 1);
    EXPECT(sum == 0.5 * world->ranks && world->node_rank == world->rank);
    cd_status own = world->rank == 0 ? CD_OK : CD_FAIL(CD_NO_FIT, "from %d", world->rank);
    EXPECT(cd_world_agree(world, own) == CD_NO_FIT && strcmp(cd_error_message(), "from 1") == 0);
    return CD_OK;
}

static double value_of(int rank, int buffer, int i, int round) {
    return (rank + 1) * (buffer + 1) + (i % 2 ? i : -i) * rank + round;
}

// Buffers 0 and 1 go to the next rank, in that order, and arrive there as 2 and 3. Then 0 is summed
// and 1 becomes the maximum.
static cd_status issue_round(const bench *on) {
    int rank = on->world.rank, ranks = on->world.ranks;
    int next = (rank + 1) % ranks, last = (rank + ranks - 1) % ranks;
    cd_message sends[] = {{next, on->card[0], BUFFER_BYTES}, {next, on->card[1], BUFFER_BYTES}};
    cd_message receives[] = {{last, on->card[2], BUFFER_BYTES}, {last, on->card[3], BUFFER_BYTES}};
    sends[0].bytes -= on->counts ? 8 : 0;
    CD_TRY(cd_issue_upload(on->issuer, on->card, on->host, 2 * sizeof *on->host));
    if (on->order)
        CD_TRY(cd_issue_all_reduce(on->issuer, on->card[0], LENGTH, CD_F64, CD_COMBINE_ADD));
    CD_TRY(cd_issue_exchange(on->issuer, sends, 2, receives, 2));
    CD_TRY(cd_issue_all_reduce(on->issuer, on->card[0], LENGTH, CD_F64, CD_COMBINE_ADD));
    CD_TRY(cd_issue_all_reduce(on->issuer, on->card[1], LENGTH, CD_F64, CD_COMBINE_MAX));
    return cd_issue_download(on->issuer, on->host, on->card, BUFFERS * sizeof *on->host);
}

static cd_status check_round(const bench *on, int round, const cd_recording *recording) {
    int rank = on->world.rank, ranks = on->world.ranks, last = (rank + ranks - 1) % ranks;
    for (int buffer = 0; buffer < 2; buffer++)
        for (int i = 0; i < LENGTH; i++)
            on->host[buffer][i] = value_of(rank, buffer, i, round);
    CD_TRY(recording ? cd_issue_replay(on->issuer, recording) : issue_round(on));
    CD_TRY(cd_issue_finish(on->issuer));
    for (int i = 0; i < LENGTH; i++) {
        double sum = 0, most = -INFINITY;
        for (int other = 0; other < ranks; other++) {
            sum += value_of(other, 0, i, round);
            most = fmax(most, value_of(other, 1, i, round));
        }
        EXPECT(on->host[0][i] == sum && on->host[1][i] == most);
        EXPECT(on->host[2][i] == value_of(last, 0, i, round));
        EXPECT(on->host[3][i] == value_of(last, 1, i, round));
    }
    return CD_OK;
}

static cd_status check_rounds(const bench *on) {
    if (on->abandons)
        return cd_world_abandon(CD_FAIL(CD_FAILED, "the disk is on fire"));
    CD_TRY(check_round(on, 0, NULL));
    const cd_recording *recording = NULL;
    if (cd_issue_can_record(on->issuer)) {
        CD_TRY(cd_issue_record_begin(on->issuer));
        CD_TRY(issue_round(on));
        CD_TRY(cd_issue_record_end(on->issuer, &recording));
    }
    CD_TRY(check_round(on, 1, recording));
    CD_TRY(check_round(on, 2, NULL));
    return check_round(on, 3, recording);
}

static cd_status run(bench *on, const char *name) {
    const test_device_kind *kind = test_device_kind_named(name);
    if (!kind)
        return CD_FAIL(CD_BAD_INPUT, "there is no back end named %s", name);
    CD_TRY(check_agreements(&on->world));
    cd_device_options options = {.threads = 1, .node_rank = on->world.node_rank};
    CD_TRY(kind->open(&options, &on->device));
    CD_TRY(cd_transport_open(&on->world, on->device, &on->transport));
    CD_TRY(cd_issuer_open(on->device, on->transport, &on->issuer));
    const int64_t bytes = BUFFERS * sizeof *on->host;
    CD_TRY(on->device->allocate(on->device, CD_MEMORY_HOST, bytes, (void **)&on->host));
    CD_TRY(on->device->allocate(on->device, CD_MEMORY_DEVICE, bytes, (void **)&on->card));
    cd_status status = cd_world_agree(&on->world, check_rounds(on));
    if (status == CD_OK && on->world.rank == 0)
        printf("%s\n", on->transport->name);
    on->device->release(on->device, CD_MEMORY_HOST, on->host, bytes);
    on->device->release(on->device, CD_MEMORY_DEVICE, on->card, bytes);
    return status;
}

int main(int count, char **arguments) {
    bench on = {0};
    cd_status status = cd_world_start(&on.world);
    const char *fault = count > 2 && on.world.rank == 1 ? arguments[2] : "";
    on.counts = strcmp(fault, "counts") == 0;
    on.order = strcmp(fault, "order") == 0;
    on.abandons = strcmp(fault, "abandon") == 0;
    if (status == CD_OK)
        status = run(&on, count > 1 ? arguments[1] : "cpu");
    if (status != CD_OK && cd_world_speaks(&on.world))
        fprintf(stderr, "%s\n", cd_error_message());
    cd_issuer_close(on.issuer);
    if (on.transport)
        on.transport->close(on.transport);
    if (on.device)
        on.device->close(on.device);
    cd_world_finish(&on.world);
    return (int)status;
}
