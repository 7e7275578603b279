"""A Slurm job's allocation, from inside."""

import contextlib
import os
import re
import sys
import time
from typing import Optional

from ...protocol import files, requeue_hold, slurm_conf
from ...protocol.hostlist import expand_hosts
from ...protocol.order import Launch
from ...protocol.records import EXIT_UNFINISHED, Attempt, Outcome
from ...protocol.values import Values
from ..launch import network, processes
from ..launch.agent_group import AgentGroup, fork_agent, own_command, start_agents
from ..launch.command import Changes
from ..launch.messages import TaskPlacement
from ..launch.srun import overlapping_step, srun_arguments
from . import slurm_job
from .allocation import Allocation, JobState, NodeShare
from .assignment import say
from .slurm_job import JobView

_PATIENCE = 90.0


class SlurmAllocation(Allocation):
    enforces_time = True

    def __init__(self) -> None:
        env = os.environ
        task = int(env["SLURM_ARRAY_TASK_ID"]) if "SLURM_ARRAY_TASK_ID" in env else None
        job_id = env["SLURM_JOB_ID"] if task is None else f"{env['SLURM_ARRAY_JOB_ID']}_{task}"
        shares = [NodeShare(0, node) for node in expand_hosts(env["SLURM_JOB_NODELIST"])]
        super().__init__(job_id, task, int(env.get("SLURM_RESTART_COUNT", 0)), shares)
        self.cluster, self.slurm_id = env.get("SLURM_CLUSTER_NAME", "").lower(), env["SLURM_JOB_ID"]
        # Asking for `123_4` downloads the whole array. But one task's own id is the array's, and names all its
        # siblings.
        self._exact_id = job_id if self.slurm_id == env.get("SLURM_ARRAY_JOB_ID") else self.slurm_id
        self._first_view: Optional[JobView] = None
        self._announced_end: Optional[float] = None
        self._epoch = 0.0  # slurmctld's time, less our monotonic clock
        self._output = os.readlink("/proc/self/fd/2")
        self._output_start = os.fstat(2).st_size  # what comes before is from earlier attempts
        for command in ("squeue", "scontrol", "scancel", "sdiag"):
            slurm_job.path_of(command)
        if slurm_conf.signals_every_descendant():
            env[processes.DETACH] = "1"

    def job_variables(self, launch: Launch, values: Values) -> Changes:
        variables: Changes = {"SLURM_JOB_NAME": values["job.name"], "SLURM_SUBMIT_DIR": launch.project}
        if "SLURM_ARRAY_TASK_ID" in launch.env and self.task is None:  # an imported array's task, submitted alone
            variables["SLURM_ARRAY_JOB_ID"] = self.slurm_id
        return variables

    def address(self) -> tuple[str, int]:
        return network.hostname(), network.free_port()  # Slurm's name for a node need not resolve

    def agents(self, launch: Launch, values: Values, env: dict[str, str], cwd: str) -> AgentGroup:
        arguments = srun_arguments(launch, values)
        if arguments is None:
            return AgentGroup(fork_agent(), [TaskPlacement()])
        agent = own_command("agent", python="python3" if launch.uses_pyxis else sys.executable)
        return AgentGroup(start_agents(["srun", *arguments, *agent], env, cwd))

    def listener(self, launch: Launch) -> Optional[AgentGroup]:
        # The start of preemption's grace is signalled to job steps only, never to the batch script.
        if launch.launcher != "once":
            return None
        argv, env = overlapping_step(len(self.shares), "--job-name=ctl-listener")
        return AgentGroup(start_agents([*argv, *own_command("agent")], env, quiet=True))

    def job_state(self, *, patient: bool = False) -> Optional[JobState]:
        view = self._view(_PATIENCE if patient else 0)
        if view is None:
            return None
        if view.state not in slurm_job.ALIVE or view.restarts > self.restarts:
            return slurm_job.interpret(view, self.restarts, self._announced_end, self._end_notice())
        first = self._first_view = self._first_view or view
        if view.start_time != first.start_time:  # slurmctld was killed, forgot our start, and has made another
            return JobState(Outcome.NODE_FAILURE, may_requeue=False, is_running=False)
        self._announced_end = view.end_time
        return slurm_job.interpret(view, self.restarts, None, "")

    def learn_limit(self) -> None:
        first = self._first_view
        if first is None or first.start_time is None:
            return
        if not self._epoch:
            now = slurm_job.controller_time()
            self._epoch = now + 0.5 - time.monotonic() if now else first.start_time - self.start
            self.queue_seconds = first.eligible_time and max(0.0, first.start_time - first.eligible_time)
        if self._announced_end:
            self.end, self.time_limit = self._announced_end - self._epoch, self._announced_end - first.start_time

    def is_running(self, attempt: Attempt) -> bool:
        if attempt.cluster not in ("", self.cluster):
            return True  # it is for that cluster's controller to say otherwise
        view = slurm_job.view(attempt.job_id) if re.fullmatch(r"[0-9_]+", attempt.job_id) else None
        is_same_start = view and view.name.endswith(attempt.token) and view.restarts == attempt.restarts
        return bool(view and is_same_start and view.state in slurm_job.ALIVE)

    def signal_steps(self, name: str) -> None:
        with contextlib.suppress(OSError):
            slurm_job.call("scancel", f"--signal={name}", self.job_id)

    def requeue(self, delay: Optional[float]) -> int:
        try:
            slurm_job.call("scontrol", "requeue", self.job_id)
        except OSError as error:
            say(f"Slurm did not requeue the job, so the controller will submit it again: {error}")
        self.shorten_hold(delay)
        return EXIT_UNFINISHED

    def shorten_hold(self, delay: Optional[float]) -> None:
        if delay is None:
            return
        with contextlib.suppress(OSError):  # where the site refuses, the job only waits as long as any other
            row = slurm_job.row(self._exact_id, requeue_hold.COLUMNS)
            auth_info, now = slurm_conf.settings().get("authinfo", ""), slurm_job.controller_time()
            if start := requeue_hold.next_start(row, delay, auth_info, now):
                slurm_job.call("scontrol", "update", f"JobId={self.job_id}", f"StartTime={start}")

    def _view(self, patience: float) -> Optional[JobView]:
        end = time.monotonic() + patience
        while True:
            with contextlib.suppress(OSError):
                return slurm_job.view(self._exact_id) or JobView("UNKNOWN", self.restarts, None, None)
            if time.monotonic() >= end:
                return None
            time.sleep(3)

    def _end_notice(self) -> str:
        size = os.path.getsize(self._output) if os.path.isfile(self._output) else 0
        output = files.tail(self._output, min(max(0, size - self._output_start), files.TAIL_BYTES))
        found = re.search(rf"\*\*\* JOB {self.slurm_id} ON .* DUE TO (.*)", output)
        return found[1] if found else ""
