"""Telling a hung program from a busy one."""

import contextlib
from collections.abc import Callable
from typing import Any, Optional

from ...protocol import files
from ...protocol.order import Liveness

_LONGEST_TICK = 5.0


class Watchdog:
    def __init__(self, paths: Callable[[str], list[str]], now: float) -> None:
        """`paths` gives the files to watch, for a `liveness.file` that may be empty."""
        self._paths = paths
        self._last_tick = now
        self._age = 0.0
        self._silence = 0.0
        self._looked = 0.0
        self._signs: Any = None

    def is_hung(self, rules: Optional[Liveness], now: float) -> bool:
        # Time is added up tick by tick, so a stretch in which the job was suspended hardly counts.
        step = now - self._last_tick if now - self._last_tick < _LONGEST_TICK else 0
        self._last_tick = now
        self._age += step
        self._silence += step
        if rules is None or self._age - self._looked < rules.silent_for / 10:
            return False
        self._looked = self._age
        with contextlib.suppress(OSError):  # a file that we cannot see proves nothing
            signs = [files.stamp(path) for path in self._paths(rules.file)]
            if signs == self._signs:
                return self._silence >= rules.silent_for and self._age >= rules.startup_grace
            self._signs, self._silence = signs, 0.0
        return False
