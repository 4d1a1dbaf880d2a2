#!/usr/bin/env bash
# Trains on several GPU nodes, and goes back in the queue until the run is complete.
#
#   sbatch --nodes=4 launch/slurm.sh --config=rccnn:imagenet --config.data.source=DIR
#
# Submit it from a shared disk, with rcjax's environment active. JAX needs a task for each GPU, and
# every task must see all of its node's GPUs, which rules out --gpus-per-task.
#
#SBATCH --job-name=rcjax
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@180
#SBATCH --requeue
#SBATCH --open-mode=append

srun --label --cpus-per-task="$SLURM_CPUS_PER_TASK" rcjax train --detect-cluster "$@"
status=$?

# Before the time limit, only the tasks get SIGTERM. scancel ends this script too.
if ((status == 128 + 15)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
