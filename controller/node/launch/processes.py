"""Starting and signalling our own processes. Linux only."""

import contextlib
import ctypes
import fcntl
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from ...protocol.records import EXIT_BROKEN
from .channel import Channel

DETACH = "CTL_DETACH"  # set by a runner whose Slurm signals every descendant

_PR_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None)


def fork(main: Callable[[Channel], int], *, detach: bool = False) -> Channel:
    """Run `main` in a new process, joined to this one by a channel."""
    ours, theirs = Channel.pair()
    split(lambda: main(theirs), keep=[theirs.reader, theirs.writer], detach=detach)
    theirs.close()
    return ours


def split(main: Callable[[], int], *, keep: list[int], detach: bool) -> int:
    """Run `main` in a new process, and return its id. Detached, it is no longer our descendant, and the id is 0."""
    pid = os.fork()
    if pid == 0:
        if detach and os.fork():
            os._exit(0)
        _run_child(main, keep)
    if detach:
        os.waitpid(pid, 0)
    return 0 if detach else pid


def _run_child(main: Callable[[], int], keep: list[int]) -> NoReturn:
    code = EXIT_BROKEN
    try:
        start_afresh(keep)
        os.setsid()
        nothing = os.open(os.devnull, os.O_RDWR)
        os.dup2(nothing, 0)
        os.dup2(nothing, 1)
        code = main()
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        sys.stderr.flush()
        os._exit(code)


def start_afresh(keep: list[int]) -> None:
    """Close all of our own descriptors but these. A sibling's pipe held open would hide its parent's death from it.

    What Slurm passed down for the program (PMI's socket) is inheritable, and stays.
    """
    signal.set_wakeup_fd(-1)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if descriptor not in keep and not os.get_inheritable(descriptor):
                os.close(descriptor)


def must_detach() -> bool:
    """Return whether programs must be started outside the tree of processes that Slurm signals.

    Its TERM kills data loaders, and srun answers it with KILL. Processes that are detached escape it, and
    still end with us because they watch their channel.
    """
    return DETACH in os.environ


def adopt_orphans() -> None:
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_on_our_exit(group: int) -> None:
    """Have the kernel kill a process group when this process dies, or starts afresh.

    When one end of a pipe closes, the owner of the other is signalled. Unlike PR_SET_PDEATHSIG, that reaches the whole
    group.
    """
    for end in os.pipe():
        fcntl.fcntl(end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)


def reap() -> tuple[dict[int, int], bool]:
    """Return the exit codes of children that have ended, spelled as a shell does, and whether any child is left."""
    ended: dict[int, int] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return ended, False
        if pid == 0:
            return ended, True
        code = os.waitstatus_to_exitcode(status)
        ended[pid] = code if code >= 0 else 128 - code


def send(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
