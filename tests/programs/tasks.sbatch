#!/bin/bash
#SBATCH --job-name="my tasks" --nodes=2 -n 4
#SBATCH -p main -C volta32gb
#SBATCH --time=0-00:05
#SBATCH --output=%x-%j.out
#SBATCH --mail-type=BEGIN,END

module load gcc
conda deactivate 2>/dev/null   # fails, and the script goes on
echo "$(srun hostname | wc -l) tasks on $SLURM_JOB_NUM_NODES nodes"
