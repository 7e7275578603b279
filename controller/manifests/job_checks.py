"""What the schema cannot see: how a Job's fields fit together, once Profiles have had their say."""

import re
from collections.abc import Container, Iterator, Sequence

from controller.manifests.problems import Path
from controller.model import resolve
from controller.model.errors import suggestion
from controller.model.spec.fields import Stage
from controller.model.spec.job import JobSpec
from controller.model.spec.placement import Resources, Slurm
from controller.model.spec.policy import Checkpoint, Notify
from controller.protocol import shell
from controller.protocol.codec import Doc
from controller.protocol.placeholders import RANK_NAMES, script_index
from controller.protocol.values import PLACEHOLDER, param_values, placeholders

Findings = Iterator[tuple[Path, str]]

# The placeholders that become known at each stage. Params are known from the first.
_KNOWN_FROM = {
    Stage.SUBMISSION: ("user",),
    Stage.RUN: ("job.name", "run.id", "run.dir", "nodes", "worldSize", "workingDir"),
    Stage.ATTEMPT: ("attempt", "checkpoint", "initFile", "initUrl", "masterAddr", "masterPort"),
    Stage.TASK: RANK_NAMES,
}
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


def check_job(spec: JobSpec, points: Sequence[Doc] = ({},), inherited: Container[str] = ()) -> Findings:
    """`points` are a sweep's; between them they must hold every value that each param takes."""
    yield from _program(spec)
    yield from _policy(spec)
    yield from (each for each in _idle_fields(spec) if ".".join(map(str, each[0])) not in inherited)
    yield from _owned_flags(spec)
    shapes = {tuple(sorted(param_values({**spec.params, **point}))): point for point in points}
    unknown = [finding for names in shapes for finding in _placeholders(spec, names)]
    yield from unknown
    if not unknown:
        yield from _scripts(spec, points)
        yield from _resources(spec, points)


def likely_mistakes(spec: JobSpec) -> Iterator[str]:
    """Not errors, since other tools have placeholders of their own."""
    for slip, name in re.findall(r"((?:(?<!\$)\{\{ *|\$\{)params\.([\w-]+) *\}\}?)", repr(spec.data)):
        if name in spec.params:
            yield f"{slip} reaches the program as it is; a placeholder is written ${{{{ params.{name} }}}}"


def owned_flag(field: str, argument: str) -> str:
    """Why ctl keeps this argument for itself, if it does."""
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
    if spec.python and spec.launcher == "torchrun":
        yield ("launcher",), "torchrun cannot start python; use srun, which gives it submitit's ranks"
    if spec.container and not spec.container.image:
        yield ("container", "image"), "is required"
    is_one_word = isinstance(command, list) and len(command) == 1
    if is_one_word and command and " " in PLACEHOLDER.sub("", command[0]) and command[0][0] != "/":
        remedy = "put commas between the words, or drop the brackets"
        yield ("command",), f"is a list of one word with spaces in it; {remedy}"
    for name in spec.secrets.keys() & spec.env.keys():
        yield ("env", name), "is also in secrets; keep one"


def _policy(spec: JobSpec) -> Findings:
    if spec.checkpoint and spec.checkpoint.resume_args:
        path = ("checkpoint", "resumeArgs")
        if spec.python:
            yield path, 'is for a command; put "${{ checkpoint }}" in python.args instead'
        elif isinstance(spec.command, str) and not re.search(r"\$\{?[@*1]", spec.command):
            yield path, 'would never reach the program; put "$@" in the script, where they belong'
    if spec.liveness and not spec.liveness.silent_for:
        yield ("liveness", "silentFor"), "is required, and must be more than zero"
    yield from check_notify(spec.notify)
    for at, rule in enumerate(spec.restart.rules):
        if bool(rule.exit_codes) == bool(rule.log_matches):
            yield ("restart", "rules", at), "needs either exitCodes or logMatches"


def check_notify(notify: Notify | None) -> Findings:
    if notify and not notify.webhook:
        yield ("notify", "webhook"), "is required"


def _idle_fields(spec: JobSpec) -> Findings:
    """Find the fields that would do nothing. A Profile may give them, since they are meant for other Jobs too."""
    checkpoint, needs_path = spec.checkpoint or Checkpoint({}), "needs checkpoint.path, to say what a checkpoint is"
    if not checkpoint.path:
        needy = (Checkpoint.complete_when, Checkpoint.incomplete_when, Checkpoint.order_by, Checkpoint.resume_args)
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
    stages |= dict.fromkeys(params, Stage.SUBMISSION) | {f"after.{name}.dir": Stage.RUN for name in spec.after}
    for path, name in placeholders(spec.data):
        filled_at = next(filter(None, (field.filled_at for field in JobSpec.fields_along(path))), None)
        shown = "${{ " + name + " }}"
        if filled_at is None:
            yield path, f"takes no placeholders, so {shown} would stay as it is"
        elif name in ("rank", "localRank") and spec.launcher == "torchrun":
            yield path, f"torchrun gives out the ranks, so {shown} is not known; read $RANK or $LOCAL_RANK"
        elif name not in stages:
            known = [each for each, stage in stages.items() if stage <= filled_at]
            yield path, f"unknown placeholder {shown}" + suggestion(name, known, otherwise=_remedy(name, known))
        elif stages[name] > filled_at or (name,) == path == ("workingDir",):
            yield path, f"{shown} is not known yet when this field is used"


def _remedy(unknown: str, known: list[str]) -> str:
    others = ", ".join(name for name in known if not name.startswith("params."))
    remedies = {"params": "add it to params", "after": "list that Job in after"}
    return remedies.get(unknown.partition(".")[0], f"known: params.NAME, {others}")


def _scripts(spec: JobSpec, points: Sequence[Doc]) -> Findings:
    command = spec.command
    if isinstance(command, list):
        at = script_index(command)
        command = None if at is None else command[at]
    for field, script in (("command", command), ("setup", spec.setup), ("taskSetup", spec.task_setup)):
        if not script or "${{" not in script:
            continue
        try:
            # Only arithmetic cares what a value is.
            for point in points if "((" in script else points[:1]:
                values = dict.fromkeys(PLACEHOLDER.findall(script), 0)
                shell.bind(script, values | param_values({**spec.params, **point}))
        except shell.Unbindable as error:
            yield (field,), str(error)


def _resources(spec: JobSpec, points: Sequence[Doc]) -> Findings:
    kinds = [key for key, field in Resources.fields().items() if field.group and spec.resources.gives(field)]
    if len(kinds) > 1:
        yield ("resources", kinds[1]), f"cannot go with {kinds[0]}; keep one"
    for point in distinct_placements(spec, points):
        try:
            request = resolve.request(spec, point, "user")
        except ValueError as error:
            yield ("resources",), str(error)
            continue
        if spec.checkpoint and 0 < request.time <= (spec.checkpoint.lead or 0):
            yield ("checkpoint", "lead"), "must be shorter than resources.time, or the program is warned as it starts"


def distinct_placements(spec: JobSpec, points: Sequence[Doc]) -> list[Doc]:
    names = spec.placement_params
    return (
        list({repr([point.get(name) for name in names]): point for point in points}.values()) if names else [points[0]]
    )
