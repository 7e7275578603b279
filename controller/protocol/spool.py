"""A spool: a job queue in a folder. The local back end is one, and so is every pool.

The controller drops tickets into `submitted/` and `cancelled/`. The dispatcher, while there is one, takes them
in and publishes its table. Only the dispatcher writes the table, so no lock is shared.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from typing import NamedTuple, Optional

from . import files
from .codec import Doc, decode, encode
from .slots import Need, Slots

SAVED_ENVIRONMENT = "CTL_SAVED_ENVIRONMENT"  # names the file from which a pool's own environment came


class Batch(NamedTuple):
    token: str
    time: float
    order: str
    script: str
    need: Need
    size: int = 0  # of the array; 0 for a single job
    throttle: int = 0


class Job(NamedTuple):
    """A job that has left the plain waiting line, in Slurm's words."""

    state: str
    restarts: int = 0
    time: float = 0  # when it ended, or may start again
    slots: tuple[Slots, ...] = ()
    pid: int = 0
    pid_started: int = 0
    exit_code: int = 0


class Table:
    def __init__(self, data: Doc) -> None:
        self.host: str = data.get("host", "")
        self.nodes: list[str] = data.get("nodes", [])
        self.capacity = [decode(Slots, each) for each in data.get("capacity", [])]
        self.batches = {each["token"]: decode(Batch, each) for each in data.get("batches", [])}
        self.jobs: dict[str, dict[int, Job]] = {
            token: {int(task): decode(Job, job) for task, job in jobs.items()}
            for token, jobs in data.get("jobs", {}).items()
        }

    def add(self, batch: Batch) -> None:
        self.batches.setdefault(batch.token, batch)
        self.jobs.setdefault(batch.token, {})

    def each(self) -> Iterator[tuple[Batch, int, Job]]:
        waiting = Job("PENDING")
        for token, batch in self.batches.items():
            for task in range(batch.size or 1):
                yield batch, task, self.jobs[token].get(task, waiting)

    def encoded(self) -> Doc:
        return {
            "host": self.host,
            "time": time.time(),  # which only earlier releases read
            "nodes": self.nodes,
            "capacity": list(map(encode, self.capacity)),
            "batches": list(map(encode, self.batches.values())),
            "jobs": {token: {task: encode(job) for task, job in jobs.items()} for token, jobs in self.jobs.items()},
        }


def job_id(batch: Batch, task: int) -> str:
    return f"{batch.token}_{task}" if batch.size else batch.token


class Spool:
    def __init__(self, path: str) -> None:
        self.path = path

    def try_lock(self) -> Optional[int]:
        """Return the descriptor that makes its holder this host's dispatcher."""
        descriptor = os.open(f"{self.path}/dispatcher.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return descriptor

    def submit(self, batch: Batch) -> None:
        files.write_json(f"{self.path}/submitted/{batch.token}", encode(batch))

    def cancel(self, tasks: dict[str, list[int]]) -> None:
        files.write_json(f"{self.path}/cancelled/{os.urandom(8).hex()}", tasks)

    def tickets(self, kind: str) -> dict[str, Doc]:
        paths = (f"{self.path}/{kind}/{name}" for name in files.names(f"{self.path}/{kind}"))
        return {path: data for path in paths if (data := files.read_json(path))}

    def table(self) -> Table:
        return Table(files.read_json(f"{self.path}/table.json") or {})

    def silence(self) -> float:
        """Return the seconds since the table was last published."""
        age = files.age(f"{self.path}/table.json")
        return float("inf") if age is None else age

    def publish(self, table: Table) -> None:
        files.write_json(f"{self.path}/table.json", table.encoded())

    def view(self) -> tuple[Table, set[tuple[str, int]]]:
        """Return the table with the waiting tickets added, and the jobs whose cancellation waits.

        Tickets are read first, because the dispatcher removes one only after publishing it.
        """
        submitted, cancelled = self.tickets("submitted"), self.tickets("cancelled")
        table = self.table()
        for batch in submitted.values():
            table.add(decode(Batch, batch))
        return table, {(token, task) for each in cancelled.values() for token, tasks in each.items() for task in tasks}


def task_of(batch: Batch, task: int) -> Optional[int]:
    return task if batch.size else None
