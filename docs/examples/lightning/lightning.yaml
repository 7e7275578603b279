apiVersion: ctl/v1
kind: Job
metadata:
  name: lightning
spec:
  command: [python, train.py, "${{ run.dir }}"]
  workingDir: docs/examples/lightning
  launcher: srun
  resources: {nodes: 1, tasksPerNode: 1, cpusPerTask: 2, time: 30m}
  checkpoint: {signal: USR1}
  metrics: {file: lightning_logs/version_*/metrics.csv, total: 150}
