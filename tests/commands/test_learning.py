"""Live metrics, early stopping, means over seeds, and trackers."""

import json
import sys

import pytest

from tests.support import REPOSITORY

CURVE = """\
import json, os, signal, sys, time
x, gate = float(sys.argv[1]), sys.argv[2]
signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("warned")))
for step in (1, 2):
    print(json.dumps({"step": step, "loss": x / step}), file=open(os.environ["CTL_RUN_DIR"] + "/metrics.json", "a"))
    while x > 1 and not os.path.exists(gate):
        time.sleep(0.1)
"""


@pytest.mark.parametrize("pool", [{}, {"pool": {"cpusPerNode": 2}}], ids=["array", "pool"])
@pytest.mark.parametrize("cluster", ["netfs"], indirect=True)
def test_poor_trials_are_stopped_and_stay_so_when_the_database_is_lost(on_slurm, pool):
    project = on_slurm
    project.write("curve.py", CURVE)
    template = {"command": [sys.executable, "curve.py", "${{ params.x }}", str(project.gate)], "checkpoint": {}}
    project.sweep(
        "s",
        template=template,
        grid={"x": [1, 5, 0.5]},
        objective={"metric": "loss"},
        earlyStop={"minStep": 1},
        maxParallel=1,
        **pool,
    )
    for _ in range(2):
        project.apply("--wait", "--timeout", "200")
        rows = json.loads(project.ctl("results", "s", "-o", "json").stdout)["items"]
        assert [(row["rank"], row["phase"], row["value"]) for row in rows] == [
            (1, "Succeeded", 0.25),
            (2, "Succeeded", 0.5),
            (None, "EarlyStopped", 5),
        ]
        assert rows[2]["problem"] == "at step 1, its loss ranked 2 of 2"
        assert project.ctl("logs", rows[2]["name"]).stdout == "warned\n" and len(project.outcomes(rows[2]["name"])) == 1
        project.run("rm", project.state / "ctl.db")


def test_progress_and_curves(local):
    local.write("curve.py", CURVE)
    local.job(
        "a",
        command=[sys.executable, "curve.py", "4", str(local.gate)],
        params={"n": 2},
        metrics={"total": "${{ params.n }}"},
    )
    local.apply()
    local.until(lambda: "attempt 1, step 1/2, loss 4" in local.ctl("get").stdout)
    local.finish()
    status = local.status("a")
    assert (status["metrics"], status["progress"]) == (
        {"step": 2, "loss": 2},
        {"step": 2, "total": 2, "secondsLeft": None},
    )
    assert local.ctl("metrics", "a", "-o", "csv").stdout == "name,step,loss\na,1,4.0\na,2,2.0\n"
    assert "a: loss 2 at step 2" in local.ctl("metrics", "a").stdout
    assert "did you mean loss?" in local.ctl("metrics", "a", "--metric", "los", code=1).stderr


@pytest.mark.parametrize("search", [{}, {"search": {"method": "tpe", "maxTrials": 4}}])
def test_the_mean_over_seeds_wins(local, search):
    template = {"command": "echo $(( ${{ params.x }} == 1 ? ${{ params.seed }} * 10 : 3 ))"}
    objective = {"logMatches": r"\d+", "meanOver": "seed"}
    local.sweep("s", template=template, grid={"x": [1, 2], "seed": [0, 1]}, objective=objective, promote={}, **search)
    local.apply("--wait")
    rows = json.loads(local.ctl("results", "s", "-o", "json").stdout)["items"]
    assert [(row["params"], row["value"], round(row["spread"]), row["count"]) for row in rows] == [
        ({"x": 2}, 3, 0, 2),
        ({"x": 1}, 5, 7, 2),
    ]
    assert local.status("s")["best"]["params"] == {"x": 2} and local.stored("s-best").point == {"x": 2, "seed": 0}


def twice(project, program, **spec):
    """Run a program in two attempts, of which the first fails."""
    project.write(
        "program.py", f"import os\nattempt = int(os.environ['CTL_ATTEMPT'])\n{program}\nraise SystemExit(2 - attempt)\n"
    )
    project.job("a", command=[sys.executable, "program.py"], restart={"errors": 1, "backoff": "1s"}, **spec)
    project.apply("--wait")
    return project.folder("a")


def test_tensorboard_files_continue_one_curve(local):
    program = """
from tensorboard.summary import Writer
writer = Writer(os.environ["CTL_RUN_DIR"] + f"/tb/{attempt}")
for step in range(attempt, attempt + 2):
    writer.add_scalar("train/loss", 10 * attempt + step, step)
writer.close()"""
    twice(local, program, metrics={"file": "tb/*/events.*"})
    rows = json.loads(local.ctl("metrics", "a", "-o", "json").stdout)["items"]
    assert [(row["step"], row["values"]["train/loss"]) for row in rows] == [(1, 11), (2, 22), (3, 23)]
    assert local.status("a")["metrics"] == {"step": 3, "train/loss": 23}


def test_wandb_is_given_one_run_for_every_attempt(local):
    program = (
        "import wandb\nwith wandb.init(dir=os.environ['CTL_RUN_DIR']) as run:\n    print('run', run.id, run.name, "
        "run.settings.resume)"
    )
    env = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true", "HOME": "${{ run.dir }}"}
    twice(local, program, tracker="wandb", env=env)
    said = [
        [line for line in local.ctl("logs", "a", "--attempt", each).stdout.splitlines() if line.startswith("run ")]
        for each in (1, 2)
    ]
    assert said[0] == said[1] and said[0][0].split()[1:3] == [local.stored("a").attempts[0].uuid, "a"]


def test_the_recipe_for_mlflow(local):
    recipe = (REPOSITORY / "docs/metrics.md").read_text().split("```python\n")[1].split("```")[0]
    env = {
        "MLFLOW_TRACKING_URI": "${{ run.dir }}/mlruns",
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    folder = twice(local, recipe + "mlflow.log_metric('loss', 1, step=attempt)\nmlflow.end_run()", env=env)
    assert [len(path.read_text().splitlines()) for path in folder.glob("mlruns/*/*/metrics/loss")] == [2]
