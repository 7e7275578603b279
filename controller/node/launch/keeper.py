"""The keeper: the parent of one task. It warns the program, and sees to it that nothing outlives the attempt.

It kills the program when its channel closes, which happens however the runner dies, and pauses it while the
runner's lease has lapsed. Once the program has started, it never waits for the shared file system.
"""

import contextlib
import os
import signal
import subprocess
import time
from typing import NamedTuple, Optional

from ...protocol import files, procfs
from ...protocol.codec import Doc, decode, encode
from ...protocol.limits import Limits
from ...protocol.order import Checkpointing
from ...protocol.records import EXIT_DONE, EXIT_UNFINISHED
from ..poller import Poller
from . import processes, stacks, usage
from .channel import Channel, Signals, ready
from .output import RedactedLog, open_log
from .process_tree import ProcessTree, catches

_SRUN_PATIENCE = 5.0
_KILL_PATIENCE = 15.0
_FIRST_SAMPLE, _LONGEST_SAMPLE = 2.0, 30.0


class Task(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    cwd: str
    limits: Limits
    log: str
    stdin: str
    checkpoint: Optional[Checkpointing]  # which says whom to warn
    secrets: list[str]
    folders: list[str]  # that other hosts have just written to, and that the program must see as they are
    lease_end: float  # on this node's monotonic clock
    agent: int  # its process id


def keep(details: Doc, channel: Channel) -> int:
    """Run one task. Returns EXIT_DONE if nothing is left of it, so that this process is fit to keep another."""
    task = decode(Task, details)
    own_umask = None if task.limits.umask is None else os.umask(task.limits.umask)  # which goes for the log too
    Keeper(task, channel).run()
    if own_umask is not None:
        os.umask(own_umask)
    return EXIT_UNFINISHED if processes.reap()[1] else EXIT_DONE


class Keeper:
    def __init__(self, task: Task, channel: Channel) -> None:
        self._task = task
        self._channel = channel
        self._signals = Signals()
        self._lease_end = task.lease_end
        self._program = 0
        self._awaited: list[int] = []  # warned processes, which may go on saving after a wrapper has exited
        self._is_dismissed = self._is_paused = False
        self._meter = usage.Meter(task.env.get("CUDA_VISIBLE_DEVICES"))

    def run(self) -> None:
        files.revalidate_paths(*self._task.folders)
        log, oom_kills = open_log(self._task.log), usage.oom_kills()
        while time.monotonic() > self._lease_end and not self._is_dismissed:
            self._listen()
        code = None if self._is_dismissed else self._run_program(log)
        out_of_memory = code != 0 and usage.oom_kills() > oom_kills
        self._channel.send(
            {"event": "exited", "code": code, "oom": out_of_memory, "usage": encode(self._meter.total())}
        )

    def _run_program(self, log: int) -> Optional[int]:
        """Return the program's exit code, or None if it had to be killed."""
        redacted = RedactedLog(log, self._task.secrets) if self._task.secrets else None
        try:
            self._start(redacted.writer if redacted else log)
        except (OSError, ValueError) as error:
            what = getattr(error, "filename", None) or self._task.argv[0]
            where = f"in {what}" if what == self._task.cwd else what
            with contextlib.suppress(OSError):
                os.write(log, os.fsencode(f"ctl: cannot run {where}: {getattr(error, 'strerror', error)}\n"))
            return 127
        if redacted:
            redacted.start()
        code = self._watch()
        if redacted:
            redacted.finish()
        return code

    def _start(self, output: int) -> None:
        processes.adopt_orphans()
        task = self._task
        with open(task.stdin or os.devnull, "rb") as stdin:
            program = subprocess.Popen(
                task.argv,
                cwd=task.cwd,
                env={**task.env, "PWD": task.cwd},
                stdin=stdin,
                stdout=output,
                stderr=output,
                close_fds=False,
                start_new_session=True,
                # With a function to call, Python must copy itself, which takes longer than a short trial.
                preexec_fn=task.limits.impose_resources if task.limits.unmet() else None,
            )
        processes.kill_on_our_exit(program.pid)
        program.returncode = 0  # or Popen would try to reap it, which is for us to do
        self._program = program.pid

    def _watch(self) -> Optional[int]:
        code: Optional[int] = None
        start, sampler = time.monotonic(), Poller(self._report_usage, shortest=_FIRST_SAMPLE, longest=_LONGEST_SAMPLE)
        while (code is None or any(map(procfs.inspect, self._awaited))) and not self._is_dismissed:
            self._listen()
            code = processes.reap()[0].get(self._program, code)
            self._pause_if_due()
            if time.monotonic() - start > _FIRST_SAMPLE:
                sampler.start()
        self._kill_everyone()
        sampler.stop()
        return code

    def _listen(self) -> None:
        readable = ready([self._channel, self._signals], 0.5)
        self._signals.warnings()  # the agent hears these too, and tells us
        for message in self._channel.receive() if self._channel in readable else ():
            if message["do"] == "renew":
                self._lease_end = max(self._lease_end, message["until"])
            elif message["do"] == "kill" or (message["do"] == "warn" and not self._program):
                self._is_dismissed = True
            elif message["do"] == "warn":
                self._warn(signal.Signals[f"SIG{message['signal']}"])
            elif message["do"] == "terminate":
                processes.send(self._awaited, signal.SIGTERM)
            elif message["do"] == "stacks":
                self._save_stacks(message["py_spy"], message["path"])
        self._is_dismissed = self._is_dismissed or not self._channel.is_open

    def _warn(self, number: int) -> None:
        tree, rules = ProcessTree(), self._task.checkpoint
        sruns = tree.sruns()  # their tasks are not our descendants, and srun would turn a TERM into KILL
        if rules and rules.warn_matching:
            chosen = tree.matching(rules.warn_matching)
        elif rules and rules.warn != "program":
            chosen = [self._program] if rules.warn == "script" else []
        else:
            chosen = list(tree.programs(number)) or ([] if sruns else [self._program])
        # Under sbatch a script ends at its TERM. The shells go first, or they would reach their next lines.
        shells = [pid for pid in tree.shells() if not catches(pid, number)] if rules is None or rules.end_script else []
        processes.send(shells, signal.SIGTERM)
        processes.send([pid for pid in chosen if pid not in shells], number)
        self._awaited = [*chosen, *(sruns if shells else ())]
        if sruns and not (rules and rules.warn == "script"):
            self._channel.send({"event": "has-steps"})

    def _save_stacks(self, py_spy: str, path: str) -> None:
        with contextlib.suppress(OSError):
            files.write(path, stacks.dump(py_spy, ProcessTree().everyone()))
        self._channel.send({"event": "stacks"})

    def _report_usage(self) -> None:
        self._channel.send({"event": "usage", "usage": encode(self._meter.sample())})

    def _pause_if_due(self) -> None:
        """Pause the program while the lease has lapsed, or while Slurm has stopped our agent to suspend the job."""
        agent = procfs.inspect(self._task.agent)
        is_due = time.monotonic() > self._lease_end or (agent is not None and agent.state == "T")
        if is_due != self._is_paused:
            self._is_paused = is_due
            processes.send(ProcessTree().everyone(), signal.SIGSTOP if is_due else signal.SIGCONT)

    def _kill_everyone(self) -> None:
        """Kill every descendant. An srun first gets a moment to take its remote tasks along."""
        start = time.monotonic()
        while processes.reap()[1] and (waited := time.monotonic() - start) < _KILL_PATIENCE:
            tree = ProcessTree()
            spared = tree.sruns() if waited < _SRUN_PATIENCE else []
            processes.send([pid for pid in tree.everyone() if pid not in spared], signal.SIGKILL)
            processes.send(spared, signal.SIGTERM)
            processes.send(spared, signal.SIGCONT)
            ready([self._signals], 0.2)
            self._signals.warnings()
