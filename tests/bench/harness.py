"""Fresh projects on one cluster, and how commands are timed and compared."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from tests.support import until
from tests.support.project import Project


class Bench:
    def __init__(self, cluster, folder, repeats):
        self.cluster, self.repeats = cluster, repeats
        self.folder, self._projects = folder, []

    def project(self):
        """A workspace that has been used before, on an empty cluster."""
        self.close()
        project = Project(self.folder / str(len(self._projects)), self.cluster.env)
        project.ctl("reconcile")
        os.sync()  # or this turn's fsync would wait for the last turn's files
        self._projects.append(project)
        return project

    def close(self):
        for project in self._projects:
            project.close()
        # scancel would take an array's tasks one at a time.
        if arrays := set(self.cluster.run("squeue", "-ho", "%F").split()):
            self.cluster.run("scancel", *arrays, check=False)
        until(lambda: not self.cluster.run("squeue", "-ht", "all"), 300)

    def compare(self, *measures):
        """Medians, from turns taken alternately."""
        turns = [[measure() for measure in measures] for _ in range(self.repeats)]
        return [statistics.median(column) for column in zip(*turns, strict=True)]

    def rpcs(self, kind=r"REQUEST_\w+"):
        before = self.cluster.calls(kind)
        return lambda: self.cluster.calls(kind) - before


def timed(project, *argv):
    start, nowhere = time.perf_counter(), subprocess.DEVNULL
    subprocess.run(list(map(str, argv)), cwd=project.path, env=project.env, stdout=nowhere, stderr=nowhere, check=True)
    return time.perf_counter() - start


def timed_and_weighed(project, *argv):
    """Seconds, and peak megabytes. A child starts with its parent's peak, so a small process stands in between."""
    weigh = "import os, sys; _, status, used = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)\n"
    weigh += "print(used.ru_maxrss, file=open('peak', 'w')); sys.exit(status != 0)"
    return timed(project, sys.executable, "-S", "-c", weigh, *argv), int((project.path / "peak").read_text()) / 1024


def stolen():
    """Gives the share of CPU time, from now on, that a virtual machine's host has kept from it."""

    def ticks():
        every = list(map(int, Path("/proc/stat").read_text().split()[1:9]))
        return every[-1], sum(every)

    def share():
        lost, total = (now - then for now, then in zip(ticks(), before, strict=True))
        return lost / total

    before = ticks()
    return share


def row(work, ours, beside, theirs, target, also=""):
    verdict = f"{target}x, {'met' if ours / theirs <= target else 'MISSED'}" if target else ""
    return f"| {work} | {ours:.3g} s | {beside}: {theirs:.3g} s | {ours / theirs:.2g}x | {verdict} | {also} |"
