"""Choosing the files of a snapshot, from a commit or a working tree, and saying what could not be taken."""

import glob
import hashlib
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from controller.model.errors import CtlError
from controller.model.spec.program import Code
from controller.sources.git import GitError, Repository

LINK, SUBMODULE, EXECUTABLE = "120000", "160000", "100755"

_LARGEST_UNTRACKED, _MOST_UNTRACKED = 1 << 20, 2000
_LFS_POINTER = "version https://git-lfs.github.com/spec/v1"


class Item(NamedTuple):
    mode: str
    sha: str
    repository: str = ""  # that holds the blob
    file: str = ""  # or the file to copy
    target: str = ""  # or where the link leads

    @property
    def is_link(self) -> bool:
        return self.mode == LINK


class Tree(NamedTuple):
    items: dict[str, Item]
    commit: str
    notes: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()  # links that lead out of it
    repository: str = ""
    sub_path: str = "."
    changed: tuple[str, ...] = ()  # the paths that differ from the commit's, deleted ones included

    def noting(self, template: str, paths: list[str]) -> "Tree":
        return self._replace(notes=(*self.notes, template.format(_few(paths)))) if paths else self

    def narrowed(self, under: str) -> "Tree":
        """Return the tree of one folder."""
        if under == ".":
            return self
        start = f"{under}/"
        items = {path.removeprefix(start): item for path, item in self.items.items() if path.startswith(start)}
        if not items:
            raise CtlError(f"the tree has no folder {under}")
        changed = tuple(path.removeprefix(start) for path in self.changed if path.startswith(start))
        return self._replace(items=items, changed=changed, sub_path=under)


def of_code(code: Code, project: str) -> Tree:
    """Return what a Job's `code` block selects."""
    where = os.path.normpath(os.path.join(project, os.path.expanduser(code.git)))
    try:
        repository = Repository(Repository(where).run("rev-parse", "--show-toplevel").strip())
    except GitError as error:
        raise CtlError(f"{where} is not a git tree that can be used: {error}") from None
    commit, choice = repository.commit(code.ref or "HEAD"), code.uncommitted or ("ignore" if code.ref else "include")
    top, under = repository.path, os.path.normpath(code.sub_path)
    edited = repository.paths(
        "diff", "--name-only", "--no-renames", "--ignore-submodules=untracked", "HEAD", "--", under
    )
    if edited and choice == "refuse":
        raise CtlError(f"{top} has uncommitted changes ({_few(edited)}); commit them, or change uncommitted")
    if edited and choice == "include" and commit != repository.commit("HEAD"):
        raise CtlError(f"uncommitted changes cannot be laid over {code.ref}, which is not checked out")
    tree = of_checkout(repository, commit)
    tree = tree.noting(f"uncommitted changes are {'included' if choice == 'include' else 'left out'}: {{}}", edited)
    replaced = edited if choice == "include" else []
    tracked = repository.paths("ls-files", "--recurse-submodules") if replaced else []
    new = _untracked(repository, under) if code.untracked else []
    added = _on_disk(top, [*_at_or_under(tracked, replaced), *new, *_extras(top, code.include)])
    dropped = set(_at_or_under(list(tree.items), replaced))
    items = {path: item for path, item in tree.items.items() if path not in dropped} | added
    tree = tree._replace(items=items, changed=tuple(sorted(dropped | added.keys())))
    others = repository.paths(
        "ls-files", "--others", "--exclude-standard", "--directory", "--no-empty-directory", "--", under
    )
    left_out = [path for path in others if not any(each.startswith(path) for each in added)]
    tree = tree.noting("untracked files are left out: {}; git add them, or list them in code.include", left_out)
    return with_outside_links(tree.narrowed(under))


def of_checkout(repository: Repository, commit: str) -> Tree:
    """Return a commit of a repository that has a working tree, with its submodules."""
    return _with_large_files(Tree(dict(_committed(repository, commit)), commit, repository=repository.path))


def of_commit(repository: Repository, commit: str) -> Tree:
    """Return a commit of a bare repository, which lacks its submodules. Links that lead out of it are left out."""
    entries = repository.tree(commit)
    items = {each.path: Item(each.mode, each.sha, repository.path) for each in entries if each.mode != SUBMODULE}
    links = _links(items)
    outside = [path for path in links if _leads_out(path, links)]
    inside = {path: item for path, item in items.items() if path not in outside}
    tree = Tree(inside, commit, left_out=tuple(outside), repository=repository.path)
    tree = tree.noting("links that lead out of the repository are left out: {}", outside)
    submodules = [each.path for each in entries if each.mode == SUBMODULE]
    return _with_large_files(tree.noting("submodules do not travel with a commit, and are left out: {}", submodules))


def with_outside_links(tree: Tree) -> Tree:
    """Return the tree with each relative link that leads out of it made absolute, since in a copy it would dangle."""
    links, top = _links(tree.items), os.path.join(tree.repository, tree.sub_path)
    outside = [path for path, target in links.items() if not os.path.isabs(target) and _leads_out(path, links)]
    moved = {path: _link(os.path.realpath(os.path.join(top, os.path.dirname(path), links[path]))) for path in outside}
    note = "these links lead out of the snapshot, so the job reads what is there at the time: {}"
    return tree._replace(items=tree.items | moved).noting(note, outside)


def _with_large_files(tree: Tree) -> Tree:
    """Return the tree with each Git LFS pointer replaced by its file, where the repository has that."""
    attributes = {path: item for path, item in tree.items.items() if os.path.basename(path) == ".gitattributes"}
    if not any(b"filter=lfs" in content for content in _contents(attributes).values()):
        return tree
    repository = Repository(tree.repository)
    try:
        found = repository.paths("grep", "--files-with-matches", "-I", "--fixed-strings", _LFS_POINTER, tree.commit)
    except GitError:  # no match
        return tree
    candidates = {path: tree.items[path] for each in found if (path := each.partition(":")[2]) in tree.items}
    real, missing, store = {}, [], repository.own_file("lfs/objects")
    for path, content in _contents(candidates).items():
        if pointer := re.match(
            rf"{re.escape(_LFS_POINTER)}\noid sha256:(\w{{64}})\n", content.decode(errors="replace")
        ):
            if os.path.exists(file := f"{store}/{pointer[1][:2]}/{pointer[1][2:4]}/{pointer[1]}"):
                real[path] = Item(tree.items[path].mode, pointer[1], file=file)
            else:
                missing.append(path)
    note = (
        "Git LFS has no content here for {}, so the job gets a pointer; git lfs pull fetches it, and a push does "
        "not carry it"
    )
    return tree._replace(items=tree.items | real).noting(note, missing)


def _committed(repository: Repository, commit: str, prefix: str = "") -> Iterator[tuple[str, Item]]:
    for entry in repository.tree(commit):
        if entry.mode != SUBMODULE:
            yield prefix + entry.path, Item(entry.mode, entry.sha, repository.path)
        elif os.path.exists(f"{repository.path}/{entry.path}/.git"):
            yield from _committed(Repository(f"{repository.path}/{entry.path}"), entry.sha, f"{prefix}{entry.path}/")
        else:
            remedy = "run git submodule update --init --recursive"
            raise CtlError(f"the submodule {prefix}{entry.path} is not checked out; {remedy}")


def _at_or_under(paths: list[str], chosen: list[str]) -> list[str]:
    """Return the paths that are chosen, or lie in a chosen submodule."""
    exact, folders = set(chosen), tuple(f"{each}/" for each in chosen)
    return [path for path in paths if path in exact or path.startswith(folders)]


def _untracked(repository: Repository, under: str) -> list[str]:
    paths = repository.paths("ls-files", "--others", "--exclude-standard", "--", under)
    if len(paths) > _MOST_UNTRACKED:
        raise CtlError(
            f"{len(paths):,} files are new to git ({_few(paths)}); the limit is {_MOST_UNTRACKED:,}, so list what "
            f"is no source in .gitignore"
        )
    return [path for path in paths if os.lstat(f"{repository.path}/{path}").st_size < _LARGEST_UNTRACKED]


def _extras(top: str, patterns: tuple[str, ...]) -> list[str]:
    paths = []
    for pattern in patterns:
        matches = glob.glob(pattern, root_dir=top, recursive=True, include_hidden=True)
        if not matches or any(os.path.isabs(each) or ".." in each.split("/") for each in matches):
            raise CtlError(f"include: {pattern} matches nothing inside {top}")
        for match in matches:
            inner = glob.glob(f"{glob.escape(match)}/**", root_dir=top, recursive=True, include_hidden=True)
            paths += [match] if os.path.islink(f"{top}/{match}") else [match, *inner]
    return [os.path.normpath(path) for path in paths if ".git" not in path.split("/")]


def _on_disk(top: str, paths: list[str]) -> dict[str, Item]:
    items = {}
    for path in paths:
        file = f"{top}/{path}"
        if os.path.islink(file):
            items[path] = _link(os.readlink(file))
        elif os.path.isfile(file):
            with open(file, "rb") as content:
                sha = hashlib.file_digest(content, "sha256").hexdigest()
            items[path] = Item(EXECUTABLE if os.stat(file).st_mode & 0o100 else "100644", sha, file=file)
    return items


def _link(target: str) -> Item:
    return Item(LINK, hashlib.sha256(os.fsencode(target)).hexdigest(), target=target)


def _links(items: dict[str, Item]) -> dict[str, str]:
    links = {path: item for path, item in items.items() if item.is_link}
    committed = _contents({path: item for path, item in links.items() if item.repository})
    return {path: item.target or os.fsdecode(committed[path]) for path, item in links.items()}


def _contents(items: dict[str, Item]) -> dict[str, bytes]:
    contents: dict[str, bytes] = {}
    for repository in {item.repository for item in items.values()}:
        paths = [path for path, item in items.items() if item.repository == repository]
        contents |= zip(paths, Repository(repository).blobs([items[path].sha for path in paths]), strict=True)
    return contents


def _leads_out(path: str, links: dict[str, str]) -> bool:
    """Follow a link part by part as the kernel would, since a `..` after a link is not what it looks like."""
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
