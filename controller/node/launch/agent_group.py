"""The agents that run one attempt's tasks, as the runner sees them."""

import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Optional

from ...protocol.codec import Doc, decode, encode
from ...protocol.outcomes import Exit
from ...protocol.records import Usage
from . import processes
from .agent import Agent
from .channel import Channel, ready
from .command import RUNNER
from .messages import Start, TaskPlacement


def own_command(*arguments: str, python: str = sys.executable) -> list[str]:
    """Return the command that runs this package afresh. -I and -S keep the user's Python settings out."""
    return [python, "-IS", os.path.join(RUNNER, "node/__main__.py"), *arguments]


def fork_agent(number: int = 0, size: int = 1) -> Channel:
    return processes.fork(lambda channel: Agent(channel, number).run(size, number))


def start_agents(argv: list[str], env: dict[str, str], cwd: str = "/", *, quiet: bool = False) -> Channel:
    """Run an srun whose tasks are agents. A `quiet` one has no log, so a stalled file system cannot hold it up."""

    def become_srun(channel: Channel) -> int:
        os.dup2(channel.reader, 0)
        os.dup2(channel.writer, 1)
        if quiet:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        os.chdir(cwd)
        os.execvpe(argv[0], argv, env)

    return processes.fork(become_srun, detach=processes.must_detach())


class AgentGroup:
    """With no `places`, each agent runs one task, and Slurm has decided where."""

    def __init__(
        self, channel: Channel, places: Optional[list[TaskPlacement]] = None, hellos: Optional[dict[int, Doc]] = None
    ) -> None:
        self.channel = channel
        self.exits: list[Exit] = []
        self.killed = False
        self.has_started = False
        self.ran_out_of_memory = False
        self._places = places
        self._hellos = dict(hellos or {})
        self._usages: dict[int, Usage] = {}  # by rank
        self._lease_end = 0.0
        self._compose: Optional[Callable[[str, int], Start]] = None

    def fileno(self) -> int:
        return self.channel.fileno()

    @property
    def is_assembled(self) -> bool:
        first = next(iter(self._hellos.values()), None)
        return first is not None and len(self._hellos) == first["size"]

    @property
    def size(self) -> int:
        return len(self._places or ())

    @property
    def is_done(self) -> bool:
        return not self.channel.is_open or 0 < self.size == len(self.exits)

    @property
    def usage(self) -> Optional[Usage]:
        """What the tasks have used on the node that used most."""
        by_node: dict[int, list[Usage]] = {}
        for place in (each for each in self._places or () if each.rank in self._usages):
            by_node.setdefault(place.node_rank, []).append(self._usages[place.rank])
        if not by_node:
            return None
        loads = [each.gpu_load for each in self._usages.values() if each.gpu_load is not None]
        return Usage(
            max(sum(each.peak_memory for each in tasks) for tasks in by_node.values()),
            max(round(sum(each.cpus for each in tasks), 2) for tasks in by_node.values()),
            max(loads, default=None),
        )

    def start(self, compose: Callable[[str, int], Start]) -> None:
        """Start the tasks once every agent has reported. `compose` is given rank 0's host, and a free port there."""
        self._compose = compose
        self._start_if_assembled()

    def renew(self, lease_end: float) -> None:
        if not self.killed:
            self._lease_end = lease_end
            if self.has_started:  # or else the start will say it
                self.channel.send({"do": "renew", "seconds": lease_end - time.monotonic()})

    def warn(self, signal: str = "") -> None:
        if self.has_started:
            self.channel.send({"do": "warn", "signal": signal})
        else:
            self.kill()  # there is nothing to save

    def terminate(self) -> None:
        self.channel.send({"do": "terminate"})

    def kill(self) -> None:
        self.killed = True
        self.channel.send({"do": "kill"})

    def save_stacks(self, py_spy: str, path: str) -> None:
        self.channel.send({"do": "stacks", "py_spy": py_spy, "path": path})

    def receive(self) -> list[Doc]:
        messages = self.channel.receive()
        for message in messages:
            if "usage" in message:
                self._usages[message["rank"]] = decode(Usage, message["usage"])
            if message["event"] == "hello":
                self._hellos[message["agent"]] = message
            elif message["event"] == "exited":
                node = self._hellos[message["agent"]]["node"]
                self.exits.append(Exit(message["rank"], message["code"], node, message.get("problem", "")))
                self.ran_out_of_memory |= message.get("oom", False)
        self._start_if_assembled()
        return messages

    def silent_node(self, patience: float) -> str:
        """Call the roll, and return a node that does not answer while another does, if there is one."""
        used = {place.agent for place in self._places} if self._places else self._hellos.keys()
        silent = nodes = {self._hellos[agent]["node"] for agent in used} if self.is_assembled else set()
        if len(nodes) < 2:
            return ""
        self.channel.send({"do": "ping"})
        end = time.monotonic() + patience
        while silent and self.channel.is_open and ready([self], end - time.monotonic()):
            silent = silent - {
                self._hellos[each["agent"]]["node"] for each in self.receive() if each["event"] == "pong"
            }
        return min(silent) if silent and silent != nodes else ""

    def dismiss(self, patience: float) -> None:
        """Kill whatever is left, and wait until it has gone."""
        self.killed = True
        self.channel.hang_up()
        end = time.monotonic() + patience
        while self.channel.is_open and ready([self], end - time.monotonic()):
            self.receive()

    def wait_out_lease(self) -> None:
        """Return once every task has reported its exit, or has been paused by its keeper for want of a lease."""
        if self.has_started and len(self.exits) < self.size:
            time.sleep(max(0.0, self._lease_end + 1 - time.monotonic()))

    def _start_if_assembled(self) -> None:
        if self._compose is None or self.has_started or self.killed or not self.is_assembled:
            return
        places = self._places = self._places or _slurm_places(self._hellos)
        hosts = {place.node_rank: self._hellos[place.agent]["host"] for place in places}
        first = self._hellos[places[0].agent]
        start = self._compose(first["host"], first["port"])._replace(
            places=tuple(places),
            hosts=tuple(hosts[node] for node in sorted(hosts)),
            lease_seconds=self._lease_end - time.monotonic(),
        )
        if start.launch.launcher == "srun":
            start = start._replace(values={**start.values, "worldSize": len(places)})
        self.has_started = True
        self.channel.send({"do": "start", **encode(start)})


def _slurm_places(hellos: dict[int, Doc]) -> list[TaskPlacement]:
    sizes = Counter(hello["node_rank"] for hello in hellos.values())
    placed: Counter[int] = Counter()
    places = []
    for rank, hello in sorted(hellos.items()):
        node = hello["node_rank"]
        places.append(TaskPlacement(rank, rank, placed[node], node, sizes[node]))
        placed[node] += 1
    return places
