"""How a Sweep's fields fit together."""

import importlib.util
import itertools
import math
from collections.abc import Iterator

from controller.manifests.job_checks import Findings
from controller.manifests.problems import Path
from controller.model.definition import digest
from controller.model.errors import suggestion
from controller.model.spec.job import JobSpec
from controller.model.spec.placement import Resources
from controller.model.spec.sweep import SweepSpec
from controller.model.sweep import MOST_POINTS, grid_size
from controller.protocol.codec import Doc
from controller.protocol.values import placeholders, text


def check_size(spec: SweepSpec) -> Findings:
    """Find a sweep that is too large or empty, without expanding it."""
    size = spec.search.max_trials or grid_size(spec)
    if not spec.search.space:
        size = min(size, grid_size(spec))
    if size > MOST_POINTS:
        remedy = "use search with maxTrials, or split it"
        yield ("grid",), f"makes {size:,} trials, and the limit is {MOST_POINTS:,}; {remedy}"
    for name, values in spec.grid.items():
        if not values:
            yield ("grid", name), "has no values"
    for name, steps in spec.ranges.items():
        if not 0 < steps.size <= MOST_POINTS:
            yield ("ranges", name), f"has {steps.size:,} values, and must have from 1 to {MOST_POINTS:,}"


def likely_sweep_mistakes(spec: SweepSpec) -> Iterator[str]:
    for name, values in spec.grid.items():
        if len(values) == 1 and isinstance(values[0], dict) and {"min", "max", "from", "to"} & values[0].keys():
            yield f"grid.{name} is one value, a map; to vary it between two ends, put it under ranges or search.space"


def sample_points(spec: SweepSpec, template: JobSpec) -> list[Doc]:
    """Return few points that still hold every value of every param, and every combination that decides resources."""
    axes = {**spec.axes, **{name: (ends.min, ends.max) for name, ends in spec.search.space.items()}}
    axes |= {"checkpoint": ("<checkpoint>",)} if spec.checkpoints_of else {}
    first = {name: values[0] for name, values in axes.items()}
    placing = {name: axes[name] for name in template.placement_params if name in axes}
    combinations = list(itertools.islice(itertools.product(*placing.values()), 1000))
    bases = spec.base_points or ({},)
    crossed = [{**base, **first, **dict(zip(placing, each, strict=True))} for base in bases for each in combinations]
    return crossed + [{**bases[0], **first, name: value} for name, values in axes.items() for value in values[1:]]


def check_sweep(spec: SweepSpec, template: JobSpec) -> Findings:
    yield from _params(spec, template)
    yield from _search(spec)
    yield from _judging(spec, template)
    if spec.objective and not (spec.objective.metric or spec.objective.log_matches):
        yield ("objective",), "needs metric, or logMatches"
    for field in (SweepSpec.promote, SweepSpec.retain, SweepSpec.early_stop):
        if spec.gives(field) and not spec.objective:
            yield (field.key,), "needs an objective, to say which trial is best"
    if template.suspend is not None:
        yield ("template", "suspend"), "belongs one level up, beside template"


def _params(spec: SweepSpec, template: JobSpec) -> Findings:
    found = {name.removeprefix("...") for _, name in placeholders(template.data)}
    used = {name.split(".")[1] for name in found if name.startswith("params.")}
    sources: dict[str, list[Path]] = {
        name: [("points", at, name)] for at, point in spec.points.items() for name in point
    }
    for path, names in ((("grid",), spec.grid), (("ranges",), spec.ranges), (("search", "space"), spec.search.space)):
        for name in names:
            sources.setdefault(name, []).append((*path, name))
    if spec.checkpoints_of:
        sources.setdefault("checkpoint", []).append(("checkpointsOf",))
    if not sources:
        yield (), "has nothing to vary; give grid, points or search.space"
    overrides: dict[str, list[Path]] = {
        name: [("promote", "params", name)] for name in (spec.promote.params if spec.promote else ())
    }
    for name, paths in (*sources.items(), *overrides.items()):
        if name not in used and not found & {"flags", "overrides"}:
            remedy = "use ${{ params." + name + " }} in it, or remove this"
            yield (
                paths[0],
                "the template never uses this param" + suggestion(name, used - sources.keys(), otherwise=remedy),
            )
        if len(paths) > 1:
            yield paths[1], f"is also in {paths[0][0]}; keep one"
    for where, values in (
        (("points",), spec.base_points),
        *((("grid", name), values) for name, values in spec.grid.items()),
    ):
        seen: set[str] = set()
        for at, value in enumerate(values):
            if (mark := digest(value)) in seen:
                yield (*where, at), f"{text(value)} is listed twice; to repeat a trial, vary a seed"
            seen.add(mark)


def _judging(spec: SweepSpec, template: JobSpec) -> Findings:
    for name in (name for name in spec.mean_over if name not in spec.axes):
        yield ("objective", "meanOver"), f"{name} is not in grid or ranges{suggestion(name, spec.axes)}"
    repeats = math.prod(len(spec.axes.get(name, "1")) for name in spec.mean_over)
    if spec.search.max_trials % repeats:
        yield ("search", "maxTrials"), f"must be a multiple of {repeats}, since meanOver runs each point so often"
    if spec.early_stop and spec.objective and spec.objective.log_matches:
        yield ("earlyStop",), "needs steps: put the pattern in template.metrics.logMatches, and name objective.metric"
    if spec.checkpoints_of and (spec.search.method != "grid" or spec.search.patience):
        yield ("checkpointsOf",), "takes the checkpoints as they come, so it cannot go with a search"
    has_gpus = spec.pool.gpus_per_node if spec.pool else template.resources.gives(Resources.gpus_per_node)
    if spec.budget.gpu_hours and not has_gpus:
        yield ("budget", "gpuHours"), "needs gpusPerNode, by which GPU-hours are counted"


def _search(spec: SweepSpec) -> Findings:
    search = spec.search
    if search.method == "grid" and search.space:
        yield ("search", "space"), "a range cannot be a grid; set method: random or tpe"
    if search.method != "grid" and not search.max_trials:
        yield ("search", "maxTrials"), f"is required for {search.method}"
    if search.learns_from_results and not spec.objective:
        yield ("search",), "tpe and patience need an objective, to say which trial is best"
    if search.method == "tpe" and importlib.util.find_spec("optuna") is None:
        yield ("search", "method"), "tpe needs Optuna; pip install optuna beside ctl, or use random"
    for name, ends in search.space.items():
        if ends.min >= ends.max:
            yield ("search", "space", name), "min must be less than max"
        elif ends.log and ends.min <= 0:
            yield ("search", "space", name), "a log scale needs min above zero"
