"""`ctl serve`: the loop, with a git remote and an HTTP server beside it if asked."""

import asyncio
import contextlib
import logging
import signal
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from controller.model.errors import CtlError
from controller.reconcile.loop import Controller
from controller.store.store import Store
from controller.store.workspace import Workspace

log = logging.getLogger("ctl")

_TURN_SECONDS = 60.0


class Remote(NamedTuple):
    url: str
    branch: str
    path: str
    allow_empty: bool


def serve(store: Store, interval: float, remote: Remote | None, started: Callable[[], None]) -> None:
    """Reconcile until TERM or Ctrl-C. Jobs are left alone."""
    controller = Controller(store, interval)
    controller.world.config  # noqa: B018 (a bad config.yaml stops us now, and not at every pass)
    end = time.monotonic() + _TURN_SECONDS
    while other := controller.lease.acquire(is_service=True):
        if other.is_service or time.monotonic() > end:
            raise CtlError(f"{other} already serves {store.workspace.path}; stop it first")
        time.sleep(0.1)  # a command is in the middle of a pass
    try:
        log.info("serving %s", store.workspace.path)
        started()
        if remote:
            follow = _follower(store, remote)
            threading.Thread(target=_repeat, args=(follow, interval), daemon=True).start()
        asyncio.run(_until_signalled(controller))
        log.info("stopped; jobs run on")
    finally:
        with contextlib.suppress(CtlError):
            controller.lease.release()


async def _until_signalled(controller: Controller) -> None:
    task = asyncio.create_task(controller.serve())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await task


def _follower(store: Store, remote: Remote) -> Callable[[], None]:
    """Return the function that follows a git remote. It runs in a thread, so a slow remote never holds up a pass."""
    from controller.apply.gitops import GitSources
    from controller.apply.options import Options

    source = GitSources(store).remote_source(remote.url, remote.branch, remote.path)
    own, options = Store(Workspace(store.workspace.path)), Options(allow_empty=remote.allow_empty, flag="ctl serve --")
    log.info("following %s", source.name)

    def follow() -> None:
        if applied := GitSources(own).pull(source, remote.url, options):
            own.workspace.wake()
            for line in (*(change for change in applied.changes if change.verb != "unchanged"), *applied.notes):
                log.info("%s", line)

    return follow


def _repeat(work: Callable[[], None], interval: float) -> None:
    trouble = ""
    while True:
        try:
            work()
            trouble = ""
        except Exception as error:
            if str(error) != trouble:
                log.warning("%s; nothing was changed", error, exc_info=not isinstance(error, CtlError | OSError))
            trouble = str(error)
        time.sleep(interval)
