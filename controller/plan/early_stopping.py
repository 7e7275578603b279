"""Which trials are so far behind that they should stop.

A trial is compared, at the last rung that it has reached, with the trials that come before it in the sweep. Only steps
and values count, never the clock, so a preemption costs it nothing and the controller needs no memory.
"""

import bisect
import math
import statistics
from collections.abc import Mapping, Sequence

from controller.model.run import Run
from controller.model.spec.sweep import EarlyStop, SweepSpec
from controller.plan import ranking
from controller.protocol.phases import OVER

_FEWEST_FOR_A_MEDIAN = 3


def decide(spec: SweepSpec, trials: Sequence[Run], rungs: Mapping[str, Sequence[object]]) -> dict[str, str]:
    """Return the runs to stop, each with the reason. `rungs` holds each run's values so far, by its id."""
    assert spec.early_stop and spec.objective
    rule, stops = spec.early_stop, dict[str, str]()
    earlier: dict[int, list[float]] = {}  # the losses at each rung, in order
    for group in ranking.groups(spec, trials):
        reached = zip(*(rungs.get(run.id, ()) for run in group.trials), strict=False)
        losses = [statistics.fmean(_loss(spec, value) for value in values) for values in reached]
        if losses and is_behind(rule, losses[-1], peers := earlier.get(len(losses) - 1, [])):
            step = rule.min_step * rule.factor ** (len(losses) - 1)
            place = f"{bisect.bisect_left(peers, losses[-1]) + 1} of {len(peers) + 1}"
            how = f"ranked {place}" if math.isfinite(losses[-1]) else "was not a finite number"
            stopping = (run for run in group.trials if run.phase not in OVER and not run.early_stop)
            stops |= {run.id: f"at step {step:g}, its {spec.objective.metric} {how}" for run in stopping}
        for rung, value in enumerate(losses):
            bisect.insort(earlier.setdefault(rung, []), value)
    return stops


def is_behind(rule: EarlyStop, loss: float, peers: Sequence[float]) -> bool:
    """Return whether a loss is too poor to go on, beside the sorted losses of earlier trials at that rung."""
    if not math.isfinite(loss):
        return True
    if rule.method == "median":
        return len(peers) >= _FEWEST_FOR_A_MEDIAN and loss > statistics.median(peers)
    return bisect.bisect_left(peers, loss) >= max(1, (len(peers) + 1) // rule.factor)


def _loss(spec: SweepSpec, value: object) -> float:
    return ranking.loss(spec, value) if isinstance(value, int | float) else math.inf
