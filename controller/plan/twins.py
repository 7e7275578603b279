"""Jobs that belong to a run without being its submission: adopt the one that holds the claim, cancel the rest."""

from controller.model.queue import WAITING
from controller.model.run import Run, Submission
from controller.plan.attempts import close_last
from controller.plan.observation import Cancel, Observation, Revoke, UntrackedJob
from controller.protocol.records import Outcome


def settle(run: Run, seen: Observation, now: float) -> tuple[Run, Observation, list[Revoke | Cancel]]:
    winner = _winner(run, seen)
    losers = [job for job in seen.untracked if job is not winner]
    stops: list[Revoke | Cancel] = []
    if winner:
        if (own := run.submission) and seen.queue_entry and seen.queue_entry.is_live:
            losers.append(UntrackedJob(seen.queue_entry, own, revoked=False))
        elif own and own.token != winner.submission.token:
            stops.append(Revoke(run.context.shared_dir, own.token, own.task))
        run = run._replace(submission=winner.submission, not_before=0)
        seen = seen._replace(queue_entry=winner.queue_entry, accounted=None)
    for loser in losers:
        # One that has started will stop by itself, gracefully, once its order is revoked or its claim lost.
        waits = loser.queue_entry.state in WAITING
        shares_order = run.submission and run.submission.token == loser.submission.token
        if (waits or not loser.revoked) and not shares_order:
            stops.append(
                Revoke(run.context.shared_dir, loser.submission.token, loser.submission.task, cancelling=waits)
            )
        if waits:
            stops.append(Cancel(loser.submission.target, loser.queue_entry))
    return _account_for_last_attempt(run, seen, bool(losers), now), seen, stops


def _winner(run: Run, seen: Observation) -> UntrackedJob | None:
    candidates = [job for job in seen.untracked if not job.revoked]
    holder = run.open_attempt
    for job in candidates:
        if holder and holder.is_from(job.queue_entry.token, job.queue_entry.job_id):
            return job
    own_is_live = seen.queue_entry is not None and seen.queue_entry.is_live
    return candidates[0] if candidates and not own_is_live else None


def _account_for_last_attempt(run: Run, seen: Observation, has_twins: bool, now: float) -> Run:
    last, own = run.attempts[-1] if run.attempts else None, run.submission
    if last is None or (own and last.is_from(own.token, own.job_id or last.job_id)):
        return run
    if own and last.outcome is Outcome.CANCELLED and last.token == own.token:
        return close_last(run, Outcome.STOPPED, now)  # a twin that shares our order, and started as we cancelled it
    if last.outcome is None and own is None and not has_twins:
        # No job answers for this attempt. Follow it as a submission, so that it is waited for and then closed.
        known = run.definition
        assumed = Submission(last.token, known.target, now, known.work, known.shape, known.policy, last.task)
        assumed = assumed._replace(
            after=last.number - 1, job_id=last.job_id or "?", state="RUNNING", restarts=last.restarts
        )
        return run._replace(
            submission=assumed._replace(stop_time=now, cancelled=True) if seen.we_cancelled else assumed
        )
    return run
