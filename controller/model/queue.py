"""What passes between ctl and a scheduler. Every back end speaks of states in Slurm's words."""

from enum import Enum
from typing import NamedTuple

from controller.model.resolve import Request

# Any other word, known or not, means that the job is live.
ENDED = frozenset(
    {"COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY"}
)
WAITING = frozenset({"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT", "RESV_DEL_HOLD"})
UNLISTED = -1  # as a task: any task of this array that is not listed by itself


class QueueEntry(NamedTuple):
    """One job, or one array task, as a scheduler reports it."""

    token: str
    task: int | None
    job_id: str
    state: str
    reason: str = ""
    restarts: int = 0
    nodes: str = ""
    exit_code: int = 0  # 128 and up for a signal
    start_time: float | None = None  # an estimate, while it waits

    @property
    def is_live(self) -> bool:
        return self.state not in ENDED


class Batch(NamedTuple):
    """One call to a scheduler: a job, or an array."""

    token: str
    name: str
    request: Request
    script: str
    order: str
    output: str
    directory: str
    environment: dict[str, str]
    size: int = 0  # of the array; 0 for a single job
    throttle: int = 0


class Answer(Enum):
    ACCEPTED = "accepted"
    REJECTED = "rejected for good"
    DEFERRED = "refused for now"
    TOO_MANY = "refused for now, though a smaller batch might do"
    UNKNOWN = "the job may or may not exist"


class Reply(NamedTuple):
    answer: Answer
    job_id: str = ""
    message: str = ""
    is_strange: bool = False  # an error that we do not know, which may be a refusal that will never change


def array_id(job_id: str) -> str:
    """Return `7` for the task `7_3`. A plain job's id is its own."""
    return job_id.partition("_")[0]


def slurm_name(job: str, token: str) -> str:
    """Return a job's name in Slurm. The token goes in the name because names, unlike comments, reach accounting."""
    return f"{job}.{token}"


def token_in(name: str) -> str:
    return name.rpartition(".")[2]
