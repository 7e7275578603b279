"""`ctl import`: a Job's spec from an sbatch script."""

import re
import shlex
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from controller.manifests.job_checks import owned_flag
from controller.model.errors import Refused
from controller.model.spec.objects import API_VERSION
from controller.model.units import format_duration, format_memory, parse_duration, parse_memory
from controller.protocol.codec import Doc

_SHORT = {
    "A": "account", "a": "array", "b": "begin", "B": "extra-node-info", "C": "constraint", "c": "cpus-per-task",
    "D": "chdir", "d": "dependency", "e": "error", "F": "nodefile", "G": "gpus", "H": "hold", "i": "input",
    "J": "job-name", "k": "no-kill", "L": "licenses", "M": "clusters", "m": "distribution", "N": "nodes",
    "n": "ntasks", "O": "overcommit", "o": "output", "p": "partition", "Q": "quiet", "q": "qos", "S": "core-spec",
    "s": "oversubscribe", "t": "time", "v": "verbose", "W": "wait", "w": "nodelist", "x": "exclude",
}  # fmt: skip
_SWITCHES = (
    "contiguous exclusive get-user-env hold ignore-pbs nice no-kill no-requeue overcommit oversubscribe parsable "
    "propagate quiet reboot requeue spread-job test-only use-min-nodes verbose wait"
)
_ALIASES = {"tasks-per-node": "ntasks-per-node", "workdir": "chdir"}
_WORDS = ("partition", "account", "qos", "constraint", "reservation", "exclude", "comment", "network")


class Imported(NamedTuple):
    job: Doc
    notes: list[str]  # what could not be carried over


def import_script(file: str, script: str) -> Imported:
    lines = script.splitlines()
    shebang = lines.pop(0) if lines and lines[0].startswith("#!") else ""
    if shebang and not re.search(r"\b(ba|da)?sh\b", shebang):
        raise Refused([f"{file}:1: only sh and bash scripts can be imported, and this starts with {shebang}"])
    # As in sbatch, directives end at the first command.
    start = next(
        (at for at, line in enumerate(lines) if line.strip() and not line.lstrip().startswith("#")), len(lines)
    )
    if start == len(lines):
        raise Refused([f"{file}: has no commands to run"])
    builder = _Builder(re.sub(r"\.\w+$", "", file.rpartition("/")[2]))
    for number, line in enumerate(lines[:start], 2 if shebang else 1):
        if re.match(r"#SBATCH\s", line):
            try:
                for name, value in _options(shlex.split(line[7:], comments=True)):
                    builder.take(name, value)
            except ValueError as error:
                raise Refused([f"{file}:{number}: {error}"]) from None
    return builder.finish(
        "\n".join(line.rstrip() if not line.rstrip().endswith("\\") else line for line in lines[start:]).strip(),
        shebang,
    )


def _options(words: list[str]) -> Iterator[tuple[str, str | None]]:
    while words:
        word = words.pop(0)
        if word in ("hetjob", "packjob"):
            raise ValueError("heterogeneous jobs cannot be imported")
        if word.startswith("--"):
            name, given, value = word[2:].partition("=")
        elif word[:1] == "-" and word[1:2] in _SHORT:
            name, given, value = _SHORT[word[1]], word[2:], word[2:].removeprefix("=")
        else:
            raise ValueError(f'"{word}" is not an option of sbatch')
        if not given and name not in _SWITCHES.split() and not words:
            raise ValueError(f"--{name} needs a value")
        yield _ALIASES.get(name, name), value if given else None if name in _SWITCHES.split() else words.pop(0)


def _time(value: str) -> str:
    if value.lower() in ("0", "infinite", "unlimited"):
        raise LookupError
    return format_duration(
        parse_duration(f"0:{value}" if re.fullmatch(r"\d+:\d+", value) else value, bare_minutes=True)
    )


def _memory(value: str) -> str:
    return (
        "all"
        if re.fullmatch(r"0[KMGTB]*", value.upper())
        else format_memory(parse_memory(value + "M" * value.isdecimal()))
    )


def _count(value: str) -> int:
    if not value.isdecimal():
        raise LookupError  # a range, which stays an argument
    return int(value)


_FIELDS: dict[str, tuple[str, str, Callable[[str], Any]]] = {
    "nodes": ("resources", "nodes", _count),
    "ntasks-per-node": ("resources", "tasksPerNode", _count),
    "cpus-per-task": ("resources", "cpusPerTask", _count),
    "time": ("resources", "time", _time),
    "mem": ("resources", "memory", _memory),
    "mem-per-gpu": ("resources", "memoryPerGpu", _memory),
    "mem-per-cpu": ("resources", "memoryPerCpu", _memory),
    "segment": ("slurm", "segment", _count),
    **{name: ("slurm", name, str) for name in _WORDS},
}


class _Builder:
    def __init__(self, name: str) -> None:
        self._name = name
        self._spec: Doc = {}
        self._notes: list[str] = []

    def take(self, name: str, value: str | None) -> None:
        flag = f"--{name}" if value is None else f"--{name}={value}"
        try:
            self._field(name, value or "")
        except LookupError:
            if why := owned_flag("sbatchArgs", flag):
                self._notes.append(f"{flag} was left out: {why}")
            else:
                self._block("slurm").setdefault("sbatchArgs", []).append(flag)

    def finish(self, body: str, shebang: str) -> Imported:
        if "${{" in body:
            self._notes.append("the script holds ${{, which ctl takes for a placeholder")
        for pattern, note in (
            (r"^#SBATCH", "#SBATCH lines after the first command stay comments, as they do for sbatch"),
            (
                r"SLURM_SUBMIT_DIR",
                "$SLURM_SUBMIT_DIR is not your project under ctl; the script already starts there, so use $PWD",
            ),
            (r"SLURM_ARRAY_", "the script reads $SLURM_ARRAY_*; make it a Sweep, with a param for the index"),
            (r"scontrol\s+requeue|^\s*sbatch\b", "the script restarts itself; remove that, and add a checkpoint block"),
            (r"\$\{?[1-9@]", "arguments that you gave to sbatch are not known; use params"),
        ):
            if re.search(pattern, body, re.M):
                self._notes.append(note)
        # A script of ctl's stops at the first error. This one did not, unless it said so.
        prelude = ["set +o pipefail" if re.search(r"\s-\w*e", shebang) else "set +e +o pipefail"]
        if re.search(r"\s(-\w*l\b|--login)", shebang):
            prelude.append('for profile in /etc/profile ~/.bash_profile; do [ ! -r "$profile" ] || . "$profile"; done')
        name = re.sub(r"[^a-z0-9]+", "-", self._name.lower())[:63].strip("-") or "imported"
        spec = {**self._spec, "command": "\n".join([*prelude, body, ""])}
        return Imported(
            {"apiVersion": API_VERSION, "kind": "Job", "metadata": {"name": name}, "spec": spec}, self._notes
        )

    def _field(self, name: str, value: str) -> None:
        """Raises LookupError for an option that has no field."""
        gpus = re.fullmatch(
            r"gpu(?::(?!\d+$)([\w.-]+))?(?::(\d+))?", f"gpu:{value}" if name == "gpus-per-node" else value
        )
        if name == "job-name":
            self._name = value
        elif name == "chdir":
            self._spec["workingDir"] = value
        elif name in ("gres", "gpus-per-node") and gpus:
            self._block("resources").update(
                {"gpusPerNode": int(gpus[2] or 1), **({"gpuType": gpus[1]} if gpus[1] else {})}
            )
        elif name == "exclusive" and not value:
            self._block("slurm")["exclusive"] = True
        elif name == "mail-user":
            self._block("slurm").setdefault("mail", {"on": []})["user"] = value
        elif name == "mail-type" and re.fullmatch(
            r"((BEGIN|END|FAIL|REQUEUE|ALL|TIME_LIMIT(_[985]0)?),?)+", value.upper()
        ):
            self._block("slurm").setdefault("mail", {"on": []})["on"] += value.upper().strip(",").split(",")
        elif name == "signal" and (
            signal := re.fullmatch(r"(?:[RB]+:)?(?:SIG)?(TERM|USR1|USR2|INT|HUP)(?:@(\d+))?", value.upper())
        ):
            self._spec["checkpoint"] = {"signal": signal[1], "lead": format_duration(int(signal[2] or 60))}
        elif name == "no-requeue":
            self._spec["restart"] = {"via": "resubmit", "preemptions": 0, "nodeFailures": 0}
        elif name == "export" and re.match(r"ALL(,|$)", value, re.I):
            if pairs := [each.split("=", 1) for each in value.split(",") if "=" in each]:
                self._spec["env"] = dict(pairs)
        elif name != "requeue" and (name, value) != ("open-mode", "append"):  # both are what ctl does anyway
            block, field, convert = _FIELDS[name]
            converted = convert(value)
            self._block(block)[field] = converted

    def _block(self, name: str) -> Doc:
        block: Doc = self._spec.setdefault(name, {})
        return block
