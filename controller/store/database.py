"""The SQLite connection, made safe for a home folder that two head nodes share.

There is no WAL, which needs shared memory. Readers take our lock too: where file locks are local to a host,
a reader would take a live writer's journal for a crashed one's, and roll it back.
"""

import contextlib
import functools
import os
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

from controller.model.errors import StoreError
from controller.protocol import files
from controller.store.fencing import ensure_held, move_database
from controller.store.locks import Lock, Unwritable, locked

FORMAT = 4


class Database:
    def __init__(self, path: str | None) -> None:
        """Stand for the database at a path, or with none for an empty one in memory."""
        self.path = path
        self.opened = 0  # how often; when this moves, whatever was cached from the last file is void
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._depth = 0

    @contextlib.contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        """Open a transaction. Nested ones join the outermost. None may last across an `await`."""
        if self._depth:
            yield
            return
        with self._translated(), contextlib.ExitStack() as stack:
            lock = self._lock(stack, write)
            connection = self._connect(lock)
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            self._depth = 1
            try:
                self._check_format(connection)
                yield
                connection.execute("COMMIT")
                if write:
                    ensure_held(lock)
            finally:
                self._depth = 0
                if connection.in_transaction:
                    connection.execute("ROLLBACK")

    def query(self, sql: str, *arguments: Any) -> list[Any]:
        with self.transaction(write=False):
            assert self._connection
            return self._connection.execute(sql, arguments).fetchall()

    def execute(self, sql: str, *arguments: Any) -> None:
        self.execute_many(sql, [arguments])

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        with self.transaction(write=True):
            assert self._connection
            self._connection.executemany(sql, rows)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _lock(self, stack: contextlib.ExitStack, write: bool) -> Lock | None:
        if self.path is None:
            return None
        try:
            return stack.enter_context(locked(f"{self.path}.lock", fence=functools.partial(move_database, self.path)))
        except Unwritable:
            if write:  # reading still works in a folder that is full or read-only
                raise
            return None

    def _connect(self, lock: Lock | None = None) -> sqlite3.Connection:
        if self._connection and self.path and _inode(self.path) != self._inode:  # deleted or replaced under us
            self.close()
        if self._connection is None:
            if self.path and not os.path.exists(self.path):
                os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
            inode = _inode(self.path) if self.path else 0
            connection = sqlite3.connect(self.path or ":memory:", timeout=30, check_same_thread=False)
            ensure_held(lock)  # or the file that was just opened could be a successor's
            if connection.execute("PRAGMA user_version").fetchone()[0] < FORMAT:
                from controller.store.migrations import migrate

                migrate(connection)
            connection.isolation_level = None
            connection.execute("PRAGMA cache_size = -32000")  # KB
            self._connection, self._inode = connection, inode
            self.opened += 1
        return self._connection

    def _check_format(self, connection: sqlite3.Connection) -> None:
        if (found := connection.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise StoreError(
                f"{self.path} is from a newer ctl (format {found}, and this one knows {FORMAT}); upgrade ctl"
            )

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            self.close()
            code = getattr(error, "sqlite_errorname", "")
            if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise StoreError(self.damaged(str(error))) from None
            if code.startswith(("SQLITE_FULL", "SQLITE_READONLY", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_BUSY")):
                if self.path and _inode(self.path) not in (0, self._inode) and self._inode:
                    raise StoreError(f"{self.path} was replaced while this command used it; run it again") from None
                raise Unwritable(str(self.path), error) from None
            raise

    def damaged(self, why: str) -> str:
        remedy = "move it aside and apply your specs again: live runs are adopted, and finished ones are not repeated"
        return f"{self.path} is corrupt ({why}); {remedy}"


def _inode(path: str) -> int:
    """Return the file's identity. Opening it also makes NFS drop the pages that it has cached of an older version."""
    stamp = files.stamp(path)
    return stamp.inode if stamp else 0
