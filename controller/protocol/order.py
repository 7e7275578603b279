"""An order: the file that tells runners what to run. There is one for each sbatch call.

It is also how the controller reaches a job afterwards. It rewrites the policy when the user edits it, and marks
an entry `stop`. So a sweep of any size is submitted, edited and stopped without a file for each trial.
"""

import functools
from typing import Any, NamedTuple, Optional

from . import files
from .codec import Doc, decode, encode

FORMAT = 1
DEFAULT_LEAD = 120.0
PLAIN_GRACE = 10.0  # between TERM and KILL, for a program that does not checkpoint


class Container(NamedTuple):
    image: str
    runtime: str
    mounts: tuple[str, ...] = ()


class Launch(NamedTuple):
    """What runs and how it is started. Strings may still hold placeholders."""

    project: str
    user: str
    work: str  # digest of what the user wrote about what runs
    launcher: str = "once"
    command: Any = None  # a list, or a bash script
    python: Optional[Doc] = None
    params: Doc = {}
    env: Doc = {}
    files: Doc = {}
    secrets: Doc = {}
    after: Doc = {}
    working_dir: str = ""
    container: Optional[Container] = None
    setup: str = ""
    task_setup: str = ""
    tasks_per_domain: int = 0
    interface: str = ""
    nodes: int = 1
    tasks_per_node: int = 1
    gpus_per_node: int = 0
    cpus_per_task: int = 0
    time: float = 0
    srun_args: tuple[str, ...] = ()

    @property
    def world_size(self) -> int:
        return 1 if self.launcher == "once" else self.nodes * self.tasks_per_node


class Checkpointing(NamedTuple):
    path: str = ""
    order_by: str = "name"
    complete_when: str = ""
    incomplete_when: str = ""
    resume_args: tuple[str, ...] = ()
    lead: Optional[float] = None
    keep: int = 0


class Rule(NamedTuple):
    action: str
    exit_codes: tuple[int, ...] = ()
    log_matches: str = ""
    avoid_node: bool = False


class Liveness(NamedTuple):
    silent_for: float
    startup_grace: float = 0
    file: str = ""


class Policy(NamedTuple):
    """What happens when the program stops. A budget of None is unlimited."""

    checkpoint: Optional[Checkpointing] = None
    signal: str = "TERM"
    preemptions: Optional[int] = None
    timeouts: Optional[int] = 0
    node_failures: Optional[int] = 10
    errors: Optional[int] = 0
    backoff: float = 10
    rules: tuple[Rule, ...] = ()
    requeue: bool = True
    done_when: str = ""
    liveness: Optional[Liveness] = None

    def lead(self, limit: float = 0) -> float:
        """Seconds between the warning and the kill."""
        if self.checkpoint is None:
            return PLAIN_GRACE
        if self.checkpoint.lead is not None and not 0 < limit <= self.checkpoint.lead:
            return self.checkpoint.lead
        return min(DEFAULT_LEAD, limit / 4) if limit else DEFAULT_LEAD


class Entry(NamedTuple):
    """One run in an order. Its place in the list is its array index."""

    run: str
    job: str
    point: Doc = {}
    epoch: int = 0
    closed: int = 0  # attempts up to this number are over, whatever their records say
    outcomes: Doc = {}  # the controller's word on attempts that could not speak for themselves
    stop: bool = False
    cancelled: bool = False  # by the controller, which without its database would take that for a person's doing


class Order(NamedTuple):
    format: int
    token: str
    launch: Launch
    policy: Policy
    environment: str  # the file that holds it
    basis: Doc  # the controller's own notes, with which it adopts the submission after losing its database
    entries: list[Doc]  # left encoded, since a runner wants one in a thousand

    def entry(self, task: Optional[int]) -> Entry:
        return decode(Entry, self.entries[task or 0])


def read_order(path: str) -> Optional[Order]:
    data = files.read_json(path)
    return decode(Order, data) if data else None


def current_order(path: str) -> Order:
    """For a runner, which asks every second, and in a pool for every trial. It is parsed only when it has changed."""
    return _order_as_of(path, files.stamp(path))


@functools.lru_cache(maxsize=4)
def _order_as_of(path: str, stamp: object) -> Order:
    order = read_order(path) if stamp else None
    if order is None:
        raise FileNotFoundError(f"cannot read {path}; is this folder shared with the compute nodes?")
    return order


def write_order(path: str, order: Order) -> None:
    files.write_json(path, encode(order), mode=0o600)
