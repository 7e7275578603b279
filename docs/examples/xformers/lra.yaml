# Stands in for the launcher of xformers' Long Range Arena benchmark. Apply it from that project's tree.
kind: Profile
metadata: {name: xformers}
spec:
  storage: ["/checkpoint/${{ user }}/xformers/submitit", "/checkpoints/${{ user }}/xformers/submitit"]
---
kind: Job
metadata: {name: lra}
spec:
  profile: xformers
  python:
    callable: xformers.benchmarks.LRA.run_with_submitit:Trainer
    namespace: true
    args:   # and the benchmark's own: attention, task, config and so on
      checkpoint_dir: ${{ run.dir }}/%j
      dist_url: ${{ initUrl }}
  resources: {nodes: 1, gpusPerNode: 1, cpusPerTask: 10, time: 2800}   # optional: memoryPerGpu: 40G
  slurm: {partition: a100}                                             # optional: constraint: volta32gb, comment
  checkpoint: {}   # USR2 120 s before the limit, 30 timeouts, any number of preemptions
