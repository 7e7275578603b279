"""A Job's definition: the spec as written, the spec with Profiles laid under it, and how an edit compares."""

import hashlib
import json
from typing import Any, NamedTuple

from controller.model.spec.fields import POLICY
from controller.model.spec.job import JobSpec
from controller.model.spec.profile import ProfileSpec
from controller.protocol.codec import Doc
from controller.protocol.limits import Limits
from controller.protocol.shared_dir import SharedDir

_canonical = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def digest(*data: Any) -> str:
    return hashlib.sha256(_canonical(data).encode()).hexdigest()[:20]


class Target(NamedTuple):
    """A scheduler: `slurm`, `rest`, `local`, or one sweep's `pool`."""

    kind: str
    address: str = ""  # slurm.conf, slurmrestd's URL, or a pool's spool
    token_command: str = ""
    token_file: str = ""

    @property
    def is_slurm(self) -> bool:
        return self.kind in ("slurm", "rest")


class Rungs(NamedTuple):
    """The steps at which early stopping compares a metric: `min_step`, and then each time `factor` times as many."""

    judged_by: str
    min_step: float
    factor: int


class Definition(NamedTuple):
    """Stored once however many runs share it, as a sweep's trials do."""

    id: str
    written: JobSpec
    spec: JobSpec
    target: Target
    roots: tuple[str, ...]  # new runs go in the first; old ones may be in any
    work: str  # digests of what runs, where it runs, and policy
    shape: str
    policy: str
    labels: Doc = {}
    profile: str = ""  # asked for by $CTL_PROFILE
    backend: str = ""  # asked for by $CTL_BACKEND
    origins: Doc = {}  # which Profile gave which field
    parallel: int = 0  # a sweep's maxParallel
    max_gpus: int = 0  # its Profile's
    rungs: Rungs | None = None  # a sweep's, if it stops trials early
    own: JobSpec | None = None  # for a spec with `extends`, what it says itself; `written` is the merged spec
    inherited: Doc = {}  # which Template or Job gave which field

    @property
    def optional_fields(self) -> Doc:
        return {name: getattr(self, name) for name in self._field_defaults}

    @property
    def ancestry(self) -> Doc:
        return {"own": self.own, "inherited": self.inherited}

    def is_same_as(self, other: "Definition") -> bool:
        """Return whether nothing was edited. A stored one keeps its id and digests when its state folder moves."""
        return self.id == other.id or self._replace(id="", policy="") == other._replace(id="", policy="")


def define(written: JobSpec, spec: JobSpec, target: Target, roots: tuple[str, ...], **rest: Any) -> Definition:
    """Return the definition with its digests. `rest` are its optional fields."""
    # Only what the user wrote counts as what runs, so that no default, Profile or upgrade can cause a rerun.
    work = digest(written.work)
    shape = digest(spec.placement, (target.kind, target.address), rest.get("parallel", 0))
    given = {name: value.data if name == "own" else value for name, value in rest.items() if value}
    identity = digest(written.data, spec.data, target, roots, given)
    policy = digest(spec.given(POLICY), *filter(None, [rest.get("rungs")]))
    return Definition(identity, written, spec, target, roots, work, shape, policy, **rest)


class CodeOrigin(NamedTuple):
    """What is needed, beside its commit, to make a snapshot again."""

    repository: str = ""
    sub_path: str = "."
    changes: str = ""  # an archive of the files that differ from the commit's
    deleted: tuple[str, ...] = ()


class RunContext(NamedTuple):
    """What a run takes from the `apply` that made it."""

    root: str
    tag: str
    user: str
    project: str  # the project root: a folder of the user's, or a snapshot
    environment: str  # the file that holds it
    snapshot: str = ""
    commit: str = ""
    cluster: str = ""  # the one that the run belongs to
    limits: Limits = Limits()
    code: CodeOrigin = CodeOrigin()

    @property
    def code_label(self) -> str:
        """The commit, and after a plus sign the snapshot, if that has uncommitted changes."""
        return self.commit[:10] + (f"+{self.snapshot[-6:]}" if self.code.changes else "")

    @property
    def shared_dir(self) -> SharedDir:
        return SharedDir(self.root, self.tag)


class Origin(NamedTuple):
    """Where a spec was last applied from."""

    project: str = ""
    file: str = ""
    source: str = ""  # a git source's name; empty for a folder


class Template(NamedTuple):
    name: str
    spec: JobSpec
    labels: Doc = {}
    origin: Origin = Origin()


class Profile(NamedTuple):
    name: str
    spec: ProfileSpec
    labels: Doc = {}
    origin: Origin = Origin()
