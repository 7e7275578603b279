"""The database's formats. Append to this list; never change an entry that has been released.

Rows hold JSON (see protocol/codec.py), so a new field needs no entry here. Columns are only for finding rows.
"""

import sqlite3

from sqlite_utils import Database, Migrations

migrations = Migrations("ctl")


@migrations()
def m001_first_format(db: Database) -> None:
    for name in ("meta", "documents", "profiles", "sources"):
        db.table(name).create({"key": str, "body": str}, pk="key")
    db.table("sweeps").create({"key": str, "active": int, "revision": int, "body": str}, pk="key")
    runs = {"id": str, "job": str, "sweep": str, "role": str, "current": int, "active": int, "phase": str}
    runs |= {"created": float, "revision": int, "collect_at": float, "definition": str, "context": str, "body": str}
    db.table("runs").create(runs, pk="id")
    for columns in (["sweep", "current", "role", "phase"], ["revision"]):
        db.table("runs").create_index(columns)
    db.execute("CREATE INDEX runs_active ON runs (active) WHERE active")
    db.execute("CREATE INDEX runs_expiring ON runs (collect_at) WHERE collect_at IS NOT NULL")
    events = {"id": int, "time": float, "kind": str, "name": str, "reason": str, "message": str}
    db.table("events").create({**events, "sweep": str, "warning": int}, pk="id").create_index(["name"])
    db.table("outbox").create({"id": int, "due": float, "tries": int, "body": str}, pk="id")
    db.execute("PRAGMA user_version = 1")


@migrations()
def m002_shorter_submissions(db: Database) -> None:
    """Let rows leave out what a submission shares with its definition. Format 1 would call them corrupt."""
    db.execute("PRAGMA user_version = 2")


@migrations()
def m003_templates_and_actors(db: Database) -> None:
    db.table("templates").create({"key": str, "body": str}, pk="key")
    db.table("events").add_column("actor", str, not_null_default="")
    db.execute("PRAGMA user_version = 3")


@migrations()
def m004_arrays(db: Database) -> None:
    """Let the tasks of a job array share one document for their submission."""
    db.table("runs").add_column("array", str).add_column("task", int)
    db.execute("PRAGMA user_version = 4")


def migrate(connection: sqlite3.Connection) -> None:
    migrations.apply(Database(connection, execute_plugins=False))
