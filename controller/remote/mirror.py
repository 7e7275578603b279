"""Keeping a copy of a laptop's project on the cluster, with its commits. Only what has changed is sent.

The laptop lists its files and refs; the cluster says which files it lacks and which commits it has; the laptop sends
one archive, with its length. Nothing changes on the cluster until all of that has arrived.
"""

import contextlib
import hashlib
import json
import os
import shutil
import stat
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Any

from controller.model.errors import CtlError
from controller.protocol import files
from controller.protocol.codec import Doc
from controller.remote import archives
from controller.remote.connection import Connection
from controller.sources.git import GitError, Repository

_MOST_FILES, _MOST_BYTES, _LARGEST_UNTRACKED = 50_000, 1 << 30, 1 << 20
_SKIPPED = ("node_modules", "__pycache__", "site-packages")


def describe(root: str) -> Doc:
    """Return what the laptop has: each file's size, time and mode, and each repository's refs."""
    is_git = os.path.exists(f"{root}/.git")
    listed = {}
    for path in _known_to_git(root) if is_git else _walk(root):
        with contextlib.suppress(FileNotFoundError):
            if not stat.S_ISDIR((status := os.lstat(f"{root}/{path}")).st_mode):
                listed[path] = [status.st_size, status.st_mtime_ns, status.st_mode]
        if len(listed) > _MOST_FILES:
            break
    if len(listed) > _MOST_FILES or sum(size for size, _, _ in listed.values()) > _MOST_BYTES:
        raise CtlError(
            f"{root} has more than {_MOST_FILES:,} files or 1 GB to send; make it a git tree, and ignore its data"
        )
    inner = (
        Repository(root).run("submodule", "--quiet", "foreach", "--recursive", 'echo "$displaypath"')
        if os.path.exists(f"{root}/.gitmodules") and is_git
        else ""
    )
    repositories = {
        each: state for each in [".", *inner.splitlines()] if is_git and (state := _state(f"{root}/{each}"))
    }
    name = f"{os.path.basename(root)}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:8]}"
    return {"name": name, "files": listed, "repositories": repositories}


def send(root: str, project: Doc, connection: Connection) -> None:
    wanted = connection.receive()
    with tempfile.TemporaryFile() as archive:
        with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
            for path in wanted["files"]:
                tar.add(f"{root}/{path}", f"files/{path}", recursive=False)
            for number, (path, has) in enumerate(wanted["commits"].items()):
                with tempfile.NamedTemporaryFile() as pack:
                    _pack(f"{root}/{path}", project["repositories"][path], has, pack)
                    tar.add(pack.name, f"packs/{number}")
        connection.send(archive.tell())
        archive.seek(0)
        while chunk := archive.read(1 << 20):
            connection.write(chunk)


def receive(top: str, project: Doc, source: IO[bytes], reply: Callable[[Any], None]) -> None:
    """Make the folder `top` match the laptop's project. The caller holds its lock."""
    before = files.read_json(f"{top}.json") or {"files": {}, "repositories": {}}
    changed = [
        path
        for path, mark in project["files"].items()
        if before["files"].get(path) != mark or not os.path.lexists(f"{top}/{path}")
    ]
    held = {path: state for path, state in before["repositories"].items() if os.path.exists(f"{top}/{path}/.git/HEAD")}
    moved = {
        path: _commits(held.get(path)) for path, state in project["repositories"].items() if state != held.get(path)
    }
    reply({"files": changed, "commits": moved})
    with tempfile.TemporaryDirectory(dir=os.path.dirname(top)) as stage, tempfile.TemporaryFile() as archive:
        left = json.loads(source.readline() or "-1")
        while left > 0 and (chunk := source.read(min(left, 1 << 20))):
            left -= archive.write(chunk)
        if left:
            raise CtlError("the project did not arrive whole, so nothing was applied")
        archive.seek(0)
        archives.extract(archive, stage)
        os.makedirs(top, exist_ok=True)
        for path in before["files"].keys() - project["files"].keys():
            files.remove(f"{top}/{path}", inside=top)
        for path in changed:
            if not files.remove(f"{top}/{path}", inside=top):
                raise CtlError(f"the path {path} would lead out of {top}")
            os.makedirs(os.path.dirname(f"{top}/{path}"), exist_ok=True)
            shutil.move(f"{stage}/files/{path}", f"{top}/{path}")
        for number, path in enumerate(moved):
            _check_out(f"{top}/{path}", project["repositories"][path], f"{stage}/packs/{number}")
    files.write_json(f"{top}.json", project)


def _known_to_git(root: str) -> list[str]:
    repository = Repository(root)
    new = repository.paths("ls-files", "--others", "--exclude-standard")
    small = (path for path in new if os.lstat(f"{root}/{path}").st_size < _LARGEST_UNTRACKED)
    return [*repository.paths("ls-files", "--recurse-submodules"), *small]


def _walk(root: str) -> Iterator[str]:
    for folder, inner, names in os.walk(root):
        links = [name for name in inner if os.path.islink(f"{folder}/{name}")]
        inner[:] = (
            name
            for name in inner
            if name[0] != "." and name not in _SKIPPED and not os.path.exists(f"{folder}/{name}/ctl.db")
        )
        yield from (os.path.relpath(f"{folder}/{name}", root) for name in (*names, *links))


def _state(path: str) -> Doc:
    repository = Repository(path)
    try:
        head = repository.commit("HEAD")
    except GitError:
        return {}
    refs = repository.run("for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags").splitlines()
    staged = repository.paths("diff", "--name-only", "--no-renames", "--diff-filter=A", "HEAD")
    shallow = files.tail(repository.own_file("shallow"))
    return {"head": head, "refs": refs, "staged": staged, "shallow": shallow}


def _commits(state: Doc | None) -> list[str]:
    return [state["head"], *(line.split()[0] for line in state["refs"])] if state else []


def _pack(path: str, state: Doc, has: list[str], pack: IO[bytes]) -> None:
    git = ["git", "-C", path]
    answers = subprocess.run([*git, "cat-file", "--batch-check"], input="\n".join(has), capture_output=True, text=True)
    shared = [f"^{line.split()[0]}" for line in answers.stdout.splitlines() if not line.endswith("missing")]
    revisions = "\n".join([*_commits(state), *shared, ""]).encode()
    if subprocess.run([*git, "pack-objects", "--revs", "--stdout", "--quiet"], input=revisions, stdout=pack).returncode:
        raise CtlError(f"git cannot pack the commits of {path}")


def _check_out(path: str, state: Doc, pack: str) -> None:
    """Give a folder that already has the laptop's files its commits and its index too."""
    os.makedirs(path, exist_ok=True)
    repository = Repository(path)
    repository.run("init", "--quiet", "--template=")
    if state["shallow"]:
        files.write(f"{path}/.git/shallow", state["shallow"])
    with open(pack, "rb") as objects:
        if subprocess.run(
            ["git", "-C", path, "index-pack", "--stdin"], stdin=objects, stdout=subprocess.DEVNULL
        ).returncode:
            raise CtlError(f"git cannot store the commits of {path}")
    files.write(f"{path}/.git/packed-refs", "".join(f"{line}\n" for line in state["refs"]))
    files.write(f"{path}/.git/HEAD", f"{state['head']}\n")
    repository.run("read-tree", "HEAD")
    if state["staged"]:
        repository.run("add", "--force", "--", *state["staged"])
