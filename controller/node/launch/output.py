"""A task's output on its way to the log, when there are secrets to keep out of it."""

import contextlib
import os
from collections.abc import Iterable

MASK = b"***"


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = sorted({os.fsencode(secret) for secret in secrets if secret}, key=len, reverse=True)
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        """What is safe to write now. An ending that could start a secret waits for more; b"" flushes it."""
        data = self._held + chunk
        for secret in self._secrets:
            data = data.replace(secret, MASK)
        starts = (size for secret in self._secrets for size in range(1, len(secret)) if data.endswith(secret[:size]))
        cut = len(data) - (max(starts, default=0) if chunk else 0)
        self._held = data[cut:]
        return data[:cut]


class RedactedLog:
    def __init__(self, log: int, secrets: Iterable[str]) -> None:
        self._log = log
        self._redactor = Redactor(secrets)
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)

    def fileno(self) -> int:
        return self._reader

    def pump(self) -> bool:
        try:
            chunk = os.read(self._reader, 1 << 16)
        except BlockingIOError:
            return False
        self._write(self._redactor.feed(chunk))
        return True

    def finish(self) -> None:
        while self.pump():
            pass
        self._write(self._redactor.feed(b""))

    def _write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # on a full disk, lose output and not the run
            os.write(self._log, data)


def open_log(path: str) -> int:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
