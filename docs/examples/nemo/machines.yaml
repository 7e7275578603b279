# What NeMo's performance runs share, and what differs by GPU.
kind: Profile
metadata: {name: b200}
spec:
  defaults:
    launcher: srun
    resources: {tasksPerNode: 8, memory: all, time: 30m}   # a task for each GPU, but no GPU request
    slurm: {exclusive: true, mpi: pmix, segment: auto}
    container: {image: "nvcr.io/nvidia/nemo:dev"}
    numa: {tasksPerDomain: 4}
    env:
      TORCH_NCCL_AVOID_RECORD_STREAMS: 1
      TRANSFORMERS_OFFLINE: 1
      TOKENIZERS_PARALLELISM: False
      NCCL_NVLS_ENABLE: 0
      NVTE_FLASH_ATTN: 1
      NVTE_FUSED_ATTN: 1
      NEMO_LOG_MEMORY_USAGE: 1
      NEMORUN_HOME: ${{ run.dir }}
---
kind: Profile
metadata: {name: h100}
spec:
  extends: b200
  defaults:
    env: {PYTORCH_CUDA_ALLOC_CONF: "expandable_segments:True"}
---
kind: Profile
metadata: {name: gb200}
spec:
  extends: h100
  defaults:
    resources: {tasksPerNode: 4}
    numa: {tasksPerDomain: 2}
    env: {NCCL_NET_GDR_LEVEL: PHB, NCCL_NET_GDR_C2C: 1}
