"""What a runner does once its attempt has ended. This is a pure decision, which the simulation makes too."""

from collections.abc import Sequence
from enum import Enum

from ...protocol import budget
from ...protocol.order import Entry, Policy
from ...protocol.records import ERRORS, TIMEOUTS, Attempt, Outcome
from .claim import history

_EARLY_SECONDS = 300.0


class NextStep(Enum):
    EXIT = "the run is over, or it is for the controller to continue it"
    REQUEUE = "ask the scheduler for another start"
    RESTART_IN_PLACE = "start again in this allocation"


def decide(
    attempts: list[Attempt], entry: Entry, policy: Policy, *, may_requeue: bool, seconds_left: float
) -> NextStep:
    """Return what follows an attempt.

    `attempts` end with our own. `seconds_left` is the time until the next one would be warned.
    """
    counted, ended = history(attempts, entry), attempts[-1]
    if (
        entry.stop
        or budget.verdict(counted, policy)
        or budget.gpu_hours_left(attempts, policy, ended.end_time or 0) <= 0
    ):
        return NextStep.EXIT
    requeue = NextStep.REQUEUE if may_requeue and policy.requeue else NextStep.EXIT
    if ended.outcome in (Outcome.PREEMPTED, Outcome.NODE_FAILURE, *TIMEOUTS):
        return requeue
    needs_more_memory = ended.outcome is Outcome.OUT_OF_MEMORY and policy.memory_increases
    if not policy.in_place or ended.outcome not in ERRORS or needs_more_memory or _is_node_at_fault(counted):
        return NextStep.EXIT
    wait = budget.backoff(counted, policy)
    if wait > budget.LONGEST_WAIT_IN_PLACE:
        return NextStep.EXIT
    return NextStep.RESTART_IN_PLACE if may_requeue and seconds_left > wait + policy.lead() else requeue


def _is_node_at_fault(attempts: Sequence[Attempt]) -> bool:
    """Return whether a rule blames the node, or three starts in a row failed early on it.

    The third has fallen back to an older checkpoint, if there is one, so that was not the cause.
    """
    early = [
        each.failed_node
        for each in attempts[-budget.FAILURES_TO_BLAME_A_NODE :]
        if each.outcome in ERRORS and not each.progressed and (each.end_time or 0) - each.start_time < _EARLY_SECONDS
    ]
    return attempts[-1].avoid_node or (len(early) == budget.FAILURES_TO_BLAME_A_NODE and len(set(early)) == 1)
