"""Who holds something, and a lock that works between hosts whose file locks do not."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from controller.model.errors import StoreError
from controller.protocol import files, procfs

log = logging.getLogger("ctl")

_ABANDONED_SECONDS = 60.0
_SILENT_WAIT = 3.0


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
        """Whether it is known to have ended, which it can be only on this host."""
        return self.is_here and not procfs.is_alive(self.pid, self.started)

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"


class Busy(StoreError):
    pass


class Unwritable(StoreError):
    def __init__(self, path: str, why: object) -> None:
        remedy = "free some space or fix its permissions. Nothing is lost, and jobs run on"
        super().__init__(f"cannot write to {path}: {why}; {remedy}")


class Lock:
    """A symbolic link, which is made atomically on every shared file system and can name its holder."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._mine = " ".join(map(str, (*Holder.me(), threading.get_ident(), time.monotonic_ns())))

    def acquire(self, patience: float, abandoned: float) -> str:
        """Wait for the lock, or take it from a holder who is dead or has kept it too long.

        Returns such a one's link.
        """
        start = since = time.monotonic()
        last, has_said = "", False
        while (other := self._try()) != self._mine:
            now = time.monotonic()
            if other != last:
                last, since = other, now
            if holder := _holder(other):
                if holder.is_dead or (not holder.is_here and now - since > abandoned):
                    self.hand_to(self._mine)
                    return other
                if now - start >= patience:
                    raise Busy(f"{holder} holds {self._path}; try again when it has finished")
                if now - start > _SILENT_WAIT and not has_said:
                    log.warning("waiting for %s, which holds %s", holder, self._path)
                    has_said = True
            time.sleep(min(0.2, 0.002 + (now - start) / 10))
        return ""

    def hand_to(self, link: str) -> None:
        draft = f"{self._path}.{os.urandom(4).hex()}"
        os.symlink(link, draft)
        os.replace(draft, self._path)

    def is_held(self) -> bool:
        return self._read() == self._mine

    def release(self) -> None:
        with contextlib.suppress(OSError):
            if self.is_held():
                os.unlink(self._path)

    def _try(self) -> str:
        """Return the link that stands afterwards, which is empty if the lock has just been released."""
        try:
            os.symlink(self._mine, self._path)
        except FileExistsError:
            return self._read()
        except OSError as error:
            raise Unwritable(os.path.dirname(self._path), error.strerror) from None
        return self._mine

    def _read(self) -> str:
        return files.read_link(self._path) or ""


@contextlib.contextmanager
def locked(
    path: str, *, patience: float = 90.0, abandoned: float | None = None, fence: Callable[[Lock], None] | None = None
) -> Iterator[Lock]:
    """Hold a lock. If it was taken from another, who may only be paused, `fence` must first shut that one out."""
    lock = Lock(path)
    if (taken_from := lock.acquire(patience, abandoned or _ABANDONED_SECONDS)) and fence:
        try:
            fence(lock)
        except BaseException:
            if lock.is_held():
                lock.hand_to(taken_from)  # so that whoever comes next knows that it has still to be done
            raise
    try:
        yield lock
    finally:
        lock.release()


def _holder(link: str) -> Holder | None:
    if not link:
        return None
    host, pid, started, *_ = link.split()
    return Holder(host, int(pid), int(started))
