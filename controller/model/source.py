"""A git repository from which specs are applied."""

from typing import NamedTuple


class Source(NamedTuple):
    address: str  # the bare repository's folder, or the remote's URL without its credentials
    repository: str  # where its commits are, on this machine
    branch: str
    path: str
    tried: str = ""
    applied: str = ""
    error: str = ""
    time: float = 0

    @property
    def name(self) -> str:
        return f"{self.address}#{self.branch}:{self.path}"
