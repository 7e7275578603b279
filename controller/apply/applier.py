"""`ctl apply`: work out every change, then store them all or none."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from controller.apply.apply_plan import ApplyPlan, Change, Options
from controller.apply.catalog import Catalog
from controller.apply.run_contexts import RunContexts
from controller.manifests.problems import Problem
from controller.reconcile import driver
from controller.sources.folder import SpecFile
from controller.store.locks import locked
from controller.store.store import Store


class Applied(NamedTuple):
    changes: list[Change]
    notes: list[str]
    revision: int
    undecided: list[Problem]  # only from a dry run


@contextlib.contextmanager
def apply_lock(store: Store) -> Iterator[None]:
    """One apply at a time. It is apart from the database's lock, because a snapshot can take minutes."""
    with locked(store.workspace.apply_lock, patience=900, abandoned=600):
        yield


def apply(store: Store, spec_files: Sequence[SpecFile], options: Options) -> Applied:
    """Unless it is a dry run, the caller holds the apply lock."""
    contexts = RunContexts(store, options.checkout, dry=options.dry_run)
    catalog = Catalog(store, spec_files, contexts, options.prunes)
    catalog.refuse_if_any(catalog.machine_problems)
    if not options.allow_empty and options.prunes is None:
        catalog.refuse_if_empty()
    draft = ApplyPlan(store, catalog, contexts, options)
    if draft.moves_work:  # whether a run is under way must not be judged from stale status
        driver.refresh(store, fresh_for=0)
        draft = ApplyPlan(store, catalog, contexts, options)
    if options.dry_run:
        catalog.refuse_if_any(draft.problems)
        return Applied(draft.changes, [*contexts.notes, *draft.notes], draft.revision, draft.undecided)
    with store.writing():
        if store.revision != draft.revision:
            draft = ApplyPlan(store, catalog, contexts, options)
        catalog.refuse_if_any(draft.problems, draft.undecided)
        revision = draft.store_all()
    if "backend" not in store.workspace.remembered() and (catalog.jobs or catalog.sweeps):
        store.workspace.remember(backend=catalog.builder.default_backend)
    return Applied(draft.changes, [*contexts.notes, *draft.notes], revision, [])
