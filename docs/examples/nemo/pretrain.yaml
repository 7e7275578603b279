# Stands in for NeMo's performance launcher. Set profile to h100, b200 or gb200.
kind: Job
metadata: {name: pretrain}
spec:
  profile: gb200
  command: [python, pretrain.py]
  code: {git: ., ref: HEAD}   # also subPath, and include for extra files
  resources: {nodes: 32}
  slurm: {account: research, partition: batch, network: sharp}
  taskSetup: ulimit -c 0      # if it fails, nothing trains
  secrets:
    HF_TOKEN: {file: ~/.hf/token}
    WANDB_API_KEY: {file: ~/.wandb/key}
  env:
    TRANSFORMERS_OFFLINE: 0   # since there is a token
    NEMO_HOME: /scratch/nemo
  container: {mounts: [/scratch/nemo]}
