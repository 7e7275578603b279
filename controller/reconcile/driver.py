"""Getting passes made: by the service if there is one, and otherwise here and now.

The reconciler is imported only when it is needed, so that commands which just read stay quick.
"""

import contextlib
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from controller.model.errors import LeaseLost, StoreError
from controller.model.run import Phase
from controller.model.units import format_age
from controller.protocol import files
from controller.store.lease import LeaseRecord, current_lease
from controller.store.store import Store

if TYPE_CHECKING:
    from controller.reconcile.loop import Controller

_FRESH_SECONDS = 5.0
_SERVICE_PATIENCE = 20.0
_FOLLOW_UP_SECONDS = 3.0
_POLL = 0.1
_SECOND_LOOKS = (0, 0.5, 1, 2)
_FEW = 50  # looking again would be slow after a large sweep


def service(store: Store) -> LeaseRecord | None:
    held = current_lease(store, time.time())
    return held if held and held.is_service else None


def refresh(store: Store, *, fresh_for: float = _FRESH_SECONDS) -> None:
    """Bring status up to date, submitting and cancelling nothing. With a service, that is its job."""
    with store.reading():
        if store.db.path is None or current_lease(store, time.time()):
            return
        is_stale = abs(time.time() - store.get("pass", {}).get("asked", 0)) > fresh_for
        is_due = is_stale and store.runs.any_active()
        shared_dirs, revision = store.shared_dirs, store.revision
    if is_due or any(files.names(shared_dir.inbox) for shared_dir in shared_dirs):
        import asyncio

        from controller.reconcile.loop import Controller

        with contextlib.suppress(StoreError, LeaseLost):  # what is stored can still be shown
            asyncio.run(Controller(store).try_pass(acting=False, asking=is_stale))
        if store.revision != revision:
            store.workspace.wake()  # a `ctl wait` nearby may have missed the notes that we took


def settle(store: Store, revision: int) -> None:
    """Return once a pass has acted on this revision, or the service is taking too long over it."""
    import asyncio

    asyncio.run(settle_async(store, revision))


async def settle_async(store: Store, revision: int) -> None:
    import asyncio

    from controller.reconcile import notify
    from controller.reconcile.loop import Controller

    controller, end = Controller(store), time.monotonic() + _SERVICE_PATIENCE
    if await controller.try_pass():
        store.workspace.wake()
        while store.get("pass", {}).get("revision", -1) < revision and time.monotonic() < end:
            await asyncio.sleep(_POLL)
            if not service(store) and await controller.try_pass() is None:
                break
        else:
            return
    # A job that was cancelled leaves the queue within moments, and its successor need not wait for the next command.
    end = time.monotonic() + _FOLLOW_UP_SECONDS
    while _is_replacing(controller) and controller.is_due_within(end - time.monotonic()):
        await asyncio.sleep(_POLL)
        if controller.is_due() and await controller.try_pass():
            break
    # Slurm says only in its queue that a job can never start, and newer versions take a moment over it.
    for pause in _SECOND_LOOKS:
        if not 0 < sum(run.phase is Phase.QUEUED and not run.reason for run in controller.cache.runs.values()) <= _FEW:
            break
        await asyncio.sleep(pause)
        await controller.try_pass(acting=False)
    await notify.deliver(store)


def _is_replacing(controller: "Controller") -> bool:
    runs = controller.cache.runs.values()
    return any(run.reason == "Stopping" or run.observed != run.generation for run in runs)


async def drive(store: Store, is_done: Callable[[], bool], timeout: float | None = None) -> bool:
    """Reconcile, unless a service does, until `is_done`. It is asked after every change, and once a second."""
    import asyncio

    from controller.reconcile import notify
    from controller.reconcile.loop import TICK, Controller

    controller, start = Controller(store), time.monotonic()
    seen, asked = -1, 0.0
    notifier = asyncio.create_task(controller.deliver_notices())
    try:
        while True:
            if controller.is_due() and not service(store):
                with contextlib.suppress(LeaseLost):
                    await controller.try_pass()
            if (revision := store.revision) != seen or time.monotonic() - asked > 1:
                seen, asked = revision, time.monotonic()
                if is_done():
                    await notify.deliver(store)
                    return True
            if timeout is not None and time.monotonic() - start >= timeout:
                return False
            await asyncio.sleep(TICK / 2)
    finally:
        notifier.cancel()


def staleness(store: Store) -> list[str]:
    """Warnings, if what is stored may not be what is so."""
    last = store.get("pass", {})
    warnings = [f"cannot read {problem}" for problem in last.get("unreadable", ())]
    if last.get("failure") and store.runs.any_active():
        age = (
            f"status is {format_age(time.time() - last['answered'])} old"
            if last.get("answered")
            else "nothing was submitted"
        )
        warnings.append(f"{last['failure']}; {age}")
    return warnings
