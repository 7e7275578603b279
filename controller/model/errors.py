"""Every failure that ctl expects. The message names the cause and the remedy, and is shown as it is."""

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
