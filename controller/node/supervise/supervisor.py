"""Watching a running attempt: when to warn the program and why, and when to kill it.

A preemption is noticed here, as a signal that Slurm sends and then explains. The shared file system is left to the
watcher, so that a stall cannot delay a warning. Only once the job is ending is Slurm's notice read from its output.
"""

import math
import time
from typing import Optional

from ...protocol import budget
from ...protocol.outcomes import Exit
from ...protocol.records import Outcome
from ...protocol.timing import LEASE_SECONDS, LONGEST_POLL
from ..launch.agent_group import AgentGroup
from ..launch.channel import Channel, ready
from .allocation import Allocation, JobState
from .assignment import Assignment, say
from .watcher import Watcher

HANDED_OVER = 75  # rank 0 of a `python` Job exits with this once checkpoint() has returned
POOL_TIME_LIMIT = "USR1"  # tells a pool why it must end; any other warning means a preemption

_TICK = 0.5
_MARGIN = 4.0  # kept from Slurm's time limit, to write the record and ask for the requeue
_RECHECK = 600.0  # an administrator may move the limit
_DEAF_RECHECK = 20.0  # with no listener, asking is the only way to learn of a preemption
_STALLED_RECHECK = 3.0


class Supervisor:
    def __init__(self, assignment: Assignment, allocation: Allocation, watcher: Watcher) -> None:
        self.warned: Optional[Outcome] = None
        self.failure: Optional[Exit] = None
        self.silent_node = ""
        self._assignment = assignment
        self._allocation = allocation
        self._watcher = watcher
        self._agents: Optional[AgentGroup] = None
        self._listener: Optional[AgentGroup] = None
        self._listened = False
        self._kill_at = math.inf
        self._next_tick = time.monotonic() + _TICK
        self._next_check = time.monotonic() + 2
        self._last_check = 0.0

    def watch(self, agents: AgentGroup, until: Optional[Channel] = None) -> None:
        """Return when the agents' tasks have ended or been killed, or when `until` can be read."""
        self._agents = agents
        while not agents.is_done and not agents.killed:
            sources = filter(None, (self._allocation.signals, agents, self._listener, until))
            readable = ready(sources, min(self._next_tick, self._kill_at) - time.monotonic())
            if self._allocation.signals.warnings():
                self._signalled()
                self._pass_on_requeue()
            for source in readable:
                if isinstance(source, AgentGroup):
                    self._hear(source)
            if until in readable:
                return
            if not agents.is_done:
                self._keep_time(time.monotonic())
        if self.warned is Outcome.HUNG or (self.failure and not self.warned):
            self.silent_node = (self._listener or agents).silent_node(LEASE_SECONDS)

    def close(self) -> None:
        if self._listener:
            self._listener.dismiss(2)
        if self._allocation.signals.warnings() and not self.warned:
            self.warned = self._cause()

    def warn(self, cause: Outcome) -> None:
        if self.warned or not self._agents:
            return
        assignment, self.warned = self._assignment, cause
        assignment.update(warned=cause)
        self._watcher.defer(assignment.publish)
        lead, liveness = self._lead(), assignment.policy.liveness
        if cause is Outcome.HUNG:
            self._agents.save_stacks(assignment.launch.py_spy, assignment.folder.stacks_log(assignment.attempt.number))
            lead = liveness.lead if liveness and liveness.lead is not None else lead
        # A preempted job may use all the grace that Slurm gives it.
        if not (cause is Outcome.PREEMPTED and self._allocation.enforces_time):
            self._kill_at = time.monotonic() + lead
        if cause is Outcome.HUNG and not lead:  # a save that is cut short could spoil the last checkpoint
            self._agents.kill()
            self._say(f"{cause}: killing the program")
            return
        is_pools_limit = assignment.launch.is_pool and cause is Outcome.TIME_LIMIT
        signal = POOL_TIME_LIMIT if is_pools_limit else assignment.policy.signal
        self._agents.warn(signal)
        self._say(f"{cause}: sent {signal} to the program")

    def _hear(self, agents: AgentGroup) -> None:
        for message in agents.receive():
            if message["event"] == "signalled":
                self._signalled()
            elif message["event"] == "interrupted":  # by a pool that is itself about to end
                self.warn(Outcome(message["cause"]))
            elif message["event"] == "has-steps" and not self._slurm_has_warned_steps():
                self._allocation.signal_steps(self._assignment.policy.signal)
            elif message["event"] == "hello" and agents is self._listener:
                self._next_check = 0  # grace may have begun before anyone listened
            elif message["event"] == "usage":
                self._assignment.update(usage=agents.usage)
            elif message["event"] == "exited":
                self._exited(agents, next(each for each in agents.exits if each.rank == message["rank"]))
        if agents is self._listener and not agents.channel.is_open:
            self._listener, self._next_check = None, 0

    def _slurm_has_warned_steps(self) -> bool:
        return self.warned is Outcome.PREEMPTED and self._assignment.policy.signal == "TERM"

    def _exited(self, agents: AgentGroup, task: Exit) -> None:
        if self.warned and self._assignment.launch.python and (task.rank, task.code) == (0, HANDED_OVER):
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
        """Send TERM to a program that answered its warning by requeueing the job, as Lightning does, and counts
        on it.
        """
        if self._agents and self.warned and self._assignment.policy.signal != "TERM":
            state = self._allocation.job_state() or JobState()
            # A person's requeue is itself the warning, and the program may be in the middle of saving.
            if state.requeue_was_asked and (state.in_grace or self.warned is not Outcome.PREEMPTED):
                self._agents.terminate()

    def _cause(self) -> Outcome:
        state = self._allocation.job_state()
        return Outcome.STOPPED if self._assignment.entry.stop else (state and state.interruption) or Outcome.PREEMPTED

    def _keep_time(self, now: float) -> None:
        assert self._agents
        if self._watcher.is_superseded:
            self._say("a newer attempt has taken over: killing the program")
            self._agents.kill()
        elif now >= self._kill_at:
            self._say("the program did not exit in time: killing it")
            self._agents.kill()
        elif now >= self._next_tick:
            self._next_tick = now + _TICK
            self._watcher.start()
            # While the file system stalls, Slurm's word keeps the lease, so that the program need not be paused.
            if self._watcher.lease_end - now < LONGEST_POLL and now - self._last_check > _STALLED_RECHECK:
                self._check_job(now)
            if not self.warned:
                self._tick(now)

    def _tick(self, now: float) -> None:
        assignment, policy = self._assignment, self._assignment.policy
        if (policy.checkpoint or assignment.launch.nodes > 1) and not self._listened:
            self._listened, self._listener = True, self._allocation.listener(assignment.launch)
        if now >= self._next_check or now >= self._warn_at():
            self._check_job(now)
        attempts = [*(each for each in assignment.earlier if each.end_time), assignment.attempt]
        if assignment.entry.stop or budget.gpu_hours_left(attempts, policy, assignment.now()) <= 0:
            self.warn(Outcome.STOPPED)
        elif now >= self._warn_at():
            self.warn(Outcome.TIME_LIMIT)
        elif self._watcher.is_hung:
            self.warn(Outcome.HUNG)
        self._next_tick = min(self._next_tick, max(self._warn_at(), now + 0.05))

    def _lead(self) -> float:
        return self._assignment.policy.lead(self._allocation.time_limit or self._assignment.launch.time)

    def _warn_at(self) -> float:
        policy, allocation, asked = self._assignment.policy, self._allocation, self._assignment.launch.time
        limit = allocation.start + asked if asked and allocation.end == math.inf else allocation.end
        if not allocation.enforces_time:
            return limit - (self._lead() if policy.checkpoint else 0)
        if policy.checkpoint is None and policy.timeouts == 0:
            return math.inf  # nothing to gain, so the program keeps every second that Slurm allows
        return limit - self._lead() - _MARGIN

    def _check_job(self, now: float) -> None:
        assignment, allocation = self._assignment, self._allocation
        is_deaf = self._listened and assignment.launch.launcher == "once" and self._listener is None
        state, self._last_check = allocation.job_state(), now
        self._next_check = now + (_DEAF_RECHECK if is_deaf or state is None else _RECHECK)
        if state and state.is_running:
            self._watcher.renew(now)
        if state and state.interruption:
            self.warn(state.interruption)
        elif state:
            allocation.learn_limit()
            is_first_here = not (assignment.earlier and assignment.earlier[-1].restarts_in_place)
            waited = allocation.queue_seconds if is_first_here else 0
            if allocation.time_limit != assignment.attempt.time_limit:
                assignment.update(time_limit=allocation.time_limit, queue_seconds=waited)
                self._watcher.defer(assignment.publish)

    def _say(self, message: str) -> None:
        self._watcher.defer(lambda: say(message))
