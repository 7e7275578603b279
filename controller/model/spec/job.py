"""A Job's spec. Each field says here what an edit to it does, and which placeholders it may hold."""

import functools
from typing import Self

from controller.model.spec import kinds as k
from controller.model.spec.fields import POLICY, WHAT_RUNS, WHERE_IT_RUNS, Block, Field, Stage
from controller.model.spec.placement import Numa, Resources, Secret, Slurm
from controller.model.spec.policy import Budget, Checkpoint, Liveness, Metrics, Notify, Restart, Retain
from controller.model.spec.program import Code, Container, Python
from controller.protocol.codec import Doc
from controller.protocol.values import fill_text, param_values, placeholders


class Defaults(Block):
    """The fields of a Job that a Profile can give."""

    params = Field(
        k.map_of(k.PARAM, k.DATA), "Values for `${{ params.NAME }}`. They reach the program as typed.", edit=WHAT_RUNS
    )
    env = Field(
        k.map_of(k.VARIABLE, k.nullable(k.TEXT)),
        "Environment variables. A null unsets one.",
        edit=WHAT_RUNS,
        filled_at=Stage.TASK,
    )
    files = Field(
        k.map_of(k.FILE_NAME, k.DATA),
        "Name to content, written into the run folder at each start. Data becomes JSON, or YAML for a `.yaml` name.",
        edit=WHAT_RUNS,
        filled_at=Stage.ATTEMPT,
    )
    working_dir = Field(
        k.TEXT, "Where the program starts. Default: the project root.", edit=WHAT_RUNS, filled_at=Stage.RUN
    )
    code = Field(k.optional(k.block(Code)), "Run a snapshot of a git tree, taken when the run is made.", edit=WHAT_RUNS)
    container = Field(
        k.optional(k.block(Container)), "Run each task in a container.", edit=WHAT_RUNS, filled_at=Stage.ATTEMPT
    )
    launcher = Field(
        k.one_of("once", "srun", "torchrun"),
        "`once`: one copy on the first node. `srun`: one task for each GPU. `torchrun`: one torchrun a node. "
        "Default: `once`, or `srun` for `python`.",
        edit=WHERE_IT_RUNS,
    )
    resources = Field(
        k.block(Resources),
        "What to ask for. Anything left out is Slurm's to choose.",
        edit=WHERE_IT_RUNS,
        filled_at=Stage.SUBMISSION,
    )
    slurm = Field(k.block(Slurm), "Where and how to queue.", edit=WHERE_IT_RUNS, filled_at=Stage.SUBMISSION)
    setup = Field(
        k.TEXT,
        "bash, run once an attempt outside any container. Its exports, `cd` and `ulimit` carry over.",
        edit=WHERE_IT_RUNS,
        filled_at=Stage.ATTEMPT,
    )
    teardown = Field(
        k.TEXT,
        "bash, run once on the first node after the program has succeeded.",
        edit=WHERE_IT_RUNS,
        filled_at=Stage.ATTEMPT,
    )
    task_setup = Field(
        k.TEXT,
        "bash, run before each task on its node, inside any container.",
        edit=WHERE_IT_RUNS,
        filled_at=Stage.TASK,
    )
    numa = Field(k.block(Numa), "Bind tasks to NUMA nodes.", edit=WHERE_IT_RUNS)
    interface = Field(
        k.TEXT, "The network interface for Gloo and NCCL: a name, or `default-route`.", edit=WHERE_IT_RUNS
    )
    secrets = Field(
        k.map_of(k.VARIABLE, k.nullable(k.block(Secret))),
        "Variables read from files on the node, and masked in logs.",
        edit=WHERE_IT_RUNS,
    )
    checkpoint = Field(
        k.optional(k.block(Checkpoint)),
        "With this block, even `{}`, the program is warned before any stop.",
        edit=POLICY,
    )
    restart = Field(k.block(Restart), "How often to start again, by cause.", edit=POLICY)
    done_when = Field(
        k.TEXT,
        "A file, from the run folder unless absolute. "
        "Exit 0 is success with it, warned or not, and `Unfinished` without.",
        edit=POLICY,
        filled_at=Stage.RUN,
    )
    liveness = Field(k.optional(k.block(Liveness)), "Stop a program that has gone silent.", edit=POLICY)
    on_change = Field(
        k.one_of("Restart", "KeepRun"),
        "What an edit to what runs does to a run that is under way. Default: `apply` refuses.",
        edit=POLICY,
    )
    budget = Field(k.block(Budget), "The most that the run may cost.", edit=POLICY)
    singleton = Field(
        k.TEXT, "Of the Jobs that give the same name here, only one is in the queue at a time.", edit=POLICY
    )
    on_stale = Field(
        k.one_of("Mark", "Rerun"),
        "What happens when a Job or Sweep in `after` is replaced or continued. Default: `Mark`.",
        edit=POLICY,
    )
    metrics = Field(k.optional(k.block(Metrics)), "Where the program writes its metrics.", edit=POLICY)
    tracker = Field(
        k.one_of("wandb"), "Set this tracker's variables, so that a restart continues one curve.", edit=WHERE_IT_RUNS
    )
    retain = Field(k.block(Retain), "What to collect. Default: keep everything.", edit=POLICY)
    notify = Field(k.optional(k.block(Notify)), "Post to a webhook.", edit=POLICY)


class Program(Block):
    command = Field(
        k.optional(k.COMMAND),
        "A list is run as it is. A string is a bash script, with `-eo pipefail`.",
        edit=WHAT_RUNS,
        filled_at=Stage.TASK,
    )
    interpreter = Field(
        k.one_or_more(k.TEXT),
        "What runs a `command` that is a script. Default: `[bash, -eo, pipefail]`.",
        edit=WHAT_RUNS,
    )
    args = Field(
        k.list_of(k.TEXT),
        "Arguments after the `command`. A script gets them as `$1`, `$2` and so on.",
        edit=WHAT_RUNS,
        filled_at=Stage.TASK,
    )
    stdin = Field(
        k.TEXT,
        "A file for the program's standard input, from the working folder.",
        edit=WHAT_RUNS,
        filled_at=Stage.ATTEMPT,
    )
    python = Field(k.optional(k.block(Python)), "Instead of `command`: call Python, as submitit would.", edit=WHAT_RUNS)


class JobSpec(Defaults, Program):
    extends = Field(
        k.one_or_more(k.NAME),
        "Templates or Jobs to lay this spec over; later ones win. Maps merge, lists replace, and null removes.",
        edit=POLICY,  # in itself; the fields that it brings count as their own
    )
    profile = Field(k.NAME, "A Profile to lay over the detected one.", edit=WHERE_IT_RUNS)
    after = Field(
        k.one_or_more(k.DEPENDENCY),
        "Jobs or Sweeps that must succeed first. With `{name: NAME, on: Finished}`, any end will do.",
        edit=WHERE_IT_RUNS,
    )
    suspend = Field(k.optional(k.FLAG), "Stop gracefully, and keep everything for later.", edit=POLICY)

    @property
    def work(self) -> Doc:
        """The data that says what runs."""
        work = {key: value for key, value in self.given(WHAT_RUNS).items() if value not in (None, {})}
        return work | ({"checkpoint.from": self.checkpoint.from_} if self.checkpoint and self.checkpoint.from_ else {})

    @property
    def placement(self) -> Doc:
        """The data that a submission is made from, and cannot take in place."""
        return self.without(JobSpec.profile).given(WHAT_RUNS, WHERE_IT_RUNS)

    @functools.cached_property
    def after_names(self) -> list[str]:
        return [each.name for each in self.after]

    @functools.cached_property
    def after_placeholders(self) -> list[str]:
        used = (name.removeprefix("...") for _, name in placeholders(self.data)) if self.after else ()
        return sorted({name for name in used if name.startswith("after.")})

    @property
    def effective_launcher(self) -> str:
        return self.launcher or ("srun" if self.python else "once")

    @property
    def uses_pyxis(self) -> bool:
        return self.container is not None and self.container.effective_runtime == "pyxis"

    @functools.cached_property
    def placement_params(self) -> list[str]:
        """The params on which the request depends. Trials that agree on them can share an array."""
        used = placeholders([self.resources.data, self.slurm.data])
        return sorted({name.split(".")[1] for _, name in used if name.startswith("params.")})

    def placed(self, point: Doc, user: str) -> Self:
        """Return the spec with the placeholders in `resources` and `slurm` filled in."""
        values = {"user": user, **param_values({**self.params, **point})}
        return self.replace(resources=fill_text(self.resources.data, values), slurm=fill_text(self.slurm.data, values))
