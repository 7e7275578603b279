"""The client of a workspace on this machine. It owns the store, which no front end ever sees.

Parts that only some commands need are imported when they are first used, so that `ctl get` stays quick.
"""

import contextlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from controller.model.run import Event, Run
from controller.reconcile.driver import Driver
from controller.store.lease import wake_service
from controller.store.store import Store
from controller.store.workspace import Workspace
from controller.views.documents import Documents
from controller.views.explanation import Explainer
from controller.views.history import History
from controller.views.progress import Progress, Report
from controller.views.results import Results
from controller.views.selection import Selector

if TYPE_CHECKING:
    from controller.admin.doctor import Doctor, Finding
    from controller.admin.inspection import Inspector
    from controller.admin.serving import Remote
    from controller.apply.applier import Applier
    from controller.apply.gitops import GitSources
    from controller.apply.quick_run import QuickRunner
    from controller.apply.steering import Steering


class LocalClient:
    def __init__(self, workspace: Workspace, *, create: bool = False) -> None:
        """Open a workspace. Without `create`, one that has never been used reads as empty and stays untouched."""
        self.workspace = workspace
        self._store = store = Store(workspace, create=create)
        self.driver = Driver(store)
        self.selector = Selector(store)
        self.documents = Documents(store)
        self.progress = Progress(store)
        self.explainer = Explainer(store)
        self.results = Results(store)
        self.history = History(store)

    @cached_property
    def applier(self) -> "Applier":
        from controller.apply.applier import Applier

        return Applier(self._store)

    @property
    def steering(self) -> "Steering":
        from controller.apply.steering import Steering

        return Steering(self._store)

    @property
    def quick_runner(self) -> "QuickRunner":
        from controller.apply.quick_run import QuickRunner

        return QuickRunner(self._store)

    @cached_property
    def git(self) -> "GitSources":
        from controller.apply.gitops import GitSources

        return GitSources(self._store)

    @cached_property
    def doctor(self) -> "Doctor":
        from controller.admin.doctor import Doctor

        return Doctor(self._store)

    @property
    def revision(self) -> int:
        """A number that rises with every change to a run or a sweep."""
        return self._store.revision

    @property
    def last_event(self) -> int:
        return self._store.last_event

    @property
    def notices_waiting(self) -> int:
        return len(self._store.outbox())

    def reading(self) -> contextlib.AbstractContextManager[None]:
        """Return a context in which all that is read is of one moment."""
        return self._store.reading()

    def events(
        self, *, name: str = "", sweep: str = "", after: int = 0, before: int = 0, limit: int = 200
    ) -> dict[int, Event]:
        return self._store.events(name=name, sweep=sweep, after=after, before=before, limit=limit)

    def follow_up(self, references: Sequence[str], revision: int) -> Report:
        """Have a stored change acted on, and say what came of it."""
        self.driver.settle(revision)
        return self.progress.report(references)

    def stamp(self) -> object:
        """Return a value that changes with every write to the store, and costs far less than reading it."""
        return self._store.stamp()

    def nudge(self) -> None:
        """Ask whoever reconciles to look now."""
        self.workspace.wake()
        wake_service(self._store)

    def inspector(self, run: Run) -> "Inspector":
        from controller.admin.inspection import Inspector

        return Inspector(run)

    def probe(self, timeout: float) -> "list[Finding]":
        from controller.admin.probe import Probe

        return Probe(self._store).run(timeout)

    def collect(self, *, dry_run: bool) -> list[str]:
        from controller.admin.garbage import collect_now

        return collect_now(self._store, dry_run=dry_run)

    def serve(self, interval: float, remote: "Remote | None", started: Callable[[], None]) -> None:
        from controller.admin.serving import serve

        serve(self._store, interval, remote, started)
