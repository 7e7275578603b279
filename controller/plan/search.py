"""Choosing a sweep's next points.

Each choice follows from the seed and the trials so far, so no search has any state of its own to lose.
"""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence

from controller.model.definition import digest
from controller.model.spec.sweep import SweepSpec
from controller.model.sweep import MOST_POINTS, grid_points
from controller.protocol.codec import Doc

_RANDOM_TRIES, _TPE_TRIES = 50, 5
_POINT = "(point)"  # the dimension that stands for the list of `points`

Results = Mapping[str, float | None]  # by a point's digest: the value to minimise, or None if it gave none


def propose(spec: SweepSpec, asked: Sequence[Doc], results: Results, count: int) -> list[Doc]:
    """Return up to `count` points that have not been asked for. Fewer means that the space is used up."""
    space, method, taken = Space(spec), spec.search.method, {digest(point) for point in asked}
    study = _Study(space, asked, results) if method == "tpe" else None
    grid = itertools.islice(grid_points(spec), 0 if spec.search.space else 2 * MOST_POINTS)
    chosen: list[Doc] = []
    while len(chosen) < count:
        seed = f"{spec.search.seed}/{len(asked) + len(chosen)}"
        candidates = itertools.chain(
            study.suggest(seed) if study else (), space.draw(seed) if method != "grid" else (), grid
        )
        point = next((each for each in candidates if digest(each) not in taken), None)
        if point is None:
            break
        taken.add(digest(point))
        chosen.append(point)
        if study:
            study.add(point, None)
    return chosen


class Space:
    """A sweep's points as coordinates: an index into each list of values, and a number in each range."""

    def __init__(self, spec: SweepSpec) -> None:
        self.choices = {_POINT: spec.base_points or ({},), **spec.axes}
        self.ranges = spec.search.space
        self._indexes = {
            name: {digest(value): at for at, value in enumerate(values)} for name, values in self.choices.items()
        }

    def point(self, coordinates: Doc) -> Doc:
        chosen = {name: values[coordinates[name]] for name, values in self.choices.items()}
        for name, ends in self.ranges.items():
            value = coordinates[name]
            # Rounded to a ten-thousandth of the range, or of the value on a log scale, so that people can read it.
            digits = 4 - math.floor(math.log10(value if ends.log else ends.max - ends.min))
            chosen[name] = min(max(round(value) if ends.is_whole else round(float(value), digits), ends.min), ends.max)
        return {**chosen.pop(_POINT), **chosen}

    def coordinates(self, point: Doc) -> Doc | None:
        """Return the point's coordinates, or None if an edit has left it outside the space."""
        rest = {name: value for name, value in point.items() if name not in self.choices and name not in self.ranges}
        values = {**point, _POINT: rest}
        found: Doc = {name: indexes.get(digest(values.get(name, _POINT))) for name, indexes in self._indexes.items()}
        for name, ends in self.ranges.items():
            value = point.get(name)
            is_inside = isinstance(value, int if ends.is_whole else int | float) and ends.min <= value <= ends.max
            found[name] = value if is_inside else None
        return None if None in found.values() else found

    def draw(self, seed: str) -> Iterator[Doc]:
        generator = random.Random(seed)
        for _ in range(_RANDOM_TRIES):
            coordinates: Doc = {name: generator.randrange(len(values)) for name, values in sorted(self.choices.items())}
            for name, ends in sorted(self.ranges.items()):
                if ends.log:
                    coordinates[name] = math.exp(generator.uniform(math.log(ends.min), math.log(ends.max)))
                elif ends.is_whole:
                    coordinates[name] = generator.randint(int(ends.min), int(ends.max))
                else:
                    coordinates[name] = generator.uniform(ends.min, ends.max)
            yield self.point(coordinates)


class _Study:
    """Optuna's model of the results. It is built once for all the points that one call proposes."""

    def __init__(self, space: Space, asked: Sequence[Doc], results: Results) -> None:
        import optuna  # an extra, and slow to import
        from optuna import distributions

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._optuna, self._space, self._study = optuna, space, optuna.create_study()
        self._distributions: dict[str, distributions.BaseDistribution] = {
            name: distributions.CategoricalDistribution(range(len(values))) for name, values in space.choices.items()
        }
        for name, ends in space.ranges.items():
            self._distributions[name] = (
                distributions.IntDistribution(int(ends.min), int(ends.max), log=ends.log)
                if ends.is_whole
                else distributions.FloatDistribution(ends.min, ends.max, log=ends.log)
            )
        self._worst = max((value for value in results.values() if value is not None), default=0.0) + 1
        for point in asked:
            self.add(point, results.get(digest(point)))

    def add(self, point: Doc, value: float | None) -> None:
        """Record a trial. One that failed or is still running counts as the worst, which steers the next away."""
        params, told = self._space.coordinates(point), self._worst if value is None else value
        self._study.add_trial(
            self._optuna.trial.create_trial(params=params, distributions=self._distributions, value=told)
        )

    def suggest(self, seed: str) -> Iterator[Doc]:
        self._study.sampler = self._optuna.samplers.TPESampler(seed=random.Random(seed).getrandbits(31))
        for _ in range(_TPE_TRIES):
            trial = self._study.ask(self._distributions)
            self._study.tell(trial, state=self._optuna.trial.TrialState.FAIL)  # which the model passes over
            yield self._space.point(trial.params)
