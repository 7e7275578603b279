"""The scheduler behind a spool: first come, first served, with small jobs filling the gaps."""

import time
from collections import Counter, deque
from collections.abc import Iterator
from typing import NamedTuple

from ...protocol import files, slots
from ...protocol.codec import decode
from ...protocol.records import EXIT_DONE, EXIT_REQUEUE
from ...protocol.slots import Slots
from ...protocol.spool import Batch, Job, Spool

_REMEMBER_SECONDS = 600.0
_PUBLISH_SECONDS = 0.2
_ALIVE_SECONDS = 30.0  # a table that is much older has lost its dispatcher
_REQUEUE_SECONDS = 2.0  # time for a controller to replace a submission whose spec has changed

Key = tuple[str, int]


class Start(NamedTuple):
    batch: Batch
    task: int
    job: Job


class Dispatcher:
    def __init__(self, spool: Spool, host: str, nodes: list[str], capacity: list[Slots]) -> None:
        self._spool = spool
        self.table = spool.table()
        self.table.host, self.table.nodes, self.table.capacity = host, nodes, capacity
        self.running: dict[Key, Job] = {}
        self._waiting: dict[str, deque[int]] = {token: deque() for token in self.table.batches}
        self._overtaken: Counter[str] = Counter()
        self._cancelled: set[Key] = set()
        self._changed = True
        self._published = 0.0
        for jobs in self.table.jobs.values():  # the last dispatcher's times may be by another node's clock
            jobs.update({task: job._replace(time=time.time()) for task, job in jobs.items()})
        for batch, task, job in self.table.each():
            if job.state == "RUNNING":
                self.running[batch.token, task] = job
            elif job.state == "PENDING":
                self._waiting[batch.token].append(task)

    @property
    def is_idle(self) -> bool:
        return not self.running and not any(self._waiting.values())

    def take_tickets(self) -> list[Key]:
        """Take in new submissions and cancels.

        Returns the running jobs that are cancelled, which the caller must end.
        """
        cancelled, submitted = self._spool.tickets("cancelled"), self._spool.tickets("submitted")
        for batch in sorted((decode(Batch, each) for each in submitted.values()), key=lambda batch: batch.time):
            if batch.token not in self.table.batches:
                self.table.add(batch)
                self._waiting[batch.token] = deque(range(batch.size or 1))
        doomed = {(token, task) for each in cancelled.values() for token, tasks in each.items() for task in tasks}
        for token in {token for token, _ in doomed} & self._waiting.keys():
            for task in self._waiting[token]:
                if (token, task) in doomed:
                    self._set((token, task), self._job((token, task))._replace(state="CANCELLED", time=time.time()))
            self._waiting[token] = deque(task for task in self._waiting[token] if (token, task) not in doomed)
        if submitted or cancelled:
            self.publish(now=True)
            for path in (*submitted, *cancelled):
                files.discard(path)
        self._cancelled |= doomed & self.running.keys()
        return sorted(doomed & self.running.keys())

    def starts(self) -> Iterator[Start]:
        """Yield the jobs to start now. Each is running from the moment that it is yielded."""
        free = slots.idle(self.table.capacity, (used for job in self.running.values() for used in job.slots))
        busy = Counter(token for token, _ in self.running)
        blocked = ""
        for token, waiting in self._waiting.items():
            batch = self.table.batches[token]
            while waiting and self._job((token, waiting[0])).time <= time.time():
                if batch.throttle and busy[token] >= batch.throttle:
                    break
                granted = slots.fit(batch.need, free)
                if granted is None:
                    # Others may pass the oldest job that does not fit, until they could have filled every slot
                    # once. From then on, slots that fall idle are held for it.
                    if not blocked and slots.fit(batch.need, self.table.capacity):
                        blocked = token
                        if self._overtaken[token] >= self._slot_count():
                            free = slots.idle(free, slots.reserve(batch.need, free))
                    break
                task = waiting.popleft()
                free = slots.idle(free, granted)
                busy[token] += 1
                self._overtaken[token] = 0
                self._overtaken[blocked] += 1
                job = Job("RUNNING", self._job((token, task)).restarts, slots=granted)
                self.started((token, task), job)
                yield Start(batch, task, job)

    def started(self, key: Key, job: Job) -> None:
        self.running[key] = job
        self._set(key, job)

    def ended(self, key: Key, code: int) -> None:
        job, now = self.running.pop(key), time.time()
        if key in self._cancelled:
            self._cancelled.discard(key)
            self._set(key, Job("CANCELLED", job.restarts, now))
        elif code == EXIT_REQUEUE:
            self._set(key, Job("PENDING", job.restarts + 1, now + _REQUEUE_SECONDS))
            self._waiting[key[0]].appendleft(key[1])
        else:
            self._set(key, Job("COMPLETED" if code == EXIT_DONE else "FAILED", job.restarts, now, exit_code=code))

    def publish(self, *, now: bool = False) -> None:
        """Write the table of jobs if that is due.

        It takes time in proportion to its size, so a large one is due less often.
        """
        start = time.monotonic()
        if now or start >= self._published + (0 if self._changed else _ALIVE_SECONDS):
            self._forget_old_batches()
            try:
                self._spool.publish(self.table)
            except OSError:
                if now:
                    raise
                return  # a dispatcher that ended on a full disk would forget the jobs that it has started
            self._changed = False
            self._published = start + max(_PUBLISH_SECONDS, 20 * (time.monotonic() - start))

    def _forget_old_batches(self) -> None:
        busy, cutoff = {token for token, _ in self.running}, time.time() - _REMEMBER_SECONDS
        for token in [token for token, waiting in self._waiting.items() if not waiting and token not in busy]:
            if all(job.time < cutoff for job in self.table.jobs[token].values()):
                del self._waiting[token], self.table.batches[token], self.table.jobs[token], self._overtaken[token]

    def _slot_count(self) -> int:
        return sum(len(node.gpus) or node.cpus for node in self.table.capacity)

    def _job(self, key: Key) -> Job:
        return self.table.jobs[key[0]].get(key[1], Job("PENDING"))

    def _set(self, key: Key, job: Job) -> None:
        self.table.jobs[key[0]][key[1]] = job
        self._changed = True
