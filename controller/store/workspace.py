"""The state folder."""

import contextlib
import os
import sys
import time
from functools import cached_property

from controller.model.definition import digest
from controller.model.errors import CtlError
from controller.protocol import files
from controller.protocol.codec import Doc
from controller.protocol.shared_dir import post_note
from controller.store.locks import locked

_CLOCK_SECONDS = 600.0


class Workspace:
    def __init__(self, path: str) -> None:
        self.path = os.path.realpath(os.path.expanduser(path))
        self.database = f"{self.path}/ctl.db"
        self.config = f"{self.path}/config.yaml"
        self.inbox = f"{self.path}/inbox"
        self.runs = f"{self.path}/runs"
        self.apply_lock = f"{self.path}/apply.lock"
        self.service_environment = f"{self.path}/service-environment.json"
        self._site = f"{self.path}/site.json"
        self._clock_offset, self._clock_expiry = 0.0, 0.0

    @classmethod
    def find(cls, given: str | None = None) -> "Workspace":
        if given := given or os.environ.get("CTL_STATE"):
            return cls(given)
        folder = os.getcwd()
        while not os.path.isfile(f"{folder}/state/config.yaml"):
            if folder == "/":
                return cls(os.path.join(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "ctl"))
            folder = os.path.dirname(folder)
        return cls(f"{folder}/state")

    def create(self) -> None:
        """Make the folder. It holds saved environments, so it is private to its user."""
        try:
            os.makedirs(self.inbox, mode=0o700, exist_ok=True)
            if os.stat(self.path).st_mode & 0o077:
                os.chmod(self.path, 0o700)
            if not files.exists(self._site):
                self.remember(tag=self.tag)
        except OSError as error:
            raise CtlError(
                f"cannot use the state folder {self.path}: {error.strerror}; fix that, or set --state"
            ) from None

    @cached_property
    def tag(self) -> str:
        """Marks this workspace's jobs. It comes from the path, to outlast a loss, and is kept, to outlast a move."""
        return str(self.remembered().get("tag") or digest(self.path)[:6])

    def now(self) -> float:
        """Return the time by the file server's clock. All stored times are by that, so no two hosts' are compared."""
        if time.monotonic() >= self._clock_expiry:
            self._clock_expiry = time.monotonic() + _CLOCK_SECONDS
            with contextlib.suppress(OSError):
                before, server, after = time.time(), files.server_time(self.inbox), time.time()
                self._clock_offset = 0 if before - 2 <= server <= after + 2 else server - after
        return time.time() + self._clock_offset

    def remembered(self) -> Doc:
        """Return what was settled at first use.

        It lives outside the database, so that losing that changes no choice.
        """
        return files.read_json(self._site) or {}

    def remember(self, **facts: str) -> None:
        files.write_json(self._site, self.remembered() | facts)

    def command(self, *arguments: str) -> list[str]:
        """Return the command for this ctl on this state folder, for a hook or a service, which has no PATH to
        speak of.
        """
        return [sys.executable, "-P", "-m", "controller", "--state", self.path, *arguments]

    def lock(self, path: str) -> contextlib.AbstractContextManager[object]:
        """Return a lock for slow work on files in this folder."""
        return locked(path, patience=900, abandoned=600)

    def wake(self) -> None:
        post_note(self.inbox, "wake")
