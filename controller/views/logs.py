"""A run's logs, which may be huge and may still be growing."""

import codecs
import os
from collections.abc import Iterator

from controller.model.errors import CtlError, NotFound
from controller.model.run import Run
from controller.protocol import files

_CHUNK = 1 << 16


def attempt_numbers(run: Run) -> list[int]:
    """Return the numbers of the run's attempts. The folder knows of a new attempt before the store does."""
    if run.collected:
        raise NotFound(f"the folder of job/{run.job} has been collected, with its logs")
    return run.folder.attempt_numbers()


def chosen_attempt(run: Run, asked: int | None, *, previous: bool = False) -> int:
    """Return the attempt that was asked for, which is the latest by default."""
    numbers = attempt_numbers(run)
    if (asked is not None and asked not in numbers) or (previous and len(numbers) < 2):
        raise NotFound(f"job/{run.job} has no such attempt; it has made {len(numbers)}")
    if not numbers:
        why = ": ".join(filter(None, (run.reason if run.reason != run.phase else "", run.message)))
        raise NotFound(f"job/{run.job} has not started: it is {run.phase}" + (f", {why}" if why else ""))
    return asked or numbers[-2 if previous else -1]


def all_logs(run: Run, attempt: int) -> dict[str, str]:
    """Return an attempt's logs by their labels. torchrun gathers the output of a node's workers in one."""
    launch = run.launch
    if launch.launcher == "torchrun":
        return {f"node {node}": run.folder.log(attempt, node) for node in range(launch.nodes)}
    return {str(rank): run.folder.log(attempt, rank) for rank in range(launch.world_size)}


def ranks(run: Run) -> int:
    return int(run.values["worldSize"])


def log_path(run: Run, attempt: int, rank: int = 0, *, runner: bool = False) -> str:
    launch = run.launch
    known = launch.world_size > rank or files.exists(run.folder.log(attempt, rank))
    if rank < 0 or not known:
        raise CtlError(f"job/{run.job} has no rank {rank}; its ranks are 0 to {launch.world_size - 1}")
    # torchrun gathers the output of all the workers on its node.
    rank = rank // launch.tasks_per_node if launch.launcher == "torchrun" else rank
    return run.folder.runner_log(attempt) if runner else run.folder.log(attempt, rank)


def read_from(path: str, offset: int) -> Iterator[bytes]:
    if file := files.open_to_read(path):
        with file:
            file.seek(offset)
            while chunk := file.read(_CHUNK):
                yield chunk


def read_text(path: str, offset: int, limit: int) -> tuple[str, int]:
    """Return a page of text and the offset of the next, never cutting a character in two."""
    with open(path, "rb") as file:
        file.seek(offset)
        content = file.read(max(limit, 4))
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    return decoder.decode(content), offset + len(content) - len(decoder.getstate()[0])


def start_of_tail(path: str, lines: int) -> int:
    try:
        with open(path, "rb") as file:
            end = file.seek(0, os.SEEK_END)
            position = max(0, end - 1)  # the last line's own newline does not count
            while position and lines:
                start = file.seek(max(0, position - _CHUNK))
                chunk = file.read(position - start)
                if chunk.count(b"\n") >= lines:
                    return start + len(chunk.rsplit(b"\n", lines)[0]) + 1
                lines, position = lines - chunk.count(b"\n"), start
            return 0 if lines else end
    except FileNotFoundError:
        return 0
