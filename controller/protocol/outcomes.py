"""Deciding how an attempt ended: whether it was a success, a preemption, a node's failure or the program's own."""

import re
import signal
from typing import NamedTuple, Optional

from .order import Policy, Rule
from .records import Outcome

_MESSAGES = {
    Outcome.PREEMPTED: "preempted",
    Outcome.TIME_LIMIT: "reached its time limit",
    Outcome.NODE_FAILURE: "its node failed",
    Outcome.LOST: "ended without a trace",
    Outcome.OUT_OF_MEMORY: "ran out of memory",
    Outcome.CANCELLED: "cancelled outside ctl",
    Outcome.STOPPED: "stopped by ctl",
}


class Exit(NamedTuple):
    rank: int
    code: Optional[int]  # None if the task was killed by us, or vanished
    node: str
    problem: str = ""


class Facts(NamedTuple):
    code: Optional[int]  # of the first task that failed; 0 if none did; None if a task never said
    warned: Optional[Outcome] = None  # why we warned or killed the program
    scheduler: Optional[Outcome] = None  # what the scheduler says has happened to the job
    done_file: Optional[bool] = None  # None without `doneWhen`
    out_of_memory: bool = False
    silent_node: str = ""  # one that did not answer once the program had failed or hung
    we_cancelled: bool = False  # as ctl marks in the order before it cancels a job


def outcome(facts: Facts) -> Outcome:
    if facts.code == 0 and facts.done_file:
        return Outcome.SUCCEEDED
    # Slurm's signal can arrive before the runner has seen the mark, and pass for a person's cancel or a preemption.
    was_signalled = facts.scheduler is Outcome.CANCELLED or facts.warned in (Outcome.CANCELLED, Outcome.PREEMPTED)
    if facts.we_cancelled and was_signalled:
        return Outcome.STOPPED
    # Someone may cancel a job that is already saving, and it must stay cancelled.
    if facts.scheduler is Outcome.CANCELLED and facts.warned is not Outcome.STOPPED:
        return Outcome.CANCELLED
    if facts.silent_node:  # the others fail on the broken connection long before Slurm notices
        return Outcome.NODE_FAILURE
    # A program that saves and exits 0 looks just like one that has finished.
    if interruption := facts.warned or facts.scheduler:
        return interruption
    if facts.code == 0:
        return Outcome.SUCCEEDED if facts.done_file is None else Outcome.UNFINISHED
    if facts.out_of_memory:
        return Outcome.OUT_OF_MEMORY
    return Outcome.LOST if facts.code is None else Outcome.ERROR


def explain(ended: Outcome, policy: Policy, failure: Optional[Exit] = None, ranks: int = 1, last_line: str = "") -> str:
    if ended is Outcome.UNFINISHED:
        return f"exited 0 without writing {policy.done_when}"
    if ended is Outcome.HUNG and policy.liveness:
        return f"showed no sign of life for {policy.liveness.silent_for:g}s"
    if ended is not Outcome.ERROR or failure is None:
        return _MESSAGES.get(ended, "")
    if failure.problem:
        return failure.problem
    who = f"rank {failure.rank} " if ranks > 1 else ""
    return f"{who}exited with code {_code(failure.code or 0)}" + (f": {last_line[:200]}" if last_line else "")


def error_line(lines: list[str]) -> str:
    """Return the last line of a log, or the program's own error where torchrun's summary or Hydra's hint follows it."""
    summary = next((at for at, line in enumerate(lines) if "torch/distributed/elastic" in line), None)
    own = (line for line in reversed(lines[:summary] or lines) if "HYDRA_FULL_ERROR=1" not in line)
    return next((line.strip() for line in own if re.search(r"\w", line)), "")


def first_rule(rules: tuple[Rule, ...], code: Optional[int], log: str) -> Optional[Rule]:
    for rule in rules:
        if code in rule.exit_codes or (rule.log_matches and re.search(rule.log_matches, log, re.MULTILINE)):
            return rule
    return None


def _code(code: int) -> str:
    names = {128 + number: number.name for number in signal.Signals}
    return f"{code} ({names[code]})" if code in names else str(code)
