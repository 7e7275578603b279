"""The clock, the schedulers and the run folders: all that a pass observes, and all that the simulation replaces."""

import asyncio
import math
import os
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

from controller.backends.base import Backend, connect
from controller.model.config import Config
from controller.model.definition import Target
from controller.model.run import Run
from controller.plan.observation import Records
from controller.protocol import slurm_conf
from controller.reconcile import folders
from controller.store.workspace import Workspace

T = TypeVar("T")


class World:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._backends: dict[Target, Backend] = {}
        self._clusters: dict[str, Target] = {}

    @cached_property
    def config(self) -> Config:
        from controller.manifests.config import load_config

        return load_config(self.workspace.config)

    def now(self) -> float:
        return self.workspace.now()

    def new_token(self) -> str:
        return self.workspace.tag + os.urandom(4).hex()

    def cluster(self, target: Target) -> str:
        """Return the name of the cluster that this host reaches at the target, or "" if it has none."""
        return slurm_conf.cluster_name(target.address) if target.kind == "slurm" else ""

    def memory_seconds(self, target: Target) -> float:
        """Return how long the scheduler goes on listing a job that has ended."""
        given = slurm_conf.settings(target.address).get("minjobage", "") if target.kind == "slurm" else ""
        return (float(given) or math.inf) if given.isdecimal() else 300

    def scheduler(self, target: Target) -> Target:
        """Return one target for all that lead to the same cluster, so that its jobs are listed only once."""
        return self._clusters.setdefault(name, target) if (name := self.cluster(target)) else target

    def backend(self, target: Target) -> Backend:
        if target not in self._backends:
            self._backends[target] = connect(target, self.config, self.workspace.path)
        return self._backends[target]

    async def in_background(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.to_thread(work, *arguments)

    def records(self, run: Run) -> Records:
        return folders.read_records(run, self.workspace.path)
