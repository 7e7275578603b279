import math

import pytest

from controller.model.definition import digest
from controller.model.spec.sweep import Objective, SweepSpec
from controller.model.sweep import trial_name
from controller.node.pools.dispatcher import Dispatcher
from controller.plan import objective, search
from controller.protocol import slots
from controller.protocol.metrics import summary
from controller.protocol.order import MetricsSource
from controller.protocol.run_folder import RunFolder
from controller.protocol.slots import Need, Slots
from controller.protocol.spool import Batch, Spool


def branin(x, y):
    return (
        (y - 5.1 / (4 * math.pi**2) * x * x + 5 / math.pi * x - 6) ** 2
        + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x)
        + 10
    )


def best_of_40(method, seed):
    spec = {
        "search": {
            "method": method,
            "seed": seed,
            "space": {"x": {"min": -5.0, "max": 10.0}, "y": {"min": 0.0, "max": 15.0}},
        }
    }
    asked, results = [], {}
    for _ in range(40):
        asked += search.propose(SweepSpec(spec), asked, results, 1)
        results[digest(asked[-1])] = branin(**asked[-1])
    return min(results.values())


def test_tpe_beats_random_on_branins_function():
    wins = sum(best_of_40("tpe", seed) < best_of_40("random", seed) for seed in range(10))
    print(f"TPE won for {wins} of 10 seeds")
    assert wins > 5


@pytest.mark.parametrize("method", ["grid", "random", "tpe"])
def test_a_search_repeats_no_point_and_ends_with_its_space(method):
    spec = {"grid": {"a": [0, False, "x"]}, "points": [{"b": 1}, {"b": 2}], "search": {"method": method}}
    first = search.propose(SweepSpec(spec), [], {}, 2)
    everything = first + search.propose(SweepSpec(spec), first, {}, 99)
    assert len(everything) == len(set(map(digest, everything))) == 6
    assert everything == search.propose(SweepSpec(spec), [], {}, 99)  # as after a restart


def test_trials_names_are_valid_and_distinct():
    points = [{"lr": value} for value in (0.1, -0.1, "0/1", "É", "x" * 99, "x" * 98)]
    names = {trial_name("s" * 45, point) for point in points}
    assert len(names) == len(points) and max(map(len, names)) <= 63
    assert trial_name("lr", {"seed": 1, "lr": "1e-4"}) == "lr-lr-1e-4-seed-1-99edca"  # a run's id depends on this


@pytest.mark.parametrize(
    ("content", "value", "problem"),
    [
        ('{"val": {"loss": 0}}', 0, ""),
        ('cut off}\n{"val.loss": 3}\n{"val.loss": -1}\n{"other": 2}\n', -1, ""),
        ('{"val.loss": true}', None, "val.loss is not a number: True"),
        ('{"val.loss": Infinity}', None, "val.loss is infinite"),
        ('{"loss": 1}', None, 'metrics.json has no "val.loss", only loss'),
        (None, None, "it wrote no metrics.json"),
    ],
)
def test_reading_a_metric(tmp_path, content, value, problem):
    if content is not None:
        (tmp_path / "metrics.json").write_text(content)
    latest = summary.update(RunFolder(str(tmp_path.parent), tmp_path.name), MetricsSource(), 1, is_final=True).latest
    assert objective.from_metrics(Objective({"metric": "val.loss"}), latest, "metrics.json", is_there=bool(content))[
        1:3
    ] == (value, problem)


@pytest.mark.parametrize("spelling", ["nan", "NaN", "-nan", "inf", "-Infinity", "tensor(nan)", "None"])
def test_a_training_that_has_diverged_is_not_scored_by_its_last_good_line(spelling):
    goal = Objective({"logMatches": r"loss (?:tensor\()?([0-9.]+)"})
    assert objective.from_log(goal, "loss 0.5\nloss 0.1\n").value == 0.1
    assert objective.from_log(goal, f"loss 0.5\nloss 0.1\nloss {spelling}\n").value is None


def test_a_trial_gets_all_its_slots_or_none():
    free = [Slots(0, 4, ("0", "1")), Slots(1, 4, ("3",))]
    assert slots.fit(Need(2, 1, 2), free) is None
    assert slots.fit(Need(1, 1, 1), free) == (Slots(1, 1, ("3",)),)


def test_small_trials_fill_gaps_without_starving_a_large_one(tmp_path):
    spool = Spool(str(tmp_path))
    for time, (token, need, size) in enumerate(
        [("first", Need(), 1), ("large", Need(2, 2), 1), ("small", Need(), 100)]
    ):
        spool.submit(Batch(token, time, "", "", need, size))
    dispatcher = Dispatcher(spool, "host", ["a", "b"], [Slots(0, 2), Slots(1, 2)])
    dispatcher.take_tickets()
    started = [each.batch.token for each in dispatcher.starts()]
    assert started == ["first", "small", "small", "small"]
    while "large" not in started:
        dispatcher.ended(next(iter(dispatcher.running)), 0)
        started += [each.batch.token for each in dispatcher.starts()]
    assert started.index("large") <= 8


def test_tpe_builds_one_study_for_all_the_points_of_a_call(monkeypatch):
    import optuna

    studies, create = [], optuna.create_study
    monkeypatch.setattr(optuna, "create_study", lambda: studies.append(1) or create())
    spec = SweepSpec({"search": {"method": "tpe", "space": {"x": {"min": 0.0, "max": 1.0}}}})
    assert (len(search.propose(spec, [], {}, 15)), len(studies)) == (15, 1)
