"""From a spec to what each party needs: a Request for the scheduler, a Launch and a Policy for the runner."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from controller.model.definition import Definition, RunContext
from controller.model.units import parse_duration, parse_memory
from controller.protocol.codec import Doc
from controller.protocol.order import Checkpointing, Container, Launch, Liveness, Policy, Rule
from controller.protocol.values import fill, param_values, placeholders, text

_LARGEST_SEGMENT = 18  # the nodes of one NVL72 rack


class Request(NamedTuple):
    """What to ask of the scheduler. Zero and empty mean unasked."""

    nodes: int = 0
    tasks_per_node: int = 0
    cpus_per_task: int = 0
    gpus_per_node: int = 0
    gpu_type: str = ""
    memory: int | None = None  # in mebibytes; 0 is all that a node has
    memory_per_gpu: int = 0
    memory_per_cpu: int = 0
    time: float = 0
    partition: str = ""
    account: str = ""
    qos: str = ""
    constraint: str = ""
    reservation: str = ""
    exclude: str = ""
    exclusive: bool = False
    comment: str = ""
    mail_user: str = ""
    mail_on: tuple[str, ...] = ()
    network: str = ""
    segment: int = 0
    extra: tuple[str, ...] = ()
    requeue: bool = True

    @property
    def cpus_per_node(self) -> int:
        return (self.tasks_per_node or 1) * (self.cpus_per_task or 1)


def launcher_of(spec: Doc) -> str:
    return str(spec.get("launcher") or ("srun" if spec.get("python") else "once"))


def placement_params(spec: Doc) -> list[str]:
    """The params on which the request depends. Trials that agree on them can share an array."""
    used = placeholders([spec.get("resources"), spec.get("slurm")])
    return sorted({name.split(".")[1] for _, name in used if name.startswith("params.")})


def request(spec: Doc, point: Doc, user: str) -> Request:
    resources, slurm = _filled(spec, "resources", point, user), _filled(spec, "slurm", point, user)
    nodes, tasks, gpus, cpus = (_count(resources, field) for field in _COUNTS)
    launcher = launcher_of(spec)
    if launcher == "srun":
        tasks = tasks or gpus
    elif launcher == "torchrun":  # one task a node, with the CPUs of all its workers
        tasks, cpus = 1, cpus * (tasks or gpus or 1)
    memory, mail = resources.get("memory"), slurm.get("mail", {})
    return Request(
        nodes=nodes,
        tasks_per_node=tasks,
        cpus_per_task=cpus,
        gpus_per_node=gpus,
        gpu_type=resources.get("gpuType", ""),
        memory=None if memory is None else 0 if memory == "all" else parse_memory(memory),
        memory_per_gpu=parse_memory(resources["memoryPerGpu"]) if "memoryPerGpu" in resources else 0,
        memory_per_cpu=parse_memory(resources["memoryPerCpu"]) if "memoryPerCpu" in resources else 0,
        time=parse_duration(resources.get("time", "0"), bare_minutes=True),
        exclusive=slurm.get("exclusive", False),
        mail_user=mail.get("user", ""),
        mail_on=tuple(mail.get("on", ["END", "FAIL"] if mail else [])),
        segment=_segment(slurm.get("segment", 0), nodes, gpus or _count(resources, "tasksPerNode")),
        extra=tuple(slurm.get("sbatchArgs", ())),
        requeue=spec.get("restart", {}).get("via") != "resubmit",
        **{field: slurm.get(field, "") for field in _WORDS},
    )


def launch(definition: Definition, context: RunContext, point: Doc, after: Mapping[str, str]) -> Launch:
    spec = definition.spec
    resources, slurm = (_filled(spec, field, point, context.user) for field in ("resources", "slurm"))
    nodes, tasks, gpus, cpus = (_count(resources, field) for field in _COUNTS)
    return Launch(
        project=context.project,
        user=context.user,
        work=definition.work,
        launcher=launcher_of(spec),
        command=spec.get("command"),
        python=spec.get("python"),
        params=spec.get("params", {}),
        env=spec.get("env", {}),
        files=spec.get("files", {}),
        secrets={name: secret["file"] for name, secret in spec.get("secrets", {}).items()},
        after=dict(after),
        working_dir=spec.get("workingDir", ""),
        container=container(spec),
        setup=spec.get("setup", ""),
        task_setup=spec.get("taskSetup", ""),
        tasks_per_domain=spec.get("numa", {}).get("tasksPerDomain", 0),
        interface=spec.get("interface", ""),
        nodes=nodes or 1,
        tasks_per_node=tasks or gpus or 1,
        gpus_per_node=gpus,
        cpus_per_task=cpus,
        time=parse_duration(resources.get("time", "0"), bare_minutes=True),
        srun_args=(*([f"--mpi={slurm['mpi']}"] if "mpi" in slurm else []), *slurm.get("srunArgs", ())),
    )


def container(spec: Doc) -> Container | None:
    given = spec.get("container")
    if not given:
        return None
    runtime = given.get("runtime") or ("apptainer" if given["image"].endswith(".sif") else "pyxis")
    return Container(given["image"], runtime, tuple(given.get("mounts", ())))


def uses_pyxis(spec: Doc) -> bool:
    return (given := container(spec)) is not None and given.runtime == "pyxis"


def policy(definition: Definition) -> Policy:
    spec, restart = definition.spec, definition.spec.get("restart", {})
    checkpoint, liveness = spec.get("checkpoint"), spec.get("liveness")
    # A trial may start just before its pool ends, so even one that cannot resume deserves another try.
    timeouts = 30 if checkpoint is not None or "doneWhen" in spec else 2 if definition.target.kind == "pool" else 0

    def budget(field: str, default: int | None) -> int | None:
        limit = restart.get(field, default)
        return None if limit in (None, "unlimited") else int(limit)

    return Policy(
        checkpoint=None if checkpoint is None else _checkpointing(checkpoint, spec.get("retain", {})),
        signal=(checkpoint or {}).get("signal") or ("USR2" if spec.get("python") else "TERM"),
        preemptions=budget("preemptions", None),
        timeouts=budget("timeouts", timeouts),
        node_failures=budget("nodeFailures", 10),
        errors=budget("errors", 0),
        backoff=parse_duration(restart.get("backoff", "10s")),
        rules=tuple(map(_rule, restart.get("rules", ()))),
        requeue=restart.get("via") != "resubmit",
        done_when=spec.get("doneWhen", ""),
        liveness=_liveness(liveness) if liveness else None,
    )


_COUNTS = ("nodes", "tasksPerNode", "gpusPerNode", "cpusPerTask")
_WORDS = ("partition", "account", "qos", "constraint", "reservation", "exclude", "comment", "network")


def _filled(spec: Doc, field: str, point: Doc, user: str) -> Doc:
    def each(data: Any) -> Any:
        if isinstance(data, dict):
            return {key: each(item) for key, item in data.items()}
        if isinstance(data, list):
            return [each(item) for item in data]
        return fill(data, values) if isinstance(data, str) else data

    values = {"user": user, **param_values({**spec.get("params", {}), **point})}
    filled: Doc = each(spec.get(field, {}))
    return filled


def _count(resources: Doc, field: str) -> int:
    given = text(resources.get(field, 0))
    if not (given.isascii() and given.isdigit()):
        raise ValueError(f'{field} would be "{given}", which is not a whole number')
    return int(given)


def _segment(given: int | str, nodes: int, gpus: int) -> int:
    if given != "auto":
        return int(given)
    if nodes <= _LARGEST_SEGMENT or gpus != 4:
        return 0
    return max(size for size in range(1, _LARGEST_SEGMENT + 1) if nodes % size == 0)


def _checkpointing(given: Doc, retain: Doc) -> Checkpointing:
    return Checkpointing(
        path=given.get("path", ""),
        order_by=given.get("orderBy", "name"),
        complete_when=given.get("completeWhen", ""),
        incomplete_when=given.get("incompleteWhen", ""),
        resume_args=tuple(given.get("resumeArgs", ())),
        lead=parse_duration(given["lead"]) if "lead" in given else None,
        keep=retain.get("checkpoints", 0),
    )


def _rule(given: Doc) -> Rule:
    codes = tuple(given.get("exitCodes") or ())
    return Rule(given["action"], codes, given.get("logMatches") or "", bool(given.get("avoidNode")))


def _liveness(given: Doc) -> Liveness:
    silent_for = parse_duration(given["silentFor"])
    return Liveness(silent_for, parse_duration(given.get("startupGrace", "0")), given.get("file", ""))
