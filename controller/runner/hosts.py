"""A host is the scheduler as a runner sees it from inside. This is the plain one, of the local back end."""

import os
from typing import NamedTuple, Optional

from . import network
from .channel import Signals
from .crew import Crew, fork_agent
from .order import Launch
from .program import Place
from .records import EXIT_REQUEUE, Outcome
from .values import Values


class Standing(NamedTuple):
    """What the scheduler says about our job."""

    interruption: Optional[Outcome] = None
    may_requeue: bool = True
    end_time: Optional[float] = None
    requeue_was_asked: bool = False  # by a person or the program, and not decided by the scheduler
    in_grace: bool = False


class Seat(NamedTuple):
    """What a spool's dispatcher has granted on one node."""

    agent: int
    node: str
    gpus: Optional[str] = None


class Host:
    # Whether the scheduler ends the job at its time limit by itself. If not, the runner must.
    enforces_time = False
    # Whether agents come with an environment of their own, with rank and GPUs, that ours must only amend.
    equips_agents = False

    def __init__(self, job_id: str, task: Optional[int], restarts: int, seats: list[Seat]) -> None:
        self.job_id = job_id
        self.task = task
        self.restarts = restarts
        self.seats = seats
        self.signals = Signals()

    def environment(self) -> dict[str, str]:
        return dict(os.environ)

    def address(self) -> tuple[str, int]:
        return "127.0.0.1", network.free_port()

    def crew(self, launch: Launch, values: Values, env: dict[str, str], cwd: str) -> Crew:
        return Crew(fork_agent(), self.places(launch))

    def places(self, launch: Launch) -> list[Place]:
        seats = self.seats[:1] if launch.launcher == "once" else self.seats
        size = launch.tasks_per_node if launch.launcher == "srun" else 1
        return [
            Place(seat.agent, node * size + local, local, node, size, seat.gpus)
            for node, seat in enumerate(seats)
            for local in range(size)
        ]

    def listener(self, launch: Launch) -> Optional[Crew]:
        """A crew with no tasks, if one is needed to hear that preemption has begun."""
        return None

    def standing(self, *, patient: bool = False) -> Optional[Standing]:
        """None if the scheduler does not answer."""
        return Standing()

    def signal_steps(self, name: str) -> None:
        """Warn the tasks of an srun that the program started itself."""

    def requeue(self) -> int:
        """The runner's last act. Returns its exit code."""
        return EXIT_REQUEUE
