#include "comm/launcher.h"

#include <limits.h>
#include <stdlib.h>

#include "base/pool.h"

// 0 where the variable is not a count.
static int number_in(const char *variable) {
    const char *text = getenv(variable);
    long number = text ? strtol(text, NULL, 10) : 0;
    return number > 0 && number <= INT_MAX ? (int)number : 0;
}

cd_launcher cd_launcher_read(void) {
    // The innermost launcher comes first: mpirun may itself run inside a Slurm step. A batch script
    // has SLURM_NTASKS too, though it is one process, so that counts only within a step.
    static const struct {
        const char *present, *tasks, *task, *node_tasks, *nodes;
    } launchers[] = {
        {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK",
         "OMPI_COMM_WORLD_LOCAL_SIZE", NULL},
        {"PMI_SIZE", "PMI_SIZE", "PMI_RANK", "MPI_LOCALNRANKS", NULL},
        {"SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", NULL,
         "SLURM_STEP_NUM_NODES"},
        {"SLURM_STEP_ID", "SLURM_NTASKS", "SLURM_PROCID", NULL, "SLURM_NNODES"},
    };
    bool wired = getenv("PMIX_RANK") || getenv("PMI_RANK") || getenv("PMI_FD");
    for (int i = 0; i < CD_COUNT(launchers); i++) {
        int tasks = getenv(launchers[i].present) ? number_in(launchers[i].tasks) : 0;
        if (tasks > 0)
            return (cd_launcher){
                .tasks = tasks,
                .task = number_in(launchers[i].task),
                .variable = launchers[i].tasks,
                .one_node = launchers[i].nodes ? number_in(launchers[i].nodes) == 1
                                               : number_in(launchers[i].node_tasks) == tasks,
                .wired = wired,
            };
    }
    return (cd_launcher){.tasks = wired ? 0 : 1, .wired = wired};
}
