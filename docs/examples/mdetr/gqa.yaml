# Stands in for the launcher of MDETR's GQA evaluation. Apply it from that project's tree.
kind: Profile
metadata: {name: mdetr}
spec:
  defaults:
    env: {CUBLAS_WORKSPACE_CONFIG: ":4096:8", MDETR_CPU_REDUCE: 1}
    interface: default-route
    resources: {nodes: 4, gpusPerNode: 8, cpusPerTask: 10, memoryPerGpu: 45G, time: 4300}
    slurm: {mail: {on: END}}
    checkpoint: {path: checkpoint.pth}
---
kind: Job
metadata: {name: gqa}
spec:
  profile: mdetr
  python:
    callable: run_with_submitit_gqa_eval:Trainer
    namespace: true
    args:   # and the model's own
      output_dir: ${{ run.dir }}
      dist_url: ${{ initUrl }}
      resume: ${{ checkpoint }}
