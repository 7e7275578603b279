"""Slurm, from inside a job."""

import os
import re
import sys
import time
from typing import NamedTuple, Optional

from . import network, program
from .crew import Crew, fork_agent, own_command, start_agents
from .hosts import Host, Seat, Standing
from .order import Launch
from .program import Place
from .records import EXIT_UNFINISHED, Outcome
from .values import Values, fill

_PATIENCE = 90.0
_ALIVE = ("RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING", "CONFIGURING")
_ENDINGS = {"PREEMPTED": Outcome.PREEMPTED, "TIMEOUT": Outcome.TIME_LIMIT, "NODE_FAIL": Outcome.NODE_FAILURE}
_STEP_SHAPE = r"SLURM_(NTASKS|NPROCS|GPUS|MEM_PER|CPUS_PER|TRES_PER).*|SRUN_.*"


class JobView(NamedTuple):
    state: str
    restarts: int
    preempt_time: Optional[float]
    end_time: Optional[float]


def interpret(view: JobView, restarts: int, running: Optional[JobView]) -> Standing:
    """`running` is how we last saw the job while it ran."""
    if view.restarts > restarts:
        return Standing(Outcome.PREEMPTED if view.preempt_time else Outcome.NODE_FAILURE, may_requeue=False)
    if view.state in _ALIVE:
        return Standing(Outcome.PREEMPTED if view.preempt_time else None, end_time=view.end_time)
    if view.state in _ENDINGS:
        return Standing(_ENDINGS[view.state], may_requeue=False)
    # COMPLETING hides why the job is ending, and a requeue would revive a cancelled job. Slurm ended it if
    # that happened when its time or its grace ran out. Otherwise a person did.
    ended = view.end_time or 0
    ran_out = running is not None and running.end_time is not None and ended >= running.end_time
    had_no_grace = ended == view.preempt_time and not (running and running.preempt_time)
    if view.state == "COMPLETING" and view.preempt_time and (ran_out or had_no_grace):
        return Standing(Outcome.PREEMPTED)
    if view.state == "COMPLETING" and ran_out:
        return Standing(Outcome.TIME_LIMIT)
    return Standing(Outcome.CANCELLED, may_requeue=False)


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
            f"--container-mounts={','.join(program.mounts(launch, values))}",
            f"--container-workdir={values['workingDir']}",
        ]
    return arguments


def overlapping_step(nodes: int, *arguments: str) -> tuple[list[str], dict[str, str]]:
    """The command and environment of a step with one agent a node, which takes nothing from other steps."""
    shape = [f"--nodes={nodes}", f"--ntasks={nodes}", "--overlap", "--mem=0", "--mpi=none", "--export=ALL"]
    env = {name: value for name, value in os.environ.items() if not re.fullmatch(_STEP_SHAPE, name)}
    return ["srun", *shape, *arguments, *own_command("agent")], env


class SlurmHost(Host):
    enforces_time = True
    equips_agents = True

    def __init__(self) -> None:
        env = os.environ
        task = int(env["SLURM_ARRAY_TASK_ID"]) if "SLURM_ARRAY_TASK_ID" in env else None
        # One task's SLURM_JOB_ID is also the array's, and would name all its siblings.
        job_id = env["SLURM_JOB_ID"] if task is None else f"{env['SLURM_ARRAY_JOB_ID']}_{task}"
        seats = [Seat(0, node) for node in network.expand_hosts(env["SLURM_JOB_NODELIST"])]
        super().__init__(job_id, task, int(env.get("SLURM_RESTART_COUNT", 0)), seats)
        self._running: Optional[JobView] = None

    def address(self) -> tuple[str, int]:
        return network.hostname(), network.free_port()  # Slurm's name for a node need not resolve

    def crew(self, launch: Launch, values: Values, env: dict[str, str], cwd: str) -> Crew:
        arguments = srun_arguments(launch, values)
        if arguments is None:
            return Crew(fork_agent(), [Place()])
        contained = launch.container is not None and launch.container.runtime == "pyxis"
        agent = own_command("agent", python="python3" if contained else sys.executable)
        return Crew(start_agents(["srun", *arguments, *agent], env, cwd))

    def listener(self, launch: Launch) -> Optional[Crew]:
        # The start of preemption's grace is signalled to job steps only, never to the batch script.
        if launch.launcher != "once":
            return None
        return Crew(start_agents(*overlapping_step(1, "--job-name=ctl-listener")))

    def standing(self, *, patient: bool = False) -> Optional[Standing]:
        end = time.monotonic() + (_PATIENCE if patient else 0)
        while (view := self._view()) is None:
            if time.monotonic() >= end:
                return None
            time.sleep(3)
        standing = interpret(view, self.restarts, self._running)
        if view.state in _ALIVE:
            self._running = view
        if standing.interruption is Outcome.NODE_FAILURE and view.restarts > self.restarts and self._nodes_are_up():
            return standing._replace(interruption=Outcome.PREEMPTED)  # a person requeued it, or the program did
        return standing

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

    def _nodes_are_up(self) -> bool:
        nodes = os.environ["SLURM_JOB_NODELIST"]
        states = _slurm("sinfo", "--noheader", "--all", f"--nodes={nodes}", "--format=%T")
        return bool(states) and not re.search(r"down|fail|drain|\*", states or "")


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
