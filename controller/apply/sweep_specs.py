"""What a Sweep comes to under its Profiles: its trials, its pool, its promoted winner and its webhook."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from controller.apply.definitions import DefinitionBuilder, EnvironmentChoices
from controller.manifests.job_checks import Findings, distinct_placements
from controller.manifests.sweep_checks import sample_points
from controller.model import resolve
from controller.model.definition import Definition, Rungs, Target, define
from controller.model.resolve import Request
from controller.model.spec.job import JobSpec
from controller.model.spec.placement import Resources, Slurm
from controller.model.spec.policy import Checkpoint, Notify, Restart
from controller.model.spec.sweep import Pool, SweepSpec
from controller.model.sweep import Sweep
from controller.model.units import format_duration, format_memory
from controller.model.user import user_name
from controller.protocol.codec import Doc
from controller.protocol.shared_dir import SharedDir
from controller.protocol.values import placeholders


class SweepDefinitions(NamedTuple):
    trial: Definition
    pool: Definition | None
    promoted: Definition | None
    notify: Notify | None

    def applied_to(self, sweep: Sweep) -> Sweep:
        """Return the sweep with these definitions. One that is the same as before stays as it was stored."""

        def newer(old: Definition | None, new: Definition | None) -> Any:
            return old if old and new and old.is_same_as(new) else new

        trial, pool, promoted = map(
            newer, (sweep.trial, sweep.pool, sweep.promoted), (self.trial, self.pool, self.promoted)
        )
        return sweep._replace(trial=trial, pool=pool, promoted=promoted, notify=self.notify)


def define_sweep(
    builder: DefinitionBuilder,
    name: str,
    spec: SweepSpec,
    labels: Doc,
    choices: EnvironmentChoices,
    tag: str,
    earlier: Target | None,
    ancestry: Doc,
) -> SweepDefinitions:
    template, labels = spec.template, {**labels, "sweep": name}
    # A Profile's webhook hears of the sweep, and not of each of its thousands of trials.
    quiet = template if template.notify else template.replace(notify=None)
    rule, goal = spec.early_stop, spec.objective
    rungs = Rungs(goal.metric, rule.min_step, rule.factor) if rule and goal else None
    trial = builder.define(quiet, labels, choices, earlier, parallel=spec.max_parallel, rungs=rungs, **ancestry)
    promoted = builder.define(quiet, labels, choices, earlier) if spec.promote else None
    own = JobSpec({}).replace(notify=spec.notify.data if spec.notify else {})
    layers = builder.layers(template, choices)
    is_silent = spec.removes(SweepSpec.notify) or not (spec.notify or layers.defaults.notify)
    notify = None if is_silent else layers.under(own).notify
    if spec.pool is None:
        return SweepDefinitions(trial, None, promoted, notify)
    spool = SharedDir(trial.roots[0], tag).pool(name)
    written = _pool_job(spec.pool, trial.spec, _requests(spec, trial), spool)
    pool = define(written, written, trial.target, trial.roots, labels=labels, max_gpus=trial.max_gpus)
    in_pool = define(trial.written, trial.spec, Target("pool", spool), trial.roots, **trial.optional_fields)
    return SweepDefinitions(in_pool, pool, promoted, notify)


def check_pool(spec: SweepSpec, trial: Definition) -> Findings:
    if (pool := spec.pool) is None:
        return
    requests = _requests(spec, trial)
    nodes, cpus, gpus = _slots(pool, requests)
    for field, has, needs in (
        ("nodes", nodes, max(each.nodes for each in requests)),
        ("gpusPerNode", gpus, max(each.gpus_per_node for each in requests)),
        ("cpusPerNode", cpus, max(each.cpus_per_node for each in requests)),
    ):
        if needs > has:
            yield ("pool", field), f"is {has}, but a trial needs {needs}, so it could never start"
    if 0 < trial.max_gpus < nodes * gpus:
        yield ("pool",), f"asks for {nodes * gpus} GPUs, and the Profile's maxGpus is {trial.max_gpus}"
    for path, name in placeholders(pool.data):
        yield ("pool", *path), f"is shared by all trials, so it cannot use {name}"
    shared = {"slurm": trial.spec.slurm.data, "resources": {"gpuType": trial.spec.resources.gpu_type}}
    for path, name in placeholders(shared):
        if name.startswith("params."):
            yield ("template", *path), f"goes to the pool, which all trials share, so it cannot use {name}"
    for for_srun in filter(trial.spec.slurm.gives, (Slurm.mpi, Slurm.srun_args)):
        yield ("template", "slurm", for_srun.key), "cannot be used in a pool, where no srun starts the trials"
    for path, is_given in (
        (("resources", "nodes"), any(each.max_nodes for each in requests)),
        (("resources", "minTime"), any(each.min_time for each in requests)),
        (("restart", "memory"), trial.spec.restart.memory),
    ):
        if is_given:
            yield ("template", *path), "cannot vary from start to start in a pool, whose slots are fixed"
    if trial.spec.uses_pyxis:
        yield (
            ("template", "container"),
            "Pyxis cannot be used in a pool, where no srun starts the trials; use apptainer",
        )
    lead = trial.spec.checkpoint and trial.spec.checkpoint.lead
    if lead and not any(placeholders(pool.data)) and 0 < pool.time <= lead:
        yield ("pool", "time"), "must be longer than the template's checkpoint.lead"


def _requests(spec: SweepSpec, trial: Definition) -> list[Request]:
    points = distinct_placements(trial.spec, sample_points(spec, trial.spec))
    return [resolve.request(trial.spec, point, user_name()) for point in points]


def _slots(pool: Pool, requests: Sequence[Request]) -> tuple[int, int, int]:
    gpus = pool.gpus_per_node
    filling = max(each.cpus_per_node * max(1, gpus // (each.gpus_per_node or 1)) for each in requests)
    return pool.nodes, pool.cpus_per_node or filling, gpus


def _memory(request: Request, cpus: int, gpus: int) -> int:
    """Return the memory that a node full of such trials asks for."""
    count = min(cpus // request.cpus_per_node, gpus // request.gpus_per_node if request.gpus_per_node else math.inf)
    return int(count * request.memory_per_node)


def _pool_job(pool: Pool, trial: JobSpec, requests: Sequence[Request], spool: str) -> JobSpec:
    """Return the spec of the ordinary run that holds the pool's allocation."""
    nodes, cpus, gpus = _slots(pool, requests)
    needed = (
        0 if any(each.memory == 0 for each in requests) else max(_memory(each, cpus, gpus) for each in requests) or None
    )
    memory = pool.memory if pool.gives(Pool.memory) else needed
    resources = Resources({}).replace(
        nodes=nodes,
        tasks_per_node=1,
        cpus_per_task=cpus,
        gpus_per_node=gpus or None,
        gpu_type=trial.resources.gpu_type or None,
        memory=None if memory is None else format_memory(memory) if memory else "all",
        time=format_duration(pool.time) if pool.time else None,
    )
    lead = trial.checkpoint.lead if trial.checkpoint else None
    return (
        JobSpec({})
        .replace(
            command=["pool", spool, str(nodes), str(cpus), str(gpus)],  # the runner's arguments; see orders.compose
            working_dir="/",
            resources=resources.data,
            slurm=trial.slurm.data,
            checkpoint=Checkpoint({}).replace(lead=None if lead is None else format_duration(lead + 2)).data,
            restart=Restart({})
            .replace(
                timeouts="unlimited",
                errors=3,
                via=trial.restart.via,
                requeue_delay=trial.restart.data.get(Restart.requeue_delay.key),
            )
            .data,
        )
        .without_nulls()
    )
