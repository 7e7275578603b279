"""Which results are stale, because what they came after has since been replaced or continued.

When a run is submitted, it notes the version of each Job and Sweep in its `after`. A version is made of facts that the
run folders also hold, so it is the same after the database has been lost.
"""

import graphlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from controller.model.definition import digest
from controller.model.run import Role, Run
from controller.model.spec.sweep import SweepSpec
from controller.model.sweep import Sweep


class Step(NamedTuple):
    """A Job or a Sweep, as a part of a pipeline."""

    version: str
    after: tuple[str, ...] = ()
    taken: frozenset[tuple[str, str]] = frozenset()  # the names and versions that its runs noted
    reruns: bool = False  # onStale: Rerun
    follows: str = ""  # the Job whose checkpoints it evaluates, or the Sweep that promoted it
    is_overwritten: bool = False  # a checkpoint has been written again since its trial was made


def version_of_run(run: Run) -> str:
    return f"{run.id}:{run.definition.work[:8]}:{run.epoch}:{run.phase}"


def step_of_run(run: Run) -> Step:
    spec = run.definition.spec
    return Step(version_of_run(run), tuple(spec.after_names), _taken([run]), spec.on_stale == "Rerun")


def step_of_sweep(sweep: Sweep, members: Iterable[Run], followed: Run | None) -> Step:
    """Return a sweep as a step.

    An edit reaches the members only in the next pass, so the spec is part of the version too.
    """
    runs, spec, own = [run for run in members if run.role is not Role.POOL], sweep.trial.spec, SweepSpec
    searched = sweep.spec.without(
        own.template, own.max_parallel, own.pool, own.retain, own.budget, own.suspend, own.notify
    )
    parts = (sweep.trial.work, searched.data, sorted(map(version_of_run, runs)), followed and version_of_run(followed))
    follows = sweep.spec.checkpoints_of.job if sweep.spec.checkpoints_of else ""
    written = sweep.following.written
    is_overwritten = any(written.get(run.point["checkpoint"], 0) > run.created for run in runs if written)
    return Step(
        digest(*parts), tuple(spec.after_names), _taken(runs), spec.on_stale == "Rerun", follows, is_overwritten
    )


def stale(steps: Mapping[str, Step]) -> dict[str, str]:
    """Return the names of the stale steps, each with the cause."""
    return consequences(steps, reruns=False)[1]


def consequences(
    steps: Mapping[str, Step], *, reruns: bool = True, all_of: Iterable[str] = ()
) -> tuple[list[str], dict[str, str]]:
    """Return the steps to rerun, in order, and those that are then left stale, each with the cause.

    A step is rerun only when its input is new. While that is merely stale, a rerun would give the same again.
    """
    asked, to_rerun, left = set(all_of), [], dict[str, str]()
    renewed: set[str] = set()
    graph = {name: filter(None, (*step.after, step.follows)) for name, step in steps.items()}
    for name in (name for name in graphlib.TopologicalSorter(graph).static_order() if name in steps):
        step = steps[name]
        taken = sorted((each, version) for each, version in step.taken if each in step.after and each in steps)
        changed = [each for each, version in taken if each in renewed or version != steps[each].version]
        changed += [f"a checkpoint of {step.follows}"] * step.is_overwritten
        if changed and reruns and (step.reruns or name in asked):
            to_rerun.append(name)
            renewed.add(name)
        elif changed:
            left[name] = f"{changed[0]} has changed since"
        elif step.follows in renewed:
            renewed.add(name)
        elif causes := [each for each in (*dict(taken), step.follows) if each in left]:
            left[name] = f"{causes[0]} is stale"
    return to_rerun, left


def _taken(runs: Iterable[Run]) -> frozenset[tuple[str, str]]:
    return frozenset((each.name, each.version) for run in runs for each in run.inputs)
