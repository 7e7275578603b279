# Two nodes that meet through a file. Apply it from this repository, with PyTorch installed.
apiVersion: ctl/v1
kind: Job
metadata:
  name: ddp
spec:
  command: [python, train.py, --init, "${{ initUrl }}", --out, "${{ run.dir }}"]
  workingDir: docs/examples/ddp
  launcher: srun
  resources: {nodes: 2, tasksPerNode: 1, time: 30m}
  checkpoint:
    path: checkpoint-*.pt
    resumeArgs: [--resume, "${{ checkpoint }}"]
  doneWhen: final.pt
  retain: {checkpoints: 2}
