"""The nodes that a runner was given, and its scheduler as seen from inside. This is the local back end's kind."""

import math
import os
import time
from typing import NamedTuple, Optional

from ...protocol.order import Launch
from ...protocol.records import EXIT_REQUEUE, Attempt, Outcome
from ...protocol.values import Values
from ..launch import network
from ..launch.agent_group import AgentGroup, fork_agent
from ..launch.channel import Signals
from ..launch.command import Changes
from ..launch.messages import TaskPlacement


class JobState(NamedTuple):
    """What the scheduler says about our job."""

    interruption: Optional[Outcome] = None
    may_requeue: bool = True
    is_running: bool = True  # then no later start of this job can have been made
    requeue_was_asked: bool = False  # by a person or the program, and not decided by the scheduler
    in_grace: bool = False


class NodeShare(NamedTuple):
    """What has been granted on one node."""

    agent: int
    node: str
    gpus: Optional[str] = None


class Allocation:
    enforces_time = False  # whether the scheduler ends the job at its time limit; if not, the runner must
    is_pool = False

    def __init__(self, job_id: str, task: Optional[int], restarts: int, shares: list[NodeShare]) -> None:
        self.job_id = job_id
        self.task = task
        self.restarts = restarts
        self.shares = shares
        self.signals = Signals()
        self.cluster = self.slurm_id = ""
        self.start = time.monotonic()
        self.end = math.inf  # of its time, on the monotonic clock, once the scheduler has said
        self.time_limit = 0.0
        self.queue_seconds: Optional[float] = None

    def environment(self) -> dict[str, str]:
        """Return the environment from which the program's is made."""
        return dict(os.environ)

    def agents_environment(self) -> dict[str, str]:
        """Return the environment that agents start with, less what their nodes add."""
        return self.environment()

    def job_variables(self, launch: Launch, values: Values) -> Changes:
        """Return the scheduler's variables that would describe ctl's job, as they would be for the user's own."""
        return {}

    def address(self) -> tuple[str, int]:
        return "127.0.0.1", network.free_port()

    def agents(self, launch: Launch, values: Values, env: dict[str, str], cwd: str) -> AgentGroup:
        return AgentGroup(fork_agent(), self.places(launch))

    def places(self, launch: Launch) -> list[TaskPlacement]:
        shares = self.shares[:1] if launch.launcher == "once" else self.shares
        size = launch.tasks_per_node if launch.launcher == "srun" else 1
        return [
            TaskPlacement(share.agent, node * size + local, local, node, size, share.gpus)
            for node, share in enumerate(shares)
            for local in range(size)
        ]

    def listener(self, launch: Launch) -> Optional[AgentGroup]:
        """Start agents with no tasks, if they are needed to hear of a preemption or to notice a dead node."""
        return None

    def job_state(self, *, patient: bool = False) -> Optional[JobState]:
        """Return what the scheduler says, or None if it does not answer."""
        return JobState()

    def learn_limit(self) -> None:
        """Work out `end` and `time_limit` from the scheduler's last answer, without comparing its clock to ours."""

    def is_running(self, attempt: Attempt) -> bool:
        """Return whether the scheduler has another job's attempt running. Raises OSError if it does not answer."""
        return False

    def signal_steps(self, name: str) -> None:
        """Warn the tasks of an srun that the program started itself."""

    def requeue(self, delay: Optional[float]) -> int:
        """Ask for another start, as the runner's last act. Returns the runner's exit code."""
        return EXIT_REQUEUE

    def shorten_hold(self, delay: Optional[float]) -> None:
        """Bring the next start forward, if the scheduler has requeued the job by itself."""
