"""`ctl export`: a run's spec and exact code, from its folder and its git repository alone."""

import os
import re
import tarfile
from typing import Any

from controller.manifests.writer import to_yaml
from controller.model.errors import CtlError
from controller.model.run import Run
from controller.model.spec.job import JobSpec
from controller.model.spec.objects import API_VERSION
from controller.protocol import files
from controller.protocol.codec import Doc
from controller.protocol.values import PLACEHOLDER, placeholders, text
from controller.reconcile import what_ran
from controller.reconcile.what_ran import WhatRan
from controller.sources import snapshot, trees
from controller.sources.git import GitError, Repository

SPEC_FILE = "exported.ctl.yaml"


def export(run: Run, attempt: int, folder: str) -> list[str]:
    """Write the spec and the code of an attempt, the last by default, into a new folder. Returns notes."""
    if files.names(folder, hidden_too=True):
        raise CtlError(f"{folder} is not empty; name a new folder")
    if attempt and attempt not in (each.number for each in run.attempts):
        raise CtlError(f"job/{run.job} has no attempt {attempt}; it has made {run.last_number}")
    what, notes = what_ran.best_known(run, attempt), []
    if not what.spec.data:
        raise CtlError(f"{run.folder.path} is from an earlier release, which kept no spec in the folder")
    if what.commit and run.attempts and not what_ran.recorded(run.folder, attempt or run.last_number):
        notes.append("this run kept no record of its code; any uncommitted changes are missing")
    if not what.commit:
        notes.append(f"it ran with no snapshot, so the spec points at the code that is now in {what.project}")
    if what.inputs:
        notes.append(f"it still reads what it took from {', '.join(each.name for each in what.inputs)}")
    if what.commit:
        _write_code(run, what, folder)
    document = {"apiVersion": API_VERSION, "kind": "Job", "metadata": {"name": what.name}, "spec": _spec(what)}
    files.write(f"{folder}/{SPEC_FILE}", to_yaml(document))
    files.write(f"{folder}/.ctlignore", f"*\n!{SPEC_FILE}\n")  # the code may hold other specs
    if what.commit:
        repository, identity = Repository(folder), ("-c", "user.name=ctl", "-c", "user.email=ctl@localhost")
        repository.run("init", "--quiet", "--template=")
        repository.run("add", "--all", "--force")
        repository.run(*identity, "commit", "--quiet", "--no-gpg-sign", "--message", f"{run.id}, from {what.commit}")
    return notes


def _write_code(run: Run, what: WhatRan, folder: str) -> None:
    code = what.code
    # An earlier release noted only the commit.
    repository = Repository(code.repository or run.origin.project)
    try:
        is_bare = repository.run("rev-parse", "--is-bare-repository").strip() == "true"
        tree = (trees.of_commit if is_bare else trees.of_checkout)(repository, repository.commit(what.commit))
    except GitError as error:
        raise CtlError(
            f"its code is commit {what.commit} of {repository.path}, which cannot be read: {error}"
        ) from None
    tree = tree.narrowed(code.sub_path)
    items = (tree if is_bare else trees.with_outside_links(tree)).items
    kept = (f"{run.folder.code_dir}/{os.path.basename(code.changes)}", code.changes)
    archive = next(filter(os.path.isfile, kept), "")
    if code.changes and not archive:
        raise CtlError(f"its uncommitted changes were in {kept[0]}, which is gone")
    snapshot.write(folder, {path: item for path, item in items.items() if path not in code.deleted}, mode=0o644)
    if archive:
        with tarfile.open(archive) as changes:
            for member in changes:
                if not files.is_inside(path := f"{folder}/{member.name}", folder):
                    raise CtlError(f"{archive} has the path {member.name}, which leads out of {folder}")
                files.discard(path)
                member.mode |= 0o200
                changes.extract(member, folder)


def _spec(what: WhatRan) -> Doc:
    """Return a spec that stands alone: with its Profiles' defaults, and with the values that it took from `after`."""
    own = JobSpec
    spec = what.spec.without(own.after, own.on_stale, own.profile, own.code, own.suspend, own.params)
    taken = {name: value for each in what.inputs for name, value in each.values.items()}
    # As params they stay data in a script, but `...flags` would pass them to the program too.
    spreads = any(name in ("...flags", "...overrides") for _, name in placeholders(spec.data))
    as_params = {} if spreads and isinstance(spec.command, list) else {name: re.sub(r"\W", "_", name) for name in taken}

    def replaced(data: Any) -> Any:
        if isinstance(data, dict):
            return {key: replaced(value) for key, value in data.items()}
        if isinstance(data, list):
            return list(map(replaced, data))
        return PLACEHOLDER.sub(standing_in, data) if isinstance(data, str) else data

    def standing_in(match: re.Match[str]) -> str:
        if match[1] in as_params:
            return f"${{{{ params.{as_params[match[1]]} }}}}"
        return text(taken.get(match[1], match[0]))

    spec = JobSpec(replaced(spec.data))
    if params := what.params | {param: taken[name] for name, param in as_params.items()}:
        spec = spec.replace(params=params)
    if what.commit:
        return spec.replace(code={}).data
    return spec.replace(working_dir=os.path.join(what.project, spec.working_dir)).data
