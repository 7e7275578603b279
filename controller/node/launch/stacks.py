"""Python stacks of running processes, by py-spy."""

import os
import re
import subprocess
from collections.abc import Iterable

from ...protocol import procfs


def dump(py_spy: str, pids: Iterable[int]) -> str:
    """Return the stacks of those that run Python, without pausing them, or why they cannot be had."""
    pythons = list(filter(runs_python, pids))
    return (
        "".join(_dump_one(py_spy if os.path.exists(py_spy) else "py-spy", pid) for pid in pythons[:16])
        or "no Python is running\n"
    )


def runs_python(pid: int) -> bool:
    return "python" in procfs.read(f"/proc/{pid}/maps")


def _dump_one(py_spy: str, pid: int) -> str:
    try:
        done = subprocess.run(
            [py_spy, "dump", "--nonblocking", "--pid", str(pid)],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=20,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"py-spy cannot be run on this node: {error}\n"
    if "permission denied" in done.stderr.lower() or "not permitted" in done.stderr.lower():
        return "this site forbids reading another process's memory (kernel.yama.ptrace_scope), so py-spy cannot\n"
    if done.returncode:
        return f"py-spy failed: {done.stderr.strip()[:200]}\n"
    # The header and the threads' numbers differ between ranks whose stacks are equal.
    lines = filter(None, done.stdout.partition("\n\n")[2].splitlines())
    return "".join(re.sub(r"^Thread \w+( \([\w+]+\))?:?", "Thread", line) + "\n" for line in lines)
