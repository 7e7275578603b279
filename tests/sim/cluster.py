"""A simulated Slurm, with the faults that the real one has. Its runners use the real claim, budget and records.

A pool is a second queue in the same list, whose jobs run only while the pool's own program does.
"""

import os
from dataclasses import dataclass, field

from controller.backends import base
from controller.model.errors import Unanswered
from controller.model.queue import ENDED, Answer, QueueEntry, Reply, array_id
from controller.node.supervise import claim, next_step
from controller.node.supervise.next_step import NextStep
from controller.node.supervise.slurm_job import JobView, interpret
from controller.protocol import outcomes
from controller.protocol.order import read_order
from controller.protocol.records import Attempt, Outcome
from controller.protocol.shared_dir import SharedDir

MIN_JOB_AGE = 300
ACCOUNTING_LAG = 30
WORK = 120  # seconds of running that finish a run


@dataclass(eq=False)
class Job:
    id: str
    token: str
    task: int | None = None
    order: str = ""  # empty for a job that is not ctl's
    run: str = ""
    throttle: int = 0
    requeue: bool = True
    appears: float = 0
    state: str = "PENDING"
    restarts: int = 0
    since: float = 0  # when it may start, or when it ended
    exit_code: int = 0
    in_pool: bool = False

    def queue_entry(self):
        return QueueEntry(self.token, self.task, self.id, self.state, "", self.restarts, "n1", self.exit_code)


@dataclass(eq=False)
class Copy:
    """A live program, with its runner. It is a zombie once Slurm has given up on it."""

    job: Job
    folder: object
    attempt: Attempt
    is_zombie: bool = field(default=False)

    @property
    def is_pool(self):
        return "-pool-" in self.folder.id


class Cluster:
    def __init__(self, sim):
        self.sim = sim
        self.jobs, self.copies, self.accounts = [], [], []
        self.unnoticed = []  # the jobs of dead nodes, each with the time at which Slurm will notice
        self.next_id = 1
        self.doubled = set()  # the tokens of batches that Slurm took twice
        self.has_accounting = sim.random.random() < 0.5
        self.allows_requeue = sim.random.random() < 0.8
        self.submit_limit = sim.random.choice([3, 100, 100])
        self.progress, self.finished, self.visible_at = {}, {}, {}

    def live(self):
        return [job for job in self.jobs if job.state not in ENDED]

    def may_run(self, job):
        """A revoked job in a pool's queue waits there for good once the pool has gone, and would do nothing."""
        return job.order and not (job.in_pool and self._entry(job).stop)

    # Time passes.

    def advance(self, seconds):
        sim = self.sim
        sim.now += seconds
        for when, job, restarts in self.unnoticed:
            if when <= sim.now and (job.state, job.restarts) == ("RUNNING", restarts):
                self._requeue(job) or self._leave(job, "NODE_FAIL")
        for copy in (copy for copy in list(self.copies) if copy in self.copies):
            self.progress[copy.folder.id] = self.progress.get(copy.folder.id, 0) + seconds
            is_dry = not any(job.in_pool for job in self.live())
            if self._entry(copy.job).stop:
                self.end(copy, warned=Outcome.STOPPED)
            elif is_dry if copy.is_pool else self.progress[copy.folder.id] >= WORK:
                self.end(copy)
        self.jobs = [job for job in self.jobs if job.state not in ENDED or sim.now - job.since < MIN_JOB_AGE]
        for job in self.live():
            busy = sum(each.state == "RUNNING" and each.token == job.token for each in self.jobs)
            is_due = job.order and job.state == "PENDING" and sim.now >= max(job.since, job.appears)
            is_due = is_due and (not job.in_pool or any(copy.is_pool for copy in self.copies))
            if is_due and not 0 < job.throttle <= busy and sim.random.random() < 0.7:
                self._start(job)

    def _start(self, job):
        order = read_order(job.order)
        if order is None or self.sim.fault("launch failure", 0.05):
            return self._leave(job, "FAILED", 70)
        entry = order.entry(job.task)
        folder = SharedDir.of_order(job.order).folder(entry.run)
        mine = Attempt(0, job.token, job.task, job.id, job.restarts, entry.epoch, start_time=self.sim.now)
        mine, what_ran = mine._replace(work=order.launch.work), {**order.launch.what_ran, "name": entry.job}
        claimed = claim.claim(folder, mine, entry, order.policy, self._is_running, what_ran)
        self.sim.notes.add(folder.id)
        if claimed is None:
            return self._leave(job, "COMPLETED", 0)
        attempt, earlier = claimed
        if earlier and not earlier[-1].outcome:  # it waits out the lease, by when the last attempt has seen the claim
            for copy in [
                each
                for each in self.copies
                if each.folder.id == folder.id and folder.is_superseded(each.attempt.number)
            ]:
                self.end(copy, warned=Outcome.NODE_FAILURE)
        self.sim.starting(folder.id, order.launch)
        job.state = "RUNNING"
        self.copies.append(Copy(job, folder, attempt))
        self._delay(folder, attempt, "start")
        folder.collect_init_files()
        os.makedirs(folder.init_dir, exist_ok=True)
        open(folder.init_file(attempt.number), "x").close()
        return None

    def _is_running(self, attempt):
        return any(copy.attempt == attempt and not copy.is_zombie for copy in self.copies)

    def end(self, copy, *, warned=None, scheduler=None, code=0, state=None):
        """The program exits, and its runner does what the real one does."""
        job, folder = copy.job, copy.folder
        self._remove(copy, warned or Outcome.PREEMPTED)
        if copy.is_zombie:
            scheduler = interpret(JobView(job.state, job.restarts, None, None), copy.attempt.restarts, None, "")[0]
        outcome = outcomes.outcome(outcomes.Facts(code, warned, scheduler, we_cancelled=self._entry(job).cancelled))
        if outcome is Outcome.SUCCEEDED:
            self.finished[folder.id] = read_order(job.order).launch
        self.sim.log("end", folder.id, copy.attempt.number, job.id, outcome)
        if os.path.isdir(folder.path):
            if os.path.exists(folder.init_file(copy.attempt.number)):
                os.unlink(folder.init_file(copy.attempt.number))
            folder.record(copy.attempt._replace(outcome=outcome, end_time=self.sim.now, exit_code=code))
        self._delay(folder, copy.attempt, "end")
        self.sim.notes.add(folder.id)
        if copy.is_zombie:
            return None
        order = read_order(job.order)
        may_requeue = not folder.is_superseded(copy.attempt.number) and scheduler is not Outcome.CANCELLED
        left = self.sim.random.choice([0, 3600])
        step = next_step.decide(
            folder.attempts(), self._entry(job), order.policy, may_requeue=may_requeue, seconds_left=left
        )
        if step is NextStep.RESTART_IN_PLACE:
            self.sim.faults["restart in place"] += 1
            return self._start(job)
        if step is NextStep.REQUEUE and self._requeue(job):
            return None
        succeeded = outcome is Outcome.SUCCEEDED
        return self._leave(job, state or ("COMPLETED" if succeeded else "FAILED"), int(not succeeded))

    def _remove(self, copy, warning=None):
        """A pool takes its trials with it. Those that die unwarned are queued again by the next pool."""
        self.copies.remove(copy)
        for trial in [each for each in self.copies if each.job.in_pool and copy.is_pool]:
            if warning:
                self.end(trial, warned=Outcome.PREEMPTED)
            else:
                self.copies.remove(trial)
                self._requeue(trial.job) or self._leave(trial.job, "NODE_FAIL")

    def _entry(self, job):
        return read_order(job.order).entry(job.task)

    def _delay(self, folder, attempt, record):
        self.visible_at[folder.id, attempt.number, record] = self.sim.now + 60 * self.sim.fault("late file", 0.15)

    def _requeue(self, job):
        if job.requeue and self.allows_requeue:
            job.state, job.restarts, job.since = (
                "PENDING",
                job.restarts + 1,
                self.sim.now + self.sim.random.choice([1, 121]),
            )
        return job.requeue and self.allows_requeue

    def _leave(self, job, state, code=0):
        job.state, job.exit_code, job.since = state, code, self.sim.now
        self.accounts.append((self.sim.now + ACCOUNTING_LAG, job.queue_entry()))

    # Things that happen to jobs.

    def kill_runner(self, copy):
        self._remove(copy)
        if not copy.is_zombie:
            self._leave(copy.job, "FAILED", 137)

    def fail_node(self, copy):
        """The node is only marked down, so its program runs on."""
        if not copy.is_zombie:
            copy.is_zombie = True
            self._requeue(copy.job) or self._leave(copy.job, "NODE_FAIL")

    def kill_node(self, copy):
        """The node dies without a word, so Slurm lists its job as running until its timeout."""
        self._remove(copy)
        if not copy.is_zombie:
            self.unnoticed.append((self.sim.now + 300, copy.job, copy.job.restarts))

    def forget_start(self, copy):
        """slurmctld is killed, and comes back with the job still waiting, so it will start it a second time."""
        if not copy.is_zombie:
            copy.is_zombie, copy.job.state = True, "PENDING"

    def scancel(self, job):
        if copy := next((each for each in self.copies if each.job is job and not each.is_zombie), None):
            stopped = Outcome.STOPPED if self._entry(job).stop else None
            self.end(copy, warned=stopped, scheduler=Outcome.CANCELLED, state="CANCELLED")
        elif job.task is not None and not job.restarts:
            self.jobs.remove(job)  # a waiting array task leaves no trace
        else:
            self._leave(job, "CANCELLED")

    def lose_last_job(self):
        """slurmctld is killed, forgets a job that it had acknowledged, and gives its id to another."""
        last = str(self.next_id - 1)
        lost = [job for job in self.jobs if array_id(job.id) == last]
        has_ended_tasks = any(array_id(row.job_id) == last for _, row in self.accounts)
        if not has_ended_tasks and all(job.state == "PENDING" and not job.restarts for job in lost):
            self.jobs = [job for job in self.jobs if job not in lost] + [
                Job(job.id, "ffffff00000000", job.task) for job in lost if job.order
            ]


class Backend(base.Backend):
    """One controller's line to the cluster."""

    def __init__(self, sim, in_pool):
        self.sim, self.cluster, self.in_pool = sim, sim.cluster, in_pool
        self.listed = None  # by this pass's query

    async def query(self):
        sim, self.listed = self.sim, None
        await sim.interrupt()
        if sim.fault("failed query", 0.1):
            raise Unanswered("squeue failed")
        # An empty answer comes alone. Two in a row, two minutes apart, are how a lost job is known.
        is_empty = not sim.last_answer_was_empty and sim.fault("empty query", 0.08)
        sim.last_answer_was_empty = is_empty
        jobs = (
            []
            if is_empty
            else [job for job in self.cluster.jobs if job.appears <= sim.now and job.in_pool == self.in_pool]
        )
        self.listed = [job for job in jobs if job.state not in ENDED]
        answer = [job.queue_entry() for job in jobs]
        await sim.interrupt()
        return answer

    async def history(self, job_ids):
        """As sacct does, it lists waiting and running jobs too. A pool has no accounting."""
        cluster, arrays = self.cluster, set(map(array_id, job_ids))
        if self.in_pool or not cluster.has_accounting:
            return []
        rows = [(job.appears + ACCOUNTING_LAG, job.queue_entry()) for job in cluster.live()] + cluster.accounts
        return [row for time, row in rows if time <= self.sim.now and array_id(row.job_id) in arrays]

    async def submit(self, batch):
        sim, cluster, order = self.sim, self.cluster, read_order(batch.order)
        runs = [order.entry(task).run for task in range(batch.size or 1)]
        assert self.listed is not None, "submitted without an answer from the scheduler"
        assert not [job for job in self.listed if job.run in runs], (
            "submitted while an earlier submission was in the queue"
        )
        await sim.interrupt()
        queued = sum(bool(job.order) and not job.in_pool for job in cluster.live())
        if not self.in_pool and queued + len(runs) > cluster.submit_limit:
            return Reply(Answer.TOO_MANY, message="QOSMaxSubmitJobPerUserLimit")
        if sim.fault("lost sbatch", 0.05):
            return Reply(Answer.UNKNOWN, message="Socket timed out")
        delay = sim.random.choice([0, 0, 20, 300]) if sim.fault("lost reply", 0.15) else None
        if sim.fault("sbatch sent twice", 0.03):
            cluster.doubled.add(batch.token)
        for _ in range(2 if batch.token in cluster.doubled else 1):
            number, cluster.next_id = cluster.next_id, cluster.next_id + 1
            for task, run in enumerate(runs):
                identity = (f"{number}_{task}", batch.token, task) if batch.size else (str(number), batch.token, None)
                rest = (batch.order, run, batch.throttle, batch.request.requeue, sim.now + (delay or 0))
                cluster.jobs.append(Job(*identity, *rest, in_pool=self.in_pool))
        sim.log("sbatch", number, batch.token, runs, delay)
        await sim.interrupt()
        return (
            Reply(Answer.ACCEPTED, str(number)) if delay is None else Reply(Answer.UNKNOWN, message="Socket timed out")
        )

    async def cancel(self, jobs, queue):
        assert self.listed is not None, "cancelled without an answer from the scheduler"
        assert all(each.token != "ffffff00000000" for each in jobs), "cancelled a job that is not ours"
        for job in self.cluster.live():
            if any((job.id, job.token) == (each.job_id, each.token) for each in jobs):
                self.sim.log("ctl cancels", job.id)
                self.cluster.scancel(job)
        await self.sim.interrupt()

    async def largest_array(self):
        return 2
