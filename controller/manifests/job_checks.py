"""What the schema cannot see: how a Job's fields fit together, once Profiles have had their say."""

import re
from collections.abc import Container, Iterator, Sequence

from controller.manifests.problems import Path, suggestion
from controller.model import resolve
from controller.model.units import parse_duration
from controller.protocol import shell
from controller.protocol.codec import Doc
from controller.protocol.placeholders import RANK_NAMES, script_index
from controller.protocol.values import PLACEHOLDER, param_values, placeholders

Findings = Iterator[tuple[Path, str]]

_RUN = ("job.name", "run.id", "run.dir", "nodes", "worldSize", "workingDir")
_ATTEMPT = ("attempt", "checkpoint", "initFile", "initUrl", "masterAddr", "masterPort")
# What is known by the time that each field is used. Params and `user` are known everywhere.
_KNOWN: dict[Path, tuple[str, ...]] = {
    ("resources",): (),
    ("slurm",): (),
    ("workingDir",): _RUN[:-1],
    ("checkpoint", "path"): _RUN,
    ("doneWhen",): _RUN,
    **dict.fromkeys([("setup",), ("files",), ("container",), ("liveness", "file")], _RUN + _ATTEMPT),
    **dict.fromkeys(
        [
            ("command",),
            ("python", "args"),
            ("python", "executable"),
            ("env",),
            ("taskSetup",),
            ("checkpoint", "resumeArgs"),
        ],
        _RUN + _ATTEMPT + RANK_NAMES,
    ),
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


def check_job(spec: Doc, points: Sequence[Doc] = ({},), inherited: Container[str] = ()) -> Findings:
    """`points` are a sweep's; between them they must hold every value that each param takes."""
    yield from _program(spec)
    yield from _policy(spec)
    yield from (each for each in _idle_fields(spec) if ".".join(map(str, each[0])) not in inherited)
    yield from _owned_flags(spec)
    shapes = {tuple(sorted(param_values({**spec.get("params", {}), **point}))): point for point in points}
    unknown = [finding for names in shapes for finding in _placeholders(spec, names)]
    yield from unknown
    if not unknown:
        yield from _scripts(spec, points)
        yield from _resources(spec, points)


def likely_mistakes(spec: Doc) -> Iterator[str]:
    """Not errors, since other tools have placeholders of their own."""
    for slip, name in re.findall(r"((?:(?<!\$)\{\{ *|\$\{)params\.([\w-]+) *\}\}?)", repr(spec)):
        if name in spec.get("params", {}):
            yield f"{slip} reaches the program as it is; a placeholder is written ${{{{ params.{name} }}}}"


def owned_flag(field: str, argument: str) -> str:
    """Why ctl keeps this argument for itself, if it does."""
    flag = argument.split("=")[0] if argument.startswith("--") else argument[:2]
    owned = ((each, why) for flags, why in _OWNED[field].items() for each in flags.split())
    may_be_cut = len(flag) > 4  # Slurm takes abbreviations
    return next((why for each, why in owned if each == flag or (may_be_cut and each.startswith(flag))), "")


def _program(spec: Doc) -> Findings:
    launcher, container = resolve.launcher_of(spec), spec.get("container")
    if "command" not in spec and "python" not in spec:
        yield ("command",), "is required, or else python"
    if "command" in spec and "python" in spec:
        yield ("python",), "give either command or python, not both"
    if "python" in spec and launcher == "torchrun":
        yield ("launcher",), "torchrun cannot start python; use srun, which gives it submitit's ranks"
    if container is not None and "image" not in container:
        yield ("container", "image"), "is required"
    command = spec.get("command")
    if (
        isinstance(command, list)
        and len(command) == 1
        and " " in PLACEHOLDER.sub("", command[0])
        and command[0][0] != "/"
    ):
        yield (
            ("command",),
            "is a list of one word with spaces in it; put commas between the words, or drop the brackets",
        )
    for name in spec.get("secrets", {}).keys() & spec.get("env", {}).keys():
        yield ("env", name), "is also in secrets; keep one"


def _policy(spec: Doc) -> Findings:
    checkpoint, command = spec.get("checkpoint", {}), spec.get("command")
    if checkpoint.get("resumeArgs"):
        if "python" in spec:
            yield ("checkpoint", "resumeArgs"), 'is for a command; put "${{ checkpoint }}" in python.args instead'
        elif isinstance(command, str) and not re.search(r"\$\{?[@*1]", command):
            yield (
                ("checkpoint", "resumeArgs"),
                'would never reach the program; put "$@" in the script, where they belong',
            )
    if "liveness" in spec and not parse_duration(spec["liveness"].get("silentFor", "0")):
        yield ("liveness", "silentFor"), "is required, and must be more than zero"
    if "notify" in spec and "webhook" not in spec["notify"]:
        yield ("notify", "webhook"), "is required"
    for at, rule in enumerate(spec.get("restart", {}).get("rules", ())):
        if bool(rule.get("exitCodes")) == bool(rule.get("logMatches")):
            yield ("restart", "rules", at), "needs either exitCodes or logMatches"


def _idle_fields(spec: Doc) -> Findings:
    """Fields that would do nothing. A Profile may give them, since they are meant for other Jobs too."""
    paths = {
        (block, field) for block in ("checkpoint", "retain", "resources", "slurm") for field in spec.get(block, {})
    }
    if ("checkpoint", "path") not in paths:
        needy = {("checkpoint", field) for field in ("resumeArgs", "orderBy", "completeWhen", "incompleteWhen")}
        for path in sorted(paths & {*needy, ("retain", "checkpoints")}):
            yield path, "needs checkpoint.path, to say what a checkpoint is"
    if ("resources", "gpuType") in paths and ("resources", "gpusPerNode") not in paths:
        yield ("resources", "gpuType"), "needs gpusPerNode"
    if resolve.launcher_of(spec) == "once" and not ("image" in spec.get("container", {}) and resolve.uses_pyxis(spec)):
        for path in sorted(paths & {("slurm", "mpi"), ("slurm", "srunArgs")}):
            yield path, "does nothing under launcher: once, where ctl starts no srun; set launcher: srun"


def _owned_flags(spec: Doc) -> Findings:
    for field in _OWNED:
        for at, argument in enumerate(spec.get("slurm", {}).get(field, ())):
            if why := owned_flag(field, argument):
                yield ("slurm", field, at), f"ctl owns {argument.split('=')[0]}: {why}"
            elif not argument.startswith("-") or re.match(r"--[\w-]+\s", argument):
                yield ("slurm", field, at), f'"{argument}" is not one option; write it as --name=value'


def _placeholders(spec: Doc, params: tuple[str, ...]) -> Findings:
    after = tuple(f"after.{name}.dir" for name in spec.get("after", ()))
    for path, name in placeholders(spec):
        known = _KNOWN.get(path[:2], _KNOWN.get(path[:1]))
        shown = "${{ " + name + " }}"
        if known is None:
            yield path, f"takes no placeholders, so {shown} would stay as it is"
        elif name in RANK_NAMES[:2] and resolve.launcher_of(spec) == "torchrun":
            yield path, f"torchrun gives out the ranks, so {shown} is not known; read $RANK or $LOCAL_RANK"
        elif name not in (*params, "user", *known, *(after if known else ())):
            if name in (*_RUN, *_ATTEMPT, *RANK_NAMES, *after):
                yield path, f"{shown} is not known yet when this field is used"
            else:
                remedy = (
                    "add it to params"
                    if name.startswith("params.")
                    else f"known: params.NAME, user, {', '.join(known)}"
                )
                remedy = "list that Job in after" if name.startswith("after.") else remedy
                yield (
                    path,
                    f"unknown placeholder {shown}" + suggestion(name, (*params, *known, *after), otherwise=remedy),
                )


def _scripts(spec: Doc, points: Sequence[Doc]) -> Findings:
    command = spec.get("command")
    if isinstance(command, list):
        at = script_index(command)
        command = None if at is None else command[at]
    for field, script in (("command", command), ("setup", spec.get("setup")), ("taskSetup", spec.get("taskSetup"))):
        if not script or "${{" not in script:
            continue
        try:
            # Only arithmetic cares what a value is.
            for point in points if "((" in script else points[:1]:
                values = dict.fromkeys(PLACEHOLDER.findall(script), 0)
                shell.bind(script, values | param_values({**spec.get("params", {}), **point}))
        except shell.Unbindable as error:
            yield (field,), str(error)


def _resources(spec: Doc, points: Sequence[Doc]) -> Findings:
    resources = spec.get("resources", {})
    if len(kinds := [field for field in ("memory", "memoryPerGpu", "memoryPerCpu") if field in resources]) > 1:
        yield ("resources", kinds[1]), f"cannot go with {kinds[0]}; keep one"
    for point in distinct_placements(spec, points):
        try:
            request = resolve.request(spec, point, "user")
        except ValueError as error:
            yield ("resources",), str(error)
            continue
        if "lead" in spec.get("checkpoint", {}) and 0 < request.time <= parse_duration(spec["checkpoint"]["lead"]):
            yield ("checkpoint", "lead"), "must be shorter than resources.time, or the program is warned as it starts"


def distinct_placements(spec: Doc, points: Sequence[Doc]) -> list[Doc]:
    names = resolve.placement_params(spec)
    return (
        list({repr([point.get(name) for name in names]): point for point in points}.values()) if names else [points[0]]
    )
