"""Holding runs back for a Profile's `maxGpus`, or because another of the same `singleton` is in the queue."""

from collections.abc import Iterable, Sequence

from controller.model.run import Run
from controller.plan.status import Status
from controller.protocol.phases import Phase, Reason


def held_back(ready: Sequence[Run], others: Iterable[Run]) -> dict[str, Status]:
    """Return the ready runs that must wait, by id. They go in order, so small ones cannot starve a large one."""
    if not any(run.definition.max_gpus or run.definition.spec.singleton for run in ready):
        return {}
    queued = [run for run in others if run.submission and not run.verdict]
    gpus, is_full = sum(map(_gpus, queued)), False
    singletons, held = {run.definition.spec.singleton: run.job for run in queued}, {}
    for run in ready:
        name, limit, needed = run.definition.spec.singleton, run.definition.max_gpus, _gpus(run)
        if name and name in singletons:
            held[run.id] = Status(Phase.PENDING, Reason.SINGLETON, f"waits for {singletons[name]}")
        elif limit and needed and (is_full or gpus + needed > limit):
            held[run.id], is_full = (
                Status(Phase.PENDING, Reason.MAX_GPUS, f"this workspace may use {limit} GPUs at once"),
                True,
            )
        else:
            gpus, singletons[name] = gpus + needed, run.job
    return held


def _gpus(run: Run) -> int:
    """Return the most GPUs that it can be given. A pool's trials use those of their pool."""
    return 0 if run.definition.target.kind == "pool" else run.request.most_gpus
