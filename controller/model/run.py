"""A run: one piece of work with one folder. A Job is its current run."""

from enum import StrEnum
from typing import NamedTuple

from controller.model import resolve
from controller.model.definition import Definition, Origin, RunContext, Target
from controller.model.queue import WAITING, QueueEntry
from controller.model.spec.job import JobSpec
from controller.protocol.budget import Verdict, out_of_memory
from controller.protocol.codec import Doc
from controller.protocol.order import Entry, Launch
from controller.protocol.phases import OVER, Phase, Reason
from controller.protocol.placeholders import run_values
from controller.protocol.records import Attempt
from controller.protocol.run_folder import RunFolder


class Role(StrEnum):
    JOB = "job"
    TRIAL = "trial"
    POOL = "pool"
    PROMOTED = "promoted"


class Submission(NamedTuple):
    token: str
    target: Target
    time: float
    work: str  # the definition's digests, as the order has them
    shape: str
    policy: str
    task: int | None = None
    throttle: int = 0
    after: int = 0  # the last attempt before this submission
    job_id: str = ""  # empty until the scheduler is known to have the job
    state: str = "PENDING"
    reason: str = ""
    restarts: int = 0
    is_strange: bool = False  # the reply was
    missing_since: float | None = None  # from the queue, or ended there with its records yet to show
    stop_time: float | None = None
    cancelled: bool = False  # by us
    was_unwatched: bool = False  # it went missing while no controller looked, so Slurm may have run and forgotten it
    idle_since: float | None = None  # when it was first seen still running, although its attempt had ended
    hold_checked: int = 0  # the last requeue whose hold we have tried to shorten
    updatable_to: str = ""  # a shape that Slurm can give the job while it waits
    new_throttle: int | None = None  # which its array gets with that shape

    @property
    def is_held_by_person(self) -> bool:
        return self.reason in ("JobHeldUser", "JobHeldAdmin") or self.state in ("REQUEUE_HOLD", "SPECIAL_EXIT")

    @property
    def is_waiting(self) -> bool:
        return self.state in WAITING

    def is_as_in(self, job: QueueEntry) -> bool:
        return (self.job_id, self.state, self.reason, self.restarts) == (
            job.job_id,
            job.state,
            job.reason,
            job.restarts,
        )


class FalseStart(NamedTuple):
    """A submission that ended before the runner could claim an attempt."""

    time: float
    message: str
    node: str = ""


class Score(NamedTuple):
    objective: str  # the metric or pattern by which it was read
    value: float | None = None
    problem: str = ""
    source: str = ""  # a digest of where it was read, unless that is the default
    rungs: tuple[object, ...] = ()


class Input(NamedTuple):
    """What a run took from one Job or Sweep that it comes after."""

    name: str
    version: str  # see plan/pipelines.py
    folder: str = ""
    values: Doc = {}  # of the placeholders that its spec uses


class Tombstone(NamedTuple):
    """All that is left of a collected run. It keeps the run from being repeated."""

    verdict: Verdict
    finished: float
    attempts: tuple[Attempt, ...] = ()
    score: Score | None = None
    inputs: tuple[Input, ...] = ()


class Run(NamedTuple):
    id: str
    job: str
    definition: Definition
    context: RunContext
    created: float
    origin: Origin = Origin()
    point: Doc = {}  # a trial's own params
    sweep: str = ""
    role: Role = Role.JOB
    position: int = 0  # in its sweep

    # What is wanted. Every change to it raises the generation.
    generation: int = 1
    current: bool = True
    suspended: bool = False
    held: bool = False  # by a sweep that has stopped early
    purge: bool = False
    early_stop: str = ""  # why its sweep has given up on it
    keep: bool | None = None  # overrides `retain`, either way
    epoch: int = 0  # attempts up to this number came before the last retry

    # What has happened.
    observed: int = 0
    checked: bool = False  # its folder has been searched for earlier work
    submission: Submission | None = None
    inputs: tuple[Input, ...] = ()
    attempts: tuple[Attempt, ...] = ()
    false_starts: tuple[FalseStart, ...] = ()
    first_submitted: str = ""  # its first job's id, where that job made no attempt
    not_before: float = 0
    verdict: Verdict | None = None
    finished: float | None = None
    score: Score | None = None
    collected: bool = False
    phase: Phase = Phase.PENDING
    reason: str = ""
    message: str = ""

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.context.root, self.id)

    @property
    def job_id(self) -> str | None:
        """The scheduler's: of its submission, or else of its last attempt."""
        return (self.submission and self.submission.job_id) or (self.attempts[-1].job_id if self.attempts else None)

    @property
    def first_job_id(self) -> str:
        return self.first_submitted or (self.attempts[0].job_id if self.attempts else self.job_id or "")

    @property
    def last_number(self) -> int:
        return self.attempts[-1].number if self.attempts else 0

    @property
    def charged(self) -> list[Attempt]:
        """The attempts that count against the budgets."""
        return [attempt for attempt in self.attempts if attempt.number > self.epoch]

    @property
    def open_attempt(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts and self.attempts[-1].outcome is None else None

    @property
    def is_active(self) -> bool:
        """Whether a pass has anything to do for it. The rest are never loaded."""
        unsettled = self.phase is not Phase.SUSPENDED and self.phase not in OVER
        may_be_running = self.submission is not None or self.open_attempt is not None
        return unsettled or may_be_running or self.observed != self.generation or self.purge

    @property
    def awaits_edit(self) -> bool:
        """Whether its job still asks the scheduler for what the spec said before an edit."""
        own = self.submission
        return own is not None and own.shape != self.definition.shape and own.stop_time is None and not self.verdict

    @property
    def started_params(self) -> Doc | None:
        """The params that its attempts have had, where a Profile's defaults would now give it others."""
        last = self.attempts[-1] if self.attempts else None
        is_same_work = last is not None and last.work == self.definition.work and last.params is not None
        return (
            last.params
            if last and is_same_work and last.params != {**self.definition.spec.params, **self.point}
            else None
        )

    @property
    def params(self) -> Doc:
        started = self.started_params
        return {**self.definition.spec.params, **self.point} if started is None else started

    @property
    def request(self) -> resolve.Request:
        return resolve.request(self.definition.spec, self.params, self.context.user, out_of_memory(self.attempts))

    @property
    def launch(self) -> Launch:
        """How it is started, with as many nodes as it was last granted."""
        launch = resolve.launch(self.definition, self.context, self.params)
        launch = (
            launch._replace(nodes=len(self.attempts[-1].nodes)) if self.attempts and self.attempts[-1].nodes else launch
        )
        return self.with_inputs(launch)

    def with_inputs(self, launch: Launch) -> Launch:
        """Add what it takes from `after`. Until it has been submitted, each value is its name in angle brackets."""
        if not self.inputs:
            names = self.definition.spec.after_placeholders
            return launch._replace(after_values={name: f"<{name}>" for name in names})
        return launch._replace(
            after={each.name: each.folder for each in self.inputs if each.folder},
            after_values={name: value for each in self.inputs for name, value in each.values.items()},
        )

    @property
    def written(self) -> JobSpec:
        """The spec of a Job that would do the same work. For a trial, it holds the trial's own params."""
        written = self.definition.written
        if self.sweep and not written.notify:
            written = written.without(JobSpec.notify)
        return written.replace(params={**written.params, **self.point}) if self.point else written

    @property
    def values(self) -> Doc:
        """The values of the placeholders that are the same for every attempt."""
        entry = Entry(self.id, self.job, params=self.params, first_job_id=self.first_job_id)
        return run_values(self.launch, entry, self.folder)

    @property
    def total_steps(self) -> int:
        return resolve.total_steps(self.definition.spec, self.params, self.context.user)

    @property
    def after(self) -> list[str]:
        return self.definition.spec.after_names

    def belongs_elsewhere(self, cluster: str) -> bool:
        """Return whether it is known to belong to another cluster than this."""
        return bool(cluster and self.context.cluster) and cluster != self.context.cluster

    def submitted(self, shared: Submission, task: int | None) -> "Run":
        """Return the run as one task of a call to the scheduler. It is Queued once that call has a job id."""
        job_id = f"{shared.job_id}_{task}" if shared.job_id and task is not None else shared.job_id
        return self._replace(
            submission=shared._replace(task=task, after=self.last_number, job_id=job_id),
            observed=self.generation,
            checked=True,
            collected=self.collected and not job_id,
            phase=Phase.QUEUED if job_id else Phase.PENDING,
            reason="" if job_id else Reason.SUBMITTING,
            message="",
        )

    def edited(self, **changes: object) -> "Run":
        return self._replace(generation=self.generation + 1, **changes)  # type: ignore[arg-type]


class Event(NamedTuple):
    time: float
    kind: str
    name: str
    reason: str
    message: str
    sweep: str = ""
    warning: bool = False
    actor: str = ""  # the person who caused it, and for a push, the commit

    @classmethod
    def about(
        cls, time: float, kind: str, name: str, reason: str, message: str, *, warning: bool = False, actor: str = ""
    ) -> "Event":
        """Return an event about anything but a sweep's member, whose events name the sweep too."""
        return cls(time, kind, name, reason, message, name if kind == "sweep" else "", warning, actor)
