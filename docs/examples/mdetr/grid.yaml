# Its grid sweep: one array, with an init file for each point. A scalar counts as one value.
kind: Sweep
metadata: {name: gqa-grid}
spec:
  template:
    profile: mdetr
    python:
      callable: run_with_submitit_gqa_eval:Trainer
      namespace: true
      args:
        output_dir: ${{ run.dir }}
        dist_url: ${{ initUrl }}
        resume: ${{ checkpoint }}
        lr: ${{ params.lr }}
        batch_size: ${{ params.batch_size }}
  grid: {lr: [1e-4, 5e-5], batch_size: 4}
