# Prepare, tune, train the winner, evaluate every checkpoint, report.
# Edit `prepare` and push again: all that depends on it is rerun, and `baseline` is not.
kind: Template
metadata: {name: fitting}
spec:
  command: [python, steps.py, fit, "${{ after.prepare.dir }}/data.json", "${{ params.lr }}", "${{ params.steps }}"]
  metrics: {total: "${{ params.steps }}"}
  onStale: Rerun
---
kind: Job
metadata: {name: prepare}
spec:
  command: [python, steps.py, prepare, "${{ params.slope }}"]
  params: {slope: 3}
---
kind: Job
metadata: {name: baseline}
spec:
  command: [echo, guessing zero]
---
kind: Sweep
metadata: {name: tune}
spec:
  template: {extends: fitting, after: prepare, params: {steps: 5}}
  grid: {lr: [0.01, 0.1]}
  objective: {metric: loss}
---
kind: Job
metadata: {name: train}
spec:
  extends: fitting
  after: [prepare, tune]
  command: [python, steps.py, fit, "${{ after.prepare.dir }}/data.json", "${{ after.tune.best.params.lr }}", "${{ params.steps }}"]
  params: {steps: 60}
  checkpoint: {path: "step-*.json", completeWhen: .done, resumeArgs: ["${{ checkpoint }}"]}
  retain: {checkpoints: 2}
---
kind: Sweep
metadata: {name: evaluate}
spec:
  checkpointsOf: {job: train}
  template:
    command: [python, steps.py, evaluate, "${{ params.checkpoint }}"]
  objective: {metric: error}
---
kind: Job
metadata: {name: report}
spec:
  after: [evaluate, {name: baseline, on: Finished}]
  command: [python, steps.py, report, "${{ after.evaluate.results }}"]
  onStale: Rerun
