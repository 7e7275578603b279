#!/bin/bash
#SBATCH -J Multi_Node
#SBATCH -N 2
#SBATCH --ntasks-per-node 1   # one torchrun a node
#SBATCH --gres=gpu:4
#SBATCH -c4
#SBATCH -t 10:00
#SBATCH -o logs/%x-%j.out
#SBATCH --mem=2000
##SBATCH --qos=high

module load cuda/12.1
export MASTER_ADDR=$(hostname)
export MASTER_PORT=$((32000 + SLURM_JOB_ID % 700))

cat >sum.py <<'END'
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank())
dist.all_reduce(total)
print("sum of ranks:", int(total))
dist.destroy_process_group()
END

srun bash -c 'torchrun --nnodes $SLURM_NNODES --nproc-per-node 1 --node-rank $SLURM_NODEID \
  --master-addr $MASTER_ADDR --master-port $MASTER_PORT sum.py'
