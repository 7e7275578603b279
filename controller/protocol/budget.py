"""Whether a run may start again, and when. The runner and the controller ask the same functions, so they agree."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Optional

from .order import Policy
from .phases import Phase, Reason
from .records import ERRORS, LOSSES, TIMEOUTS, Attempt, Outcome

LONGEST_BACKOFF = 600.0
LONGEST_WAIT_IN_PLACE = 60.0  # beyond that, the nodes are better given back
FAILURES_TO_BLAME_A_NODE = 3


class Verdict(NamedTuple):
    """Why a run is over."""

    phase: Phase
    reason: str
    message: str = ""


class Budget(NamedTuple):
    field: str
    spent: int
    limit: Optional[int]


def charged_to(attempt: Attempt) -> Optional[str]:
    if attempt.outcome is Outcome.PREEMPTED:
        return "preemptions"
    if attempt.outcome in TIMEOUTS:
        return "timeouts"
    # A rule that says Restart blames the cluster, not the program.
    if attempt.outcome in LOSSES or attempt.action == "Restart":
        return "nodeFailures"
    return "errors" if attempt.outcome in ERRORS else None


def budgets(attempts: Sequence[Attempt], policy: Policy, false_starts: int = 0) -> list[Budget]:
    charges = [charged_to(attempt) for attempt in attempts] + ["nodeFailures"] * false_starts
    # Running out of memory is free for as long as restart.memory can ask for more.
    for _ in range(min(out_of_memory(attempts), policy.memory_increases, charges.count("errors"))):
        charges.remove("errors")
    limits = {
        "preemptions": policy.preemptions,
        "timeouts": policy.timeouts,
        "nodeFailures": policy.node_failures,
        "errors": policy.errors,
    }
    return [Budget(field, charges.count(field), limit) for field, limit in limits.items()]


def out_of_memory(attempts: Sequence[Attempt]) -> int:
    return sum(attempt.outcome is Outcome.OUT_OF_MEMORY for attempt in attempts)


def gpu_hours_left(attempts: Sequence[Attempt], policy: Policy, now: float) -> float:
    """Return what is left of `budget.gpuHours`, given every attempt that the run has made."""
    return policy.gpu_hours - sum(each.gpu_hours(now) for each in attempts) if policy.gpu_hours else float("inf")


def backoff(attempts: Sequence[Attempt], policy: Policy, false_starts: int = 0) -> float:
    """Return the wait before the next start. It doubles with each failure in a row; an interruption costs none."""
    streak = list(itertools.takewhile(lambda each: each.outcome in (*ERRORS, *LOSSES), reversed(attempts)))
    # One that saved a checkpoint had been running well, so the doubling starts over with it.
    failures = false_starts + next((count for count, each in enumerate(streak, 1) if each.progressed), len(streak))
    return min(policy.backoff * 2.0 ** min(failures - 1, 30), longest_backoff(policy)) if failures else 0


def longest_backoff(policy: Policy) -> float:
    return max(LONGEST_BACKOFF, policy.backoff)


def may_leave_after_errors(policy: Policy) -> bool:
    """Return whether errors that the policy restarts could add up to a long backoff, or to a node being blamed.

    A runner then gives its allocation back, and only a controller can continue the run.
    """
    restarting = [rule for rule in policy.rules if rule.action == "Restart"]
    limits = (policy.errors, policy.node_failures if restarting else 0)
    most = sum(FAILURES_TO_BLAME_A_NODE if limit is None else limit for limit in limits)
    return most > 0 and (
        most >= FAILURES_TO_BLAME_A_NODE
        or policy.backoff * 2 ** (most - 1) > LONGEST_WAIT_IN_PLACE
        or any(rule.avoid_node for rule in restarting)
    )


def verdict(attempts: Sequence[Attempt], policy: Policy) -> Optional[Verdict]:
    """Return why the run is over, or None if it goes on, given its attempts since the last retry."""
    if any(attempt.outcome is Outcome.SUCCEEDED for attempt in attempts):
        return Verdict(Phase.SUCCEEDED, Reason.SUCCEEDED)
    if not attempts or (last := attempts[-1]).outcome is None:
        return None
    if last.outcome is Outcome.CANCELLED:
        return Verdict(Phase.CANCELLED, Reason.CANCELLED, "cancelled outside ctl")
    if last.action == "Fail":
        return Verdict(Phase.FAILED, str(last.outcome), f"{last.message}; a restart rule says Fail")
    return _no_progress(attempts, policy) or _bad_fallback(attempts) or _over_budget(attempts, policy)


def suspect_checkpoint(attempts: Sequence[Attempt]) -> Optional[tuple[str, float]]:
    """Return the checkpoint, with its time, on which two attempts in a row have died, if nothing was saved since."""
    deaths = _deaths_since_progress(attempts)
    return next((first for first, second in zip(deaths, deaths[1:]) if first == second), None)


def _deaths_since_progress(attempts: Sequence[Attempt]) -> list[tuple[str, float]]:
    deaths: list[tuple[str, float]] = []
    for attempt in attempts:
        if attempt.progressed:
            deaths.clear()
        elif charged_to(attempt) == "errors" and attempt.checkpoint and attempt.outcome is not Outcome.OUT_OF_MEMORY:
            deaths.append((attempt.checkpoint, attempt.checkpoint_time))
    return deaths


def _bad_fallback(attempts: Sequence[Attempt]) -> Optional[Verdict]:
    suspect, last = suspect_checkpoint(attempts), attempts[-1]
    if suspect is None or charged_to(last) != "errors" or last.checkpoint in (None, suspect[0]):
        return None
    message = f"attempts died on {suspect[0]}, and then on the one before it, {last.checkpoint}: {last.message}"
    return Verdict(Phase.FAILED, Reason.BAD_CHECKPOINT, message)


def _no_progress(attempts: Sequence[Attempt], policy: Policy) -> Optional[Verdict]:
    stalled = [attempt for attempt in attempts[-2:] if attempt.outcome in TIMEOUTS and attempt.progressed is False]
    if len(stalled) < 2 or policy.checkpoint is None:
        return None
    message = (
        f"two attempts in a row ended with no new checkpoint matching {policy.checkpoint.path}; "
        "check checkpoint.path, or give the program more time or a longer checkpoint.lead"
    )
    return Verdict(Phase.FAILED, Reason.NO_PROGRESS, message)


def _over_budget(attempts: Sequence[Attempt], policy: Policy) -> Optional[Verdict]:
    last = attempts[-1]
    for field, spent, limit in budgets(attempts, policy):
        if field == charged_to(last) and limit is not None and spent > limit:
            message = last.message or str(last.outcome)
            if last.outcome is Outcome.TIME_LIMIT and policy.checkpoint is None:
                message += "; raise resources.time, or add a checkpoint block so that it can continue"
            elif limit or last.outcome is not Outcome.ERROR:
                message += f"; no restarts left (restart.{field}: {limit})"
            if suspect := suspect_checkpoint(attempts):
                message += f"; attempts keep dying on {suspect[0]}"
            return Verdict(Phase.FAILED, str(last.outcome), message)
    return None
