"""The settings in `config.yaml`, which belong to a machine and not to a spec."""

from controller.model.spec import kinds as k
from controller.model.spec.fields import Block, Field

TEMPLATE = """\
# This file marks ctl's state folder. Every setting is optional.
#
# localCpus: 8          # slots of the local back end; default: this machine's CPUs
# localGpus: 2          # default: $CUDA_VISIBLE_DEVICES, or else the NVIDIA devices
# slurmTimeout: 60s     # how long a call to Slurm may take
"""


class Config(Block):
    local_cpus = Field(k.POSITIVE, "CPU slots of the local back end.")
    local_gpus = Field(k.optional(k.WHOLE), "GPU slots of the local back end.")
    slurm_timeout = Field(k.DURATION, "How long a call to Slurm may take.", default="60s")
