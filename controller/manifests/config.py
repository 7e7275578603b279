"""`config.yaml` in the state folder: the few settings that belong to a machine and not to a spec."""

import os
from typing import Any, NamedTuple

from controller.manifests.problems import suggestion
from controller.model.errors import Refused
from controller.model.units import parse_duration
from controller.protocol.values import text

TEMPLATE = """\
# This file marks ctl's state folder. Every setting is optional.
#
# localCpus: 8          # slots of the local back end; default: this machine's CPUs
# localGpus: 2          # default: $CUDA_VISIBLE_DEVICES, or else the NVIDIA devices
# slurmTimeout: 60s     # how long a call to Slurm may take
"""


class Config(NamedTuple):
    local_cpus: int | None = None
    local_gpus: int | None = None
    slurm_timeout: float = 60


def _whole(least: int) -> Any:
    def parse(given: str) -> int:
        if not given.isdecimal() or int(given) < least:
            raise ValueError(f'"{given}" must be a whole number from {least} up')
        return int(given)

    return parse


_SETTINGS = {
    "localCpus": ("local_cpus", _whole(1)),
    "localGpus": ("local_gpus", _whole(0)),
    "slurmTimeout": ("slurm_timeout", parse_duration),
}


def load_config(path: str) -> Config:
    if not os.path.exists(path):
        return Config()
    with open(path, "rb") as file:
        content = file.read()
    if content == TEMPLATE.encode():
        return Config()
    from controller.manifests.reader import read

    documents, problems = read(path, content)
    found = {}
    for document in documents:
        for key, value in document.data.items() if isinstance(document.data, dict) else [(text(document.data), None)]:
            try:
                if key not in _SETTINGS:
                    raise ValueError(
                        "is not a setting" + suggestion(key, _SETTINGS, otherwise=f"known: {', '.join(_SETTINGS)}")
                    )
                found[_SETTINGS[key][0]] = _SETTINGS[key][1](text(value))
            except ValueError as error:
                problems.append(document.problem((key,), str(error)))
    if problems:
        raise Refused(problems)
    return Config(**found)
