"""The options that sbatch would read from a script's #SBATCH and #PBS lines."""

import re
import shlex
from collections.abc import Iterator

Option = tuple[str, str | None]  # its long name, and its value

_SHORT = {
    "A": "account", "a": "array", "b": "begin", "B": "extra-node-info", "C": "constraint", "c": "cpus-per-task",
    "D": "chdir", "d": "dependency", "e": "error", "F": "nodefile", "G": "gpus", "H": "hold", "i": "input",
    "J": "job-name", "k": "no-kill", "L": "licenses", "M": "clusters", "m": "distribution", "N": "nodes",
    "n": "ntasks", "O": "overcommit", "o": "output", "p": "partition", "Q": "quiet", "q": "qos", "S": "core-spec",
    "s": "oversubscribe", "t": "time", "v": "verbose", "W": "wait", "w": "nodelist", "x": "exclude",
}  # fmt: skip
_SWITCHES = {
    "contiguous", "exclusive", "get-user-env", "hold", "ignore-pbs", "nice", "no-kill", "no-requeue", "overcommit",
    "oversubscribe", "parsable", "propagate", "quiet", "reboot", "requeue", "spread-job", "test-only", "use-min-nodes",
    "verbose", "wait",
}  # fmt: skip
_OTHERS = {
    "comment", "cpus-per-gpu", "export", "gpus-per-node", "gpus-per-task", "gres", "mail-type", "mail-user", "mem",
    "mem-per-cpu", "mem-per-gpu", "network", "ntasks-per-core", "ntasks-per-gpu", "ntasks-per-node",
    "ntasks-per-socket", "open-mode", "reservation", "signal", "time-min",
}  # fmt: skip
_KNOWN = {*_SHORT.values(), *_SWITCHES, *_OTHERS}
_ALIASES = {"tasks-per-node": "ntasks-per-node", "workdir": "chdir", "cluster": "clusters"}

_PBS = {"A": "account", "W": "", "a": "begin", "e": "error", "J": "array", "t": "array", "M": "mail-user"}
_PBS |= {"N": "job-name", "o": "output", "q": "partition", "p": "nice"}
_PBS_SWITCHES = {"h": "hold", "I": "", "V": "", "z": ""}
_PBS_MAIL = {"a": "FAIL", "b": "BEGIN", "e": "END"}
_PBS_RESOURCES = {"walltime": "time", "mem": "mem", "mppmem": "mem-per-cpu", "pmem": "mem-per-cpu", "file": "tmp"}
_PBS_RESOURCES |= {"select": "nodes", "mpiprocs": "ntasks-per-node", "mppwidth": "ntasks", "mppnppn": "ntasks-per-node"}
_PBS_RESOURCES |= {"mppdepth": "cpus-per-task", "nice": "nice", "proc": "constraint"}


def from_sbatch_line(line: str) -> Iterator[Option]:
    """Yield the options in what follows `#SBATCH`. Raises ValueError where sbatch would refuse it."""
    words = _words(line)
    while words:
        word = words.pop(0)
        if word in ("hetjob", "packjob"):
            raise ValueError("heterogeneous jobs cannot be imported")
        if word.startswith("--"):
            name, given, value = word[2:].partition("=")
            name = _full_name(name)
        elif word[:1] == "-" and word[1:2] in _SHORT:
            name, given, value = _SHORT[word[1]], word[2:], word[2:].removeprefix("=")
        else:
            raise ValueError(f'"{word}" is not an option of sbatch')
        if not given and name not in _SWITCHES and not words:
            raise ValueError(f"--{name} needs a value")
        yield name, value if given else None if name in _SWITCHES else words.pop(0)


def from_pbs_line(line: str) -> Iterator[Option]:
    """Yield what sbatch makes of what follows `#PBS`. It passes over options that have no meaning for Slurm."""
    words = _words(line)
    while words:
        word = words.pop(0)
        letter = word[1:2] if word.startswith("-") else ""
        if letter in _PBS_SWITCHES:
            yield from [(_PBS_SWITCHES[letter], None)] if _PBS_SWITCHES[letter] else []
        elif letter and (value := word[2:] or (words.pop(0) if words else "")):
            yield from _pbs_option(letter, value)


def _pbs_option(letter: str, value: str) -> Iterator[Option]:
    if letter == "l":
        yield from _pbs_resources(value)
    elif letter == "m":
        yield "mail-type", ",".join(_PBS_MAIL[each] for each in value if each in _PBS_MAIL) or "NONE"
    elif letter == "v":
        yield "export", f"ALL,{value}"
    elif letter == "W" and value.startswith("depend="):
        yield "dependency", value.removeprefix("depend=")
    elif _PBS.get(letter):
        yield _PBS[letter], value


def _pbs_resources(listed: str) -> Iterator[Option]:
    given = dict(re.findall(r"(\w+)=((?:[^,:]|:(?=\d+(?:[:,]|$)))+)", listed))
    for name, value in given.items():
        if name in _PBS_RESOURCES:
            yield _PBS_RESOURCES[name], re.sub(r"(?i)(?<=[kmgt])b$", "", value) if "mem" in name else value
    if given.get("nodes", "").isdecimal():
        yield "nodes", given["nodes"]
        if given.get("ppn", "").isdecimal():
            yield "ntasks", str(int(given["nodes"]) * int(given["ppn"]))
    if given.get("ncpus", "").isdecimal():
        yield "mincpus", given["ncpus"]
        if (
            given.get("mpiprocs", "").isdecimal()
            and "select" in given
            and int(given["ncpus"]) > int(given["mpiprocs"]) > 0
        ):
            yield "cpus-per-task", str(int(given["ncpus"]) // int(given["mpiprocs"]))
    if "naccelerators" in given:
        yield "gres", f"gpu:{given['naccelerators']}"


def _words(line: str) -> list[str]:
    """Split as sbatch does: at spaces outside quotes, up to a `#` that is neither quoted nor escaped."""
    return shlex.split(line, comments=True)


def _full_name(name: str) -> str:
    longer = [each for each in _KNOWN if each.startswith(name)]
    return _ALIASES.get(name) or (longer[0] if len(longer) == 1 else name)
