"""The agent: our process on a node. It starts keepers when told to, and passes messages between them and the runner.

srun starts one agent for each task of a Job, or one for each node of a pool. Elsewhere the runner forks one.
Every agent hears every message, and acts on the part that names it. `key` tells a pool's trials apart.
"""

import functools
import os
import re
import time
from collections import deque
from signal import SIGKILL
from typing import Optional

from ...protocol import files, procfs
from ...protocol.codec import Doc, decode, encode
from ...protocol.run_folder import RunFolder
from ...protocol.values import fill
from . import command, gpus, network, processes
from .channel import Channel, Signals, ready
from .keeper import Task, keep
from .messages import Start, TaskPlacement
from .workers import Workers

_MARKS = ("CTL_RUN_DIR", "CTL_ATTEMPT", command.TASK_MARK)
_POOLS_OWN = re.compile(r"(SLURMD?|SRUN|PMIX?|CTL)_.*")  # would mislead a trial


class _KeptTask:
    """What an agent remembers of one keeper."""

    def __init__(self, key: str, rank: int, signal: str, marks: dict[str, str]) -> None:
        self.key = key
        self.rank = rank
        self.signal = signal
        self.marks = marks
        self.is_warned = False


class Agent:
    def __init__(self, runner: Channel, number: int = 0) -> None:
        self._runner = runner
        self._number = number
        self._signals = Signals()
        self._keepers: dict[Channel, _KeptTask] = {}
        self._ports: deque[int] = deque(maxlen=1024)
        self._workers = Workers(keep, detach=processes.must_detach())

    def run(self, size: int = 1, node_rank: int = 0) -> int:
        node, port = os.environ.get("SLURMD_NODENAME") or network.hostname(), 0 if self._number else network.free_port()
        self._report("hello", size=size, node_rank=node_rank, node=node, host=network.hostname(), port=port)
        while self._runner.is_open or self._keepers:
            runner = [self._runner] if self._runner.is_open else []
            sources = ready([self._signals, *runner, *self._keepers], 60)
            if self._signals.warnings():  # first, so the runner hears of the signal before what it caused
                self._report("signalled")
                self._tell(None, {"do": "warn"})
            for source in sources:
                if source is self._runner:
                    self._obey()
                elif source is not self._signals:
                    self._relay(source)
        self._workers.close()
        return 0

    def _obey(self) -> None:
        for message in self._runner.receive():
            key, verb = message.get("key", ""), message["do"]
            if verb == "start":
                self._start(key, message)
            elif verb == "ping":
                self._report("pong", key=key)
            elif verb == "renew":
                self._tell(key, {"do": "renew", "until": time.monotonic() + message["seconds"]})
            elif verb != "port":
                self._tell(key, message)
            elif message["agent"] == self._number:
                self._report("port", key=key, port=self._new_port())
        if not self._runner.is_open:
            self._tell(None, {"do": "kill"})

    def _start(self, key: str, message: Doc) -> None:
        if not any(each.get("agent", 0) == self._number for each in message["places"]):
            return
        start = decode(Start, message)
        for place in (each for each in start.places if each.agent == self._number):
            try:
                task = _task(start, place)
            except (OSError, ValueError) as error:
                self._report("exited", key=key, rank=place.rank, code=1, problem=str(error)[:300])
            else:
                keeper = self._workers.start(encode(task)).channel
                self._keepers[keeper] = _KeptTask(key, place.rank, start.policy.signal, _marks(start, task))

    def _tell(self, key: Optional[str], message: Doc) -> None:
        """Pass a message to the keepers of one trial, or of all. A program is warned only once."""
        for keeper, task in self._keepers.items():
            if key not in (None, task.key):
                continue
            if message["do"] == "stacks":
                keeper.send({**message, "path": f"{message['path']}.rank-{task.rank}"})
            elif message["do"] != "warn":
                keeper.send(message)
            elif not task.is_warned:
                task.is_warned = True
                keeper.send({"do": "warn", "signal": message.get("signal") or task.signal})

    def _relay(self, keeper: Channel) -> None:
        task = self._keepers[keeper]
        messages = keeper.receive()
        if not keeper.is_open:  # it was killed; the kernel ends the program's group, but not those that have left it
            processes.send(procfs.started_with(task.marks) if task.marks else [], SIGKILL)
            messages = [{"event": "exited", "code": None}]
        for message in messages:
            if message["event"] == "exited":
                del self._keepers[keeper]
                keeper.close()
                if task.key:  # the pool's next trial here then need not ask for one
                    message["port"] = self._new_port()
            self._report(**message, key=task.key, rank=task.rank)

    def _new_port(self) -> int:
        self._ports.append(network.free_port(self._ports))
        return self._ports[-1]

    def _report(self, event: str, **details: object) -> None:
        self._runner.send({"event": event, "agent": self._number, **details})


def _task(start: Start, place: TaskPlacement) -> Task:
    launch, values, folder = start.launch, start.values, RunFolder(start.root, start.values["run.id"])
    argv, changes = command.task_command(
        launch, start.policy, values, place, list(start.hosts), network.interface(launch.interface)
    )
    if place.gpus is not None:
        devices = gpus.select(place.gpus, os.environ, is_amd=gpus.has_amd_driver())
        changes.update({name: value for name, value in devices.items() if name not in launch.env})
    env = command.apply_changes(_inherited(start.in_pool), {**start.env, **changes})
    env.pop(processes.DETACH, None)
    if launch.container and launch.container.runtime == "apptainer":  # or the image's own values would win
        env.update({f"APPTAINERENV_{name}": env[name] for name in (*launch.env, *launch.secrets) if name in env})
    return Task(
        argv=argv,
        env=env,
        cwd=start.cwd,
        limits=start.limits,
        log=folder.log(values["attempt"], place.rank),
        stdin=launch.stdin and files.absolute(fill(launch.stdin, values), start.cwd),
        checkpoint=start.policy.checkpoint,
        secrets=[env.get(name, "") for name in launch.secrets],
        folders=command.folders_read(launch, values, folder),
        lease_end=time.monotonic() + start.lease_seconds,
        agent=os.getpid(),
    )


def _marks(start: Start, task: Task) -> dict[str, str]:
    """Return the variables by which the task's processes, and no others, are known.

    `setup` has none. Nor has a pool, whose processes must be left to end their trials in good order.
    """
    is_marked = not start.launch.is_pool and all(name in task.env for name in _MARKS)
    return {name: task.env[name] for name in _MARKS if is_marked}


@functools.cache
def _inherited(in_pool: bool) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not (in_pool and _POOLS_OWN.fullmatch(name))}


def main() -> int:
    """Run as one of srun's tasks."""
    rank, size, node = (int(os.environ[f"SLURM_{name}"]) for name in ("PROCID", "STEP_NUM_TASKS", "NODEID"))
    os.chdir("/")  # so that nothing here waits for a shared file system by accident
    return Agent(Channel(0, 1), rank).run(size, node)
