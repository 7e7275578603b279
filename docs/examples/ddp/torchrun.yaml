# The same training under torchrun, which needs no flags: ctl tells it the nodes, ranks and address.
apiVersion: ctl/v1
kind: Job
metadata:
  name: ddp-torchrun
spec:
  command: [python, train.py, --out, "${{ run.dir }}"]
  workingDir: docs/examples/ddp
  launcher: torchrun
  resources: {nodes: 2, tasksPerNode: 1, time: 30m}
  checkpoint:
    path: checkpoint-*.pt
    resumeArgs: [--resume, "${{ checkpoint }}"]
