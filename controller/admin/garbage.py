"""`ctl gc`: collect now."""

from controller.model.sweep import MOST_POINTS
from controller.protocol import files
from controller.reconcile import collect
from controller.reconcile.driver import Driver
from controller.store.store import Store


def collect_now(store: Store, *, dry_run: bool) -> list[str]:
    """Remove what `retain` lets go and what no run needs. Returns the paths that were removed, or would be."""
    if store.db.path is None:
        return []
    Driver(store).refresh(fresh_for=0)
    now = store.workspace.now()
    expired = collect.expired(store, now, MOST_POINTS)
    doomed = {run.id for run in expired}
    checkpoints = [(path, run) for path, run in collect.surplus_checkpoints(store) if run.id not in doomed]
    if not dry_run:
        for path, run in checkpoints:
            files.remove(path, inside=run.folder.path)
        expired = collect.collect_expired(store, now, MOST_POINTS)
        collect.empty_trash(store.shared_dirs)
    snapshots = collect.clean_shared_dirs(store, now, dry_run=dry_run)
    return [*(run.folder.path for run in expired), *(path for path, _ in checkpoints), *snapshots]
