"""Grouping runs into calls to the scheduler, within a sweep's maxParallel and the site's submit limit."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from controller.model.run import Role, Run
from controller.protocol.budget import out_of_memory
from controller.protocol.values import text

_FIRST_PROBE, _LAST_PROBE = 30.0, 300.0


class Group(NamedTuple):
    runs: tuple[Run, ...]
    throttle: int = 0

    @property
    def is_array(self) -> bool:
        return len(self.runs) > 1


class SubmitLimit(NamedTuple):
    """What a refusal has taught us. Until `probe`, we keep under the ceiling instead of asking again."""

    ceiling: int
    probe: float
    wait: float
    reason: str
    message: str

    def room(self, live: int, now: float) -> int | None:
        return max(0, self.ceiling - live) if self.probe - self.wait <= now < self.probe else None


def learn_limit(earlier: SubmitLimit | None, live: int, reason: str, message: str, now: float) -> SubmitLimit:
    wait = min(2 * earlier.wait, _LAST_PROBE) if earlier else _FIRST_PROBE
    return SubmitLimit(live, now + wait, wait, reason, message)


def arrange(ready: Sequence[Run], in_flight: dict[str, int], largest: int) -> list[Group]:
    """Group runs into sbatch calls.

    Trials with the same request go as arrays of at most `largest`. Those beyond maxParallel are left out.
    """
    groups = [Group((run,)) for run in ready if run.role is not Role.TRIAL]
    sweeps: dict[str, list[Run]] = {}
    for run in ready:
        if run.role is Role.TRIAL:
            sweeps.setdefault(run.sweep, []).append(run)
    for name, trials in sweeps.items():
        trials.sort(key=lambda run: (not run.attempts, run.position))
        limit, busy = trials[0].definition.parallel, in_flight.get(name, 0)
        if not limit or busy + len(trials) <= limit:
            groups += map(Group, _arrays(trials, largest))
        elif busy:  # an array's throttle is for life, so one made from what is free now would be too tight later
            groups += map(Group, _arrays(trials[: max(0, limit - busy)], largest))
        else:
            groups += _shared(_arrays(trials, largest)[:limit], limit)
    return groups


def in_flight(runs: Iterable[Run]) -> dict[str, int]:
    """Return, for each sweep, how many of its trials could be running at once.

    While queued trials are being replaced, their sweep counts as full, so that its limit is dealt out anew as a whole.
    """
    tasks: Counter[tuple[str, str, int]] = Counter()
    busy: Counter[str] = Counter()
    for run in runs:
        if (own := run.submission) and run.role is Role.TRIAL and run.definition.parallel and run.verdict is None:
            tasks[run.sweep, own.token, own.throttle] += 1
            if own.is_waiting and own.stop_time is not None and own.shape != run.definition.shape:
                busy[run.sweep] = run.definition.parallel
    for (sweep, _, throttle), count in tasks.items():
        busy[sweep] += min(count, throttle or count)
    return busy


def _arrays(trials: Sequence[Run], largest: int) -> list[tuple[Run, ...]]:
    alike: dict[object, list[Run]] = {}
    for run in trials:
        names = run.definition.spec.placement_params
        placing = (text(run.params.get(name)) for name in names)
        key = (run.definition.id, run.context, out_of_memory(run.attempts), repr(run.inputs), *placing)
        alike.setdefault(key, []).append(run)
    return [tuple(runs[at : at + largest]) for runs in alike.values() for at in range(0, len(runs), largest)]


def _shared(arrays: list[tuple[Run, ...]], limit: int) -> list[Group]:
    """Deal the limit out so that the arrays end at about the same time. It then holds without a controller."""
    shares = [1] * len(arrays)
    for _ in range(limit - len(arrays)):
        shares[max(range(len(arrays)), key=lambda at: len(arrays[at]) / shares[at])] += 1
    return [Group(runs, share if share < len(runs) else 0) for runs, share in zip(arrays, shares, strict=True)]
