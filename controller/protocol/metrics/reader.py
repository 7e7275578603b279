"""Reading only what is new in a run's metrics files."""

import glob
import os
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO, Optional

from .. import files
from ..checkpoint_names import natural_key
from ..order import MetricsSource
from ..run_folder import RunFolder
from . import formats
from .formats import Record

LONGEST_LINE = 4 << 20  # and the most that is read at once
_SAMPLE = 256
_HEAD = 1 << 17  # of a CSV file, in which its header is sought

# Returns the records in the first whole events of a chunk of a TensorBoard file, and how many bytes those take.
EventParser = Callable[[bytes], tuple[list[Record], int]]
Cursors = dict[str, list[int]]  # for each file, how far it has been read, and a checksum of what was read


def paths_of(folder: RunFolder, source: MetricsSource) -> list[str]:
    if source.log_matches:
        return [folder.log(number) for number in folder.attempt_numbers()]
    return sorted(
        files.matches(os.path.join(glob.escape(folder.path), os.path.expanduser(source.file))), key=natural_key
    )


def is_event_file(path: str) -> bool:
    return "tfevents" in os.path.basename(path)


class Reader:
    """Yields each record once. `is_final` says that no program is writing, so that a last line needs no newline."""

    def __init__(
        self, source: MetricsSource, cursors: Cursors, events: Optional[EventParser] = None, *, is_final: bool = False
    ) -> None:
        self.cursors = dict(cursors)
        self.written = 0.0  # when the newest file that had news was written, by the file server's clock
        self._source = source
        self._events = events
        self._is_final = is_final

    def read(self, paths: list[str]) -> Iterator[Record]:
        has_gone_back = False  # then later files are read again too, so that their values stay the latest
        for path in paths:
            file = None if os.path.isdir(path) else files.open_to_read(path)
            if file is None:
                continue
            with file:
                offset, checksum = self.cursors.get(path, (0, 0))
                has_gone_back = has_gone_back or (offset > 0 and checksum != _checksum(file, offset))
                start = 0 if has_gone_back else offset
                while True:
                    records, used = self._parse(path, file, start)
                    yield from records
                    self.written = os.fstat(file.fileno()).st_mtime if records else self.written
                    start += used
                    if not used:
                        break
                self.cursors[path] = [start, _checksum(file, start)]

    def _parse(self, path: str, file: BinaryIO, start: int) -> tuple[list[Record], int]:
        """Return the next records, and how many bytes need not be read again."""
        file.seek(start)
        chunk = file.read(LONGEST_LINE)
        if is_event_file(path):
            return self._events(chunk) if self._events else ([], 0)
        used = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1 or (len(chunk) if len(chunk) == LONGEST_LINE else 0)
        is_json = not self._source.log_matches and not path.lower().endswith((".csv", ".tsv"))
        # Half a line of JSON does not parse, but half a number would pass for a whole one.
        text = (chunk[:used] if used or not (is_json or self._is_final) else chunk).decode("utf-8-sig", "replace")
        if self._source.log_matches:
            return formats.from_log(self._source.log_matches, text), used
        if not is_json:
            file.seek(0)
            return formats.from_csv(file.read(_HEAD).decode("utf-8-sig", "replace"), text), used
        first_line = text.lstrip().partition("\n")[0].strip()
        if start == 0 and not (first_line.startswith("{") and formats.from_json(first_line)):
            document = formats.from_json(chunk.decode("utf-8-sig", "replace"))  # one that is rewritten as a whole
            if document or first_line in ("{", "["):
                return document, 0
        return formats.from_json_lines(text), used


def _checksum(file: BinaryIO, end: int) -> int:
    """Return a checksum of the first and last bytes before `end`, which differs if the file has been rewritten."""
    size = min(_SAMPLE, end)
    return zlib.crc32(os.pread(file.fileno(), size, 0) + os.pread(file.fileno(), size, end - size))
