"""What one workspace keeps beside its runs, where compute nodes can read it.

The controller writes `orders/`, `environments/`, `runners/` and `code/` before it submits, and runners read them. Slurm
writes `output/`. Runners leave notes in `inbox/`, which the controller takes. `pools/` holds spools.
"""

import contextlib
import os
from typing import NamedTuple

from . import files
from .run_folder import RunFolder


class SharedDir(NamedTuple):
    root: str  # the folder that holds the run folders
    tag: str  # names the workspace, since several may share a root

    @classmethod
    def of_order(cls, path: str) -> "SharedDir":
        root, _, tag, _, _ = path.rsplit("/", 4)
        return cls(root, tag)

    @property
    def path(self) -> str:
        return f"{self.root}/.ctl/{self.tag}"

    @property
    def inbox(self) -> str:
        return f"{self.path}/inbox"

    @property
    def snapshots(self) -> str:
        return f"{self.path}/code"

    @property
    def trash(self) -> str:
        return f"{self.path}/trash"

    def order(self, token: str) -> str:
        return f"{self.path}/orders/{token}.json"

    def output(self, token: str) -> str:
        """Return the file for what the scheduler and the runner say before there is an attempt to log to."""
        return f"{self.path}/output/{token}.log"

    def environment(self, name: str) -> str:
        return f"{self.path}/environments/{name}.json"

    def pool(self, sweep: str) -> str:
        return f"{self.path}/pools/{sweep}"

    def folder(self, run_id: str) -> RunFolder:
        return RunFolder(self.root, run_id)


def read_environment(path: str) -> dict[str, str]:
    saved = files.read_json(path)
    if saved is None:
        raise FileNotFoundError(2, "the saved environment is missing or damaged", path)
    return saved


def post_note(inbox: str, name: str) -> None:
    """Ask the controller to look now. A lost note costs only time, because the controller also polls."""
    with contextlib.suppress(OSError):
        os.close(os.open(f"{inbox}/{name}", os.O_WRONLY | os.O_CREAT, 0o600))
