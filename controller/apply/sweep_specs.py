"""What a Sweep comes to under its Profiles: its trials, its pool, its promoted winner and its webhook."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from controller.apply.definitions import DefinitionBuilder, EnvironmentChoices
from controller.manifests.job_checks import Findings, distinct_placements
from controller.manifests.sweep_checks import sample_points
from controller.model import resolve
from controller.model.definition import Definition, Target, define
from controller.model.profiles import overlay
from controller.model.resolve import Request
from controller.model.units import format_duration, format_memory, parse_duration
from controller.model.user import user_name
from controller.protocol.codec import Doc
from controller.protocol.shared_dir import SharedDir
from controller.protocol.values import placeholders


class SweepDefinitions(NamedTuple):
    trial: Definition
    pool: Definition | None
    promoted: Definition | None
    notify: Doc | None


def define_sweep(
    builder: DefinitionBuilder, name: str, spec: Doc, labels: Doc, choices: EnvironmentChoices, tag: str
) -> SweepDefinitions:
    template, labels = spec["template"], {**labels, "sweep": name}
    # A Profile's webhook hears of the sweep, and not of each of its thousands of trials.
    quiet = template if "notify" in template else {**template, "notify": None}
    trial = builder.define(quiet, labels, choices, spec.get("maxParallel") or 0)
    promoted = builder.define(quiet, labels, choices) if spec.get("promote") is not None else None
    own = {"notify": spec["notify"]} if "notify" in spec else {}
    notify = overlay(builder.layers(template, choices).defaults, own).get("notify")
    if spec.get("pool") is None:
        return SweepDefinitions(trial, None, promoted, notify)
    spool = SharedDir(trial.roots[0], tag).pool(name)
    written = _pool_job(spec["pool"], trial, _requests(spec, trial), spool)
    pool = define(written, written, trial.target, trial.roots, labels=labels)
    kept = {field: getattr(trial, field) for field in ("labels", "profile", "backend", "origins", "parallel")}
    return SweepDefinitions(
        define(trial.written, trial.spec, Target("pool", spool), trial.roots, **kept), pool, promoted, notify
    )


def check_notify(parts: SweepDefinitions) -> Findings:
    if parts.notify is not None and not parts.notify.get("webhook"):
        yield ("notify", "webhook"), "is required"


def check_pool(spec: Doc, trial: Definition) -> Findings:
    if (pool := spec.get("pool")) is None:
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
    for path, name in placeholders(pool):
        yield ("pool", *path), f"is shared by all trials, so it cannot use {name}"
    shared = {
        "slurm": trial.spec.get("slurm"),
        "resources": {"gpuType": trial.spec.get("resources", {}).get("gpuType")},
    }
    for path, name in placeholders(shared):
        if name.startswith("params."):
            yield ("template", *path), f"goes to the pool, which all trials share, so it cannot use {name}"
    for field in {"mpi", "srunArgs"} & trial.spec.get("slurm", {}).keys():
        yield ("template", "slurm", field), "cannot be used in a pool, where no srun starts the trials"
    if resolve.uses_pyxis(trial.spec):
        yield (
            ("template", "container"),
            "Pyxis cannot be used in a pool, where no srun starts the trials; use apptainer",
        )
    lead = trial.spec.get("checkpoint", {}).get("lead")
    if lead and pool.get("time") and "${{" not in pool["time"] and parse_duration(lead) >= parse_duration(pool["time"]):
        yield ("pool", "time"), "must be longer than the template's checkpoint.lead"


def _requests(spec: Doc, trial: Definition) -> list[Request]:
    points = distinct_placements(trial.spec, sample_points(spec, trial.spec))
    return [resolve.request(trial.spec, point, user_name()) for point in points]


def _slots(pool: Doc, requests: Sequence[Request]) -> tuple[int, int, int]:
    gpus = pool.get("gpusPerNode") or 0
    filling = max(each.cpus_per_node * max(1, gpus // (each.gpus_per_node or 1)) for each in requests)
    return pool.get("nodes") or 1, pool.get("cpusPerNode") or filling, gpus


def _memory(request: Request, cpus: int, gpus: int) -> int:
    """What a node full of such trials asks for."""
    count = min(cpus // request.cpus_per_node, gpus // request.gpus_per_node if request.gpus_per_node else math.inf)
    each = (
        request.memory
        or request.memory_per_gpu * request.gpus_per_node
        or request.memory_per_cpu * request.cpus_per_node
    )
    return int(count * each)


def _pool_job(pool: Doc, trial: Definition, requests: Sequence[Request], spool: str) -> Doc:
    nodes, cpus, gpus = _slots(pool, requests)
    needed = max(_memory(each, cpus, gpus) for each in requests)
    memory = "all" if any(each.memory == 0 for each in requests) else needed and format_memory(needed)
    resources = {
        "nodes": nodes,
        "tasksPerNode": 1,
        "cpusPerTask": cpus,
        "gpusPerNode": gpus,
        "gpuType": trial.spec.get("resources", {}).get("gpuType"),
        "memory": pool.get("memory") or memory,
        "time": pool.get("time"),
    }
    lead = trial.spec.get("checkpoint", {}).get("lead")
    return {
        "command": ["pool", spool, str(nodes), str(cpus), str(gpus)],  # the runner's arguments; see orders.compose
        "workingDir": "/",
        "resources": {field: value for field, value in resources.items() if value},
        "slurm": trial.spec.get("slurm", {}),
        "checkpoint": {"lead": format_duration(parse_duration(lead) + 2)} if lead else {},
        "restart": {"timeouts": "unlimited", "errors": 3, "via": trial.spec.get("restart", {}).get("via", "requeue")},
    }
