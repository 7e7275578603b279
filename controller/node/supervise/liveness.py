"""Telling a hung program from a busy one."""

import contextlib
from collections.abc import Callable
from typing import Optional

from ...protocol import files
from ...protocol.order import Liveness

_LONGEST_TICK = 5.0


class Watchdog:
    def __init__(self, paths: Callable[[str], list[str]], now: float) -> None:
        """Start watching. `paths` gives the files to watch, for a `liveness.file` that may be empty."""
        self._paths = paths
        self._last_tick = now
        self._age = 0.0
        self._silence = 0.0
        self._looked = 0.0
        self._is_hung = False
        self._signs: dict[str, Optional[files.Stamp]] = {}

    def is_hung(self, rules: Optional[Liveness], now: float) -> bool:
        # Time is added up tick by tick, so a stretch in which the job was suspended or stalled hardly counts.
        step = now - self._last_tick if now - self._last_tick < _LONGEST_TICK else 0
        self._last_tick = now
        self._age += step
        self._silence += step
        if rules is None:
            return self._is_hung
        has_just_run_out = self._silence - step < rules.silent_for <= self._silence
        if self._age - self._looked < rules.silent_for / 10 and not has_just_run_out:
            return self._is_hung
        self._looked = self._age
        with contextlib.suppress(OSError):  # a file that we cannot see proves nothing
            # The first sign is enough, so a healthy job costs the file server the same however many ranks it has.
            # Once the first file is still, all are looked at, so that no old change can pass for a new one later.
            for at, path in enumerate(self._paths(rules.file)):
                if (sign := files.stamp(path)) != self._signs.get(path):
                    self._signs[path], self._silence = sign, 0.0
                    if at == 0:
                        break
            self._is_hung = self._silence >= rules.silent_for and self._age >= rules.startup_grace
        return self._is_hung
