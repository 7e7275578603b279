"""What ctl needs of a scheduler. tests/contract holds every back end to it."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from controller.model.config import Config
from controller.model.definition import Target
from controller.model.queue import Batch, QueueEntry, Reply
from controller.model.resolve import Request


class Backend(Protocol):
    async def submit(self, batch: Batch) -> Reply:
        """Submit a job or an array. This never raises: when in doubt, the answer is UNKNOWN."""

    async def query(self) -> list[QueueEntry]:
        """Return our jobs that are live or have ended lately, in one call. Raises Unanswered rather than guess."""

    async def history(self, job_ids: Sequence[str]) -> list[QueueEntry]:
        """Return what accounting knows of jobs that have left the queue. An empty answer proves nothing."""

    async def cancel(self, jobs: Sequence[QueueEntry], queue: Sequence[QueueEntry]) -> None:
        """Cancel jobs, or raise Unanswered. With the last query's answer, an array can go as a whole."""

    async def rejection(self, request: Request) -> str:
        """Return why the scheduler would reject a request, or "" if it would not or cannot say."""
        return ""

    async def update(self, jobs: Sequence[QueueEntry], request: Request, throttle: int | None = None) -> bool:
        """Give waiting jobs the request's time, nodes, partition, QOS and account, and their array a new throttle.

        Returns whether that was done.
        """
        return False

    async def shorten_holds(self, delays: Mapping[str, float]) -> None:
        """Let these requeued jobs start after so many seconds, where the scheduler would hold them longer."""
        return

    async def largest_array(self) -> int: ...


def connect(target: Target, config: Config, state: str) -> Backend:
    if target.kind == "slurm":
        from controller.backends.slurm.commands import SlurmCommands

        return SlurmCommands(target.address, config.slurm_timeout)
    if target.kind == "rest":
        from controller.backends.slurm.rest import SlurmRest

        return SlurmRest(target, config.slurm_timeout)
    from controller.backends.local import Local, SpoolBackend

    return SpoolBackend(target.address) if target.kind == "pool" else Local(f"{state}/local", config)
