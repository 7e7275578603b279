# DINOv2's cluster detection. CTL_PROFILE=rsc names one outright.
kind: Profile
metadata: {name: aws}
spec:
  match: {kernelRelease: "*-aws"}
  priority: 2
  storage: /checkpoints/${{ user }}
  defaults: {slurm: {partition: learnlab}, resources: {cpusPerTask: 12}}
---
kind: Profile
metadata: {name: rsc}
spec:
  match: {hostname: "rsc*"}
  priority: 1
  storage: /checkpoint/dino/${{ user }}
  defaults: {slurm: {partition: learn}, resources: {cpusPerTask: 12, memory: all}}
---
kind: Profile
metadata: {name: fair}
spec:
  match: {hostname: "*"}
  storage: /checkpoint/${{ user }}
  defaults: {slurm: {partition: learnlab}, resources: {cpusPerTask: 10, memory: all}}
