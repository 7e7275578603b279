"""Reading metrics as programs write them, and judging trials by them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.model.definition import RunContext, Target, define
from controller.model.run import Role, Run, Score
from controller.model.spec.job import JobSpec
from controller.model.spec.sweep import SweepSpec
from controller.plan import early_stopping, ranking
from controller.protocol.metrics import summary
from controller.protocol.metrics.reader import Reader
from controller.protocol.order import MetricsSource
from controller.protocol.phases import Phase
from controller.protocol.run_folder import RunFolder
from controller.views.metrics import Curve

DEFINITION = define(JobSpec({}), JobSpec({}), Target("local"), ("/",))


def trial(position, point, value=None, phase=Phase.RUNNING, rungs=()):
    score = None if value is None else Score("loss ", value, rungs=rungs)
    run = Run(f"t{position}", f"t{position}", DEFINITION, RunContext("", "", "", "", ""), 0, point=point)
    return run._replace(role=Role.TRIAL, position=position, phase=phase, score=score)


@pytest.mark.parametrize(
    ("name", "content", "matches"),
    [
        ("m.jsonl", '{"step": 1, "loss": 0.5}\n{"step": 2, "loss": NaN, "val": {"acc": 1}}\n', ""),
        ("m.jsonl", '\ufeff{"step": 1, "loss": 0.5}\r\n{"step": 2, "loss": null, "val.acc": 1}\r\n', ""),
        ("m.csv", "step,loss,val.acc\n1,0.5,\n2,,1\n2,nan,\n", ""),
        ("m.csv", "\ufeffstep;loss;val.acc\r\n1;0.5;\r\n2;nan;1\r\n", ""),
        ("m.csv", "# made by a program\rstep,loss,val.acc\r1,0.5,\rstep,loss,val.acc\r2,nan,1\r", ""),
        ("log", "\r 50%|##|{'step': 1, 'loss': '0.5'}\n{'step': 2, 'loss': nan, 'val.acc': 1}\n", r"\{'step.*\}"),
    ],
)
@given(data=st.data())
def test_the_same_values_however_the_writes_are_cut(tmp_path_factory, name, content, matches, data):
    path, whole = tmp_path_factory.mktemp("metrics") / name, content.encode()
    source, found = MetricsSource(file=name, log_matches=matches), summary.Summary()
    for end in (*sorted(data.draw(st.lists(st.integers(0, len(whole)), max_size=3))), len(whole)):
        path.write_bytes(whole[:end])
        reader = Reader(source, found.cursors)
        found = summary.absorb(found, source, reader.read([str(path)]))._replace(cursors=reader.cursors)
    assert found.latest == {"step": 2, "loss": "NaN", "val.acc": 1}


def test_a_rewritten_file_is_read_again_and_a_grown_one_only_where_it_is_new(tmp_path):
    folder, path = RunFolder(str(tmp_path.parent), tmp_path.name), tmp_path / "metrics.json"
    path.write_text("".join(json.dumps({"step": step, "loss": 1 / step}) + "\n" for step in range(1, 5001)))
    first = summary.update(folder, MetricsSource(), 1)
    with path.open("a") as file:
        file.write('{"step": 5001, "loss": 7}\n')
    assert list(Reader(MetricsSource(), first.cursors).read([str(path)])) == [{"step": 5001, "loss": 7}]
    path.write_text('{"step": 1, "loss": 9}\n')
    assert summary.update(folder, MetricsSource(), 1).latest == {"step": 1, "loss": 9}


def test_a_redone_step_replaces_the_old_one_and_thinning_keeps_the_extremes():
    curve = Curve()
    for step, value in [*((step, 1) for step in range(9000)), (5000, 99), (5001, "NaN"), (5002, 1)]:
        curve.add(step, value)
    assert curve.steps == list(range(5003))
    assert {(5000, 99), (5001, "NaN")} < set(curve.thinned(100)) and len(curve.thinned(100)) < 110


@pytest.mark.parametrize(
    ("method", "values", "stopped"),
    [
        ("asha", [5, 6, 4, 4.5, 3, 3.5, "NaN"], {"t1", "t3", "t6"}),
        ("median", [5, 6, 7, 5.5, 6.5], {"t4"}),
    ],
)
def test_who_is_stopped(method, values, stopped):
    spec = SweepSpec({"earlyStop": {"method": method}, "objective": {"metric": "loss"}})
    trials = [trial(at, {"x": at}) for at in range(len(values))]
    rungs = {run.id: [value] for run, value in zip(trials, values, strict=True)}
    assert early_stopping.decide(spec, trials, rungs).keys() == stopped


def test_a_trial_that_is_behind_in_time_is_judged_at_its_own_step():
    spec = SweepSpec({"earlyStop": {}, "objective": {"metric": "loss"}})
    assert not early_stopping.decide(spec, [trial(0, {}), trial(1, {})], {"t0": [5, 1, 0.1], "t1": [4]})


def test_a_lucky_seed_does_not_win_and_a_search_learns_from_stopped_trials():
    spec = SweepSpec({"grid": {"x": [1, 2, 3], "seed": [0, 1]}, "objective": {"metric": "loss", "meanOver": ["seed"]}})
    values = {(1, 0): 0.1, (1, 1): 0.9, (2, 0): 0.4, (2, 1): 0.4, (3, 0): 0.0, (3, 1): None}
    trials = [
        trial(at, {"x": x, "seed": seed}, value, Phase.FAILED if value is None else Phase.SUCCEEDED)
        for at, ((x, seed), value) in enumerate(values.items())
    ]
    order = ranking.ranked(spec, trials)
    assert [(each.params["x"], each.shortfall) for each in order] == [
        (2, ""),
        (1, ""),
        (3, "only 1 of its 2 trials gave a value"),
    ]
    stopped = [
        trial(6, {"x": 4}, 0.01, Phase.EARLY_STOPPED, (0.01,)),
        trial(7, {"x": 5}, 3, Phase.EARLY_STOPPED, (3, 3)),
    ]
    results = ranking.search_results(spec, trials + stopped)
    assert sorted(results, key=results.get)[-2:] == [ranking.digest({"x": 5}), ranking.digest({"x": 4})]
