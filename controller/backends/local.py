"""Back ends that are a spool: this machine, and a sweep's pool."""

import contextlib
import glob
import os
import subprocess
import sys
import time
from collections.abc import Sequence

from controller.backends.base import Backend
from controller.backends.script import install_runner
from controller.model.config import Config
from controller.model.errors import Unanswered, describe_os_error
from controller.model.queue import Answer, Batch, QueueEntry, Reply
from controller.protocol import spool
from controller.protocol.phases import Reason
from controller.protocol.slots import Need
from controller.protocol.spool import Spool, Table

_SILENT_SECONDS = 120.0


class SpoolBackend(Backend):
    def __init__(self, path: str) -> None:
        self.spool = Spool(path)

    async def submit(self, batch: Batch) -> Reply:
        ticket = spool.Batch(
            batch.token, time.time(), batch.order, batch.script, self._need(batch), batch.size, batch.throttle
        )
        try:
            self.spool.submit(ticket)
        except OSError as error:
            return Reply(Answer.DEFERRED, message=describe_os_error(error))
        return Reply(Answer.ACCEPTED, batch.token)

    async def query(self) -> list[QueueEntry]:
        try:
            table, cancelled = self.spool.view()
            abandoned = self._is_abandoned(table)
        except OSError as error:
            raise Unanswered(describe_os_error(error)) from None
        queue_entries = []
        for batch, task, job in table.each():
            state, restarts = job.state, job.restarts
            if state == "RUNNING" and abandoned:  # as the next dispatcher will have it
                state, restarts = "PENDING", restarts + 1
            if state == "PENDING" and (batch.token, task) in cancelled:
                state = "CANCELLED"
            reason = Reason.SLOTS if state == "PENDING" else ""
            identity = (batch.token, spool.task_of(batch, task), spool.job_id(batch, task))
            queue_entries.append(QueueEntry(*identity, state, reason, restarts, exit_code=job.exit_code))
        return queue_entries

    async def history(self, job_ids: Sequence[str]) -> list[QueueEntry]:
        return []

    async def cancel(self, jobs: Sequence[QueueEntry], queue: Sequence[QueueEntry]) -> None:
        tasks: dict[str, list[int]] = {}
        for job in jobs:
            tasks.setdefault(job.token, []).append(job.task or 0)
        try:
            self.spool.cancel(tasks)
        except OSError as error:
            raise Unanswered(describe_os_error(error)) from None

    async def largest_array(self) -> int:
        return 1000  # each runner reads its whole order

    def _need(self, batch: Batch) -> Need:
        return Need(batch.request.nodes or 1, batch.request.cpus_per_node, batch.request.gpus_per_node)

    def _is_abandoned(self, table: Table) -> bool:
        return any(job.state == "RUNNING" for _, _, job in table.each()) and self.spool.silence() > _SILENT_SECONDS


class Local(SpoolBackend):
    def __init__(self, path: str, config: Config) -> None:
        super().__init__(path)
        self.cpus = config.local_cpus or len(os.sched_getaffinity(0))
        self.gpus = local_gpus(config)
        self._dispatchers: list[subprocess.Popen[bytes]] = []

    async def submit(self, batch: Batch) -> Reply:
        if (gpus := self._need(batch).gpus) > len(self.gpus):
            return Reply(Answer.REJECTED, message=f"it needs {gpus} GPUs, and this machine has {len(self.gpus)}")
        reply = await super().submit(batch)
        self._dispatch()
        return reply

    async def query(self) -> list[QueueEntry]:
        queue_entries = await super().query()
        if any(each.is_live for each in queue_entries):
            self._dispatch()
        return queue_entries

    def _need(self, batch: Batch) -> Need:
        """Return the slots that a job takes.

        Every node is this machine. CPUs can be oversubscribed, and a machine without GPUs runs on its CPUs.
        """
        nodes, cpus, gpus = super()._need(batch)
        return Need(1, min(nodes * cpus, self.cpus), nodes * gpus if self.gpus else 0)

    def _is_abandoned(self, table: Table) -> bool:
        return False  # the jobs outlive their dispatcher, and the next one finds them

    def _dispatch(self) -> None:
        """Make sure that there is a dispatcher. If this fails, the next query tries again."""
        self._dispatchers = [each for each in self._dispatchers if each.poll() is None]
        with contextlib.suppress(OSError):
            if (lock := self.spool.try_lock()) is None:
                return
            os.close(lock)
            if (table := self.spool.table()).host != os.uname().nodename and not self._seems_gone(table):
                return
            main = f"{install_runner(self.spool.path)}/node/__main__.py"
            argv = [sys.executable, "-IS", main, "dispatch", self.spool.path, str(self.cpus), ",".join(self.gpus)]
            with open(f"{self.spool.path}/dispatcher.log", "ab") as log:
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                self._dispatchers.append(subprocess.Popen(argv, cwd="/", start_new_session=True, **streams))  # type: ignore[call-overload]

    def _seems_gone(self, table: Table) -> bool:
        """Return whether another host that shares this folder has stopped dispatching."""
        return SpoolBackend._is_abandoned(self, table) or all(job.state != "RUNNING" for _, _, job in table.each())


def local_gpus(config: Config) -> list[str]:
    if config.local_gpus is not None:
        return [str(index) for index in range(config.local_gpus)]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in visible.split(",") if name and name != "-1"]
    return [str(index) for index in range(len(glob.glob("/dev/nvidia[0-9]*")))]
