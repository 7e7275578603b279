"""`ctl apply`: work out every change, then store them all or none."""

from collections.abc import Sequence
from typing import NamedTuple

from controller.apply import preflight, render
from controller.apply.apply_plan import ApplyPlan
from controller.apply.catalog import Catalog
from controller.apply.options import Change, Options
from controller.apply.run_contexts import RunContexts
from controller.apply.steering import Steering
from controller.manifests.problems import Problem
from controller.model.errors import Refused
from controller.protocol.codec import Doc
from controller.reconcile.driver import Driver
from controller.sources import folder
from controller.sources.folder import SpecFile
from controller.store.store import Store


class Applied(NamedTuple):
    changes: list[Change]
    notes: list[str]
    revision: int
    undecided: list[Problem]  # only from a dry run
    last_event: int = 0

    def work(self, *, changed_only: bool = False) -> list[str]:
        """Return the Jobs and Sweeps that were applied, as `job/NAME` or `sweep/NAME`."""
        skipped = ("pruned", "unchanged") if changed_only else ("pruned",)
        wanted = (each for each in self.changes if each.kind in ("job", "sweep") and each.verb not in skipped)
        return [f"{each.kind}/{each.name}" for each in wanted]


class Applier:
    """Checks, shows and stores sets of spec files."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def gather(self, paths: Sequence[str]) -> list[SpecFile]:
        return folder.gather(paths, self._store.workspace.path)

    def validate(self, spec_files: Sequence[SpecFile]) -> Catalog:
        """Return the checked specs. Raises Refused for whatever would be wrong on any machine."""
        catalog = Catalog(self._store, spec_files, RunContexts(self._store, dry=True))
        catalog.refuse_if_any()
        catalog.refuse_if_empty()
        return catalog

    def render(self, spec_files: Sequence[SpecFile]) -> list[Doc]:
        return render.render(self.validate(spec_files), RunContexts(self._store, dry=True), self._store.workspace.tag)

    def apply(self, spec_files: Sequence[SpecFile], options: Options) -> Applied:
        if options.dry_run:
            return self._apply(spec_files, options)
        with self._store.applying():
            return self._apply(spec_files, options)

    def _apply(self, spec_files: Sequence[SpecFile], options: Options) -> Applied:
        store = self._store
        contexts = RunContexts(store, options.checkout, dry=options.dry_run, environment=options.environment)
        catalog = Catalog(store, spec_files, contexts, options.prunes)
        catalog.refuse_if_any(catalog.machine_problems)
        if not options.allow_empty and options.prunes is None:
            catalog.refuse_if_empty()
        plan = ApplyPlan(store, catalog, contexts, options)
        if plan.moves_work:  # whether a run is under way must not be judged from stale status
            Driver(store).refresh(fresh_for=0)
            plan = ApplyPlan(store, catalog, contexts, options)
        if plan.queued and not plan.problems and (errors := preflight.rejections(store.workspace, plan.queued)):
            raise Refused(errors)
        if options.dry_run:
            catalog.refuse_if_any(plan.problems)
            notes = [*contexts.notes, *plan.notes, *plan.consequences()]
            return Applied(plan.changes, notes, plan.revision, plan.undecided)
        with store.writing():
            if store.revision != plan.revision:
                plan = ApplyPlan(store, catalog, contexts, options)
            catalog.refuse_if_any(plan.problems, plan.undecided)
            with Steering(store, contexts, options.actor).following_changes() as (reruns, stale):
                plan.store_all()
            revision, last_event = store.revision, store.last_event
        if "backend" not in store.workspace.remembered() and (catalog.jobs or catalog.sweeps):
            store.workspace.remember(backend=catalog.builder.default_backend)
        changes = {f"{each.kind}/{each.name}": each for each in plan.changes}
        changes |= {name: Change(name.partition("/")[0], name.partition("/")[2], "rerun") for name in reruns}
        return Applied(list(changes.values()), [*contexts.notes, *plan.notes, *stale], revision, [], last_event)
