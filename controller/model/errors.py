"""Every failure that ctl expects. The message names the cause and the remedy, and is shown as it is."""

import re
from collections.abc import Iterable


class CtlError(Exception):
    @property
    def lines(self) -> list[str]:
        return [str(self)]


class Refused(CtlError):
    """Input that cannot be accepted, with every reason at once. Nothing was stored."""

    def __init__(self, problems: Iterable[object]) -> None:
        self.problems = list(dict.fromkeys(map(str, problems)))
        super().__init__("\n".join(self.problems))

    @property
    def lines(self) -> list[str]:
        return self.problems


class NotFound(CtlError):
    pass


class StoreError(CtlError):
    """The database cannot be used just now."""


class LeaseLost(CtlError):
    """Another controller has taken over."""


class Unanswered(CtlError):
    """A scheduler did not answer. That says nothing about any job."""


def describe_os_error(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.filename and error.strerror else str(error)


def suggestion(word: str, known: Iterable[str], *, otherwise: str = "") -> str:
    """Return a remedy for a misspelt name, beginning with a semicolon."""
    import difflib  # only a command that fails needs it

    plain = {re.sub(r"[-_]", "", name).lower(): name for name in known}
    typed = re.sub(r"[-_]", "", word).lower()
    longer = [name for name in plain if len(typed) > 2 and name.startswith(typed)]  # gpus, for gpusPerNode
    close = longer or difflib.get_close_matches(typed, plain, n=1, cutoff=0.7)
    if close:
        return f"; did you mean {plain[close[0]]}?"
    return f"; {otherwise}" if otherwise else ""
