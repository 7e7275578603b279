"""What ran is on record, and a result whose inputs have changed says so."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import need_program

SCORE = 'echo "{\\"score\\": ${{ params.x }}}" >$CTL_RUN_DIR/metrics.json; echo x >$CTL_RUN_DIR/step-1'


def pipeline(project, x, **evaluate):
    project.job("train", command=SCORE, params={"x": x, "name": "$(touch owned); a b"}, checkpoint={"path": "step-*"})
    command = "echo ${{ after.train.metrics.score }} ${{ after.train.params.name }}; cat ${{ after.train.checkpoint }}"
    project.job("evaluate", command=command, after="train", **evaluate)
    project.job("report", command="true", after="evaluate")


def stale(project):
    return [each["metadata"]["name"] for each in project.get()["items"] if each["status"]["stale"]]


def test_an_edit_marks_what_came_after_even_with_a_new_database(local):
    pipeline(local, 1)
    local.apply("--wait")
    assert local.ctl("logs", "evaluate").stdout == "1 $(touch owned); a b\nx\n" and not stale(local)
    pipeline(local, 2)
    assert "job/report would go stale" in local.ctl("diff", "specs", code=1).stderr
    assert "job/evaluate is stale: train has changed since" in local.apply("--wait").stderr
    (local.state / "ctl.db").unlink()
    local.apply("--wait")
    assert stale(local) == ["evaluate", "report"] and local.status("evaluate")["phase"] == "Succeeded"
    assert local.ctl("rerun", "--stale").stdout == "job/evaluate rerun\njob/report rerun\n"
    local.finish()
    assert local.ctl("logs", "evaluate").stdout.startswith("2 ") and not stale(local)
    assert [
        each["params"]["x"] for each in json.loads(local.ctl("history", "train", "-o", "json").stdout)["items"]
    ] == [2, 1]


def test_on_stale_reruns_only_what_asks_for_it(local):
    pipeline(local, 1, onStale="Rerun")
    local.apply("--wait")
    assert "job/evaluate rerun" in local.ctl("rerun", "train").stdout
    local.finish()
    assert stale(local) == ["report"]


def test_a_checkpoint_that_is_written_again_makes_its_evaluation_stale(local):
    local.job("train", command=SCORE, params={"x": 1}, checkpoint={"path": "step-*"})
    local.sweep("s", checkpointsOf={"job": "train"}, template={"command": "cat ${{ params.checkpoint }}"})
    local.apply("--wait")

    assert not stale(local)
    local.job("train", command=SCORE, params={"x": 2}, checkpoint={"path": "step-*"})
    local.apply("--keep-run", "--wait")
    assert stale(local) == ["s"]
    local.ctl("rerun", "--stale")
    local.finish()
    assert not stale(local)


def test_what_cannot_be_had_from_after_is_named(local):
    local.job("a", command="exit 1")
    local.job("b", command="echo ${{ after.a.metrics.bleu }}", after={"name": "a", "on": "Finished"})
    local.apply()
    assert 'job/a has no metric "bleu"' in local.ctl("wait", "b", code=1).stderr
    local.job("a", command="echo ${{ after.b.checkpoint }} ${{ after.b.best.dir }}", after="b")
    said = local.apply(code=1).stderr
    assert "wait for each other" in said and "b has no checkpoint.path" in said and "b is a Job" in said


def test_each_attempts_code_can_be_had_back_from_the_folder_alone(local, tmp_path):
    local.write("gone.txt", "x")
    local.write("main.sh", "echo first; exit 1")
    local.job("a", command="ls; git rev-parse HEAD; . ./main.sh", code={})
    commit = local.commit()
    local.write("main.sh", "echo patched; exit 1")
    (local.path / "gone.txt").unlink()
    local.apply("--wait", code=1)
    local.write("main.sh", "echo fixed")
    fix = local.commit()
    local.ctl("retry", "a")
    local.finish()
    assert [(each["commit"], each["dirty"]) for each in local.status("a")["attempts"]] == [(commit, True), (fix, False)]
    assert local.ctl("logs", "a", "--attempt", 1).stdout == f"main.sh\nspecs\n{commit}\npatched\n"
    local.ctl("gc")
    folder = shutil.move(local.folder("a"), tmp_path)
    shutil.rmtree(local.state)
    local.ctl("export", folder, tmp_path / "out", "--attempt", 1, "--state", tmp_path / "none")
    assert (tmp_path / "out/main.sh").read_text() == "echo patched; exit 1" and not (tmp_path / "out/gone.txt").exists()
    assert local.ctl("validate", tmp_path / "out").stdout == "job/a is valid\n"


def test_an_earlier_run_is_known_by_its_id(local):
    for x in (1, 2):
        local.job("a", command=f"echo run {x}; {SCORE}", params={"x": x})
        local.apply("--wait", ONLY_IN_THE_FIRST="secret" * (x == 1)) if x == 1 else local.apply("--wait")
    (local.state / "ctl.db").unlink()
    local.apply()
    old = json.loads(local.ctl("history", "a", "-o", "json").stdout)["items"][1]["runId"]
    assert local.ctl("logs", old).stdout == "run 1\n" and "x=1" in local.ctl("describe", old).stdout
    found = json.loads(local.ctl("compare", old, "a", "-o", "json").stdout)["items"]
    assert [(each["topic"], each["name"]) for each in found] == [
        ("spec", "command"),
        ("params", "x"),
        ("environment", "ONLY_IN_THE_FIRST"),
        ("metrics", "score"),
    ]
    assert "secret" not in json.dumps(found) and "x: 1 > 2" in local.ctl("history", "a").stdout


def test_new_trials_get_new_code_and_the_results_say_so(local):
    def sweep(*values):
        template = {"command": "echo ${{ params.x }}$(cat version)", "code": {}}
        local.sweep("s", template=template, grid={"x": list(values)}, objective={"logMatches": r"\d+"})

    local.write("version", "1")
    sweep(1)
    first = local.commit()
    local.apply("--wait")
    local.write("version", "2")
    sweep(1, 2)
    second = local.commit()
    assert f"new trials get the code of now, {second[:10]}" in local.apply("--wait").stderr
    rows = json.loads(local.ctl("results", "s", "-o", "json").stdout)["items"]
    assert [(row["value"], row["code"]) for row in rows] == [(11, first[:10]), (22, second[:10])]


def test_requeue_continues_the_run_with_new_code(local):
    local.resumable("a", code={})
    local.commit()
    local.apply()
    local.started("a")
    commit = local.commit()
    local.ctl("requeue", "a", "--new-code")
    local.serve()
    local.started("a", 2)
    local.finish()
    local.assert_nothing_redone("a")
    assert local.status("a")["attempts"][1]["commit"] == commit and "Requeued (by " in local.ctl("events").stdout


@pytest.mark.parametrize("how", ["PYTHONPATH", "editable"])
def test_a_job_imports_the_snapshot_and_not_the_checkout(local, tmp_path, how):
    local.write("src/mine/__init__.py", "VERSION = 'applied'")
    local.run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    if how == "editable":
        (next(tmp_path.glob("venv/lib/*/site-packages")) / "mine.pth").write_text(str(local.path / "src"))
    else:
        local.env["PYTHONPATH"] = f"{local.path / 'src'}:{local.env.get('PYTHONPATH', '')}"
    local.job(
        "a",
        command=[str(tmp_path / "venv/bin/python"), "-c", "import mine; print(mine.VERSION)"],
        code={},
        suspend=True,
    )
    local.commit()
    assert "the snapshot goes first on PYTHONPATH" in local.apply().stderr
    local.write("src/mine/__init__.py", "VERSION = 'edited since'")
    local.ctl("resume", "a")
    local.finish()
    assert local.ctl("logs", "a").stdout == "applied\n"


def test_large_files_outside_links_and_a_purged_snapshot(local, tmp_path):
    need_program("git-lfs")
    local.commit()
    local.git("lfs", "install", "--local")
    local.git("lfs", "track", "*.bin")
    local.write("weights.bin", "heavy\n")
    (tmp_path / "data").write_text("outside\n")
    os.symlink("../data", local.path / "data")
    local.job("a", command="cat weights.bin data", code={})
    local.commit()
    assert "lead out of the snapshot" in local.apply("--wait").stderr
    (Path(local.stored("a").context.snapshot) / "weights.bin").unlink()
    next(local.state.glob("runs/.ctl/*/runners/*/ctl_runner/node/poller.py")).unlink()
    local.ctl("rerun", "a")
    local.finish()
    assert local.ctl("logs", "a").stdout == "heavy\noutside\n"
    local.write("weights.bin", f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 6\n")
    local.commit()
    assert "Git LFS has no content here for weights.bin" in local.ctl("rerun", "a").stderr


def test_a_trainer_that_is_never_called(local):
    local.write("mine.py", "class Trainer:\n    def __call__(self): pass\n\ndef make():\n    return Trainer()\n")
    local.job("a", python={"callable": "mine:make"})
    local.apply("--wait")
    assert (
        "a Trainer that was never called" in local.status("a")["warnings"][0]
        and "never called" in local.ctl("get").stdout
    )
