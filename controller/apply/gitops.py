"""Specs from git: pushed to a bare repository of ours, or pulled from a remote."""

import os
import shlex
import tempfile

from controller.apply.applier import Applied, Applier
from controller.apply.options import Options
from controller.apply.run_contexts import Checkout
from controller.model.definition import Origin, digest
from controller.model.errors import CtlError
from controller.model.run import Event
from controller.model.source import Source
from controller.model.user import user_name
from controller.protocol import files
from controller.protocol.shared_dir import read_environment
from controller.sources import folder, snapshot, trees
from controller.sources.folder import SpecFile
from controller.sources.git import Repository, hide_credentials
from controller.store.store import Store
from controller.store.workspace import Workspace

_MARK = "# Written by `ctl git init`."
_HOOKS = ("pre-receive", "post-receive")


class GitSources:
    """Applies the specs in git repositories."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def init_repository(self, directory: str, branch: str, path: str) -> Source:
        directory = os.path.realpath(os.path.expanduser(directory))
        if os.path.isdir(directory) and os.listdir(directory) and not os.path.isfile(f"{directory}/HEAD"):
            raise CtlError(f"{directory} is not empty, and is not a bare repository; choose a new folder")
        for hook in (f"{directory}/hooks/{name}" for name in _HOOKS):
            if os.path.exists(hook) and _MARK not in files.tail(hook):
                raise CtlError(f"{hook} is not ctl's; move it away, or choose a new folder")
        source = Source(directory, directory, _checked_branch(branch), _checked_path(path))
        os.makedirs(directory, mode=0o700, exist_ok=True)  # whoever can write here can run code as this user
        repository = Repository(directory)
        repository.run("init", "--bare", "--quiet")
        repository.run("symbolic-ref", "HEAD", f"refs/heads/{branch}")
        for setting in (
            ("receive.advertisePushOptions", "true"),
            ("receive.fsckObjects", "true"),
            ("core.hooksPath", "hooks"),
            ("gc.pruneExpire", "never"),  # a run's commit must outlast a forced push
        ):
            repository.run("config", *setting)
        kept = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        files.write_json(_environment_path(self._store.workspace, directory), kept, mode=0o600)
        for name in _HOOKS:
            command = self._store.workspace.command("git", "hook", name, directory, branch, source.path)
            files.write(f"{directory}/hooks/{name}", f"#!/bin/sh\n{_MARK}\nexec {shlex.join(command)}\n", mode=0o700)
        self._store.sources.put(self._store.sources.get(source.name) or source)
        return source

    def remote_source(self, url: str, branch: str, path: str) -> Source:
        address = hide_credentials(url) if "://" in url or not os.path.exists(url) else os.path.realpath(url)
        source = Source(
            address,
            f"{self._store.workspace.path}/sources/{digest(address)}.git",
            _checked_branch(branch),
            _checked_path(path),
        )
        return self._store.sources.get(source.name) or source

    def pull(self, source: Source, url: str, options: Options) -> Applied | None:
        """Fetch and apply a remote's branch. Returns None if it is where it was when it was last applied."""
        source = self._store.sources.get(source.name) or source
        try:
            os.makedirs(source.repository, exist_ok=True)
            repository = Repository(source.repository)
            if not os.path.exists(f"{source.repository}/HEAD"):
                repository.run("init", "--bare", "--quiet")
            repository.fetch(url if "://" in url else source.address, source.branch)
        except CtlError as error:
            self._record(source, error=f"cannot fetch: {error}")
            raise
        if repository.commit(f"refs/heads/{source.branch}") != source.applied:
            return self.apply_branch(source, options)
        self._record(source, tried=source.applied, error="")
        return None

    def apply_branch(self, source: Source, options: Options) -> Applied:
        """Apply a branch.

        The tip is read under the lock, so that of two pushes close together, the later one stands.
        """
        with self._store.applying():
            source = self._store.sources.get(source.name) or source
            commit = Repository(source.repository).commit(f"refs/heads/{source.branch}")
            try:
                applied = self.apply_commit(source, commit, options)
            except CtlError as error:
                self._record(source, tried=commit, error="\n".join(error.lines))
                raise
            self._record(source, tried=commit, applied=commit, error="")
        return applied

    def apply_commit(self, source: Source, commit: str, options: Options) -> Applied:
        repository = Repository(source.repository)
        checkout = Checkout(repository, trees.of_commit(repository, commit))
        committer = repository.run("log", "-1", "--format=%cn", commit).strip()
        actor = (
            f"{user_name() + ', pushing' if source.address == source.repository else 'the remote, at'} "
            f"{commit[:10]} of {committer}"
        )
        options = options._replace(checkout=checkout, prunes=lambda origin: origin.source == source.name, actor=actor)
        applied = Applier(self._store).apply(_spec_files(source, checkout), options)
        return applied._replace(notes=list(dict.fromkeys([*checkout.tree.notes, *applied.notes])))

    def _record(self, source: Source, **changes: str) -> None:
        changed = source._replace(**changes)  # type: ignore[arg-type]
        if changed != self._store.sources.get(source.name):
            now, failed = self._store.workspace.now(), bool(changed.error)
            news = ("Failed", changed.error) if failed else ("Applied", f"commit {changed.applied[:10]}")
            with self._store.writing():
                self._store.sources.put(changed._replace(time=now))
                self._store.add_events([Event.about(now, "source", source.address, *news, warning=failed)])


def enter_saved_environment(workspace: Workspace, directory: str) -> None:
    """Give a hook the environment of `ctl git init`. Git's own variables stay, since they locate the pushed objects."""
    ours = {name: value for name, value in os.environ.items() if name.startswith("GIT_")}
    saved = read_environment(_environment_path(workspace, directory))
    os.environ.clear()
    os.environ.update(saved | ours)


def _spec_files(source: Source, checkout: Checkout) -> list[SpecFile]:
    """Read from a scratch copy that holds only what could be a spec, by the same rules as any folder."""
    items = checkout.tree.items
    wanted = {
        path: item
        for path, item in items.items()
        if path.lower().endswith((".yaml", ".yml", ".ctlignore")) or item.is_link
    }
    with tempfile.TemporaryDirectory() as top:
        snapshot.write(top, wanted)
        os.mkdir(f"{top}/.git")  # marks how far up to look for .ctlignore
        start = os.path.normpath(f"{top}/{source.path}")
        found, size_limit = [], folder.SizeLimit()
        for path in folder.specs_in(start) if os.path.isdir(start) else [start] if os.path.isfile(start) else []:
            name = os.path.relpath(path, top)
            if not os.path.isfile(path):
                raise CtlError(f"{name}: is a link to something that is not a spec in this commit")
            found.append(
                SpecFile(name, size_limit.take(name, folder.read(path)), Origin(source.address, name, source.name))
            )
    for path in checkout.tree.left_out:
        if f"{path}/".startswith(f"{source.path}/") or f"{source.path}/".startswith(f"{path}/"):
            raise CtlError(f"{path}: is a link that leads out of the repository; commit the file itself")
    return found


def _environment_path(workspace: Workspace, directory: str) -> str:
    return f"{workspace.path}/sources/{digest(directory)}.json"


def _checked_branch(branch: str) -> str:
    try:
        Repository("/").run("check-ref-format", f"refs/heads/{branch}")
    except CtlError:
        raise CtlError(f'"{branch}" is not a name for a branch') from None
    return branch


def _checked_path(path: str) -> str:
    if os.path.isabs(path) or ".." in path.split("/"):
        raise CtlError(f"--path {path} must be a folder inside the repository")
    return os.path.normpath(path)
