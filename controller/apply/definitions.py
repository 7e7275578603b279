"""From what the user wrote to a definition: Profiles, the back end, and the place for runs."""

import asyncio
import os
import shutil
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from controller.model import profiles, resolve
from controller.model.definition import Definition, Profile, Target, define
from controller.model.errors import CtlError
from controller.model.profiles import Layers
from controller.model.user import user_name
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

    def define(self, written: Doc, labels: Doc, choices: EnvironmentChoices, parallel: int = 0) -> Definition:
        layers = self.layers(written, choices)
        spec = profiles.overlay(layers.defaults, written)
        kind = choices.backend or layers.settings.get("backend") or self.default_backend
        rest = layers.settings.get("rest") or {}
        if kind == "rest":
            target = Target(kind, rest.get("url", ""), rest.get("tokenCommand") or "", rest.get("tokenFile") or "")
        else:
            target = Target(kind, os.environ.get("SLURM_CONF", "") if kind == "slurm" else "")
        origins = profiles.credit(layers, written, spec) if layers.origins else {}
        return define(
            written,
            spec,
            target,
            self._storage(layers)[0],
            labels=labels,
            origins=origins,
            parallel=parallel,
            **choices._asdict(),
        )

    def layers(self, written: Doc, choices: EnvironmentChoices) -> Layers:
        key = (choices.profile, written.get("profile") or "")
        if key not in self._layers:
            self._layers[key] = profiles.stack(self._profiles, choices.profile or self.detected, key[1])
        return self._layers[key]

    @cached_property
    def detected(self) -> str:
        machine = {"kernelRelease": os.uname().release, "hostname": os.uname().nodename}
        if any("clusterName" in (each.spec.get("match") or {}) for each in self._profiles.values()):
            machine["clusterName"] = _cluster_name() if self._has_sbatch else ""
        return profiles.detect(self._profiles, machine)

    def machine_problems(self, definition: Definition) -> list[tuple[tuple[str, ...], str]]:
        """Why this machine cannot take the Job, with the field to blame."""
        spec, kind = definition.spec, definition.target.kind
        layers = self.layers(definition.written, EnvironmentChoices.of(definition))
        found: list[tuple[tuple[str, ...], str]] = [((), problem) for problem in [self._storage(layers)[1]] if problem]
        if kind == "slurm" and not self._has_sbatch:
            found.append(
                ((), "sbatch is not on PATH; load Slurm's module, or set CTL_BACKEND=local to run on this machine")
            )
        if kind == "rest" and not definition.target.address:
            found.append(((), "the rest back end needs a Profile with rest.url"))
        if kind == "rest" and spec.get("slurm", {}).get("sbatchArgs"):
            found.append(
                (("slurm", "sbatchArgs"), "slurmrestd cannot carry sbatch's arguments; use fields, or backend: slurm")
            )
        if kind == "local" and resolve.uses_pyxis(spec):
            found.append((("container",), "Pyxis needs Slurm; use runtime: apptainer on the local back end"))
        resources = spec.get("resources", {})
        for_cluster = spec.get("slurm") or resources.get("gpusPerNode") or resources.get("nodes", 1) != 1
        if kind == "local" and for_cluster and not (definition.backend or layers.settings.get("backend")):
            remedy = "set CTL_BACKEND=local to run it on this machine, or CTL_BACKEND=slurm"
            found.append(((), f"is written for a cluster, but this workspace was first used without Slurm; {remedy}"))
        return found

    @cached_property
    def _has_sbatch(self) -> bool:
        return shutil.which("sbatch") is not None

    def _storage(self, layers: Layers) -> tuple[tuple[str, ...], str]:
        """The roots, the usable one first, and the problem if there is none."""
        listed = tuple(layers.settings.get("storage") or ())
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


def _is_usable(root: str) -> bool:
    """ctl makes the last parts of the path, but a missing top folder means another cluster."""
    while not os.path.lexists(root):
        root = os.path.dirname(root)
    return root != "/" and os.path.isdir(root) and os.access(root, os.W_OK | os.X_OK)


def _cluster_name() -> str:
    from controller.backends.slurm.commands import SlurmCommands

    return asyncio.run(SlurmCommands().settings()).get("ClusterName", "")
