"""The values of a run's `${{ }}` placeholders. The runner fills them in, and the controller shows them."""

import re
from typing import Optional

from .codec import Doc
from .files import absolute
from .order import Entry, Launch
from .run_folder import RunFolder
from .values import fill, param_values

RANK_NAMES = ("rank", "localRank", "nodeRank")


def run_values(launch: Launch, entry: Entry, folder: RunFolder) -> Doc:
    """The placeholders that are the same for every attempt."""
    values = {
        **param_values({**launch.params, **entry.point}),
        **{f"after.{name}.dir": path for name, path in launch.after.items()},
        "user": launch.user,
        "job.name": entry.job,
        "run.id": folder.id,
        "run.dir": folder.path,
        "nodes": launch.nodes,
        "worldSize": launch.world_size,
    }
    values["workingDir"] = absolute(fill(launch.working_dir, values), launch.project)
    return values


def attempt_values(folder: RunFolder, number: int, checkpoint: Optional[str], address: tuple[str, int]) -> Doc:
    return {
        "attempt": number,
        "checkpoint": checkpoint,
        "initFile": folder.init_file(number),
        "initUrl": f"file://{folder.init_file(number)}",
        "masterAddr": address[0],
        "masterPort": address[1],
    }


def script_index(command: list[str]) -> Optional[int]:
    """Where a list such as `[bash, -c, SCRIPT]` holds shell code."""
    found = (at for at, word in enumerate(command[:-1]) if re.fullmatch(r"-[a-z]*c", word))
    flag = next(found, 0)
    return flag + 1 if any(re.fullmatch(r"(.*/)?(ba|da|z)?sh", word) for word in command[:flag]) else None
