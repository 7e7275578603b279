"""Shortening the hold that Slurm puts on a requeued job. The runner and the controller decide it alike.

A delay that is longer than the hold lengthens it in the same way.

The hold lets nodes revoke the job's old credential, so some seconds are always left. All times are Slurm's own. Once
the nodes have cleaned up, Slurm restarts the job's submit time, and sets its hold unless a later start is set already.
"""

import time
from typing import Optional

SHORTEST_DELAY = 2
LONGEST_DELAY = 86400
COLUMNS = "State:|,RestartCnt:|,SubmitTime:|,EligibleTime:|,Reason:|,EndTime:|"

_DEFAULT_HOLD = 120
_SLACK = 60  # Slurm counts the hold again from when the nodes have cleaned up


def next_start(row: str, delay: float, auth_info: str = "", now: Optional[float] = None) -> Optional[str]:
    """Return the StartTime to ask for, in UTC, given squeue's row of COLUMNS. None means leave the job alone.

    A hold or a start time that does not look like Slurm's own is a person's, and is never undone.
    `now` is by slurmctld's clock, where that is known.
    """
    state, restarts, *times, reason, end = [*row.strip().split("|"), *[""] * 6][:6]
    submitted, eligible, ended = (int(each) if each.isdecimal() else 0 for each in (*times, end))
    usual = int(auth_info.partition("cred_expire=")[2].partition(",")[0] or _DEFAULT_HOLD)
    if restarts == "0" or not submitted or "held" in reason.lower():
        return None
    if state == "COMPLETING" and eligible <= (now or ended):  # both times are still those of its last start
        since = now or ended
    elif state == "PENDING" and usual <= eligible - submitted <= usual + _SLACK:
        since = submitted
    else:
        return None
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(since + max(delay, SHORTEST_DELAY)))
