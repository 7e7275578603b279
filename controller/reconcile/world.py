"""The clock, the schedulers and the run folders: all that a pass observes, and all that the simulation replaces."""

import asyncio
import os
import time
from collections.abc import Callable
from functools import cached_property

from controller.backends.base import Backend, connect
from controller.manifests.config import Config, load_config
from controller.model.definition import Target
from controller.model.run import Run
from controller.plan.observation import Records
from controller.reconcile import folders
from controller.store.workspace import Workspace


class World:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._backends: dict[Target, Backend] = {}

    @cached_property
    def config(self) -> Config:
        return load_config(self.workspace.config)

    def now(self) -> float:
        return time.time()

    def new_token(self) -> str:
        return self.workspace.tag + os.urandom(4).hex()

    def backend(self, target: Target) -> Backend:
        if target not in self._backends:
            self._backends[target] = connect(target, self.config, self.workspace.path)
        return self._backends[target]

    async def in_background(self, work: Callable[..., None], *arguments: object) -> None:
        await asyncio.to_thread(work, *arguments)

    def records(self, run: Run) -> Records:
        return folders.read_records(run, self.workspace.path)
