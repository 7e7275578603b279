# This file marks ctl's state folder. Every setting is optional.
#
# localCpus: 8          # slots of the local back end; default: this machine's CPUs
# localGpus: 2          # default: $CUDA_VISIBLE_DEVICES, or else the NVIDIA devices
# slurmTimeout: 60s     # how long a call to Slurm may take
