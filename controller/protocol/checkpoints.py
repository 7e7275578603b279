"""Finding a run's checkpoints, and removing the old ones."""

import glob
import os
import re
from typing import Any, NamedTuple, Optional

from . import files
from .order import Checkpointing
from .values import Values, fill, text


class Checkpoint(NamedTuple):
    path: str
    time: float


def find(rules: Optional[Checkpointing], run_dir: str, values: Values) -> list[Checkpoint]:
    """The complete checkpoints, oldest first."""
    if rules is None or not rules.path:
        return []
    literal = {name: glob.escape(text(value)) for name, value in values.items()}
    found = []
    for match in glob.glob(
        os.path.join(glob.escape(run_dir), os.path.expanduser(fill(rules.path, literal))), recursive=True
    ):
        path = os.path.normpath(match)
        try:
            if _is_complete(path, rules):
                found.append(Checkpoint(path, _written(path)))
        except FileNotFoundError:
            continue  # the program is tidying up, or the link is broken
    by_time = rules.order_by == "mtime"
    return sorted(found, key=lambda each: (each.time if by_time else 0, natural_key(each.path)))


def choose(found: list[Checkpoint], suspect: Optional[tuple[str, float]]) -> Optional[Checkpoint]:
    """The newest, passing over one that kills the program, unless that would mean starting from nothing."""
    usable = [each for each in found if each != suspect] or found
    return usable[-1] if usable else None


def surplus(found: list[Checkpoint], keep: int, run_dir: str, in_use: Optional[str] = None) -> list[str]:
    # A link such as `latest` is a second name, not a second checkpoint, and what it names must stay.
    links = {each.path for each in found if os.path.islink(each.path)}
    spared = {os.path.realpath(path) for path in (*links, in_use) if path}
    ours = (f"{run_dir}/logs/", f"{run_dir}/.ctl/")
    paths = [each.path for each in found if each.path not in links and not f"{each.path}/".startswith(ours)]
    old = paths[:-keep] if keep else []
    return [path for path in old if files.is_inside(path, run_dir) and os.path.realpath(path) not in spared]


def natural_key(path: str) -> list[Any]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path))]


def _is_complete(path: str, rules: Checkpointing) -> bool:
    is_folder = os.path.isdir(path)
    markers = [marker for marker in (rules.complete_when, rules.incomplete_when) if marker]
    if not is_folder and path.endswith(tuple(markers)):
        return False  # the glob caught a marker

    def has(marker: str) -> bool:
        return os.path.exists(os.path.join(path, marker) if is_folder else path + marker)

    if (rules.complete_when and not has(rules.complete_when)) or (rules.incomplete_when and has(rules.incomplete_when)):
        return False
    return bool(os.listdir(path) if is_folder else os.path.getsize(path))


def _written(path: str) -> float:
    """A folder's own time misses files that are rewritten in place."""
    inner = [entry.stat(follow_symlinks=False).st_mtime for entry in os.scandir(path)] if os.path.isdir(path) else []
    return max([os.path.getmtime(path), *inner])
