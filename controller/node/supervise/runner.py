"""The runner: what the scheduler starts. It claims an attempt, performs it, records it, and asks for the next."""

import os
import time
from collections.abc import Callable
from typing import Optional, TypeVar

from ...protocol.budget import verdict
from ...protocol.records import EXIT_BROKEN, EXIT_DONE, EXIT_UNFINISHED, TIMEOUTS, Attempt, Outcome
from ..launch.output import open_log
from .allocation import Allocation
from .assignment import Assignment
from .attempt import AttemptRunner
from .claim import claim, history
from .supervisor import say

T = TypeVar("T")

_START_PATIENCE = 60.0  # as long as NFS may hide a new file
_RECORD_PATIENCE = 1800.0  # losing an end record repeats work, so a full disk is worth waiting out


def run(order_path: str, host: Allocation) -> int:
    try:
        ticket = _persist(lambda: Assignment(order_path, host.task), _START_PATIENCE)
        attempt = _persist(lambda: _claim(ticket, host), _START_PATIENCE)
        if attempt is None:
            say(f"nothing to do for {ticket.folder.id}: it is over, stopped, or running elsewhere")
            ticket.notify()
            return EXIT_DONE
        ticket.attempt = attempt
        os.dup2(_persist(lambda: open_log(ticket.folder.runner_log(attempt.number)), _START_PATIENCE), 2)
        ticket.notify()
        return _perform(ticket, host)
    except OSError as error:
        say(f"giving up: {error}")
        return EXIT_BROKEN


def _perform(ticket: Assignment, host: Allocation) -> int:
    if _goes_on(ticket, known={ticket.attempt.number}, ignoring="Cancelled"):
        ended, may_requeue = AttemptRunner(ticket, host).run()
    else:  # the attempt that we waited for has finished the run
        ended, may_requeue = ticket.attempt._replace(outcome=Outcome.STOPPED, end_time=time.time()), False
    _persist(lambda: ticket.folder.record(ended), _RECORD_PATIENCE)
    say(f"attempt {ended.number} ended: {ended.outcome}")
    ticket.notify()
    if ended.outcome is Outcome.SUCCEEDED:
        return EXIT_DONE
    interrupted = ended.outcome in (Outcome.PREEMPTED, *TIMEOUTS)
    if interrupted and may_requeue and ticket.policy.requeue and not ticket.entry.stop and _goes_on(ticket):
        return host.requeue()
    return EXIT_UNFINISHED


def _goes_on(ticket: Assignment, known: Optional[set[int]] = None, ignoring: str = "") -> bool:
    over = verdict(history(ticket.folder.attempts(known or ()), ticket.entry), ticket.policy)
    return over is None or over.phase == ignoring


def _claim(ticket: Assignment, host: Allocation) -> Optional[Attempt]:
    mine = Attempt(
        number=0,
        token=ticket.token,
        task=host.task,
        job_id=host.job_id,
        restarts=host.restarts,
        epoch=ticket.entry.epoch,
        start_time=time.time(),
        nodes=tuple(share.node for share in host.shares),
        gpus=ticket.launch.nodes * ticket.launch.gpus_per_node,
    )
    return claim(ticket.folder, mine, ticket.entry, ticket.policy)


def _persist(step: Callable[[], T], patience: float) -> T:
    """A folder that cannot be read or written says nothing about the run. Try again."""
    end = time.monotonic() + patience
    while True:
        try:
            return step()
        except OSError:
            if time.monotonic() >= end:
                raise
            time.sleep(1)
