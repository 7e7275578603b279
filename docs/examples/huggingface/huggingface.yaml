apiVersion: ctl/v1
kind: Job
metadata:
  name: huggingface
spec:
  command: [python, train.py, "${{ run.dir }}"]
  workingDir: docs/examples/huggingface
  launcher: torchrun
  resources: {nodes: 1, tasksPerNode: 2, time: 30m}
  checkpoint: {path: checkpoint-*, completeWhen: trainer_state.json}
  metrics: {logMatches: "\\{'loss'.*\\}", step: epoch}
