"""How the runner's processes talk: lines of JSON over pipes, and signals turned into something to wait on.

Under Slurm the pipes are srun's standard input, which reaches every task, and its standard output.
So no port is opened and nothing waits for a file to show up on NFS. srun may interleave output lines
longer than 1 KB, so reports stay short.
"""

import contextlib
import json
import os
import select
import signal
import threading
from collections.abc import Iterable
from typing import Any

from ...protocol.codec import Doc

_MARK = b"\x1ectl "  # tells our lines from what a site's plugins print


class Channel:
    def __init__(self, reader: int, writer: int) -> None:
        self.reader = reader
        self.writer = writer
        self.is_open = True
        self._partial = b""
        self._writing = threading.Lock()  # a runner renews its lease from a thread

    @classmethod
    def pair(cls) -> "tuple[Channel, Channel]":
        down, up = os.pipe(), os.pipe()
        return cls(up[0], down[1]), cls(down[0], up[1])

    def fileno(self) -> int:
        return self.reader

    def send(self, message: Doc) -> None:
        data = _MARK + json.dumps(message).encode() + b"\n"
        with self._writing, contextlib.suppress(OSError):  # the reading side learns of a dead peer
            while data:
                data = data[os.write(self.writer, data) :]

    def receive(self) -> list[Doc]:
        """Call when it is ready. At the end of input, `is_open` turns false."""
        chunk = os.read(self.reader, 1 << 16)
        self.is_open = bool(chunk)
        *lines, self._partial = (self._partial + chunk).split(b"\n")
        messages = []
        for line in lines:
            with contextlib.suppress(ValueError):
                messages.append(json.loads(line.partition(_MARK)[2]))
        return messages

    def hang_up(self) -> None:
        with self._writing:
            if self.writer >= 0:
                os.close(self.writer)
                self.writer = -1

    def close(self) -> None:
        self.hang_up()
        os.close(self.reader)
        self.is_open = False


class Signals:
    """Catches signals. Unlike ignoring or blocking them, that is not inherited by the program."""

    WARNINGS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGINT, signal.SIGHUP)

    def __init__(self) -> None:
        self._reader, writer = os.pipe()
        os.set_blocking(self._reader, False)
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in (*self.WARNINGS, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)

    def fileno(self) -> int:
        return self._reader

    def warnings(self) -> set[int]:
        """Return the warning signals that have come since the last call."""
        try:
            return {number for number in os.read(self._reader, 4096) if number in self.WARNINGS}
        except BlockingIOError:
            return set()


def ready(sources: Iterable[Any], timeout: float) -> list[Any]:
    """Return the sources that can be read, waiting for the first.

    It uses poll, since select stops at descriptor 1,023.
    """
    poller, by_descriptor = select.poll(), {source.fileno(): source for source in sources}
    for descriptor in by_descriptor:
        poller.register(descriptor, select.POLLIN)
    return [by_descriptor[descriptor] for descriptor, _ in poller.poll(max(0.0, timeout) * 1000)]
