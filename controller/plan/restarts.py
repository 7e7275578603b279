"""Whether a run is over, and how long it waits after a failure."""

import itertools

from controller.model.run import Run
from controller.protocol import budget
from controller.protocol.budget import Verdict
from controller.protocol.order import Policy
from controller.protocol.phases import Phase, Reason
from controller.protocol.records import ERRORS, LOSSES, Outcome

LONGEST_BACKOFF = 600.0


def judge(run: Run, policy: Policy) -> Verdict | None:
    """A verdict, once given, stands until the user lifts it. So no later change of defaults can revive a run."""
    verdict = budget.verdict(run.charged, policy)
    if verdict and verdict.phase == Phase.SUCCEEDED and not (run.verdict and run.verdict.reason == Reason.FOLDER_TAKEN):
        return verdict
    if run.verdict:
        return run.verdict
    if verdict and run.attempts[-1].outcome is Outcome.CANCELLED and run.submission:
        return None  # only the runner's guess; the scheduler has yet to say
    return verdict or _too_many_false_starts(run, policy)


def backoff(run: Run, policy: Policy) -> float:
    """The wait before the next submission. An interruption is no failure, and costs none."""
    last_end = (run.attempts[-1].end_time or 0) if run.attempts else 0
    failures = sum(each.time >= last_end for each in run.false_starts)
    streak = list(itertools.takewhile(lambda each: each.outcome in (*ERRORS, *LOSSES), reversed(run.charged)))
    # One that saved a checkpoint had been running well, so the doubling starts over with it.
    failures += next((count for count, each in enumerate(streak, 1) if each.progressed), len(streak))
    return min(policy.backoff * 2.0 ** min(failures - 1, 30), longest_backoff(policy)) if failures else 0


def longest_backoff(policy: Policy) -> float:
    return max(LONGEST_BACKOFF, policy.backoff)


def _too_many_false_starts(run: Run, policy: Policy) -> Verdict | None:
    if not run.false_starts or policy.node_failures is None or run.open_attempt:
        return None
    spent = {each.field: each.spent for each in budget.budgets(run.charged, policy, len(run.false_starts))}
    if spent["nodeFailures"] <= policy.node_failures:
        return None
    message = f"{run.false_starts[-1].message}; no restarts left (restart.nodeFailures: {policy.node_failures})"
    return Verdict(Phase.FAILED, Reason.LAUNCH_FAILURE, message)
