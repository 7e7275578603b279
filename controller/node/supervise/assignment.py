"""One runner's share of an order, and the record of its attempt so far."""

import contextlib
import sys
import time
from typing import Any, Optional

from ...protocol.codec import Doc
from ...protocol.order import Order, current_order, run_params
from ...protocol.records import Attempt
from ...protocol.shared_dir import SharedDir, post_note


class Assignment:
    def __init__(self, path: str, task: Optional[int], nodes: int) -> None:
        """Read the order.

        `nodes` is how many were granted, which a range or an edit in the queue can make differ from it.
        """
        order = current_order(path)
        self.path = path
        self.task = task
        self.token = order.token
        self.launch = order.launch._replace(nodes=nodes)
        self._take(order)
        self.shared_dir = SharedDir.of_order(path)
        self.folder = self.shared_dir.folder(self.entry.run)
        self.attempt = Attempt(0)
        self.earlier: list[Attempt] = []  # every attempt before this one

    @property
    def what_ran(self) -> Doc:
        """The content of the attempt's spec.json."""
        return {
            **self.launch.what_ran,
            "name": self.entry.job,
            "point": self.entry.point,
            "params": run_params(self.launch, self.entry),
        }

    def now(self) -> float:
        """Return the time by the file server's clock, so that the records of all nodes agree."""
        return time.time() - self.attempt.clock_offset

    def reread(self) -> None:
        with contextlib.suppress(OSError):
            self._take(current_order(self.path))

    def update(self, **fields: Any) -> None:
        self.attempt = self.attempt._replace(**fields)

    def publish(self) -> None:
        """Write the start record again, and tell the controller."""
        with contextlib.suppress(OSError):  # the end record will say it again
            self.folder.record(self.attempt)
        self.notify()

    def notify(self) -> None:
        post_note(self.shared_dir.inbox, self.folder.id)

    def _take(self, order: Order) -> None:
        """Take the parts that the controller may rewrite."""
        self.policy = order.policy
        self.entry = order.entry(self.task)


def say(message: str) -> None:
    """Write a line to the runner's log."""
    with contextlib.suppress(OSError):
        print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} ctl: {message}", file=sys.stderr, flush=True)
