"""Snapshots of code on disk: read-only copies, shared by content and commit.

Beside each is a list of its files. That marks it as whole, and lets GC remove only what ctl put there,
since programs write into their working folder.
"""

import contextlib
import os
import shutil
import tarfile
from collections.abc import Mapping

from controller.model.definition import CodeOrigin, digest
from controller.model.errors import CtlError
from controller.protocol import files
from controller.sources.git import GitError, Repository, hide_credentials
from controller.sources.trees import EXECUTABLE, Item, Tree


def path_of(tree: Tree, folder: str) -> str:
    return f"{folder}/{digest(tree.commit, sorted((path, item.mode, item.sha) for path, item in tree.items.items()))}"


def origin_of(tree: Tree, top: str) -> CodeOrigin:
    changes = _archive(top) if tree.changed else ""
    deleted = tuple(path for path in tree.changed if path not in tree.items)
    return CodeOrigin(tree.repository, tree.sub_path, changes, deleted)


def materialise(tree: Tree, folder: str) -> str:
    """Make the snapshot, or put back what a site's purge by age has taken from it. Returns its folder.

    Callers hold the workspace's apply lock, as GC does.
    """
    top = path_of(tree, folder)
    is_listed = os.path.exists(f"{top}.json")
    write(
        top, {path: item for path, item in tree.items.items() if not (is_listed and os.path.lexists(f"{top}/{path}"))}
    )
    if tree.repository and not all(os.path.exists(f"{top}/.git/{name}") for name in _GIT_FILES):
        _tell_git(top, tree)
    if tree.changed and not os.path.exists(_archive(top)):
        with tarfile.open(f"{top}.draft", "w") as archive:
            for path in (path for path in tree.changed if path in tree.items):
                archive.add(f"{top}/{path}", path)
        os.replace(f"{top}.draft", _archive(top))
    files.write_json(f"{top}.json", {"files": list(tree.items)})
    return top


def write(top: str, items: Mapping[str, Item], mode: int = 0o444) -> None:
    os.makedirs(top, exist_ok=True)
    stored: dict[str, list[str]] = {}
    for path, item in items.items():
        if item.repository:
            stored.setdefault(item.repository, []).append(path)
        else:
            _put(top, path, item, os.fsencode(item.target) if item.is_link else None, mode)
    for repository, paths in stored.items():
        blobs = Repository(repository).blobs([items[path].sha for path in paths])
        for path, content in zip(paths, blobs, strict=True):
            _put(top, path, items[path], content, mode)


def discard(top: str) -> None:
    listed = files.read_json(f"{top}.json") or {}
    files.discard(f"{top}.json")
    files.discard(_archive(top))
    files.remove(f"{top}/.git", inside=top)
    for path in listed.get("files", ()):
        if not os.path.isdir(f"{top}/{path}") or os.path.islink(f"{top}/{path}"):
            files.remove(f"{top}/{path}", inside=top)
    for folder, _, _ in os.walk(top, topdown=False):
        if os.path.basename(folder) == "__pycache__":
            files.remove(folder, inside=top)
        with contextlib.suppress(OSError):
            os.rmdir(folder)


_GIT_FILES = ("HEAD", "config", "index", "objects/info/alternates")


def _archive(top: str) -> str:
    return f"{top}.changes.tar"


def _tell_git(top: str, tree: Tree) -> None:
    """Make the snapshot a checkout of its commit, for programs that ask git. The objects stay in the repository."""
    source, own = Repository(tree.repository), Repository(top)
    with contextlib.suppress(GitError):  # someone else's repository; a ref keeps the commit through a rebase
        source.run("update-ref", f"refs/ctl/{tree.commit}", tree.commit)
    own.run("init", "--quiet", "--template=")
    files.write(f"{top}/.git/objects/info/alternates", f"{source.own_file('objects')}\n")
    files.write(f"{top}/.git/HEAD", f"{tree.commit}\n")
    files.write(f"{top}/.git/packed-refs", source.run("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"))
    if os.path.exists(shallow := source.own_file("shallow")):
        shutil.copyfile(shallow, f"{top}/.git/shallow")
    if address := source.run("config", "--default=", "remote.origin.url").strip():
        own.run("config", "remote.origin.url", hide_credentials(address))
    own.run("read-tree", tree.commit if tree.sub_path == "." else "--empty")


def _put(top: str, path: str, item: Item, content: bytes | None, mode: int) -> None:
    target = f"{top}/{path}"
    if {"..", ".", ".git", ""} & set(path.split("/")) or not files.is_inside(target, top):
        raise CtlError(f"the path {path} would lead out of the snapshot")
    os.makedirs(os.path.dirname(target), exist_ok=True)
    files.discard(target)
    if content is None:
        shutil.copyfile(item.file, target)
    elif item.is_link:
        os.symlink(os.fsdecode(content), target)
        return
    else:
        with open(target, "xb") as file:
            file.write(content)
    os.chmod(target, mode | 0o111 if item.mode == EXECUTABLE else mode)
