"""A Sweep's spec."""

from controller.model.spec import kinds as k
from controller.model.spec.fields import Block, Field
from controller.model.spec.job import JobSpec
from controller.model.spec.policy import Notify


class Range(Block):
    min = Field(k.NUMBER, "The lowest value. If both ends are whole numbers, so are the values.", required=True)
    max = Field(k.NUMBER, "The highest value.", required=True)
    log = Field(k.FLAG, "Search on a log scale.")

    @property
    def is_whole(self) -> bool:
        return isinstance(self.min, int) and isinstance(self.max, int)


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
    metric = Field(k.TEXT, "A key in the run folder's `metrics.json`. Dots reach into nested objects.")
    log_matches = Field(k.PATTERN, "Or a regular expression: its first group, at its last match in rank 0's log.")
    goal = Field(k.one_of("minimize", "maximize"), "Default: `minimize`.", default="minimize")

    @property
    def key(self) -> str:
        """A name for what is measured, by which a score is known to be of this objective."""
        return f"{self.metric} {self.log_matches}"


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
    points = Field(k.list_of(k.map_of(k.PARAM, k.DATA)), "Sets of params, each crossed with the grid.")
    search = Field(k.block(Search), "How to choose among the points.")
    objective = Field(k.optional(k.block(Objective)), "What makes a trial the best.")
    max_parallel = Field(
        k.POSITIVE, "The most trials to run at once. Default: no limit, or 4 for `tpe` and `patience`."
    )
    pool = Field(k.optional(k.block(Pool)), "Pack the trials into one allocation.")
    promote = Field(k.optional(k.block(Promote)), "At the end, run the best point once more, as the Job `NAME-best`.")
    retain = Field(k.optional(k.block(SweepRetain)), "What to collect. The template's own `retain` applies as well.")
    suspend = Field(k.optional(k.FLAG), "Stop every trial gracefully.")
    notify = Field(k.optional(k.block(Notify)), "Post to a webhook when the sweep ends, or a trial restarts.")
