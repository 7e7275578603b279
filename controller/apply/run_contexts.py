"""What a new run takes from the moment that it is made: the environment, and the code."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from controller.model.definition import Definition, Origin, RunContext, digest
from controller.model.errors import CtlError
from controller.model.spec.program import Code
from controller.model.user import user_name
from controller.protocol import files
from controller.protocol.shared_dir import SharedDir
from controller.reconcile.folders import open_shared_dir
from controller.sources import snapshot
from controller.sources.git import Repository
from controller.sources.snapshot import Tree
from controller.store.store import Store

_KEPT = r"SLURM_CONF(_SERVER)?|SBATCH_(ACCOUNT|PARTITION|QOS)|GIT_SS[HL].*|CTL_(STATE|RUNNER_PYTHON)"
_DROPPED = re.compile(
    rf"(?!({_KEPT})$)((SLURMD?|SBATCH|SRUN|SALLOC|SQUEUE|SACCT|SCANCEL|SINFO|PMIX?|OMPI_COMM|PET|TORCHELASTIC|SUBMITIT|GIT|CTL)_.*"
    r"|(LOCAL_|NODE_|GROUP_|ROLE_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|_|PWD|OLDPWD|SHLVL)"
)


class Checkout(NamedTuple):
    """A commit that serves as the project root."""

    repository: Repository
    tree: Tree


def job_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """Less what describes the job, rank or git hook that ctl itself is run from."""
    inside_job = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES") if "SLURM_JOB_ID" in environ else ()
    return {name: value for name, value in environ.items() if not _DROPPED.fullmatch(name) and name not in inside_job}


class RunContexts:
    """Unless `dry`, the caller holds the apply lock, which keeps GC away from what is made here."""

    def __init__(self, store: Store, checkout: Checkout | None = None, *, dry: bool = False) -> None:
        self.notes: dict[str, None] = {}
        self._store = store
        self._checkout = checkout
        self._dry = dry
        self._environment = job_environment(os.environ)
        self._trees: dict[str, Tree] = {}
        self._made: dict[object, RunContext] = {}

    def make(self, origin: Origin, definition: Definition, root: str) -> RunContext:
        code, secrets = definition.spec.code, tuple(definition.spec.secrets)
        key = (origin.project, root, repr(code), secrets)
        if key not in self._made:
            self._made[key] = self._make(origin, code, secrets, SharedDir(root, self._store.workspace.tag))
        return self._made[key]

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
