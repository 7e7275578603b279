"""Problems in a spec, each with its place."""

import difflib
import re
from collections.abc import Iterable
from typing import NamedTuple

Path = tuple[str | int, ...]


class Problem(NamedTuple):
    file: str
    line: int
    path: Path
    message: str

    def __str__(self) -> str:
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.path).lstrip(".")
        place = f"{self.file}:{self.line}" if self.line else self.file
        return ": ".join(filter(None, (place, field, self.message)))


def suggestion(word: str, known: Iterable[str], *, otherwise: str = "") -> str:
    """A remedy for a misspelt name, beginning with a semicolon."""
    plain = {re.sub(r"[-_]", "", name).lower(): name for name in known}
    typed = re.sub(r"[-_]", "", word).lower()
    longer = [name for name in plain if len(typed) > 2 and name.startswith(typed)]  # gpus, for gpusPerNode
    close = longer or difflib.get_close_matches(typed, plain, n=1, cutoff=0.7)
    if close:
        return f"; did you mean {plain[close[0]]}?"
    return f"; {otherwise}" if otherwise else ""
