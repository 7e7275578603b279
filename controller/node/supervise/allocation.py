"""A host is the scheduler as a runner sees it from inside. This is the plain one, of the local back end."""

import os
from typing import NamedTuple, Optional

from ...protocol.order import Launch
from ...protocol.records import EXIT_REQUEUE, Outcome
from ...protocol.values import Values
from ..launch import network
from ..launch.agent_group import AgentGroup, fork_agent
from ..launch.channel import Signals
from ..launch.command import TaskPlacement


class JobState(NamedTuple):
    """What the scheduler says about our job."""

    interruption: Optional[Outcome] = None
    may_requeue: bool = True
    end_time: Optional[float] = None
    requeue_was_asked: bool = False  # by a person or the program, and not decided by the scheduler
    in_grace: bool = False


class NodeShare(NamedTuple):
    """What a spool's dispatcher has granted on one node."""

    agent: int
    node: str
    gpus: Optional[str] = None


class Allocation:
    # Whether the scheduler ends the job at its time limit by itself. If not, the runner must.
    enforces_time = False
    # Whether agents come with an environment of their own, with rank and GPUs, that ours must only amend.
    equips_agents = False

    def __init__(self, job_id: str, task: Optional[int], restarts: int, shares: list[NodeShare]) -> None:
        self.job_id = job_id
        self.task = task
        self.restarts = restarts
        self.shares = shares
        self.signals = Signals()

    def environment(self) -> dict[str, str]:
        return dict(os.environ)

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
        """A agents with no tasks, if one is needed to hear that preemption has begun."""
        return None

    def job_state(self, *, patient: bool = False) -> Optional[JobState]:
        """None if the scheduler does not answer."""
        return JobState()

    def signal_steps(self, name: str) -> None:
        """Warn the tasks of an srun that the program started itself."""

    def requeue(self) -> int:
        """The runner's last act. Returns its exit code."""
        return EXIT_REQUEUE
