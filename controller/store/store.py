"""Everything that ctl remembers."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from controller.model.definition import Profile, Template
from controller.model.errors import StoreError
from controller.model.passes import LastPass
from controller.model.run import Event, Run, Submission
from controller.model.source import Source
from controller.model.sweep import Sweep
from controller.plan.notices import Notice
from controller.protocol import files
from controller.protocol.codec import decode, encode
from controller.protocol.shared_dir import SharedDir
from controller.store.database import Database
from controller.store.runs import Runs
from controller.store.workspace import Workspace

MOST_EVENTS = 50_000
MOST_NOTICES = 1_000


class OutboxItem(NamedTuple):
    """A notice in the outbox."""

    number: int
    due: float
    tries: int
    notice: Notice


class _Named(Protocol):
    @property
    def name(self) -> str: ...


T = TypeVar("T", bound=_Named)


class Named(Generic[T]):
    """A small table of things with names."""

    def __init__(self, database: Database, table: str, kind: type[T]) -> None:
        self._db, self._table, self._kind = database, table, kind

    def all(self) -> dict[str, T]:
        return self._where("1")

    def get(self, name: str) -> T | None:
        return self._where("key = ?", name).get(name)

    def put(self, item: T) -> None:
        sql = f"INSERT OR REPLACE INTO {self._table} (key, body) VALUES (?, ?)"
        self._db.execute(sql, item.name, json.dumps(encode(item)))

    def delete(self, name: str) -> None:
        self._db.execute(f"DELETE FROM {self._table} WHERE key = ?", name)

    def _where(self, condition: str, *arguments: Any) -> dict[str, T]:
        rows = self._db.query(f"SELECT key, body FROM {self._table} WHERE {condition} ORDER BY key", *arguments)
        return {name: decode(self._kind, json.loads(body)) for name, body in rows}


class Sweeps(Named[Sweep]):
    def active(self) -> dict[str, Sweep]:
        return self._where("active")

    def changed_since(self, revision: int) -> dict[str, Sweep]:
        return self._where("revision > ?", revision)

    def names(self) -> set[str]:
        return {name for (name,) in self._db.query("SELECT key FROM sweeps")}


class Store:
    def __init__(self, workspace: Workspace, *, create: bool = True, database: Database | None = None) -> None:
        """Open the store. Without `create`, a workspace that has never been used reads as empty and stays untouched."""
        if create:
            workspace.create()
        self.workspace = workspace
        self.db = database or Database(workspace.database if create or files.exists(workspace.database) else None)
        self._is_applying = False
        self.runs = Runs(self.db)
        self.sweeps = Sweeps(self.db, "sweeps", Sweep)
        self.profiles = Named(self.db, "profiles", Profile)
        self.templates = Named(self.db, "templates", Template)
        self.sources = Named(self.db, "sources", Source)
        if self.db.path and self.get("home") != workspace.path:
            self._settle_in()

    def reading(self) -> contextlib.AbstractContextManager[None]:
        return self.db.transaction(write=False)

    def writing(self) -> contextlib.AbstractContextManager[None]:
        return self.db.transaction(write=True)

    @contextlib.contextmanager
    def applying(self) -> Iterator[None]:
        """Hold the lock that allows one apply at a time. It is not the database's, since a snapshot takes minutes."""
        if self._is_applying:
            yield
            return
        with self.workspace.lock(self.workspace.apply_lock):
            self._is_applying = True
            try:
                yield
            finally:
                self._is_applying = False

    def stamp(self) -> files.Stamp | None:
        """Return a value that changes with every commit. It costs the file server far less than a transaction."""
        return files.stamp(self.workspace.database)

    @property
    def last_pass(self) -> LastPass:
        return decode(LastPass, self.get("pass", {}))

    @property
    def last_event(self) -> int:
        return max(self.events(limit=1), default=0)

    def get(self, key: str, default: Any = None) -> Any:
        rows = self.db.query("SELECT body FROM meta WHERE key = ?", key)
        return json.loads(rows[0][0]) if rows else default

    def set(self, key: str, value: Any) -> None:
        sql = "INSERT INTO meta VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET body = excluded.body"
        self.db.execute(sql, key, json.dumps(value))

    @property
    def revision(self) -> int:
        """Rises with every change to a run or a sweep."""
        return int(self.get("revision", 0))

    @property
    def shared_dirs(self) -> list[SharedDir]:
        return [SharedDir(*each) for each in self.get("depots", [])]

    def save(self, runs: Sequence[Run] = (), sweeps: Sequence[Sweep] = (), events: Iterable[Event] = ()) -> int:
        with self.writing():
            revision = self._next_revision()
            self.runs.put(runs, revision)
            rows = [(sweep.name, sweep.is_active, revision, json.dumps(encode(sweep))) for sweep in sweeps]
            self.db.execute_many("INSERT OR REPLACE INTO sweeps VALUES (?, ?, ?, ?)", rows)
            self.add_events(events)
            used = {context.shared_dir for context in {run.context for run in runs} | {each.context for each in sweeps}}
            if not used <= set(known := self.shared_dirs):
                self.set("depots", sorted({*used, *known}))
        return revision

    def save_array(self, shared: Submission, tasks: Sequence[Run]) -> int:
        with self.writing():
            revision = self._next_revision()
            self.runs.put_array(shared, tasks, revision)
        return revision

    def add_events(self, events: Iterable[Event]) -> None:
        # A file's name need not be UTF-8, and SQLite takes no other text.
        if rows := [each._replace(message=each.message.encode(errors="backslashreplace").decode()) for each in events]:
            self.db.execute_many(
                f"INSERT INTO events ({', '.join(Event._fields)}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows
            )
            self.db.execute("DELETE FROM events WHERE id <= (SELECT max(id) FROM events) - ?", MOST_EVENTS)

    def events(
        self, *, name: str = "", sweep: str = "", after: int = 0, before: int = 0, limit: int = 200
    ) -> dict[int, Event]:
        """Return the last events that match, by id, oldest first."""
        tests = {"name = ? AND kind = 'job'": name, "sweep = ?": sweep, "id > ?": after, "id < ?": before}
        where = " AND ".join(["1", *(test for test, value in tests.items() if value)])
        sql = f"SELECT id, {', '.join(Event._fields)} FROM events WHERE {where} ORDER BY id DESC LIMIT ?"
        return {row[0]: Event(*row[1:]) for row in reversed(self.db.query(sql, *filter(None, tests.values()), limit))}

    def post(self, notices: Sequence[Notice]) -> None:
        if notices:
            rows = [(json.dumps(encode(notice)),) for notice in notices]
            self.db.execute_many("INSERT INTO outbox (due, tries, body) VALUES (0, 0, ?)", rows)
            self.db.execute("DELETE FROM outbox WHERE id <= (SELECT max(id) FROM outbox) - ?", MOST_NOTICES)

    def outbox(self) -> list[OutboxItem]:
        rows = self.db.query("SELECT id, due, tries, body FROM outbox ORDER BY id")
        return [OutboxItem(number, due, tries, decode(Notice, json.loads(body))) for number, due, tries, body in rows]

    def postpone(self, notices: Iterable[int], due: float, *, has_failed: bool = False) -> None:
        self.db.execute_many(
            "UPDATE outbox SET due = ?, tries = tries + ? WHERE id = ?", [(due, has_failed, each) for each in notices]
        )

    def drop_notice(self, notice: int) -> None:
        self.db.execute("DELETE FROM outbox WHERE id = ?", notice)

    def _next_revision(self) -> int:
        revision = self.revision + 1
        self.set("revision", revision)
        return revision

    def _settle_in(self) -> None:
        """Note when a new database was made, or correct the paths in one that was moved with its project."""
        with self.writing():
            old, new = self.get("home"), self.workspace.path
            if old is None:
                self.set("born", self.workspace.now())
            elif os.path.exists(f"{old}/ctl.db"):
                if not os.path.samefile(old, new):
                    remedy = "remove ctl.db and site.json from the copy, and apply your specs there"
                    raise StoreError(f"{new} is a copy of {old}, and would act on the original's runs; {remedy}")
                return
            else:
                moved = (json.dumps(f"{old}/")[:-1], json.dumps(f"{new}/")[:-1])
                for table in ("meta", "documents", "sweeps", "runs", "sources"):
                    self.db.execute(f"UPDATE {table} SET body = replace(body, ?, ?)", *moved)
            self.set("home", new)
