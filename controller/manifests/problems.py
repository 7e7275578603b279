"""Problems in a spec, each with its place."""

from typing import NamedTuple

Path = tuple[str | int, ...]


class Problem(NamedTuple):
    file: str
    line: int
    path: Path
    message: str

    def __str__(self) -> str:
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.path).lstrip(".")
        place = f"{self.file}:{self.line}" if self.line and self.file else self.file
        return ": ".join(filter(None, (place, field, self.message)))
