"""Looking: one query for each scheduler in use, and only those run folders that have something new."""

import contextlib
from collections.abc import Iterable, Sequence
from functools import cached_property

from controller.model.definition import Target
from controller.model.errors import Unanswered, describe_os_error
from controller.model.queue import UNLISTED, QueueEntry, array_id
from controller.model.run import Run, Submission
from controller.plan import submissions
from controller.plan.observation import Observation, Records, UntrackedJob
from controller.plan.runs import needs_records
from controller.protocol import files
from controller.protocol.codec import decode
from controller.protocol.order import Order, read_order
from controller.protocol.phases import Phase
from controller.protocol.records import Outcome
from controller.protocol.shared_dir import SharedDir
from controller.reconcile.folders import FolderIndex
from controller.reconcile.world import World


class Queue:
    """One scheduler's answer."""

    def __init__(self, queue_entries: list[QueueEntry], time: float) -> None:
        self.queue_entries = queue_entries
        self.time = time

    def find(self, submission: Submission) -> QueueEntry | None:
        """Return a submission's job, matched by token as well as id, since a slurmctld that was killed gives the same
        ids out again.
        """
        found = self._by_id.get(submission.job_id)
        if found and found.token == submission.token:
            return found
        if not submission.job_id:
            return self._by_token(submission)
        rest = self._by_id.get(f"{array_id(submission.job_id)}_{UNLISTED}")
        if rest and rest.token == submission.token and submission.is_waiting:
            return rest._replace(task=submission.task, job_id=submission.job_id)
        return None

    def knows_array(self, submission: Submission) -> bool:
        return (submission.token, array_id(submission.job_id)) in self._arrays

    def _by_token(self, submission: Submission) -> QueueEntry | None:
        return self._by_task.get((submission.token, submission.task))

    @cached_property
    def _by_id(self) -> dict[str, QueueEntry]:
        return {each.job_id: each for each in self.queue_entries}

    @cached_property
    def _by_task(self) -> dict[tuple[str, int | None], QueueEntry]:
        return {(each.token, each.task): each for each in sorted(self.queue_entries, key=lambda each: each.is_live)}

    @cached_property
    def _arrays(self) -> set[tuple[str, str]]:
        return {(each.token, array_id(each.job_id)) for each in self.queue_entries if each.task is not None}


class Observer:
    """One pass's view of the world."""

    def __init__(self, world: World) -> None:
        self.queues: dict[Target, Queue] = {}
        self.failures: dict[Target, str] = {}
        self.untracked: dict[str, list[UntrackedJob]] = {}
        self.unreadable: dict[str, str] = {}
        self._world = world
        self._searched: set[Queue] = set()
        self._orders: dict[str, Order | None] = {}

    async def query(self, targets: Iterable[Target]) -> None:
        """Ask each scheduler that this pass has not asked yet. Targets that lead to the same one share its answer."""
        for target in targets:
            scheduler = self._world.scheduler(target)
            if scheduler not in self.queues and scheduler not in self.failures:
                try:
                    self.queues[scheduler] = Queue(await self._world.backend(scheduler).query(), self._world.now())
                except Unanswered as error:
                    self.failures[scheduler] = str(error)
            if scheduler in self.queues:
                self.queues[target] = self.queues[scheduler]
            else:
                self.failures[target] = self.failures[scheduler]

    @property
    def answers(self) -> dict[Target, list[QueueEntry]]:
        return {target: queue.queue_entries for target, queue in self.queues.items()}

    def queue_entry(self, run: Run) -> QueueEntry | None:
        queue = self.queues.get(run.submission.target) if run.submission else None
        return queue.find(run.submission) if queue and run.submission else None

    def find_untracked(self, runs: Iterable[Run], shared_dirs: Sequence[SharedDir]) -> None:
        """Find live jobs that are nobody's submission. They are ours only if we hold their order."""
        # Each answer is searched once, before this pass has changed who owns what.
        fresh = [queue for queue in dict.fromkeys(self.queues.values()) if queue not in self._searched]
        self._searched.update(fresh)
        owned = {self.queue_entry(run) for run in runs if run.submission} if fresh else set()
        for queue in fresh:
            for job in (
                each for each in queue.queue_entries if each not in owned and each.is_live and each.task != UNLISTED
            ):
                if order := self._order(job.token, job.task, shared_dirs):
                    entry = order.entry(job.task)
                    adopted = decode(Submission, order.basis)._replace(
                        task=job.task, job_id=job.job_id, after=entry.closed
                    )
                    self.untracked.setdefault(entry.run, []).append(
                        UntrackedJob(job, adopted._replace(policy=""), entry.stop)
                    )

    async def look(self, runs: Sequence[Run], noted: set[str], last_answered: float) -> list[Observation]:
        """Return what can be seen of each run.

        Folders are read after the query, so that they are at least as new as its answer.
        """
        index = FolderIndex(sum(not run.checked for run in runs))
        seen = [self._look(run, run.id in noted, index, last_answered) for run in runs]
        gone = [at for at, run in enumerate(runs) if _has_ended_unexplained(run, seen[at])]
        for target in {own.target for at in gone if (own := runs[at].submission)}:
            owns = {at: own for at in gone if (own := runs[at].submission) and own.target == target}
            rows = await self._world.backend(target).history([own.job_id for own in owns.values()])
            accounts = Queue(rows, 0)
            for at, own in owns.items():
                row = accounts.find(own)
                never_ran = not row and accounts.knows_array(own)
                known = self.queues[target].knows_array(own)
                seen[at] = seen[at]._replace(accounted=row, array_known=known, never_ran=never_ran)
        return seen

    def _look(self, run: Run, noted: bool, index: FolderIndex, last_answered: float) -> Observation:
        target = run.submission.target if run.submission else run.definition.target
        queue = self.queues.get(target)
        queue_entry, untracked = self.queue_entry(run), tuple(self.untracked.get(run.id, ()))
        untracked = tuple(each for each in untracked if each.queue_entry != queue_entry)  # adopted earlier in this pass
        records = None
        try:
            if not run.checked and not noted and not index.has_run(run.context.root, run.id):
                records = Records()
            elif noted or untracked or not run.checked or (queue and needs_records(run, queue_entry)):
                records = self._world.records(run)
        except OSError as error:  # without its records, nothing can be concluded about a run
            self.unreadable[run.id] = describe_os_error(error)
            return Observation()
        output = ""
        if run.submission and queue_entry and not queue_entry.is_live and queue_entry.exit_code > 1:
            output = " ".join(files.last_lines(run.context.shared_dir.output(run.submission.token), 2))
        seen = Observation(
            queue.time if queue else None,
            queue_entry,
            untracked=untracked,
            records=records,
            output=output[-400:],
            cluster=self._world.cluster(target),
            was_watched=not queue or queue.time - last_answered < self._world.memory_seconds(target),
        )
        last = records.attempts[-1] if records and records.attempts and not run.submission else None
        if last and last.outcome is None and (order := self._order(last.token, last.task, [run.context.shared_dir])):
            return seen._replace(we_cancelled=order.entry(last.task).cancelled)
        return seen

    def _order(self, token: str, task: int | None, shared_dirs: Sequence[SharedDir]) -> Order | None:
        """Read once a pass, since an array's tasks share one."""
        if token not in self._orders:
            self._orders[token] = _find_order(token, shared_dirs)
        order = self._orders[token]
        return order if order and (task or 0) < len(order.entries) else None


def _has_ended_unexplained(run: Run, seen: Observation) -> bool:
    own = run.submission
    if own is None or seen.answered is None or not own.job_id[:1].isalnum() or run.phase is Phase.SUCCEEDED:
        return False
    if seen.queue_entry and seen.queue_entry.is_live:
        return False
    run = run._replace(attempts=seen.records.attempts if seen.records else ())
    if seen.queue_entry:
        return submissions.may_be_slurms_cancel(run, seen.queue_entry)
    last = submissions.own_attempt(run, own)
    return last is None or last.outcome is not Outcome.SUCCEEDED


def _find_order(token: str, shared_dirs: Sequence[SharedDir]) -> Order | None:
    for shared_dir in shared_dirs:
        with contextlib.suppress(OSError):
            if token.startswith(shared_dir.tag) and (order := read_order(shared_dir.order(token))):
                return order
    return None
