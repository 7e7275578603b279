"""What a new run takes from the moment that it is made: the environment, and the code."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from controller.apply.environment import dropped_settings, job_environment
from controller.model.definition import Definition, Origin, RunContext, digest
from controller.model.errors import CtlError
from controller.model.spec.job import JobSpec
from controller.model.spec.program import Code
from controller.model.user import user_name
from controller.protocol import files, slurm_conf
from controller.protocol.limits import Limits
from controller.protocol.shared_dir import SharedDir
from controller.reconcile.folders import open_shared_dir
from controller.sources import import_paths, snapshot, trees
from controller.sources.git import Repository
from controller.sources.trees import Tree
from controller.store.store import Store


class Checkout(NamedTuple):
    """A commit that serves as the project root."""

    repository: Repository
    tree: Tree


class RunContexts:
    """Unless `dry`, the caller holds the apply lock, which keeps GC away from what is made here."""

    def __init__(
        self,
        store: Store,
        checkout: Checkout | None = None,
        *,
        dry: bool = False,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.notes: dict[str, None] = {}
        self._store = store
        self._checkout = checkout
        self._dry = dry
        self._environment = job_environment(environment or os.environ)
        self._limits = Limits.of_this_process()
        self._trees: dict[str, Tree] = {}
        self._made: dict[object, RunContext] = {}

    def make(self, origin: Origin, definition: Definition, root: str) -> RunContext:
        spec = definition.spec
        tree = self.tree(origin, spec.code)
        imported = self._imported_folders(spec, tree) if tree and not origin.source else ()
        key = (origin.project, root, repr(spec.code), tuple(spec.secrets), imported)
        if key not in self._made:
            self._made[key] = self._make(origin, spec, tree, imported, SharedDir(root, self._store.workspace.tag))
        return self._placed(self._made[key], definition)

    def make_for_sweep(self, origin: Origin, trial: Definition, pool: Definition | None, root: str) -> RunContext:
        return self.make(origin, trial._replace(target=pool.target) if pool else trial, root)

    def _placed(self, context: RunContext, definition: Definition) -> RunContext:
        """Add the cluster, and the shell's limits: those that sbatch would pass on, whichever process calls it."""
        if definition.target.kind == "local":
            return context._replace(limits=self._limits.soft(lambda _: True))
        if dropped := dropped_settings(os.environ):
            self.notes[f"{', '.join(dropped)} in this shell would override what ctl decides, so jobs do not get it"] = (
                None
            )
        is_chosen = any(each.startswith("--propagate") for each in definition.spec.slurm.sbatch_args)
        limits = self._limits.soft(lambda name: not is_chosen and slurm_conf.propagates_limit(name))
        cluster = slurm_conf.cluster_name(definition.target.address) if definition.target.kind == "slurm" else ""
        return context._replace(cluster=cluster, limits=limits)

    def tree(self, origin: Origin, code: Code | None) -> Tree | None:
        if code is None and not origin.source:
            return None
        key = f"{origin.project} {code}"
        if key not in self._trees:
            self._trees[key] = (
                self._pushed(origin, code or Code({}))
                if origin.source
                else trees.of_code(code or Code({}), origin.project)
            )
        return self._trees[key]

    def _make(
        self, origin: Origin, spec: JobSpec, tree: Tree | None, imported: tuple[str, ...], shared_dir: SharedDir
    ) -> RunContext:
        environment = {name: value for name, value in self._environment.items() if name not in spec.secrets}
        top = snapshot.path_of(tree, shared_dir.snapshots) if tree else ""
        if imported:
            first = (os.path.normpath(f"{top}/{folder}") for folder in imported)
            environment["PYTHONPATH"] = ":".join(filter(None, (*first, environment.get("PYTHONPATH"))))
        saved = shared_dir.environment(digest(environment))
        if not self._dry:
            open_shared_dir(shared_dir, self._store.workspace.path)
            files.write_json(saved, environment, mode=0o600, durable=True)
        context = RunContext(shared_dir.root, shared_dir.tag, user_name(), top or origin.project, saved, top)
        if tree is None:
            return context
        self.notes |= dict.fromkeys(tree.notes)
        if not self._dry:
            snapshot.materialise(tree, shared_dir.snapshots)
        return context._replace(commit=tree.commit, code=snapshot.origin_of(tree, top))

    def _imported_folders(self, spec: JobSpec, tree: Tree) -> tuple[str, ...]:
        """Return the snapshot's folders that must go on PYTHONPATH, or the job would import the live checkout."""
        checkout = os.path.normpath(os.path.join(tree.repository, tree.sub_path))
        if checkout in (spec.env.get("PYTHONPATH") or ""):
            self.notes["env.PYTHONPATH names the live checkout, not the snapshot; use ${{ workingDir }} in it"] = None
        live = import_paths.live_folders(spec, checkout)
        folders = tuple(each for each in live if each == "." or any(path.startswith(f"{each}/") for path in tree.items))
        if folders:
            self.notes["Python would import the live checkout, so the snapshot goes first on PYTHONPATH"] = None
        return folders

    def _pushed(self, origin: Origin, code: Code) -> Tree:
        if os.path.isabs(os.path.expanduser(code.git)):
            return trees.of_code(code, "/")
        repository, tree = self._checkout or self._last_applied(origin)
        if code.ref:
            tree = trees.of_commit(repository, repository.commit(code.ref))
        if code.include:
            raise CtlError(
                "include: a commit has no extra files; commit them, or name a tree by its absolute path in code.git"
            )
        return tree.narrowed(os.path.normpath(code.sub_path))

    def _last_applied(self, origin: Origin) -> Checkout:
        source = self._store.sources.get(origin.source)
        if source is None or not source.applied:
            raise CtlError(f"the source {origin.source} is no longer known; push its specs again")
        repository = Repository(source.repository)
        return Checkout(repository, trees.of_commit(repository, source.applied))
