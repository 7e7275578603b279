# Runs on any machine. On the local back end the time limit is short enough to interrupt it;
# Slurm rounds the limit up to a minute.
apiVersion: ctl/v1
kind: Job
metadata:
  name: train
spec:
  command: [python3, specs/train.py, --lr, "${{ params.lr }}", --out, "${{ run.dir }}"]
  params: {lr: 1e-2}
  resources: {time: 8s}
  checkpoint:
    path: checkpoint-*.json
    resumeArgs: [--resume, "${{ checkpoint }}"]
