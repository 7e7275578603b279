"""What the schema cannot see: how a Job's fields fit together, once Profiles have had their say."""

import os
import re
from collections.abc import Iterator, Sequence

from controller.manifests.problems import Path
from controller.model import resolve
from controller.model.definition import Definition
from controller.model.errors import suggestion
from controller.model.spec.fields import Stage
from controller.model.spec.job import JobSpec
from controller.model.spec.placement import Resources, Slurm
from controller.model.spec.policy import Checkpoint, Notify
from controller.protocol import shell
from controller.protocol.codec import Doc
from controller.protocol.placeholders import RANK_NAMES, script_index
from controller.protocol.values import PLACEHOLDER, fill_words, param_values, placeholders, spread_values

Findings = Iterator[tuple[Path, str]]

# The placeholders that become known at each stage. Params are known from the first.
_KNOWN_FROM = {
    Stage.SUBMISSION: ("user",),
    Stage.RUN: ("job.name", "run.id", "run.dir", "run.firstJobId", "nodes", "worldSize", "workingDir"),
    Stage.ATTEMPT: ("attempt", "checkpoint", "initFile", "initUrl", "masterAddr", "masterPort", "run.uuid"),
    Stage.TASK: RANK_NAMES,
}
_AFTER = re.compile(r"after\.([^.]+)\.(results|(best\.)?(dir|checkpoint|(params|metrics)\..+))")
_OWNED = {
    "sbatchArgs": {
        "--job-name -J": "the name carries the token by which ctl knows its job",
        "--output -o --error -e --open-mode": "logs go to the run folder",
        "--chdir -D": "use workingDir",
        "--array -a": "use a Sweep",
        "--requeue --no-requeue": "use restart.via",
        "--signal": "use checkpoint.signal and checkpoint.lead",
        "--export --export-file": "use env",
        "--wrap": "use command",
        "--clusters -M --cluster": "ctl watches only the cluster that it runs on",
        "--parsable --wait -W --test-only --quiet -Q": "ctl must read the job's id from sbatch",
    },
    "srunArgs": {
        "--output -o --error -e --input -i --label -l --pty --unbuffered -u": "ctl writes a log for each rank",
        "--kill-on-bad-exit -K": "ctl ends the other ranks itself, once they have saved",
        "--export": "use env",
        "--chdir -D": "use workingDir",
        "--multi-prog": "use launcher: once, and call srun yourself",
    },
}


def check_job(definition: Definition, points: Sequence[Doc] = ({},)) -> Findings:
    """Yield what is wrong with a Job.

    `points` are a sweep's; between them they must hold every value that each param takes.
    """
    spec = definition.spec
    yield from _program(spec)
    yield from _policy(spec)
    yield from (each for each in _idle_fields(spec) if ".".join(map(str, each[0])) not in definition.origins)
    yield from _owned_flags(spec)
    shapes = {tuple(sorted(param_values({**spec.params, **point}))): point for point in points}
    unknown = [finding for names in shapes for finding in _placeholders(spec, names)]
    yield from unknown
    if not unknown:
        yield from _scripts(spec, points)
        yield from _resources(spec, points, definition.max_gpus)
        yield from _total_steps(spec, points)


def likely_mistakes(spec: JobSpec) -> Iterator[str]:
    """Yield warnings of what is probably a mistake, but could be meant."""
    for slip, name in re.findall(r"((?:(?<!\$)\{\{ *|\$\{)params\.([\w-]+) *\}\}?)", repr(spec.data)):
        if name in spec.params:
            yield f"{slip} reaches the program as it is; a placeholder is written ${{{{ params.{name} }}}}"

    placed = spec.resources.without(
        *(field for field in Resources.fields().values() if "${{" in str(spec.resources.data.get(field.key)))
    )
    starts_tasks = re.search(
        r"\b(srun|mpirun|mpiexec|torchrun|deepspeed|accelerate)\b|torch\.distributed", str(spec.command)
    )
    if not spec.launcher and spec.command and placed.tasks_per_node > 1 and not starts_tasks and not spec.interpreter:
        yield (
            f"only one copy will run, although tasksPerNode is {placed.tasks_per_node}; set launcher: srun to start "
            f"them all"
        )
    if spec.effective_launcher == "once" and 0 < (most := placed.nodes.min * placed.tasks_per_node) < placed.nodes.max:
        yield (
            f"an older Slurm, such as 22.05, grants at most {most} of the {placed.nodes.max} nodes, which is "
            f"nodes.min times tasksPerNode; remove tasksPerNode, or set launcher: srun"
        )
    if spec.launcher == "torchrun" and placed.tasks_per_node == 1 < placed.gpus_per_node:
        yield (
            f"under torchrun, tasksPerNode: 1 starts one worker for {placed.gpus_per_node} GPUs; remove it to get "
            f"one for each"
        )


def owned_flag(field: str, argument: str) -> str:
    """Return why ctl keeps this argument for itself, if it does."""
    flag = argument.split("=")[0] if argument.startswith("--") else argument[:2]
    owned = ((each, why) for flags, why in _OWNED[field].items() for each in flags.split())
    may_be_cut = len(flag) > 4  # Slurm takes abbreviations
    return next((why for each, why in owned if each == flag or (may_be_cut and each.startswith(flag))), "")


def _program(spec: JobSpec) -> Findings:
    command = spec.command
    if not command and not spec.python:
        yield ("command",), "is required, or else python"
    if command and spec.python:
        yield ("python",), "give either command or python, not both"
    if spec.python and bool(spec.python.callable) == bool(spec.python.submission):
        yield ("python", "callable"), "is required, unless there is a submission; give one of them"
    if spec.python and not spec.python.submission and (spec.python.folder or spec.python.resume):
        yield ("python",), "folder and resume need a submission"
    if spec.python and spec.launcher == "torchrun":
        yield ("launcher",), "torchrun cannot start python; use srun, which gives it submitit's ranks"
    if spec.container and not spec.container.image:
        yield ("container", "image"), "is required"
    is_one_word = isinstance(command, list) and len(command) == 1
    if is_one_word and command and " " in PLACEHOLDER.sub("", command[0]) and command[0][0] != "/":
        remedy = "put commas between the words, or drop the brackets"
        yield ("command",), f"is a list of one word with spaces in it; {remedy}"
    if spec.interpreter and not isinstance(command, str):
        yield ("interpreter",), "is for a command that is a script"
    elif isinstance(command, str) and "${{" in command and not _is_shell(spec.interpreter):
        yield ("command",), "can hold placeholders only under sh, bash or zsh; pass them in env or args"
    if spec.args and not command:
        yield ("args",), "is for a command; put them in python.args instead"
    for name in spec.secrets.keys() & spec.env.keys():
        yield ("env", name), "is also in secrets; keep one"


def _is_shell(interpreter: Sequence[str]) -> bool:
    return not interpreter or any(re.fullmatch(r"(ba|da|z|k)?sh", os.path.basename(word)) for word in interpreter[:3])


def _policy(spec: JobSpec) -> Findings:
    if spec.checkpoint and spec.checkpoint.resume_args:
        path = ("checkpoint", "resumeArgs")
        if spec.python:
            yield path, 'is for a command; put "${{ checkpoint }}" in python.args instead'
        elif (
            isinstance(spec.command, str) and _is_shell(spec.interpreter) and not re.search(r"\$\{?[@*1]", spec.command)
        ):
            yield path, 'would never reach the program; put "$@" in the script, where they belong'
    if spec.liveness and not spec.liveness.silent_for:
        yield ("liveness", "silentFor"), "is required, and must be more than zero"
    yield from check_notify(spec.notify)
    if spec.restart.memory and not _has_plain_memory(spec):
        yield (
            ("restart", "memory"),
            "needs a plain amount in resources.memory, memoryPerGpu or memoryPerCpu to start from",
        )
    for at, rule in enumerate(spec.restart.rules):
        if bool(rule.exit_codes) == bool(rule.log_matches):
            yield ("restart", "rules", at), "needs either exitCodes or logMatches"


def _has_plain_memory(spec: JobSpec) -> bool:
    """Return whether the amounts that `restart.memory` starts from and ends at are given, with no placeholder."""
    amounts = [spec.resources.data[each.key] for each in spec.resources.memory_fields]
    return bool(amounts) and "${{" not in repr([amounts, spec.restart.memory and spec.restart.memory.data])


def check_notify(notify: Notify | None) -> Findings:
    if notify and not notify.webhook:
        yield ("notify", "webhook"), "is required"


def _idle_fields(spec: JobSpec) -> Findings:
    """Find the fields that would do nothing. A Profile may give them, since they are meant for other Jobs too."""
    checkpoint, needs_path = spec.checkpoint or Checkpoint({}), "needs checkpoint.path, to say what a checkpoint is"
    if spec.budget.gpu_hours and not spec.resources.gives(Resources.gpus_per_node):
        yield ("budget", "gpuHours"), "needs resources.gpusPerNode, by which GPU-hours are counted"
    if spec.restart.memory and _has_plain_memory(spec) and len(resolve.memory_amounts(spec)) < 2:
        yield ("restart", "memory", "max"), f"must be more than resources.{spec.resources.memory_fields[0].key}"
    if not checkpoint.path:
        needy = (
            Checkpoint.complete_when,
            Checkpoint.incomplete_when,
            Checkpoint.order_by,
            *([] if checkpoint.from_ else [Checkpoint.resume_args]),
        )
        yield from ((("checkpoint", field.key), needs_path) for field in needy if checkpoint.gives(field))
        if spec.retain.checkpoints:
            yield ("retain", "checkpoints"), needs_path
    if spec.resources.gpu_type and not spec.resources.gives(Resources.gpus_per_node):
        yield ("resources", "gpuType"), "needs gpusPerNode"
    if spec.effective_launcher == "once" and not spec.uses_pyxis:
        for field in filter(spec.slurm.gives, (Slurm.mpi, Slurm.srun_args)):
            yield (
                ("slurm", field.key),
                "does nothing under launcher: once, where ctl starts no srun; set launcher: srun",
            )


def _owned_flags(spec: JobSpec) -> Findings:
    for field, arguments in (("sbatchArgs", spec.slurm.sbatch_args), ("srunArgs", spec.slurm.srun_args)):
        for at, argument in enumerate(arguments):
            if why := owned_flag(field, argument):
                yield ("slurm", field, at), f"ctl owns {argument.split('=')[0]}: {why}"
            elif not argument.startswith("-") or re.match(r"--[\w-]+\s", argument):
                yield ("slurm", field, at), f'"{argument}" is not one option; write it as --name=value'


def _placeholders(spec: JobSpec, params: tuple[str, ...]) -> Findings:
    stages = {name: stage for stage, names in _KNOWN_FROM.items() for name in names}
    stages |= dict.fromkeys(params, Stage.SUBMISSION) | {f"after.{name}.dir": Stage.RUN for name in spec.after_names}
    stages |= {
        name: Stage.RUN
        for name in spec.after_placeholders
        if (match := _AFTER.fullmatch(name)) and match[1] in spec.after_names
    }
    stages |= dict.fromkeys(("...flags", "...overrides", *(f"...{name}" for name in params)), Stage.TASK)
    for path, name in placeholders(spec.data):
        filled_at = next(filter(None, (field.filled_at for field in JobSpec.fields_along(path))), None)
        shown = "${{ " + name + " }}"
        if filled_at is None:
            yield path, f"takes no placeholders, so {shown} would stay as it is"
        elif name.startswith("...") and path[0] not in ("command", "args") and path[:2] != ("checkpoint", "resumeArgs"):
            yield path, f"{shown} stands for several arguments, so it belongs in command or args"
        elif name in ("rank", "localRank") and spec.launcher == "torchrun":
            yield path, f"torchrun gives out the ranks, so {shown} is not known; read $RANK or $LOCAL_RANK"
        elif name not in stages:
            known = [
                each for each, stage in stages.items() if stage <= filled_at and (each[0] == ".") == (name[:1] == ".")
            ]
            yield path, f"unknown placeholder {shown}" + suggestion(name, known, otherwise=_remedy(name, known))
        elif stages[name] > filled_at or (name,) == path == ("workingDir",):
            yield path, f"{shown} is not known yet when this field is used"


def _remedy(unknown: str, known: list[str]) -> str:
    others = ", ".join(name for name in known if not name.startswith("params."))
    remedies = {
        "params": "add it to params",
        "after": (
            "list that Job in after, and end with dir, checkpoint, params.X or metrics.X; for a Sweep, with best "
            "and one of those, or results"
        ),
    }
    return remedies.get(unknown.partition(".")[0], f"known: params.NAME, {others}")


def _scripts(spec: JobSpec, points: Sequence[Doc]) -> Findings:
    """Find placeholders that cannot be filled in where they stand."""
    words, command = [*spec.args, *(spec.checkpoint.resume_args if spec.checkpoint else ())], spec.command
    if isinstance(command, list):
        at = script_index(command)
        words, command = (
            [*words, *(word for each, word in enumerate(command) if each != at)],
            None if at is None else command[at],
        )
    spreading = [word for word in words if "${{ ..." in re.sub(r"\{\{\s*", "{{ ", word)]
    if any(not PLACEHOLDER.fullmatch(word) for word in spreading):
        yield ("command",), "a placeholder with three dots must be a word of its own"
        return
    scripts = {"command": command, "setup": spec.setup, "taskSetup": spec.task_setup, "teardown": spec.teardown}
    for field, script in scripts.items():
        script, lists = script or "", spreading if field == "command" else []
        names = PLACEHOLDER.findall(script)
        # Only arithmetic and lists care what a value is.
        for point in points if "((" in script or "..." in script or lists else points[: bool(names)]:
            params = {**spec.params, **point}
            values = {name: 0 for name in names if name[0] != "."} | param_values(params) | spread_values(params)
            try:
                shell.bind(script, values)
                fill_words(lists, values)
            except ValueError as error:
                yield (field,), str(error)
                break


def _resources(spec: JobSpec, points: Sequence[Doc], max_gpus: int) -> Findings:
    kinds = [field.key for field in spec.resources.memory_fields]
    if len(kinds) > 1:
        yield ("resources", kinds[1]), f"cannot go with {kinds[0]}; keep one"
    for point in distinct_placements(spec, points):
        try:
            request = resolve.request(spec, point, "user")
        except ValueError as error:
            yield ("resources",), str(error)
            continue
        if request.min_time and not request.min_time <= request.time:
            yield ("resources", "minTime"), "needs resources.time, and must not be longer"
        if spec.checkpoint and 0 < (request.min_time or request.time) <= (spec.checkpoint.lead or 0):
            limit = "resources.minTime" if request.min_time else "resources.time"
            yield ("checkpoint", "lead"), f"must be shorter than {limit}, or the program is warned as it starts"
        if 0 < max_gpus < request.most_gpus:
            yield ("resources",), f"asks for {request.most_gpus} GPUs, and the Profile's maxGpus is {max_gpus}"


def _total_steps(spec: JobSpec, points: Sequence[Doc]) -> Findings:
    for point in points if spec.metrics and any(placeholders(spec.metrics.data)) else ():
        try:
            resolve.total_steps(spec, {**spec.params, **point}, "user")
        except ValueError as error:
            yield ("metrics", "total"), str(error)


def distinct_placements(spec: JobSpec, points: Sequence[Doc]) -> list[Doc]:
    names = spec.placement_params
    return (
        list({repr([point.get(name) for name in names]): point for point in points}.values()) if names else [points[0]]
    )
