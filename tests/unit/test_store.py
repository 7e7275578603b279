import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from controller.model import definition, run, source, sweep
from controller.model.run import Event
from controller.plan import notices
from controller.protocol import budget, order, records, shared_dir, slots, spool
from controller.protocol.codec import encode
from controller.protocol.phases import Phase
from controller.store import lease, locks
from controller.store import store as store_module
from controller.store.database import FORMAT
from controller.store.store import Store
from controller.store.workspace import Workspace
from tests.unit.test_plan import attempt, submitted

STORED = (definition, run, source, sweep, notices, budget, shared_dir, order, records, slots, spool, lease, locks)


@pytest.fixture
def store(tmp_path):
    return Store(Workspace(str(tmp_path)))


def spelled(default):
    """An inner record's own defaults are listed under its own name."""
    return json.dumps(encode(default) if hasattr(default, "_fields") else default)


def defaults():
    kinds = [
        kind
        for module in STORED
        for kind in vars(module).values()
        if getattr(kind, "__module__", "") == module.__name__
    ]
    fields = ((kind, name) for kind in kinds for name in getattr(kind, "_fields", ()))
    return {f"{kind.__name__}.{name}": spelled(kind._field_defaults.get(name, "(required)")) for kind, name in fields}


def test_no_stored_field_is_renamed_and_no_default_changes():
    """Records leave their defaults out. A new field may be added to the file; nothing in it may change."""
    assert defaults() == json.loads(Path(__file__).with_name("stored_defaults.json").read_text())


def test_a_transaction_that_fails_stores_nothing(store):
    with pytest.raises(KeyboardInterrupt), store.writing():
        store.save([submitted()])
        raise KeyboardInterrupt
    assert (store.revision, store.runs.active()) == (0, [])
    store.save([submitted()])
    assert store.runs.current(["a"]) == {"a": submitted()}


@pytest.mark.parametrize("field", ["target", "work", "shape", "policy"])
def test_a_submission_keeps_what_it_was_made_with_when_its_definition_changes(store, field):
    before = submitted()
    value = definition.Target("local") if field == "target" else "edited"
    after = before._replace(definition=before.definition._replace(id="new", **{field: value}))
    for each in (before, after):
        store.save([each])
        assert Store(store.workspace).runs.active() == [each]


@pytest.mark.parametrize(
    "value", ["plain", "é😀", "\udcff", '\x00\x7f"/\\', 10**30, 1e-7, 2.0, float("-inf"), (1, None)]
)
def test_many_runs_are_stored_as_one_would_be(store, value):
    run = submitted()._replace(point={"x": value}, attempts=(attempt(1, records.Outcome.PREEMPTED),))
    store.save([run])
    store.save([run._replace(id=f"b-{number}") for number in range(500)])
    bodies = [body for (body,) in store.db.query("SELECT DISTINCT body FROM runs")]
    assert all(map(str.isascii, bodies)) and len({repr(json.loads(body)) for body in bodies}) == 1


def test_an_arrays_tasks_share_a_document_until_each_is_next_written(store):
    shared = submitted().submission._replace(job_id="7")
    runs = [submitted()._replace(id=f"a-{at}", submission=None, phase=Phase.PENDING) for at in range(3)]
    tasks = [each.submitted(shared, at) for at, each in enumerate(runs)]
    store.save(runs)
    in_doubt = [each.submitted(shared._replace(job_id=""), at) for at, each in enumerate(runs)]
    revision = store.save_array(shared._replace(job_id=""), in_doubt)
    assert store.runs.active() == in_doubt and store.runs.counts("") == {"Pending": 3}
    store.save_array(shared, tasks)
    assert [each.job_id for each in tasks] == ["7_0", "7_1", "7_2"]
    assert store.runs.changed_since(revision) == tasks and store.runs.counts("") == {"Queued": 3}

    tasks[1] = tasks[1].edited(suspended=True)
    tasks[2] = tasks[2]._replace(submission=None, phase=Phase.PENDING)
    store.save(tasks[1:])
    store.runs.forget_retired(before=10)
    assert list(Store(store.workspace).runs.by_id(each.id for each in runs).values()) == tasks

    store.save([runs[0]])
    store.runs.forget_retired(before=10)
    assert store.db.query("SELECT count(*) FROM documents") == [(2,)]  # the definition and the context


def test_a_database_of_format_1_opens_whole(store):
    store.save([submitted()])
    whole = json.dumps(encode(submitted().submission))
    store.db.execute("UPDATE runs SET body = json_set(body, '$.submission', json(?))", whole)
    store.db.execute("DROP TABLE templates")
    store.db.execute("ALTER TABLE runs DROP COLUMN array")
    store.db.execute("ALTER TABLE runs DROP COLUMN task")
    store.db.execute("ALTER TABLE events DROP COLUMN actor")
    store.db.execute("DELETE FROM _sqlite_migrations WHERE name != 'm001_first_format'")
    store.db.close()
    with contextlib.closing(sqlite3.connect(store.db.path)) as connection:
        connection.execute("PRAGMA user_version = 1")
    assert store.runs.active() == [submitted()]
    assert store.db.query("PRAGMA user_version") == [(FORMAT,)]


def test_events_and_old_records_are_bounded(store, monkeypatch):
    monkeypatch.setattr(store_module, "MOST_EVENTS", 3)
    store.add_events(Event(time, "job", "a", "Started", "") for time in range(10))
    assert [each.time for each in store.events().values()] == [7, 8, 9]

    done = submitted()._replace(submission=None, phase=Phase.SUCCEEDED, finished=5)
    store.save(
        [done, done._replace(id="a-old", current=False), done._replace(id="a-recent", current=False, finished=50)]
    )
    store.runs.forget_retired(before=10)
    assert sorted(each.id for each in store.runs.of_job("a")) == ["a-1", "a-recent"]
