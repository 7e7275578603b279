"""The intervals on which hosts rely. Each is measured on one host's own monotonic clock.

An attempt's program may run only while its runner holds a lease. The runner renews it by looking for a newer attempt
and finding none, or by Slurm's word that the job still runs. When the lease lapses, the keepers pause the program.
So an attempt that has waited out the lease after making its claim knows that the last one has stopped, even if it
can hear nothing from that node.
"""

LEASE_SECONDS = 20.0
TAKEOVER_SECONDS = LEASE_SECONDS + 2  # with time for a renewal that was on its way, and for the pause to take hold
LONGEST_POLL = 8.0


def poll_interval(quiet_for: float, longest: float = LONGEST_POLL) -> float:
    """Return how long to wait before looking at shared files again.

    The longer nothing has happened, the less often it is: a quick try feels quick, and a month-long run costs little.
    """
    return min(max(quiet_for / 10, 0.25), longest)
