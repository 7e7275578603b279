"""Slurm, from inside a job."""

import os
import re
import sys
import time
from typing import NamedTuple, Optional

from ...protocol import files
from ...protocol.hostlist import expand_hosts
from ...protocol.order import Launch
from ...protocol.records import EXIT_UNFINISHED, Outcome
from ...protocol.values import Values, fill
from ..launch import command, network
from ..launch.agent_group import AgentGroup, fork_agent, own_command, start_agents
from ..launch.command import TaskPlacement
from .allocation import Allocation, JobState, NodeShare

_PATIENCE = 90.0
_ALIVE = ("RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING", "CONFIGURING")
_ENDINGS = {
    "PREEMPTED": Outcome.PREEMPTED,
    "TIMEOUT": Outcome.TIME_LIMIT,
    "CANCELLED": Outcome.CANCELLED,
    "DEADLINE": Outcome.CANCELLED,
}
_END_NOTICES = {
    "PREEMPTION": Outcome.PREEMPTED,
    "JOB REQUEUE": Outcome.PREEMPTED,  # by a person, or by the program
    "TIME LIMIT": Outcome.TIME_LIMIT,
    "NODE FAILURE": Outcome.NODE_FAILURE,
}
_STEP_SHAPE = r"SLURM_(NTASKS|NPROCS|GPUS|MEM_PER|CPUS_PER|TRES_PER).*|SRUN_.*"


class JobView(NamedTuple):
    state: str
    restarts: int
    preempt_time: Optional[float]
    end_time: Optional[float]


def interpret(view: JobView, restarts: int, announced_end: Optional[float], end_notice: str) -> JobState:
    """Return what squeue's row says has happened to the job.

    `announced_end` is from when the job still ran. `end_notice` is the DUE TO that slurmstepd has printed, if any.
    """
    said = next((outcome for words, outcome in _END_NOTICES.items() if end_notice.startswith(words)), None)
    if view.restarts > restarts:
        cause = said or (Outcome.PREEMPTED if view.preempt_time else Outcome.NODE_FAILURE)
        return JobState(cause, False, None, end_notice.startswith("JOB REQUEUE"), bool(view.preempt_time))
    if view.state in _ALIVE:
        return JobState(Outcome.PREEMPTED if view.preempt_time else None, end_time=view.end_time)
    if view.state != "COMPLETING":  # even PENDING or COMPLETED, from a slurmctld that was killed and forgot this start
        return JobState(_ENDINGS.get(view.state, Outcome.NODE_FAILURE), may_requeue=False)
    # COMPLETING hides why the job is ending, and a requeue would revive a cancelled job. Slurm ended it if
    # slurmstepd says so, or if its time or its grace had run out. Otherwise a person did.
    ran_out = announced_end is not None and (view.end_time or 0) >= announced_end
    if said or ran_out:
        return JobState(said or (Outcome.PREEMPTED if view.preempt_time else Outcome.TIME_LIMIT))
    return JobState(Outcome.CANCELLED, may_requeue=False)


def srun_arguments(launch: Launch, values: Values) -> Optional[list[str]]:
    """None where the program runs in the batch step itself."""
    pyxis = launch.container is not None and launch.container.runtime == "pyxis"
    if launch.launcher == "once" and not pyxis:
        return None
    arguments = ["--kill-on-bad-exit=1", "--export=ALL"]
    if launch.launcher == "once":
        arguments += ["--nodes=1", "--ntasks=1", "--ntasks-per-node=1"]
    if launch.cpus_per_task:  # not inherited on 22.05 and 23.02
        workers = launch.tasks_per_node if launch.launcher == "torchrun" else 1
        arguments.append(f"--cpus-per-task={launch.cpus_per_task * workers}")
    arguments += [fill(argument, values) for argument in launch.srun_args]
    if launch.container and pyxis:
        arguments += [
            f"--container-image={fill(launch.container.image, values)}",
            f"--container-mounts={','.join(command.mounts(launch, values))}",
            f"--container-workdir={values['workingDir']}",
        ]
    return arguments


def overlapping_step(nodes: int, *arguments: str) -> tuple[list[str], dict[str, str]]:
    """The command and environment of a step with one agent a node, which takes nothing from other steps."""
    shape = [f"--nodes={nodes}", f"--ntasks={nodes}", "--overlap", "--mem=0", "--mpi=none", "--export=ALL"]
    env = {name: value for name, value in os.environ.items() if not re.fullmatch(_STEP_SHAPE, name)}
    return ["srun", *shape, *arguments, *own_command("agent")], env


class SlurmAllocation(Allocation):
    enforces_time = True
    equips_agents = True

    def __init__(self) -> None:
        env = os.environ
        task = int(env["SLURM_ARRAY_TASK_ID"]) if "SLURM_ARRAY_TASK_ID" in env else None
        # One task's SLURM_JOB_ID is also the array's, and would name all its siblings.
        job_id = env["SLURM_JOB_ID"] if task is None else f"{env['SLURM_ARRAY_JOB_ID']}_{task}"
        shares = [NodeShare(0, node) for node in expand_hosts(env["SLURM_JOB_NODELIST"])]
        super().__init__(job_id, task, int(env.get("SLURM_RESTART_COUNT", 0)), shares)
        self._announced_end: Optional[float] = None
        self._output = os.readlink("/proc/self/fd/2")
        self._output_start = os.fstat(2).st_size  # what comes before is from earlier attempts

    def address(self) -> tuple[str, int]:
        return network.hostname(), network.free_port()  # Slurm's name for a node need not resolve

    def agents(self, launch: Launch, values: Values, env: dict[str, str], cwd: str) -> AgentGroup:
        arguments = srun_arguments(launch, values)
        if arguments is None:
            return AgentGroup(fork_agent(), [TaskPlacement()])
        contained = launch.container is not None and launch.container.runtime == "pyxis"
        agent = own_command("agent", python="python3" if contained else sys.executable)
        return AgentGroup(start_agents(["srun", *arguments, *agent], env, cwd))

    def listener(self, launch: Launch) -> Optional[AgentGroup]:
        # The start of preemption's grace is signalled to job steps only, never to the batch script.
        if launch.launcher != "once":
            return None
        return AgentGroup(start_agents(*overlapping_step(1, "--job-name=ctl-listener")))

    def job_state(self, *, patient: bool = False) -> Optional[JobState]:
        end = time.monotonic() + (_PATIENCE if patient else 0)
        while (view := self._view()) is None:
            if time.monotonic() >= end:
                return None
            time.sleep(3)
        job_state = interpret(
            view, self.restarts, self._announced_end, "" if view.state in _ALIVE else self._end_notice()
        )
        self._announced_end = job_state.end_time or self._announced_end
        return job_state

    def signal_steps(self, name: str) -> None:
        _slurm("scancel", f"--signal={name}", self.job_id)

    def requeue(self) -> int:
        if _slurm("scontrol", "requeue", self.job_id) is None:
            print("ctl: Slurm did not requeue the job, so the controller will submit it again", file=sys.stderr)
        return EXIT_UNFINISHED

    def _view(self) -> Optional[JobView]:
        columns = "State:|,RestartCnt:|,PreemptTime:|,EndTime:|"
        output = _slurm("squeue", "--noheader", "--all", "--states=all", f"--jobs={self.job_id}", f"--Format={columns}")
        row = re.search(r"^([A-Z_]+)\|(\d+)\|([^|]*)\|([^|]*)\|", output or "", re.MULTILINE)
        if row is None:
            return None
        preempt_time, end_time = (float(field) if field.isdigit() else None for field in row.groups()[2:])
        return JobView(row[1], int(row[2]), preempt_time, end_time)

    def _end_notice(self) -> str:
        size = os.path.getsize(self._output) if os.path.isfile(self._output) else 0
        output = files.tail(self._output, min(max(0, size - self._output_start), files.TAIL_BYTES))
        found = re.search(rf"\*\*\* JOB {os.environ['SLURM_JOB_ID']} ON .* DUE TO (.*)", output)
        return found[1] if found else ""


def _slurm(*argv: str) -> Optional[str]:
    import subprocess  # not needed before the program has started

    env = {**os.environ, "SLURM_TIME_FORMAT": "%s"}
    try:
        # Under proctrack/linuxproc, Slurm's TERM for the job reaches this command too.
        done = subprocess.run(
            ("sh", "-c", 'trap "" TERM; exec "$@"', "sh", *argv), capture_output=True, text=True, env=env, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        print(f"ctl: {argv[0]}: {error}", file=sys.stderr)
        return None
    if done.returncode:
        print(f"ctl: {argv[0]}: {done.stderr.strip()}", file=sys.stderr)
    return None if done.returncode else done.stdout
