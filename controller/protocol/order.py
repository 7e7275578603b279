"""An order: the file that tells runners what to run. There is one for each sbatch call.

The controller writes it before it calls sbatch. Runners read it when they start, and poll it while they run, since it
is also how the controller reaches a job afterwards: it rewrites the policy when the user edits it, and marks an entry
`stop`. So a sweep of any size is submitted, edited and stopped without a file for each trial.

A field here that has the name of a spec's field is copied from it by model/resolve.py.
"""

import functools
from typing import Any, NamedTuple, Optional

from . import files
from .codec import Doc, decode, encode
from .limits import Limits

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
    interpreter: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    stdin: str = ""
    teardown: str = ""
    tracker: str = ""
    sweep: str = ""
    is_pool: bool = False
    is_counted: bool = False  # the spec says how many tasks each node has, which sbatchArgs might otherwise
    limits: Limits = Limits()
    first_checkpoint: str = ""  # checkpoint.from
    after_values: Doc = {}  # of the placeholders that start with `after.`
    commit: str = ""
    code_changes: str = ""  # the archive of what the snapshot has that the commit has not
    what_ran: Doc = {}  # for the attempt's spec.json
    py_spy: str = ""

    @property
    def uses_pyxis(self) -> bool:
        return self.container is not None and self.container.runtime == "pyxis"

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
    warn: str = "program"
    warn_matching: str = ""
    end_script: bool = False


class Rule(NamedTuple):
    action: str
    exit_codes: tuple[int, ...] = ()
    log_matches: str = ""
    avoid_node: bool = False


class Liveness(NamedTuple):
    silent_for: float
    startup_grace: float = 0
    file: str = ""
    lead: Optional[float] = None


class MetricsSource(NamedTuple):
    file: str = "metrics.json"
    log_matches: str = ""
    step: str = "step"
    is_live: bool = False  # whether the runner reads it while the program runs, and not only at the end
    # For early stopping: the metric that is noted at `min_step`, and again whenever the step has grown by `factor`.
    judged_by: str = ""
    min_step: float = 0
    factor: int = 0


class Policy(NamedTuple):
    """How the program is watched, and what happens when it stops. A number of restarts of None is unlimited."""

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
    metrics: MetricsSource = MetricsSource()
    in_place: bool = False
    requeue_delay: Optional[float] = None  # None leaves Slurm's own
    memory_increases: int = 0  # how often `restart.memory` can still ask for more than it first did
    gpu_hours: float = 0

    def lead(self, limit: float = 0) -> float:
        """Return the seconds between the warning and the kill."""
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
    generation: int = 0
    params: Optional[Doc] = None  # those that the run started with, where a Profile's have changed since
    first_job_id: str = ""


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


def run_params(launch: Launch, entry: Entry) -> Doc:
    return {**launch.params, **entry.point} if entry.params is None else entry.params


def read_order(path: str) -> Optional[Order]:
    data = files.read_json(path)
    return decode(Order, data) if data else None


def current_order(path: str) -> Order:
    """Return the order as it is now. Runners poll it, so it is parsed only when it has changed."""
    return _order_as_of(path, files.stamp(path))


@functools.lru_cache(maxsize=4)
def _order_as_of(path: str, stamp: object) -> Order:
    order = read_order(path) if stamp else None
    if order is None:
        raise FileNotFoundError(f"cannot read {path}; is this folder shared with the compute nodes?")
    return order


def write_order(path: str, order: Order) -> None:
    files.write_json(path, encode(order), mode=0o600)
