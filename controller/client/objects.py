"""What the public Client returns. Each has the keys of `ctl get -o json`, in snake case."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Attempt:
    """One start of a Job's program. Times are ISO 8601 text, in UTC."""

    number: int
    slurm_job_id: str
    nodes: list[str]
    start_time: str | None
    end_time: str | None
    exit_code: int | None
    checkpoint: str | None
    outcome: str | None
    message: str
    params: dict[str, Any] | None
    commit: str | None
    dirty: bool | None
    generation: int | None
    peak_memory: int | None


@dataclass(frozen=True)
class Progress:
    """How far a Job has come, where its metrics say."""

    step: float | None
    total: int | None
    seconds_left: int | None


@dataclass(frozen=True)
class JobStatus:
    """The state of a Job's run."""

    phase: str
    reason: str
    message: str
    run_id: str
    run_dir: str
    slurm_job_id: str | None
    commit: str | None
    creation_time: str
    completion_time: str | None
    collected: bool
    stale: bool
    metrics: dict[str, float | str]
    progress: Progress
    warnings: list[str]
    attempts: list[Attempt]


@dataclass(frozen=True)
class Job:
    """A Job, with its spec as in YAML."""

    name: str
    labels: dict[str, str]
    spec: dict[str, Any]
    status: JobStatus


@dataclass(frozen=True)
class Best:
    """A sweep's best trial."""

    name: str
    params: dict[str, Any]
    value: float


@dataclass(frozen=True)
class SweepStatus:
    """The state of a Sweep. `trials` counts them by phase."""

    phase: str
    reason: str
    message: str
    creation_time: str
    stale: bool
    trials: dict[str, int]
    best: Best | None


@dataclass(frozen=True)
class Sweep:
    """A Sweep, with its spec as in YAML."""

    name: str
    labels: dict[str, str]
    spec: dict[str, Any]
    status: SweepStatus


@dataclass(frozen=True)
class Change:
    """What an apply did to one object. `action` is created, configured, unchanged, pruned or rerun."""

    kind: str
    name: str
    action: str
    effect: str


def from_document(document: dict[str, Any]) -> Job | Sweep:
    status, common = document["status"], {**document["metadata"], "spec": document["spec"]}
    if document["kind"] == "Sweep":
        best = status["best"] and _built(Best, status["best"])
        return Sweep(**common, status=_built(SweepStatus, status | {"best": best}))
    inner = {
        "progress": _built(Progress, status["progress"]),
        "attempts": [_built(Attempt, each) for each in status["attempts"]],
    }
    return Job(**common, status=_built(JobStatus, status | inner))


def _built(kind: type[T], data: dict[str, Any]) -> T:
    values = {re.sub("(?=[A-Z])", "_", key).lower(): value for key, value in data.items()}
    return kind(**{field.name: values[field.name] for field in dataclasses.fields(kind)})  # type: ignore[arg-type]
