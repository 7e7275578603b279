"""All that a runner does with the shared file system while its program runs.

It is done in threads, since any of it can block for minutes when the file server stalls. The supervisor only reads
the results, so it can still warn the program at once.
"""

import contextlib
import time
from collections import deque
from collections.abc import Callable

from ...protocol import files
from ...protocol.checkpoints import Checkpoints
from ...protocol.metrics import reader, summary
from ...protocol.timing import LEASE_SECONDS, LONGEST_POLL
from ...protocol.values import Values, fill
from ..launch.agent_group import AgentGroup
from ..poller import Poller
from .assignment import Assignment, say
from .liveness import Watchdog

_TIDY_SECONDS = 120.0
_METRICS_SECONDS = 60.0  # whoever looks reads the rest
_EARLY_STOP_SECONDS = 2.0
_USAGE_SECONDS = 600.0


class Watcher:
    def __init__(self, assignment: Assignment, values: Values) -> None:
        self.lease_end = 0.0  # on the monotonic clock
        self.is_superseded = False
        self.is_hung = False
        self.groups: list[AgentGroup] = []  # whose keepers hold the lease
        self._assignment = assignment
        self._values = values
        self._watchdog = Watchdog(self._signs_of_life, time.monotonic())
        self._deferred: deque[Callable[[], None]] = deque()
        self._done_at = dict.fromkeys(("tidy", "metrics", "usage"), time.monotonic())
        self._judged: object = 0  # what early stopping last had to go by
        longest = _EARLY_STOP_SECONDS if assignment.policy.metrics.judged_by else LONGEST_POLL
        self._lease = Poller(self.check, shortest=0.5, longest=longest)
        self._chores = Poller(self._do_chores, shortest=0.5, longest=1)

    def start(self) -> None:
        self._lease.start()
        self._chores.start()

    def stop(self) -> None:
        self._lease.stop()
        self._chores.stop()
        self._do_deferred()

    def defer(self, write: Callable[[], None]) -> None:
        self._deferred.append(write)
        self._chores.wake()

    def check(self) -> None:
        """Look for a newer attempt, renewing the lease if there is none, and for changes to the order."""
        asked = time.monotonic()
        self.is_superseded = self._assignment.folder.is_superseded(self._assignment.attempt.number)
        self.renew(asked)
        self._assignment.reread()

    def renew(self, asked: float) -> None:
        """Renew the lease on an answer to a question that was asked at this time, however long the answer took."""
        if not self.is_superseded and asked + LEASE_SECONDS > self.lease_end:
            self.lease_end = asked + LEASE_SECONDS
            for group in self.groups:
                group.renew(self.lease_end)

    def tidy(self, in_use: bool) -> None:
        """Apply `retain.checkpoints`. `in_use` spares the checkpoint that this attempt resumed from."""
        assignment, rules = self._assignment, self._assignment.policy.checkpoint
        if not rules or not rules.keep:
            return
        found = Checkpoints(rules, assignment.folder, self._values)
        if found.doubt and not assignment.attempt.warnings:
            say(found.doubt)
            assignment.update(warnings=(found.doubt,))
            assignment.publish()
        for path in found.surplus(assignment.attempt.checkpoint if in_use else None):
            files.remove(path, inside=assignment.folder.path)

    def _do_chores(self) -> None:
        assignment, policy = self._assignment, self._assignment.policy
        self._do_deferred()
        self.is_hung = self._watchdog.is_hung(policy.liveness, time.monotonic())
        if policy.metrics.is_live and self._is_due(
            "metrics", _EARLY_STOP_SECONDS / 2 if policy.metrics.judged_by else _METRICS_SECONDS
        ):
            self._read_metrics()
        if self._is_due("usage", _USAGE_SECONDS):
            assignment.publish()
        if self._is_due("tidy", _TIDY_SECONDS) and not self.is_superseded:
            self.tidy(in_use=True)

    def _read_metrics(self) -> None:
        """Update the summary, and tell the controller of a new rung. It alone can find one in TensorBoard's files."""
        folder, source = self._assignment.folder, self._assignment.policy.metrics
        read = summary.update(folder, source, self._assignment.attempt.number)
        unread = reader.paths_of(folder, source) if source.judged_by and read.source is None else []
        if (judged := len(read.rungs) or list(map(files.stamp, unread)) or 0) != self._judged:
            self._judged = judged
            self._assignment.notify()

    def _do_deferred(self) -> None:
        while self._deferred:
            with contextlib.suppress(OSError):
                self._deferred.popleft()()

    def _is_due(self, chore: str, seconds: float) -> bool:
        is_due = time.monotonic() - self._done_at[chore] >= seconds
        if is_due:
            self._done_at[chore] = time.monotonic()
        return is_due

    def _signs_of_life(self, file: str) -> list[str]:
        folder, number = self._assignment.folder, self._assignment.attempt.number
        if file:
            return [files.absolute(fill(file, self._values), folder.path)]
        return [folder.log(number, rank) for rank in range(max(1, *(group.size for group in self.groups), 1))]
