"""The keeper: the parent of one task. It warns the program, and sees to it that nothing outlives the attempt.

It kills the program when its channel closes, which happens however the runner dies, and when a newer attempt exists.
"""

import contextlib
import os
import signal
import subprocess
import time
from typing import NamedTuple, Optional

from ...protocol import procfs
from ...protocol.codec import Doc, decode
from ...protocol.limits import Limits
from ...protocol.records import EXIT_DONE, EXIT_UNFINISHED
from ...protocol.run_folder import RunFolder
from ..supervise.claim import BEAT_SECONDS
from . import processes
from .channel import Channel, Signals, ready
from .output import RedactedLog, open_log
from .processes import ProcessTree

_SRUN_PATIENCE = 5.0
_KILL_PATIENCE = 15.0


class Task(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    cwd: str
    limits: Limits
    log: str
    signal: str
    secrets: list[str]
    root: str
    run: str
    attempt: int
    beats: bool  # one task on each node keeps the heartbeat
    agent: int  # its process id


def keep(details: Doc, channel: Channel) -> int:
    """Returns EXIT_DONE if the task has left this process as it found it, and so fit to keep another."""
    task = decode(Task, details)
    if task.limits.umask is not None:  # here already, since it goes for the log too
        os.umask(task.limits.umask)
    Keeper(task, channel).run()
    return EXIT_UNFINISHED if task.limits.umask is not None or processes.reap()[1] else EXIT_DONE


class Keeper:
    def __init__(self, task: Task, channel: Channel) -> None:
        self._task = task
        self._folder = RunFolder(task.root, task.run)
        self._channel = channel
        self._signals = Signals()
        self._log = open_log(task.log)
        self._output = RedactedLog(self._log, task.secrets) if task.secrets else None
        self._warned: list[int] = []
        self._paused = False
        self._next_beat = time.monotonic() + BEAT_SECONDS

    def run(self) -> None:
        # A step can take minutes to start, in which this attempt was silent and may have been given up for dead.
        if self._task.beats:
            self._folder.beat(self._task.attempt)
        code = None if self._folder.is_superseded(self._task.attempt) else self._run_program()
        if self._output:
            self._output.finish()
        self._channel.send({"event": "exited", "code": code})

    def _run_program(self) -> Optional[int]:
        processes.adopt_orphans()
        task, output, pipe = self._task, self._output.writer if self._output else self._log, os.pipe()

        def prepare() -> None:
            processes.kill_with_parent(pipe)
            task.limits.impose_resources()

        try:
            program = subprocess.Popen(
                task.argv,
                cwd=task.cwd,
                env={**task.env, "PWD": task.cwd},
                stdout=output,
                stderr=output,
                close_fds=False,
                start_new_session=True,
                preexec_fn=prepare,
            )
        except (OSError, ValueError) as error:
            what = task.argv[0] if os.path.isdir(task.cwd) else f"in {task.cwd}"
            with contextlib.suppress(OSError):
                os.write(output, os.fsencode(f"ctl: cannot run {what}: {getattr(error, 'strerror', error)}\n"))
            return 127
        program.returncode = 0  # or Popen would try to reap it, which is for us to do
        code = self._watch(program.pid)
        self._clear_out()
        return code

    def _watch(self, pid: int) -> Optional[int]:
        """The program's exit code, or None if we must kill it."""
        code: Optional[int] = None
        # A wrapper may exit while the program that it started is still saving.
        while code is None or any(map(procfs.inspect, self._warned)):
            for source in ready(filter(None, (self._channel, self._signals, self._output)), 0.5):
                if source is self._channel:
                    orders = [message["do"] for message in self._channel.receive()]
                    if "kill" in orders or not self._channel.is_open:
                        return code
                    if "warn" in orders:
                        self._warn(pid)
                    if "terminate" in orders:
                        processes.send(self._warned, signal.SIGTERM)
                elif source is self._signals:
                    self._signals.warned()  # the agent hears these too, and tells us
                else:
                    source.pump()
            code = processes.reap()[0].get(pid, code)
            if self._beat() and self._folder.is_superseded(self._task.attempt):
                return code
            self._follow_suspension()
        return code

    def _warn(self, top: int) -> None:
        family, number = ProcessTree(), signal.Signals[f"SIG{self._task.signal}"]
        self._warned = list(family.to_warn(number))
        if family.sruns():  # its tasks are not our descendants, and it would turn a TERM into KILL
            self._channel.send({"event": "has-steps"})
        elif not self._warned:
            self._warned = [top]
        processes.send(self._warned, number)

    def _beat(self) -> bool:
        if time.monotonic() < self._next_beat:
            return False
        self._next_beat = time.monotonic() + BEAT_SECONDS
        if self._task.beats:
            self._folder.beat(self._task.attempt)
        return True

    def _follow_suspension(self) -> None:
        """Slurm suspends a job with STOP, which a shielded program would miss."""
        agent = procfs.inspect(self._task.agent)
        paused = agent is not None and agent.state == "T"
        if paused != self._paused:
            self._paused = paused
            processes.send(ProcessTree().everyone(), signal.SIGSTOP if paused else signal.SIGCONT)

    def _clear_out(self) -> None:
        """Kill every descendant. An srun first gets a moment to take its remote tasks along."""
        start = time.monotonic()
        while processes.reap()[1] and (waited := time.monotonic() - start) < _KILL_PATIENCE:
            family = ProcessTree()
            spared = family.sruns() if waited < _SRUN_PATIENCE else []
            processes.send([pid for pid in family.everyone() if pid not in spared], signal.SIGKILL)
            processes.send(spared, signal.SIGTERM)
            ready([self._signals], 0.2)
            self._signals.warned()
            self._beat()
