"""Measuring what a task uses."""

import re
import resource
import subprocess
import time
from collections.abc import Iterable
from typing import NamedTuple, Optional

from ...protocol import procfs
from ...protocol.records import Usage
from .process_tree import ProcessTree

_JOB_CGROUP = re.compile(r"^\d+:([^:]*):(.*/job_\d+.*)$", re.MULTILINE)


class Gpu(NamedTuple):
    number: str
    uuid: str
    load: float  # from 0 to 1
    memory: int  # in bytes, as is the capacity
    capacity: int


class Meter:
    """Follows the descendants of this process, from when it is made."""

    def __init__(self, visible_gpus: Optional[str]) -> None:
        self._start = time.monotonic()
        self._before = resource.getrusage(resource.RUSAGE_CHILDREN)
        self._visible_gpus = visible_gpus
        self._peak = 0
        self._loads: list[float] = []

    def sample(self) -> Usage:
        live = list(filter(None, map(procfs.inspect, ProcessTree().everyone())))
        self._peak = max(self._peak, memory_of(each.pid for each in live))
        if self._visible_gpus and (found := gpus(self._visible_gpus)):
            self._loads.append(sum(each.load for each in found) / len(found))
        return self.total(sum(each.cpu_seconds for each in live))

    def total(self, live_cpu_seconds: float = 0) -> Usage:
        ended, before = resource.getrusage(resource.RUSAGE_CHILDREN), self._before
        seconds = live_cpu_seconds + ended.ru_utime + ended.ru_stime - before.ru_utime - before.ru_stime
        # The kernel keeps the largest child's peak, which a sample may miss. It may be an earlier task's, though.
        largest = ended.ru_maxrss * 1024 if ended.ru_maxrss > before.ru_maxrss else 0
        load = round(sum(self._loads) / len(self._loads), 2) if self._loads else None
        return Usage(max(self._peak, largest), round(seconds / (time.monotonic() - self._start), 2), load)


def memory_of(pids: Iterable[int]) -> int:
    """Return the bytes that these processes hold, counting once the pages that forked workers share."""
    sizes = (re.search(r"^Pss:\s*(\d+)", procfs.read(f"/proc/{pid}/smaps_rollup"), re.MULTILINE) for pid in pids)
    return sum(int(size[1]) * 1024 for size in sizes if size)


def gpus(visible: str) -> Optional[list[Gpu]]:
    """Return those of the GPUs that nvidia-smi lists which the task sees, or None if it does not answer."""
    columns = "--query-gpu=index,uuid,utilization.gpu,memory.used,memory.total"
    try:
        argv = ["nvidia-smi", columns, "--format=csv,noheader,nounits"]
        listing = subprocess.run(argv, capture_output=True, text=True, timeout=10, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    rows = re.findall(r"^(\d+), (\S+), (\d+), (\d+), (\d+)$", listing, re.MULTILINE)
    found = [
        Gpu(index, uuid, int(load) / 100, int(used) << 20, int(total) << 20) for index, uuid, load, used, total in rows
    ]
    return [each for each in found if {each.number, each.uuid} & {*visible.split(",")}]


def oom_kills() -> int:
    """Return how many processes the kernel has killed for want of memory in the cgroup that Slurm made for us."""
    for controllers, path in _JOB_CGROUP.findall(procfs.read("/proc/self/cgroup")):
        file = f"memory{path}/memory.oom_control" if controllers == "memory" else f"{path}/memory.events"
        if count := re.search(r"^oom_kill (\d+)", procfs.read(f"/sys/fs/cgroup/{file}"), re.MULTILINE):
            return int(count[1])
    return 0
