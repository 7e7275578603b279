"""The record of one attempt. The runner writes it into the run folder; the controller copies it into the store."""

from typing import NamedTuple, Optional

from .codec import Doc
from .phases import Word

# The runner's exit codes. After the first two, its records are complete.
EXIT_DONE = 0
EXIT_UNFINISHED = 1
EXIT_BROKEN = 70
EXIT_REQUEUE = 75  # only a spool's dispatcher sees this one


class Outcome(Word):
    SUCCEEDED = "Succeeded"
    PREEMPTED = "Preempted"
    TIME_LIMIT = "TimeLimit"
    UNFINISHED = "Unfinished"
    NODE_FAILURE = "NodeFailure"
    LOST = "Lost"
    OUT_OF_MEMORY = "OutOfMemory"
    ERROR = "Error"
    HUNG = "Hung"
    CANCELLED = "Cancelled"
    STOPPED = "Stopped"


TIMEOUTS = (Outcome.TIME_LIMIT, Outcome.UNFINISHED)
ERRORS = (Outcome.ERROR, Outcome.OUT_OF_MEMORY, Outcome.HUNG)
LOSSES = (Outcome.NODE_FAILURE, Outcome.LOST)


class Usage(NamedTuple):
    """What an attempt has used on its busiest node."""

    peak_memory: int = 0  # in bytes
    cpus: float = 0  # how many were busy, on average
    gpu_load: Optional[float] = None  # from 0 to 1, on average; None where nvidia-smi does not say


class Attempt(NamedTuple):
    """One start of the program. The start record has no outcome; the end record repeats it with one."""

    number: int
    token: str = ""
    task: Optional[int] = None
    job_id: str = ""
    restarts: int = 0  # how often the scheduler had requeued this submission
    epoch: int = 0  # attempts up to this number were made before the last retry, and cost nothing
    nodes: tuple[str, ...] = ()
    gpus: int = 0
    start_time: float = 0
    checkpoint: Optional[str] = None
    checkpoint_time: float = 0
    warned: Optional[Outcome] = None  # written at once, so the cause outlives a runner that is killed

    outcome: Optional[Outcome] = None
    end_time: Optional[float] = None
    exit_code: Optional[int] = None
    message: str = ""
    failed_rank: Optional[int] = None
    failed_node: str = ""
    progressed: Optional[bool] = None  # whether it left a new checkpoint; None if that is unknown
    saved_time: Optional[float] = None  # when it wrote its last checkpoint
    action: str = ""  # of the restart rule that matched
    avoid_node: bool = False
    foreign_init_files: tuple[str, ...] = ()  # named by the program outside our folders, and so left alone
    inferred: bool = False  # closed by the controller, for want of an end record

    # Runners of earlier releases leave these out.
    cluster: str = ""
    allocation: str = ""  # the id by which srun reaches the nodes: an array task's own, or a trial's pool's
    uuid: str = ""  # of the run
    work: str = ""
    params: Optional[Doc] = None
    commit: str = ""
    dirty: bool = False
    generation: int = 0
    clock_offset: float = 0  # how far the node's clock is ahead of the file server's, by which all times here are given
    queue_seconds: Optional[float] = None  # how long the job could have started but had to wait for nodes
    time_limit: float = 0  # as Slurm granted it
    restarts_in_place: bool = False  # the next attempt follows in the same allocation
    usage: Optional[Usage] = None
    metrics: Doc = {}  # the latest values, when it ended
    step: Optional[float] = None
    warnings: tuple[str, ...] = ()

    def gpu_hours(self, now: float) -> float:
        return self.gpus * max(0.0, (self.end_time or now) - self.start_time) / 3600

    def is_from(self, token: str, job_id: str) -> bool:
        return self.token == token and self.job_id == job_id
