"""A pool: a dispatcher inside one allocation, with a long-lived agent on each node.

To the controller the pool is an ordinary run whose program is this file, so it is claimed, warned and requeued
like any other. Each trial gets a forked runner here on the first node, whose messages we carry to the agents.
"""

import contextlib
import functools
import os
import signal
import time
from typing import Optional

from . import codec, network, processes
from .channel import Channel, Signals, ready
from .codec import Doc
from .crew import Crew, fork_agent, start_agents
from .depot import Depot, post_note, read_environment
from .dispatcher import Dispatcher, Key, Start
from .folder import RunFolder
from .hosts import Host, Seat
from .order import Checkpointing, Entry, Launch, Order, Policy, read_order
from .program import Place
from .records import EXIT_BROKEN, EXIT_DONE, EXIT_REQUEUE, Attempt, Outcome
from .run import run
from .slots import Slots
from .slurm_host import overlapping_step
from .spool import Spool, job_id, task_of
from .supervisor import say
from .values import Values

_LINGER_SECONDS = 30.0  # for a search to propose more; the controller releases the pool sooner when it is done
_TICKET_SECONDS = 0.25


class PoolHost(Host):
    def __init__(self, start: Start, seats: list[Seat], port: int, pool: Channel, agents: Doc) -> None:
        super().__init__(job_id(start.batch, start.task), task_of(start.batch, start.task), start.job.restarts, seats)
        self._order = start.batch.order
        self._address = agents[str(seats[0].agent)]["host"], port
        self._pool = pool
        self._agents = agents

    def environment(self) -> dict[str, str]:
        """Without Slurm's variables, which describe the pool and would mislead the trial."""
        return _saved_environment(self._order)

    def address(self) -> tuple[str, int]:
        return self._address

    def crew(self, launch: Launch, values: Values, env: dict[str, str], cwd: str) -> Crew:
        return Crew(self._pool, self.places(launch), self._agents)


class _Trial:
    def __init__(self, start: Start) -> None:
        self.start = start
        self.key: Key = (start.batch.token, start.task)
        self.channel: Optional[Channel] = None
        self.pid = 0
        self.tasks = 0  # started on the agents, and not yet gone
        self.released = False  # its runner has hung up
        self.code: Optional[int] = None


class Pool:
    def __init__(self, spool: Spool, nodes: int, cpus: int, gpus: int) -> None:
        self._signals = Signals()
        self._lines = _start_agents(nodes, cpus)
        self._agents = _greet(self._lines, nodes)
        hellos = [self._agents[str(node)] for node in range(nodes)]
        capacity = [Slots(node, cpus, _gpu_names(hello["gpus"], gpus)) for node, hello in enumerate(hellos)]
        self._dispatcher = Dispatcher(spool, network.hostname(), [hello["node"] for hello in hellos], capacity)
        self._trials: dict[str, _Trial] = {}
        self._closing: Optional[Outcome] = None
        for key in list(self._dispatcher.running):  # the last allocation ended before they could
            self._dispatcher.ended(key, EXIT_REQUEUE)

    def run(self) -> int:
        busy_at = next_tickets = time.monotonic()
        while self._trials or not (self._closing or time.monotonic() - busy_at > _LINGER_SECONDS):
            if time.monotonic() >= next_tickets:
                next_tickets = time.monotonic() + _TICKET_SECONDS
                self._cancel(self._dispatcher.take_tickets())
            if not self._closing:
                self._place()
            self._dispatcher.publish()
            self._carry_messages()
            self._reap()
            if not self._dispatcher.is_idle:
                busy_at = time.monotonic()
        self._dispatcher.publish(now=True)
        broken = not all(line.is_open for line in self._lines)
        for line in self._lines:
            Crew(line).dismiss(5)
        return EXIT_BROKEN if broken else EXIT_DONE

    def _place(self) -> None:
        for start in self._dispatcher.starts():
            name = f"{job_id(start.batch, start.task)}.{start.job.restarts}"
            self._trials[name] = _Trial(start)
            self._broadcast({"do": "port", "key": name, "agent": start.job.slots[0].node})

    def _cancel(self, keys: list[Key]) -> None:
        processes.send(
            [trial.pid for trial in self._trials.values() if trial.pid and trial.key in keys], signal.SIGTERM
        )

    def _carry_messages(self) -> None:
        runners = {trial.channel: name for name, trial in self._trials.items() if trial.channel and not trial.released}
        readable = ready([self._signals, *(line for line in self._lines if line.is_open), *runners], _TICKET_SECONDS)
        if self._signals.warned():
            self._close(_own_warning())
        for source in readable:
            if source in runners:
                self._from_runner(runners[source], source)
            elif source in self._lines:
                self._from_agents(source)

    def _from_runner(self, name: str, channel: Channel) -> None:
        trial = self._trials[name]
        for message in channel.receive():
            if message["do"] == "start" and self._closing:
                channel.hang_up()
                continue
            trial.tasks += len(message.get("places", ()))
            self._broadcast({**message, "key": name})
        if not channel.is_open:
            trial.released = True
            if trial.tasks:
                self._broadcast({"do": "kill", "key": name})

    def _from_agents(self, line: Channel) -> None:
        for message in line.receive():
            trial = self._trials.get(message.get("key", ""))
            if message["event"] == "signalled":
                self._close(_own_warning())
            elif trial and message["event"] == "port" and not self._closing:
                self._fork_runner(trial, message["port"])
            elif trial and trial.channel:
                trial.tasks -= message["event"] == "exited"
                trial.channel.send(message)
        if not line.is_open:
            say("the pool has lost its agents")
            self._close(Outcome.PREEMPTED)
            for trial in self._trials.values():
                trial.tasks = 0
                if trial.channel:
                    trial.channel.hang_up()

    def _fork_runner(self, trial: _Trial, port: int) -> None:
        table, start = self._dispatcher.table, trial.start
        seats = [Seat(each.node, table.nodes[each.node], ",".join(each.gpus)) for each in start.job.slots]
        with contextlib.suppress(OSError):  # read once for all its siblings; a failure is the runner's to report
            _saved_environment(start.batch.order)
        trial.pid, trial.channel = processes.fork(
            lambda channel: run(start.batch.order, PoolHost(start, seats, port, channel, self._agents))
        )

    def _reap(self) -> None:
        codes = processes.reap()[0]
        for name, trial in list(self._trials.items()):
            trial.code = codes.get(trial.pid, trial.code)
            if trial.channel and trial.released and not trial.tasks:
                trial.channel.hang_up()
            # Slots are free only once the runner and every task have gone.
            if trial.code is not None and not trial.tasks and (trial.released or not trial.channel):
                if trial.channel:
                    trial.channel.close()
                del self._trials[name]
                self._dispatcher.ended(trial.key, trial.code)
                post_note(Depot.of_order(trial.start.batch.order).inbox, "wake")

    def _close(self, cause: Outcome) -> None:
        if self._closing:
            return
        self._closing = cause
        say(f"{cause}: warning {len(self._trials)} trials")
        for trial in self._trials.values():
            if trial.channel:
                trial.channel.send({"event": "interrupted", "cause": cause})
            else:
                trial.code = EXIT_REQUEUE

    def _broadcast(self, message: Doc) -> None:
        for line in self._lines:
            line.send(message)


@functools.lru_cache(maxsize=8)
def _saved_environment(order_path: str) -> dict[str, str]:
    order = read_order(order_path)
    if order is None:
        raise FileNotFoundError(2, "the order is missing or damaged", order_path)
    return read_environment(order.environment)


def _start_agents(nodes: int, cpus: int) -> list[Channel]:
    if "SLURM_JOB_ID" not in os.environ:
        return [fork_agent(node, nodes) for node in range(nodes)]
    return [start_agents(*overlapping_step(nodes, f"--cpus-per-task={cpus}", "--kill-on-bad-exit=1"))]


def _greet(lines: list[Channel], nodes: int) -> Doc:
    agents: Doc = {}
    while len(agents) < nodes:
        for line in ready(lines, 60):
            agents.update({str(each["agent"]): each for each in line.receive() if each["event"] == "hello"})
            if not line.is_open:
                raise SystemExit("ctl: the pool's agents did not start")
    return agents


def _gpu_names(visible: str, count: int) -> tuple[str, ...]:
    names = [name for name in visible.split(",") if name]
    return tuple(names[:count] if len(names) >= count else map(str, range(count)))


def _own_warning() -> Outcome:
    """Why the pool is ending. Its runner records the cause before it signals us."""
    folder = RunFolder(*os.path.split(os.environ["CTL_RUN_DIR"]))
    warned = folder.attempt(int(os.environ["CTL_ATTEMPT"])).warned
    return Outcome.TIME_LIMIT if warned is Outcome.TIME_LIMIT else Outcome.PREEMPTED


def main(path: str, nodes: str, cpus: str, gpus: str) -> int:
    codec.prepare(Order, Launch, Policy, Checkpointing, Entry, Attempt, Place)
    return Pool(Spool(path), int(nodes), int(cpus), int(gpus)).run()
