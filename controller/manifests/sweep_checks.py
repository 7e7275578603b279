"""How a Sweep's fields fit together."""

import importlib.util
import itertools

from controller.manifests.job_checks import Findings
from controller.manifests.problems import Path, suggestion
from controller.model import resolve
from controller.model.definition import digest
from controller.model.sweep import MOST_POINTS, grid_size, ranges
from controller.protocol.codec import Doc
from controller.protocol.values import placeholders, text, typed

LONGEST_NAME = 45  # leaves room in a trial's name for its digest


def check_size(spec: Doc) -> Findings:
    """Before anything is expanded."""
    size = (spec.get("search") or {}).get("maxTrials") or grid_size(spec)
    if not ranges(spec):
        size = min(size, grid_size(spec))
    if size > MOST_POINTS:
        yield (
            ("grid",),
            f"makes {size:,} trials, and the limit is {MOST_POINTS:,}; use search with maxTrials, or split it",
        )
    for name, values in (spec.get("grid") or {}).items():
        if not values:
            yield ("grid", name), "has no values"


def sample_points(spec: Doc, template: Doc) -> list[Doc]:
    """Few points, but with every value of every param, and every combination that decides resources."""
    axes = {**(spec.get("grid") or {}), **{name: [ends["min"], ends["max"]] for name, ends in ranges(spec).items()}}
    first = {name: values[0] for name, values in axes.items()}
    placing = {name: axes[name] for name in resolve.placement_params(template) if name in axes}
    combinations = list(itertools.islice(itertools.product(*placing.values()), 1000))
    bases = spec.get("points") or [{}]
    crossed = [{**base, **first, **dict(zip(placing, each, strict=True))} for base in bases for each in combinations]
    return crossed + [{**bases[0], **first, name: value} for name, values in axes.items() for value in values[1:]]


def check_sweep(spec: Doc, template: Doc) -> Findings:
    yield from _params(spec, template)
    yield from _search(spec)
    objective = spec.get("objective")
    if objective is not None and not (objective.get("metric") or objective.get("logMatches")):
        yield ("objective",), "needs metric, or logMatches"
    for field in ("promote", "retain"):
        if spec.get(field) is not None and objective is None:
            yield (field,), "needs an objective, to say which trial is best"
    if "suspend" in template:
        yield ("template", "suspend"), "belongs one level up, beside template"


def _params(spec: Doc, template: Doc) -> Findings:
    used = {name.split(".")[1] for _, name in placeholders(template) if name.startswith("params.")}
    grid, points = spec.get("grid") or {}, spec.get("points") or []
    sources: dict[str, list[Path]] = {name: [("points", at, name)] for at, point in enumerate(points) for name in point}
    for name in grid:
        sources.setdefault(name, []).append(("grid", name))
    for name in ranges(spec):
        sources.setdefault(name, []).append(("search", "space", name))
    if not sources:
        yield (), "has nothing to vary; give grid, points or search.space"
    overrides: dict[str, list[Path]] = {
        name: [("promote", "params", name)] for name in (spec.get("promote") or {}).get("params") or {}
    }
    for name, paths in (*sources.items(), *overrides.items()):
        if name not in used:
            remedy = suggestion(
                name, used - sources.keys(), otherwise="use ${{ params." + name + " }} in it, or remove this"
            )
            yield paths[0], f"the template never uses this param{remedy}"
        if len(paths) > 1:
            yield paths[1], f"is also in {paths[0][0]}; keep one"
    for path, values in ((("points",), points), *((("grid", name), values) for name, values in grid.items())):
        seen: set[str] = set()
        for at, value in enumerate(values):
            if (mark := digest(value)) in seen:
                yield (*path, at), f"{text(value)} is listed twice; to repeat a trial, vary a seed"
            seen.add(mark)


def _search(spec: Doc) -> Findings:
    search = spec.get("search") or {}
    method = search.get("method") or "grid"
    if method == "grid" and ranges(spec):
        yield ("search", "space"), "a range cannot be a grid; set method: random or tpe"
    if method != "grid" and not search.get("maxTrials"):
        yield ("search", "maxTrials"), f"is required for {method}"
    if (method == "tpe" or search.get("patience")) and spec.get("objective") is None:
        yield ("search",), "tpe and patience need an objective, to say which trial is best"
    if method == "tpe" and importlib.util.find_spec("optuna") is None:
        yield ("search", "method"), "tpe needs Optuna; pip install optuna beside ctl, or use random"
    for name, ends in ranges(spec).items():
        if typed(ends["min"]) >= typed(ends["max"]):
            yield ("search", "space", name), "min must be less than max"
        elif ends.get("log") and typed(ends["min"]) <= 0:
            yield ("search", "space", name), "a log scale needs min above zero"
