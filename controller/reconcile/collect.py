"""Garbage collection: only inside our own folders, never through a link, and never so that work is repeated."""

import contextlib
import itertools
import logging
import os
from collections.abc import Iterator

from controller.model import resolve
from controller.model.errors import describe_os_error
from controller.model.run import Event, Run, Tombstone
from controller.protocol import files
from controller.protocol.checkpoints import Checkpoints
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
_IN_ONE_TRANSACTION = 20
_HOUSEKEEPING_SECONDS = 3600.0
_ORDER_SECONDS = 86400.0  # a job whose sbatch timed out, or whose node was marked down, may still want its order
_RETIRED_SECONDS = 90 * 86400.0


def expired(store: Store, now: float, limit: int = _AT_ONCE) -> list[Run]:
    """Return the runs whose time is up, less those whose folders other work still needs."""
    due = store.runs.expired(now, limit)
    awaited = store.runs.awaited_names() if due else set()
    return [run for run in due if run.observed == run.generation and not _is_needed(run, awaited)]


def is_due(store: Store, now: float) -> bool:
    return bool(store.runs.expired(now, 1)) or _needs_housekeeping(store, now)


def keep_house(store: Store, now: float) -> bool:
    """Clean the shared folders, if that was last done an hour ago. Returns whether it was."""
    if needed := _needs_housekeeping(store, now):
        store.set("housekeeping", now)
        clean_shared_dirs(store, now)
    return needed


def _needs_housekeeping(store: Store, now: float) -> bool:
    return bool(abs(now - store.get("housekeeping", 0)) > _HOUSEKEEPING_SECONDS)


def collect_expired(store: Store, now: float, limit: int = _AT_ONCE) -> list[Run]:
    """Move expired runs' folders to the trash, a few in each transaction so that the database stays free for others."""
    due, collected = iter(expired(store, now, limit)), []
    while some := list(itertools.islice(due, _IN_ONE_TRANSACTION)):
        with store.writing():  # so that nobody retries a run, or comes after it, between our look and its removal
            present, needed = store.runs.by_id(run.id for run in some), store.runs.awaited_names()
            unchanged = (run for run in some if present.get(run.id) == run and not _is_needed(run, needed))
            if gone := list(filter(_replace_with_tombstone, unchanged)):
                events = [
                    Event(now, "job", run.job, "Collected", f"removed {run.folder.path}", run.sweep) for run in gone
                ]
                store.save([run._replace(collected=True) for run in gone], events=events)
        collected += gone
    return collected


def _is_needed(run: Run, awaited: set[str]) -> bool:
    is_awaited = run.job in awaited or (run.sweep in awaited and run.keep is not False)
    return is_awaited or bool(run.folder.holds())


def purge(cache: Cache) -> list[Run]:
    """Erase and return the runs of Jobs deleted with --purge, once they have stopped."""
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
            run.folder.tombstone,
            encode(Tombstone(run.verdict, run.finished, run.attempts, run.score, run.inputs)),
            durable=True,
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
    """Yield the checkpoints that `retain` lets go, of runs at rest. A running attempt tidies its own."""
    for run in (run for sweep in ("", *store.sweeps.names()) for run in store.runs.of_sweep(sweep, resting_only=True)):
        rules = resolve.policy(run.definition).checkpoint
        if rules and rules.keep and not run.collected:
            found = Checkpoints(rules, run.folder, run.values)
            if found.doubt:
                log.warning("job/%s: %s", run.job, found.doubt)
            yield from ((path, run) for path in found.surplus())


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
