"""Finding spec files."""

import functools
import itertools
import os
import re
import sys
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from controller.manifests.reader import MOST_BYTES
from controller.model.definition import Origin
from controller.model.errors import Refused

MOST_OBJECTS = 20_000
MOST_IN_ALL = 64 << 20

_TOO_MANY = f"more than {MOST_OBJECTS:,} objects in one apply; use a Sweep, or apply in parts"
_SPEC = re.compile(r"[^.#~].*\.ya?ml", re.IGNORECASE)  # so not x.yaml~, .#x.yaml, #x.yaml# or ._x.yaml
_SKIPPED_FOLDERS = ("node_modules", "__pycache__", "__MACOSX", "site-packages")

Rule = tuple[str, str]  # a folder, and a line of its .ctlignore


class SpecFile(NamedTuple):
    name: str  # as messages show it
    content: bytes
    origin: Origin


class SizeLimit:
    """Holds one apply to its limits before anything is parsed, so that a refusal is quick."""

    def __init__(self) -> None:
        self._bytes = self._documents = 0

    def take(self, name: str, content: bytes) -> bytes:
        self._bytes += len(content)
        self._documents += 1 + content.replace(b"\0", b"").count(b"\n---")  # UTF-16 too
        if self._documents > MOST_OBJECTS:
            raise Refused([f"{name}: {_TOO_MANY}"])
        if self._bytes > MOST_IN_ALL:
            raise Refused(
                [f"{name}: more than {MOST_IN_ALL >> 20} MB in one apply; list what is no spec in .ctlignore"]
            )
        return content


def gather(paths: Sequence[str], state: str) -> list[SpecFile]:
    found: dict[str, SpecFile] = {}
    problems, size_limit = [], SizeLimit()
    project_of = functools.cache(project_root)
    for given in paths:
        try:
            if given == "-":
                content = size_limit.take("<stdin>", sys.stdin.buffer.read(MOST_BYTES + 1))
                found[given] = SpecFile("<stdin>", content, Origin(project_root(os.getcwd())))
                continue
            for path in specs_in(given, skip=state) if os.path.isdir(given) else [given]:
                if (real := os.path.realpath(path)) not in found:
                    name, where = os.path.normpath(path), place(path)
                    origin = Origin(project_of(os.path.dirname(where)), where)
                    found[real] = SpecFile(name, size_limit.take(name, read(path)), origin)
        except OSError as error:
            problems.append(f"{error.filename or given}: {error.strerror}")
    if problems:
        raise Refused(problems)
    return list(found.values())


def specs_in(folder: str, skip: str = "") -> list[str]:
    paths = list(itertools.islice(_walk(folder, skip, tuple(_inherited_rules(folder))), MOST_OBJECTS + 1))
    if len(paths) > MOST_OBJECTS:
        raise Refused([_TOO_MANY])
    return paths


def place(path: str) -> str:
    """Return an absolute path that is the same however the folder was reached."""
    if os.path.isdir(path):
        return os.path.realpath(path)
    folder, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(folder), name)


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(MOST_BYTES + 1)


def project_root(folder: str) -> str:
    """Return the top of the git tree that holds the folder, or else where ctl was run."""
    while not os.path.exists(f"{folder}/.git"):
        if folder == "/" or os.path.exists(f"{folder}/ctl.db"):  # a laptop's copy is no part of a tree around the state
            return os.getcwd()
        folder = os.path.dirname(folder)
    return folder


def _walk(folder: str, skip: str, rules: tuple[Rule, ...]) -> Iterator[str]:
    """Yield the spec files in a folder.

    A folder that cannot be read raises, since passing over it could prune its Jobs.
    """
    rules = (*rules, *_rules(folder))
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        is_folder = entry.is_dir()
        if entry.name.startswith(".") or (rules and _is_ignored(os.path.abspath(entry.path), is_folder, rules)):
            continue
        if not is_folder and _SPEC.fullmatch(entry.name):
            yield entry.path
        elif is_folder and entry.name not in _SKIPPED_FOLDERS and not _leads_nowhere(entry.path, folder, skip):
            yield from _walk(entry.path, skip, rules)


def _leads_nowhere(path: str, parent: str, skip: str) -> bool:
    real = os.path.realpath(path)
    is_loop = f"{os.path.realpath(parent)}/".startswith(f"{real}/")
    return is_loop or real == skip or (os.path.basename(path) == "state" and os.path.exists(f"{path}/config.yaml"))


def _inherited_rules(folder: str) -> list[Rule]:
    """Return the lines of .ctlignore from the folders above, as far as the project root."""
    folder = os.path.abspath(folder)
    top, rules = project_root(folder), list[Rule]()
    while folder.startswith(top.rstrip("/") + "/") and folder != "/":
        folder = os.path.dirname(folder)
        rules = [*_rules(folder), *rules]
    return rules


def _rules(folder: str) -> list[Rule]:
    try:
        lines = read(f"{folder}/.ctlignore").decode("utf-8-sig", errors="replace").splitlines()
    except FileNotFoundError:
        return []
    return [(os.path.abspath(folder), line) for line in map(str.strip, lines) if line and not line.startswith("#")]


def _is_ignored(path: str, is_folder: bool, rules: tuple[Rule, ...]) -> bool:
    """Return whether the rules leave a path out.

    As in .gitignore: the last match wins, `!` takes back, and a slash anchors.
    """
    for folder, line in reversed(rules):
        pattern = line.removeprefix("!").removeprefix("**/")
        subject = os.path.relpath(path, folder) if "/" in pattern.rstrip("/") else os.path.basename(path)
        if (is_folder or not pattern.endswith("/")) and fnmatchcase(subject, pattern.strip("/")):
            return not line.startswith("!")
    return False
