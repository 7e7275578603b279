"""What a new run takes from the moment that it is made: the environment, and the code."""

import os
from typing import NamedTuple

from controller.apply.environment import dropped_settings, job_environment
from controller.model.definition import Definition, Origin, RunContext, digest
from controller.model.errors import CtlError
from controller.model.spec.program import Code
from controller.model.user import user_name
from controller.protocol import files, slurm_conf
from controller.protocol.limits import Limits
from controller.protocol.shared_dir import SharedDir
from controller.reconcile.folders import open_shared_dir
from controller.sources import snapshot
from controller.sources.git import Repository
from controller.sources.snapshot import Tree
from controller.store.store import Store


class Checkout(NamedTuple):
    """A commit that serves as the project root."""

    repository: Repository
    tree: Tree


class RunContexts:
    """Unless `dry`, the caller holds the apply lock, which keeps GC away from what is made here."""

    def __init__(self, store: Store, checkout: Checkout | None = None, *, dry: bool = False) -> None:
        self.notes: dict[str, None] = {}
        self._store = store
        self._checkout = checkout
        self._dry = dry
        self._environment = job_environment(os.environ)
        self._limits = Limits.of_this_process()
        self._trees: dict[str, Tree] = {}
        self._made: dict[object, RunContext] = {}

    def make(self, origin: Origin, definition: Definition, root: str) -> RunContext:
        code, secrets = definition.spec.code, tuple(definition.spec.secrets)
        key = (origin.project, root, repr(code), secrets)
        if key not in self._made:
            self._made[key] = self._make(origin, code, secrets, SharedDir(root, self._store.workspace.tag))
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
                else snapshot.of_code(code or Code({}), origin.project)
            )
        return self._trees[key]

    def _make(self, origin: Origin, code: Code | None, secrets: tuple[str, ...], shared_dir: SharedDir) -> RunContext:
        environment = {name: value for name, value in self._environment.items() if name not in secrets}
        saved, tree = shared_dir.environment(digest(environment)), self.tree(origin, code)
        top = snapshot.path_of(tree, shared_dir.snapshots) if tree else ""
        self.notes |= dict.fromkeys(tree.notes if tree else ())
        if not self._dry:
            open_shared_dir(shared_dir, self._store.workspace.path)
            files.write_json(saved, environment, mode=0o600, durable=True)
            if tree:
                snapshot.materialise(tree, shared_dir.snapshots)
        return RunContext(
            shared_dir.root, shared_dir.tag, user_name(), top or origin.project, saved, top, tree.commit if tree else ""
        )

    def _pushed(self, origin: Origin, code: Code) -> Tree:
        if os.path.isabs(os.path.expanduser(code.git)):
            return snapshot.of_code(code, "/")
        repository, tree = self._checkout or self._last_applied(origin)
        if code.ref:
            tree = snapshot.of_commit(repository, repository.commit(code.ref))
        if code.include:
            raise CtlError(
                "include: a commit has no extra files; commit them, or name a tree by its absolute path in code.git"
            )
        return tree._replace(items=snapshot.narrowed(tree.items, os.path.normpath(code.sub_path)))

    def _last_applied(self, origin: Origin) -> Checkout:
        source = self._store.sources.get(origin.source)
        if source is None or not source.applied:
            raise CtlError(f"the source {origin.source} is no longer known; push its specs again")
        repository = Repository(source.repository)
        return Checkout(repository, snapshot.of_commit(repository, source.applied))
