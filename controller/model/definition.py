"""A Job's definition: the spec as written, the spec with Profiles laid under it, and how an edit compares."""

import hashlib
import json
from typing import Any, NamedTuple

from controller.protocol.codec import Doc
from controller.protocol.shared_dir import SharedDir

API_VERSION = "ctl/v1"

WHAT_RUNS = ("command", "python", "params", "env", "files", "workingDir", "code", "container")
POLICY = ("checkpoint", "restart", "doneWhen", "liveness", "retain", "suspend", "onChange", "notify")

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


class Definition(NamedTuple):
    """Stored once however many runs share it, as a sweep's trials do."""

    id: str
    written: Doc
    spec: Doc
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


def define(written: Doc, spec: Doc, target: Target, roots: tuple[str, ...], **rest: Any) -> Definition:
    # Only what the user wrote counts as what runs, so that no default, Profile or upgrade can cause a rerun.
    work = digest({field: written[field] for field in WHAT_RUNS if written.get(field) not in (None, {})})
    placement = {field: value for field, value in spec.items() if field not in POLICY and field != "profile"}
    shape = digest(placement, target[:2], rest.get("parallel", 0))
    policy = digest({field: spec.get(field) for field in POLICY})
    identity = digest(written, spec, target, roots, {name: value for name, value in rest.items() if value})
    return Definition(identity, written, spec, target, roots, work, shape, policy, **rest)


class RunContext(NamedTuple):
    """What a run takes from the `apply` that made it."""

    root: str
    tag: str
    user: str
    project: str  # the project root: a folder of the user's, or a snapshot
    environment: str  # the file that holds it
    snapshot: str = ""
    commit: str = ""

    @property
    def shared_dir(self) -> SharedDir:
        return SharedDir(self.root, self.tag)


class Origin(NamedTuple):
    """Where a spec was last applied from."""

    project: str = ""
    file: str = ""
    source: str = ""  # a git source's name; empty for a folder


class Profile(NamedTuple):
    name: str
    spec: Doc
    labels: Doc = {}
    origin: Origin = Origin()
