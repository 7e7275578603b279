"""Claiming the next attempt: the one gate that keeps a run from having two live copies."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Optional

from ...protocol.budget import verdict
from ...protocol.order import Entry, Policy
from ...protocol.records import Attempt, Outcome
from ...protocol.run_folder import RunFolder

BEAT_SECONDS = 2.0
SILENCE_SECONDS = 5 * BEAT_SECONDS


class ClaimDecision(Enum):
    LEAVE = "the run is over or has been stopped"
    ENTER = "the last attempt has ended"
    TAKE_OVER = "the scheduler has given up on the last attempt, but it may still be running"
    CHECK_SCHEDULER = "the last attempt is another job's, and may be alive and well"


def history(recorded: list[Attempt], entry: Entry) -> list[Attempt]:
    """The attempts that count, each with the best known outcome."""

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
    if entry.stop or (over and not (over.phase == "Cancelled" and requeued)):
        return ClaimDecision.LEAVE
    if last is None or last.outcome:
        return ClaimDecision.ENTER
    return ClaimDecision.TAKE_OVER if requeued or last.number <= entry.closed else ClaimDecision.CHECK_SCHEDULER


def _beats(folder: RunFolder, number: int) -> bool:
    first, end = folder.pulse(number), time.monotonic() + SILENCE_SECONDS
    while time.monotonic() < end and not folder.attempt(number).outcome:
        time.sleep(0.25)
        if folder.pulse(number) != first:
            return True
    return False


def claim(
    folder: RunFolder, mine: Attempt, entry: Entry, policy: Policy, beats: Callable[[RunFolder, int], bool] = _beats
) -> Optional[Attempt]:
    """The attempt, numbered and ours, with every earlier one dead. None means leave."""
    while not os.path.exists(folder.tombstone):
        recorded = folder.attempts()
        way = decide_claim(recorded, mine, entry, policy)
        last = recorded[-1].number if recorded else 0
        if way is ClaimDecision.LEAVE:
            return None
        if way is ClaimDecision.CHECK_SCHEDULER:
            if beats(folder, last):
                return None
            if folder.attempts() != recorded:
                continue
        attempt = mine._replace(number=max(last, entry.closed) + 1)
        if not folder.claim(attempt):
            continue
        # Our claim tells the old attempt's tasks to kill themselves. Their heartbeat stops when they have.
        if way is ClaimDecision.TAKE_OVER:
            with beating(folder, attempt.number):
                while beats(folder, last):
                    pass
        return attempt
    return None


@contextlib.contextmanager
def beating(folder: RunFolder, number: int) -> Iterator[None]:
    """Keep the heartbeat up through a wait in which no keeper does. Nothing may fork meanwhile."""
    done = threading.Event()

    def beat() -> None:
        while not done.wait(BEAT_SECONDS):
            folder.beat(number)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
