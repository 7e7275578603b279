"""What /proc says about a process."""

from typing import NamedTuple, Optional


class Process(NamedTuple):
    pid: int
    parent: int
    state: str
    started: int


def inspect(pid: int) -> Optional[Process]:
    fields = read(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return Process(pid, int(fields[1]), fields[0], int(fields[19])) if fields else None


def is_alive(pid: int, started: int) -> bool:
    """The start time tells the process from a later one with its id."""
    process = inspect(pid)
    return process is not None and process.started == started and process.state != "Z"


def start_time(pid: int) -> int:
    process = inspect(pid)
    return process.started if process else 0


def read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""
