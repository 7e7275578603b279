"""Shortening the hold that Slurm puts on a requeued job. The runner and the controller decide it alike.

The hold lets nodes revoke the job's old credential, so some seconds are always left. Times are Slurm's own, which
restarts a job's submit time at each requeue, so no other clock comes into it.
"""

import time
from typing import Optional

SHORTEST_DELAY = 2
COLUMNS = "State:|,RestartCnt:|,SubmitTime:|,EligibleTime:|,Reason:|"

_DEFAULT_HOLD = 120
_SLACK = 60  # Slurm counts the hold again from when the nodes have cleaned up


def earlier_start(row: str, delay: float, auth_info: str = "") -> Optional[str]:
    """Return the StartTime to ask for, in UTC, given squeue's row of COLUMNS. None means leave the job alone.

    A hold or a start time that does not look like Slurm's own is a person's, and is never undone.
    """
    state, restarts, submitted, eligible, reason = [*row.strip().split("|"), "", "", "", ""][:5]
    if (
        state not in ("PENDING", "COMPLETING")
        or restarts == "0"
        or not submitted.isdecimal()
        or "held" in reason.lower()
    ):
        return None
    configured = auth_info.partition("cred_expire=")[2].partition(",")[0]
    usual, hold = int(configured or _DEFAULT_HOLD), int(eligible if eligible.isdecimal() else 0) - int(submitted)
    is_yet_to_be_set = state == "COMPLETING" and hold <= 0
    if delay >= usual or not (is_yet_to_be_set or usual <= hold <= usual + _SLACK):
        return None
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(int(submitted) + max(delay, SHORTEST_DELAY)))
