"""One pass: read the store, observe, plan, commit, act, collect."""

import logging
from collections.abc import Callable, Iterable
from typing import NamedTuple

from controller.model import resolve
from controller.model.definition import Target
from controller.model.run import Phase, Run
from controller.plan import runs as planner
from controller.plan import status
from controller.plan.lull import Lull
from controller.plan.seen import Seen, Step, Surroundings
from controller.reconcile import act, collect, sweeps
from controller.reconcile.ledger import Ledger
from controller.reconcile.observe import Observer
from controller.reconcile.submit import Submitter
from controller.reconcile.world import World
from controller.runner.codec import Doc, decode, encode
from controller.runner.order import Policy

log = logging.getLogger("ctl")

_ALONE = Surroundings()
_ROUNDS = 4  # a result leads to a new trial or frees a Job that comes after, which is then planned in its turn
_HOUSEKEEPING_SECONDS = 3600.0


class Summary(NamedTuple):
    wake: float | None  # when a pass is next needed, the usual poll aside
    is_busy: bool  # whether there is anything to poll for
    unread: set[str]  # notes to pass on to the next pass
    failures: list[str]


class Pass:
    """`may_ask` can deny a query, and the pass then works from records alone. Without `acting`, it only looks."""

    def __init__(
        self,
        world: World,
        ledger: Ledger,
        noted: Iterable[str] = (),
        *,
        acting: bool = True,
        may_ask: Callable[[Target], bool] = lambda _: True,
    ) -> None:
        self._world = world
        self._ledger = ledger
        self._noted = set(noted)
        self._acting = acting
        self._may_ask = may_ask
        self._observer = Observer(world)
        self._denied: set[Target] = set()
        self._ready: dict[str, tuple[Run, Run]] = {}
        self._wakes: dict[str, float | None] = {}
        self._policies: dict[str, Policy] = {}
        self._unread: set[str] = set()
        self._lull: Lull | None = None

    async def run(self) -> Summary:
        ledger = self._ledger
        with ledger.store.reading():
            revision, stored = ledger.store.revision, ledger.store.get("pass", {}).get("lull")
        is_lull = stored is not None and await self._lasts(decode(Lull, stored), revision)
        if not is_lull:
            ledger.refresh()
            revision = ledger.revision
            await self._work()
        if self._acting:
            await self._collect(purging=not is_lull)
        ledger.record_pass(self._record(revision))
        ledger.tidy()
        return self._summary()

    async def _lasts(self, lull: Lull, revision: int) -> bool:
        if lull.revision == revision and not self._noted and not self._ledger.stirred:
            await self._ask(set(lull.targets))
            if Lull.of(revision, self._observer.answers) == lull:
                self._lull = lull
        return self._lull is not None

    async def _work(self) -> None:
        ledger, observer = self._ledger, self._observer
        ledger.load(self._noted)
        self._advance_sweeps(edited_only=True)
        active = [run for run in ledger.runs.values() if run.is_active or run.id in self._noted]
        await self._query(active)
        if restless := self._worth_planning(active):
            await self._reconcile(restless)
        elif not observer.failures and not self._denied:
            self._lull = Lull.of(ledger.revision, observer.answers)
        for _ in range(_ROUNDS):
            again = [ledger.runs[each] for each in sorted(self._advance_sweeps() | self._unblocked())]
            if not again and not ledger.stirred:
                break
            await self._query(again)
            await self._reconcile(again)
        await self._submit()
        self._advance_sweeps()

    async def _reconcile(self, runs: list[Run]) -> None:
        observer, around = self._observer, self._surroundings(runs)
        seen = await observer.look(runs, self._noted)
        now = self._world.now()
        planned = [
            (run, self._plan(run, each, around.get(run.id, _ALONE), now)) for run, each in zip(runs, seen, strict=True)
        ]
        planned = act.before_commit(planned)
        for before, step in planned:
            self._ready.pop(before.id, None)
            self._wakes[before.id] = step.wake
            # A run with no news is stored only with its submission, which saves a write for each trial of a new sweep.
            if step.ready and self._acting:
                self._ready[before.id] = (step.run if _has_news(before, step.run) else before, step.run)
        changes = [
            (before, step.run)
            for before, step in planned
            if step.run != before and self._ready.get(before.id, (None,))[0] is not before
        ]
        stale = self._ledger.commit(changes)
        self._unread |= (stale | observer.unreadable.keys()) & self._noted
        self._noted -= {run.id for run in runs}
        if self._acting:
            stops = [action for before, step in planned if before.id not in stale for action in step.stops]
            await act.stop(self._world, stops, observer.queues)

    async def _query(self, runs: list[Run]) -> None:
        targets = {run.submission.target for run in runs if run.submission}
        others = [run for run in runs if not run.submission and run.definition.target not in targets]
        around, now = self._surroundings(others), self._world.now()
        for run in others:
            if run.id in self._noted or planner.needs_queue(run, around.get(run.id, _ALONE), now):
                targets.add(run.definition.target)
        await self._ask(targets)
        self._observer.find_strays(self._ledger.runs.values(), self._ledger.store.depots)

    async def _ask(self, targets: set[Target]) -> None:
        """Each scheduler is asked once a pass."""
        targets -= self._observer.queues.keys() | self._observer.failures.keys() | self._denied
        self._denied |= {target for target in targets if not self._may_ask(target)}
        await self._observer.query(sorted(targets - self._denied))

    def _worth_planning(self, runs: list[Run]) -> list[Run]:
        observer, ledger = self._observer, self._ledger
        ledger.load(observer.strays)
        special = self._noted | observer.strays.keys()
        chosen = {each: ledger.runs[each] for each in special if each in ledger.runs}
        for run in runs:
            unanswered = (
                run.submission and run.submission.target not in observer.queues and run.observed == run.generation
            )
            if not unanswered and not planner.is_quiet(run, observer.sighting(run)):
                chosen[run.id] = run
        return sorted(chosen.values(), key=lambda run: (run.created, run.position, run.id))

    def _plan(self, run: Run, seen: Seen, around: Surroundings, now: float) -> Step:
        try:
            if run.definition.id not in self._policies:
                self._policies[run.definition.id] = resolve.policy(run.definition)
            return planner.plan(run, self._policies[run.definition.id], seen, around, now)
        except Exception as error:  # one bad Job never stops the others
            log.exception("cannot plan %s", run.id)
            return Step(run._replace(reason="InternalError", message=f"ctl cannot plan this run: {error!r}"))

    def _surroundings(self, runs: list[Run]) -> dict[str, Surroundings]:
        waiting = [run for run in runs if not run.submission and run.current and not run.verdict]
        # A run whose submission is about to end may be submitted again in this pass.
        waiting += [run for run in runs if run.submission and "after" in run.definition.spec]
        leaving = {
            run.job: run.id
            for run in self._ledger.runs.values()
            if not run.current and (run.submission or run.open_attempt)
        }
        names = {name for run in waiting for name in run.definition.spec.get("after", ())}
        phases = {name: run.phase for name, run in self._ledger.store.runs.current(names).items()} if names else {}
        return {
            run.id: Surroundings(tuple((name, phases.get(name)) for name in run.after), leaving.get(run.job, ""))
            for run in waiting
            if run.job in leaving or "after" in run.definition.spec
        }

    def _unblocked(self) -> set[str]:
        """Runs that waited for others, which have moved since."""
        waiting = [
            run
            for run in self._ledger.runs.values()
            if run.phase is Phase.PENDING and run.reason.startswith(("WaitingFor", "Dependency"))
        ]
        around, now = self._surroundings(waiting), self._world.now()
        return {
            run.id
            for run in waiting
            if run.id not in self._ready
            and status.of(run, around.get(run.id, _ALONE), now) != (run.phase, run.reason, run.message)
        }

    def _advance_sweeps(self, *, edited_only: bool = False) -> set[str]:
        changed: set[str] = set()
        for name in sorted(self._ledger.stirred):
            sweep = self._ledger.sweep(name)
            if sweep is None:
                self._ledger.stirred.discard(name)
            elif not edited_only or sweep.observed != sweep.generation:
                try:
                    changed |= sweeps.advance(self._ledger, name, self._world.now())
                except (OSError, ValueError, ImportError) as error:
                    log.warning("sweep/%s cannot go on: %s; ctl will try again", name, error)
        if changed and not edited_only:
            self._wakes |= dict.fromkeys(changed, self._world.now())
        return changed

    async def _submit(self) -> None:
        if self._ready:
            self._wakes |= dict.fromkeys(self._ready)
            self._wakes["gate"] = await Submitter(self._world, self._ledger, list(self._ready.values())).submit()
            if any(self._ledger.runs[each].submission for each in self._ready):
                # No runner will tell of a launch that failed, a job that can never start, or one still in doubt.
                self._wakes["submitted"] = self._world.now() + 3

    async def _collect(self, *, purging: bool) -> None:
        store, now = self._ledger.store, self._world.now()
        try:
            collected = (collect.purge(self._ledger) if purging else []) + collect.collect_expired(store, now)
            is_due = abs(now - store.get("housekeeping", 0)) > _HOUSEKEEPING_SECONDS
            if is_due:
                store.set("housekeeping", now)
                collect.clean_depots(store, now)
            if collected or is_due:
                await self._world.in_background(collect.empty_trash, store.depots)
        except OSError as error:
            log.warning("cannot collect: %s; ctl will try again", error)
            return
        self._wakes["gc"] = now if collected else store.runs.next_expiry(now)

    def _record(self, revision: int) -> Doc:
        """How fresh the status is, and Slurm's estimates, which change too often to store with each run."""
        observer, now = self._observer, self._world.now()
        record: Doc = {"time": now, "unreadable": list(observer.unreadable.values())[:3]}
        record["lull"] = encode(self._lull) if self._lull and not self._ledger.stirred else None
        if observer.queues or observer.failures:
            record |= {"asked": now, "failure": "; ".join(observer.failures.values())}
            if not observer.failures:
                record["answered"] = now
        if observer.queues:
            waiting = (job for jobs in observer.answers.values() for job in jobs if job.start_time)
            record["estimates"] = {job.token: job.start_time for job in waiting if job.state == "PENDING"}
        if self._acting and not self._denied:
            record["revision"] = revision
        return record

    def _summary(self) -> Summary:
        now = self._world.now()
        wakes = [wake for wake in self._wakes.values() if wake is not None]
        if self._observer.failures:  # a scheduler in trouble is not helped by haste
            wakes = [max(wake, now + 10) for wake in wakes]
        if self._denied or self._unread:
            wakes.append(now + 1)
        is_busy = self._ledger.store.runs.any_active() or bool(self._ledger.stirred)
        failures = [*self._observer.failures.values(), *self._observer.unreadable.values()]
        return Summary(min(wakes, default=None), is_busy, self._unread, failures)


def _has_news(before: Run, after: Run) -> bool:
    return before.submission is not None or before.attempts != after.attempts or before.phase is not after.phase
