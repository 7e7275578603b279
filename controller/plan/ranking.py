"""Ranking a sweep's trials. Those that differ only in the params of `meanOver` are ranked as one group."""

import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from controller.model.definition import digest
from controller.model.run import Run
from controller.model.spec.sweep import SweepSpec
from controller.protocol.codec import Doc
from controller.protocol.phases import Phase


class Group(NamedTuple):
    """The trials of one point. Without `meanOver`, that is one trial."""

    params: Doc
    trials: list[Run]
    values: list[float]  # of those that have one

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def spread(self) -> float | None:
        """The sample standard deviation."""
        return statistics.stdev(self.values) if len(self.values) > 1 else None

    @property
    def shortfall(self) -> str:
        """Words for the trials that gave no value, if some did and some did not."""
        is_short = 0 < len(self.values) < len(self.trials)
        return f"only {len(self.values)} of its {len(self.trials)} trials gave a value" if is_short else ""


def groups(spec: SweepSpec, trials: Iterable[Run]) -> list[Group]:
    """Return the groups in the order of their first trials."""
    found: dict[str, Group] = {}
    for run in trials:
        params = spec.without_repeats(run.point) if spec.mean_over else run.point
        group = found.setdefault(digest(params) if spec.mean_over else run.id, Group(params, [], []))
        group.trials.append(run)
        if (value := _value(spec, run)) is not None:
            group.values.append(value)
    return list(found.values())


def ranked(spec: SweepSpec, trials: Iterable[Run]) -> list[Group]:
    """Return the groups that have a value, best first.

    One with trials missing comes after all whole ones. A tie goes to the one that finished first.
    """

    def order(group: Group) -> tuple[bool, float, float, int]:
        finished = max(run.finished or 0 for run in group.trials)
        return bool(group.shortfall), loss(spec, group.mean), finished, group.trials[0].position

    return sorted((group for group in groups(spec, trials) if group.values), key=order) if spec.objective else []


def loss(spec: SweepSpec, value: float) -> float:
    """Return the value turned so that less is better."""
    return -value if spec.objective and spec.objective.goal == "maximize" else value


def search_results(spec: SweepSpec, trials: Sequence[Run]) -> dict[str, float]:
    """Return each point's loss, by its digest, for a search to learn from.

    A point that was stopped early is worse than all that finished, and the worse the sooner it was stopped.
    """
    results = {digest(group.params): loss(spec, group.mean) for group in ranked(spec, trials)}
    stopped = sorted(
        (-len(run.score.rungs), loss(spec, run.score.value), digest(spec.without_repeats(run.point)))
        for run in trials
        if run.phase is Phase.EARLY_STOPPED and run.score and run.score.value is not None
    )
    worst = max(results.values(), default=0.0)
    return {point: worst + place for place, (_, _, point) in enumerate(stopped, 1)} | results


def _value(spec: SweepSpec, run: Run) -> float | None:
    # A run that was collected before the objective was changed keeps a score of the old one.
    is_scored = (
        run.phase is Phase.SUCCEEDED and run.score and spec.objective and run.score.objective == spec.objective.key
    )
    return run.score.value if is_scored and run.score else None
