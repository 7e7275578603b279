"""The blocks of a Job's spec that say what happens around its program: warnings, restarts and clean-up."""

from controller.model.spec import kinds as k
from controller.model.spec.fields import Block, Field, Stage

_NOTABLE = k.one_of("Failed", "Succeeded", "Restarted", "Cancelled")


class Checkpoint(Block):
    path = Field(
        k.TEXT,
        "A glob of files or folders, from the run folder unless absolute. "
        "Leave it out if the program resumes by itself.",
        filled_at=Stage.RUN,
    )
    order_by = Field(
        k.one_of("name", "mtime"),
        "Which is newest. Default: `name`, in natural order (1000 after 900).",
        default="name",
    )
    complete_when = Field(k.TEXT, "A marker that must exist: a name inside a folder, or a suffix beside a file.")
    incomplete_when = Field(k.TEXT, "A marker that must not exist, in the same way.")
    resume_args = Field(
        k.list_of(k.TEXT), 'Added only when there is a checkpoint. A script gets them as `"$@"`.', filled_at=Stage.TASK
    )
    signal = Field(
        k.one_of("TERM", "USR1", "USR2", "INT", "HUP", "QUIT", "URG", "ALRM", "XCPU", "CONT", prefix="SIG"),
        "The warning that the program gets, whatever Slurm sent. Default: `TERM`, or `USR2` for `python`.",
    )
    lead = Field(k.optional(k.DURATION), "Time to save. Default: `120s`, and at most a quarter of `resources.time`.")

    warn = Field(
        k.one_of("program", "script", "steps"),
        "Whom to warn: the `program` under any shells and launchers (the default); only the `script` itself, "
        "as `--signal=B:` does; or only the `steps` of its own sruns, as plain `--signal` does.",
        default="program",
    )
    warn_matching = Field(
        k.PATTERN, "Instead, warn the topmost processes whose command lines match this regular expression."
    )
    end_script = Field(k.FLAG, "End a script at the warning, so that the lines after the program do not run.")
    from_ = Field(
        k.TEXT, "The checkpoint until the run has one of its own. It is part of what runs.", filled_at=Stage.RUN
    )


class MemoryGrowth(Block):
    factor = Field(k.ABOVE_ONE, "By how much to multiply the request. Default: 1.5.", default=1.5)
    max = Field(k.MEMORY, "The most to ask for, in the unit of the request: for each node, GPU or CPU.", required=True)


class Budget(Block):
    gpu_hours = Field(
        k.ABOVE_ZERO, "When these are spent, stop gracefully as `Suspended`. Raising it resumes.", required=True
    )


class Rule(Block):
    exit_codes = Field(k.one_or_more(k.POSITIVE), "Matches these codes. A signal counts as 128 plus its number.")
    log_matches = Field(k.PATTERN, "Matches if this regular expression is in the failing rank's last 1 MB of log.")
    action = Field(
        k.one_of("Fail", "Restart"),
        "`Fail` ends the run at once. `Restart` is charged to `nodeFailures`, not `errors`.",
        required=True,
    )
    avoid_node = Field(k.FLAG, "Keep off the failing rank's node for an hour.")


class Restart(Block):
    preemptions = Field(k.RESTARTS, "Restarts after preemption. Default: `unlimited`.", default="unlimited")
    timeouts = Field(
        k.RESTARTS, "Restarts after the time limit. Default: 30; 0 with neither `checkpoint` nor `doneWhen`."
    )
    node_failures = Field(
        k.RESTARTS, "Restarts after node failures, launch failures and lost jobs. Default: 10.", default=10
    )
    errors = Field(
        k.RESTARTS, "Restarts after a non-zero exit, running out of memory, or a hang. Default: 0.", default=0
    )
    backoff = Field(
        k.DURATION,
        "The wait after a failure. It doubles, up to 10 minutes, with each one in a row that saved no checkpoint. "
        "Default: `10s`.",
        default="10s",
    )
    rules = Field(k.list_of(k.block(Rule)), "For errors. The first that matches wins.")
    via = Field(
        k.one_of("requeue", "resubmit"),
        "`requeue` (the default) keeps the job, and needs no controller. `resubmit` has a controller make a new one, "
        "unless Slurm itself requeues the job, as after a node failure.",
        default="requeue",
    )
    requeue_delay = Field(
        k.REQUEUE_DELAY,
        "How long a requeued job waits, from `2s` to `1d`, where the site lets its owner say. Default: `5s`. "
        "`site` leaves Slurm's two minutes, as a node failure does.",
        default="5s",
    )
    in_place = Field(
        k.FLAG,
        "After an error or a hang, start again in the same allocation, with no controller. "
        "Default: true with a `checkpoint` block, unless `via: resubmit`.",
    )
    memory = Field(k.optional(k.block(MemoryGrowth)), "After `OutOfMemory`, ask for more and go on, free of `errors`.")


class Liveness(Block):
    silent_for = Field(
        k.DURATION, "Required. No new output for this long is a hang, which is charged to `restart.errors`."
    )
    startup_grace = Field(k.DURATION, "No hang is declared this soon after an attempt starts.")
    lead = Field(
        k.optional(k.DURATION),
        "Time for a hung program to save. With `0s` it is killed unwarned, which suits ranks that save together. "
        "Default: as for any other stop.",
    )
    file = Field(
        k.TEXT,
        "Watch this file for a touch, instead of the output. From the run folder unless absolute.",
        filled_at=Stage.ATTEMPT,
    )


class Metrics(Block):
    file = Field(
        k.TEXT,
        "A glob, from the run folder, of JSON lines, CSV or TensorBoard event files. Default: `metrics.json`.",
        default="metrics.json",
        group="source",
    )
    log_matches = Field(
        k.PATTERN,
        "Or a regular expression for rank 0's log. Its named groups are the metrics; with none, it must span a dict.",
        group="source",
    )
    step = Field(k.TEXT, "The metric that counts the steps. Default: `step`.", default="step")
    total = Field(k.COUNT, "The last step, from which the time left is worked out.", filled_at=Stage.SUBMISSION)


class Retain(Block):
    succeeded = Field(k.optional(k.DURATION), "How long after success the run folder goes. Default: never.")
    failed = Field(k.optional(k.DURATION), "How long after failure the run folder goes. Default: never.")
    checkpoints = Field(k.TWO_OR_MORE, "How many to keep, at least 2. Only those inside the run folder are removed.")


class Notify(Block):
    webhook = Field(k.WEBHOOK, "An address that takes Slack's JSON, or `{file: PATH}` to keep it out of the spec.")
    on = Field(k.one_or_more(_NOTABLE), "Default: `[Failed, Succeeded]`.", default=["Failed", "Succeeded"])
