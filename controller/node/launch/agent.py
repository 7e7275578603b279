"""The agent: our process on a node. It starts keepers when told to, and passes messages between them and the runner.

srun starts one agent for each task of a Job, or one for each node of a pool. Elsewhere the runner forks one.
Every agent hears every message, and acts on the part that names it. `key` tells a pool's trials apart.
"""

import os
from collections import deque
from typing import Optional

from ...protocol.codec import Doc, decode, encode
from ...protocol.limits import Limits
from ...protocol.order import Launch, Policy
from ...protocol.run_folder import RunFolder
from . import command, network, processes
from .channel import Channel, Signals, ready
from .command import TaskPlacement
from .keeper import Task, keep
from .workers import Workers


class _KeptTask:
    """What an agent remembers of one keeper."""

    def __init__(self, key: str, rank: int) -> None:
        self.key = key
        self.rank = rank
        self.warned = False


class Agent:
    def __init__(self, runner: Channel, number: int = 0) -> None:
        self._runner = runner
        self._number = number
        self._signals = Signals()
        self._keepers: dict[Channel, _KeptTask] = {}
        self._ports: deque[int] = deque(maxlen=1024)
        self._workers = Workers(keep, detach=processes.must_detach())

    def run(self, size: int = 1, node_rank: int = 0) -> int:
        node = os.environ.get("SLURMD_NODENAME") or network.hostname()
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "")[:700]
        self._report("hello", size=size, node_rank=node_rank, node=node, host=network.hostname(), gpus=gpus)
        while self._runner.is_open or self._keepers:
            runner = [self._runner] if self._runner.is_open else []
            sources = ready([self._signals, *runner, *self._keepers], 60)
            if self._signals.warned():  # first, so the runner hears of the signal before what it caused
                self._report("signalled")
                self._tell(None, "warn")
            for source in sources:
                if source is self._runner:
                    self._obey()
                elif source is not self._signals:
                    self._relay(source)
        self._workers.close()
        return 0

    def _obey(self) -> None:
        for message in self._runner.receive():
            key = message.get("key", "")
            if message["do"] == "start":
                self._start(key, message)
            elif message["do"] != "port":
                self._tell(key, message["do"])
            elif message["agent"] == self._number:
                self._ports.append(network.free_port(self._ports))
                self._report("port", key=key, port=self._ports[-1])
        if not self._runner.is_open:
            self._tell(None, "kill")

    def _start(self, key: str, message: Doc) -> None:
        for place in (
            decode(TaskPlacement, each) for each in message["places"] if each.get("agent", 0) == self._number
        ):
            try:
                task = _task(message, place)
            except (OSError, ValueError) as error:
                self._report("exited", key=key, rank=place.rank, code=1, problem=str(error)[:300])
            else:
                self._keepers[self._workers.start(encode(task)).channel] = _KeptTask(key, place.rank)

    def _tell(self, key: Optional[str], order: str) -> None:
        for keeper, charge in self._keepers.items():
            if key in (None, charge.key) and not (order == "warn" and charge.warned):
                charge.warned = True
                keeper.send({"do": order})

    def _relay(self, keeper: Channel) -> None:
        charge = self._keepers[keeper]
        messages = keeper.receive()
        if not keeper.is_open:  # the keeper was killed, and its program with it
            messages = [{"event": "exited", "code": None}]
        for message in messages:
            self._report(**message, key=charge.key, rank=charge.rank)
            if message["event"] == "exited":
                del self._keepers[keeper]
                keeper.close()

    def _report(self, event: str, **details: object) -> None:
        self._runner.send({"event": event, "agent": self._number, **details})


def _task(message: Doc, place: TaskPlacement) -> Task:
    launch, policy, values = decode(Launch, message["launch"]), decode(Policy, message["policy"]), message["values"]
    interface = network.interface(launch.interface)
    argv, changes = command.task_command(launch, policy, values, place, message["hosts"], interface)
    inherited = {} if message["whole_env"] else dict(os.environ)
    env = command.apply_changes(inherited, {**message["env"], **changes})
    if launch.container and launch.container.runtime == "apptainer":  # or the image's own values would win
        env.update({f"APPTAINERENV_{name}": env[name] for name in (*launch.env, *launch.secrets) if name in env})
    folder = RunFolder(message["root"], values["run.id"])
    return Task(
        argv=argv,
        env=env,
        cwd=message["cwd"],
        limits=decode(Limits, message["limits"]),
        log=folder.log(values["attempt"], place.rank),
        signal=policy.signal,
        secrets=[message["env"].get(name) or env.get(name, "") for name in launch.secrets],
        root=folder.root,
        run=folder.id,
        attempt=values["attempt"],
        beats=place.local_rank == 0,
        agent=os.getpid(),
    )


def main() -> int:
    """Under srun."""
    rank, size, node = (int(os.environ[f"SLURM_{name}"]) for name in ("PROCID", "STEP_NUM_TASKS", "NODEID"))
    return Agent(Channel(0, 1), rank).run(size, node)
