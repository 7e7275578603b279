"""Run folders as the second memory: finding a spec's run, and reading what it has done, without the database."""

import os
from collections.abc import Iterable, Sequence

from controller.model.definition import Origin
from controller.model.run import Run, Tombstone
from controller.plan.attempts import final_numbers
from controller.plan.edits import DesiredJob, RunLocation, same_work
from controller.plan.observation import Records
from controller.protocol import files
from controller.protocol.codec import decode
from controller.protocol.run_folder import RunFolder
from controller.protocol.shared_dir import SharedDir
from controller.reconcile import what_ran
from controller.store.store import Store

_WORTH_LISTING = 20  # runs; beyond that, one listing is cheaper than a lookup for each


class FolderIndex:
    """Which runs have left something under which roots."""

    def __init__(self, expected: int) -> None:
        self._listed: dict[str, set[str]] | None = {} if expected > _WORTH_LISTING else None

    def has_run(self, root: str, run_id: str) -> bool:
        return self._has(root, run_id) or self._has(f"{root}/.ctl/tombstones", run_id)

    def alias(self, root: str, natural_id: str) -> str:
        if not self._has(f"{root}/.ctl/aliases", natural_id):
            return ""
        return str((files.read_json(_alias_path(root, natural_id)) or {}).get("run", ""))

    def _has(self, folder: str, name: str) -> bool:
        if self._listed is None:
            return files.exists(f"{folder}/{name}")
        if folder not in self._listed:
            self._listed[folder] = (
                set(files.names(folder)) if files.revalidate(folder) and os.access(folder, os.R_OK) else set()
            )
        return name in self._listed[folder]


def read_records(run: Run, state: str) -> Records:
    folder = run.folder
    attempts = tuple(folder.attempts(final_numbers(run)))
    tombstone = decode(Tombstone, data) if (data := files.read_json(folder.tombstone)) else None
    tags = {each.token[:6] for each in (*attempts, *(tombstone.attempts if tombstone else ())) if each.token}
    is_shared = not folder.root.startswith(f"{state}/")
    owners = (workspace_of(SharedDir(folder.root, tag)) for tag in tags - {run.context.tag} if is_shared)
    records = Records(
        attempts, tombstone, next((each for each in owners if each and files.exists(f"{each}/ctl.db")), "")
    )
    is_news = attempts and attempts[-1].number > run.epoch and attempts[-1].number >= run.last_number
    if is_news and run.after and (what := what_ran.recorded(folder, attempts[-1].number)):
        records = records._replace(inputs=what.inputs)
    if attempts and not run.checked and run.sweep:
        records = records._replace(early_stop=(files.read_json(folder.early_stop) or {}).get("reason", ""))
    return records


def is_same_project(old: Origin, new: Origin) -> bool:
    """Return whether two origins are one project.

    A spec that was moved, alone or with its project, is still its own.
    """
    if old.project == new.project:
        return True
    return not old.source and not new.source and (old.file == new.file or not os.path.exists(old.file or old.project))


def find_homes(store: Store, wanted: Sequence[DesiredJob]) -> list[RunLocation]:
    index, homes = FolderIndex(len(wanted)), []
    for each in wanted:
        roots, natural = each.definition.roots, each.natural_id
        run_id = next(filter(None, (index.alias(root, natural) for root in roots)), natural)
        homes.append(RunLocation(run_id, next((root for root in roots if index.has_run(root, run_id)), roots[0])))
    known = store.runs.by_id(home.id for home in homes)
    return [
        _return_to(store, each, known[home.id]) if home.id in known else home
        for each, home in zip(wanted, homes, strict=True)
    ]


def _return_to(store: Store, wanted: DesiredJob, earlier: Run) -> RunLocation:
    """Return where a spec's earlier run is.

    Its id may have gone to other work, through --keep-run or another project.
    """

    def is_mine(run: Run) -> bool:
        # A project that goes from `ctl apply` to `git push` has a new origin, and the same runs.
        is_ours = bool(run.origin.source) != bool(wanted.origin.source) or is_same_project(run.origin, wanted.origin)
        return is_ours and same_work(run, wanted) and not run.purge

    mine = (
        earlier
        if is_mine(earlier)
        else max(filter(is_mine, store.runs.of_job(wanted.name)), key=lambda run: run.created, default=None)
    )
    return RunLocation(mine.id, mine.context.root, mine) if mine else fresh_home(store, wanted)


def fresh_home(store: Store, wanted: DesiredJob) -> RunLocation:
    """Return a place for a rerun, with an id that no run of this spec has had."""
    index, roots = FolderIndex(1), wanted.definition.roots
    taken = {run.id for run in store.runs.of_job(wanted.name)}
    ids = (f"{wanted.natural_id}-{number}" for number in range(2, 1 << 30))
    return RunLocation(
        next(each for each in ids if each not in taken and not any(index.has_run(r, each) for r in roots)), roots[0]
    )


def point_to(wanted: DesiredJob, run: Run) -> None:
    """Write an alias to a run whose id is not the one that its spec gives, as after a rerun or --keep-run."""
    if run.id != wanted.natural_id:
        for root in {run.context.root, wanted.definition.roots[0]}:
            files.write_json(_alias_path(root, wanted.natural_id), {"run": run.id})


def erase(runs: Iterable[Run]) -> None:
    """Remove every trace, so that the same spec would run anew."""
    ids: dict[str, set[str]] = {}
    for run in runs:
        throw_away(run.folder, run.context.shared_dir)
        files.discard(run.folder.tombstone)
        ids.setdefault(run.context.root, set()).add(run.id)
    for root, erased in ids.items():
        index = FolderIndex(1)
        for name in files.names(f"{root}/.ctl/aliases"):
            if index.alias(root, name) in erased:
                files.discard(_alias_path(root, name))


def throw_away(folder: RunFolder, shared_dir: SharedDir) -> None:
    """Move a run's folder to the trash in one rename, so that it is never seen half removed."""
    if files.exists(folder.path):
        os.makedirs(shared_dir.trash, exist_ok=True)
        os.rename(folder.path, f"{shared_dir.trash}/{folder.id}.{os.urandom(4).hex()}")


def workspace_of(shared_dir: SharedDir) -> str:
    return str((files.read_json(f"{shared_dir.path}/owner.json") or {}).get("state", ""))


def open_shared_dir(shared_dir: SharedDir, state: str) -> None:
    if workspace_of(shared_dir) != state or not os.path.isdir(shared_dir.inbox):
        os.makedirs(os.path.dirname(shared_dir.path), exist_ok=True)
        os.makedirs(shared_dir.path, mode=0o700, exist_ok=True)
        os.makedirs(shared_dir.inbox, exist_ok=True)
        files.write_json(f"{shared_dir.path}/owner.json", {"state": state})


def _alias_path(root: str, natural_id: str) -> str:
    return f"{root}/.ctl/aliases/{natural_id}"
