"""Jobs that belong to a run without being its submission: adopt the one that holds the claim, cancel the rest."""

from controller.model.queue import WAITING
from controller.model.run import Run, Submission
from controller.plan.attempts import close_last
from controller.plan.seen import Cancel, Revoke, Seen, Stray
from controller.runner.records import Outcome


def settle(run: Run, seen: Seen, now: float) -> tuple[Run, Seen, list[Revoke | Cancel]]:
    winner = _winner(run, seen)
    losers = [stray for stray in seen.strays if stray is not winner]
    stops: list[Revoke | Cancel] = []
    if winner:
        if (own := run.submission) and seen.sighting and seen.sighting.is_live:
            losers.append(Stray(seen.sighting, own, revoked=False))
        elif own and own.token != winner.submission.token:
            stops.append(Revoke(run.context.depot, own.token, own.task))
        run = run._replace(submission=winner.submission, not_before=0)
        seen = seen._replace(sighting=winner.sighting, accounted=None)
    for loser in losers:
        # One that has started will stop by itself, gracefully, once its order is revoked or its claim lost.
        waits = loser.sighting.state in WAITING
        shares_order = run.submission and run.submission.token == loser.submission.token
        if (waits or not loser.revoked) and not shares_order:
            stops.append(Revoke(run.context.depot, loser.submission.token, loser.submission.task, cancelling=waits))
        if waits:
            stops.append(Cancel(loser.submission.target, loser.sighting))
    return _account_for_last_attempt(run, seen, bool(losers), now), seen, stops


def _winner(run: Run, seen: Seen) -> Stray | None:
    candidates = [stray for stray in seen.strays if not stray.revoked]
    holder = run.open_attempt
    for stray in candidates:
        if holder and holder.is_from(stray.sighting.token, stray.sighting.job_id):
            return stray
    own_is_live = seen.sighting is not None and seen.sighting.is_live
    return candidates[0] if candidates and not own_is_live else None


def _account_for_last_attempt(run: Run, seen: Seen, has_twins: bool, now: float) -> Run:
    last, own = run.attempts[-1] if run.attempts else None, run.submission
    if last is None or (own and last.is_from(own.token, own.job_id or last.job_id)):
        return run
    if own and last.outcome is Outcome.CANCELLED and last.token == own.token:
        return close_last(run, Outcome.STOPPED, now)  # a twin that shares our order, and started as we cancelled it
    if last.outcome is None and own is None and not has_twins:
        # No job answers for this attempt. Follow it as a submission, so that it is waited for and then closed.
        known = run.definition
        ghost = Submission(last.token, known.target, now, known.work, known.shape, known.policy, last.task)
        ghost = ghost._replace(
            after=last.number - 1, job_id=last.job_id or "?", state="RUNNING", restarts=last.restarts
        )
        return run._replace(submission=ghost._replace(stop_time=now, cancelled=True) if seen.we_cancelled else ghost)
    return run
