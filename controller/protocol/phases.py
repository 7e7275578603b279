"""A run's phase, and the reason for it. docs/architecture.md has the table of which follows which."""

from enum import Enum


class Word(str, Enum):
    """An enum that is stored and printed as its value, like the StrEnum that Python 3.9 lacks."""

    def __str__(self) -> str:
        return str(self.value)


class Phase(Word):
    PENDING = "Pending"
    QUEUED = "Queued"
    RUNNING = "Running"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    CANCELLED = "Cancelled"
    EARLY_STOPPED = "EarlyStopped"


WITH_RESULT = (Phase.SUCCEEDED, Phase.EARLY_STOPPED)
OVER = frozenset({*WITH_RESULT, Phase.FAILED, Phase.CANCELLED})


class Reason(Word):
    """ctl's own reasons. A run's reason can also be an attempt's Outcome, or why Slurm keeps its job waiting."""

    AWAITING_RECORD = "AwaitingRecord"
    BACK_OFF = "BackOff"
    BAD_CHECKPOINT = "BadCheckpoint"
    BUDGET_SPENT = "BudgetSpent"
    CANCELLED = "Cancelled"
    DEPENDENCY_FAILED = "DependencyFailed"
    DEPENDENCY_MISSING = "DependencyMissing"
    EARLY_STOPPED = "EarlyStopped"
    FIRST_TRIALS_FAILED = "FirstTrialsFailed"
    FOLDER_TAKEN = "FolderTaken"
    INTERNAL_ERROR = "InternalError"
    LAUNCH_FAILURE = "LaunchFailure"
    MAX_GPUS = "MaxGpus"
    MAX_PARALLEL = "MaxParallel"
    MISSING_INPUT = "MissingInput"
    NO_PROGRESS = "NoProgress"
    NO_RESULT = "NoResult"
    OUT_OF_PATIENCE = "OutOfPatience"
    PROMOTED = "Promoted"
    REJECTED = "Rejected"
    RESTARTING = "Restarting"
    RETIRED = "Retired"
    SAVING = "Saving"
    SINGLETON = "Singleton"
    SLOTS = "Slots"
    STARTING = "Starting"
    STOPPING = "Stopping"
    SUBMIT_DEFERRED = "SubmitDeferred"
    SUBMIT_LIMIT = "SubmitLimit"
    SUBMITTING = "Submitting"
    SUCCEEDED = "Succeeded"
    SUSPENDED = "Suspended"
    SUSPENDED_BY_SLURM = "SuspendedBySlurm"
    SWEEP_STOPPED = "SweepStopped"
    TRIALS_FAILED = "TrialsFailed"
    TWIN = "Twin"
    WAITING_FOR_CHECKPOINTS = "WaitingForCheckpoints"
    WAITING_FOR_JOBS = "WaitingForJobs"
    WAITING_FOR_OLD_RUN = "WaitingForOldRun"


WAITING_FOR_SUBMITTER = frozenset(
    {Reason.SUBMIT_LIMIT, Reason.SUBMIT_DEFERRED, Reason.MAX_PARALLEL, Reason.MAX_GPUS, Reason.SINGLETON}
)
BLOCKED_BY_DEPENDENCY = frozenset({Reason.DEPENDENCY_MISSING, Reason.DEPENDENCY_FAILED})
WAITING_FOR_DEPENDENCY = BLOCKED_BY_DEPENDENCY | {Reason.WAITING_FOR_JOBS}
