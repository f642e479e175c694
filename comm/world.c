#include "comm/world.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/number.h"
#include "comm/launcher.h"
#include "comm/vigil.h"

// The first rank to leave a broken world makes the launcher end the rest, so the others give the
// one that speaks time to do so.
enum { SPEAKING_SECONDS = 5 };

static bool mpi_started;

// On one node, looking for network hardware only costs time.
static void prefer_shared_memory(void) {
    if (getenv("OMPI_MCA_pml") || getenv("OMPI_MCA_btl") || getenv("OMPI_MCA_mtl"))
        return;
    setenv("OMPI_MCA_pml", "ob1", 0);
    setenv("OMPI_MCA_btl", "self,vader", 0);
}

// Each task is on its own. It keeps the launcher's number, so that only one of them speaks.
static cd_status refuse(cd_world *world, const cd_launcher *launcher, int ranks) {
    *world = (cd_world){.rank = launcher->task, .ranks = 1, .node_ranks = 1};
    CD_TRY(cd_vigil_start(world));
    return CD_FAIL(CD_BAD_INPUT,
                   "the launcher started %d tasks (%s), but MPI sees %d: start convdist with the "
                   "mpirun of the MPI that it was built with, or with srun --mpi=pmix",
                   launcher->tasks, launcher->variable, ranks);
}

static void join(cd_world *world) {
    MPI_Comm node;
    MPI_Comm_rank(MPI_COMM_WORLD, &world->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world->ranks);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, world->rank, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &world->node_rank);
    MPI_Comm_size(node, &world->node_ranks);
    MPI_Comm_free(&node);
    // Until here an error ends the job by itself; from here on we word it.
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
}

cd_status cd_world_start(cd_world *world) {
    *world = (cd_world){.ranks = 1, .node_ranks = 1};
    cd_launcher launcher = cd_launcher_read();
    if (launcher.tasks == 1)
        return cd_vigil_start(world);
    if (!launcher.wired)
        return refuse(world, &launcher, 1);
    if (launcher.one_node)
        prefer_shared_memory();
    setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
    int provided = 0;
    if (MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided) != MPI_SUCCESS)
        return CD_FAIL(CD_FAILED, "MPI does not start");
    mpi_started = true;
    join(world);
    if (launcher.tasks != 0 && launcher.tasks != world->ranks)
        return refuse(world, &launcher, world->ranks);
    return cd_world_agree(world, cd_vigil_start(world));
}

void cd_world_finish(const cd_world *world) {
    if (!mpi_started)
        return;
    mpi_started = false;
    // MPI_Finalize would wait for a lost rank for ever.
    bool was_whole = cd_vigil_status() == CD_OK;
    int nothing = 0;
    if (cd_vigil_all_reduce(&nothing, 1, MPI_INT, MPI_MAX, "the end of the run") == CD_OK)
        MPI_Finalize();
    else if (!cd_world_speaks(world))
        sleep(SPEAKING_SECONDS);
    else if (was_whole)
        fprintf(stderr, "convdist: %s\n", cd_error_message());
}

static cd_status broadcast_from(const cd_world *world, int root, void *data, int64_t bytes) {
    CD_TRY(cd_vigil_status());
    for (int64_t done = 0; world->ranks > 1 && done < bytes; done += CD_MIB) {
        MPI_Request request;
        CD_TRY(cd_vigil_mpi(MPI_Ibcast((char *)data + done, (int)cd_min(bytes - done, CD_MIB),
                                       MPI_BYTE, root, MPI_COMM_WORLD, &request)));
        CD_TRY(cd_vigil_wait(&request, root == world->rank ? NULL : &root, 1, "a broadcast"));
    }
    return CD_OK;
}

cd_status cd_world_agree(const cd_world *world, cd_status status) {
    if (world->ranks == 1)
        return status;
    int lowest = status == CD_OK ? world->ranks : world->rank;
    CD_TRY(cd_vigil_all_reduce(&lowest, 1, MPI_INT, MPI_MIN, "an agreement"));
    if (lowest == world->ranks)
        return CD_OK;
    struct {
        cd_status status;
        char message[CD_MESSAGE_BYTES];
    } failure = {.status = status};
    snprintf(failure.message, sizeof failure.message, "%s", cd_error_message());
    CD_TRY(broadcast_from(world, lowest, &failure, sizeof failure));
    return CD_FAIL(failure.status, "%s", failure.message);
}

cd_status cd_world_broadcast(const cd_world *world, void *data, int64_t bytes) {
    return broadcast_from(world, 0, data, bytes);
}

static cd_status reduce(const cd_world *world, void *values, int count, MPI_Datatype type,
                        MPI_Op op) {
    return world->ranks == 1 ? CD_OK : cd_vigil_all_reduce(values, count, type, op, "a reduction");
}

cd_status cd_world_min(const cd_world *world, int64_t *values, int count) {
    return reduce(world, values, count, MPI_INT64_T, MPI_MIN);
}

cd_status cd_world_max(const cd_world *world, int64_t *values, int count) {
    return reduce(world, values, count, MPI_INT64_T, MPI_MAX);
}

cd_status cd_world_sum(const cd_world *world, double *values, int count) {
    return reduce(world, values, count, MPI_DOUBLE, MPI_SUM);
}
