"""Who holds something, and a lock that works between hosts whose file locks do not."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from controller.model.errors import StoreError
from controller.protocol import files, procfs

_ABANDONED_SECONDS = 60.0


class Holder(NamedTuple):
    host: str
    pid: int
    started: int

    @classmethod
    def me(cls) -> "Holder":
        return cls(os.uname().nodename, os.getpid(), procfs.start_time(os.getpid()))

    @property
    def is_here(self) -> bool:
        return self.host == os.uname().nodename

    @property
    def is_dead(self) -> bool:
        """Known only for this host."""
        return self.is_here and not procfs.is_alive(self.pid, self.started)

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"


class Busy(StoreError):
    pass


class Unwritable(StoreError):
    def __init__(self, path: str, why: object) -> None:
        super().__init__(
            f"cannot write to {path}: {why}; free some space or fix its permissions. Nothing is lost, and jobs run on"
        )


@contextlib.contextmanager
def locked(path: str, *, patience: float = 90.0, abandoned: float = _ABANDONED_SECONDS) -> Iterator[None]:
    """Making a symbolic link is atomic on every shared file system, and the link can name its holder."""
    mine = " ".join(map(str, (*Holder.me(), threading.get_ident(), time.monotonic_ns())))
    start = since = time.monotonic()
    last = ""
    while (other := _try_lock(path, mine)) != mine:
        now = time.monotonic()
        if other != last:
            last, since = other, now
        if holder := _holder(other):
            if holder.is_dead or (not holder.is_here and now - since > abandoned):
                _break(path, other)
            elif now - start >= patience:
                raise Busy(f"{holder} holds {path}; try again when it has finished")
        time.sleep(min(0.1, 0.002 + (now - start) / 10))
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            if os.readlink(path) == mine:
                os.unlink(path)


def _try_lock(path: str, mine: str) -> str:
    """Who has it afterwards; empty if it has just been released."""
    try:
        os.symlink(mine, path)
    except FileExistsError:
        with contextlib.suppress(FileNotFoundError):
            return os.readlink(path)
        return ""
    except OSError as error:
        raise Unwritable(os.path.dirname(path), error.strerror) from None
    return mine


def _holder(link: str) -> Holder | None:
    if not link:
        return None
    host, pid, started, *_ = link.split()
    return Holder(host, int(pid), int(started))


def _break(path: str, stale: str) -> None:
    """Under a lock of its own, or the second of two who found it stale would remove the first one's."""
    with locked(f"{path}.break"), contextlib.suppress(FileNotFoundError):
        if os.readlink(path) == stale:
            files.discard(path)
