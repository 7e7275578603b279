"""What applying a Job does to its runs."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from controller.model.definition import Definition, Origin, RunContext, digest
from controller.model.run import Role, Run
from controller.model.spec.fields import POLICY, WHERE_IT_RUNS
from controller.plan import queue_edits
from controller.protocol.codec import Doc
from controller.protocol.phases import OVER, Phase, Reason

RESTART, KEEP_RUN = "Restart", "KeepRun"

_IF_RUNNING = "and a running one changes when a controller sees it requeued"


class DesiredJob(NamedTuple):
    name: str
    definition: Definition
    origin: Origin = Origin()
    point: Doc = {}
    sweep: str = ""
    role: Role = Role.JOB
    position: int = 0

    @property
    def natural_id(self) -> str:
        """A run's id comes from the Job's name and what runs, so it can be found again without the database."""
        if self.role is Role.TRIAL:  # whose name already stands for its point
            return f"{self.name}-{self.definition.work[:8]}"
        return f"{self.name}-{(digest(self.definition.work, self.point) if self.point else self.definition.work)[:8]}"


class Effect(StrEnum):
    NONE = "unchanged"
    NEW = "a new run"
    IN_PLACE = "in place"
    MOVED = f"the same run; a queued job is replaced and loses its place, {_IF_RUNNING}"
    UPDATED = f"the same run; a queued job is edited and keeps its place, {_IF_RUNNING}"
    HELD = "the same run; a person holds its job, which is left as it is; ctl requeue replaces it"
    RETRIED = "the same run tries again"
    REPLACED = "a new run in a new folder; the old files stay"
    RESTARTED = "the present run is stopped, and a new one starts in a new folder"
    RETURNED = "takes up its earlier run"
    KEPT = "the same folder and checkpoints, with the new spec"
    UNDECIDED = "refused, since its run is under way; choose --restart or --keep-run"


class Edit(NamedTuple):
    effect: Effect
    run: Run  # the Job's run from now on
    retired: Run | None = None


class RunLocation(NamedTuple):
    """Where the run for a spec is, or would be."""

    id: str
    root: str
    earlier: Run | None = None


ContextMaker = Callable[[Definition, str], RunContext]  # given a root


def same_work(run: Run, wanted: DesiredJob) -> bool:
    return run.definition.work == wanted.definition.work and run.point == wanted.point


def is_under_way(run: Run) -> bool:
    started = bool(run.attempts) or (run.submission is not None and not run.submission.is_waiting)
    return started and run.phase not in OVER


def revise(present: Run, wanted: DesiredJob, context: ContextMaker, *, by_user: bool = True) -> Edit:
    """Return the edit for a Job whose work is unchanged. `by_user` is false when only a Profile has changed."""
    old, new = present.definition, wanted.definition
    asked = new.spec.suspend
    suspended = present.suspended if asked is None or not by_user else asked
    run = present._replace(origin=wanted.origin, position=wanted.position)
    if old.is_same_as(new) and suspended == present.suspended:
        return Edit(Effect.NONE, run)
    run = run.edited(definition=new, suspended=suspended)
    if run.attempts and run.attempts[-1].params is None:  # an older runner did not record them
        run = run._replace(
            attempts=(*run.attempts[:-1], run.attempts[-1]._replace(params=present.params, work=old.work))
        )
    if old.shape != new.shape and (updated := queue_edits.updated(present, new)):
        return Edit(Effect.UPDATED, run._replace(submission=updated))
    if old.shape != new.shape and present.submission and present.submission.is_held_by_person:
        return Edit(Effect.HELD, run)
    if present.phase is Phase.FAILED and not present.collected:
        # Nothing has run of a submission that was rejected, so a Profile's edit may try it again too.
        has_moved = old.written.given(WHERE_IT_RUNS) != new.written.given(WHERE_IT_RUNS)
        if has_moved or (present.reason == Reason.REJECTED and old.shape != new.shape):
            return Edit(Effect.RETRIED, retried(run, context(new, run.context.root)))
        if present.attempts and old.written.given(POLICY) != new.written.given(POLICY):
            run = run._replace(verdict=None)  # to be judged again, by the new budgets
    return Edit(Effect.MOVED if old.shape != new.shape and present.phase not in OVER else Effect.IN_PLACE, run)


def replace(
    present: Run | None, wanted: DesiredJob, home: RunLocation, choice: str, context: ContextMaker, now: float
) -> Edit:
    """Return the edit for a new Job, or one whose work has changed."""
    if present is None:
        return Edit(Effect.RETURNED if home.earlier else Effect.NEW, _run_at(wanted, home, context, now))
    # Only the flag continues a run that has succeeded. `onChange` leaves it alone.
    ended = (Phase.FAILED, Phase.CANCELLED, *([Phase.SUCCEEDED] if choice == KEEP_RUN else []))
    choice = choice or wanted.definition.spec.on_change
    under_way = is_under_way(present)
    if under_way and not choice:
        return Edit(Effect.UNDECIDED, present)
    resumable = under_way or (present.phase in ended and not present.collected)
    asked = wanted.definition.spec.suspend
    suspended = present.suspended if asked is None else asked
    if choice == KEEP_RUN and resumable:
        run = present.edited(
            definition=wanted.definition, point=wanted.point, origin=wanted.origin, suspended=suspended
        )
        fresh = context(wanted.definition, run.context.root)
        return Edit(Effect.KEPT, run._replace(context=fresh) if under_way else retried(run, fresh))
    run = _run_at(wanted, home, context, now)
    run = run._replace(generation=max(run.generation, present.generation + 1), suspended=suspended)
    effect = Effect.RETURNED if home.earlier else Effect.RESTARTED if under_way else Effect.REPLACED
    return Edit(effect, run, retired(present))


def retried(run: Run, context: RunContext) -> Run:
    """Return the run with fresh budgets.

    It shows as Pending at once, so that nobody takes the old verdict for a new one.
    """
    fresh = {"verdict": None, "finished": None, "false_starts": (), "not_before": 0, "score": None, "inputs": ()}
    shown = {"phase": Phase.PENDING, "reason": "", "message": ""}
    checked = run.checked and run.reason != Reason.FOLDER_TAKEN  # it must see for itself that the folder is free now
    return run.edited(context=context, epoch=run.last_number, checked=checked, **fresh, **shown)


def requeued(run: Run, context: RunContext, now: float) -> Run:
    """Return the run with its job asked to stop, after which it is submitted again."""
    own = run.submission
    return run.edited(context=context, submission=own and own._replace(stop_time=own.stop_time or now))


def retired(run: Run) -> Run:
    return run.edited(current=False)


def _run_at(wanted: DesiredJob, home: RunLocation, context: ContextMaker, now: float) -> Run:
    """Return a new run in this location, or the earlier one that is there."""
    definition = wanted.definition
    placing: Doc = {"origin": wanted.origin, "point": wanted.point, "sweep": wanted.sweep, "role": wanted.role}
    placing |= {"position": wanted.position, "suspended": bool(definition.spec.suspend)}
    if home.earlier is None:
        return Run(home.id, wanted.name, definition, context(definition, home.root), now, **placing)
    run = home.earlier.edited(definition=definition, current=True, purge=False, keep=None, held=False, **placing)
    if run.verdict:
        return run
    return run._replace(context=context(definition, run.context.root), phase=Phase.PENDING, reason="", message="")
