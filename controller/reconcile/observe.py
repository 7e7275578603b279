"""Looking: one query for each scheduler in use, and only those run folders that have something new."""

import contextlib
from collections.abc import Iterable, Sequence
from functools import cached_property

from controller.model.definition import Target
from controller.model.errors import Unanswered, describe_os_error
from controller.model.queue import UNLISTED, Sighting, array_id
from controller.model.run import Phase, Run, Submission
from controller.plan import submissions
from controller.plan.runs import needs_records
from controller.plan.seen import Records, Seen, Stray
from controller.reconcile.folders import Census
from controller.reconcile.world import World
from controller.runner import files
from controller.runner.codec import decode
from controller.runner.depot import Depot
from controller.runner.order import Order, read_order


class Queue:
    """One scheduler's answer."""

    def __init__(self, sightings: list[Sighting], time: float) -> None:
        self.sightings = sightings
        self.time = time

    def find(self, submission: Submission) -> Sighting | None:
        """By token as well as id, since a slurmctld that was killed gives the same ids out again."""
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

    def _by_token(self, submission: Submission) -> Sighting | None:
        return self._by_task.get((submission.token, submission.task))

    @cached_property
    def _by_id(self) -> dict[str, Sighting]:
        return {each.job_id: each for each in self.sightings}

    @cached_property
    def _by_task(self) -> dict[tuple[str, int | None], Sighting]:
        return {each[:2]: each for each in sorted(self.sightings, key=lambda each: each.is_live)}

    @cached_property
    def _arrays(self) -> set[tuple[str, str]]:
        return {(each.token, array_id(each.job_id)) for each in self.sightings if each.task is not None}


class Observer:
    """One pass's view of the world."""

    def __init__(self, world: World) -> None:
        self.queues: dict[Target, Queue] = {}
        self.failures: dict[Target, str] = {}
        self.strays: dict[str, list[Stray]] = {}
        self.unreadable: dict[str, str] = {}
        self._world = world
        self._searched: set[Target] = set()
        self._orders: dict[str, Order | None] = {}

    async def query(self, targets: Iterable[Target]) -> None:
        for target in targets:
            if target not in self.queues and target not in self.failures:
                try:
                    self.queues[target] = Queue(await self._world.backend(target).query(), self._world.now())
                except Unanswered as error:
                    self.failures[target] = str(error)

    @property
    def answers(self) -> dict[Target, list[Sighting]]:
        return {target: queue.sightings for target, queue in self.queues.items()}

    def sighting(self, run: Run) -> Sighting | None:
        queue = self.queues.get(run.submission.target) if run.submission else None
        return queue.find(run.submission) if queue and run.submission else None

    def find_strays(self, runs: Iterable[Run], depots: Sequence[Depot]) -> None:
        """Live jobs that are nobody's submission. They are ours only if we hold their order."""
        # Each answer is searched once, before this pass has changed who owns what.
        fresh = [queue for target, queue in self.queues.items() if target not in self._searched]
        self._searched |= self.queues.keys()
        owned = {self.sighting(run) for run in runs if run.submission} if fresh else set()
        for queue in fresh:
            for job in (
                each for each in queue.sightings if each not in owned and each.is_live and each.task != UNLISTED
            ):
                if order := self._order(job.token, job.task, depots):
                    entry = order.entry(job.task)
                    adopted = decode(Submission, order.basis)._replace(
                        task=job.task, job_id=job.job_id, after=entry.closed
                    )
                    self.strays.setdefault(entry.run, []).append(Stray(job, adopted._replace(policy=""), entry.stop))

    async def look(self, runs: Sequence[Run], noted: set[str]) -> list[Seen]:
        """Folders are read after the query, so that they are at least as new as its answer."""
        census = Census(sum(not run.checked for run in runs))
        seen = [self._look(run, run.id in noted, census) for run in runs]
        gone = [at for at, run in enumerate(runs) if _has_ended_unexplained(run, seen[at])]
        for target in {own.target for at in gone if (own := runs[at].submission)}:
            owns = {at: own for at in gone if (own := runs[at].submission) and own.target == target}
            rows = await self._world.backend(target).history([own.job_id for own in owns.values()])
            accounts = Queue(rows, 0)
            for at, own in owns.items():
                row = accounts.find(own)
                known = self.queues[target].knows_array(own) or (not row and accounts.knows_array(own))
                seen[at] = seen[at]._replace(accounted=row, array_known=known)
        return seen

    def _look(self, run: Run, noted: bool, census: Census) -> Seen:
        queue = self.queues.get(run.submission.target if run.submission else run.definition.target)
        sighting, strays = self.sighting(run), tuple(self.strays.get(run.id, ()))
        strays = tuple(each for each in strays if each.sighting != sighting)  # adopted earlier in this pass
        records = None
        try:
            if not run.checked and not noted and not census.has_run(run.context.root, run.id):
                records = Records()
            elif noted or strays or not run.checked or (queue and needs_records(run, sighting)):
                records = self._world.records(run)
        except OSError as error:  # without its records, nothing can be concluded about a run
            self.unreadable[run.id] = describe_os_error(error)
            return Seen()
        output = ""
        if run.submission and sighting and not sighting.is_live and sighting.exit_code > 1:
            output = " ".join(files.last_lines(run.context.depot.output(run.submission.token), 2))
        seen = Seen(queue.time if queue else None, sighting, strays=strays, records=records, output=output[-400:])
        last = records.attempts[-1] if records and records.attempts and not run.submission else None
        if last and last.outcome is None and (order := self._order(last.token, last.task, [run.context.depot])):
            return seen._replace(we_cancelled=order.entry(last.task).cancelled)
        return seen

    def _order(self, token: str, task: int | None, depots: Sequence[Depot]) -> Order | None:
        """Read once a pass, since an array's tasks share one."""
        if token not in self._orders:
            self._orders[token] = _find_order(token, depots)
        order = self._orders[token]
        return order if order and (task or 0) < len(order.entries) else None


def _has_ended_unexplained(run: Run, seen: Seen) -> bool:
    own = run.submission
    if own is None or seen.answered is None or not own.job_id[:1].isalnum() or run.phase is Phase.SUCCEEDED:
        return False
    if seen.sighting and seen.sighting.is_live:
        return False
    run = run._replace(attempts=seen.records.attempts if seen.records else ())
    if seen.sighting:
        return submissions.may_be_slurms_cancel(run, seen.sighting)
    last = submissions.own_attempt(run, own)
    return last is None or last.outcome != "Succeeded"


def _find_order(token: str, depots: Sequence[Depot]) -> Order | None:
    for depot in depots:
        with contextlib.suppress(OSError):
            if token.startswith(depot.tag) and (order := read_order(depot.order(token))):
                return order
    return None
