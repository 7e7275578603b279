"""The lease: one process reconciles at a time."""

import contextlib
import os
import signal
from collections.abc import Callable
from typing import NamedTuple

from controller.model.errors import LeaseLost
from controller.protocol.codec import decode, encode
from controller.store.locks import Holder
from controller.store.store import Store

TERM_SECONDS = 120.0
RENEW_SECONDS = 40.0
WAKE_SIGNAL = signal.SIGURG  # which a process that does not expect it ignores


class LeaseRecord(NamedTuple):
    holder: Holder
    renewed: float
    is_service: bool

    def __str__(self) -> str:
        return f"{'ctl serve' if self.is_service else 'another ctl'} ({self.holder})"


def current_lease(store: Store, now: float) -> LeaseRecord | None:
    """Return the lease that stands, if any.

    On this host the process table decides, so a crash is mended at once. Times are the file server's.
    """
    stored = store.get("lease")
    if not stored:
        return None
    held = decode(LeaseRecord, stored)
    over = held.holder.is_dead if held.holder.is_here else abs(now - held.renewed) > TERM_SECONDS
    return None if over else held


def wake_service(store: Store) -> None:
    """Ask whoever reconciles to look now. A service on this host is signalled; others find the note in seconds."""
    store.workspace.wake()
    held = current_lease(store, store.workspace.now())
    if held and held.is_service and held.holder.is_here:
        with contextlib.suppress(OSError):
            os.kill(held.holder.pid, WAKE_SIGNAL)


class Lease:
    def __init__(self, store: Store, clock: Callable[[], float], holder: Holder | None = None) -> None:
        self._store = store
        self._clock = clock
        self._me = holder or Holder.me()

    def acquire(self, *, is_service: bool = False) -> LeaseRecord | None:
        """Take or renew the lease. Returns whoever holds it instead."""
        with self._store.writing():
            other = current_lease(self._store, self._clock())
            if other and other.holder != self._me:
                return other
            self._store.set("lease", encode(LeaseRecord(self._me, self._clock(), is_service)))
        return None

    def check(self) -> None:
        """Raise LeaseLost unless the lease is ours, so that a reconciler that was paused and replaced commits
        nothing.
        """
        with self._store.writing():
            mine = self._mine()
            if mine is None:
                raise LeaseLost("another ctl has taken over this state folder, or its database was replaced")
            if abs(self._clock() - mine.renewed) > RENEW_SECONDS / 2:
                self._store.set("lease", encode(mine._replace(renewed=self._clock())))

    def release(self) -> None:
        with self._store.writing():
            if self._mine():
                self._store.set("lease", None)

    def _mine(self) -> LeaseRecord | None:
        stored = self._store.get("lease")
        held = decode(LeaseRecord, stored) if stored else None
        return held if held and held.holder == self._me else None
