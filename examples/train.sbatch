#!/bin/bash
# One run on two nodes of four GPUs, which outlasts time limits and pre-emption. With the environment active:
#
#   sbatch examples/train.sbatch experiment=paper/mini_imagenet
#
#SBATCH --job-name=dkt
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=01:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append

# A requeued job keeps its number, so it finds its checkpoint. Once a rank has ended, the rest have 100 seconds.
srun --wait=100 dkt train device=ddp "hydra.run.dir=outputs/slurm/$SLURM_JOB_ID" "$@"
status=$?

# Two minutes before the time limit, the ranks get SIGTERM, write a checkpoint and exit with status 130.
if [ "$status" -eq 130 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
