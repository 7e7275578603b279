apiVersion: ctl/v1
kind: Job
metadata:
  name: trainer
spec:
  python:
    callable: trainer:Trainer
    namespace: true
    args:
      output_dir: ${{ run.dir }}/%j
      dist_url: ${{ initUrl }}
      resume: ${{ checkpoint }}   # null at first; after a death with no warning, the newest one
      steps: 150
  workingDir: docs/examples/submitit
  resources: {nodes: 2, tasksPerNode: 1, time: 30m}
  checkpoint: {path: "*/checkpoint.json"}
