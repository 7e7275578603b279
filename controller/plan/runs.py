"""One run's next step, from its present state and what has been seen."""

from controller.model.queue import QueueEntry
from controller.model.run import Run, Submission
from controller.plan import attempts, restarts, status, stops, submissions, twins
from controller.plan.observation import Cancel, Observation, Prerequisites, Records, Revoke, Step
from controller.protocol import budget
from controller.protocol.order import Policy
from controller.protocol.phases import OVER, WAITING_FOR_SUBMITTER, Phase, Reason
from controller.protocol.records import Outcome

_SOON = 1.0
_NO_RECORDS = Records()


def plan(before: Run, policy: Policy, seen: Observation, prerequisites: Prerequisites, now: float) -> Step:
    if _is_new(before, seen) and not prerequisites.after and status.of(before, prerequisites, now) is None:
        return Step(before, ready=True)  # as most of a new sweep's trials are; the submitter stores it
    run = attempts.absorb(before, seen.records) if seen.records else before
    if seen.queue_entry and seen.cluster and not run.context.cluster:  # an earlier release's run, found in this queue
        run = run._replace(context=run.context._replace(cluster=seen.cluster))
    if run.belongs_elsewhere(seen.cluster):  # as its folder has just told a new database
        return Step(run._replace(phase=Phase.RUNNING, observed=run.generation))
    orders: list[Revoke | Cancel] = []
    revocations: tuple[Revoke, ...] = ()
    if seen.answered is not None:  # silence is not an answer
        run, seen, orders = twins.settle(run, seen, now)
        run, revocations = _follow(_judged(run, policy, now), policy, seen, now)
    run = _stop_if_unwanted(_judged(run, policy, now), seen.queue_entry, now)
    run, stopping = stops.carry_out(run, seen.queue_entry, policy, now)
    if run.not_before > now + budget.longest_backoff(policy):  # the clock has gone back
        run = run._replace(not_before=0)

    state = status.of(run, prerequisites, now)
    if state is None and seen.untracked:
        state = status.Status(
            Phase.PENDING, Reason.TWIN, f"job {seen.untracked[0].queue_entry.job_id} has yet to leave the queue"
        )
    ready = state is None and seen.answered is not None and run.checked
    if state is None:  # whoever submits knows best why it has not happened yet
        waiting = before.phase is Phase.PENDING and before.reason in WAITING_FOR_SUBMITTER
        state = status.Status(Phase.PENDING, *((before.reason, before.message) if waiting else ()))
    if (run.phase, run.reason, run.message, run.observed) != (*state, run.generation):
        run = run._replace(phase=state.phase, reason=state.reason, message=state.message, observed=run.generation)
    step = Step(run, revocations, (*orders, *stopping), ready, _wake(run, now))
    own = run.submission
    if own and own.stop_time is None and seen.queue_entry and seen.queue_entry.state == "PENDING":
        return step._replace(
            shortens_hold=_may_shorten_hold(run, own, policy),
            updates_job=own.shape != own.updatable_to == run.definition.shape,
        )
    return step


def is_quiet(run: Run, queue_entry: QueueEntry | None) -> bool:
    """Return whether planning would change nothing, given no news from the folder. Most runs in most passes are."""
    own = run.submission
    return (
        own is not None
        and queue_entry is not None
        and run.observed == run.generation
        and own.is_as_in(queue_entry)
        and own.stop_time is None
        and own.missing_since is None
        and (own.shape == run.definition.shape or not own.is_waiting)
        and own.policy == run.definition.policy
        and (own.is_waiting and run.phase is Phase.QUEUED) != (run.open_attempt is not None)
    )


def needs_records(run: Run, queue_entry: QueueEntry | None) -> bool:
    """Return whether the folder must be read although its runner has left no note."""
    if not run.checked or (run.open_attempt and not run.submission):
        return True
    own = run.submission
    if own is None or run.phase is Phase.SUCCEEDED:
        return False
    if queue_entry is None or (own.state, own.restarts) != (queue_entry.state, queue_entry.restarts):
        return True
    return own.is_waiting == (run.open_attempt is not None) or not queue_entry.is_live


def needs_queue(run: Run, prerequisites: Prerequisites, now: float) -> bool:
    """Return whether the scheduler must be asked before this run can be planned."""
    return (
        run.submission is not None
        or run.open_attempt is not None
        or not run.checked
        or status.of(run, prerequisites, now) is None
    )


def _is_new(run: Run, seen: Observation) -> bool:
    """Return whether the run is just as it was made, and neither a folder nor the queue has a trace of it."""
    is_unknown = seen.records == _NO_RECORDS and seen.answered is not None and not seen.untracked
    return is_unknown and run.generation == 1 and not run.checked and not run.belongs_elsewhere(seen.cluster)


def _may_shorten_hold(run: Run, own: Submission, policy: Policy) -> bool:
    """Return whether Slurm has requeued the job since we last looked, for a known cause that is no node's failure.

    Slurm does not wait for a failed node to clean up. If the job is back on that node when its late report comes,
    slurmctld before 24.11.6 takes it for the new start's, and can crash. Only the hold keeps the two apart.
    """
    if own.restarts <= own.hold_checked or policy.requeue_delay is None or own.target.kind != "slurm":
        return False
    last = submissions.own_attempt(run, own)
    if last is None or last.restarts != own.restarts - 1 or last.restarts_in_place:
        return False
    return last.outcome not in (None, Outcome.NODE_FAILURE)


def _follow(run: Run, policy: Policy, seen: Observation, now: float) -> tuple[Run, tuple[Revoke, ...]]:
    submission = run.submission
    if submission is None:
        return run, ()
    run = submissions.follow(run, seen, now)
    if run.submission:
        return run, ()
    wait = restarts.backoff(run, policy)
    # A job that we did not see end in good order may yet turn up, or still be running on a node marked down.
    attempt = submissions.own_attempt(run, submission)
    ended_well = seen.queue_entry is not None and attempt is not None and not attempt.inferred
    safe = (
        ended_well
        or (run.phase is Phase.SUCCEEDED and attempt is not None)
        or (submission.stop_time is not None and seen.queue_entry is not None)
    )
    revocations = () if safe else (Revoke(run.context.shared_dir, submission.token, submission.task),)
    return run._replace(not_before=now + wait if wait else 0), revocations


def _judged(run: Run, policy: Policy, now: float) -> Run:
    verdict = restarts.judge(run, policy)
    if verdict == run.verdict and (run.finished is None) == (verdict is None):
        return run
    if verdict is None:
        return run._replace(verdict=None, finished=None)
    succeeded = verdict.phase == Phase.SUCCEEDED
    finished = (run.attempts[-1].end_time if succeeded and run.attempts else None) or now
    return run._replace(verdict=verdict, finished=finished, phase=Phase.SUCCEEDED if succeeded else run.phase)


def _stop_if_unwanted(run: Run, queue_entry: QueueEntry | None, now: float) -> Run:
    submission = run.submission
    if (
        submission is None
        or submission.stop_time is not None
        or not stops.is_unwanted(run, submission, queue_entry, now)
    ):
        return run
    if submissions.launch_failed(submission):
        run = submissions.false_start(run, submissions.NO_START, "", now)
    return run._replace(submission=submission._replace(stop_time=now))


def _wake(run: Run, now: float) -> float | None:
    own = run.submission
    if own is None:
        return run.not_before if run.reason == Reason.BACK_OFF else None
    if own.missing_since is not None:
        is_news = now - own.missing_since < _SOON
        return now + 2 * _SOON if is_news else max(own.missing_since + submissions.patience(run, own), now) + _SOON
    # The job is about to leave the queue, and the next step waits for that.
    leaving = run.reason == Reason.RESTARTING or (run.reason == Reason.STOPPING and run.phase is not Phase.RUNNING)
    if not leaving and own.job_id and (run.phase not in OVER or not run.sweep):
        return None
    since = own.stop_time or (run.attempts and run.attempts[-1].end_time) or own.time
    return now + max(_SOON, (now - since) / 2)
