"""Giving a task some of a node's GPUs, where that is up to us and not to Slurm: in a pool, and on the local
back end.
"""

import os
from collections.abc import Mapping

VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
)
_AFTER_ROCR = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")


def select(slots: str, node: Mapping[str, str], *, is_amd: bool) -> dict[str, str]:
    """Return each vendor's variable for some slots, such as "0,2", of the GPUs that the node's own variables list."""
    indexes, chosen = [int(slot) for slot in slots.split(",") if slot], {"CUDA_VISIBLE_DEVICES": slots}
    for name in (name for name in VARIABLES if name in node):
        devices = [device for device in node[name].split(",") if device]
        chosen[name] = ",".join(devices[at] if at < len(devices) else str(at) for at in indexes)
    if is_amd and "ROCR_VISIBLE_DEVICES" in chosen:  # AMD's other variables count among the devices that it leaves
        chosen.update({name: ",".join(map(str, range(len(indexes)))) for name in _AFTER_ROCR if name in chosen})
    return chosen


def has_amd_driver() -> bool:
    return os.path.exists("/dev/kfd")
