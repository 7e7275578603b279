"""Claiming the next attempt, which is what keeps a run from having two live copies. See protocol/timing.py."""

import os
import time
from collections.abc import Callable
from enum import Enum
from typing import Optional

from ...protocol import files
from ...protocol.budget import verdict
from ...protocol.codec import Doc
from ...protocol.order import Entry, Policy
from ...protocol.phases import Phase
from ...protocol.records import Attempt, Outcome
from ...protocol.run_folder import RunFolder
from ...protocol.timing import TAKEOVER_SECONDS

IsRunning = Callable[[Attempt], bool]


class ClaimDecision(Enum):
    LEAVE = "the run is over or has been stopped"
    ENTER = "the last attempt has ended"
    TAKE_OVER = "the scheduler has given up on the last attempt, but it may still be running"
    CHECK_SCHEDULER = "the last attempt is another job's, and may be alive and well"


def history(recorded: list[Attempt], entry: Entry) -> list[Attempt]:
    """Return the attempts that count against the budgets, each with the best known outcome."""

    def closed(attempt: Attempt) -> Attempt:
        told = entry.outcomes.get(str(attempt.number))
        if told and attempt.outcome is not Outcome.SUCCEEDED:
            return attempt._replace(outcome=Outcome(told))
        return attempt if attempt.outcome else attempt._replace(outcome=attempt.warned or Outcome.NODE_FAILURE)

    return [closed(attempt) for attempt in recorded if attempt.number > entry.epoch]


def decide_claim(recorded: list[Attempt], mine: Attempt, entry: Entry, policy: Policy) -> ClaimDecision:
    last = recorded[-1] if recorded else None
    # A slurmctld that was killed may forget a start, and make it again without counting a restart.
    requeued = last is not None and last.is_from(mine.token, mine.job_id) and last.restarts <= mine.restarts
    over = verdict(history(recorded, entry), policy)
    # A runner that is told to end can only guess "cancelled". A requeue proves the guess wrong.
    if entry.stop or (over and not (over.phase is Phase.CANCELLED and requeued)):
        return ClaimDecision.LEAVE
    if last is None or last.outcome:
        return ClaimDecision.ENTER
    return ClaimDecision.TAKE_OVER if requeued or last.number <= entry.closed else ClaimDecision.CHECK_SCHEDULER


def claim(
    folder: RunFolder,
    mine: Attempt,
    entry: Entry,
    policy: Policy,
    is_running: IsRunning,
    what_ran: Optional[Doc] = None,
) -> Optional[tuple[Attempt, list[Attempt]]]:
    """Return the attempt, numbered and ours, and those before it; or None if the runner must leave.

    If the last of those has not ended, nothing may start before `wait_until_stopped` returns.
    """
    while not files.exists(folder.tombstone):
        recorded = folder.attempts()
        decision = decide_claim(recorded, mine, entry, policy)
        if decision is ClaimDecision.LEAVE or (decision is ClaimDecision.CHECK_SCHEDULER and is_running(recorded[-1])):
            break
        uuid = next((each.uuid for each in recorded if each.uuid), "") or os.urandom(16).hex()
        attempt = mine._replace(number=max(recorded[-1].number if recorded else 0, entry.closed) + 1, uuid=uuid)
        if folder.claim(attempt, what_ran):
            return attempt, recorded
    return None


def wait_until_stopped(folder: RunFolder, last: Attempt, mine: Attempt, is_running: IsRunning) -> None:
    """Return once the last attempt has written its end record, or its lease must have lapsed.

    Our claim keeps it from renewing by the folder. It can still renew by Slurm's word while its job runs.
    """

    def has_ended() -> bool:
        return folder.attempt(last.number).outcome is not None

    while not last.is_from(mine.token, mine.job_id) and not has_ended() and is_running(last):
        time.sleep(5)
    end = time.monotonic() + TAKEOVER_SECONDS
    while time.monotonic() < end and not has_ended():
        time.sleep(0.5)
