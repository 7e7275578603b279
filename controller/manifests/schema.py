"""Every field of every kind. The field reference, `ctl explain` and `ctl schema` are made from this file."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from controller.manifests import types as t
from controller.manifests.types import matching, one_of, several
from controller.model.definition import API_VERSION


class Block(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", defer_build=True)


def doc(description: str) -> Any:
    """An optional field. A null removes what a Profile gives."""
    return Field(None, description=description)


def must(description: str) -> Any:
    return Field(description=description)


class Python(Block):
    callable: Annotated[Any, *matching(r"[\w.]+:[\w.]+", "must look like package.module:name")] = must(
        "`package.module:name`: a function, or a submitit-style class with `__call__` and `checkpoint()`."
    )
    args: dict[str, Any] | None = doc("Keyword arguments for the function, or for the class's constructor.")
    namespace: t.Flag | None = doc("Pass the args as one `argparse.Namespace`.")
    executable: t.Text | None = doc("The Python to use. Default: `python`, as found after `setup`.")


class Code(Block):
    git: t.Text | None = doc("A folder in the git tree to take, from the project root. Default: `.`.")
    ref: t.Text | None = doc("A branch, tag or commit. Default: what is checked out.")
    sub_path: t.Text | None = doc("Take only this folder, and make it the project root.")
    include: Annotated[list[t.Text], several(t.Text)] | None = doc(
        "Globs of extra files to take, which git need not know."
    )
    uncommitted: Annotated[Any, *one_of("include", "ignore", "refuse")] | None = doc(
        "What to do with changes to tracked files. Default: `include`, or `ignore` with a `ref`."
    )


class Container(Block):
    image: t.Text | None = doc("The image. For Pyxis it needs bash, and `python3` at 3.9 or later.")
    mounts: Annotated[list[t.Text], several(t.Text)] | None = doc(
        "`PATH` or `HOST:INSIDE[:FLAGS]`. The run folder and the code are always mounted."
    )
    runtime: Annotated[Any, *one_of("pyxis", "apptainer")] | None = doc(
        "Default: `apptainer` for a `.sif` image, else `pyxis`."
    )


class Resources(Block):
    nodes: t.Count | None = doc("How many nodes.")
    tasks_per_node: t.Count | None = doc("Tasks on each node. Default under `srun` and `torchrun`: one for each GPU.")
    gpus_per_node: t.CountOrNone | None = doc("GPUs on each node.")
    gpu_type: t.Text | None = doc("Such as `a100`.")
    cpus_per_task: t.Count | None = doc("CPUs for each task. Under `torchrun`, for each worker.")
    time: t.TimeLimit | None = doc(
        "The limit for one attempt: `90m`, `2d12h`, `12:00:00`, `3-00:00:00` or bare minutes."
    )
    memory: t.NodeMemory | None = doc("On each node, such as `360G`, or `all`.")
    memory_per_gpu: t.Memory | None = doc("Instead of `memory`.")
    memory_per_cpu: t.Memory | None = doc("Instead of `memory`.")


MailEvent = Annotated[
    Any, *one_of("BEGIN", "END", "FAIL", "REQUEUE", "ALL", "TIME_LIMIT", *(f"TIME_LIMIT_{n}" for n in (90, 80, 50)))
]


class Mail(Block):
    user: t.Text | None = doc("The address. Default: Slurm's.")
    on: Annotated[list[MailEvent], several(MailEvent)] | None = doc("Slurm's mail types. Default: `[END, FAIL]`.")


class Slurm(Block):
    partition: t.Names | None = doc("One or several.")
    account: t.Text | None = doc("The account to charge.")
    qos: t.Text | None = doc("The quality of service.")
    constraint: t.Text | None = doc("Node features, such as `volta32gb`.")
    reservation: t.Text | None = doc("A reservation to run in.")
    exclude: t.Names | None = doc("Nodes to keep off.")
    exclusive: t.Flag | None = doc("Share the nodes with no other job.")
    comment: t.Text | None = doc("Slurm's comment. ctl keeps nothing of its own there.")
    mail: Mail | None = doc("Mail from Slurm.")
    network: t.Text | None = doc("Such as `sharp`.")
    segment: t.Segment | None = doc(
        "Needs Slurm 24.05. `auto`, for more than 18 nodes of 4 GPUs, takes the largest divisor of `nodes` up to 18."
    )
    mpi: t.Text | None = doc("srun's `--mpi`, such as `pmix`.")
    sbatch_args: Annotated[list[t.Text], several(t.Text)] | None = doc(
        "More arguments for sbatch, such as `[--nice=10]`."
    )
    srun_args: Annotated[list[t.Text], several(t.Text)] | None = doc("More arguments for the srun that ctl starts.")


class Numa(Block):
    tasks_per_domain: t.Positive = must("numactl binds each task's CPUs and memory to node `localRank // this`.")


class Secret(Block):
    file: t.Text = must("The file that holds the value.")


class Checkpoint(Block):
    path: t.Text | None = doc(
        "A glob of files or folders, from the run folder unless absolute. "
        "Leave it out if the program resumes by itself."
    )
    order_by: Annotated[Any, *one_of("name", "mtime")] | None = doc(
        "Which is newest. Default: `name`, in natural order (1000 after 900)."
    )
    complete_when: t.Text | None = doc("A marker that must exist: a name inside a folder, or a suffix beside a file.")
    incomplete_when: t.Text | None = doc("A marker that must not exist, in the same way.")
    resume_args: list[t.Text] | None = doc('Added only when there is a checkpoint. A script gets them as `"$@"`.')
    signal: Annotated[Any, *one_of("TERM", "USR1", "USR2", "INT", "HUP", prefix="SIG")] | None = doc(
        "The warning that the program gets, whatever Slurm sent. Default: `TERM`, or `USR2` for `python`."
    )
    lead: t.Duration | None = doc("Time to save. Default: `120s`, and at most a quarter of `resources.time`.")


class Rule(Block):
    exit_codes: Annotated[list[t.Positive], several(t.Positive)] | None = doc(
        "Matches these codes. A signal counts as 128 plus its number."
    )
    log_matches: t.Pattern | None = doc("Matches if this regular expression is in the failing rank's last 1 MB of log.")
    action: Annotated[Any, *one_of("Fail", "Restart")] = must(
        "`Fail` ends the run at once. `Restart` is charged to `nodeFailures`, not `errors`."
    )
    avoid_node: t.Flag | None = doc("Keep off the failing rank's node for an hour.")


class Restart(Block):
    preemptions: t.Budget | None = doc("Restarts after preemption. Default: `unlimited`.")
    timeouts: t.Budget | None = doc(
        "Restarts after the time limit. Default: 30; 0 with neither `checkpoint` nor `doneWhen`."
    )
    node_failures: t.Budget | None = doc("Restarts after node failures, launch failures and lost jobs. Default: 10.")
    errors: t.Budget | None = doc("Restarts after a non-zero exit, running out of memory, or a hang. Default: 0.")
    backoff: t.Duration | None = doc("The wait after a failure. It doubles, up to 10 minutes. Default: `10s`.")
    rules: list[Rule] | None = doc("For errors. The first that matches wins.")
    via: Annotated[Any, *one_of("requeue", "resubmit")] | None = doc(
        "`requeue` (the default) needs no controller, but Slurm holds the job for two minutes. "
        "`resubmit` starts again in seconds, and needs the controller."
    )


class Liveness(Block):
    silent_for: t.Duration | None = doc("No new output for this long is a hang, which is charged to `restart.errors`.")
    startup_grace: t.Duration | None = doc("No hang is declared this soon after an attempt starts.")
    file: t.Text | None = doc(
        "Watch this file for a touch, instead of the output. From the run folder unless absolute."
    )


class Retain(Block):
    succeeded: t.Duration | None = doc("How long after success the run folder goes. Default: never.")
    failed: t.Duration | None = doc("How long after failure the run folder goes. Default: never.")
    checkpoints: t.TwoOrMore | None = doc("How many to keep, at least 2. Only those inside the run folder are removed.")


Notable = Annotated[Any, *one_of("Failed", "Succeeded", "Restarted", "Cancelled")]


class Notify(Block):
    webhook: t.Webhook | None = doc("An address that takes Slack's JSON, or `{file: PATH}` to keep it out of the spec.")
    on: Annotated[list[Notable], several(Notable)] | None = doc("Default: `[Failed, Succeeded]`.")


class Defaults(Block):
    """The fields of a Job that a Profile can give."""

    params: dict[t.Param, Any] | None = doc("Values for `${{ params.NAME }}`. They reach the program as typed.")
    env: dict[t.Variable, t.Text | None] | None = doc("Environment variables. A null unsets one.")
    files: dict[t.FileName, Any] | None = doc(
        "Name to content, written into the run folder at each start. Data becomes JSON, or YAML for a `.yaml` name."
    )
    working_dir: t.Text | None = doc("Where the program starts. Default: the project root.")
    code: Code | None = doc("Run a snapshot of a git tree, taken when the run is made.")
    container: Container | None = doc("Run each task in a container.")
    launcher: Annotated[Any, *one_of("once", "srun", "torchrun")] | None = doc(
        "`once`: one copy on the first node. `srun`: one task for each GPU. `torchrun`: one torchrun a node. "
        "Default: `once`, or `srun` for `python`."
    )
    resources: Resources | None = doc("What to ask for. Anything left out is Slurm's to choose.")
    slurm: Slurm | None = doc("Where and how to queue.")
    setup: t.Text | None = doc(
        "bash, run once an attempt outside any container. Its exports, `cd` and `ulimit` carry over."
    )
    task_setup: t.Text | None = doc("bash, run before each task on its node, inside any container.")
    numa: Numa | None = doc("Bind tasks to NUMA nodes.")
    interface: t.Text | None = doc("The network interface for Gloo and NCCL: a name, or `default-route`.")
    secrets: dict[t.Variable, Secret | None] | None = doc("Variables read from files on the node, and masked in logs.")
    checkpoint: Checkpoint | None = doc("With this block, even `{}`, the program is warned before any stop.")
    restart: Restart | None = doc("How often to start again, by cause.")
    done_when: t.Text | None = doc(
        "A file, from the run folder unless absolute. "
        "Exit 0 is success with it, warned or not, and `Unfinished` without."
    )
    liveness: Liveness | None = doc("Stop a program that has gone silent.")
    on_change: Annotated[Any, *one_of("Restart", "KeepRun")] | None = doc(
        "What an edit to what runs does to a run that is under way. Default: `apply` refuses."
    )
    retain: Retain | None = doc("What to collect. Default: keep everything.")
    notify: Notify | None = doc("Post to a webhook.")


class Program(Block):
    command: t.Command | None = doc("A list is run as it is. A string is a bash script, with `-eo pipefail`.")
    python: Python | None = doc("Instead of `command`: call Python, as submitit would.")


class JobSpec(Defaults, Program):
    profile: t.Name | None = doc("A Profile to lay over the detected one.")
    after: Annotated[list[t.Name], several(t.Name)] | None = doc("Jobs that must succeed first.")
    suspend: t.Flag | None = doc("Stop gracefully, and keep everything for later.")


class Match(Block):
    kernel_release: t.Text | None = doc("A glob for `uname -r`.")
    hostname: t.Text | None = doc("A glob for this machine's name.")
    cluster_name: t.Text | None = doc("A glob for Slurm's ClusterName.")


class Rest(Block):
    url: Annotated[
        Any, *matching(r"(https?://[^@\s]+|unix:/\S+)", "must be http://HOST:PORT, https://... or unix:/PATH")
    ] = must("`http://HOST:PORT`, `https://...` or `unix:/PATH`.")
    token_command: t.Text | None = doc("A shell command that prints a token, such as `scontrol token`.")
    token_file: t.Text | None = doc("A file that holds a token. It is read again when the token is refused.")


class ProfileSpec(Block):
    match: Match | None = doc("It applies by itself on a machine where all of these hold.")
    priority: t.Whole | None = doc("When several match, the highest wins. Default: 0.")
    extends: t.Name | None = doc("A Profile to lay this one over.")
    storage: Annotated[list[t.Text], several(t.Text)] | None = doc(
        "Where runs go: the first that can be used. Default: the state folder."
    )
    backend: Annotated[Any, *one_of("slurm", "local", "rest")] | None = doc("`$CTL_BACKEND` outranks it.")
    rest: Rest | None = doc("How to reach slurmrestd.")
    defaults: Defaults | None = doc("Any field of a Job but `command`, `python`, `profile`, `after` and `suspend`.")
    notify: Notify | None = doc("For every Job and Sweep under this Profile.")


class Range(Block):
    min: t.Number = must("The lowest value. If both ends are whole numbers, so are the values.")
    max: t.Number = must("The highest value.")
    log: t.Flag | None = doc("Search on a log scale.")


class Search(Block):
    method: Annotated[Any, *one_of("grid", "random", "tpe")] | None = doc("Default: `grid`. `tpe` needs Optuna.")
    max_trials: t.Positive | None = doc("The most trials to run. `random` and `tpe` need it.")
    patience: t.Positive | None = doc("Start no more once this many have finished since the best.")
    seed: t.Whole | None = doc("Default: 0.")
    space: dict[t.Param, Range] | None = doc("Ranges to search, beside the lists in `grid`.")


class Objective(Block):
    metric: t.Text | None = doc("A key in the run folder's `metrics.json`. Dots reach into nested objects.")
    log_matches: t.Pattern | None = doc("Or a regular expression: its first group, at its last match in rank 0's log.")
    goal: Annotated[Any, *one_of("minimize", "maximize")] | None = doc("Default: `minimize`.")


class Pool(Block):
    nodes: t.Positive | None = doc("Default: 1.")
    gpus_per_node: t.Whole | None = doc("GPU slots on each node.")
    cpus_per_node: t.Positive | None = doc("CPU slots on each node. Default: enough for trials to fill the GPUs.")
    memory: t.NodeMemory | None = doc("On each node, or `all`. Default: what a node full of trials asks for.")
    time: t.TimeLimit | None = doc("The limit for one allocation. The next one carries on.")


class Promote(Block):
    params: dict[t.Param, Any] | None = doc("Overrides for the winner's params.")


class SweepRetain(Block):
    best: t.Positive = must("Keep the folders of this many best trials, and remove those of the trials that they beat.")


class SweepSpec(Block):
    template: JobSpec = must("A Job's spec. Its `resources` and `slurm` may use params.")
    grid: dict[t.Param, Annotated[list[Any], several(Any)]] | None = doc(
        "Values for each param. Every combination is a point."
    )
    points: list[dict[t.Param, Any]] | None = doc("Sets of params, each crossed with the grid.")
    search: Search | None = doc("How to choose among the points.")
    objective: Objective | None = doc("What makes a trial the best.")
    max_parallel: t.Positive | None = doc(
        "The most trials to run at once. Default: no limit, or 4 for `tpe` and `patience`."
    )
    pool: Pool | None = doc("Pack the trials into one allocation.")
    promote: Promote | None = doc("At the end, run the best point once more, as the Job `NAME-best`.")
    retain: SweepRetain | None = doc("What to collect. The template's own `retain` applies as well.")
    suspend: t.Flag | None = doc("Stop every trial gracefully.")
    notify: Notify | None = doc("Post to a webhook when the sweep ends, or a trial restarts.")


class Metadata(Block):
    name: t.Name = must("At most 63 of a-z, 0-9 and `-`.")
    labels: dict[t.Label, t.Text] | None = doc("For selecting with `-l`.")


class Header(Block):
    api_version: Annotated[Any, *one_of(API_VERSION)] | None = doc(f"`{API_VERSION}`, which is also the default.")
    metadata: Metadata = must("Its name and labels.")
    status: Any = doc("Ignored, so that what `ctl get` prints can be applied.")


class Job(Header):
    """One piece of work, continued until it is done."""

    kind: Annotated[Any, *one_of("Job")] = must("`Job`.")
    spec: JobSpec = must("What runs, where, and what happens when it stops.")


class Profile(Header):
    """Defaults for one cluster or kind of machine."""

    kind: Annotated[Any, *one_of("Profile")] = must("`Profile`.")
    spec: ProfileSpec = must("Where it applies, and what it gives.")


class Sweep(Header):
    """Many Jobs from one template."""

    kind: Annotated[Any, *one_of("Sweep")] = must("`Sweep`.")
    spec: SweepSpec = must("The template, and the points at which to run it.")


KINDS: dict[str, type[Header]] = {"Job": Job, "Sweep": Sweep, "Profile": Profile}
