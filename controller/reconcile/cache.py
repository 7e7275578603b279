"""The runs and sweeps that need attention, kept in memory between passes and in step with the store."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence

from controller.model.definition import Target
from controller.model.passes import LastPass
from controller.model.queue import QueueEntry
from controller.model.run import Event, Role, Run, Submission
from controller.model.sweep import Sweep
from controller.plan import nodes
from controller.plan.events import run_events, sweep_events
from controller.plan.notices import Notice, notice
from controller.protocol.codec import Doc
from controller.protocol.shared_dir import SharedDir
from controller.store.lease import Lease
from controller.store.store import Store

log = logging.getLogger("ctl")

Change = tuple[Run | None, Run]  # from the run that was planned on, or from nothing


class Cache:
    def __init__(self, store: Store, lease: Lease, clock: Callable[[], float]) -> None:
        self.store = store
        self.runs: dict[str, Run] = {}
        self.sweeps: dict[str, Sweep] = {}  # each with all its members in `runs`
        self.changed_sweeps: set[str] = set()  # sweeps that have changed, or whose members have
        # What the schedulers said in the last pass, if it had nothing to plan and no run has changed since.
        self.quiet_answers: dict[Target, list[QueueEntry]] | None = None
        self.shared_dirs: list[SharedDir] = []
        self.last_pass = LastPass()
        self.revision = -1
        self._lease = lease
        self._clock = clock
        self._opened = 0
        self._tidy_at = -1

    def refresh(self) -> None:
        with self.store.reading():
            revision, self.shared_dirs, self.last_pass = (
                self.store.revision,
                self.store.shared_dirs,
                self.store.last_pass,
            )
            if self._opened != self.store.db.opened or not 0 <= self.revision <= revision:
                self._opened, self.runs, self.sweeps = self.store.db.opened, {}, self.store.sweeps.active()
                self._take(self.store.runs.active())
                self.changed_sweeps |= self.sweeps.keys()
                self._load_members(self.sweeps)
            elif revision != self.revision:
                changed, names = self.store.sweeps.changed_since(self.revision), self.store.sweeps.names()
                self._take(self.store.runs.changed_since(self.revision))
                self._load_members(changed.keys() - self.sweeps.keys())
                self.sweeps = {name: sweep for name, sweep in (self.sweeps | changed).items() if name in names}
                self.changed_sweeps |= changed.keys()
            self.revision = revision

    def load(self, ids: Iterable[str]) -> None:
        """Bring in runs that are at rest, because there is news of them."""
        if missing := [each for each in ids if each not in self.runs]:
            self.runs |= self.store.runs.by_id(missing)
            self._tidy_at = -1

    def sweep(self, name: str) -> Sweep | None:
        if name not in self.sweeps and (sweep := self.store.sweeps.get(name)):
            self.sweeps[name] = sweep
            self._load_members([name])
        return self.sweeps.get(name)

    def members(self, sweep: str) -> list[Run]:
        return [run for run in self.runs.values() if run.sweep == sweep and run.current]

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Open a transaction in which the lease is ours and the cache is up to date."""
        try:
            with self.store.writing():
                self._lease.check()
                self.refresh()
                yield
        except BaseException:
            self.revision = -1  # what is in memory may be ahead of what was stored
            raise

    def record_pass(self, news: Doc) -> None:
        """Store what a pass has to say of itself. It loads no run."""
        with self.store.writing():
            self._lease.check()
            self.shared_dirs = self.store.shared_dirs
            self.store.set("pass", self.store.get("pass", {}) | news)

    def commit(self, changes: Sequence[Change], events: Sequence[Event] = ()) -> set[str]:
        """Store changes to runs.

        Returns those left as they were, because a user changed them after they were planned on.
        """
        if not changes and not events:
            return set()
        with self.transaction():
            stale = {after.id for before, after in changes if self.runs.get(after.id) not in (before, None)}
            self._save([change for change in changes if change[1].id not in stale], list(events))
        return stale

    def amend(self, changes: dict[str, Callable[[Run], Run]], events: Sequence[Event] = ()) -> None:
        """Store the results of actions, which hold whatever users have done meanwhile."""
        with self.transaction():
            present = [self.runs[each] for each in changes if each in self.runs]
            self._save([(run, changes[run.id](run)) for run in present], list(events))

    def commit_array(self, runs: Sequence[Run], shared: Submission) -> list[Run]:
        """Make runs that are as stored the tasks of an array, in this order, and return them.

        It needs a transaction.
        """
        tasks = [run.submitted(shared, task) for task, run in enumerate(runs)]
        self.revision = self.store.save_array(shared, tasks)
        self._take(tasks)
        return tasks

    def commit_sweep(self, before: Sweep, after: Sweep) -> None:
        events = list(sweep_events(before, after, self._clock()))
        self.revision = self.store.save(sweeps=[after], events=events)
        self.sweeps[after.name] = after
        self._announce(events, [notice(after.notify, event, after.context.project) for event in events])

    def forget(self, runs: Sequence[Run]) -> None:
        self.store.runs.delete(run.id for run in runs)
        for run in runs:
            self.runs.pop(run.id, None)

    def tidy(self) -> None:
        """Let go of what has come to rest, so that memory follows the work in hand."""
        if self._tidy_at != self.revision:
            self._tidy_at = self.revision
            self.sweeps = {name: sweep for name, sweep in self.sweeps.items() if sweep.is_active}
            kept = self.sweeps.keys()
            self.runs = {
                key: run for key, run in self.runs.items() if (run.current and run.sweep in kept) or run.is_active
            }

    def _save(self, changes: list[Change], events: list[Event]) -> None:
        now, notices = self._clock(), []
        strikes = struck = self.store.get("strikes", {})
        for before, after in changes:
            if before is None:
                continue
            for event in run_events(before, after, now):
                events.append(event)
                notices.append(self._notice(after, event))
            if after.attempts is not before.attempts or after.false_starts is not before.false_starts:
                struck = nodes.count_failures(struck, before, after, now)
        if struck != strikes:
            self.store.set("strikes", struck)
            for node in nodes.avoided(struck, now).keys() - nodes.avoided(strikes, now).keys():
                why = "it keeps failing our starts; avoided for an hour"
                events.append(Event.about(now, "node", node, "Avoided", why, warning=True))
        runs = [after for _, after in changes]
        self.revision = self.store.save(runs, events=events)
        self._take(runs)
        self._announce(events, notices)

    def _notice(self, run: Run, event: Event) -> Notice | None:
        notify = run.definition.spec.notify
        if not notify and run.role is Role.TRIAL and event.reason == "Restarted" and run.sweep in self.sweeps:
            notify = self.sweeps[run.sweep].notify
        return notice(notify, event, run.context.project)

    def _announce(self, events: list[Event], notices: list[Notice | None]) -> None:
        self.store.post(list(filter(None, notices)))
        for event in events if log.isEnabledFor(logging.INFO) else ():
            log.log(logging.WARNING if event.warning else logging.INFO, event.message, extra={"event": event})

    def _take(self, runs: Iterable[Run]) -> None:
        self.quiet_answers = None
        for run in runs:
            self.runs[run.id] = run
            if run.sweep and (run.sweep in self.sweeps or not run.collected):  # GC alone wakes no sweep
                self.changed_sweeps.add(run.sweep)

    def _load_members(self, sweeps: Iterable[str]) -> None:
        for name in sweeps:
            for run in self.store.runs.of_sweep(name, resting_only=True):
                self.runs.setdefault(run.id, run)
