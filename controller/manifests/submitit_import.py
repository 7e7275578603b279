"""From what a script has given to submitit's SlurmExecutor to a spec. This is a pure function."""

import re
import shlex
from typing import NamedTuple

from controller.manifests.job_checks import owned_flag
from controller.model.errors import CtlError
from controller.model.spec.fields import with_value
from controller.model.units import parse_duration
from controller.protocol.codec import Doc

_FIELDS = {
    "nodes": "resources.nodes",
    "ntasks_per_node": "resources.tasksPerNode",
    "cpus_per_task": "resources.cpusPerTask",
    "time": "resources.time",
    "mem": "resources.memory",
    "mem_per_gpu": "resources.memoryPerGpu",
    "mem_per_cpu": "resources.memoryPerCpu",
    "mail_user": "slurm.mail.user",
    **{
        name: f"slurm.{name}"
        for name in ("partition", "account", "qos", "constraint", "exclude", "comment", "reservation")
    },
}
# These need no flag of Slurm's: ctl sees to them in another way, or they are what it does anyway.
_HANDLED = (
    "job_name",
    "setup",
    "teardown",
    "signal_delay_s",
    "array_parallelism",
    "srun_args",
    "use_srun",
    "stderr_to_stdout",
    "requeue",
)


class Submission(NamedTuple):
    """One call of `submit` or `map_array`, as bridge/executor.py reports it."""

    parameters: Doc
    python: str
    folder: str
    pickles: str  # the folder that holds them, named by their indexes
    size: int
    timeouts: int
    cwd: str
    environment: dict[str, str]


def spec_of(submission: Submission, resume: str) -> Doc:
    """Return the spec of a Job, or for an array of a Sweep. `resume` is FIELD=GLOB, or empty."""
    given = {"time": 5, "nodes": 1, **submission.parameters}
    given |= {name.replace("-", "_"): value for name, value in (given.pop("additional_parameters", None) or {}).items()}
    given = {
        name: value
        for name, value in given.items()
        if value not in (None, "") and (value is not False or name == "use_srun")
    }
    if "num_gpus" in given:
        given.setdefault("gpus_per_node", given.pop("num_gpus"))
    if len(python := shlex.split(submission.python)) != 1:
        raise CtlError(
            "ctl cannot honour the parameter python when it is several words; use --set container.image=... or setup"
        )
    index = "${{ params.task }}" if submission.size > 1 else "0"
    spec: Doc = {
        "python": {
            "submission": f"{submission.pickles}/{index}.pkl",
            "folder": submission.folder,
            "executable": python[0],
        },
        "workingDir": submission.cwd,
        "launcher": "srun" if given.get("use_srun", True) else "once",
        "resources": {"tasksPerNode": 1},
        "checkpoint": {},
        "restart": {"timeouts": submission.timeouts},
    }
    for name, value in given.items():
        if name not in _HANDLED:
            spec = _with_parameter(spec, name, value)
    spec |= {name: "\n".join(given[name]) for name in ("setup", "teardown") if given.get(name)}
    if given.get("srun_args"):
        spec = with_value(spec, "slurm.srunArgs", _joined(given["srun_args"]))
    if (lead := given.get("signal_delay_s", 90)) < parse_duration(str(given["time"]), bare_minutes=True):
        spec["checkpoint"]["lead"] = f"{lead}s"
    if resume:
        spec = _resuming(spec, submission.folder, resume)
    if submission.size == 1:
        return spec
    sweep = {"template": spec, "ranges": {"task": {"from": 0, "to": submission.size - 1}}}
    parallel = given.get("array_parallelism", 256)
    return sweep | ({"maxParallel": parallel} if parallel < submission.size else {})


def _with_parameter(spec: Doc, name: str, value: object) -> Doc:
    if name == "gpus_per_node" or (name == "gres" and re.fullmatch(r"gpu(:[\w.-]+)?:\d+", str(value))):
        kind, _, count = str(value).removeprefix("gpu:").rpartition(":")
        spec = with_value(spec, "resources.gpuType", kind) if kind else spec
        spec = with_value(spec, "slurm.gpuOption", "gres") if name == "gres" else spec
        return with_value(spec, "resources.gpusPerNode", count)
    if name.startswith("mem") and name in _FIELDS:
        amount = "all" if re.fullmatch(r"0+[A-Z]*", str(value)) else f"{value}M" if str(value).isdecimal() else value
        return with_value(spec, _FIELDS[name], amount)
    if name in _FIELDS:
        return with_value(spec, _FIELDS[name], value)
    if name == "exclusive" and value is True:
        return with_value(spec, "slurm.exclusive", True)
    flag = f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
    if why := owned_flag("sbatchArgs", flag):
        raise CtlError(f"ctl cannot honour the parameter {name}: {why}")
    return with_value(spec, "slurm.sbatchArgs", [*spec.get("slurm", {}).get("sbatchArgs", ()), flag])


def _resuming(spec: Doc, folder: str, resume: str) -> Doc:
    field, equals, pattern = resume.partition("=")
    if not equals or re.search("%[Aat]", folder):
        raise CtlError("--resume takes FIELD=GLOB, as in args.resume=checkpoint.pth, and a folder with no % but %j")
    path = pattern if pattern.startswith("/") else f"{folder}/{pattern}"
    spec = with_value(spec, "python.resume", field)
    return with_value(spec, "checkpoint.path", path.replace("%j", "${{ run.firstJobId }}"))


def _joined(arguments: list[str]) -> list[str]:
    """Return srun's arguments with each option and its value as one word."""
    options: list[str] = []
    for word in shlex.split(" ".join(arguments)):
        if word.startswith("-") or not options:
            options.append(word)
        else:
            options[-1] += f"={word}" if options[-1].startswith("--") else word
    return [each for each in options if each not in ("--unbuffered", "-u")]
