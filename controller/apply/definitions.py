"""From what the user wrote to a definition: Profiles, the back end, and the place for runs."""

import os
import shutil
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from controller.manifests.job_checks import Findings
from controller.model import profiles
from controller.model.definition import Definition, Profile, Target, define
from controller.model.errors import CtlError
from controller.model.profiles import Layers
from controller.model.spec.job import JobSpec
from controller.model.spec.placement import Resources
from controller.model.spec.profile import Match
from controller.model.user import user_name
from controller.protocol import slurm_conf
from controller.protocol.codec import Doc
from controller.protocol.files import absolute
from controller.protocol.values import fill
from controller.store.workspace import Workspace

BACKENDS = ("slurm", "local", "rest")


class EnvironmentChoices(NamedTuple):
    """What the environment of an apply asked for. It is kept, so that a later edit of a Profile honours it."""

    profile: str = ""
    backend: str = ""

    @classmethod
    def from_environment(cls) -> "EnvironmentChoices":
        choices = cls(os.environ.get("CTL_PROFILE", ""), os.environ.get("CTL_BACKEND", ""))
        if choices.backend not in ("", *BACKENDS):
            raise CtlError(f'CTL_BACKEND is "{choices.backend}"; it must be one of {", ".join(BACKENDS)}')
        return choices

    @classmethod
    def of(cls, definition: Definition) -> "EnvironmentChoices":
        return cls(definition.profile, definition.backend)


class DefinitionBuilder:
    def __init__(self, workspace: Workspace, known: Mapping[str, Profile]) -> None:
        self._workspace = workspace
        self._profiles = known
        self._layers: dict[tuple[str, str], Layers] = {}
        self._roots: dict[tuple[str, ...], tuple[tuple[str, ...], str]] = {}

    @cached_property
    def default_backend(self) -> str:
        return str(self._workspace.remembered().get("backend") or ("slurm" if self._has_sbatch else "local"))

    def define(
        self, written: JobSpec, labels: Doc, choices: EnvironmentChoices, earlier: Target | None = None, **rest: Any
    ) -> Definition:
        """Lay Profiles under what the user wrote. `earlier` is the target that this Job has had so far."""
        layers = self.layers(written, choices)
        spec, settings = layers.under(written), layers.settings
        kind = choices.backend or settings.backend or self.default_backend
        target = Target(kind)
        if kind == "rest":
            target = Target(kind, settings.rest.url, settings.rest.token_command, settings.rest.token_file)
        elif kind == "slurm":
            # One cluster can be reached by several paths to its slurm.conf, or by none. Another path is no edit.
            is_same = (
                earlier
                and earlier.kind == kind
                and slurm_conf.cluster_name(earlier.address) == slurm_conf.cluster_name()
            )
            target = earlier if earlier and is_same else Target(kind, os.environ.get("SLURM_CONF", ""))
        origins = profiles.credit(layers, written, spec) if layers.origins else {}
        roots = self._storage(layers)[0]
        return define(
            written,
            spec,
            target,
            roots,
            labels=labels,
            origins=origins,
            max_gpus=settings.max_gpus,
            **choices._asdict(),
            **rest,
        )

    def layers(self, written: JobSpec, choices: EnvironmentChoices) -> Layers:
        key = (choices.profile, written.profile)
        if key not in self._layers:
            self._layers[key] = profiles.stack(self._profiles, choices.profile or self.detected, key[1])
        return self._layers[key]

    @cached_property
    def detected(self) -> str:
        """The name of the Profile that matches this machine."""
        needs_name = self._has_sbatch and any(each.spec.match.cluster_name for each in self._profiles.values())
        host, cluster = os.uname(), slurm_conf.settings().get("clustername", "") if needs_name else ""
        machine = Match({}).replace(kernel_release=host.release, hostname=host.nodename, cluster_name=cluster)
        return profiles.detect(self._profiles, machine)

    def machine_problems(self, definition: Definition) -> Findings:
        """Find the reasons why this machine cannot take the Job."""
        spec, kind = definition.spec, definition.target.kind
        layers = self.layers(definition.written, EnvironmentChoices.of(definition))
        if problem := self._storage(layers)[1]:
            yield (), problem
        if kind == "slurm" and not self._has_sbatch:
            yield (), "sbatch is not on PATH; load Slurm's module, or set CTL_BACKEND=local to run on this machine"
        if kind == "rest" and not definition.target.address:
            yield (), "the rest back end needs a Profile with rest.url"
        if kind == "rest" and spec.slurm.sbatch_args:
            yield ("slurm", "sbatchArgs"), "slurmrestd cannot carry sbatch's arguments; use fields, or backend: slurm"
        if kind == "rest" and isinstance(spec.resources.data.get(Resources.nodes.key), dict):
            yield ("resources", "nodes"), "slurmrestd cannot carry a range of nodes; give a number, or backend: slurm"
        if kind == "local" and spec.uses_pyxis:
            yield ("container",), "Pyxis needs Slurm; use runtime: apptainer on the local back end"
        if kind == "local" and _is_for_a_cluster(spec) and not (definition.backend or layers.settings.backend):
            remedy = "set CTL_BACKEND=local to run it on this machine, or CTL_BACKEND=slurm"
            yield (), f"is written for a cluster, but this workspace was first used without Slurm; {remedy}"

    @cached_property
    def _has_sbatch(self) -> bool:
        return shutil.which("sbatch") is not None

    def _storage(self, layers: Layers) -> tuple[tuple[str, ...], str]:
        """Return the roots, the usable one first, and the problem if there is none."""
        listed = layers.settings.storage
        if listed not in self._roots:
            origin = self._profiles[layers.origins["storage"]].origin if listed else None
            base = origin.project if origin and not origin.source else os.path.dirname(self._workspace.path)
            roots = [absolute(fill(each, {"user": user_name()}), base) for each in listed]
            usable = [root for root in roots if _is_usable(root)][:1]
            problem = (
                f"no storage can be used: {', '.join(roots)}; create one, or make it writable"
                if roots and not usable
                else ""
            )
            self._roots[listed] = tuple(dict.fromkeys([*usable, *roots, self._workspace.runs])), problem
        return self._roots[listed]


def _is_for_a_cluster(spec: JobSpec) -> bool:
    try:
        return bool(spec.slurm.data or spec.resources.gpus_per_node or spec.resources.nodes.max > 1)
    except ValueError:  # a placeholder, which could be any number
        return True


def _is_usable(root: str) -> bool:
    """Return whether runs can be kept there.

    ctl makes the last parts of the path, but a missing top folder means another cluster.
    """
    while not os.path.lexists(root):
        root = os.path.dirname(root)
    return root != "/" and os.path.isdir(root) and os.access(root, os.W_OK | os.X_OK)
