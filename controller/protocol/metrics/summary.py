"""A run's latest metrics, kept in its folder with the place up to which its files have been read.

While the program runs, the runner keeps the summary up to date, so the head node has almost nothing left to read.
Anyone may update it: each version is whole, and says itself what it covers.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Optional

from .. import files
from ..codec import Doc, decode, encode
from ..order import MetricsSource
from ..run_folder import RunFolder
from .formats import NON_NUMBERS, Record
from .reader import EventParser, Reader, is_event_file, paths_of

MOST_METRICS = 1000
_WORTH_SAVING = 1 << 16  # bytes that a later reader is spared


class Summary(NamedTuple):
    source: Optional[MetricsSource] = None
    cursors: Doc = {}
    latest: Doc = {}
    step: Optional[float] = None
    rungs: tuple[object, ...] = ()  # the judged metric's values at the steps that early stopping compares
    pace: tuple[float, ...] = ()  # an attempt's number; the step and time at its first reading; the time at its last

    @property
    def numbers(self) -> Doc:
        """The latest values, without those that are plain text."""
        return {
            name: value for name, value in self.latest.items() if not isinstance(value, str) or value in NON_NUMBERS
        }

    def seconds_left(self, total: float) -> Optional[float]:
        if not self.pace or self.step is None or self.step <= self.pace[1]:
            return None
        _, first_step, first_time, last_time = self.pace
        return max(0.0, total - self.step) * (last_time - first_time) / (self.step - first_step)


def with_steps(records: Iterable[Record], key: str, step: Optional[float]) -> Iterator[tuple[Optional[float], Record]]:
    """Yield each record with its step. One that names none is of the step before it."""
    for record in records:
        given = record.get(key)
        step = given if isinstance(given, (int, float)) else step
        yield step, record


def absorb(summary: Summary, source: MetricsSource, records: Iterable[Record]) -> Summary:
    latest, rungs, step = dict(summary.latest), list(summary.rungs), summary.step
    for step, record in with_steps(records, source.step, summary.step):
        is_full = len(latest) >= MOST_METRICS
        latest.update({name: value for name, value in record.items() if name in latest} if is_full else record)
        if step is not None and source.judged_by in record:
            while rungs and step <= source.min_step * source.factor ** (len(rungs) - 1):
                rungs.pop()  # this step is being redone after a restart
            while step >= source.min_step * source.factor ** len(rungs):
                rungs.append(record[source.judged_by])
    return summary._replace(latest=latest, rungs=tuple(rungs), step=step)


def update(
    folder: RunFolder,
    source: MetricsSource,
    attempt: int,
    events: Optional[EventParser] = None,
    *,
    is_final: bool = False,
) -> Summary:
    """Read what is new, and return the summary. Without `events`, TensorBoard's files are left to someone with it."""
    paths = paths_of(folder, source)
    if not paths or (events is None and any(map(is_event_file, paths))):
        return Summary()
    source = source._replace(is_live=False)
    before = decode(Summary, files.read_json(folder.metrics_summary) or {})
    before = before if before.source == source else Summary(source)
    reader = Reader(source, before.cursors, events, is_final=is_final)
    after = absorb(before, source, reader.read(paths))._replace(cursors=reader.cursors)
    if after.step is not None and after.step != before.step:
        goes_on = before.pace and before.pace[0] == attempt and after.step > before.pace[1]
        after = after._replace(
            pace=(*(before.pace[:3] if goes_on else (attempt, after.step, reader.written)), reader.written)
        )
    is_small = sum(offset for offset, _ in after.cursors.values()) < _WORTH_SAVING and not after.rungs
    if after != before and not (is_final and is_small):
        with contextlib.suppress(OSError):  # it only saves work
            files.write_json(folder.metrics_summary, encode(after))
    return after
