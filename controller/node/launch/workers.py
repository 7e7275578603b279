"""Forked processes that each do one piece of work after another.

A fork of Python costs more than a short trial, so a pool that forked a runner and a keeper for each would run such
trials several times slower.
"""

import contextlib
import os
import resource
import socket
from collections.abc import Callable
from typing import Optional

from ...protocol.codec import Doc
from ...protocol.records import EXIT_BROKEN, EXIT_DONE
from . import processes
from .channel import Channel, ready

Work = Callable[[Doc, Channel], int]


class WorkItem:
    """One piece of work. It has a channel of its own, so nothing said about one can be heard about the next."""

    def __init__(self, pid: int, line: socket.socket, channel: Channel) -> None:
        self.pid = pid
        self.line = line  # to the worker: items go down it, and exit codes come back
        self.channel = channel
        self.code: Optional[int] = None

    def fileno(self) -> int:
        return self.line.fileno()


class Workers:
    """A worker is used again only if its `work` returns EXIT_DONE. Detached ones are not our descendants."""

    def __init__(self, work: Work, *, detach: bool = False) -> None:
        self.busy: list[WorkItem] = []
        self._idle: list[tuple[int, socket.socket]] = []
        self._work = work
        self._detach = detach
        # Each item takes three descriptors, and the usual soft limit would stop a pool at 340 slots.
        self._file_limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (self._file_limits[1], self._file_limits[1]))

    def start(self, details: Doc) -> WorkItem:
        pid, line = self._idle_worker() or self._fork()
        ours, theirs = Channel.pair()
        with contextlib.suppress(OSError):  # if it has just died, the item ends as broken
            socket.send_fds(line, [b"."], [theirs.reader, theirs.writer])
        theirs.close()
        Channel(-1, line.fileno()).send(details)
        self.busy.append(WorkItem(pid, line, ours))
        return self.busy[-1]

    def collect(self) -> None:
        """Give each item that has ended its code."""
        processes.reap()
        for item in ready(self.busy, 0):
            item.code = EXIT_BROKEN
            with contextlib.suppress(OSError, IndexError):
                item.code = item.line.recv(1)[0]
            self.busy.remove(item)
            if item.code == EXIT_DONE:
                self._idle.append((item.pid, item.line))
            else:
                item.line.close()

    def close(self) -> None:
        """End the workers, and wait for them. Slurm accounts for a process only if its parent has waited for it."""
        for pid, line in (*self._idle, *((item.pid, item.line) for item in self.busy)):
            line.close()
            if pid:
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(pid, 0)

    def _idle_worker(self) -> Optional[tuple[int, socket.socket]]:
        self.collect()
        while self._idle:
            pid, line = self._idle.pop()
            if not ready([line], 0):
                return pid, line
            line.close()  # it was killed while idle
        return None

    def _fork(self) -> tuple[int, socket.socket]:
        def become_worker() -> int:
            resource.setrlimit(resource.RLIMIT_NOFILE, self._file_limits)
            return _serve(theirs, self._work)

        ours, theirs = socket.socketpair()
        with theirs:
            return processes.split(become_worker, keep=[theirs.fileno()], detach=self._detach), ours


def _serve(line: socket.socket, work: Work) -> int:
    code, stderr = EXIT_DONE, os.dup(2)
    while code == EXIT_DONE and (item := _next_item(line)):
        code = work(*item)
        os.dup2(stderr, 2)
        processes.start_afresh(keep=[line.fileno(), stderr])
        processes.reap()
        with contextlib.suppress(OSError):
            line.send(bytes([code]))
    return code


def _next_item(line: socket.socket) -> Optional[tuple[Doc, Channel]]:
    """Wait for the next item. Returns None once our parent has gone, or has no more use for us."""
    with contextlib.suppress(ConnectionError):
        descriptors = socket.recv_fds(line, 1, 2)[1]
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        details = Channel(line.fileno(), -1)
        while descriptors and details.is_open:
            for message in details.receive():
                return message, Channel(*descriptors)
    return None
