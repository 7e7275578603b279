"""What /proc says about a process."""

import os
from collections.abc import Iterator
from typing import NamedTuple, Optional


class Process(NamedTuple):
    pid: int
    parent: int
    state: str
    started: int
    cpu_seconds: float  # with those of the children that it has waited for
    memory: int  # resident, in bytes


def inspect(pid: int) -> Optional[Process]:
    fields = read(f"/proc/{pid}/stat").rpartition(")")[2].split()
    if not fields:
        return None
    cpu_seconds = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    return Process(
        pid, int(fields[1]), fields[0], int(fields[19]), cpu_seconds, int(fields[21]) * os.sysconf("SC_PAGESIZE")
    )


def processes() -> Iterator[Process]:
    """Yield every live process on this machine."""
    found = (inspect(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return (each for each in found if each and each.state != "Z")


def arguments(pid: int) -> list[str]:
    return read(f"/proc/{pid}/cmdline").split("\0")[:-1]


def environment(pid: int) -> dict[str, str]:
    """Return the variables that the process was started with."""
    pairs = (pair.partition("=") for pair in read(f"/proc/{pid}/environ").split("\0") if pair)
    return {name: value for name, _, value in pairs}


def started_with(variables: dict[str, str]) -> list[int]:
    """Return the live processes that were started with all of these variables."""
    return [each.pid for each in processes() if variables.items() <= environment(each.pid).items()]


def is_alive(pid: int, started: int) -> bool:
    """Return whether a process still runs. The start time tells the process from a later one with its id."""
    process = inspect(pid)
    return process is not None and process.started == started and process.state != "Z"


def start_time(pid: int) -> int:
    process = inspect(pid)
    return process.started if process else 0


def read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
