"""Snapshots of code: read-only copies, shared by content.

Beside each is a list of its files. That marks it as whole, and lets GC remove only what ctl put there,
since programs write into their working folder.
"""

import contextlib
import glob
import hashlib
import os
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from controller.model.definition import digest
from controller.model.errors import CtlError
from controller.model.spec.program import Code
from controller.protocol import files
from controller.sources.git import GitError, Repository

_LINK, _SUBMODULE, _EXECUTABLE = "120000", "160000", "100755"


class Item(NamedTuple):
    mode: str
    sha: str
    repository: str = ""  # that holds the blob
    file: str = ""  # or the file to copy

    @property
    def is_link(self) -> bool:
        return self.mode == _LINK


class Tree(NamedTuple):
    items: dict[str, Item]
    commit: str
    notes: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()  # links that lead out of it


def of_code(code: Code, project: str) -> Tree:
    """What a Job's `code` block selects."""
    where = os.path.normpath(os.path.join(project, os.path.expanduser(code.git)))
    try:
        repository = Repository(Repository(where).run("rev-parse", "--show-toplevel").strip())
    except GitError as error:
        raise CtlError(f"{where} is not a git tree that can be used: {error}") from None
    commit, choice = repository.commit(code.ref or "HEAD"), code.uncommitted or ("ignore" if code.ref else "include")
    under = os.path.normpath(code.sub_path)
    changed = repository.paths("diff", "--name-only", "--ignore-submodules=untracked", "HEAD", "--", under)
    if changed and choice == "refuse":
        raise CtlError(
            f"{repository.path} has uncommitted changes ({_few(changed)}); commit them, or change uncommitted"
        )
    if changed and choice == "include" and commit != repository.commit("HEAD"):
        raise CtlError(f"uncommitted changes cannot be laid over {code.ref}, which is not checked out")
    if changed and choice == "include":
        items = _on_disk(repository.path, repository.paths("ls-files", "--recurse-submodules"))
    else:
        items = dict(_committed(repository, commit))
    items |= _extras(repository.path, code.include)
    notes = (
        [f"uncommitted changes are {'included' if choice == 'include' else 'left out'}: {_few(changed)}"]
        if changed
        else []
    )
    untracked = repository.paths(
        "ls-files", "--others", "--exclude-standard", "--directory", "--no-empty-directory", "--", under
    )
    if left_out := [path for path in untracked if not any(each.startswith(path) for each in items)]:
        notes.append(f"untracked files are left out: {_few(left_out)}; git add them, or list them in code.include")
    return Tree(narrowed(items, under), commit, tuple(notes))


def of_commit(repository: Repository, commit: str) -> Tree:
    """From a bare repository, which lacks its submodules. Links that lead out of the tree are left out."""
    entries = repository.tree(commit)
    items = {each.path: Item(each.mode, each.sha, repository.path) for each in entries if each.mode != _SUBMODULE}
    names = [path for path, item in items.items() if item.is_link]
    links = dict(zip(names, map(os.fsdecode, repository.blobs([items[path].sha for path in names])), strict=True))
    outside = [path for path in links if _leads_out(path, links)]
    notes = [f"links that lead out of the repository are left out: {_few(outside)}"] if outside else []
    if submodules := [each.path for each in entries if each.mode == _SUBMODULE]:
        notes.append(f"submodules do not travel with a commit, and are left out: {_few(submodules)}")
    return Tree(
        {path: item for path, item in items.items() if path not in outside}, commit, tuple(notes), tuple(outside)
    )


def narrowed(items: dict[str, Item], under: str) -> dict[str, Item]:
    if under == ".":
        return items
    if inside := {path.removeprefix(f"{under}/"): item for path, item in items.items() if path.startswith(f"{under}/")}:
        return inside
    raise CtlError(f"the tree has no folder {under}")


def path_of(tree: Tree, folder: str) -> str:
    return f"{folder}/{digest(sorted((path, item.mode, item.sha) for path, item in tree.items.items()))}"


def materialise(tree: Tree, folder: str) -> str:
    """Callers hold the workspace's apply lock, as GC does."""
    top = path_of(tree, folder)
    if os.path.exists(f"{top}.json"):
        os.utime(f"{top}.json")
        return top
    os.makedirs(top, exist_ok=True)
    stored: dict[str, list[str]] = {}
    for path, item in tree.items.items():
        if item.repository:
            stored.setdefault(item.repository, []).append(path)
        else:
            _put(top, path, item, os.fsencode(os.readlink(item.file)) if item.is_link else None)
    for repository, paths in stored.items():
        for path, content in zip(
            paths, Repository(repository).blobs([tree.items[each].sha for each in paths]), strict=True
        ):
            _put(top, path, tree.items[path], content)
    files.write_json(f"{top}.json", {"files": list(tree.items)})
    return top


def discard(top: str) -> None:
    listed = files.read_json(f"{top}.json") or {}
    files.discard(f"{top}.json")
    for path in listed.get("files", ()):
        if not os.path.isdir(f"{top}/{path}") or os.path.islink(f"{top}/{path}"):
            files.remove(f"{top}/{path}", inside=top)
    for folder, _, _ in os.walk(top, topdown=False):
        if os.path.basename(folder) == "__pycache__":
            files.remove(folder, inside=top)
        with contextlib.suppress(OSError):
            os.rmdir(folder)


def _put(top: str, path: str, item: Item, content: bytes | None) -> None:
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
    os.chmod(target, 0o555 if item.mode == _EXECUTABLE else 0o444)


def _committed(repository: Repository, commit: str, prefix: str = "") -> Iterator[tuple[str, Item]]:
    for entry in repository.tree(commit):
        if entry.mode != _SUBMODULE:
            yield prefix + entry.path, Item(entry.mode, entry.sha, repository.path)
        elif os.path.exists(f"{repository.path}/{entry.path}/.git"):
            yield from _committed(Repository(f"{repository.path}/{entry.path}"), entry.sha, f"{prefix}{entry.path}/")
        else:
            raise CtlError(
                f"the submodule {prefix}{entry.path} is not checked out; run git submodule update --init --recursive"
            )


def _extras(top: str, patterns: tuple[str, ...]) -> dict[str, Item]:
    paths = []
    for pattern in patterns:
        matches = glob.glob(pattern, root_dir=top, recursive=True, include_hidden=True)
        if not matches or any(os.path.isabs(each) or ".." in each.split("/") for each in matches):
            raise CtlError(f"include: {pattern} matches nothing inside {top}")
        for match in matches:
            inner = glob.glob(f"{glob.escape(match)}/**", root_dir=top, recursive=True, include_hidden=True)
            paths += [match] if os.path.islink(f"{top}/{match}") else [match, *inner]
    return _on_disk(top, [os.path.normpath(path) for path in paths if ".git" not in path.split("/")])


def _on_disk(top: str, paths: list[str]) -> dict[str, Item]:
    """Hashed as git would, so that a snapshot is shared whichever way it was made."""
    items = {}
    for path in paths:
        file = f"{top}/{path}"
        if os.path.islink(file):
            target = os.fsencode(os.readlink(file))
            items[path] = Item(_LINK, hashlib.sha1(b"blob %d\0%s" % (len(target), target)).hexdigest(), file=file)
        elif os.path.isfile(file):
            status, sha = os.stat(file), hashlib.sha1()
            sha.update(b"blob %d\0" % status.st_size)
            with open(file, "rb") as content:
                while chunk := content.read(1 << 20):
                    sha.update(chunk)
            items[path] = Item(_EXECUTABLE if status.st_mode & 0o100 else "100644", sha.hexdigest(), file=file)
    return items


def _leads_out(path: str, links: dict[str, str]) -> bool:
    """Follow it part by part as the kernel would, since a `..` after a link is not what it looks like."""
    here: list[str] = []
    ahead, hops = path.split("/"), 0
    while ahead:
        part = ahead.pop(0)
        if part == "..":
            if not here:
                return True
            here.pop()
        elif (target := links.get("/".join([*here, part]))) is not None:
            hops += 1
            if target.startswith("/") or hops > 40:
                return True
            ahead = target.split("/") + ahead
        elif part not in ("", "."):
            here.append(part)
    return False


def _few(paths: list[str]) -> str:
    return ", ".join(paths[:3]) + (f" and {len(paths) - 3} more" if len(paths) > 3 else "")
