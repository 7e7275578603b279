"""From a spec to what each party needs: a Request for the scheduler, a Launch and a Policy for the runner."""

import math
import re
from typing import NamedTuple, TypeVar

from controller.model.definition import Definition, RunContext
from controller.model.spec.fields import Block
from controller.model.spec.job import JobSpec
from controller.model.spec.policy import Metrics, Restart
from controller.protocol.codec import Doc
from controller.protocol.order import Checkpointing, Container, Launch, Liveness, MetricsSource, Policy, Rule
from controller.protocol.values import fill_text, param_values

T = TypeVar("T")

_LARGEST_SEGMENT = 18  # the nodes of one NVL72 rack
_COUNTING_ARGUMENT = re.compile(r"-[cnN]|--(nodes|mincpus|cpus|[\w-]*task)")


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
    max_nodes: int = 0  # for a range, of which `nodes` is the least
    min_time: float = 0
    min_cpus: int = 0  # on each node, where the tasks are not counted

    gpu_option: str = "gpus-per-node"

    @property
    def most_gpus(self) -> int:
        return (self.max_nodes or self.nodes or 1) * self.gpus_per_node

    @property
    def memory_per_node(self) -> int:
        """In mebibytes, or 0 if it is left to Slurm."""
        return self.memory or self.memory_per_gpu * self.gpus_per_node or self.memory_per_cpu * self.cpus_per_node

    @property
    def cpus_per_node(self) -> int:
        return self.min_cpus or (self.tasks_per_node or 1) * (self.cpus_per_task or 1)


def request(spec: JobSpec, point: Doc, user: str, out_of_memory: int = 0) -> Request:
    """Return what to ask for, given how often the run has run out of memory."""
    spec = spec.placed(point, user)
    restart, amounts = spec.restart, memory_amounts(spec)
    resources, slurm = spec.resources, spec.slurm
    tasks, gpus, cpus = resources.tasks_per_node, resources.gpus_per_node, resources.cpus_per_task
    if spec.effective_launcher == "srun":
        tasks = tasks or gpus
    elif spec.effective_launcher == "torchrun":  # one task a node, with the CPUs of all its workers
        workers = tasks or gpus or 1
        # With no cpusPerTask, it asks for a task for each worker: unlike --cpus-per-task, that leaves a site's
        # DefCpuPerGPU to give more. Its srun still starts one.
        tasks, cpus = (1, cpus * workers) if cpus else (workers, 0)
    # Slurm 22.05 grants a range no more nodes than its minimum times --ntasks-per-node. So a range asks only for the
    # CPUs, where ctl's own srun will count the tasks.
    is_range = resources.nodes.max > resources.nodes.min
    min_cpus = tasks * (cpus or 1) if is_range and _counts_its_tasks(spec) else 0
    grown = {field.name: amounts[min(out_of_memory, len(amounts) - 1)] for field in resources.memory_fields if amounts}
    return _by_name(
        Request,
        resources,
        slurm,
        tasks_per_node=0 if min_cpus else tasks,
        cpus_per_task=cpus,
        min_cpus=min_cpus,
        mail_user=slurm.mail.user,
        mail_on=slurm.mail.on if slurm.mail.data else (),
        nodes=resources.nodes.min,
        max_nodes=resources.nodes.max if is_range else 0,
        **grown,
        segment=_segment(slurm.segment, resources.nodes.min, gpus or resources.tasks_per_node),
        extra=slurm.sbatch_args,
        # Also under `via: resubmit`, since a node that can neither start a job nor requeue it cancels it.
        requeue=restart.via == "requeue" or (restart.preemptions, restart.node_failures) != (0, 0),
    )


def _counts_its_tasks(spec: JobSpec) -> bool:
    """Return whether ctl starts the tasks, with no argument of the user's that counts them, or counts by them."""
    arguments = (*spec.slurm.sbatch_args, *spec.slurm.srun_args)
    return spec.effective_launcher != "once" and not any(map(_COUNTING_ARGUMENT.match, arguments))


def memory_amounts(spec: JobSpec) -> list[int]:
    """Return the amounts that `restart.memory` asks for in turn, or none if it is not set."""
    growth, fields = spec.restart.memory, spec.resources.memory_fields
    if not growth or not fields or growth.factor <= 1:
        return []
    amounts = [getattr(spec.resources, fields[0].name)]
    while 0 < amounts[-1] < growth.max:
        amounts.append(min(math.ceil(amounts[-1] * growth.factor), growth.max))
    return amounts


def launch(definition: Definition, context: RunContext, point: Doc) -> Launch:
    spec = definition.spec.placed(point, context.user)
    resources, slurm, container = spec.resources, spec.slurm, spec.container
    return _by_name(
        Launch,
        spec,
        resources,
        spec.numa,
        project=context.project,
        user=context.user,
        work=definition.work,
        launcher=spec.effective_launcher,
        python=spec.python and spec.python.data,
        secrets={name: secret.file for name, secret in spec.secrets.items()},
        after={},
        limits=context.limits,
        commit=context.commit,
        code_changes=context.code.changes,
        first_checkpoint=spec.checkpoint.from_ if spec.checkpoint else "",
        container=container and _by_name(Container, container, runtime=container.effective_runtime),
        nodes=resources.nodes.min or 1,
        tasks_per_node=resources.tasks_per_node or resources.gpus_per_node or 1,
        is_counted=spec.launcher == "torchrun" or not any(re.match("-n|--ntasks", each) for each in slurm.sbatch_args),
        srun_args=(*([f"--mpi={slurm.mpi}"] if slurm.mpi else []), *slurm.srun_args),
    )


def policy(definition: Definition) -> Policy:
    spec = definition.spec
    restart, checkpoint = spec.restart, spec.checkpoint
    # A trial may start just before its pool ends, so even one that cannot resume deserves another try.
    timeouts = 30 if checkpoint or spec.done_when else 2 if definition.target.kind == "pool" else 0
    return _by_name(
        Policy,
        spec,
        restart,
        checkpoint=checkpoint and _by_name(Checkpointing, checkpoint, keep=spec.retain.checkpoints),
        signal=(checkpoint and checkpoint.signal) or ("USR2" if spec.python else "TERM"),
        timeouts=restart.timeouts if restart.gives(Restart.timeouts) else timeouts,
        rules=tuple(_by_name(Rule, rule) for rule in restart.rules),
        requeue=restart.via == "requeue",
        in_place=restart.in_place if restart.gives(Restart.in_place) else bool(checkpoint) and restart.via == "requeue",
        memory_increases=len(memory_amounts(spec)[1:]),
        gpu_hours=spec.budget.gpu_hours,
        metrics=metrics_source(definition),
        liveness=spec.liveness and _by_name(Liveness, spec.liveness),
    )


def total_steps(spec: JobSpec, params: Doc, user: str) -> int:
    """Return the last step, or 0 if the spec does not say."""
    return Metrics(fill_text(spec.metrics.data, {"user": user, **param_values(params)})).total if spec.metrics else 0


def metrics_source(definition: Definition) -> MetricsSource:
    given, rungs = definition.spec.metrics, definition.rungs
    judged = rungs._asdict() if rungs else {}
    return _by_name(MetricsSource, given or Metrics({}), is_live=bool(given or rungs), **judged)


def _by_name(record: type[T], *blocks: Block, **computed: object) -> T:
    """Build a named tuple. Each field that is not given here is copied from the block that has one of its name."""
    names: tuple[str, ...] = record._fields  # type: ignore[attr-defined]
    copied = {name: getattr(block, name) for block in blocks for name in names if hasattr(type(block), name)}
    return record(**(copied | computed))


def _segment(given: int | str, nodes: int, gpus: int) -> int:
    if given != "auto":
        return int(given)
    if nodes <= _LARGEST_SEGMENT or gpus != 4:
        return 0
    return max(size for size in range(1, _LARGEST_SEGMENT + 1) if nodes % size == 0)
