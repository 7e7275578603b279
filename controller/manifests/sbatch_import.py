"""`ctl import`: a Job or a Sweep that does what an sbatch script does."""

import contextlib
import itertools
import math
import re
import signal
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from controller.manifests.job_checks import owned_flag
from controller.manifests.sbatch_options import Option, from_pbs_line, from_sbatch_line
from controller.model.errors import Refused
from controller.model.spec.fields import Block, Field
from controller.model.spec.job import JobSpec
from controller.model.spec.objects import API_VERSION
from controller.model.spec.placement import Mail, Resources, Slurm
from controller.model.spec.policy import Checkpoint, Restart
from controller.model.spec.sweep import Steps, SweepSpec
from controller.model.sweep import LONGEST_SWEEP_NAME, MOST_POINTS
from controller.model.units import format_duration, format_memory, parse_duration, parse_memory
from controller.protocol.codec import Doc

_NOTES = {
    r"\$\{\{": "the script holds ${{, which ctl takes for a placeholder",
    r"^#SBATCH": "#SBATCH lines after the first command stay comments, as they do for sbatch",
    r"scontrol\s+requeue|^\s*sbatch\b": "the script restarts itself; remove that, and add a checkpoint block",
}


class Imported(NamedTuple):
    document: Doc
    notes: list[str]  # what could not be carried over


def import_script(file: str, script: str, arguments: Sequence[str] = ()) -> Imported:
    lines = script.replace("\r\n", "\n").split("\n")
    shebang = lines.pop(0)[2:] if lines[0].startswith("#!") else ""
    # As in sbatch, directives end at the first command.
    start = next((at for at, line in enumerate(lines) if line.strip() and not line.lstrip().startswith("#")), None)
    if start is None:
        raise Refused([f"{file}: has no commands to run"])
    builder = _Builder(re.sub(r"\.\w+$", "", file.rpartition("/")[2]))
    header = list(enumerate(lines[:start], 2 if shebang else 1))
    ignores_pbs = any(line.startswith("#SBATCH") and "--ignore-pbs" in line for _, line in header)
    for mark, read in (*([] if ignores_pbs else [("#PBS", from_pbs_line)]), ("#SBATCH", from_sbatch_line)):
        for number, line in (each for each in header if each[1].startswith(mark)):
            try:
                for option in read(line.removeprefix(mark)):
                    builder.take(option)
            except ValueError as error:
                raise Refused([f"{file}:{number}: {error}"]) from None
    return builder.finish("\n".join(lines[start:]), shebang.split() or ["bash"], arguments)


def _time(value: str) -> str:
    is_endless = value.lower() in ("-1", "infinite", "unlimited")
    seconds = 0 if is_endless else parse_duration(re.sub(r"^(\d+):(\d+)$", r"\1m\2s", value), bare_minutes=True)
    if not seconds:
        raise LookupError
    return format_duration(math.ceil(seconds / 60) * 60)


def _memory(value: str) -> str:
    if re.fullmatch(r"0+[KMGTB]*", value.upper()):
        raise LookupError
    return format_memory(parse_memory(value + "M" * value.isdecimal()))


def _count(value: str) -> int:
    if not value.isdecimal() or not int(value):
        raise LookupError
    return int(value)


def _nodes(value: str) -> int | Doc:
    low, dash, high = value.partition("-")
    return {"min": _count(low), "max": _count(high)} if dash else _count(value)


# The options that are one field each. A converter raises LookupError for a value that must stay an argument.
_FIELDS: dict[str, tuple[type[Block], Field[Any], Callable[[str], Any]]] = {
    "nodes": (Resources, Resources.nodes, _nodes),
    "ntasks-per-node": (Resources, Resources.tasks_per_node, _count),
    "cpus-per-task": (Resources, Resources.cpus_per_task, _count),
    "time": (Resources, Resources.time, _time),
    "mem": (
        Resources,
        Resources.memory,
        lambda value: "all" if re.fullmatch(r"(?i)0+[KMGTB]*", value) else _memory(value),
    ),
    "mem-per-gpu": (Resources, Resources.memory_per_gpu, _memory),
    "mem-per-cpu": (Resources, Resources.memory_per_cpu, _memory),
    "segment": (Slurm, Slurm.segment, _count),
    "chdir": (JobSpec, JobSpec.working_dir, str),
    "input": (JobSpec, JobSpec.stdin, str),
    "mail-user": (Mail, Mail.user, str),
    **{
        field.key: (Slurm, field, str)
        for field in (
            Slurm.partition,
            Slurm.account,
            Slurm.qos,
            Slurm.constraint,
            Slurm.reservation,
            Slurm.exclude,
            Slurm.comment,
            Slurm.network,
        )
    },
}


class _Builder:
    def __init__(self, name: str) -> None:
        self._name = name
        self._blocks: dict[type[Block], Doc] = {}
        self._extra: dict[str, str] = {}  # arguments for sbatch, by the option's name
        self._env: dict[str, str] = {}
        self._indexes: list[int] = []
        self._throttle = 0
        self._is_singleton = False
        self._notes: list[str] = []

    def take(self, option: Option) -> None:
        """Take in one option. As in sbatch, a later one replaces an earlier one of its name."""
        name, value = option
        flag = f"--{name}" if value is None else f"--{name}={value}"
        self._extra.pop(name, None)
        try:
            self._carry_over(name, value or "")
        except LookupError:
            if why := owned_flag("sbatchArgs", flag):
                self._notes.append(f"{flag} was left out: {why}")
            else:
                self._extra[name] = flag

    def finish(self, body: str, interpreter: list[str], arguments: Sequence[str]) -> Imported:
        name = (
            re.sub(r"[^a-z0-9]+", "-", self._name.lower())[: LONGEST_SWEEP_NAME if self._indexes else 63].strip("-")
            or "imported"
        )
        self._notes += [note for pattern, note in _NOTES.items() if re.search(pattern, body, re.M)]
        if not arguments and re.search(r"\$\{?[1-9@]", body):
            self._notes.append("if the script takes arguments, give them after --, or add args")
        if workers := re.search(r"--nproc[-_]per[-_]node[= ]+(\d+)", body):
            advice = f"to have ctl start torchrun instead, set launcher: torchrun and tasksPerNode: {workers[1]}"
            self._notes.append(f"the script starts its own workers, as it did; {advice}")
        if "SLURM_JOB_NAME" in body and (name != self._name or self._indexes):
            self._env["SLURM_JOB_NAME"] = self._name
        spec = self._job(body, interpreter, arguments, name)
        kind, whole = ("Sweep", self._sweep(spec).data) if self._indexes else ("Job", spec.data)
        return Imported(
            {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": whole}, self._notes
        )

    def _job(self, body: str, interpreter: list[str], arguments: Sequence[str], name: str) -> JobSpec:
        resources, mail = Resources(self._blocks.get(Resources, {})), self._blocks.get(Mail)
        slurm = Slurm(self._blocks.get(Slurm, {})).replace(
            mail=mail and {Mail.on.key: [], **mail}, sbatch_args=list(self._extra.values()) or None
        )
        checkpoint = Checkpoint(self._blocks[Checkpoint]) if Checkpoint in self._blocks else None
        if checkpoint and 0 < resources.time <= (checkpoint.lead or 0):
            checkpoint = checkpoint.without(Checkpoint.lead)
        spec = JobSpec(self._blocks.get(JobSpec, {})).replace(
            resources=resources.data or None,
            slurm=slurm.without_nulls().data or None,
            checkpoint=checkpoint and checkpoint.data,
            restart=self._blocks.get(Restart),
            singleton=name if self._is_singleton else None,
            env=self._env or None,
            interpreter=interpreter,
            args=list(arguments) or None,
            command=body,
        )
        return spec.without_nulls()

    def _sweep(self, job: JobSpec) -> SweepSpec:
        indexes = self._indexes
        gaps = {after - before for before, after in itertools.pairwise(indexes)}
        step = min(gaps) if len(gaps) == 1 else 1
        facts = {
            "ID": "${{ params.index }}",
            "MIN": indexes[0],
            "MAX": indexes[-1],
            "COUNT": len(indexes),
            "STEP": step,
        }
        template = job.replace(
            env={**job.env, **{f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in facts.items()}}
        )
        steps = Steps({}).replace(from_=indexes[0], to=indexes[-1], step=step).data
        varied = {"ranges": {"index": steps}} if len(gaps) == 1 else {"grid": {"index": indexes}}
        return (
            SweepSpec({}).replace(**varied, max_parallel=self._throttle or None, template=template.data).without_nulls()
        )

    def _carry_over(self, name: str, value: str) -> None:
        """Set the fields that an option stands for. Raises LookupError if it has none."""
        gpus = re.fullmatch(
            r"gpu(?::(?!\d+$)([\w.-]+))?(?::([1-9]\d*))?", f"gpu:{value}" if name == "gpus-per-node" else value
        )
        if name == "job-name":
            self._name = value
        elif name == "array":
            self._array(value)
        elif name == "signal":
            self._signal(value)
        elif name in ("gres", "gpus-per-node") and gpus:
            self._set(Resources, gpus_per_node=int(gpus[2] or 1), gpu_type=gpus[1])
            self._set(Slurm, gpu_option="gres" if name == "gres" else None)
        elif name == "exclusive" and not value:
            self._set(Slurm, exclusive=True)
        elif name == "mail-type" and {*value.upper().split(",")} <= {*(Mail.on.kind.items or Mail.on.kind).choices}:
            self._set(
                Mail,
                on=list(dict.fromkeys([*self._blocks.get(Mail, {}).get(Mail.on.key, ()), *value.upper().split(",")])),
            )
        elif name == "no-requeue":
            self._set(Restart, via="resubmit", preemptions=0, node_failures=0)
        elif name == "dependency" and "singleton" in (others := value.split(",")):
            self._is_singleton = True
            others.remove("singleton")
            self._extra.update({name: f"--{name}={','.join(others)}"} if others else {})
        elif name == "export" and not re.fullmatch(r"(?i)none|nil", value):
            self._env.update(re.findall(r"(?:^|,)(\w+)=([^,]*)", value))
        elif name not in ("requeue", "ignore-pbs") and (name, value) != ("open-mode", "append"):  # as ctl does anyway
            block, field, convert = _FIELDS[name]
            self._blocks.get(block, {}).pop(field.key, None)
            self._set(block, **{field.name: convert(value)})

    def _array(self, value: str) -> None:
        listed, _, throttle = value.strip("[]").partition("%")
        spans = [
            re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d*))?)?", each.strip("[] ")) for each in listed.split(",")
        ]
        ranges = [range(int(each[1]), int(each[2] or each[1]) + 1, int(each[3] or 1)) for each in spans if each]
        if (
            len(ranges) < len(spans)
            or not 0 < sum(map(len, ranges)) <= MOST_POINTS
            or not (throttle or "0").isdecimal()
        ):
            raise ValueError(f"--array={value} must list from 1 to {MOST_POINTS:,} indexes, like 0-9:2,15%4")
        self._indexes, self._throttle = sorted({index for each in ranges for index in each}), int(throttle or 0)

    def _signal(self, value: str) -> None:
        flags, name, seconds = re.fullmatch(r"(?:([RB]+):)?(?:SIG)?([^@]*)@?(\d*).*", value.upper()).groups()  # type: ignore[union-attr]
        with contextlib.suppress(ValueError):
            name = signal.Signals(int(name)).name.removeprefix("SIG")
        if name not in Checkpoint.signal.kind.choices:
            raise LookupError
        whom = "script" if "B" in (flags or "") else "steps"
        self._set(Checkpoint, signal=name, lead=format_duration(int(seconds or 60)), warn=whom)
        self._set(Restart, timeouts=0)  # under sbatch, the warning alone starts nothing again

    def _set(self, block: type[Block], **fields: object) -> None:
        self._blocks[block] = block(self._blocks.get(block, {})).replace(**fields).without_nulls().data
