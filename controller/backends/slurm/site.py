"""Which cluster a slurm.conf stands for, and the few of its settings that shape a submission."""

import contextlib
import functools
import os
import re
import subprocess

_USUAL_PLACES = ("/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf")


def cluster_name(conf: str = "") -> str:
    """Return the ClusterName that Slurm's commands reach with this file, or "" if that cannot be learnt."""
    return settings(conf).get("clustername", "").lower()


@functools.cache
def settings(conf: str = "") -> dict[str, str]:
    """Return the settings by their names in lower case. With no such file, they are those of this shell's cluster.

    The file is read if it names the cluster, since that costs slurmctld nothing and works while it is down.
    """
    conf = conf if os.path.exists(conf) else os.environ.get("SLURM_CONF", "")
    for path in filter(os.path.isfile, [conf] if conf else _USUAL_PLACES):
        with open(path, errors="replace") as file:
            content = file.read()
        if "clustername" in (found := _parse(content)) and not re.search(r"(?im)^\s*include\s", content):
            return found
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        env = os.environ | ({"SLURM_CONF": conf} if conf else {})
        shown = subprocess.run(["scontrol", "show", "config"], env=env, capture_output=True, text=True, timeout=20)
        return _parse(shown.stdout)
    return {}


def _parse(content: str) -> dict[str, str]:
    return {name.lower(): value for name, value in re.findall(r"(?m)^\s*(\w+) *= *([^\s#]+)", content)}
