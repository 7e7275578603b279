"""When to make a pass: at once for a note in an inbox, and otherwise at the poll interval or a planned time."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator

from controller.model.definition import Target
from controller.model.errors import CtlError, LeaseLost, StoreError
from controller.protocol import files
from controller.protocol.timing import poll_interval
from controller.reconcile import notify
from controller.reconcile.cache import Cache
from controller.reconcile.passes import Pass, Summary
from controller.reconcile.world import World
from controller.store.lease import RENEW_SECONDS, WAKE_SIGNAL, Lease, LeaseRecord
from controller.store.store import Store

log = logging.getLogger("ctl")

TICK = 0.25
DEFAULT_INTERVAL = 30.0
_IDLE_SECONDS = 3600.0
_LONGEST_TICK = 4.0  # between looks at the inboxes
_BURST, _SECONDS_PER_QUERY = 10, 3.0


class QueryRateLimit:
    """Queries to Slurm: a few in quick succession, so that one run is followed closely, but few over time."""

    def __init__(self) -> None:
        self._left, self._time = float(_BURST), time.monotonic()

    def spend(self, target: Target) -> bool:
        if not target.is_slurm:
            return True
        now = time.monotonic()
        self._left, self._time = min(_BURST, self._left + (now - self._time) / _SECONDS_PER_QUERY), now
        granted = self._left >= 1
        self._left -= granted
        return granted


class Controller:
    def __init__(self, store: Store, interval: float = DEFAULT_INTERVAL) -> None:
        self.store = store
        self.world = World(store.workspace)
        self.lease = Lease(store, self.world.now)
        self.cache = Cache(store, self.lease, self.world.now)
        self.summary = Summary(None, True, set(), [])
        self._interval = interval
        self._rate_limit = QueryRateLimit()
        self._inboxes = [store.workspace.inbox, *(each.inbox for each in store.shared_dirs)]
        self._news = self._renewed = time.monotonic()  # when a note last came, and the lease was last renewed
        self._due = self._rested = 0.0  # on the monotonic clock, which does not jump

    def is_due(self) -> bool:
        now = time.monotonic()
        return now >= self._due or (now >= self._rested and self.has_notes())

    def pause(self, is_served: bool = False) -> float:
        """Return how long to sleep before looking again. With `is_served`, another process makes the passes."""
        now = time.monotonic()
        return min(
            poll_interval(now - self._news, _LONGEST_TICK), _LONGEST_TICK if is_served else max(self._due - now, TICK)
        )

    def note_news(self) -> None:
        self._news = time.monotonic()

    def is_due_within(self, seconds: float) -> bool:
        return self._due <= time.monotonic() + seconds

    def has_notes(self) -> bool:
        return any(map(_notes, self._inboxes))

    async def run_pass(self, *, acting: bool = True, asking: bool = True) -> Summary:
        """Make one pass. The caller holds the lease."""
        start = time.monotonic()
        self._due = start + min(self._interval, 10)  # should this one fail
        revision = self.cache.revision
        noted = self._take_notes() | self.summary.unread
        self.summary = self.summary._replace(unread=noted)
        may_ask = self._rate_limit.spend if asking else lambda target: not target.is_slurm
        async with self._renewing():
            self.summary = await Pass(self.world, self.cache, noted, acting=acting, may_ask=may_ask).run()
        end = self._renewed = time.monotonic()
        self._inboxes = [self.store.workspace.inbox, *(each.inbox for each in self.cache.shared_dirs)]
        if self.cache.revision != revision:
            self.note_news()
        # Resting as long as it worked leaves the database free for others half of the time.
        self._rested = end + min(max(TICK, end - start), 5)
        wait = self._interval if self.summary.is_busy else _IDLE_SECONDS
        if self.summary.wake is not None:
            wait = min(wait, self.summary.wake - self.world.now())
        self._due = max(end + wait, self._rested)
        return self.summary

    async def try_pass(self, *, acting: bool = True, asking: bool = True) -> LeaseRecord | None:
        """Make one pass with a lease of its own. Returns whoever holds the lease instead."""
        if other := self.lease.acquire():
            return other
        try:
            await self.run_pass(acting=acting, asking=asking)
        finally:
            with contextlib.suppress(StoreError):
                self.lease.release()
        return None

    async def serve(self) -> None:
        """Reconcile until cancelled. The caller has acquired the lease."""
        woken, trouble = asyncio.Event(), ""
        asyncio.get_running_loop().add_signal_handler(WAKE_SIGNAL, woken.set)
        async with self._renewing(), self.notifying():
            while True:
                if self.is_due():
                    trouble = _report(await self._guarded_pass(), trouble)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(woken.wait(), self.pause())
                    woken.clear()
                    self.note_news()

    async def _guarded_pass(self) -> str:
        """Make a pass, and return what is wrong, if anything. A service outlasts every trouble but another service."""
        try:
            try:
                return "; ".join((await self.run_pass()).failures)
            except LeaseLost:
                other = self.lease.acquire(is_service=True)
        except (CtlError, OSError) as error:
            self._rested = self._due
            return str(error)
        if other and other.is_service:
            raise LeaseLost(f"{other} has taken over {self.store.workspace.path}")
        self._due = 0  # a command that holds the lease gives it back after one pass
        return ""

    @contextlib.asynccontextmanager
    async def notifying(self) -> AsyncIterator[None]:
        """Deliver notices in the background. Leaving in good order waits for those that are being sent."""
        leaving = asyncio.Event()

        async def deliver() -> None:
            seen, following = None, None
            while not leaving.is_set():
                is_new = seen is not self.summary and self.summary.has_notices
                if is_new or (following is not None and following <= self.world.now()):
                    seen = self.summary
                    with contextlib.suppress(StoreError, OSError):
                        following = await notify.deliver(self.store)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(leaving.wait(), 1)

        task = asyncio.create_task(deliver())
        try:
            yield
            leaving.set()
            await task
        finally:
            task.cancel()

    @contextlib.asynccontextmanager
    async def _renewing(self) -> AsyncIterator[None]:
        async def renew() -> None:
            while True:
                await asyncio.sleep(RENEW_SECONDS)
                try:
                    if time.monotonic() - self._renewed >= RENEW_SECONDS - 1:  # or else a pass has done it
                        self.lease.check()
                except CtlError:
                    self._due = 0  # the next pass meets the same trouble, and reports it

        task = asyncio.create_task(renew())
        try:
            yield
        finally:
            task.cancel()

    def _take_notes(self) -> set[str]:
        """Remove and return the runners' notes. That comes before the folders are read, so a later note is not lost."""
        noted = set()
        for inbox in self._inboxes:
            for name in _notes(inbox):
                noted.add(name)
                with contextlib.suppress(OSError):
                    files.discard(f"{inbox}/{name}")
        return noted - {"wake"}


def _notes(inbox: str) -> list[str]:
    try:
        return files.names(inbox)
    except OSError:
        return []


def _report(trouble: str, before: str) -> str:
    if trouble and trouble != before:
        log.warning("%s; nothing is changed until this mends", trouble)
    elif before and not trouble:
        log.info("working again")
    return trouble
