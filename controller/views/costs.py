"""Where a run's time has gone, what it was granted, and how much of that it uses. These are pure functions."""

from collections.abc import Iterator
from typing import NamedTuple

from controller.model.run import Run
from controller.model.units import format_duration, format_memory
from controller.protocol.budget import out_of_memory
from controller.protocol.phases import OVER, Phase, Reason
from controller.protocol.records import Attempt, Outcome

_LONG_ENOUGH_TO_JUDGE = 120.0
_SMALL_PART = 0.2


class Span(NamedTuple):
    kind: str  # training, redone, restarting, queueing, suspended or failed
    start: float
    end: float
    attempt: int = 0


def timeline(run: Run, now: float) -> Iterator[Span]:
    """Yield what the run was doing, from its making to its end or now."""
    last, moment = None, min([run.created, *(each.start_time for each in run.attempts if each.start_time)])
    for attempt in (each for each in run.attempts if each.start_time):
        yield from _wait(last, attempt, moment)
        moment = max(attempt.start_time, attempt.end_time or now)
        kept = moment - min(unsaved_seconds(run, attempt), moment - attempt.start_time)
        yield from (
            Span("training", attempt.start_time, kept, attempt.number),
            Span("redone", kept, moment, attempt.number),
        )
        last = attempt
    if run.phase not in OVER and not run.open_attempt:
        yield from _present_wait(run, last, moment, max(moment, now))


def time_split(run: Run, now: float) -> dict[str, float]:
    seconds = dict.fromkeys(("training", "redone", "restarting", "queueing"), 0.0)
    for span in timeline(run, now):
        seconds[span.kind] = seconds.get(span.kind, 0) + span.end - span.start
    return seconds


def unsaved_seconds(run: Run, attempt: Attempt) -> float:
    """Return the time from its last checkpoint, or its start, to an end that was not success.

    For a program that finds its own checkpoints this is not known, and counts as none.
    """
    rules = run.definition.spec.checkpoint
    if attempt.end_time is None or attempt.outcome is Outcome.SUCCEEDED or (rules and not rules.path):
        return 0
    return max(0, attempt.end_time - (attempt.saved_time or attempt.start_time))


def granted(run: Run) -> Iterator[str]:
    """Yield what the last attempt got, where the spec left that open, and why."""
    if not run.attempts:
        return
    last, request = run.attempts[-1], run.request
    if request.max_nodes or any(each.startswith(("--nodes", "-N")) for each in request.extra):
        yield f"{len(last.nodes)} nodes, as many as Slurm could give"
    takes_less = request.min_time or any(each.startswith("--time-min") for each in request.extra)
    if takes_less and 0 < last.time_limit < request.time and not run.awaits_edit:
        yield f"{format_duration(last.time_limit)} of the {format_duration(request.time)} asked for, to start sooner"
    if run.definition.spec.restart.memory and out_of_memory(run.attempts):
        amount = request.memory or request.memory_per_gpu or request.memory_per_cpu
        yield f"{format_memory(amount)} of memory, raised after running out"


def waste(run: Run, now: float) -> Iterator[str]:
    """Yield what the run asks for and uses only a small part of."""
    measured = [
        each for each in run.attempts if each.usage and (each.end_time or now) - each.start_time > _LONG_ENOUGH_TO_JUDGE
    ]
    if not measured or not (usage := measured[-1].usage):
        return
    request = run.request
    memory = request.memory_per_node
    if memory >= 4096 and usage.peak_memory < _SMALL_PART * (memory << 20):
        yield f"at most {usage.peak_memory / 2**30:.1f}G of {format_memory(memory)} of memory"
    if request.cpus_per_node >= 4 and usage.cpus < _SMALL_PART * request.cpus_per_node:
        yield f"{usage.cpus:.1f} of {request.cpus_per_node} CPUs"
    if usage.gpu_load is not None and usage.gpu_load < _SMALL_PART:
        yield f"its GPUs {usage.gpu_load:.0%} of the time"


def _wait(before: Attempt | None, attempt: Attempt, since: float) -> Iterator[Span]:
    """Yield the time between two attempts. Slurm says how much of it the job could have run and had no nodes."""
    start = max(since, attempt.start_time)
    if before is None:
        yield Span("queueing", since, start)
        return
    queued = max(since, start - (attempt.queue_seconds or 0))
    kind = _kind_of_wait(before, attempt.epoch, attempt.token)
    yield from (Span(kind, since, queued), Span("queueing", queued, start))


def _present_wait(run: Run, before: Attempt | None, since: float, now: float) -> Iterator[Span]:
    """Yield the wait that is under way. How much of it was Slurm's hold is known only once the job has started."""
    own = run.submission
    if run.phase is Phase.SUSPENDED or before is None:
        yield Span("suspended" if run.phase is Phase.SUSPENDED else "queueing", since, now)
        return
    awaits_nodes = run.phase is Phase.QUEUED and run.reason not in (Reason.RESTARTING, "BeginTime")
    queued = min(max(since, own.time), now) if own and awaits_nodes else now
    kind = _kind_of_wait(before, run.epoch, own.token if own else "")
    yield from (Span(kind, since, queued), Span("queueing", queued, now))


def _kind_of_wait(before: Attempt, epoch: int, token: str) -> str:
    """Return why a run stood still after an attempt, given the epoch and the token of what came next."""
    if epoch >= before.number:  # it was retried, or continued with --keep-run
        return "suspended" if before.outcome is Outcome.SUCCEEDED else "failed"
    return "suspended" if token != before.token and before.outcome is Outcome.STOPPED else "restarting"
