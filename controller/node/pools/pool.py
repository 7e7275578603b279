"""A pool: a dispatcher inside one allocation, with a long-lived agent on each node.

To the controller the pool is an ordinary run whose program is this file, so it is claimed, warned and requeued
like any other. Each trial gets a runner here on the first node, whose messages we carry to the agents.
"""

import functools
import os
import signal
import time
from typing import NamedTuple, Optional

from ...protocol import slurm_conf
from ...protocol.codec import Doc, decode, encode
from ...protocol.order import Launch, current_order
from ...protocol.records import EXIT_BROKEN, EXIT_DONE, EXIT_REQUEUE, Outcome
from ...protocol.shared_dir import SharedDir, post_note, read_environment
from ...protocol.slots import Slots
from ...protocol.spool import SAVED_ENVIRONMENT, Spool, job_id, task_of
from ...protocol.values import Values
from ..launch import network, processes
from ..launch.agent_group import AgentGroup, fork_agent, own_command, start_agents
from ..launch.channel import Channel, Signals, ready
from ..launch.srun import overlapping_step
from ..launch.workers import Workers, WorkItem
from ..supervise.allocation import Allocation, NodeShare
from ..supervise.assignment import say
from ..supervise.runner import run
from ..supervise.supervisor import POOL_TIME_LIMIT
from .dispatcher import Dispatcher, Key, Start

_LINGER_SECONDS = 30.0  # for a search to propose more; the controller releases the pool sooner when it is done
_TICKET_SECONDS = 0.25


class Grant(NamedTuple):
    """What a trial's runner is told."""

    order: str
    job_id: str
    task: Optional[int]
    restarts: int
    shares: tuple[NodeShare, ...]
    port: int


class PoolAllocation(Allocation):
    """One trial's slots."""

    is_pool = True

    def __init__(self, grant: Grant, pool: Channel, hellos: dict[int, Doc]) -> None:
        super().__init__(grant.job_id, grant.task, grant.restarts, list(grant.shares))
        self.slurm_id = os.environ.get("SLURM_JOB_ID", "")
        self._grant = grant
        self._pool = pool
        self._hellos = hellos

    def environment(self) -> dict[str, str]:
        """Return the trial's saved environment, which has none of Slurm's variables for the pool."""
        return _saved_environment(current_order(self._grant.order).environment)

    def agents_environment(self) -> dict[str, str]:
        """Return the pool's saved environment. What differs from it on a node, such as TMPDIR, that node has set."""
        return _saved_environment(os.environ[SAVED_ENVIRONMENT])

    def address(self) -> tuple[str, int]:
        return self._hellos[self.shares[0].agent]["host"], self._grant.port

    def agents(self, launch: Launch, values: Values, env: dict[str, str], cwd: str) -> AgentGroup:
        return AgentGroup(self._pool, self.places(launch), self._hellos)


_saved_environment = functools.cache(read_environment)  # a file is named for its content, so it never changes


class _Trial:
    def __init__(self, start: Start) -> None:
        self.start = start
        self.key: Key = (start.batch.token, start.task)
        self.runner: Optional[WorkItem] = None  # once its port is known
        self.tasks = 0  # started on the agents, and not yet gone
        self.free_ports: dict[int, int] = {}  # by node, as found when its tasks exited


class Pool:
    def __init__(self, spool: Spool, nodes: int, cpus: int, gpus: int) -> None:
        self._signals = Signals()
        self._lines = _start_agents(nodes, cpus)
        self._agents = _greet(self._lines, nodes)
        hellos = [self._agents[node] for node in range(nodes)]
        capacity = [Slots(node, cpus, tuple(map(str, range(gpus)))) for node in range(nodes)]
        self._dispatcher = Dispatcher(spool, network.hostname(), [hello["node"] for hello in hellos], capacity)
        self._runners = Workers(self._run_trial)
        self._trials: dict[str, _Trial] = {}
        self._free_ports: dict[int, list[int]] = {}  # by node, from the trials that have just ended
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
        self._runners.close()
        broken = not all(line.is_open for line in self._lines)
        for line in self._lines:
            AgentGroup(line).dismiss(5)
        return EXIT_BROKEN if broken else EXIT_DONE

    def _place(self) -> None:
        """Start the trials that fit. Each needs a port that has just been found free on its first node."""
        for start in self._dispatcher.starts():
            name, node = f"{job_id(start.batch, start.task)}.{start.job.restarts}", start.job.slots[0].node
            self._trials[name] = _Trial(start)
            if ports := self._free_ports.get(node):
                self._start_runner(self._trials[name], ports.pop())
            else:
                self._broadcast({"do": "port", "key": name, "agent": node})
        self._free_ports.clear()

    def _cancel(self, keys: list[Key]) -> None:
        runners = (trial.runner for trial in self._trials.values() if trial.key in keys)
        processes.send([runner.pid for runner in runners if runner and runner.code is None], signal.SIGTERM)

    def _carry_messages(self) -> None:
        runners = {trial.runner.channel: name for name, trial in self._trials.items() if trial.runner}
        channels = [channel for channel in (*self._lines, *runners) if channel.is_open]
        readable = ready([self._signals, *channels, *self._runners.busy], _TICKET_SECONDS)
        if warnings := self._signals.warnings():
            self._close(
                Outcome.TIME_LIMIT if signal.Signals[f"SIG{POOL_TIME_LIMIT}"] in warnings else Outcome.PREEMPTED
            )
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
        if not channel.is_open and trial.tasks:
            self._broadcast({"do": "kill", "key": name})

    def _from_agents(self, line: Channel) -> None:
        for message in line.receive():
            trial = self._trials.get(message.get("key", ""))
            if message["event"] == "signalled":
                self._close(Outcome.PREEMPTED)
            elif trial and message["event"] == "port" and not self._closing:
                self._start_runner(trial, message["port"])
            elif trial and trial.runner:
                trial.tasks -= message["event"] == "exited"
                if "port" in message:
                    trial.free_ports[message["agent"]] = message["port"]
                trial.runner.channel.send(message)
        if not line.is_open:
            say("the pool has lost its agents")
            self._close(Outcome.PREEMPTED)
            for trial in self._trials.values():
                trial.tasks = 0
                if trial.runner:
                    trial.runner.channel.hang_up()

    def _start_runner(self, trial: _Trial, port: int) -> None:
        batch, task, job = trial.start
        shares = tuple(
            NodeShare(each.node, self._dispatcher.table.nodes[each.node], ",".join(each.gpus)) for each in job.slots
        )
        grant = Grant(batch.order, job_id(batch, task), task_of(batch, task), job.restarts, shares, port)
        trial.runner = self._runners.start(encode(grant))

    def _run_trial(self, details: Doc, pool: Channel) -> int:
        """Be the runner of one trial, in a process of its own, and return its exit code."""
        grant = decode(Grant, details)
        return run(grant.order, PoolAllocation(grant, pool, self._agents))

    def _reap(self) -> None:
        """Free the slots of each trial whose runner and tasks have all gone."""
        self._runners.collect()
        for name, trial in list(self._trials.items()):
            if (runner := trial.runner) and not runner.channel.is_open and not trial.tasks:
                runner.channel.hang_up()
                if runner.code is not None:
                    runner.channel.close()
                    self._end(name, runner.code)

    def _end(self, name: str, code: int) -> None:
        trial = self._trials.pop(name)
        self._dispatcher.ended(trial.key, code)
        for node, port in trial.free_ports.items():
            self._free_ports.setdefault(node, []).append(port)
        post_note(SharedDir.of_order(trial.start.batch.order).inbox, "wake")

    def _close(self, cause: Outcome) -> None:
        if self._closing:
            return
        self._closing = cause
        for name, trial in list(self._trials.items()):
            if trial.runner:
                trial.runner.channel.send({"event": "interrupted", "cause": cause})
            else:
                self._end(name, EXIT_REQUEUE)

        say(f"{cause}: warned {len(self._trials)} trials")

    def _broadcast(self, message: Doc) -> None:
        for line in self._lines:
            line.send(message)


def _start_agents(nodes: int, cpus: int) -> list[Channel]:
    if "SLURM_JOB_ID" not in os.environ:
        return [fork_agent(node, nodes) for node in range(nodes)]
    if slurm_conf.signals_every_descendant():
        os.environ[processes.DETACH] = "1"
    argv, env = overlapping_step(nodes, f"--cpus-per-task={cpus}", "--kill-on-bad-exit=1")
    return [start_agents([*argv, *own_command("agent")], env)]


def _greet(lines: list[Channel], nodes: int) -> dict[int, Doc]:
    agents: dict[int, Doc] = {}
    while len(agents) < nodes:
        for line in ready(lines, 60):
            agents.update({each["agent"]: each for each in line.receive() if each["event"] == "hello"})
            if not line.is_open:
                raise SystemExit("ctl: the pool's agents did not start")
    return agents


def main(path: str, nodes: str, cpus: str, gpus: str) -> int:
    return Pool(Spool(path), int(nodes), int(cpus), int(gpus)).run()
