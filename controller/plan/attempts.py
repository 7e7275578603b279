"""Keeping a run's list of attempts true: taking in records, and closing attempts that left none."""

import itertools

from controller.model.run import Run
from controller.plan.observation import Records
from controller.protocol.budget import Verdict
from controller.protocol.order import Policy
from controller.protocol.outcomes import explain
from controller.protocol.phases import Phase, Reason
from controller.protocol.records import Attempt, Outcome


def final_numbers(run: Run) -> set[int]:
    """Return the attempts whose records need no second reading."""
    return {attempt.number for attempt in run.attempts if attempt.outcome and not attempt.inferred}


def absorb(run: Run, records: Records) -> Run:
    if records.other_owner:
        message = f"{run.folder.path} belongs to the workspace {records.other_owner}; rename the Job, or ctl rerun it"
        return run._replace(checked=True, verdict=Verdict(Phase.FAILED, Reason.FOLDER_TAKEN, message))
    if (tombstone := records.tombstone) and not run.collected:
        fields = tombstone._asdict()
        return run._replace(
            checked=True, collected=True, epoch=tombstone.attempts[-1].epoch if tombstone.attempts else 0, **fields
        )
    if not records.attempts:
        return run if run.checked else run._replace(checked=True)
    if records.inputs or records.early_stop:
        run = run._replace(inputs=records.inputs or run.inputs, early_stop=run.early_stop or records.early_stop)
    known = {attempt.number: attempt for attempt in run.attempts}
    news = {each.number: _reconciled(known.get(each.number), each) for each in records.attempts}
    attempts = [attempt for _, attempt in sorted((known | news).items())]
    closed = (*(_overtaken(*pair) for pair in itertools.pairwise(attempts)), *attempts[-1:])
    if closed == run.attempts:
        return run if run.checked else run._replace(checked=True)
    # What the folder says outranks a failure that we concluded without it.
    cancelled = (
        run.verdict is not None and run.verdict.phase == Phase.CANCELLED and closed[-1].number <= run.last_number
    )
    # After --keep-run, a success under the spec before is only where the new one starts from.
    outdated = (each.number for each in closed if each.outcome is Outcome.SUCCEEDED and _did_other_work(run, each))
    epoch = max(run.epoch, closed[-1].epoch, *outdated)
    if closed[-1].outcome is None and closed[-1].cluster and run.submission is None:
        run = run._replace(context=run.context._replace(cluster=closed[-1].cluster))
    return run._replace(checked=True, attempts=closed, epoch=epoch, verdict=run.verdict if cancelled else None)


def _did_other_work(run: Run, attempt: Attempt) -> bool:
    own = run.submission
    work = attempt.work or (own.work if own and own.token == attempt.token else "")  # an older runner does not say
    return work not in ("", run.definition.work)


def close(attempt: Attempt, outcome: Outcome, now: float) -> Attempt:
    """Give our word on an attempt with no end record, or correct its runner's guess."""
    inferred = attempt.outcome is None or attempt.inferred
    message = explain(outcome, Policy())
    return attempt._replace(outcome=outcome, end_time=attempt.end_time or now, message=message, inferred=inferred)


def close_last(run: Run, outcome: Outcome, now: float) -> Run:
    return run._replace(attempts=(*run.attempts[:-1], close(run.attempts[-1], outcome, now)))


def is_unsure(attempt: Attempt) -> bool:
    """Return whether the outcome is open or a guess. A runner that cannot learn why Slurm ends it says Cancelled."""
    return attempt.outcome in (None, Outcome.CANCELLED)


def known_warning(attempt: Attempt) -> Outcome | None:
    """Return why its program was warned, unless that is only the runner's guess."""
    return None if attempt.warned is Outcome.CANCELLED else attempt.warned


def cause_of_requeue(attempt: Attempt) -> Outcome:
    # Preemption sends TERM first, which the runner records. A requeue with no warning is a node's failure.
    return known_warning(attempt) or Outcome.NODE_FAILURE


def _overtaken(attempt: Attempt, following: Attempt) -> Attempt:
    if is_unsure(attempt) and following.is_from(attempt.token, attempt.job_id):
        return close(attempt, cause_of_requeue(attempt), following.start_time)
    return attempt if attempt.outcome else close(attempt, attempt.warned or Outcome.LOST, following.start_time)


def _reconciled(ours: Attempt | None, record: Attempt) -> Attempt:
    """Return the better of our record and the folder's.

    An inference stands until the runner's own end record turns up.
    """
    if ours is None or ours.outcome is None:
        return record
    if record.outcome is Outcome.STOPPED:  # which we asked for only because we had given it up
        return record._replace(outcome=ours.outcome, message=ours.message)
    return record if record.outcome else ours
