"""What a pass has seen of one run, and what it may do about it."""

from typing import NamedTuple

from controller.model.definition import Target
from controller.model.queue import QueueEntry
from controller.model.run import Input, Run, Submission, Tombstone
from controller.protocol.phases import Phase
from controller.protocol.records import Attempt
from controller.protocol.shared_dir import SharedDir


class Records(NamedTuple):
    """From the run's folder."""

    attempts: tuple[Attempt, ...] = ()
    tombstone: Tombstone | None = None
    other_owner: str = ""  # another workspace that has run in this folder, and still exists
    inputs: tuple[Input, ...] = ()  # of its last attempt, which may be of a submission that the database has lost
    early_stop: str = ""  # read only for a run that the database does not know yet


class UntrackedJob(NamedTuple):
    """A live job for this run that is not its submission: a twin, or one that a lost database knew of."""

    queue_entry: QueueEntry
    submission: Submission
    revoked: bool


class Observation(NamedTuple):
    answered: float | None = None  # when the scheduler answered, if it did in this pass
    queue_entry: QueueEntry | None = None
    accounted: QueueEntry | None = None  # asked for only when the queue does not explain how the job ended
    array_known: bool = False  # the queue lists other tasks of its array
    never_ran: bool = False  # accounting lists other tasks of its array, and not this one
    untracked: tuple[UntrackedJob, ...] = ()
    records: Records | None = None  # None if the folder was not read
    output: str = ""  # the last words of a submission that made no attempt
    we_cancelled: bool = False  # the job of an open attempt that has no submission, as its order says
    cluster: str = ""  # the name of the one that answered
    was_watched: bool = True  # the last answer was too recent for a job to have run and been forgotten since


class Prerequisites(NamedTuple):
    after: tuple[tuple[str, Phase | None], ...] = ()
    predecessor: str = ""  # an earlier run of the same Job that is still in the queue


class Revoke(NamedTuple):
    """Mark an order's entry: its runner stops gracefully, or never starts."""

    shared_dir: SharedDir
    token: str
    task: int | None
    cancelling: bool = False  # a Cancel follows
    otherwise: "Cancel | None" = None  # what to do instead if the order cannot be written, as on a full disk


class Cancel(NamedTuple):
    target: Target
    queue_entry: QueueEntry


class Step(NamedTuple):
    run: Run
    # Done before the commit. Once the run is without its submission, nothing would remember to do it.
    revocations: tuple[Revoke, ...] = ()
    # Done after it, since ctl records a stop before it signals.
    stops: tuple[Revoke | Cancel, ...] = ()
    ready: bool = False  # to be submitted
    wake: float | None = None  # when to look again, if the usual poll is too late
    shortens_hold: bool = False  # Slurm has requeued its job, and would hold it for longer than need be
    updates_job: bool = False  # its waiting job is to be edited in the queue
