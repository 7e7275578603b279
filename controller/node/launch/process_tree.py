"""Finding a task's processes, and choosing those that get the warning."""

import os
import re
import signal
from collections.abc import Iterator

from ...protocol import procfs

_SHELLS = r"sh|bash|dash|zsh|ksh|t?csh|fish"
_LAUNCHERS = (
    r"srun|torchrun|accelerate(\.commands\.\w+)?|accelerate-launch|deepspeed|torch\.distributed\.(run|launch)"
    r"|deepspeed\.launcher\.\w+|mpirun|mpiexec.*|orterun|prterun|hydra_pmi_proxy"
    r"|g?make|just|uvx?|poetry|pixi|conda|mamba|micromamba|time|timeout|xargs|flock"
    r"|(?i:apptainer|singularity).*|starter(-suid)?|appinit|sinit"
)
# A program whose output filter, file system or helper has died cannot save.
_BYSTANDERS = r"tee|cat|grep|sed|[gm]?awk|ts|squashfuse.*|fuse-overlayfs|fuse2fs|resource_tracker"


class ProcessTree:
    """The descendants of one process, at one moment."""

    def __init__(self, top: int = 0) -> None:
        self._top = top or os.getpid()
        self._children: dict[int, list[int]] = {}
        for process in procfs.processes():
            self._children.setdefault(process.parent, []).append(process.pid)

    def everyone(self, below: int = 0) -> list[int]:
        found = list(self._children.get(below or self._top, ()))
        for pid in found:
            found.extend(self._children.get(pid, ()))
        return found

    def sruns(self) -> list[int]:
        return [pid for pid in self.everyone() if _name(pid) == "srun"]

    def shells(self, below: int = 0) -> Iterator[int]:
        """Yield the shells that stand above the program, and would go on to their next lines."""
        for pid in self._children.get(below or self._top, ()):
            if re.fullmatch(_SHELLS, _name(pid)):
                yield pid
            if _is_wrapper(pid):
                yield from self.shells(pid)

    def matching(self, pattern: str) -> list[int]:
        """Return the topmost processes whose command lines match, which leaves out the workers that they fork."""
        found = [pid for pid in self.everyone() if re.search(pattern, " ".join(procfs.arguments(pid)))]
        inner = {child for pid in found for child in self.everyone(pid)}
        return [pid for pid in found if pid not in inner]

    def programs(self, number: int, below: int = 0) -> Iterator[int]:
        """Yield the topmost processes that are not shells or launchers, and the shells that trap the signal.

        A process that would die of the signal while its children handle it is a launcher too, whatever its name.
        That is how a script stands that calls `multiprocessing.spawn`.
        """
        for pid in self._children.get(below or self._top, ()):
            if _is_wrapper(pid):
                if re.fullmatch(_SHELLS, _name(pid)) and catches(pid, number):
                    yield pid
                yield from self.programs(number, pid)
            elif not re.fullmatch(_BYSTANDERS, _name(pid)):
                inner = [] if catches(pid, number) else list(self.programs(number, pid))
                yield from [each for each in inner if catches(each, number)] or [pid]


def catches(pid: int, number: int) -> bool:
    """Return whether the process has a handler of its own for the signal."""
    caught = re.search(r"SigCgt:\s*(\w+)", procfs.read(f"/proc/{pid}/status"))
    mask = int(caught[1], 16) if caught else 0
    # For an EXIT trap bash catches every fatal signal, only to die of it. No script traps ILL on purpose.
    catches_all = bool(mask >> (signal.SIGILL - 1) & 1) and re.fullmatch(_SHELLS, _name(pid))
    return bool(mask >> (number - 1) & 1) and not catches_all


def _is_wrapper(pid: int) -> bool:
    return re.fullmatch(f"{_SHELLS}|{_LAUNCHERS}", _name(pid)) is not None


def _name(pid: int) -> str:
    """Return the program's name, or for Python, that of a launcher or helper that it is running."""
    first, *rest = procfs.arguments(pid) or [""]
    name = os.path.basename(first)
    script = os.path.basename(next((word for word in rest if not word.startswith("-")), ""))
    if name.startswith("python") and "multiprocessing.resource_tracker" in script:
        return "resource_tracker"
    return script if name.startswith("python") and re.fullmatch(_LAUNCHERS, script) else name
