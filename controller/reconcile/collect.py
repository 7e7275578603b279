"""Garbage collection: only inside our own folders, never through a link, and never so that work is repeated."""

import contextlib
import logging
import os
from collections.abc import Iterator

from controller.model import resolve
from controller.model.errors import describe_os_error
from controller.model.run import Event, Run, Tombstone
from controller.protocol import checkpoints, files
from controller.protocol.codec import encode
from controller.protocol.order import read_order
from controller.protocol.phases import OVER
from controller.protocol.shared_dir import SharedDir
from controller.reconcile import folders
from controller.reconcile.cache import Cache
from controller.sources import snapshot
from controller.store.locks import Busy, locked
from controller.store.store import Store

log = logging.getLogger("ctl")

_AT_ONCE = 500
_ORDER_SECONDS = 86400.0  # a job whose sbatch timed out, or whose node was marked down, may still want its order
_RETIRED_SECONDS = 90 * 86400.0


def expired(store: Store, now: float, limit: int = _AT_ONCE) -> list[Run]:
    """Less those whose folder a Job that comes after them may still read."""
    due = store.runs.expired(now, limit)
    needed = {name for run in store.runs.unfinished() for name in run.after} if due else set()
    return [run for run in due if run.job not in needed and run.observed == run.generation]


def collect_expired(store: Store, now: float, limit: int = _AT_ONCE) -> list[Run]:
    if not store.runs.expired(now, 1):
        return []
    with store.writing():  # so that nobody retries a run between our look and its removal
        buried = [run for run in expired(store, now, limit) if _replace_with_tombstone(run)]
        if buried:
            events = [
                Event(now, "job", run.job, "Collected", f"removed {run.folder.path}", run.sweep) for run in buried
            ]
            store.save([run._replace(collected=True) for run in buried], events=events)
    return buried


def purge(cache: Cache) -> list[Run]:
    """The runs of Jobs deleted with --purge, once they have stopped."""
    doomed = [run for run in cache.runs.values() if run.purge and run.phase in OVER and not run.submission]
    if doomed:
        with cache.transaction():
            doomed = [run for run in doomed if cache.runs[run.id] == run]
            folders.erase(doomed)
            cache.forget(doomed)
    return doomed


def _replace_with_tombstone(run: Run) -> bool:
    assert run.verdict and run.finished
    try:
        files.write_json(
            run.folder.tombstone, encode(Tombstone(run.verdict, run.finished, run.attempts, run.score)), durable=True
        )
        folders.throw_away(run.folder, run.context.shared_dir)
    except OSError as error:
        log.warning("cannot collect %s: %s", run.id, describe_os_error(error))
        return False
    return True


def empty_trash(shared_dirs: list[SharedDir]) -> None:
    for shared_dir in shared_dirs:
        for name in files.names(shared_dir.trash):
            try:
                files.remove(f"{shared_dir.trash}/{name}", inside=shared_dir.path)
            except OSError as error:
                log.warning("cannot remove %s", describe_os_error(error))


def surplus_checkpoints(store: Store) -> Iterator[tuple[str, Run]]:
    """Of runs at rest. A running attempt tidies its own."""
    for run in (run for sweep in ("", *store.sweeps.names()) for run in store.runs.of_sweep(sweep, resting_only=True)):
        rules = resolve.policy(run.definition).checkpoint
        if rules and rules.keep and not run.collected:
            found = checkpoints.find(rules, run.folder.path, run.values)
            yield from ((path, run) for path in checkpoints.surplus(found, rules.keep, run.folder.path))


def clean_shared_dirs(store: Store, now: float, *, dry_run: bool = False) -> list[str]:
    """Remove the snapshots, environments and orders that no run needs. Returns the snapshots."""
    with contextlib.suppress(Busy), locked(store.workspace.apply_lock, patience=0):  # an apply may be about to use one
        needed, born = _needed(store), store.get("born", now)
        removed = []
        for shared_dir in store.shared_dirs:
            for path, written in _stored_files(shared_dir):
                is_snapshot = path.startswith(f"{shared_dir.snapshots}/")
                wait = (
                    _ORDER_SECONDS
                    if path.startswith((f"{shared_dir.path}/orders/", f"{shared_dir.path}/output/"))
                    else 0
                )
                # What is older than the database may belong to a job that it has never heard of.
                if path in needed or not born <= written <= now - wait:
                    continue
                if is_snapshot:
                    removed.append(path)
                if not dry_run:
                    snapshot.discard(path) if is_snapshot else files.remove(path, inside=shared_dir.path)
        if not dry_run:
            store.runs.forget_retired(now - _RETIRED_SECONDS)
        return removed
    return []


def _needed(store: Store) -> set[str]:
    runs, sweeps = store.runs.unfinished(), store.sweeps.all().values()
    contexts = {run.context for run in runs} | {sweep.context for sweep in sweeps}
    needed = {path for context in contexts for path in (context.environment, context.snapshot)}
    needed |= {sweep.context.shared_dir.pool(sweep.name) for sweep in sweeps}
    needed |= {run.submission.target.address for run in runs if run.submission}
    for shared_dir, token in {(run.context.shared_dir, run.submission.token) for run in runs if run.submission}:
        needed |= {shared_dir.order(token), shared_dir.output(token)}
        if order := read_order(shared_dir.order(token)):  # it may be older than its run's present context
            project = order.launch.project.removeprefix(f"{shared_dir.snapshots}/").partition("/")[0]
            needed |= {order.environment, f"{shared_dir.snapshots}/{project}"}
    return needed


def _stored_files(shared_dir: SharedDir) -> Iterator[tuple[str, float]]:
    for kind in ("orders", "output", "environments", "pools", "code"):
        for name in files.names(f"{shared_dir.path}/{kind}"):
            path = f"{shared_dir.path}/{kind}/{name}"
            with contextlib.suppress(FileNotFoundError):
                if kind != "code" or name.endswith(".json"):
                    yield path.removesuffix(".json") if kind == "code" else path, os.lstat(path).st_mtime
