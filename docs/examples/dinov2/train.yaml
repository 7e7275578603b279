# The same Job on all three clusters. Apply it from DINOv2's tree.
kind: Job
metadata: {name: dinov2}
spec:
  python:
    callable: dinov2.run.train.train:Trainer
    namespace: true
    args: {output_dir: "${{ run.dir }}"}   # and the training's own
  resources: {nodes: 4, gpusPerNode: 8, time: 2d}
  checkpoint: {}
