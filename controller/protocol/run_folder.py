"""A run's folder. The top is the program's; `logs/` and `.ctl/` are ours.

.ctl/attempts/N/start.json   The runner's claim, rewritten when it has news. The next runner and the controller read it.
.ctl/attempts/N/end.json     Written once by the runner, when every task is dead or paused. Read by the same two.
.ctl/attempts/N/spec.json    What the attempt ran. Written with the claim; read by `ctl history` and `ctl export`.
.ctl/code/                   The uncommitted changes in each attempt's code. Written by the runner.
.ctl/holds/                  Checkpoints that other work needs. The controller writes; whoever removes any reads.
.ctl/metrics.json            How far the program's metrics have been read. The runner and the controller both write.
.ctl/early-stop.json         The controller's decision to stop a trial, kept here to outlast the database.
.ctl/result.pickle           What a `python:` Job returned. Rank 0 writes it; only the user's own Python loads it.
.ctl/init/                   Init files. The program writes them, and the runner removes them.
"""

import contextlib
import errno
import os
from collections.abc import Container, Iterable
from typing import NamedTuple, Optional

from . import files
from .codec import Doc, decode, encode
from .records import Attempt


class Hold(NamedTuple):
    """The checkpoints that one Job or Sweep still needs."""

    paths: tuple[str, ...] = ()
    all_but: Optional[tuple[str, ...]] = None  # for a sweep that follows the run: also those that it has yet to see

    def covers(self, members: Iterable[str]) -> bool:
        members = set(members)
        return not members.isdisjoint(self.paths) or (self.all_but is not None and members.isdisjoint(self.all_but))


class RunFolder:
    def __init__(self, root: str, run_id: str) -> None:
        self.root = root
        self.id = run_id
        self.path = f"{root}/{run_id}"
        self.init_dir = f"{self.path}/.ctl/init"
        self.code_dir = f"{self.path}/.ctl/code"
        self.holds_dir = f"{self.path}/.ctl/holds"
        self.metrics_summary = f"{self.path}/.ctl/metrics.json"
        self.early_stop = f"{self.path}/.ctl/early-stop.json"
        self.result = f"{self.path}/.ctl/result.pickle"
        self.tombstone = f"{root}/.ctl/tombstones/{run_id}"
        self._attempts = f"{self.path}/.ctl/attempts"

    def attempt_dir(self, number: int) -> str:
        return f"{self._attempts}/{number}"

    def init_file(self, number: int) -> str:
        return f"{self.init_dir}/attempt-{number}"

    def log(self, number: int, rank: int = 0) -> str:
        return f"{self.path}/logs/attempt-{number}{f'.rank-{rank}' if rank else ''}.log"

    def runner_log(self, number: int) -> str:
        return f"{self.path}/logs/attempt-{number}.ctl.log"

    def stacks_log(self, number: int) -> str:
        return f"{self.path}/logs/attempt-{number}.stacks"

    def attempt_numbers(self) -> list[int]:
        return sorted(int(name) for name in files.names(self._attempts) if name.isdecimal())

    def attempts(self, known: Container[int] = ()) -> list[Attempt]:
        return [self.attempt(number) for number in self.attempt_numbers() if number not in known]

    def attempt(self, number: int) -> Attempt:
        """Return the attempt's fullest readable record. A torn record counts as one that was never written."""
        for name in ("end.json", "start.json"):
            with contextlib.suppress(TypeError, ValueError):
                if data := files.read_json(f"{self.attempt_dir(number)}/{name}"):
                    return decode(Attempt, data)
        return Attempt(number)

    def what_ran(self, number: int) -> Optional[Doc]:
        return files.read_json(f"{self.attempt_dir(number)}/spec.json")

    def claim(self, attempt: Attempt, what_ran: Optional[Doc] = None) -> bool:
        """Take the attempt's number. Returns False if another runner has.

        Renaming onto a folder that is not empty fails, and the server decides that. It is as atomic as mkdir, and
        the claim names its holder from the first instant.
        """
        draft = f"{self._attempts}/.claim-{os.urandom(6).hex()}"
        os.makedirs(draft)
        files.write_json(f"{draft}/start.json", encode(attempt))
        if what_ran:
            files.write_json(f"{draft}/spec.json", what_ran)
        try:
            os.rename(draft, self.attempt_dir(attempt.number))
        except OSError as error:
            files.remove(draft, inside=self._attempts)
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT):
                raise
            # NFS can report failure for a rename that it repeated.
            holder = self.attempt(attempt.number)
            return holder.is_from(attempt.token, attempt.job_id) and holder.start_time == attempt.start_time
        return True

    def record(self, attempt: Attempt) -> None:
        name = "end.json" if attempt.outcome else "start.json"
        files.write_json(f"{self.attempt_dir(attempt.number)}/{name}", encode(attempt), durable=bool(attempt.outcome))

    def record_time(self, number: int, *, end: bool = False) -> float:
        """Return when a record was written, by the file server's clock, or 0 if it was not."""
        written = files.stamp(f"{self.attempt_dir(number)}/{'end' if end else 'start'}.json")
        return written.time if written else 0

    def is_superseded(self, number: int) -> bool:
        return max(self.attempt_numbers(), default=0) > number

    def holds(self) -> list[Hold]:
        found = (files.read_json(f"{self.holds_dir}/{name}") for name in files.names(self.holds_dir))
        return [decode(Hold, data) for data in found if data]

    def collect_init_files(self) -> None:
        """Remove every init file. Only for a caller who knows that no attempt is using one."""
        for name in files.names(self.init_dir):
            files.remove(f"{self.init_dir}/{name}", inside=self.path)
