"""Telling from their names which files belong to one checkpoint. These are pure functions."""

import itertools
import os
import re
from collections.abc import Iterable
from typing import Any

# What numbers the shards of one checkpoint, as in step_40_rank3.pt or model-00001-of-00004.safetensors.
_SHARD = re.compile(
    r"(?i)(?<![a-z])(?:[a-z]{0,6}rank|shard|part|node|worker|gpu|proc|[tpd]p|mp)[-_=]?[0-9]+|[0-9]+[-_]of[-_][0-9]+"
)
_PROGRESS = re.compile(r"(?i)(step|iter(ation)?|epoch|update|batch|ep|ba|checkpoint|ckpt|-v)s?[-_=]?$")
_VERSION = re.compile(r"-v([0-9]+)(?=\.\w+$)")  # Lightning writes last-v1.ckpt when last.ckpt is taken
_NUMBER = re.compile(r"([0-9]+)")


def natural_key(path: str) -> list[Any]:
    """Return a key that sorts 1000 after 900, and last-v1.ckpt after last.ckpt."""
    version = _VERSION.search(path)
    parts = _NUMBER.split(_VERSION.sub("", path))
    return [[int(part) if at % 2 else part for at, part in enumerate(parts)], int(version[1]) if version else 0]


def group(paths: Iterable[str]) -> list[list[str]]:
    """Group the paths that have the same numbers, those of shards aside. Groups and their members are in order."""
    groups: dict[tuple[int, ...], list[str]] = {}
    for path in sorted(paths, key=natural_key):
        groups.setdefault(tuple(map(int, _NUMBER.findall(_SHARD.sub("", path)))), []).append(path)
    return sorted(groups.values(), key=lambda members: natural_key(members[-1]))


def lacks_parts(members: list[str], before: list[str]) -> bool:
    """Return whether a checkpoint has only some of the files that the one before it had."""
    return set(map(_part, members)) < set(map(_part, before))


def unclear_pair(paths: Iterable[str]) -> tuple[str, ...]:
    """Return two paths that could be either two checkpoints or two shards of one, if there are any.

    They differ only in a second number that no word names as progress, and that counts from 0 or 1 as ranks do.
    """
    paths = sorted(paths)
    top, seen = os.path.commonpath(paths) if paths else "", dict[tuple[str, ...], dict[int, str]]()
    for path in paths:
        parts = _NUMBER.split(_SHARD.sub("", path[len(top) :]))
        for at in range(1, len(parts), 2) if len(parts) > 3 else ():
            if not _PROGRESS.search(parts[at - 1]):
                seen.setdefault((*parts[:at], "#", *parts[at + 1 :]), {})[int(parts[at])] = path
    pairs = itertools.product(seen.values(), (0, 1))
    return next(((each[low], each[low + 1]) for each, low in pairs if low in each and low + 1 in each), ())


def _part(path: str) -> tuple[str, ...]:
    return (_NUMBER.sub("#", _SHARD.sub("", path)), *_SHARD.findall(path))
