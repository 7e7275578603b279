"""One pass: read the store, observe, plan, commit, act, collect."""

import functools
import logging
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from controller.model import resolve
from controller.model.definition import Target
from controller.model.run import Run
from controller.model.sweep import promoted_name
from controller.plan import runs as planner
from controller.plan import status
from controller.plan.observation import Observation, Prerequisites, Step
from controller.plan.sweeps import Members, budget_seconds
from controller.protocol.codec import Doc
from controller.protocol.order import Policy
from controller.protocol.phases import WAITING_FOR_DEPENDENCY, Phase, Reason
from controller.reconcile import act, collect, holds, sweeps
from controller.reconcile.cache import Cache
from controller.reconcile.observe import Observer
from controller.reconcile.submit import Submitter
from controller.reconcile.world import World

log = logging.getLogger("ctl")

_NO_PREREQUISITES = Prerequisites()
_ROUNDS = 4  # a result leads to a new trial or frees a Job that comes after, which is then planned in its turn


class Summary(NamedTuple):
    wake: float | None  # when a pass is next needed, the usual poll aside
    is_busy: bool  # whether there is anything to poll for
    unread: set[str]  # notes to pass on to the next pass
    failures: list[str]
    has_notices: bool = True


class Pass:
    """`may_ask` can deny a query, and the pass then works from records alone. Without `acting`, it only looks."""

    def __init__(
        self,
        world: World,
        cache: Cache,
        noted: Iterable[str] = (),
        *,
        acting: bool = True,
        may_ask: Callable[[Target], bool] = lambda _: True,
    ) -> None:
        self._world = world
        self._cache = cache
        self._noted = set(noted)
        self._acting = acting
        self._may_ask = may_ask
        self._observer = Observer(world)
        self._cluster = functools.cache(world.cluster)
        self._denied: set[Target] = set()
        self._ready: dict[str, tuple[Run, Run]] = {}
        self._wakes: dict[str, float | None] = {}
        self._policies: dict[str, Policy] = {}
        self._unread: set[str] = set()
        self._elsewhere: set[str] | None = None

    async def run(self) -> Summary:
        cache = self._cache
        # A quiet pass makes only two transactions, since each costs the file server a dozen requests.
        with cache.store.reading():
            cache.refresh()
            has_garbage = collect.is_due(cache.store, self._world.now())
        revision = cache.revision
        self._poll_sweeps()
        is_quiet = await self._is_as_last_time()
        if not is_quiet:
            await self._work()
        if self._acting and (has_garbage or not is_quiet):
            await self._collect()
        with cache.store.writing():
            cache.record_pass(self._record(revision))
            summary = self._summary()
        cache.tidy()
        return summary

    def _poll_sweeps(self) -> None:
        self._cache.changed_sweeps |= {name for name, sweep in self._cache.sweeps.items() if sweep.is_polled}

    async def _is_as_last_time(self) -> bool:
        """Return whether the last pass had nothing to plan, and neither the store nor the queue has changed since."""
        cache = self._cache
        if cache.quiet_answers is None or self._noted or cache.changed_sweeps:
            return False
        await self._ask(set(cache.quiet_answers))
        return self._observer.answers == cache.quiet_answers

    async def _work(self) -> None:
        cache, observer = self._cache, self._observer
        cache.quiet_answers = None
        cache.load(self._noted)
        await self._advance_sweeps(edited_only=True)
        active = [run for run in cache.runs.values() if run.is_active or run.id in self._noted]
        self._elsewhere = {run.context.cluster for run in active if self._is_elsewhere(run)}
        await self._query(active)
        if changed := self._worth_planning(active):
            await self._reconcile(changed)
        elif not observer.failures and not self._denied:
            cache.quiet_answers = observer.answers
        for _ in range(_ROUNDS):
            self._poll_sweeps()  # the Job that one follows may just have ended
            again = [cache.runs[each] for each in sorted(await self._advance_sweeps() | self._unblocked())]
            if not again and not cache.changed_sweeps:
                break
            await self._query(again)
            await self._reconcile(again)
        await self._submit()
        await self._advance_sweeps()
        try:
            holds.update(cache)
        except OSError as error:
            log.warning("cannot protect the checkpoints that others need: %s; ctl will try again", error)
        for name, sweep in cache.sweeps.items():
            now = self._world.now()
            if sweep.is_polled and 0 < (left := budget_seconds(sweep, Members.of(cache.members(name)), now)) < math.inf:
                self._wakes[f"budget of {name}"] = now + left

    async def _reconcile(self, runs: list[Run]) -> None:
        runs = [run for run in runs if not self._is_elsewhere(run)]
        observer, prerequisites = self._observer, self._prerequisites(runs)
        seen = await observer.look(runs, self._noted, self._cache.last_pass.answered)
        now = self._world.now()
        planned = [
            (run, self._plan(run, each, prerequisites.get(run.id, _NO_PREREQUISITES), now))
            for run, each in zip(runs, seen, strict=True)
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
        stale = self._cache.commit(changes)
        self._unread |= (stale | observer.unreadable.keys()) & self._noted
        self._noted -= {run.id for run in runs}
        if self._acting:
            steps = [step for before, step in planned if before.id not in stale]
            await act.after_commit(self._world, self._cache, steps, observer.queues)
            self._wakes |= {step.run.id: now for step in steps if step.updates_job}

    def _is_elsewhere(self, run: Run) -> bool:
        """Return whether the run belongs to another cluster that shares this state folder."""
        return run.belongs_elsewhere(self._cluster(run.submission.target if run.submission else run.definition.target))

    async def _query(self, runs: list[Run]) -> None:
        runs = [run for run in runs if not self._is_elsewhere(run)]
        targets = {run.submission.target for run in runs if run.submission}
        others = [run for run in runs if not run.submission and run.definition.target not in targets]
        prerequisites, now = self._prerequisites(others), self._world.now()
        for run in others:
            if run.id in self._noted or planner.needs_queue(run, prerequisites.get(run.id, _NO_PREREQUISITES), now):
                targets.add(run.definition.target)
        await self._ask(targets)
        self._observer.find_untracked(self._cache.runs.values(), self._cache.shared_dirs)

    async def _ask(self, targets: set[Target]) -> None:
        """Query those of these schedulers that this pass has not asked yet."""
        targets -= self._observer.queues.keys() | self._observer.failures.keys() | self._denied
        self._denied |= {target for target in targets if not self._may_ask(target)}
        await self._observer.query(sorted(targets - self._denied))

    def _worth_planning(self, runs: list[Run]) -> list[Run]:
        observer, cache = self._observer, self._cache
        cache.load(observer.untracked)
        special = self._noted | observer.untracked.keys()
        chosen = {each: cache.runs[each] for each in special if each in cache.runs}
        for run in runs:
            unanswered = (
                run.submission and run.submission.target not in observer.queues and run.observed == run.generation
            )
            lacks_cluster = not run.context.cluster and self._cluster(run.definition.target)  # an earlier release's
            if not unanswered and (lacks_cluster or not planner.is_quiet(run, observer.queue_entry(run))):
                chosen[run.id] = run
        return sorted(chosen.values(), key=lambda run: (run.created, run.position, run.id))

    def _plan(self, run: Run, seen: Observation, prerequisites: Prerequisites, now: float) -> Step:
        try:
            if run.definition.id not in self._policies:
                self._policies[run.definition.id] = resolve.policy(run.definition)
            return planner.plan(run, self._policies[run.definition.id], seen, prerequisites, now)
        except Exception as error:  # one bad Job never stops the others
            log.exception("cannot plan %s", run.id)
            return Step(run._replace(reason=Reason.INTERNAL_ERROR, message=f"ctl cannot plan this run: {error!r}"))

    def _prerequisites(self, runs: list[Run]) -> dict[str, Prerequisites]:
        waiting = [run for run in runs if not run.submission and run.current and not run.verdict]
        # A run whose submission is about to end may be submitted again in this pass.
        waiting += [run for run in runs if run.submission and run.after]
        leaving = {
            run.job: run.id
            for run in self._cache.runs.values()
            if not run.current and (run.submission or run.open_attempt)
        }
        names = {name for run in waiting for name in run.after}
        phases = {name: run.phase for name, run in self._cache.store.runs.current(names).items()} if names else {}
        for name in names - phases.keys():
            if sweep := self._cache.sweeps.get(name) or self._cache.store.sweeps.get(name):
                phases[name] = Phase.PENDING if sweep.is_active or name in self._cache.changed_sweeps else sweep.phase
        # A sweep's winner is still to come, or may yet change, until the sweep has ended.
        phases |= {
            promoted_name(name): Phase.PENDING
            for name, sweep in self._cache.sweeps.items()
            if sweep.promoted and sweep.is_active
        }
        return {
            run.id: Prerequisites(tuple((name, phases.get(name)) for name in run.after), leaving.get(run.job, ""))
            for run in waiting
            if run.job in leaving or run.after
        }

    def _unblocked(self) -> set[str]:
        """Return the runs that waited for others, which have moved since."""
        waiting = [
            run
            for run in self._cache.runs.values()
            if run.phase is Phase.PENDING and run.reason in (*WAITING_FOR_DEPENDENCY, Reason.WAITING_FOR_OLD_RUN)
        ]
        prerequisites, now = self._prerequisites(waiting), self._world.now()
        return {
            run.id
            for run in waiting
            if run.id not in self._ready
            and status.of(run, prerequisites.get(run.id, _NO_PREREQUISITES), now)
            != (run.phase, run.reason, run.message)
        }

    async def _advance_sweeps(self, *, edited_only: bool = False) -> set[str]:
        changed: set[str] = set()
        for name in sorted(self._cache.changed_sweeps):
            sweep = self._cache.sweep(name)
            if sweep is None:
                self._cache.changed_sweeps.discard(name)
            elif not edited_only or sweep.observed != sweep.generation:
                try:
                    changed |= await sweeps.advance(self._world, self._cache, name)
                except (OSError, ValueError, ImportError) as error:
                    log.warning("sweep/%s cannot go on: %s; ctl will try again", name, error)
        if changed and not edited_only:
            self._wakes |= dict.fromkeys(changed, self._world.now())
        return changed

    async def _submit(self) -> None:
        if self._ready:
            self._wakes |= dict.fromkeys(self._ready)
            self._wakes["gate"] = await Submitter(self._world, self._cache, list(self._ready.values())).submit()
            if any(self._cache.runs[each].submission for each in self._ready):
                # No runner will tell of a launch that failed, a job that can never start, or one still in doubt.
                self._wakes["submitted"] = self._world.now() + 3

    async def _collect(self) -> None:
        store, now = self._cache.store, self._world.now()
        try:
            collected = collect.purge(self._cache) + collect.collect_expired(store, now)
            if collect.keep_house(store, now) or collected:
                await self._world.in_background(collect.empty_trash, store.shared_dirs)
        except OSError as error:
            log.warning("cannot collect: %s; ctl will try again", error)
            return
        if collected:
            self._wakes["gc"] = now

    def _record(self, revision: int) -> Doc:
        """Return how fresh the status is, and Slurm's estimates, which change too often to store with each run."""
        observer, now = self._observer, self._world.now()
        record: Doc = {"time": now, "unreadable": list(observer.unreadable.values())[:3]}
        if self._elsewhere is not None:
            record["elsewhere"] = sorted(self._elsewhere)
        if observer.queues or observer.failures:
            record |= {"asked": now, "failure": "; ".join(dict.fromkeys(observer.failures.values()))}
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
        store = self._cache.store
        wakes = [wake for wake in (*self._wakes.values(), store.runs.next_expiry(now)) if wake is not None]
        if self._observer.failures:  # a scheduler in trouble is not helped by haste
            wakes = [max(wake, now + 10) for wake in wakes]
        if self._denied or self._unread:
            wakes.append(now + 1)
        is_busy = self._cache.store.runs.any_active() or bool(self._cache.changed_sweeps)
        failures = [*self._observer.failures.values(), *self._observer.unreadable.values()]
        return Summary(min(wakes, default=None), is_busy, self._unread, failures, bool(store.outbox()))


def _has_news(before: Run, after: Run) -> bool:
    return before.submission is not None or before.attempts != after.attempts or before.phase is not after.phase
