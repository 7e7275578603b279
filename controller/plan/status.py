"""A run's phase, reason and message."""

import functools
from typing import NamedTuple

from controller.model import resolve
from controller.model.run import Run, Submission
from controller.plan import reasons
from controller.plan.observation import Prerequisites
from controller.plan.submissions import own_attempt
from controller.protocol import budget
from controller.protocol.phases import OVER, Phase, Reason

_explain = functools.lru_cache(maxsize=256)(reasons.explain)


class Status(NamedTuple):
    phase: Phase
    reason: str = ""
    message: str = ""


def of(run: Run, prerequisites: Prerequisites, now: float) -> Status | None:
    """Return the run's status, or None if it waits for nothing but to be submitted."""
    if run.verdict:
        return Status(run.verdict.phase, run.verdict.reason, run.verdict.message)
    if run.submission:
        return _submitted(run, run.submission)
    if run.open_attempt:
        return Status(Phase.RUNNING, Reason.STOPPING, "an earlier submission is still running")
    if not run.current:
        return Status(Phase.CANCELLED, Reason.RETIRED, "its Job was changed or deleted")
    if run.suspended:
        return Status(Phase.SUSPENDED, Reason.SUSPENDED, "ctl resume continues it")
    if run.held:
        return Status(
            Phase.SUSPENDED, Reason.SWEEP_STOPPED, f"its sweep has stopped; ctl get sweep/{run.sweep} says why"
        )
    if (hours := run.definition.spec.budget.gpu_hours) and budget.gpu_hours_left(
        run.attempts, resolve.policy(run.definition), now
    ) <= 0:
        return Status(
            Phase.SUSPENDED, Reason.BUDGET_SPENT, f"its {hours:g} GPU-hours are spent; raise budget.gpuHours to go on"
        )
    return obstacle(run, prerequisites, now)


def obstacle(run: Run, prerequisites: Prerequisites, now: float) -> Status | None:
    if prerequisites.predecessor:
        return Status(Phase.PENDING, Reason.WAITING_FOR_OLD_RUN, f"run {prerequisites.predecessor} has yet to stop")
    any_end = {each.name for each in run.definition.spec.after if each.on == "Finished"}
    awaited = [(name, phase) for name, phase in prerequisites.after if not (name in any_end and phase in OVER)]
    for name, phase in awaited:
        if phase is None:
            return Status(Phase.PENDING, Reason.DEPENDENCY_MISSING, f"waits for {name}, which does not exist")
        if phase in OVER and phase is not Phase.SUCCEEDED:
            return Status(Phase.PENDING, Reason.DEPENDENCY_FAILED, f"waits for {name}, which is {phase}")
    if unfinished := [name for name, phase in awaited if phase is not Phase.SUCCEEDED]:
        return Status(Phase.PENDING, Reason.WAITING_FOR_JOBS, f"waits for {', '.join(unfinished)}")
    if run.not_before > now:
        return Status(Phase.PENDING, Reason.BACK_OFF, _last_failure(run))
    return None


def _submitted(run: Run, submission: Submission) -> Status:
    attempt = own_attempt(run, submission)
    running = attempt is not None and attempt.outcome is None
    if submission.stop_time is not None:
        resting = Phase.SUSPENDED if run.suspended or run.held else Phase.RUNNING if run.early_stop else Phase.QUEUED
        return Status(Phase.RUNNING if running else resting, Reason.STOPPING)
    if not submission.job_id and not attempt:
        doubt = f"{submission.reason}; looking for the job before trying again" if submission.reason else ""
        return Status(Phase.PENDING, Reason.SUBMITTING, doubt)
    if submission.missing_since is not None:
        phase = Phase.QUEUED if submission.is_waiting and not attempt else Phase.RUNNING
        return Status(phase, Reason.AWAITING_RECORD, "the job has left the queue; waiting to learn how it ended")
    if attempt and attempt.outcome is None:
        if attempt.warned:
            return Status(Phase.RUNNING, Reason.SAVING, f"warned: {attempt.warned}")
        return Status(Phase.RUNNING, Reason.SUSPENDED_BY_SLURM if submission.state == "SUSPENDED" else "")
    if attempt and attempt.restarts >= submission.restarts:
        phase = Phase.RUNNING if attempt.restarts_in_place else Phase.QUEUED
        return Status(phase, Reason.RESTARTING, f"attempt {attempt.number}: {attempt.message}")
    if submission.is_waiting:
        return Status(Phase.QUEUED, submission.reason, _explain(submission.reason))
    return Status(Phase.RUNNING, Reason.STARTING)


def _last_failure(run: Run) -> str:
    last = run.attempts[-1] if run.attempts else None
    if run.false_starts and run.false_starts[-1].time >= ((last and last.end_time) or 0):
        return f"could not start: {run.false_starts[-1].message}"
    return f"attempt {last.number}: {last.message}" if last else ""
