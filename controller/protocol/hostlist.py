"""Slurm's short form for a list of nodes."""

import re


def expand_hosts(hostlist: str) -> list[str]:
    """Return Slurm's `n[01-03,7],gpu1` as a list of names."""
    return [name for group in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hostlist) for name in _expand(group)]


def _expand(group: str) -> list[str]:
    match = re.fullmatch(r"(.*?)\[([0-9,-]+)\](.*)", group)
    if not match:
        return [group]
    numbers = []
    for span in match[2].split(","):
        first, _, last = span.partition("-")
        numbers += [str(number).zfill(len(first)) for number in range(int(first), int(last or first) + 1)]
    return [f"{match[1]}{number}{rest}" for number in numbers for rest in _expand(match[3])]
