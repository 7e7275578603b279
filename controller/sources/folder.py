"""Finding spec files."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from controller.manifests.reader import MOST_BYTES
from controller.model.definition import Origin
from controller.model.errors import Refused

_SPEC = re.compile(r"[^.#~].*\.ya?ml", re.IGNORECASE)  # so not x.yaml~, .#x.yaml, #x.yaml# or ._x.yaml
_SKIPPED_FOLDERS = ("node_modules", "__pycache__", "__MACOSX", "site-packages")

Rule = tuple[str, str]  # a folder, and a line of its .ctlignore


class SpecFile(NamedTuple):
    name: str  # as messages show it
    content: bytes
    origin: Origin


def gather(paths: Sequence[str], state: str) -> list[SpecFile]:
    found: dict[str, SpecFile] = {}
    problems = []
    for given in paths:
        try:
            if given == "-":
                found[given] = SpecFile(
                    "<stdin>", sys.stdin.buffer.read(MOST_BYTES + 1), Origin(project_root(os.getcwd()))
                )
                continue
            roots: dict[str, str] = {}
            for path in walk(given, skip=state) if os.path.isdir(given) else [given]:
                folder = os.path.dirname(place(path))
                project = roots[folder] = roots.get(folder) or project_root(folder)
                found.setdefault(
                    os.path.realpath(path), SpecFile(os.path.normpath(path), read(path), Origin(project, place(path)))
                )
        except OSError as error:
            problems.append(f"{error.filename or given}: {error.strerror}")
    if problems:
        raise Refused(problems)
    return list(found.values())


def place(path: str) -> str:
    """An absolute path that is the same however the folder was reached."""
    if os.path.isdir(path):
        return os.path.realpath(path)
    folder, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(folder), name)


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(MOST_BYTES + 1)


def project_root(folder: str) -> str:
    """The top of the git tree that holds the folder, or else where ctl was run."""
    while not os.path.exists(f"{folder}/.git"):
        if folder == "/":
            return os.getcwd()
        folder = os.path.dirname(folder)
    return folder


def walk(folder: str, skip: str = "", rules: tuple[Rule, ...] | None = None) -> Iterator[str]:
    """A folder that cannot be read raises, since passing over it could prune its Jobs."""
    rules = (*(_inherited_rules(folder) if rules is None else rules), *_rules(folder))
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        is_folder = entry.is_dir()
        if entry.name.startswith(".") or (rules and _is_ignored(os.path.abspath(entry.path), is_folder, rules)):
            continue
        if not is_folder and _SPEC.fullmatch(entry.name):
            yield entry.path
        elif is_folder and entry.name not in _SKIPPED_FOLDERS and not _leads_nowhere(entry.path, folder, skip):
            yield from walk(entry.path, skip, rules)


def _leads_nowhere(path: str, parent: str, skip: str) -> bool:
    real = os.path.realpath(path)
    is_loop = f"{os.path.realpath(parent)}/".startswith(f"{real}/")
    return is_loop or real == skip or (os.path.basename(path) == "state" and os.path.exists(f"{path}/config.yaml"))


def _inherited_rules(folder: str) -> list[Rule]:
    """From the folders above, as far as the project root."""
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
    """As in .gitignore: the last match wins, `!` takes back, and a slash anchors."""
    for folder, line in reversed(rules):
        pattern = line.removeprefix("!").removeprefix("**/")
        subject = os.path.relpath(path, folder) if "/" in pattern.rstrip("/") else os.path.basename(path)
        if (is_folder or not pattern.endswith("/")) and fnmatchcase(subject, pattern.strip("/")):
            return not line.startswith("!")
    return False
