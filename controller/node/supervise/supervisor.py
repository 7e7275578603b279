"""Watching a running attempt: when to warn the program, and when to kill it."""

import contextlib
import math
import sys
import time
from collections.abc import Callable
from typing import Optional

from ...protocol.outcomes import Exit
from ...protocol.records import Outcome
from ..launch.agent_group import AgentGroup
from ..launch.channel import Channel, ready
from .allocation import Allocation, JobState
from .assignment import Assignment
from .liveness import Watchdog

HANDED_OVER = 75  # rank 0 of a `python` Job exits with this once checkpoint() has returned

_TICK = 1.0
_MARGIN = 4.0  # kept from Slurm's time limit, to write the record and ask for the requeue
_RECHECK = 600.0  # an administrator may move the limit
_DEAF_RECHECK = 20.0  # with no listener, asking is the only way to learn of a preemption
_DISMISSAL = 20.0


class Supervisor:
    def __init__(self, ticket: Assignment, host: Allocation, watchdog: Watchdog, chore: Callable[[], None]) -> None:
        self.warned: Optional[Outcome] = None
        self.failure: Optional[Exit] = None
        self._watchdog = watchdog
        self._ticket = ticket
        self._host = host
        self._chore = chore
        self._agents: Optional[AgentGroup] = None
        self._listener: Optional[AgentGroup] = None
        self._listened = False
        self._start = time.monotonic()
        self._limit = self._start + ticket.launch.time if ticket.launch.time and not host.enforces_time else math.inf
        self._span = ticket.launch.time
        self._kill_at = math.inf
        self._next_tick = self._start + _TICK / 2
        self._next_check = self._start + 2 * _TICK

    def watch(self, agents: AgentGroup, until: Optional[Channel] = None) -> None:
        """Return when the agents is done, or when `until` can be read."""
        self._agents = agents
        while not agents.is_done and not agents.killed:
            sources = filter(None, (self._host.signals, agents, self._listener, until))
            readable = ready(sources, min(self._next_tick, self._kill_at) - time.monotonic())
            if self._host.signals.warned():
                self._signalled()
                self._pass_on_requeue()
            for source in readable:
                if isinstance(source, AgentGroup):
                    self._hear(source)
            if until in readable:
                return
            if not agents.is_done:
                self._keep_time(time.monotonic())
        agents.dismiss(_DISMISSAL)

    def close(self) -> None:
        if self._listener:
            self._listener.dismiss(2)
        if self._host.signals.warned() and not self.warned:
            self.warned = self._cause()

    def warn(self, cause: Outcome) -> None:
        if self.warned or not self._agents:
            return
        self.warned = cause
        self._ticket.update(warned=cause)
        self._agents.warn()
        # A preempted job may use all the grace that Slurm gives it.
        if not (cause is Outcome.PREEMPTED and self._host.enforces_time):
            self._kill_at = time.monotonic() + self._ticket.policy.lead(self._span)
        say(f"{cause}: sent {self._ticket.policy.signal} to the program")

    def _hear(self, agents: AgentGroup) -> None:
        for message in agents.receive():
            if message["event"] == "signalled":
                self._signalled()
            elif message["event"] == "interrupted":  # by a pool that is itself about to end
                self.warn(Outcome(message["cause"]))
            elif message["event"] == "has-steps" and not self._slurm_has_warned_steps():
                self._host.signal_steps(self._ticket.policy.signal)
            elif message["event"] == "hello" and agents is self._listener:
                self._next_check = 0  # grace may have begun before anyone listened
            elif message["event"] == "exited":
                self._exited(agents, next(each for each in agents.exits if each.rank == message["rank"]))
        if agents is self._listener and not agents.channel.is_open:
            self._listener, self._next_check = None, 0

    def _slurm_has_warned_steps(self) -> bool:
        return self.warned is Outcome.PREEMPTED and self._ticket.policy.signal == "TERM"

    def _exited(self, agents: AgentGroup, task: Exit) -> None:
        if self.warned and self._ticket.launch.python and (task.rank, task.code) == (0, HANDED_OVER):
            self.failure = task._replace(code=0)
            agents.kill()
        elif task.code != 0:
            self.failure = self.failure or task
            # The others would hang waiting for it. But once warned, they may be in the middle of saving.
            if not self.warned:
                agents.kill()

    def _signalled(self) -> None:
        if self._agents and not self.warned:
            self._agents.warn()  # before asking why, since Slurm may be slow and KILL is on its way
            self.warn(self._cause())

    def _pass_on_requeue(self) -> None:
        """Lightning answers its warning by saving and requeueing the job, and then counts on Slurm's TERM."""
        if self._agents and self.warned and self._ticket.policy.signal != "TERM":
            job_state = self._host.job_state() or JobState()
            # A person's requeue is itself the warning, and the program may be in the middle of saving.
            if job_state.requeue_was_asked and (job_state.in_grace or self.warned is not Outcome.PREEMPTED):
                self._agents.terminate()

    def _cause(self) -> Outcome:
        job_state = self._host.job_state()
        self._ticket.reread()
        if self._ticket.entry.stop:
            return Outcome.STOPPED
        return (job_state and job_state.interruption) or Outcome.PREEMPTED

    def _keep_time(self, now: float) -> None:
        assert self._agents
        if now >= self._kill_at:
            say("the program did not exit in time: killing it")
            self._agents.kill()
        elif now >= self._next_tick:
            self._next_tick = now + _TICK
            if not self.warned:
                self._tick(now)

    def _tick(self, now: float) -> None:
        ticket = self._ticket
        self._ticket.reread()
        if ticket.policy.checkpoint and not self._listened:
            self._listened, self._listener = True, self._host.listener(ticket.launch)
        if now >= self._next_check or now >= self._warn_at():
            self._check_job_state(now)
        if ticket.entry.stop:
            self.warn(Outcome.STOPPED)
        elif now >= self._warn_at():
            self.warn(Outcome.TIME_LIMIT)
        elif self._watchdog.is_hung(ticket.policy.liveness, now):
            self.warn(Outcome.HUNG)
        self._next_tick = min(self._next_tick, max(self._warn_at(), now + 0.05))
        self._chore()

    def _warn_at(self) -> float:
        policy = self._ticket.policy
        if not self._host.enforces_time:
            return self._limit - (policy.lead(self._span) if policy.checkpoint else 0)
        if policy.checkpoint is None and policy.timeouts == 0:
            return math.inf  # nothing to gain, so the program keeps every second that Slurm allows
        return self._limit - policy.lead(self._span) - _MARGIN

    def _check_job_state(self, now: float) -> None:
        deaf = self._listened and self._ticket.launch.launcher == "once" and self._listener is None
        job_state = self._host.job_state()
        self._next_check = now + (_DEAF_RECHECK if deaf or job_state is None else _RECHECK)
        if job_state and job_state.interruption:
            self.warn(job_state.interruption)
        elif job_state and job_state.end_time:
            self._limit = time.monotonic() + job_state.end_time - time.time()
            self._span = max(self._limit - self._start, self._ticket.launch.time)
        elif job_state is None and self._limit == math.inf and self._ticket.launch.time:
            self._limit = self._start + self._ticket.launch.time


def say(message: str) -> None:
    with contextlib.suppress(OSError):
        print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} ctl: {message}", file=sys.stderr, flush=True)
