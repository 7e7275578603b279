"""Work that may block for a long time, kept off the thread that must deliver warnings at once."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Optional

from ..protocol.timing import poll_interval


class Poller:
    """Repeats some work in a thread, less often as time passes. An OSError only means that it is tried again."""

    def __init__(self, work: Callable[[], None], *, shortest: float, longest: float) -> None:
        self._work = work
        self._shortest = shortest
        self._longest = longest
        self._woken = threading.Event()
        self._is_stopped = False
        self._thread: Optional[threading.Thread] = None

    def start(self) -> None:
        """Start it, unless it has been started. A short trial is over before anyone does."""
        if self._thread is None:
            self._thread = threading.Thread(target=self._repeat, daemon=True)
            self._thread.start()

    def wake(self) -> None:
        self._woken.set()
        self.start()

    def stop(self) -> None:
        self._is_stopped = True
        if self._thread:
            self._woken.set()
            self._thread.join()

    def _repeat(self) -> None:
        start = time.monotonic()
        while not self._is_stopped:
            with contextlib.suppress(OSError):
                self._work()
            self._woken.wait(max(self._shortest, poll_interval(time.monotonic() - start, self._longest)))
            self._woken.clear()
