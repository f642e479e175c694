#!/bin/bash
# Trains a job under Slurm until it is done, however many allocations that takes:
#
#     sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 train.sbatch job.yaml [key=value...]
#
# Each task is a rank. Memory, threads and GPUs are taken from the allocation.
#
#SBATCH --job-name=convdist
#SBATCH --time=04:00:00
# Long enough before the time limit to finish a step and save.
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# A requeued job has the same arguments, and must go on with the run that it restarted.
arguments=()
for argument; do
    if [[ $argument != --restart || ${SLURM_RESTART_COUNT:-0} == 0 ]]; then
        arguments+=("$argument")
    fi
done

# --wait ends the other ranks if one is killed. --kill-on-bad-exit would too, but it takes a rank
# that stops with 75 for a failure, and hides that status.
srun --mpi=pmix --wait=30 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" convdist "${arguments[@]}"
status=$?

if ((status == 75)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
