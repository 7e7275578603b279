"""The values of a run's `${{ }}` placeholders. The runner fills them in, and the controller shows them."""

import re
from typing import Optional

from .codec import Doc
from .files import absolute
from .order import Entry, Launch, run_params
from .records import Attempt
from .run_folder import RunFolder
from .values import fill, param_values, spread_values

RANK_NAMES = ("rank", "localRank", "nodeRank")


def run_values(launch: Launch, entry: Entry, folder: RunFolder) -> Doc:
    """Return the values that are the same for every attempt."""
    params = run_params(launch, entry)
    values = {
        **param_values(params),
        **spread_values(params),
        **{f"after.{name}.dir": path for name, path in launch.after.items()},
        **launch.after_values,
        "user": launch.user,
        "job.name": entry.job,
        "run.id": folder.id,
        "run.dir": folder.path,
        "run.firstJobId": entry.first_job_id,
        "nodes": launch.nodes,
        "worldSize": launch.world_size,
    }
    values["workingDir"] = absolute(fill(launch.working_dir, values), launch.project)
    return values


def attempt_values(folder: RunFolder, attempt: Attempt, address: tuple[str, int]) -> Doc:
    return {
        "run.uuid": attempt.uuid,
        "attempt": attempt.number,
        "checkpoint": attempt.checkpoint,
        "initFile": folder.init_file(attempt.number),
        "initUrl": f"file://{folder.init_file(attempt.number)}",
        "masterAddr": address[0],
        "masterPort": address[1],
    }


def script_index(command: list[str]) -> Optional[int]:
    """Return where a list such as `[bash, -c, SCRIPT]` holds shell code."""
    found = (at for at, word in enumerate(command[:-1]) if re.fullmatch(r"-[a-z]*c", word))
    flag = next(found, 0)
    return flag + 1 if any(re.fullmatch(r"(.*/)?(ba|da|z)?sh", word) for word in command[:flag]) else None
