"""A ticket: one runner's share of an order, and the record of its attempt so far."""

import contextlib
from typing import Any, Optional

from .depot import Depot, post_note
from .order import Order, current_order
from .records import Attempt


class Ticket:
    def __init__(self, path: str, task: Optional[int]) -> None:
        order = current_order(path)
        self.path = path
        self.task = task
        self.token = order.token
        self.launch = order.launch
        self._take(order)
        self.depot = Depot.of_order(path)
        self.folder = self.depot.folder(self.entry.run)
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
        post_note(self.depot.inbox, self.folder.id)
