"""A ticket: one runner's share of an order, and the record of its attempt so far."""

import contextlib
from typing import Any, Optional

from ...protocol.order import Order, current_order
from ...protocol.records import Attempt
from ...protocol.shared_dir import SharedDir, post_note


class Assignment:
    def __init__(self, path: str, task: Optional[int]) -> None:
        order = current_order(path)
        self.path = path
        self.task = task
        self.token = order.token
        self.launch = order.launch
        self._take(order)
        self.shared_dir = SharedDir.of_order(path)
        self.folder = self.shared_dir.folder(self.entry.run)
        self.attempt = Attempt(0)

    def reread(self) -> None:
        with contextlib.suppress(OSError):
            self._take(current_order(self.path))

    def _take(self, order: Order) -> None:
        """The parts that the controller may rewrite."""
        self.policy = order.policy
        self.entry = order.entry(self.task)

    def update(self, **fields: Any) -> None:
        self.attempt = self.attempt._replace(**fields)
        with contextlib.suppress(OSError):  # the end record will say it again
            self.folder.record(self.attempt)
        self.notify()

    def notify(self) -> None:
        post_note(self.shared_dir.inbox, self.folder.id)
