"""A sweep, and the points that it covers."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from controller.model.definition import Definition, Origin, RunContext, Target, digest
from controller.model.spec.policy import Notify
from controller.model.spec.sweep import SweepSpec
from controller.protocol.codec import Doc
from controller.protocol.phases import OVER, Phase
from controller.protocol.values import text

MOST_POINTS = 100_000
LONGEST_SWEEP_NAME = 45  # leaves room in a trial's name for its digest
_LONGEST_NAME = 63
_UNSAFE = re.compile(r"[^a-z0-9]+")


class Best(NamedTuple):
    name: str
    params: Doc
    value: float


class Following(NamedTuple):
    """What a sweep with `checkpointsOf` knows of the run that it follows."""

    run: str = ""
    folder: str = ""
    version: str = ""
    seen: tuple[str, ...] = ()  # every complete checkpoint so far, oldest first
    chosen: tuple[str, ...] = ()
    written: Doc = {}  # those written since a retry or --keep-run, each with the time at which that began
    is_complete: bool = False  # the run is over, and will write no more


class Sweep(NamedTuple):
    name: str
    spec: SweepSpec
    trial: Definition
    context: RunContext
    created: float
    labels: Doc = {}
    origin: Origin = Origin()
    pool: Definition | None = None
    promoted: Definition | None = None
    notify: Notify | None = None  # its own, laid over its Profile's
    on_change: str = ""  # what the last apply chose for trials that were under way

    generation: int = 1
    suspended: bool = False
    persist: bool = False  # the user has retried it, so early failures no longer stop it

    observed: int = 0
    asked: tuple[Doc, ...] = ()  # the points that a search has chosen so far
    following: Following = Following()
    phase: Phase = Phase.PENDING
    reason: str = ""
    message: str = ""
    best: Best | None = None

    @property
    def is_active(self) -> bool:
        return self.observed != self.generation or (self.phase not in OVER and self.phase is not Phase.SUSPENDED)

    @property
    def awaits_checkpoints(self) -> bool:
        return self.spec.checkpoints_of is not None and not self.following.is_complete

    @property
    def is_polled(self) -> bool:
        """Whether it can have something to do although none of its members has changed."""
        return self.is_active and bool(self.awaits_checkpoints or self.spec.early_stop or self.spec.budget.gpu_hours)

    @property
    def target(self) -> Target:
        """The scheduler that runs its trials, or their pool."""
        return (self.pool or self.trial).target

    def edited(self, **changes: Any) -> "Sweep":
        return self._replace(generation=self.generation + 1, **changes)


def grid_size(spec: SweepSpec) -> int:
    return (len(spec.base_points) or 1) * math.prod(
        [*map(len, spec.grid.values()), *(each.size for each in spec.ranges.values())]
    )


def grid_points(spec: SweepSpec) -> Iterator[Doc]:
    for point in spec.base_points or [{}]:
        for values in itertools.product(*spec.axes.values()):
            yield {**point, **dict(zip(spec.axes, values, strict=True))}


def trial_name(sweep: str, point: Doc, spec: SweepSpec | None = None) -> str:
    """Return a trial's name. It depends on this point alone, so no other edit to the sweep can rename the trial."""
    name = spec.point_name(point) if spec else ""
    named = spec.points[name] if spec and name else {}
    parts = {key: f"{key}-{text(point[key])}" for key in sorted(point) if key not in named}
    if spec and spec.checkpoints_of:
        parts["checkpoint"] = str(point["checkpoint"]).rpartition("/")[2]
    words = "-".join(filter(None, (name, *parts.values())))
    stem = f"{sweep}-{_UNSAFE.sub('-', words.lower())}".replace("--", "-").rstrip("-")
    mark = digest(sweep, point)
    # Where the params had to be cut, the digest alone must tell the trials apart.
    return f"{stem}-{mark[:6]}" if len(stem) + 7 <= _LONGEST_NAME else f"{stem[:50].rstrip('-')}-{mark[:12]}"


def pool_name(sweep: str) -> str:
    return f"{sweep}-pool"


def promoted_name(sweep: str) -> str:
    return f"{sweep}-best"
