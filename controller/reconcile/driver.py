"""Getting passes made: by the service if there is one, and otherwise here and now.

The reconciler is imported only when it is needed, so that commands which just read stay quick.
"""

import contextlib
import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from controller.model.errors import LeaseLost, StoreError
from controller.model.passes import LastPass
from controller.model.run import Run
from controller.model.units import format_age
from controller.protocol import files
from controller.protocol.phases import Phase, Reason
from controller.protocol.timing import poll_interval
from controller.store.lease import LeaseRecord, current_lease, wake_service
from controller.store.store import Store

if TYPE_CHECKING:
    from controller.reconcile.loop import Controller

_FRESH_SECONDS = 5.0
_SERVICE_PATIENCE = 20.0
_FOLLOW_UP_SECONDS = 3.0
_SERVICE_CHECK_SECONDS = 20.0
_POLL = 0.1
_SECOND_LOOKS = (0, 0.5, 1, 2)
_FEW = 50  # looking again would be slow after a large sweep


class Driver:
    """Has passes made for a command."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def service(self) -> LeaseRecord | None:
        held = current_lease(self._store, self._store.workspace.now())
        return held if held and held.is_service else None

    def refresh(self, *, fresh_for: float = _FRESH_SECONDS) -> None:
        """Bring status up to date, submitting and cancelling nothing. With a service, that is its job."""
        with self._store.reading():
            if self._store.db.path is None or current_lease(self._store, self._store.workspace.now()):
                return
            is_stale = abs(self._store.workspace.now() - self._store.last_pass.asked) > fresh_for
            is_due = is_stale and self._store.runs.any_active()
            shared_dirs, revision = self._store.shared_dirs, self._store.revision
        if is_due or any(files.names(shared_dir.inbox) for shared_dir in shared_dirs):
            import asyncio

            from controller.reconcile.loop import Controller

            with contextlib.suppress(StoreError, LeaseLost):  # what is stored can still be shown
                asyncio.run(Controller(self._store).try_pass(acting=False, asking=is_stale))
            if self._store.revision != revision:
                self._store.workspace.wake()  # a `ctl wait` nearby may have missed the notes that we took

    def settle(self, revision: int) -> None:
        """Return once a pass has acted on this revision, or the service is taking too long over it."""
        import asyncio

        asyncio.run(self.settle_async(revision))

    async def settle_async(self, revision: int) -> None:
        import asyncio

        from controller.reconcile import notify
        from controller.reconcile.loop import Controller

        controller, end = Controller(self._store), time.monotonic() + _SERVICE_PATIENCE
        if await controller.try_pass():
            wake_service(self._store)
            while self._store.last_pass.revision < revision and time.monotonic() < end:
                await asyncio.sleep(_POLL)
                if not self.service() and await controller.try_pass() is None:
                    break
            else:
                return
        # A job that was cancelled leaves the queue within moments, so its successor need not wait for later.
        end = time.monotonic() + _FOLLOW_UP_SECONDS
        while _is_replacing(controller) and controller.is_due_within(end - time.monotonic()):
            await asyncio.sleep(_POLL)
            if controller.is_due() and await controller.try_pass():
                break
        # Slurm says only in its queue that a job can never start, and newer versions take a moment over it.
        for pause in _SECOND_LOOKS:
            if (
                not 0
                < sum(run.phase is Phase.QUEUED and not run.reason for run in controller.cache.runs.values())
                <= _FEW
            ):
                break
            await asyncio.sleep(pause)
            await controller.try_pass(acting=False)
        await notify.deliver(self._store)

    async def drive(
        self, is_done: Callable[[], bool], timeout: float | None = None, *, is_abandoned: Callable[[], bool] = bool
    ) -> bool:
        """Reconcile, unless a service does, until `is_done` or the timeout. Returns whether it was done in time.

        `is_done` is asked whenever the store has been written to.
        """
        import asyncio

        from controller.reconcile import notify
        from controller.reconcile.loop import Controller

        store, end = self._store, time.monotonic() + (math.inf if timeout is None else timeout)
        controller, stamp, revision, is_served = Controller(store), None, -1, False
        checked = -math.inf  # when we last looked for a service
        async with controller.notifying():
            while True:
                if time.monotonic() - checked > _SERVICE_CHECK_SECONDS:
                    checked, is_served = time.monotonic(), self.service() is not None
                if not is_served and controller.is_due():
                    with contextlib.suppress(LeaseLost):
                        other = await controller.try_pass()
                        is_served = other is not None and other.is_service
                if stamp != (stamp := store.stamp()):
                    with store.reading():
                        is_over, is_news, revision = is_done(), store.revision != revision, store.revision
                    if is_over:
                        break
                    if is_news:
                        controller.note_news()
                if time.monotonic() >= end or is_abandoned():
                    return False
                await asyncio.sleep(min(controller.pause(is_served), end - time.monotonic()))
        await notify.deliver(store)
        return True

    def await_change(self, at_most: float = math.inf) -> None:
        """Return when a run or a sweep has changed, keeping status fresh meanwhile."""
        store, start = self._store, time.monotonic()
        revision, stamp, refreshed = store.revision, store.stamp(), start
        while (now := time.monotonic()) < start + at_most:
            time.sleep(min(poll_interval(now - start, 2), start + at_most - now))
            if now - refreshed > poll_interval(now - start):
                refreshed = now
                self.refresh(fresh_for=30)
            if stamp != (stamp := store.stamp()) and store.revision != revision:
                return

    @property
    def last_pass(self) -> LastPass:
        return self._store.last_pass

    def staleness(self) -> list[str]:
        """Return warnings, if what is stored may not be what is so."""
        last = self.last_pass
        warnings = [f"cannot read {problem}" for problem in last.unreadable]
        warnings += [
            f"runs of the cluster {name} are left alone here, and shown as last seen; use ctl there to follow them"
            for name in last.elsewhere
        ]
        if last.failure and self._store.runs.any_active():
            age = f"status is {format_age(self._store.workspace.now() - last.answered)} old"
            warnings.append(f"{last.failure}; {age if last.answered else 'nothing was submitted'}")
        return warnings


def _is_replacing(controller: "Controller") -> bool:
    runs = controller.cache.runs.values()
    return any(run.reason == Reason.STOPPING or run.observed != run.generation or _is_outdated(run) for run in runs)


def _is_outdated(run: Run) -> bool:
    """Return whether its waiting job is still to be replaced, as after an edit in the queue that Slurm refused."""
    own = run.submission
    return run.awaits_edit and own is not None and own.is_waiting and not own.is_held_by_person
