"""Shutting a paused process out of the database, once its lock has been taken from it.

It may wake at any time and go on writing to the file that it has open, so the database moves to a new file, to which
`ctl.db` then links. What the paused process writes goes to the old one. It checks its lock after every commit, so it
acknowledges nothing that the copy lacks.
"""

import os
import shutil

from controller.model.errors import StoreError
from controller.protocol import files
from controller.store.locks import Lock

_SUFFIXES = ("", "-journal")  # SQLite rolls back a copied journal, as after a crash


def move_database(path: str, lock: Lock) -> None:
    folder, name = os.path.split(path)
    # Whoever was in the middle of this, and lost the lock in turn, now cannot put their copy in place.
    for other in files.names(folder):
        if other.startswith(f"{name}.moving-"):
            files.discard(f"{folder}/{other}")
    mark = os.urandom(4).hex()
    new, draft = f"{path}.{mark}", f"{path}.moving-{mark}"
    os.symlink(os.path.basename(new), draft)
    ensure_held(lock)
    old = os.path.realpath(path)
    if not files.exists(old):
        return files.discard(draft)
    while not _copy(old, new):
        pass
    os.rename(draft, path)
    for leftover in {old + suffix for suffix in _SUFFIXES} - {path}:
        files.discard(leftover)
    return None


def ensure_held(lock: Lock | None) -> None:
    if lock and not lock.is_held():
        raise StoreError("this command stood still for so long that another took the database over; run it again")


def _copy(old: str, new: str) -> bool:
    """Copy the database and its journal. Returns False if their writer woke and changed them meanwhile."""
    before = [files.stamp(old + suffix) for suffix in _SUFFIXES]
    for suffix in _SUFFIXES:
        files.discard(new + suffix)
        if source := files.open_to_read(old + suffix):
            with source, open(os.open(new + suffix, os.O_CREAT | os.O_WRONLY, 0o600), "wb") as copy:
                shutil.copyfileobj(source, copy)
                copy.flush()
                os.fsync(copy.fileno())
    return before == [files.stamp(old + suffix) for suffix in _SUFFIXES]
