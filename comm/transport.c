// Chooses the transport.
#include "comm/transport.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/module.h"
#include "base/pool.h"
#include "comm/mpi_transport.h"
#include "comm/nccl/module.h"
#include "comm/vigil.h"

typedef enum { CHOICE_AUTO, CHOICE_MPI, CHOICE_NCCL } choice;

static cd_status read_choice(const cd_device *device, int64_t *chosen) {
    const char *text = getenv("CONVDIST_TRANSPORT");
    if (!text || !*text || strcmp(text, "auto") == 0)
        *chosen = CHOICE_AUTO;
    else if (strcmp(text, "mpi") == 0)
        *chosen = CHOICE_MPI;
    else if (strcmp(text, "nccl") != 0)
        return CD_FAIL(CD_BAD_INPUT, "CONVDIST_TRANSPORT is '%s', but must be auto, mpi or nccl",
                       text);
    else
        *chosen = device->measure ? CHOICE_NCCL : CHOICE_MPI;
    return CD_OK;
}

// Cards are told apart by UUID, because under Slurm every rank may see its own as GPU 0. Gives 0
// for a device that is no card.
static cd_status count_card_ranks(const cd_world *world, const cd_device *device, int *count) {
    enum { WORDS = sizeof device->card / sizeof(uint64_t) };
    static const uint8_t none[sizeof device->card];
    cd_pool pool = {0};
    uint64_t *cards = CD_NEW(&pool, uint64_t, world->ranks * WORDS);
    memcpy(&cards[(size_t)world->rank * WORDS], device->card, sizeof device->card);
    cd_status status =
        cd_vigil_all_reduce(cards, world->ranks * WORDS, MPI_UINT64_T, MPI_BOR, "the start");
    *count = 0;
    for (size_t rank = 0; rank < (size_t)world->ranks; rank++)
        *count += memcmp(&cards[rank * WORDS], device->card, sizeof device->card) == 0;
    if (memcmp(none, device->card, sizeof none) == 0)
        *count = 0;
    cd_pool_free(&pool);
    return status;
}

// NCCL refuses two ranks on one card unless it takes them for different hosts. That is slow, and
// good only for checking the transport where there is a single card.
static void pose_as_own_host(int rank) {
    char host[32];
    snprintf(host, sizeof host, "convdist-%d", rank);
    setenv("NCCL_HOSTID", host, 1);
    setenv("NCCL_NET", "Socket", 0);
    setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    setenv("NCCL_P2P_DISABLE", "1", 0);
    setenv("NCCL_SHM_DISABLE", "1", 0);
}

static cd_status open_nccl(const cd_world *world, cd_device *device, const cd_nccl_entries *nccl,
                           cd_transport **transport) {
    cd_nccl_options options = {.world = world, .device = device, .check = cd_vigil_check};
    CD_TRY(cd_world_agree(world, world->rank == 0 ? nccl->identify(options.id) : CD_OK));
    CD_TRY(cd_world_broadcast(world, options.id, sizeof options.id));
    // A rank that fails here leaves the others inside NCCL, where they cannot agree.
    return cd_world_abandon(nccl->open(&options, transport));
}

static cd_status open_chosen(const cd_world *world, cd_device *device, choice chosen,
                             int card_ranks, cd_transport **transport) {
    int64_t unsuited = card_ranks != 1;
    CD_TRY(cd_world_max(world, &unsuited, 1));
    if (chosen == CHOICE_MPI || (chosen == CHOICE_AUTO && (unsuited || world->ranks == 1)))
        return cd_mpi_transport_open(world, device, transport);
    if (unsuited)
        pose_as_own_host(world->rank);
    const void *nccl = NULL;
    cd_status loaded = cd_world_agree(world, cd_module_find("nccl", "cd_nccl_module", &nccl));
    if (loaded == CD_OK)
        return open_nccl(world, device, nccl, transport);
    if (chosen == CHOICE_NCCL || loaded != CD_BAD_INPUT)
        return loaded;
    CD_TRY(cd_mpi_transport_open(world, device, transport));
    (*transport)->name = "MPI through host memory, as NCCL is not installed";
    return CD_OK;
}

cd_status cd_transport_open(const cd_world *world, cd_device *device, cd_transport **transport) {
    int64_t chosen = CHOICE_AUTO;
    int card_ranks = 0;
    CD_TRY(cd_world_agree(world, read_choice(device, &chosen)));
    CD_TRY(cd_world_broadcast(world, &chosen, sizeof chosen));
    CD_TRY(count_card_ranks(world, device, &card_ranks));
    cd_transport *opened = NULL;
    cd_status status =
        cd_world_agree(world, open_chosen(world, device, (choice)chosen, card_ranks, &opened));
    if (opened)
        opened->card_ranks = (int)cd_max(card_ranks, 1);
    if (status == CD_OK)
        *transport = opened;
    else if (opened)
        opened->close(opened);
    return status;
}
