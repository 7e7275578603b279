"""When a submission is no longer wanted, and how it is ended."""

from controller.model.queue import QueueEntry
from controller.model.run import Run, Submission
from controller.plan.observation import Cancel, Revoke
from controller.plan.submissions import launch_failed
from controller.protocol.order import Policy

_NOTICE_DELAY = 120.0  # for a runner to see its order change, through a stall
_IDLE_SECONDS = 180.0  # a slurmctld that was killed can miss a job's end, and list it as running for good


def is_unwanted(run: Run, submission: Submission, queue_entry: QueueEntry | None, now: float) -> bool:
    if _is_stuck(submission, now):
        return True
    if not run.current or run.suspended or run.held or run.early_stop or submission.work != run.definition.work:
        return not run.verdict or submission.is_waiting
    # Only what is seen waiting now is replaced. By the last that we knew, it may long have been running.
    if queue_entry is None or not queue_entry.is_live or not submission.is_waiting or run.open_attempt:
        return False
    outdated = run.definition.shape not in (submission.shape, submission.updatable_to)
    return run.verdict is not None or (outdated and not submission.is_held_by_person) or launch_failed(submission)


def _is_stuck(submission: Submission, now: float) -> bool:
    return submission.idle_since is not None and now - submission.idle_since > _IDLE_SECONDS


def carry_out(
    run: Run, queue_entry: QueueEntry | None, policy: Policy, now: float
) -> tuple[Run, list[Revoke | Cancel]]:
    """Return the actions that stop a run.

    A running job is only asked, so that it can save. The scheduler is called in if that leads nowhere.
    """
    own = run.submission
    if own is None or own.stop_time is None:
        return run, []
    revoke = Revoke(run.context.shared_dir, own.token, own.task)
    overdue = now - own.stop_time > policy.lead() + _NOTICE_DELAY or _is_stuck(own, now)
    if queue_entry and queue_entry.is_live and (own.is_waiting or overdue):
        actions: list[Revoke | Cancel] = [revoke._replace(cancelling=True), Cancel(own.target, queue_entry)]
        return run._replace(submission=own._replace(cancelled=True)), actions
    is_live = queue_entry is not None and queue_entry.is_live
    return run, [revoke._replace(otherwise=Cancel(own.target, queue_entry)) if queue_entry and is_live else revoke]
