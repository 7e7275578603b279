"""The cluster's slurm.conf, for the few settings that shape what ctl does. The site writes it; both sides read it."""

import contextlib
import functools
import os
import re
import subprocess

from . import files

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


def propagates_limit(name: str) -> bool:
    """Return whether sbatch passes a limit such as NOFILE on to jobs. Where that is unknown, MEMLOCK is not."""
    known = {key: value.upper().split(",") for key, value in settings().items() if key.startswith("propagateresource")}
    wanted = known.get("propagateresourcelimits", ["ALL"])
    excepted = known.get("propagateresourcelimitsexcept", [] if settings() else ["MEMLOCK"])
    return not {name, "ALL"} & {*excepted} and bool({name, "ALL", "(NULL)"} & {*wanted})


def signals_every_descendant() -> bool:
    """Return whether Slurm signals all of a task's descendants, and not only its top process.

    A `/step_` in a process's cgroup does not tell, since task/cgroup makes those too.
    """
    if settings().get("proctracktype", "proctrack/cgroup") != "proctrack/cgroup":
        return True
    folder = os.path.dirname(os.environ.get("SLURM_CONF") or _USUAL_PLACES[0])
    cgroups = _parse(files.tail(f"{folder}/cgroup.conf")) | settings()
    return cgroups.get("signalchildrenprocesses", "no").lower() == "yes"


def _parse(content: str) -> dict[str, str]:
    return {name.lower(): value for name, value in re.findall(r"(?m)^\s*(\w+) *= *([^\s#]+)", content)}
