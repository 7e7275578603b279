"""Slurm through sbatch, squeue, sacct and scancel."""

import contextlib
import logging
import os
import re
import shutil
from collections.abc import Mapping, Sequence

from controller.backends import process
from controller.backends.base import Backend
from controller.backends.slurm import parsing
from controller.backends.slurm.flags import request_arguments, sbatch_arguments, update_arguments
from controller.backends.slurm.refusals import QUEUE_IS_FULL, classify
from controller.model.errors import Unanswered
from controller.model.queue import Answer, Batch, QueueEntry, Reply, array_id
from controller.model.resolve import Request
from controller.protocol import requeue_hold, slurm_conf

log = logging.getLogger("ctl")

DEFAULT_ARRAY_SIZE = 1001
_FILTERS = ("SQUEUE_", "SACCT_", "SCANCEL_", "SINFO_", "SLURM_CLUSTERS")  # each would silently hide jobs


class SlurmCommands(Backend):
    def __init__(self, conf: str = "", timeout: float = 60) -> None:
        self._conf, self._timeout = conf, timeout
        self._env = {name: value for name, value in os.environ.items() if not name.startswith(_FILTERS)}
        self._env.update(SLURM_TIME_FORMAT="%s", SLURM_BITSTR_LEN="0", TZ="UTC0")
        # The cluster that a job was sent to is the one to ask, whatever shell ctl is run from later.
        if conf and os.path.exists(conf):
            self._env["SLURM_CONF"] = conf
        self._paths: dict[str, str] = {}
        self._settings: dict[str, str] = {}

    async def submit(self, batch: Batch) -> Reply:
        access = {name: self._env[name] for name in ("SLURM_CONF", "SLURM_JWT") if name in self._env}
        try:
            argv = [self._path("sbatch"), *sbatch_arguments(batch)]
            result = await process.run(argv, batch.environment | access, self._timeout, batch.script, QUEUE_IS_FULL)
        except OSError as error:
            return Reply(Answer.DEFERRED, message=f"cannot run sbatch: {error.strerror}")
        except Unanswered as error:
            return Reply(Answer.UNKNOWN, message=str(error))
        job_id = parsing.parse_job_id(result.out)
        if result.code == 0:
            return (
                Reply(Answer.ACCEPTED, job_id) if job_id else Reply(Answer.UNKNOWN, message="sbatch printed no job id")
            )
        return classify(result.err or result.out)

    async def query(self) -> list[QueueEntry]:
        # Not --json, which reports an empty queue when slurmctld is down. Not --array, which is slow to print.
        arguments = ("--me", "--all", "--states=all", "--noheader", f"--Format={parsing.SQUEUE_FORMAT}")
        return parsing.parse_squeue(await self.ask("squeue", *arguments))

    async def history(self, job_ids: Sequence[str]) -> list[QueueEntry]:
        jobs = ",".join(sorted(set(map(array_id, job_ids)))[:5000])
        arguments = ("--allocations", "--duplicates", "--noheader", "--parsable2", f"--format={parsing.SACCT_FORMAT}")
        try:
            return parsing.parse_sacct(await self.ask("sacct", *arguments, f"--jobs={jobs}"), os.getuid())
        except Unanswered:
            return []

    async def cancel(self, jobs: Sequence[QueueEntry], queue: Sequence[QueueEntry]) -> None:
        await self.ask("scancel", "--quiet", *parsing.cancel_targets(jobs, queue))

    async def rejection(self, request: Request) -> str:
        try:
            argv = [self._path("sbatch"), "--test-only", "--wrap=true", *request_arguments(request)]
            result = await process.run(argv, self._env, self._timeout, give_up_on=QUEUE_IS_FULL)
        except (OSError, Unanswered):
            return ""
        reply = classify(result.err)
        return reply.message if result.code and reply.answer is Answer.REJECTED else ""

    async def update(self, jobs: Sequence[QueueEntry], request: Request, throttle: int | None = None) -> bool:
        changes = update_arguments(request)
        try:
            for job in parsing.cancel_targets(jobs, ()) if changes else ():
                await self.ask("scontrol", "update", f"JobId={job}", *changes)
            if throttle is not None:
                for array in sorted({array_id(job.job_id) for job in jobs}):
                    await self._set_throttle(array, throttle)
        except Unanswered as error:
            log.warning("%s; so the queued job is replaced, and loses its place", error)
            return False
        return True

    async def shorten_holds(self, delays: Mapping[str, float]) -> None:
        auth_info = slurm_conf.settings(self._conf).get("authinfo", "")
        with contextlib.suppress(Unanswered):  # where the site refuses, the jobs only wait as long as any other
            columns = f"--Format=JobArrayID:|,{requeue_hold.COLUMNS}"
            for line in (
                await self.ask("squeue", "--me", "--all", "--states=PENDING", "--noheader", columns)
            ).splitlines():
                job, _, row = line.partition("|")
                if job in delays and (start := requeue_hold.next_start(row, delays[job], auth_info)):
                    await self.ask("scontrol", "update", f"JobId={job}", f"StartTime={start}")

    async def largest_array(self) -> int:
        try:
            settings = await self.settings()
        except Unanswered:
            return DEFAULT_ARRAY_SIZE
        size = int(settings.get("MaxArraySize", DEFAULT_ARRAY_SIZE))
        tasks = re.search(r"max_array_tasks=(\d+)", settings.get("SchedulerParameters", ""))
        return max(1, min(size, int(tasks[1]) if tasks else size, 10_000))  # each runner reads its whole order

    async def settings(self) -> dict[str, str]:
        if not self._settings:
            self._settings = dict(re.findall(r"^(\w+) += (.*)$", await self.ask("scontrol", "show", "config"), re.M))
        return self._settings

    async def ask(self, command: str, *arguments: str) -> str:
        try:
            result = await process.run([self._path(command), *arguments], self._env, self._timeout)
        except OSError as error:
            raise Unanswered(f"cannot run {command}: {error.strerror}") from None
        if result.code:
            raise Unanswered(f"{command} failed: {' '.join(result.err.split())[-300:] or f'exit code {result.code}'}")
        return result.out

    async def _set_throttle(self, array: str, throttle: int) -> None:
        """Set a whole array's throttle. Slurm does that, and then fails for each task that has finished."""
        try:
            await self.ask("scontrol", "update", f"JobId={array}", f"ArrayTaskThrottle={throttle}")
        except Unanswered:
            listed = await self.ask("squeue", "--all", "--noheader", f"--jobs={array}", "--states=PD", "--format=%K")
            if throttle not in parsing.parse_throttles(listed):
                raise

    def _path(self, command: str) -> str:
        if command not in self._paths:
            if not (found := shutil.which(command)):
                raise FileNotFoundError(2, "it is not on PATH")
            self._paths[command] = found
        return self._paths[command]
