"""A run's metrics as users see them: the latest values, the progress, and the curves."""

import bisect
import contextlib
import threading
from collections.abc import Iterable
from typing import NamedTuple

from controller.model import resolve
from controller.model.errors import CtlError, NotFound
from controller.model.run import Run
from controller.protocol.codec import Doc
from controller.protocol.metrics import summary
from controller.protocol.metrics.formats import NON_NUMBERS, Record, Value
from controller.protocol.metrics.reader import Cursors, Reader, paths_of
from controller.reconcile import metrics

_MOST_CACHED = 200


class Latest(NamedTuple):
    values: Doc = {}
    step: float | None = None
    total: int | None = None
    seconds_left: float | None = None


class Curve:
    """One metric's values, by step."""

    def __init__(self) -> None:
        self.steps: list[float] = []
        self.values: list[Value] = []

    def add(self, step: float, value: Value) -> None:
        """Add a point. A step that is redone after a restart replaces the old one, and all that came after it."""
        if self.steps and step <= self.steps[-1]:
            keep = bisect.bisect_left(self.steps, step)
            del self.steps[keep:], self.values[keep:]
        self.steps.append(step)
        self.values.append(value)

    def thinned(self, most: int) -> list[tuple[float, Value]]:
        """Return about this many points, keeping the lowest and highest of each stretch, and any that diverged."""
        size, kept = -(-2 * len(self.steps) // most), {0, len(self.steps) - 1}
        for start in range(0, len(self.steps), size):
            stretch = range(start, min(start + size, len(self.steps)))
            numbers = [at for at in stretch if not isinstance(self.values[at], str)]
            kept |= (
                {min(numbers, key=self.values.__getitem__), max(numbers, key=self.values.__getitem__)}
                if numbers
                else set()
            )
            kept |= {next((at for at in stretch if isinstance(self.values[at], str)), 0)}
        return [(self.steps[at], self.values[at]) for at in sorted(kept)]


class Curves:
    """One run's curves. Each `refresh` reads only what is new."""

    def __init__(self) -> None:
        self.by_name: dict[str, Curve] = {}
        self._cursors: Cursors = {}
        self._step: float | None = None
        self._count = 0

    def refresh(self, run: Run) -> dict[str, Curve]:
        if run.collected:
            raise NotFound(f"the folder of job/{run.job} has been collected, with its metrics")
        source = resolve.metrics_source(run.definition)
        reader = Reader(source, self._cursors, metrics.parse_events, is_final=run.open_attempt is None)
        self._take(reader.read(paths_of(run.folder, source)), source.step)
        self._cursors = reader.cursors
        if not any(offset for offset, _ in self._cursors.values()):  # a document that is read whole each time
            self._count = 0
        return self.by_name

    def _take(self, records: Iterable[Record], key: str) -> None:
        for step, record in summary.with_steps(records, key, self._step):
            self._step, self._count = step, self._count + 1
            for name, value in record.items():
                is_plotted = name != key and (not isinstance(value, str) or value in NON_NUMBERS)
                if is_plotted and name not in self.by_name and len(self.by_name) < summary.MOST_METRICS:
                    self.by_name[name] = Curve()
                if is_plotted and name in self.by_name:
                    self.by_name[name].add(self._count if step is None else step, value)


class CurveCache:
    """The curves of the runs that a dashboard has shown lately."""

    def __init__(self) -> None:
        self._curves: dict[object, Curves] = {}
        self._lock = threading.Lock()

    def points(self, run: Run, most: int) -> dict[str, list[tuple[float, Value]]]:
        key = (run.folder.path, metrics.source_mark(run))
        with self._lock:
            curves = self._curves.pop(key, Curves())
            self._curves[key] = curves
            if len(self._curves) > _MOST_CACHED:
                del self._curves[next(iter(self._curves))]
            return {name: curve.thinned(most) for name, curve in curves.refresh(run).items()}


def latest(run: Run) -> Latest:
    """Return the run's latest values. Those of a run at rest come from its records, which cost no file request."""
    last, total = run.attempts[-1] if run.attempts else None, run.total_steps or None
    if last is None:
        return Latest(total=total)
    if not run.collected and (last.outcome is None or (run.definition.spec.metrics and not last.metrics)):
        with contextlib.suppress(OSError, CtlError):
            read = metrics.read(run)
            left = read.seconds_left(total) if total and last.outcome is None else None
            return Latest(read.numbers, read.step, total, left)
    return Latest(last.metrics, last.step, total)


def main_metric(run: Run, names: Iterable[str], objective: str = "") -> str:
    """Return the metric to show first: the sweep's objective, or else a loss, or else the first."""
    others = [name for name in names if name not in (resolve.metrics_source(run.definition).step, "epoch")]
    return next((name for name in (objective, "loss") if name in others), "") or next(
        (name for name in others if "loss" in name.lower()), others[0] if others else ""
    )


def by_step(label: str, curves: dict[str, Curve], names: Iterable[str] = ()) -> list[Doc]:
    """Return a run's values as `ctl metrics -o json` prints them."""
    rows: dict[float, Doc] = {}
    for name in (name for name in names or curves if name in curves):
        for step, value in zip(curves[name].steps, curves[name].values, strict=True):
            rows.setdefault(step, {})[name] = value
    return [{"name": label, "step": step, "values": values} for step, values in sorted(rows.items())]
