"""A run's folder. The top is the program's; `logs/` and `.ctl/` are ours."""

import contextlib
import errno
import os
from collections.abc import Container
from typing import Optional

from . import files
from .codec import decode, encode
from .records import Attempt


class RunFolder:
    def __init__(self, root: str, run_id: str) -> None:
        self.root = root
        self.id = run_id
        self.path = f"{root}/{run_id}"
        self.init_dir = f"{self.path}/.ctl/init"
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

    def attempt_numbers(self) -> list[int]:
        return sorted(int(name) for name in files.names(self._attempts) if name.isdecimal())

    def attempts(self, known: Container[int] = ()) -> list[Attempt]:
        return [self.attempt(number) for number in self.attempt_numbers() if number not in known]

    def attempt(self, number: int) -> Attempt:
        """Its fullest readable record. A torn record counts as one that was never written."""
        for name in ("end.json", "start.json"):
            with contextlib.suppress(TypeError, ValueError):
                if data := files.read_json(f"{self.attempt_dir(number)}/{name}"):
                    return decode(Attempt, data)
        return Attempt(number)

    def claim(self, attempt: Attempt) -> bool:
        """Take the attempt's number, or learn that another runner has.

        Renaming onto a folder that is not empty fails. That is as atomic as mkdir, and the claim names its
        holder from the first instant.
        """
        draft = f"{self._attempts}/.claim-{os.urandom(6).hex()}"
        os.makedirs(draft)
        files.write_json(f"{draft}/start.json", encode(attempt))
        try:
            os.rename(draft, self.attempt_dir(attempt.number))
        except OSError as error:
            files.remove(draft, inside=self._attempts)
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT):
                raise
            return self.attempt(attempt.number) == attempt  # NFS can report failure for a rename that it repeated
        return True

    def record(self, attempt: Attempt) -> None:
        name = "end.json" if attempt.outcome else "start.json"
        files.write_json(f"{self.attempt_dir(attempt.number)}/{name}", encode(attempt), durable=bool(attempt.outcome))

    def is_superseded(self, number: int) -> bool:
        return os.path.isdir(self.attempt_dir(number + 1))

    def beat(self, number: int) -> None:
        path = f"{self.attempt_dir(number)}/heartbeat"
        with contextlib.suppress(OSError):  # a file system that stumbles is no reason to end the attempt
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666))
            os.utime(path)

    def pulse(self, number: int) -> Optional[tuple[int, int, int]]:
        """Changes with every beat. Only changes count, so the nodes' clocks need not agree."""
        return files.stamp(f"{self.attempt_dir(number)}/heartbeat")

    def collect_init_files(self) -> None:
        """Only for a caller who knows that no attempt is using them."""
        for name in files.names(self.init_dir):
            files.remove(f"{self.init_dir}/{name}", inside=self.path)
