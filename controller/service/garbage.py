"""`ctl gc`: collect now."""

import time

from controller.model.sweep import MOST_POINTS
from controller.reconcile import collect
from controller.runner import files
from controller.service import driving
from controller.store.store import Store


def collect_now(store: Store, *, dry_run: bool) -> list[str]:
    """The paths that were removed, or would be."""
    driving.refresh(store, fresh_for=0)
    now = time.time()
    expired = collect.expired(store, now, MOST_POINTS)
    checkpoints = [(path, run) for path, run in collect.surplus_checkpoints(store) if run not in expired]
    if not dry_run:
        for path, run in checkpoints:
            files.remove(path, inside=run.folder.path)
        expired = collect.collect_expired(store, now, MOST_POINTS)
        collect.empty_trash(store.depots)
    snapshots = collect.clean_depots(store, now, dry_run=dry_run)
    return [*(run.folder.path for run in expired), *(path for path, _ in checkpoints), *snapshots]
