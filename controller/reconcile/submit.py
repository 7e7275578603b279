"""Submitting: commit the token, write the order, call the scheduler, commit its answer.

Calls go out in waves that double in width, and stop at the first refusal, so a site's limit costs a few calls
and not one for every run.
"""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Sequence

from controller.backends.script import install_runner
from controller.model.definition import Target
from controller.model.errors import CtlError, describe_os_error
from controller.model.queue import Answer, Batch, Reply
from controller.model.run import Event, Input, Role, Run, Submission
from controller.plan import batches, nodes, quotas
from controller.plan.batches import Group, SubmitLimit
from controller.plan.status import Status
from controller.protocol import files
from controller.protocol.budget import Verdict
from controller.protocol.phases import Phase, Reason
from controller.protocol.shared_dir import SharedDir, read_environment
from controller.reconcile import orders
from controller.reconcile.cache import Cache
from controller.reconcile.folders import open_shared_dir
from controller.reconcile.pipeline import Pipeline
from controller.reconcile.world import World

_WIDEST_WAVE = 128
_CALLS_AT_ONCE = 6
_LAST_CALL_SECONDS = 5.0


class Submitter:
    """For one pass. `ready` maps each run as it is stored to the run as it was planned."""

    def __init__(self, world: World, cache: Cache, ready: Sequence[tuple[Run, Run]]) -> None:
        self._world = world
        self._cache = cache
        self._stored = {after.id: before for before, after in ready}
        self._waiting = {after.id: after for _, after in ready}
        self._limits = {line: SubmitLimit(*gate) for line, gate in cache.store.get("gates", {}).items()}
        self._avoid = sorted(nodes.avoided(cache.store.get("strikes", {}), world.now()))
        self._lines: dict[str, str] = {}
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._runner = functools.cache(self._open)
        self._environment = functools.cache(read_environment)

    async def submit(self) -> float | None:
        """Submit what is ready. Returns when to try again, if anything was held back by the scheduler."""
        self._take_inputs()
        lines: dict[tuple[Target, str], list[str]] = {}
        over_quota = quotas.held_back(list(self._waiting.values()), self._cache.runs.values())
        for run in (run for run in self._waiting.values() if run.id not in over_quota):
            lines.setdefault((run.definition.target, self._line(run)), []).append(run.id)
        gates = dict(self._limits)
        for (target, line), ids in lines.items():
            await self._serve(target, line, ids)
        now = self._world.now()
        held = [
            (self._stored[run.id], self._held_back(run, over_quota.get(run.id), now)) for run in self._waiting.values()
        ]
        self._cache.commit([(before, after) for before, after in held if before != after])
        if self._limits != gates:
            self._cache.store.set("gates", self._limits)
        return min(
            (gate.probe for _, line in lines if (gate := self._limits.get(line)) and gate.probe > now), default=None
        )

    def _take_inputs(self) -> None:
        """Give each run the values that it takes from `after`, and fail it if one cannot be had."""
        pipeline, failed = Pipeline(self._cache.store), []
        shared: dict[str, tuple[Input, ...]] = {}  # by definition, since a sweep's new trials all take the same
        for run in [run for run in self._waiting.values() if run.after]:
            key = run.id if run.attempts else run.definition.id
            try:
                shared[key] = shared.get(key) or pipeline.inputs(run)
                self._waiting[run.id] = run._replace(inputs=shared[key])
            except CtlError as error:
                del self._waiting[run.id]
                failed.append((self._stored[run.id], _failed(run, Reason.MISSING_INPUT, str(error), self._world.now())))
        self._cache.commit(failed)

    async def _serve(self, target: Target, line: str, ids: list[str]) -> None:
        trials = sum(self._waiting[each].role is Role.TRIAL for each in ids)
        largest, width = await self._world.backend(target).largest_array() if trials > 1 else 1, 1
        groups = self._arrange(ids, largest)
        while wave := self._next_wave(groups, width, line):
            replies = await self._send(wave)
            width = min(2 * width, _WIDEST_WAVE)
            refused = [
                (group, reply) for group, reply in replies if reply.answer not in (Answer.ACCEPTED, Answer.REJECTED)
            ]
            if not refused:
                continue
            group, reply = min(refused, key=lambda each: len(each[0].runs))
            if reply.answer is Answer.UNKNOWN:
                return
            if reply.answer is Answer.DEFERRED or not group.is_array:
                reason = Reason.SUBMIT_LIMIT if reply.answer is Answer.TOO_MANY else Reason.SUBMIT_DEFERRED
                self._limits[line] = batches.learn_limit(
                    self._limits.get(line), self._live(line), reason, reply.message, self._world.now()
                )
                return
            largest, width = len(group.runs) // 2, 1
            groups = self._arrange(ids, largest)
        if not any(each in self._waiting for each in ids) and self._room(line) is None:
            self._limits.pop(line, None)

    def _arrange(self, ids: list[str], largest: int) -> list[Group]:
        waiting = [self._waiting[each] for each in ids if each in self._waiting]
        return batches.arrange(waiting, batches.in_flight(self._cache.runs.values()), largest)

    def _next_wave(self, groups: list[Group], width: int, line: str) -> list[Group]:
        room, wave = self._room(line), list[Group]()
        while groups and len(wave) < width and room != 0:
            group = groups.pop(0)
            wave.append(group._replace(runs=group.runs[:room]))
            room = None if room is None else room - len(wave[-1].runs)
        return wave

    def _room(self, line: str) -> int | None:
        gate = self._limits.get(line)
        return gate.room(self._live(line), self._world.now()) if gate else None

    def _live(self, line: str) -> int:
        return sum(run.submission is not None and self._line(run) == line for run in self._cache.runs.values())

    async def _send(self, wave: list[Group]) -> list[tuple[Group, Reply]]:
        with self._cache.transaction():
            sent = self._commit_tokens(wave)
        calls = asyncio.gather(*(self._call(*each) for each in sent))
        try:
            replies = await asyncio.shield(calls)
        except asyncio.CancelledError:  # told to stop: a moment's patience leaves no submission in doubt
            with contextlib.suppress(TimeoutError):
                self._record(sent, await asyncio.wait_for(calls, _LAST_CALL_SECONDS))
            raise
        self._record(sent, replies)
        return [(group, reply) for (group, _), reply in zip(sent, replies, strict=True)]

    def _commit_tokens(self, wave: list[Group]) -> list[tuple[Group, Submission]]:
        """Give each group a submission. Returns them, with the runs as they are now stored."""
        cache, now, sent, changes = self._cache, self._world.now(), [], []
        for group in wave:
            planned = [self._waiting.pop(run.id) for run in group.runs]
            # A user may have suspended or edited a run since it was planned.
            if not (runs := [run for run in planned if cache.runs.get(run.id) == self._stored[run.id]]):
                continue
            known, token = runs[0].definition, self._world.new_token()
            shared = Submission(
                token, known.target, now, known.work, known.shape, known.policy, throttle=group.throttle
            )
            if len(runs) > 1:
                cache.commit([(self._stored[run.id], run) for run in runs if self._stored[run.id] != run])
                tasks = cache.commit_array(runs, shared)
            else:
                tasks = [runs[0].submitted(shared, None)]
                changes.append((self._stored[runs[0].id], tasks[0]))
            sent.append((group._replace(runs=tuple(tasks)), shared))
        cache.commit(changes)
        return sent

    def _record(self, sent: list[tuple[Group, Submission]], replies: Sequence[Reply]) -> None:
        changes: dict[str, Callable[[Run], Run]] = {}
        cache, events, now = self._cache, [], self._world.now()
        with cache.transaction():
            for (group, shared), reply in zip(sent, replies, strict=True):
                is_accepted = reply.answer is Answer.ACCEPTED
                if is_accepted and group.is_array and all(cache.runs.get(run.id) == run for run in group.runs):
                    cache.commit_array(group.runs, shared._replace(job_id=reply.job_id))
                else:
                    answer = functools.partial(_answered, reply=reply, now=now)
                    changes |= dict.fromkeys((run.id for run in group.runs), answer)
                if is_accepted and (first := group.runs[0]).role is Role.TRIAL:
                    what = f"{len(group.runs)} trials as array" if group.is_array else f"{first.job} as job"
                    events.append(Event.about(now, "sweep", first.sweep, "Submitted", f"{what} {reply.job_id}"))
            cache.amend(changes, events)
        for (group, _), reply in zip(sent, replies, strict=True):
            for run in group.runs if reply.answer in (Answer.TOO_MANY, Answer.DEFERRED) else ():
                if (stored := self._cache.runs[run.id]).generation == run.generation:
                    self._stored[run.id] = self._waiting[run.id] = stored

    async def _call(self, group: Group, submission: Submission) -> Reply:
        async with self._calls:
            avoid = self._avoid if submission.target.is_slurm else []
            reply = await self._try(group, submission, avoid)
            if avoid and reply.answer is Answer.REJECTED:  # it cannot do without those nodes
                reply = await self._try(group, submission, [])
            return reply

    async def _try(self, group: Group, submission: Submission, avoid: list[str]) -> Reply:
        try:
            batch = self._prepare(group, submission, avoid)
        except OSError as error:
            return Reply(Answer.DEFERRED, message=describe_os_error(error))
        except ValueError as error:
            return Reply(Answer.REJECTED, message=str(error))
        reply = await self._world.backend(submission.target).submit(batch)
        if reply.answer not in (Answer.ACCEPTED, Answer.UNKNOWN):
            orders.withdraw(batch)
        return reply

    def _prepare(self, group: Group, submission: Submission, avoid: list[str]) -> Batch:
        first = group.runs[0]
        try:
            environment = self._environment(first.context.environment)
        except FileNotFoundError:
            raise ValueError("its saved environment is gone; ctl retry saves a new one") from None
        order, batch = orders.compose(group, submission, self._runner(first.context.shared_dir), avoid, environment)
        for run in group.runs:
            if run.collected:  # and then retried
                files.discard(run.folder.tombstone)
        orders.publish(order, batch)
        return batch

    def _open(self, shared_dir: SharedDir) -> str:
        open_shared_dir(shared_dir, self._world.workspace.path)
        return install_runner(shared_dir.path)

    def _held_back(self, run: Run, quota: Status | None, now: float) -> Run:
        gate = self._limits.get(self._line(run))
        if quota:
            reason, message = quota.reason, quota.message
        elif gate and gate.probe > now:
            reason, message = gate.reason, f"{gate.message}; ctl will try again"
        elif run.definition.parallel:
            reason, message = Reason.MAX_PARALLEL, "a controller submits it once the sweep's maxParallel allows"
        else:
            reason, message = Reason.SUBMIT_DEFERRED, "the scheduler is not answering; ctl will try again"
        return run._replace(checked=True, observed=run.generation, reason=reason, message=message)

    def _line(self, run: Run) -> str:
        """Return a key for the runs that probably share a submit limit, so that one limit does not hold up the
        others.
        """
        if (known := run.definition).id not in self._lines:
            target, slurm = known.target, known.spec.slurm
            self._lines[known.id] = repr((target.kind, target.address, slurm.account, slurm.partition, slurm.qos))
        return self._lines[known.id]


def _failed(run: Run, reason: Reason, message: str, now: float) -> Run:
    verdict = Verdict(Phase.FAILED, reason, message)
    return run._replace(submission=None, verdict=verdict, finished=now, **verdict._asdict())


def _answered(run: Run, reply: Reply, now: float) -> Run:
    own = run.submission
    assert own
    if reply.answer is Answer.ACCEPTED:
        own = own._replace(job_id=reply.job_id if own.task is None else f"{reply.job_id}_{own.task}")
        return run._replace(submission=own, collected=False, phase=Phase.QUEUED, reason="")
    if reply.answer is Answer.UNKNOWN:
        doubt = f"{reply.message}; looking for the job before trying again"
        return run._replace(
            submission=own._replace(reason=reply.message, is_strange=reply.is_strange), collected=False, message=doubt
        )
    if reply.answer is Answer.REJECTED and own.shape == run.definition.shape:
        who = "Slurm" if own.target.is_slurm else "the back end"
        return _failed(run, Reason.REJECTED, f"{who} rejected it: {reply.message}", now)
    return run._replace(submission=None, reason="")
