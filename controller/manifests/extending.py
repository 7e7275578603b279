"""`extends`: laying a Job's spec, or a Sweep's template, over Templates and other Jobs."""

import functools
from collections.abc import Mapping

from controller.manifests.problems import Problem
from controller.manifests.validate import Manifest
from controller.model.errors import Refused, suggestion
from controller.model.spec.fields import WHAT_RUNS
from controller.model.spec.job import JobSpec
from controller.protocol.values import leaves

MOST_PARENTS = 100


class Extender:
    """Merges manifests with their parents. `known` holds every Template and Job, by name, as it was written."""

    def __init__(self, known: Mapping[str, Manifest]) -> None:
        self._known = known
        self._merged: dict[str, Manifest] = {}

    def merged(self, manifest: Manifest, children: tuple[str, ...] = ()) -> Manifest:
        """Return the manifest with its merged spec. Raises Refused for a cycle or a missing name."""
        own = JobSpec(manifest.job_spec)
        if not own.extends:
            return manifest
        parents = [self._parent(manifest, name, (*children, manifest.name)) for name in own.extends]
        # Suspending one Job says nothing of those that are made from it.
        bases = [JobSpec(each.spec).without(*[JobSpec.suspend] * (each.kind == "Job")) for each in parents]
        spec = functools.reduce(lambda under, over: over.over(under, deep=True), [*bases, own]).without(JobSpec.extends)
        # A null that has removed something must not make the run differ from that of a spec which never had it.
        data = spec.data | JobSpec(spec.given(WHAT_RUNS)).without_nulls().data
        ancestors = tuple({each.name: each for parent in parents[::-1] for each in (parent, *parent.parents)}.values())
        whole = {**manifest.spec, "template": data} if manifest.kind == "Sweep" else data
        return manifest._replace(spec=whole, own=own.data, parents=ancestors)

    def _parent(self, child: Manifest, name: str, chain: tuple[str, ...]) -> Manifest:
        if name in chain or len(chain) > MOST_PARENTS:
            message = (
                f"these extend each other in a circle, or more than {MOST_PARENTS} deep: "
                f"{' > '.join((*chain, name)[-8:])}"
            )
            raise Refused([_problem(child, message)])
        if name not in self._known:
            remedy = suggestion(name, self._known, otherwise="apply it too")
            raise Refused([_problem(child, f'there is no Template or Job "{name}"{remedy}')])
        if name not in self._merged:
            self._merged[name] = self.merged(self._known[name], chain)
        return self._merged[name]


def inherited(manifest: Manifest) -> dict[str, str]:
    """Return the fields that a merged manifest has from others, each with the kind and name of its giver."""
    givers = (
        {path: manifest.giver(tuple(path.split("."))) for path in leaves(manifest.job_spec)} if manifest.parents else {}
    )
    return {path: f"{giver.kind} {giver.name}" for path, giver in givers.items() if giver}


def _problem(manifest: Manifest, message: str) -> Problem:
    return manifest.problem((*["template"] * (manifest.kind == "Sweep"), "extends"), message)
