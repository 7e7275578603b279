"""suspend, resume, retry, rerun and delete. Each records what is wanted; a pass then makes it so."""

import contextlib
from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

from controller.apply.run_contexts import RunContexts
from controller.model.definition import Definition, Profile, RunContext, Template
from controller.model.errors import CtlError
from controller.model.run import Event, Role, Run
from controller.model.source import Source
from controller.model.sweep import Sweep
from controller.model.user import user_name
from controller.plan import edits, pipelines
from controller.plan.edits import DesiredJob
from controller.plan.sweeps import Members
from controller.protocol.phases import OVER, Phase, Reason
from controller.reconcile import folders
from controller.reconcile.driver import Driver
from controller.reconcile.pipeline import Pipeline
from controller.reconcile.sweeps import forget_search
from controller.store.store import Store
from controller.views.selection import Selector, Subject, as_work, reference


class Result(NamedTuple):
    """Of one operation on one subject."""

    word: str
    runs: Sequence[Run] = ()
    sweep: Sweep | None = None


def deleted(run: Run, *, purge: bool = False) -> Run:
    """Return the run as deleted. Its files stay, whatever `retain` said, unless it is purged."""
    return run.edited(current=False, purge=purge, keep=True)


class Steered(NamedTuple):
    names: list[str]
    lines: list[str]  # what was done to each
    notes: list[str]
    revision: int


class Steering:
    """Carries out one command, whose runs all get the environment and code of that moment."""

    def __init__(self, store: Store, contexts: RunContexts | None = None, actor: str = "") -> None:
        self._actor = actor or user_name()
        self._store = store
        self._selector = Selector(store)
        self.contexts = contexts or RunContexts(store)

    def perform(
        self,
        verb: "Callable[[Steering, Subject], Result]",
        words: Sequence[str],
        selector: str = "",
        everything: bool = False,
        *,
        refresh: bool = True,
    ) -> Steered:
        """Apply a verb to all that is selected, or to nothing if it fails for any."""
        store = self._store
        if refresh:
            Driver(store).refresh(fresh_for=0)
        subjects = self._selector.select_some(words, selector, everything).subjects
        names = list(map(reference, subjects))
        with store.applying():
            for subject in (
                subjects if verb in (Steering.retry, Steering.rerun, Steering.renew_code, Steering.carry_on) else ()
            ):
                self.context(as_work(subject))  # a snapshot is slow, so it is made before the transaction
            with store.writing():
                with self.following_changes() as (reruns, stale):
                    lines = [f"{name} {self._perform(verb, name)}" for name in names]
                lines += [f"{name} rerun, since what it comes after has changed" for name in reruns]
                return Steered([*names, *reruns], lines, [*self.contexts.notes, *stale], store.revision)

    def rerun_stale(self, words: Sequence[str], selector: str) -> Steered:
        """Rerun the stale Jobs and Sweeps, all of them if none is selected, and those that this makes stale."""
        Driver(self._store).refresh(fresh_for=0)
        chosen = [reference(work).partition("/")[2] for work in self._selector.select(words, selector).work]
        with self._store.applying(), self._store.writing():
            reruns, stale = self._follow_changes(chosen, ())
            lines = [f"{name} rerun" for name in reruns] or ["Nothing is stale."]
            return Steered(reruns, lines, [*self.contexts.notes, *stale], self._store.revision)

    @contextlib.contextmanager
    def following_changes(self) -> Iterator[tuple[list[str], list[str]]]:
        """Carry what is stored inside this context down the pipelines.

        The lists that it gives are then filled with what was rerun, and with notes on what has gone stale.
        """
        before, reruns, notes = pipelines.stale(Pipeline(self._store).all_steps()), list[str](), list[str]()
        yield reruns, notes
        reruns[:], notes[:] = self._follow_changes((), before)

    def _follow_changes(self, also: Sequence[str], known: Container[str]) -> tuple[list[str], list[str]]:
        pipeline = Pipeline(self._store)
        reruns, stale = pipelines.consequences(pipeline.all_steps(), all_of=also)
        for name in reruns:
            self._perform(Steering.rerun, pipeline.reference(name), "what it comes after has changed")
        for sweep in self._store.sweeps.all().values():
            if (rule := sweep.spec.checkpoints_of) and sweep.following.is_complete:
                run = self._store.runs.current([rule.job]).get(rule.job)
                if run and pipelines.version_of_run(run) != sweep.following.version:
                    self._store.save(sweeps=[sweep.edited(phase=Phase.PENDING, reason="", message="")])
        notes = [
            f"{pipeline.reference(name)} is stale: {why}; ctl rerun --stale runs it anew"
            for name, why in stale.items()
            if name not in known
        ]
        return list(map(pipeline.reference, reruns)), notes

    def _perform(self, verb: "Callable[[Steering, Subject], Result]", name: str, why: str = "") -> str:
        kind, _, bare = name.partition("/")
        word, runs, sweep = verb(self, self._selector.select([name]).subjects[0])
        reason = "Suspending" if word == "suspended" else word.capitalize()
        if runs or sweep:
            event = Event.about(self._store.workspace.now(), kind, bare, reason, why, actor=self._actor)
            self._store.save(runs, [sweep] if sweep else [], [event])
        return word

    def context(self, subject: Run | Sweep) -> RunContext:
        if isinstance(subject, Sweep):
            return self.contexts.make_for_sweep(subject.origin, subject.trial, subject.pool, subject.context.root)
        owner = self._store.sweeps.get(subject.sweep) if subject.sweep else None
        return self.contexts.make((owner or subject).origin, subject.definition, subject.context.root)

    def suspend(self, subject: Subject) -> Result:
        work = as_work(subject)
        if work.phase in OVER or work.suspended:
            return Result(f"is already {'suspended' if work.phase not in OVER else work.phase}")
        return _edited("suspended", work, suspended=True)

    def resume(self, subject: Subject) -> Result:
        work = as_work(subject)
        if work.phase in (Phase.FAILED, Phase.CANCELLED) and not work.suspended:
            raise CtlError(f"{reference(work)} is {work.phase}, not suspended; ctl retry continues it")
        if work.reason == Reason.BUDGET_SPENT:
            raise CtlError(f"{reference(work)}: {work.message}")
        if isinstance(work, Run) and work.held:
            raise CtlError(f"{reference(work)} waits for its sweep; resume or retry sweep/{work.sweep}")
        return _edited("resumed", work, suspended=False) if work.suspended else Result("is not suspended")

    def retry(self, subject: Subject) -> Result:
        work = as_work(subject)
        members = [work] if isinstance(work, Run) else self._store.runs.of_sweep(work.name)
        context = self.context(work)
        runs = [
            edits.retried(run, context._replace(root=run.context.root))
            for run in members
            if run.phase in (Phase.FAILED, Phase.CANCELLED)
        ]
        if not runs:
            remedy = "; ctl rerun runs it anew" if work.phase is Phase.SUCCEEDED else ""
            raise CtlError(f"{reference(work)} is {work.phase}, with nothing failed or cancelled to retry{remedy}")
        if isinstance(work, Run):
            return Result("retried", runs)
        return Result(
            "retried", runs, work.edited(context=context, persist=True, phase=Phase.PENDING, reason="", message="")
        )

    def requeue(self, subject: Subject, context: RunContext | None = None) -> Result:
        work, now = as_work(subject), self._store.workspace.now()
        if work.phase in OVER:
            raise CtlError(f"{reference(work)} is {work.phase}; ctl retry continues it, and ctl rerun starts it anew")
        members = [work] if isinstance(work, Run) else self._store.runs.of_sweep(work.name)
        runs = [
            edits.requeued(run, context._replace(root=run.context.root) if context else run.context, now)
            for run in members
            if run.phase not in OVER
        ]
        return Result("requeued", runs, work.edited(context=context) if context and isinstance(work, Sweep) else None)

    def renew_code(self, subject: Subject) -> Result:
        return self.requeue(subject, self.context(as_work(subject)))

    def carry_on(self, subject: Subject) -> Result:
        """Go on in the same folders with the code of now, whether the runs are under way or over."""
        work = as_work(subject)
        if work.phase not in OVER:
            return self.renew_code(work)._replace(word="continued")
        context, members = self.context(work), [work] if isinstance(work, Run) else self._store.runs.of_sweep(work.name)
        runs = [
            edits.retried(run, context._replace(root=run.context.root))
            for run in members
            if not run.collected and not run.early_stop and run.role is not Role.POOL
        ]
        if not runs:
            raise CtlError(f"{reference(work)} has been collected, so there is nothing to continue")
        return Result(
            "continued", runs, None if isinstance(work, Run) else work.edited(context=context, phase=Phase.PENDING)
        )

    def rerun(self, subject: Subject) -> Result:
        work = as_work(subject)
        context = self.context(work)
        if isinstance(work, Run):
            return Result("rerun", self._anew(work, context))
        members = Members.of(self._store.runs.of_sweep(work.name))
        runs = [each for run in members.trials for each in self._anew(run, context)]
        if members.promoted:  # should the same point win again, it is run anew too
            runs.append(self._anew(members.promoted, context)[0])
        return Result(
            "rerun",
            runs,
            work.edited(context=context, suspended=False, phase=Phase.PENDING, reason="", message="", best=None),
        )

    def delete(self, subject: Subject, *, purge: bool = False) -> Result:
        store, word = self._store, "deleted, with its files" if purge else "deleted"
        if isinstance(subject, Profile | Template | Source):
            tables = {Profile: store.profiles.delete, Template: store.templates.delete, Source: store.sources.delete}
            tables[type(subject)](subject.name)
            return Result("deleted")
        if isinstance(subject, Run) and subject.sweep:
            raise CtlError(
                f"{reference(subject)} belongs to sweep/{subject.sweep}, which would make it again; "
                "edit the Sweep, or suspend this Job"
            )
        if isinstance(subject, Sweep):
            store.sweeps.delete(subject.name)
            if purge:
                forget_search(subject)
        runs = (
            store.runs.of_job(subject.job)
            if isinstance(subject, Run)
            else store.runs.of_sweep(subject.name, retired_too=True)
        )
        store.save()  # a sweep with no runs has gone too
        return Result(word, [deleted(run, purge=purge and run.reason != Reason.FOLDER_TAKEN) for run in runs])

    def purge(self, subject: Subject) -> Result:
        return self.delete(subject, purge=True)

    def _anew(self, run: Run, context: RunContext) -> list[Run]:
        wanted = DesiredJob(run.job, run.definition, run.origin, run.point, run.sweep, run.role, run.position)

        def placed(_: Definition, root: str) -> RunContext:
            return context._replace(root=root)

        new = edits.replace(
            None, wanted, folders.fresh_home(self._store, wanted), "", placed, self._store.workspace.now()
        ).run
        folders.point_to(wanted, new)
        return [edits.retired(run), new._replace(generation=run.generation + 1)]


def _edited(word: str, work: Run | Sweep, **changes: bool) -> Result:
    changed = work.edited(**changes)
    return Result(word, [changed]) if isinstance(changed, Run) else Result(word, (), changed)
