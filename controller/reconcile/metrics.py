"""Reading a run's metrics on the head node, where TensorBoard's files can be read too."""

import importlib.util
import struct

from controller.model import resolve
from controller.model.definition import digest
from controller.model.errors import CtlError
from controller.model.run import Run, Score
from controller.model.spec.sweep import Objective
from controller.plan import objective
from controller.protocol import files
from controller.protocol.metrics import formats, summary
from controller.protocol.metrics.formats import Record
from controller.protocol.metrics.reader import LONGEST_LINE
from controller.protocol.metrics.summary import Summary
from controller.protocol.order import MetricsSource

_HEADER, _FOOTER = 12, 4  # around each event: its length with a checksum, and its own checksum


class MissingExtra(CtlError, ImportError):
    pass


def read(run: Run) -> Summary:
    source = resolve.metrics_source(run.definition)
    return summary.update(run.folder, source, run.last_number, parse_events, is_final=run.open_attempt is None)


def source_mark(run: Run) -> str:
    source = resolve.metrics_source(run.definition)._replace(is_live=False)
    return "" if source == MetricsSource() else digest(source)


def score(run: Run, goal: Objective) -> Score:
    """Return a finished trial's value. It is read once, so a file system that stumbles raises OSError."""
    if goal.log_matches:
        found = objective.from_log(goal, files.read_tail(run.folder.log(run.last_number)))
    else:
        source, latest = resolve.metrics_source(run.definition), read(run)
        where, is_there = "matching log line" if source.log_matches else source.file, bool(latest.cursors)
        found = objective.from_metrics(goal, latest.latest, where, is_there=is_there and not source.log_matches)
        found = found._replace(rungs=latest.rungs)
    return found._replace(source=source_mark(run))


def parse_events(chunk: bytes) -> tuple[list[Record], int]:
    """Return the scalars in the whole events of a chunk of a TensorBoard file, and how many bytes those take."""
    if importlib.util.find_spec("tensorboard") is None:
        raise MissingExtra("TensorBoard's files need its library beside ctl: pip install 'slurm-ctl[tensorboard]'")
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.util.tensor_util import make_ndarray

    records, used = list[Record](), 0
    while used + _HEADER <= len(chunk):
        end = used + _HEADER + struct.unpack_from("<Q", chunk, used)[0]
        if end + _FOOTER > len(chunk):
            is_huge = used == 0 and end > LONGEST_LINE  # an image or a graph, which holds no scalar
            return records, end + _FOOTER if is_huge else used
        try:
            event = Event.FromString(chunk[used + _HEADER : end])
        except DecodeError:
            break
        scalars = {
            each.tag: each.simple_value if each.HasField("simple_value") else make_ndarray(each.tensor).item()
            for each in event.summary.value
            if each.HasField("simple_value") or (each.HasField("tensor") and not each.tensor.tensor_shape.dim)
        }
        if scalars:
            records.append({"step": event.step, **{tag: formats.value_of(value) for tag, value in scalars.items()}})
        used = end + _FOOTER
    return records, used
