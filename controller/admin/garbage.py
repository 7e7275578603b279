"""`ctl gc`: collect now."""

import time

from controller.model.sweep import MOST_POINTS
from controller.protocol import files
from controller.reconcile import collect, driver
from controller.store.store import Store


def collect_now(store: Store, *, dry_run: bool) -> list[str]:
    """The paths that were removed, or would be."""
    driver.refresh(store, fresh_for=0)
    now = time.time()
    expired = collect.expired(store, now, MOST_POINTS)
    checkpoints = [(path, run) for path, run in collect.surplus_checkpoints(store) if run not in expired]
    if not dry_run:
        for path, run in checkpoints:
            files.remove(path, inside=run.folder.path)
        expired = collect.collect_expired(store, now, MOST_POINTS)
        collect.empty_trash(store.shared_dirs)
    snapshots = collect.clean_shared_dirs(store, now, dry_run=dry_run)
    return [*(run.folder.path for run in expired), *(path for path, _ in checkpoints), *snapshots]
