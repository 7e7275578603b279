"""A task's output on its way to the log, when there are secrets to keep out of it."""

import contextlib
import os
import threading
from collections.abc import Iterable

MASK = b"***"


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = sorted({os.fsencode(secret) for secret in secrets if secret}, key=len, reverse=True)
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        """Return what is safe to write now. An ending that could start a secret waits for more; b"" flushes it."""
        data = self._held + chunk
        for secret in self._secrets:
            data = data.replace(secret, MASK)
        cut = min((_start_of_prefix(data, secret) for secret in self._secrets if chunk), default=len(data))
        self._held = data[cut:]
        return data[:cut]


def _start_of_prefix(data: bytes, secret: bytes) -> int:
    """Return where the data starts to end with a beginning of the secret, or its length if it does not."""
    at = data.find(secret[:1], max(0, len(data) - len(secret) + 1))
    while at >= 0 and not secret.startswith(data[at:]):
        at = data.find(secret[:1], at + 1)
    return len(data) if at < 0 else at


class RedactedLog:
    """Copies from `writer` to the log in a thread, so that a file system that stalls cannot delay a warning."""

    def __init__(self, log: int, secrets: Iterable[str]) -> None:
        self._log = log
        self._redactor = Redactor(secrets)
        self._reader, self.writer = os.pipe()
        self._thread = threading.Thread(target=self._copy, daemon=True)

    def start(self) -> None:
        os.close(self.writer)
        self._thread.start()

    def finish(self) -> None:
        """Wait for the rest of the output, once the program and its descendants have gone."""
        self._thread.join(20)

    def _copy(self) -> None:
        while True:
            chunk = os.read(self._reader, 1 << 16)
            with contextlib.suppress(OSError):  # on a full disk, lose output and not the run
                os.write(self._log, self._redactor.feed(chunk))
            if not chunk:
                return


def open_log(path: str) -> int:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
