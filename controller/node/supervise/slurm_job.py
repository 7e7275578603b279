"""Asking Slurm about a job from inside it, and what its answers mean."""

import functools
import os
import re
import shutil
import signal
import subprocess
from typing import NamedTuple, Optional

from ...protocol.records import Outcome
from .allocation import JobState

ALIVE = ("RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING", "CONFIGURING")

_FILTERS = ("SQUEUE_", "SCANCEL_", "SCONTROL_", "SLURM_CLUSTERS")
_ENDINGS = {
    "PREEMPTED": Outcome.PREEMPTED,
    "TIMEOUT": Outcome.TIME_LIMIT,
    "CANCELLED": Outcome.CANCELLED,
    "DEADLINE": Outcome.CANCELLED,
}
_END_NOTICES = {
    "PREEMPTION": Outcome.PREEMPTED,
    "JOB REQUEUE": Outcome.PREEMPTED,  # by a person, or by the program
    "TIME LIMIT": Outcome.TIME_LIMIT,
    "NODE FAILURE": Outcome.NODE_FAILURE,
}


class JobView(NamedTuple):
    """squeue's row. The times are by slurmctld's clock."""

    state: str
    restarts: int
    preempt_time: Optional[float]
    end_time: Optional[float]
    start_time: Optional[float] = None
    eligible_time: Optional[float] = None
    name: str = ""


def interpret(view: JobView, restarts: int, announced_end: Optional[float], end_notice: str) -> JobState:
    """Return what squeue's row says has happened to the job.

    `announced_end` is from when the job still ran. `end_notice` is the DUE TO that slurmstepd has printed, if any.
    """
    said = next((outcome for words, outcome in _END_NOTICES.items() if end_notice.startswith(words)), None)
    over = JobState(may_requeue=False, is_running=False)
    if view.restarts > restarts:
        cause = said or (Outcome.PREEMPTED if view.preempt_time else Outcome.NODE_FAILURE)
        was_asked = end_notice.startswith("JOB REQUEUE")
        return over._replace(interruption=cause, requeue_was_asked=was_asked, in_grace=bool(view.preempt_time))
    if view.state in ALIVE:
        return JobState(Outcome.PREEMPTED if view.preempt_time else None)
    if view.state != "COMPLETING":  # even PENDING or COMPLETED, from a slurmctld that was killed and forgot this start
        return over._replace(interruption=_ENDINGS.get(view.state, Outcome.NODE_FAILURE))
    # COMPLETING hides why the job is ending, and a requeue would revive a cancelled job. Slurm ended it if
    # slurmstepd says so, or if its time or its grace had run out. Otherwise a person did.
    if said or (announced_end is not None and (view.end_time or 0) >= announced_end):
        cause = said or (Outcome.PREEMPTED if view.preempt_time else Outcome.TIME_LIMIT)
        return over._replace(interruption=cause, may_requeue=True)
    return over._replace(interruption=Outcome.CANCELLED)


def row(job: str, columns: str) -> str:
    """Return squeue's answer about one job. Raises OSError if there is none."""
    return call("squeue", "--noheader", "--all", "--states=all", f"--jobs={job}", f"--Format={columns}")


def view(job: str) -> Optional[JobView]:
    """Return None for a job that Slurm does not know. Raises OSError if it does not answer."""
    try:
        output = row(job, "State:|,RestartCnt:|,PreemptTime:|,EndTime:|,StartTime:|,EligibleTime:|,Name:|")
    except OSError as error:
        if "Invalid job id" in str(error):
            return None
        raise
    found = re.search(r"^([A-Z_]+)\|(\d+)\|([^|]*)\|([^|]*)\|([^|]*)\|([^|]*)\|([^|]*)\|", output, re.MULTILINE)
    if found is None:
        return None
    preempted, end, start, eligible = (float(field) if field.isdigit() else None for field in found.groups()[2:6])
    return JobView(found[1], int(found[2]), preempted, end, start, eligible, found[7])


def controller_time() -> Optional[float]:
    """Return the time by slurmctld's clock, or None where the site does not let us ask."""
    try:
        said = re.search(r"sdiag output at .*\((\d+)\)", call("sdiag"))
    except OSError:
        return None
    return float(said[1]) if said else None


def call(command: str, *arguments: str) -> str:
    """Run one of Slurm's commands, and return its output. Raises OSError if it fails."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(_FILTERS)}
    try:
        done = subprocess.run(
            [path_of(command), *arguments],
            capture_output=True,
            text=True,
            errors="replace",
            env={**env, "SLURM_TIME_FORMAT": "%s", "TZ": "UTC0"},
            timeout=30,
            # Under proctrack/linuxproc, Slurm's TERM for the job reaches this command too.
            preexec_fn=lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN),
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"{command} gave no answer") from None
    if done.returncode:
        raise OSError(f"{command}: {done.stderr.strip()}")
    return done.stdout


@functools.cache
def path_of(command: str) -> str:
    """Return where a command is. It is looked up once, since PATH may lead through a file system that stalls."""
    return shutil.which(command) or command
