"""The table of runs. What many runs share is stored once, in the table of documents."""

import json
import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from controller.model.definition import Definition, RunContext, digest
from controller.model.errors import StoreError
from controller.model.run import Role, Run, Submission
from controller.plan.retention import collect_at
from controller.protocol.codec import Doc, decode, encode
from controller.protocol.phases import WITH_RESULT, Phase
from controller.store.database import Database

T = TypeVar("T", Definition, RunContext, Submission)

# Fields that have a column are not repeated in the body.
_IN_COLUMNS = ("id", "job", "sweep", "role", "phase", "created", "definition", "context")
# Nor are those that a submission shares with its run's definition, as all do until an edit.
_DEFINED = ("target", "work", "shape", "policy")
_defined = operator.attrgetter(*_DEFINED)
_APART = (*_IN_COLUMNS, "submission")
_CHANGING = (*_IN_COLUMNS[2:], "current", "active", "revision", "collect_at", "body")
_PUT = f"""INSERT INTO runs (id, job, {", ".join(_CHANGING)}) VALUES (?, ?{", ?" * len(_CHANGING)})
           ON CONFLICT (id) DO UPDATE
           SET array = NULL, {", ".join(f"{name} = excluded.{name}" for name in _CHANGING)}"""
_BY_ID = "id IN (SELECT value FROM json_each(?))"
# A run's id starts with its Job's name and a dash, so Jobs need no index of their own.
_OF_JOBS = """rowid IN (SELECT runs.rowid FROM json_each(?) CROSS JOIN runs
                        WHERE runs.id > value || '-' AND runs.id < value || '.' AND job = value)"""
_UNFINISHED = f"active OR (current AND phase NOT IN {tuple(map(str, WITH_RESULT))})"
_ROLES, _PHASES = {role.value: role for role in Role}, {phase.value: phase for phase in Phase}
_MOST_CACHED = 20_000
_compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Runs:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._documents: dict[str, Any] = {}  # by digest, so they never change

    def active(self) -> list[Run]:
        return self._where("active")

    def any_active(self) -> bool:
        return bool(
            self._db.query("SELECT 1 FROM runs WHERE active UNION ALL SELECT 1 FROM sweeps WHERE active LIMIT 1")
        )

    def changed_since(self, revision: int) -> list[Run]:
        return self._where("revision > ?", revision)

    def by_id(self, ids: Iterable[str]) -> dict[str, Run]:
        return {run.id: run for run in self._where(_BY_ID, _compact(list(ids)))}

    def current(self, jobs: Iterable[str]) -> dict[str, Run]:
        return {run.job: run for run in self._where(f"{_OF_JOBS} AND +current", _compact(list(jobs)))}

    def of_job(self, job: str) -> list[Run]:
        return self._where(_OF_JOBS, _compact([job]))

    def of_sweep(self, sweep: str, *, retired_too: bool = False, resting_only: bool = False) -> list[Run]:
        """Return a sweep's members, or with an empty name the Jobs that belong to no sweep."""
        return self._where("sweep = ? AND current >= ? AND +active <= ?", sweep, not retired_too, not resting_only)

    def failed_in(self, sweep: str) -> list[Run]:
        return self._where("sweep = ? AND current = 1 AND phase = ?", sweep, Phase.FAILED)

    def page(self, sweep: str | None, phase: str, text: str, offset: int, limit: int) -> tuple[list[Run], int]:
        """Return some of the Jobs that match, and how many do.
        With None for the sweep, any Job can match, and so can any trial if a phase or a text is sought.
        """
        where = "sweep = coalesce(?, sweep) AND current = 1 AND role != 'pool' AND ? IN ('', phase) AND instr(job, ?)"
        where += " AND role != 'trial'" if sweep is None and not phase and not text else ""
        total = self._db.query(f"SELECT count(*) FROM runs WHERE {where}", sweep, phase, text)[0][0]
        ids = f"SELECT id FROM runs WHERE {where} ORDER BY job LIMIT ? OFFSET ?"
        return self._where(f"id IN ({ids}) ORDER BY job", sweep, phase, text, limit, offset), total

    def expired(self, now: float, limit: int) -> list[Run]:
        return self._where("collect_at <= ? LIMIT ?", now, limit)

    def next_expiry(self, now: float) -> float | None:
        found: float | None = self._db.query("SELECT min(collect_at) FROM runs WHERE collect_at > ?", now)[0][0]
        return found

    def unfinished(self) -> list[Run]:
        """Return the runs that may yet start an attempt, with or without the user's help."""
        return self._where(_UNFINISHED)

    def awaited_names(self) -> set[str]:
        """Return the Jobs and Sweeps that an unfinished run comes after."""
        sql = f"SELECT DISTINCT definition FROM runs WHERE {_UNFINISHED}"
        with self._db.transaction(write=False):
            definitions = [self._document(Definition, key) for (key,) in self._db.query(sql)]
        return {name for each in definitions for name in each.spec.after_names}

    def counts(self, sweep: str) -> Counter[str]:
        sql = "SELECT phase, count(*) FROM runs WHERE sweep = ? AND current = 1 AND role = ? GROUP BY phase"
        return Counter(dict(self._db.query(sql, sweep, "trial" if sweep else "job")))

    def names(self, prefix: str, limit: int) -> list[str]:
        sql = "SELECT job FROM runs WHERE id >= ? AND id < ? AND current ORDER BY sweep != '', job LIMIT ?"
        return [name for (name,) in self._db.query(sql, prefix, prefix + "~", limit)]

    def names_ever(self, prefix: str) -> list[str]:
        """Return the names of Jobs outside sweeps that start so, deleted ones included."""
        sql = "SELECT DISTINCT job FROM runs WHERE id >= ? AND id < ? AND sweep = ''"
        return [name for (name,) in self._db.query(sql, prefix, prefix + "~")]

    def put(self, runs: Sequence[Run], revision: int) -> None:
        definitions = {run.definition.id: run.definition for run in runs}
        contexts = {context: digest(context) for context in {run.context for run in runs}}
        self._put_documents({**definitions, **{key: context for context, key in contexts.items()}})
        rows = [(*_columns(run, revision, contexts[run.context]), _compact(_body(run))) for run in runs]
        self._db.execute_many(_PUT, rows)

    def put_array(self, shared: Submission, tasks: Sequence[Run], revision: int) -> None:
        """Store `Run.submitted` for runs whose rows are otherwise up to date: first with no job id, then with one.

        The submission is one document, to which each row points until it is next written whole.
        """
        key = digest(shared)
        self._put_documents({key: shared})
        if shared.job_id:
            sql = f"UPDATE runs SET array = ?, revision = ?, phase = '{Phase.QUEUED}' WHERE {_BY_ID}"
            self._db.execute(sql, key, revision, _compact([run.id for run in tasks]))
        else:
            rows = [(key, task, revision, run.id) for task, run in enumerate(tasks)]
            self._db.execute_many("UPDATE runs SET array = ?, task = ?, revision = ? WHERE id = ?", rows)

    def delete(self, ids: Iterable[str]) -> None:
        self._db.execute_many("DELETE FROM runs WHERE id = ?", [(each,) for each in ids])

    def forget_retired(self, before: float) -> None:
        """Delete the rows of runs that were replaced long ago.

        Their folders still speak for them, should their specs come back.
        """
        retired = "NOT current AND NOT active AND collect_at IS NULL"
        self._db.execute(
            f"DELETE FROM runs WHERE {retired} AND coalesce(json_extract(body, '$.finished'), created) < ?",
            before,
        )
        in_use = "SELECT definition FROM runs UNION SELECT context FROM runs UNION SELECT ifnull(array, '') FROM runs"
        self._db.execute(f"DELETE FROM documents WHERE key NOT IN ({in_use})")

    def _put_documents(self, by_key: dict[str, Any]) -> None:
        rows = [(key, _compact(encode(each))) for key, each in by_key.items()]
        self._db.execute_many("INSERT OR IGNORE INTO documents VALUES (?, ?)", rows)

    def _where(self, condition: str, *arguments: Any) -> list[Run]:
        with self._db.transaction(write=False):
            sql = f"SELECT {', '.join(_IN_COLUMNS)}, array, task, body FROM runs WHERE {condition}"
            rows = self._db.query(sql, *arguments)
            try:
                bodies = json.loads(f"[{','.join(row[-1] for row in rows)}]")  # one call is far quicker than many
                return [self._run(row, body) for row, body in zip(rows, bodies, strict=True)]
            except (ValueError, TypeError, LookupError) as error:
                raise StoreError(self._db.damaged(f"a run's record cannot be read: {error}")) from None

    def _run(self, row: tuple[Any, ...], body: Doc) -> Run:
        columns = dict(zip(_IN_COLUMNS, row, strict=False))
        columns["role"], columns["phase"] = _ROLES[columns["role"]], _PHASES[columns["phase"]]
        columns["definition"] = self._document(Definition, columns["definition"])
        columns["context"] = self._document(RunContext, columns["context"])
        if own := body.pop("submission", None):
            shared = dict(zip(_DEFINED, _defined(columns["definition"]), strict=True))
            columns["submission"] = decode(Submission, own, shared)
        run, (array, task) = decode(Run, body, columns), row[-3:-1]
        return run.submitted(self._document(Submission, array), task) if array else run

    def _document(self, kind: type[T], key: str) -> T:
        if key not in self._documents:
            if len(self._documents) > _MOST_CACHED:
                self._documents.clear()
            body = self._db.query("SELECT body FROM documents WHERE key = ?", key)[0][0]
            self._documents[key] = decode(kind, json.loads(body))
        found: T = self._documents[key]
        return found


def _columns(run: Run, revision: int, context: str) -> tuple[Any, ...]:
    # sqlite3 looks up an adapter for anything but a plain str, int or float, which takes longer than the insert.
    shown = (run.id, run.job, run.sweep, str(run.role), str(run.phase), run.created, run.definition.id, context)
    return (*shown, int(run.current), int(run.is_active), revision, collect_at(run))


def _body(run: Run) -> Doc:
    body = encode(run, _APART)
    if own := run.submission:
        body["submission"] = encode(own, _DEFINED if _defined(own) == _defined(run.definition) else ())
    return body
