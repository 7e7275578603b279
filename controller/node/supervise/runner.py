"""The runner: what the scheduler starts. It claims an attempt, runs it, records it, and asks for the next."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

from ...protocol import budget, files
from ...protocol.order import run_params
from ...protocol.phases import Phase
from ...protocol.records import EXIT_BROKEN, EXIT_DONE, EXIT_UNFINISHED, Attempt, Outcome
from ..launch.channel import ready
from ..launch.output import open_log
from . import claim, next_step
from .allocation import Allocation
from .assignment import Assignment, say
from .attempt import AttemptRunner
from .next_step import NextStep

T = TypeVar("T")

_START_PATIENCE = 60.0
_RECORD_PATIENCE = 1800.0  # losing an end record repeats work, so a full disk is worth waiting out
_SAME_CLOCK = 5.0  # a smaller offset cannot be told from the time that a write takes


def run(order_path: str, allocation: Allocation) -> int:
    """Run attempts for as long as they may follow each other in this allocation. Returns the runner's exit code."""
    try:
        os.chdir("/")  # so that nothing here waits for a shared file system by accident
        assignment = _persist(lambda: Assignment(order_path, allocation.task, len(allocation.shares)), _START_PATIENCE)
        files.revalidate(assignment.folder.root)
        while _persist(lambda: _claim(assignment, allocation), _START_PATIENCE):
            step = _run_attempt(assignment, allocation)
            if step is NextStep.RESTART_IN_PLACE and _wait_out_backoff(assignment, allocation):
                continue
            return _leave(assignment, allocation, step)
        say(f"nothing to do for {assignment.folder.id}: it is over, stopped, or running elsewhere")
        assignment.notify()
        return EXIT_DONE
    except OSError as error:
        say(f"giving up: {error}")
        return EXIT_BROKEN


def _claim(assignment: Assignment, allocation: Allocation) -> bool:
    assignment.reread()
    launch, entry, folder = assignment.launch, assignment.entry, assignment.folder
    mine = Attempt(
        number=0,
        token=assignment.token,
        task=allocation.task,
        job_id=allocation.job_id,
        restarts=allocation.restarts,
        epoch=entry.epoch,
        start_time=time.time(),
        nodes=tuple(share.node for share in allocation.shares),
        gpus=launch.nodes * launch.gpus_per_node,
        cluster=allocation.cluster,
        allocation=allocation.slurm_id,
        work=launch.work,
        params=run_params(launch, entry),
        commit=launch.commit,
        dirty=bool(launch.code_changes),
        generation=entry.generation,
    )
    claimed = claim.claim(folder, mine, entry, assignment.policy, allocation.is_running, assignment.what_ran)
    if claimed:
        assignment.attempt, assignment.earlier = claimed
    return claimed is not None


def _run_attempt(assignment: Assignment, allocation: Allocation) -> NextStep:
    folder, number = assignment.folder, assignment.attempt.number
    os.dup2(_persist(lambda: open_log(folder.runner_log(number)), _START_PATIENCE), 2)
    _correct_clock(assignment)
    assignment.notify()
    if _persist(lambda: _take_over(assignment, allocation), _RECORD_PATIENCE):
        ended, may_requeue = AttemptRunner(assignment, allocation).run()
    else:  # the attempt that we waited for has finished the run
        ended, may_requeue = assignment.attempt._replace(outcome=Outcome.STOPPED, end_time=assignment.now()), False
    assignment.reread()
    policy = assignment.policy
    end = allocation.end if allocation.enforces_time else allocation.start + (assignment.launch.time or allocation.end)
    left = end - time.monotonic() - policy.lead(allocation.time_limit or assignment.launch.time)
    step = next_step.decide(
        [*assignment.earlier, ended], assignment.entry, policy, may_requeue=may_requeue, seconds_left=left
    )
    assignment.attempt = ended._replace(restarts_in_place=step is NextStep.RESTART_IN_PLACE)
    _persist(lambda: folder.record(assignment.attempt), _RECORD_PATIENCE)
    say(f"attempt {number} ended: {ended.outcome}")
    assignment.notify()
    return step


def _correct_clock(assignment: Assignment) -> None:
    """Measure this node's clock against the file server's, which stamps the log that was just made."""
    before = time.time()
    os.utime(2)
    offset = before - os.fstat(2).st_mtime
    if abs(offset) > _SAME_CLOCK + time.time() - before:
        assignment.update(clock_offset=round(offset, 1), start_time=assignment.attempt.start_time - offset)
        assignment.publish()


def _take_over(assignment: Assignment, allocation: Allocation) -> bool:
    """Wait until the last attempt has stopped. Returns whether the run still goes on."""
    earlier = assignment.earlier
    if not earlier or earlier[-1].outcome:
        return True
    say(f"attempt {earlier[-1].number} left no end record; waiting until it must have stopped")
    claim.wait_until_stopped(assignment.folder, earlier[-1], assignment.attempt, allocation.is_running)
    earlier[-1] = assignment.folder.attempt(earlier[-1].number)
    over = budget.verdict(claim.history(earlier, assignment.entry), assignment.policy)
    return over is None or over.phase is Phase.CANCELLED


def _wait_out_backoff(assignment: Assignment, allocation: Allocation) -> bool:
    """Wait before a restart in place. Returns whether the allocation is still ours to use."""
    counted = claim.history([*assignment.earlier, assignment.attempt], assignment.entry)
    end = time.monotonic() + budget.backoff(counted, assignment.policy)
    while (left := end - time.monotonic()) > 0:
        if ready([allocation.signals], left) and allocation.signals.warnings():
            return False
    return True


def _leave(assignment: Assignment, allocation: Allocation, step: NextStep) -> int:
    outcome, delay = assignment.attempt.outcome, assignment.policy.requeue_delay
    if outcome is Outcome.SUCCEEDED:
        return EXIT_DONE
    if step is NextStep.RESTART_IN_PLACE:  # but a signal came during the backoff
        state = allocation.job_state(patient=True)
        step = NextStep.REQUEUE if state and state.may_requeue and assignment.policy.requeue else NextStep.EXIT
    if step is NextStep.REQUEUE:
        return allocation.requeue(delay)
    if outcome is Outcome.PREEMPTED:
        allocation.shorten_hold(delay)
    return EXIT_UNFINISHED


def _persist(step: Callable[[], T], patience: float) -> T:
    """Try a step again for as long as it raises OSError, which says nothing about the run."""
    end = time.monotonic() + patience
    while True:
        try:
            return step()
        except OSError:
            if time.monotonic() >= end:
                raise
            time.sleep(1)
