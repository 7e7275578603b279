"""Choosing a sweep's next points. Each choice follows from the seed and the trials so far, so no search has
any state of its own to lose."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from controller.model.definition import digest
from controller.model.sweep import MOST_POINTS, grid_points, ranges
from controller.protocol.codec import Doc
from controller.protocol.values import typed

_TRIES = 50
_POINT = "(point)"  # the dimension that stands for the list of `points`

Results = Mapping[str, float | None]  # by a point's digest: the value to minimise, or None if it gave none


def propose(spec: Doc, asked: Sequence[Doc], results: Results, count: int) -> list[Doc]:
    """Up to `count` points that have not been asked for. Fewer means that the space is used up."""
    search = spec.get("search") or {}
    taken = {digest(point) for point in asked}
    grid, chosen = itertools.islice(grid_points(spec), 2 * MOST_POINTS), list[Doc]()
    while len(chosen) < count:
        seed = f"{search.get('seed', 0)}/{len(asked) + len(chosen)}"
        candidates: list[Iterator[Doc]] = []
        if search.get("method") == "tpe":
            candidates.append(_modelled(spec, [*asked, *chosen], results, seed))
        if search.get("method") in ("tpe", "random"):
            candidates.append(_drawn(spec, seed))
        if not ranges(spec):
            candidates.append(grid)
        point = next((each for each in itertools.chain(*candidates) if digest(each) not in taken), None)
        if point is None:
            break
        taken.add(digest(point))
        chosen.append(point)
    return chosen


def covers(spec: Doc, point: Doc) -> bool:
    """Whether an edited sweep still has this point."""
    return _coordinates(spec, point) is not None


def _choices(spec: Doc) -> dict[str, list[Any]]:
    return {_POINT: spec.get("points") or [{}], **(spec.get("grid") or {})}


def _bounds(given: Doc) -> tuple[Any, Any, bool]:
    return typed(given["min"]), typed(given["max"]), isinstance(given["min"], int) and isinstance(given["max"], int)


def _point(spec: Doc, coordinates: Doc) -> Doc:
    chosen = {name: values[coordinates[name]] for name, values in _choices(spec).items()}
    for name, given in ranges(spec).items():
        low, high, whole = _bounds(given)
        value = coordinates[name]
        # Rounded to a ten-thousandth of the range, or of the value on a log scale, so that people can read it.
        digits = 4 - math.floor(math.log10(value if given.get("log") else high - low))
        chosen[name] = min(max(round(value) if whole else round(float(value), digits), low), high)
    return {**chosen.pop(_POINT), **chosen}


def _coordinates(spec: Doc, point: Doc) -> Doc | None:
    rest = {name: value for name, value in point.items() if name not in {**(spec.get("grid") or {}), **ranges(spec)}}
    found = {}
    for name, values in _choices(spec).items():
        wanted = digest(rest if name == _POINT else point.get(name, _POINT))
        found[name] = next((at for at, value in enumerate(values) if digest(value) == wanted), None)
    for name, given in ranges(spec).items():
        low, high, whole = _bounds(given)
        value = point.get(name)
        found[name] = value if isinstance(value, int if whole else int | float) and low <= value <= high else None
    return None if None in found.values() else found


def _drawn(spec: Doc, seed: str) -> Iterator[Doc]:
    generator = random.Random(seed)
    for _ in range(_TRIES):
        coordinates: Doc = {name: generator.randrange(len(values)) for name, values in sorted(_choices(spec).items())}
        for name, given in sorted(ranges(spec).items()):
            low, high, whole = _bounds(given)
            if given.get("log"):
                coordinates[name] = math.exp(generator.uniform(math.log(low), math.log(high)))
            else:
                coordinates[name] = generator.randint(low, high) if whole else generator.uniform(low, high)
        yield _point(spec, coordinates)


def _modelled(spec: Doc, asked: Sequence[Doc], results: Results, seed: str) -> Iterator[Doc]:
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space: dict[str, BaseDistribution] = {
        name: CategoricalDistribution(tuple(range(len(values)))) for name, values in _choices(spec).items()
    }
    for name, given in ranges(spec).items():
        low, high, whole = _bounds(given)
        space[name] = (IntDistribution if whole else FloatDistribution)(low, high, log=bool(given.get("log")))
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=random.Random(seed).getrandbits(31)))
    # A trial that failed or is still running counts as the worst, which steers the next one away from it.
    worst = max((value for value in results.values() if value is not None), default=0.0) + 1
    for point in asked:
        value = results.get(digest(point))
        told = worst if value is None else value
        study.add_trial(optuna.trial.create_trial(params=_coordinates(spec, point), distributions=space, value=told))
    for _ in range(5):
        yield _point(spec, study.ask(space).params)
