"""A Sweep's spec."""

import functools
import itertools
from fractions import Fraction
from typing import Any

from controller.model.spec import kinds as k
from controller.model.spec.fields import Block, Field
from controller.model.spec.job import JobSpec
from controller.model.spec.policy import Budget, Notify
from controller.protocol.codec import Doc


class Range(Block):
    min = Field(k.NUMBER, "The lowest value. If both ends are whole numbers, so are the values.", required=True)
    max = Field(k.NUMBER, "The highest value.", required=True)
    log = Field(k.FLAG, "Search on a log scale.")

    @property
    def is_whole(self) -> bool:
        return isinstance(self.min, int) and isinstance(self.max, int)


class Steps(Block):
    from_ = Field(k.NUMBER, "The first value.", required=True)
    to = Field(k.NUMBER, "The last value, if a step lands on it.", required=True)
    step = Field(k.ABOVE_ZERO, "Default: 1.", default=1)

    @property
    def size(self) -> int:
        first, last, step = self._exact()
        return int((last - first) // step) + 1 if last >= first else 0

    def values(self) -> tuple[float, ...]:
        """Return the values, worked out in decimal so that 0.1 + 0.2 is 0.3."""
        (first, _, step), is_whole = self._exact(), isinstance(self.from_, int) and isinstance(self.step, int)
        return tuple((int if is_whole else float)(first + at * step) for at in range(self.size))

    def _exact(self) -> tuple[Fraction, ...]:
        return tuple(Fraction(str(each)) for each in (self.from_, self.to, self.step))


class Search(Block):
    method = Field(k.one_of("grid", "random", "tpe"), "Default: `grid`. `tpe` needs Optuna.", default="grid")
    max_trials = Field(k.POSITIVE, "The most trials to run. `random` and `tpe` need it.")
    patience = Field(k.POSITIVE, "Start no more once this many have finished since the best.")
    seed = Field(k.WHOLE, "Default: 0.")
    space = Field(k.map_of(k.PARAM, k.block(Range)), "Ranges to search, beside the lists in `grid`.")

    @property
    def learns_from_results(self) -> bool:
        return self.method == "tpe" or bool(self.patience)


class Objective(Block):
    metric = Field(k.TEXT, "One of the template's `metrics`; its last value counts. Dots reach into nested objects.")
    log_matches = Field(k.PATTERN, "Or a regular expression: its first group, at its last match in rank 0's log.")
    goal = Field(k.one_of("minimize", "maximize"), "Default: `minimize`.", default="minimize")
    mean_over = Field(
        k.one_or_more(k.PARAM),
        "Params such as `seed`. Trials that differ only in these are ranked as one, by their mean.",
    )

    @property
    def key(self) -> str:
        """A name for what is measured, by which a score is known to be of this objective."""
        return f"{self.metric} {self.log_matches}"


class EarlyStop(Block):
    method = Field(
        k.one_of("asha", "median"),
        "At each rung, `asha` (the default) lets the best 1 in `factor` go on, and `median` the better half.",
        default="asha",
    )
    min_step = Field(k.ABOVE_ZERO, "The step of the first rung. Default: 1.", default=1)
    factor = Field(k.TWO_OR_MORE, "Each rung's step is this many times the last one's. Default: 3.", default=3)


class CheckpointsOf(Block):
    job = Field(k.NAME, "The Job to follow. It needs a `checkpoint.path`.", required=True)
    every = Field(k.POSITIVE, "Take one in this many, and the last. Default: each.", default=1)


class Pool(Block):
    nodes = Field(k.POSITIVE, "Default: 1.", default=1)
    gpus_per_node = Field(k.WHOLE, "GPU slots on each node.")
    cpus_per_node = Field(k.POSITIVE, "CPU slots on each node. Default: enough for trials to fill the GPUs.")
    memory = Field(k.NODE_MEMORY, "On each node, or `all`. Default: what a node full of trials asks for.")
    time = Field(k.TIME_LIMIT, "The limit for one allocation. The next one carries on.")


class Promote(Block):
    params = Field(k.map_of(k.PARAM, k.DATA), "Overrides for the winner's params.")


class SweepRetain(Block):
    best = Field(
        k.POSITIVE,
        "Keep the folders of this many best trials, and remove those of the trials that they beat.",
        required=True,
    )


class SweepSpec(Block):
    template = Field(k.block(JobSpec), "A Job's spec. Its `resources` and `slurm` may use params.", required=True)
    grid = Field(k.map_of(k.PARAM, k.one_or_more(k.DATA)), "Values for each param. Every combination is a point.")
    ranges = Field(k.map_of(k.PARAM, k.block(Steps)), "Evenly spaced values for params, crossed with the grid.")
    points = Field(
        k.POINTS, "Sets of params, each crossed with the grid. As a map, their names show in the trials' names."
    )
    checkpoints_of = Field(
        k.optional(k.block(CheckpointsOf)),
        "A trial for each checkpoint of a Job as it appears, in `params.checkpoint`.",
    )
    early_stop = Field(k.optional(k.block(EarlyStop)), "Stop the trials that are behind. It needs a controller.")
    search = Field(k.block(Search), "How to choose among the points.")
    objective = Field(k.optional(k.block(Objective)), "What makes a trial the best.")
    max_parallel = Field(
        k.POSITIVE, "The most trials to run at once. Default: no limit, or 4 for `tpe` and `patience`."
    )
    pool = Field(k.optional(k.block(Pool)), "Pack the trials into one allocation.")
    promote = Field(k.optional(k.block(Promote)), "At the end, run the best point once more, as the Job `NAME-best`.")
    retain = Field(k.optional(k.block(SweepRetain)), "What to collect. The template's own `retain` applies as well.")
    budget = Field(k.block(Budget), "The most that all its trials together may cost. It needs a controller.")
    suspend = Field(k.optional(k.FLAG), "Stop every trial gracefully.")
    notify = Field(k.optional(k.block(Notify)), "Post to a webhook when the sweep ends, or a trial restarts.")

    @functools.cached_property
    def axes(self) -> dict[str, tuple[Any, ...]]:
        """The values of each param in `grid` and `ranges`."""
        return {**self.grid, **{name: steps.values() for name, steps in self.ranges.items()}}

    @property
    def mean_over(self) -> tuple[str, ...]:
        return self.objective.mean_over if self.objective else ()

    @property
    def repeats(self) -> list[Doc]:
        """Every combination of the params in `meanOver`."""
        names = self.mean_over
        return [dict(zip(names, each, strict=True)) for each in itertools.product(*map(self.axes.__getitem__, names))]

    def without_repeats(self, point: Doc) -> Doc:
        return {name: value for name, value in point.items() if name not in self.mean_over}

    @property
    def searched(self) -> "SweepSpec":
        """The sweep without the params in `meanOver`, which a search does not choose: it runs them all."""
        axes = {name: list(values) for name, values in self.without_repeats(self.axes).items()}
        return self.replace(grid=axes, ranges=None, objective=None) if self.mean_over else self

    @property
    def base_points(self) -> tuple[Doc, ...]:
        return tuple(self.points.values())

    def point_name(self, point: Doc) -> str:
        """Return the name of the entry of `points` that a trial's point was made from, if they have names."""
        if not isinstance(next(iter(self.points), 0), str):
            return ""
        own = {key: value for key, value in point.items() if key not in self.axes and key not in self.search.space}
        own.pop("checkpoint" if self.checkpoints_of else "", None)
        return next((str(name) for name, each in self.points.items() if each == own), "")
