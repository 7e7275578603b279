"""A agents: the agents that run one attempt's tasks, as the runner sees them."""

import os
import sys
import time
from collections import Counter
from typing import Optional

from ...protocol.codec import Doc, encode
from ...protocol.outcomes import Exit
from . import processes
from .channel import Channel, ready
from .command import RUNNER, TaskPlacement


def own_command(*arguments: str, python: str = sys.executable) -> list[str]:
    """This package, run afresh. -I and -S keep the user's Python settings out, and make it start faster."""
    return [python, "-IS", os.path.join(RUNNER, "node/__main__.py"), *arguments]


def fork_agent(number: int = 0, size: int = 1) -> Channel:
    from .agent import Agent

    return processes.fork(lambda channel: Agent(channel, number).run(size, number))


def start_agents(argv: list[str], env: dict[str, str], cwd: str = "/") -> Channel:
    """Run an srun whose tasks are agents."""

    def become_srun(channel: Channel) -> int:
        os.dup2(channel.reader, 0)
        os.dup2(channel.writer, 1)
        os.chdir(cwd)
        os.execvpe(argv[0], argv, env)

    return processes.fork(become_srun, detach=processes.must_detach())


class AgentGroup:
    """With no `places`, each agent runs one task and Slurm has decided where."""

    def __init__(
        self, channel: Channel, places: Optional[list[TaskPlacement]] = None, agents: Optional[Doc] = None
    ) -> None:
        self.channel = channel
        self.exits: list[Exit] = []
        self.killed = False
        self._places = places
        self._agents: dict[int, Doc] = {int(number): hello for number, hello in (agents or {}).items()}
        self._start: Optional[Doc] = None

    def fileno(self) -> int:
        return self.channel.fileno()

    @property
    def is_assembled(self) -> bool:
        first = next(iter(self._agents.values()), None)
        return first is not None and len(self._agents) == first["size"]

    @property
    def size(self) -> int:
        return len(self._places or ())

    @property
    def is_done(self) -> bool:
        return not self.channel.is_open or 0 < self.size == len(self.exits)

    def start(self, message: Doc) -> None:
        """Tasks start once every agent has reported, since each must be told of the others."""
        self._start = message
        self._start_if_assembled()

    def warn(self) -> None:
        if self._start:
            self.kill()  # nothing has started, so there is nothing to save
        else:
            self.channel.send({"do": "warn"})

    def terminate(self) -> None:
        self.channel.send({"do": "terminate"})

    def kill(self) -> None:
        self.killed = True
        self._start = None
        self.channel.hang_up()

    def receive(self) -> list[Doc]:
        messages = self.channel.receive()
        for message in messages:
            if message["event"] == "hello":
                self._agents[message["agent"]] = message
            elif message["event"] == "exited":
                node = self._agents[message["agent"]]["node"]
                self.exits.append(Exit(message["rank"], message["code"], node, message.get("problem", "")))
        self._start_if_assembled()
        return messages

    def dismiss(self, patience: float) -> None:
        """Kill whatever is left, and wait until it has gone."""
        self.kill()
        end = time.monotonic() + patience
        while self.channel.is_open and ready([self], end - time.monotonic()):
            self.receive()

    def _start_if_assembled(self) -> None:
        if self._start is None or not self.is_assembled:
            return
        places = self._places = self._places or _slurm_places(self._agents)
        hosts = {place.node_rank: self._agents[place.agent]["host"] for place in places}
        if self._start["launch"].get("launcher") == "srun":
            self._start["values"] = {**self._start["values"], "worldSize": len(places)}
        layout = {"places": list(map(encode, places)), "hosts": [hosts[node] for node in sorted(hosts)]}
        self.channel.send({"do": "start", **self._start, **layout})
        self._start = None


def _slurm_places(agents: dict[int, Doc]) -> list[TaskPlacement]:
    sizes = Counter(hello["node_rank"] for hello in agents.values())
    placed: Counter[int] = Counter()
    places = []
    for rank, hello in sorted(agents.items()):
        node = hello["node_rank"]
        places.append(TaskPlacement(rank, rank, placed[node], node, sizes[node]))
        placed[node] += 1
    return places
