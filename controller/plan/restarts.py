"""Whether a run is over, and how long it waits after a failure."""

from controller.model.run import Run
from controller.protocol import budget
from controller.protocol.budget import Verdict
from controller.protocol.order import Policy
from controller.protocol.phases import Phase, Reason
from controller.protocol.records import Outcome


def judge(run: Run, policy: Policy) -> Verdict | None:
    """Return the run's verdict, or None if it goes on. One that is given stands until the user lifts it."""
    verdict = budget.verdict(run.charged, policy)
    if verdict and verdict.phase == Phase.SUCCEEDED and not (run.verdict and run.verdict.reason == Reason.FOLDER_TAKEN):
        return verdict
    if run.verdict:
        return run.verdict
    if run.early_stop:
        is_live = run.submission or run.open_attempt
        return None if is_live else Verdict(Phase.EARLY_STOPPED, Reason.EARLY_STOPPED, run.early_stop)
    if verdict and run.attempts[-1].outcome is Outcome.CANCELLED and run.submission:
        return None  # only the runner's guess; the scheduler has yet to say
    return verdict or _too_many_false_starts(run, policy)


def backoff(run: Run, policy: Policy) -> float:
    """Return the wait before the next submission."""
    last_end = (run.attempts[-1].end_time or 0) if run.attempts else 0
    return budget.backoff(run.charged, policy, sum(each.time >= last_end for each in run.false_starts))


def _too_many_false_starts(run: Run, policy: Policy) -> Verdict | None:
    if not run.false_starts or policy.node_failures is None or run.open_attempt:
        return None
    spent = {each.field: each.spent for each in budget.budgets(run.charged, policy, len(run.false_starts))}
    if spent["nodeFailures"] <= policy.node_failures:
        return None
    message = f"{run.false_starts[-1].message}; no restarts left (restart.nodeFailures: {policy.node_failures})"
    return Verdict(Phase.FAILED, Reason.LAUNCH_FAILURE, message)
