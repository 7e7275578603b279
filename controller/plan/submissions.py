"""Following a submission through the queue, and deciding when it has surely gone."""

from controller.model.queue import QueueEntry
from controller.model.run import FalseStart, Run, Submission
from controller.plan import reasons
from controller.plan.attempts import cause_of_requeue, close_last, is_unsure, known_warning
from controller.plan.observation import Observation
from controller.protocol.budget import Verdict
from controller.protocol.hostlist import expand_hosts
from controller.protocol.phases import Phase, Reason
from controller.protocol.records import EXIT_DONE, EXIT_UNFINISHED, Attempt, Outcome

RECORD_DELAY = 120.0  # twice as long as NFS may hide a new file
DOUBT_DELAY = 30.0  # how long to look for a job whose sbatch never answered; its order is then revoked
NO_START = "a node could not start the job"

_OUTCOMES = {
    "CANCELLED": Outcome.CANCELLED,
    "DEADLINE": Outcome.CANCELLED,
    "TIMEOUT": Outcome.TIME_LIMIT,
    "PREEMPTED": Outcome.PREEMPTED,
    "NODE_FAIL": Outcome.NODE_FAILURE,
    "BOOT_FAIL": Outcome.NODE_FAILURE,
    "OUT_OF_MEMORY": Outcome.OUT_OF_MEMORY,
}


def follow(run: Run, seen: Observation, now: float) -> Run:
    """Return the run as the scheduler's answer leaves it, which is without its submission once that is over."""
    assert run.submission and seen.answered is not None
    if seen.queue_entry and seen.queue_entry.is_live:
        return _live(run, run.submission, seen.queue_entry, now)
    last_word = seen.queue_entry or seen.accounted
    if seen.queue_entry and seen.accounted and may_be_slurms_cancel(run, seen.queue_entry):
        if seen.accounted.is_live:  # accounting lags
            return run
        last_word = seen.queue_entry._replace(state="BOOT_FAIL") if seen.accounted.state == "BOOT_FAIL" else last_word
    if last_word and not last_word.is_live:
        return _ended(run, run.submission._replace(job_id=last_word.job_id), last_word, seen, now)
    return _missing(run, run.submission, seen, now)


def own_attempt(run: Run, submission: Submission) -> Attempt | None:
    """Return the run's last attempt, if this submission made it."""
    last = run.attempts[-1] if run.attempts else None
    if last is None or last.number <= submission.after:
        return None
    return last if not last.token or last.is_from(submission.token, submission.job_id or last.job_id) else None


def may_be_slurms_cancel(run: Run, queue_entry: QueueEntry) -> bool:
    """Return whether a node, and not a person, may have cancelled the job.

    A node cancels a job that it can neither start nor requeue. Only accounting tells that from a person's cancel.
    """
    own = run.submission
    if own is None or own.stop_time is not None or queue_entry.state != "CANCELLED" or not queue_entry.nodes:
        return False
    attempt = own_attempt(run, own)
    return attempt is None or attempt.outcome not in (Outcome.CANCELLED, Outcome.SUCCEEDED)


def launch_failed(submission: Submission) -> bool:
    """Return whether Slurm holds the job because a node could not start it. No person asked for that hold."""
    return submission.is_waiting and reasons.is_launch_failure(submission.reason)


def _live(run: Run, submission: Submission, queue_entry: QueueEntry, now: float) -> Run:
    current = submission._replace(
        job_id=queue_entry.job_id,
        state=queue_entry.state,
        reason=queue_entry.reason,
        restarts=queue_entry.restarts,
        missing_since=None,
        was_unwatched=False,
    )
    attempt = own_attempt(run, current)
    is_idle = attempt and attempt.outcome and attempt.restarts >= current.restarts and current.state == "RUNNING"
    current = current._replace(idle_since=min(submission.idle_since or now, now) if is_idle else None)
    if attempt and is_unsure(attempt) and queue_entry.restarts > attempt.restarts and current.is_waiting:
        run = close_last(run, cause_of_requeue(attempt), now)
    return run if current == submission else run._replace(submission=current)


def _ended(run: Run, submission: Submission, queue_entry: QueueEntry, seen: Observation, now: float) -> Run:
    attempt, outcome = own_attempt(run, submission), _OUTCOMES.get(queue_entry.state)
    spoke_last = attempt is not None and attempt.restarts >= queue_entry.restarts
    # A person may cancel a job that we were about to stop, and then it must stay cancelled.
    is_our_doing = submission.cancelled or (
        attempt is not None and Outcome.STOPPED in (attempt.warned, attempt.outcome)
    )
    if submission.stop_time is not None and (is_our_doing if outcome is Outcome.CANCELLED else not spoke_last):
        return _release(close_last(run, Outcome.STOPPED, now) if attempt and is_unsure(attempt) else run)
    # A runner that exited in good order has left records, even if we cannot see them yet.
    left_records = outcome is None and queue_entry.exit_code in (EXIT_DONE, EXIT_UNFINISHED)
    others_ran = _others_ran(run, submission)
    explained = (spoke_last and attempt and attempt.outcome) or others_ran or run.phase is Phase.SUCCEEDED
    if left_records and not explained and (run.open_attempt or not run.verdict):
        if submission.missing_since is None or submission.state != queue_entry.state:
            return run._replace(submission=submission._replace(state=queue_entry.state, missing_since=now))
        if now - submission.missing_since < RECORD_DELAY:
            return run
    if attempt and is_unsure(attempt):
        run = close_last(run, _closing(attempt, outcome if spoke_last else cause_of_requeue(attempt)), now)
    elif attempt and spoke_last and outcome is Outcome.OUT_OF_MEMORY and attempt.outcome is Outcome.ERROR:
        run = close_last(run, outcome, now)
    if outcome is Outcome.CANCELLED:
        return _cancelled(run, "its deadline passed" if queue_entry.state == "DEADLINE" else "cancelled outside ctl")
    if spoke_last or others_ran or outcome is Outcome.PREEMPTED or run.verdict:
        return _release(run)
    ending = f"the job ended {queue_entry.state} with exit code {queue_entry.exit_code}"
    why = seen.output or (NO_START if queue_entry.state == "BOOT_FAIL" else ending)
    return false_start(_release(run), why, "".join(expand_hosts(queue_entry.nodes)[:1]), now)


def _others_ran(run: Run, submission: Submission) -> bool:
    """Return whether another job has made attempts since, in which case this one lost the claim and left no record."""
    return own_attempt(run, submission) is None and run.last_number > submission.after


def _closing(attempt: Attempt, scheduler: Outcome | None) -> Outcome:
    """Return the outcome of an attempt whose job has ended.

    A runner's guess of Cancelled needs the scheduler's word.
    """
    if scheduler in (None, Outcome.CANCELLED) and attempt.warned is Outcome.STOPPED:
        return Outcome.STOPPED
    return scheduler or known_warning(attempt) or Outcome.LOST


def _missing(run: Run, submission: Submission, seen: Observation, now: float) -> Run:
    assert seen.answered is not None
    attempt = own_attempt(run, submission)
    if attempt and attempt.outcome is Outcome.SUCCEEDED:
        return _release(run)
    may_have_run = not (seen.was_watched or seen.never_ran)
    submission = submission._replace(was_unwatched=submission.was_unwatched or may_have_run)
    run = run._replace(submission=submission)
    if submission.missing_since is None or submission.missing_since > seen.answered:  # or the clock went back
        return run._replace(submission=submission._replace(missing_since=seen.answered))
    waited = seen.answered - submission.missing_since
    # An answer that lists the rest of a task's array is no glitch. Accounting may lag, and does not prove that.
    if waited <= 0 or waited < (
        0 if seen.array_known and submission.is_waiting and not attempt else patience(run, submission)
    ):
        return run
    if attempt and attempt.outcome is None:
        stopped = submission.stop_time is not None
        return _release(close_last(run, Outcome.STOPPED if stopped else attempt.warned or Outcome.LOST, now))
    if submission.stop_time is not None or _others_ran(run, submission):
        return _release(run)
    if not (submission.job_id or attempt):
        return false_start(_release(run), submission.reason, "", now) if submission.is_strange else _release(run)
    # Two kinds of cancel leave no word of it: of a waiting array task, and of a job in the middle of a requeue.
    hinted = ((seen.array_known or seen.never_ran) and not submission.was_unwatched) or (
        seen.accounted is not None and seen.accounted.state == "REQUEUED"
    )
    if hinted and submission.is_waiting and (attempt is None or attempt.restarts < submission.restarts):
        return _cancelled(run, "cancelled outside ctl")
    return _release(run) if attempt else false_start(_release(run), seen.output or "the job vanished", "", now)


def patience(run: Run, submission: Submission) -> float:
    """Return how long a job must be missing from the queue before it counts as gone. It always takes two answers."""
    attempt = own_attempt(run, submission)
    if attempt:
        return 0 if attempt.outcome and attempt.restarts >= submission.restarts else RECORD_DELAY
    if submission.stop_time is not None and submission.is_waiting:
        return 0
    return RECORD_DELAY if submission.job_id else DOUBT_DELAY


def false_start(run: Run, why: str, node: str, now: float) -> Run:
    return run._replace(false_starts=(*run.false_starts, FalseStart(now, why, node)))


def _cancelled(run: Run, message: str) -> Run:
    return _release(run)._replace(verdict=run.verdict or Verdict(Phase.CANCELLED, Reason.CANCELLED, message))


def _release(run: Run) -> Run:
    unused_id = run.submission.job_id if run.submission and not run.attempts else ""
    return run._replace(submission=None, first_submitted=run.first_submitted or unused_id)
