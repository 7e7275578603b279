"""What a pass has seen of one run, and what it may do about it."""

from typing import NamedTuple

from controller.model.definition import Target
from controller.model.queue import Sighting
from controller.model.run import Phase, Run, Submission, Tombstone
from controller.runner.depot import Depot
from controller.runner.records import Attempt


class Records(NamedTuple):
    """From the run's folder."""

    attempts: tuple[Attempt, ...] = ()
    tombstone: Tombstone | None = None
    other_owner: str = ""  # another workspace that has run in this folder, and still exists


class Stray(NamedTuple):
    """A live job for this run that is not its submission: a twin, or one that a lost database knew of."""

    sighting: Sighting
    submission: Submission
    revoked: bool


class Seen(NamedTuple):
    answered: float | None = None  # when the scheduler answered, if it did in this pass
    sighting: Sighting | None = None
    accounted: Sighting | None = None  # asked for only when the queue does not explain how the job ended
    array_known: bool = False
    strays: tuple[Stray, ...] = ()
    records: Records | None = None  # None if the folder was not read
    output: str = ""  # the last words of a submission that made no attempt
    we_cancelled: bool = False  # the job of an open attempt that has no submission, as its order says


class Surroundings(NamedTuple):
    after: tuple[tuple[str, Phase | None], ...] = ()
    predecessor: str = ""  # an earlier run of the same Job that is still in the queue


class Revoke(NamedTuple):
    """Mark an order's entry: its runner stops gracefully, or never starts."""

    depot: Depot
    token: str
    task: int | None
    cancelling: bool = False  # a Cancel follows


class Cancel(NamedTuple):
    target: Target
    sighting: Sighting


class Step(NamedTuple):
    run: Run
    # Done before the commit. Once the run is without its submission, nothing would remember to do it.
    let_go: tuple[Revoke, ...] = ()
    # Done after it, since ctl records a stop before it signals.
    stops: tuple[Revoke | Cancel, ...] = ()
    ready: bool = False  # to be submitted
    wake: float | None = None  # when to look again, if the usual poll is too late
