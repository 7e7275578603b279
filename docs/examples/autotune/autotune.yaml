# Stands in for DeepSpeed's autotuning scheduler: trials of one GPU and of two nodes share one allocation,
# the search stops after five trials without gain, and the winner runs in full.
kind: Sweep
metadata: {name: autotune}
spec:
  template:
    command:
      - python3
      - bench.py
      - --deepspeed_config=${{ run.dir }}/ds_config.json
      - --per_device_train_batch_size=${{ params.batch }}
      - --steps=${{ params.steps }}
    params: {steps: 20}
    files:
      ds_config.json:
        train_micro_batch_size_per_gpu: ${{ params.batch }}
        zero_optimization: {stage: "${{ params.stage }}", overlap_comm: false}
    workingDir: docs/examples/autotune
    launcher: srun
    resources: {nodes: "${{ params.nodes }}", gpusPerNode: "${{ params.gpus }}"}
  points: [{nodes: 1, gpus: 1}, {nodes: 2, gpus: 2}]
  grid: {stage: [0, 1, 2, 3], batch: [1, 2, 4, 8, 16, 32, 64]}
  search: {method: random, maxTrials: 50, patience: 5}   # or tpe, or grid
  objective: {metric: throughput, goal: maximize}
  pool: {nodes: 2, gpusPerNode: 4, time: 1h}
  promote: {params: {steps: 100}}
  retain: {best: 3}
