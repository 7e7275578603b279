"""`ctl run`, Templates, and looking inside a run."""

import json
import sys

import pytest

from tests.support.project import CHECKPOINT, manifest, worker

HANGING = """\
import os, time
def waits_for_the_others():
    print("up", flush=True); time.sleep(999)
def is_stuck():
    print("up", flush=True); time.sleep(999)
is_stuck() if os.environ["RANK"] == "2" else waits_for_the_others()
"""


def test_a_quick_run_takes_a_snapshot_and_can_become_a_spec(local):
    local.commit()
    local.write("src/new.sh", 'echo "$1" {other} first')
    words = ("--set", "params.lr=1e-4", "--time", "2h", "--", "sh", "new.sh", "{lr}")
    done = local.ctl("run", "--follow", *words, cwd=local.path / "src")
    assert done.stdout == "job/new-1 created\n1e-4 {other} first\n"
    local.write("src/new.sh", "echo second; exit 3")
    assert "second" in local.ctl("run", "new-1", "--follow", code=1).stdout
    assert len(json.loads(local.ctl("history", "new-1", "-o", "json").stdout)["items"]) == 2
    local.job("other", command="true")
    local.apply("--prune")
    run = local.status("new-1")["runId"]
    local.write("specs/new.yaml", local.ctl("run", "new-1", "--dry-run", "-o", "yaml").stdout)
    local.commit()
    local.ctl("delete", "other")
    local.ctl("git", "init", local.state / "remote.git")
    local.git("push", local.state / "remote.git", "main")
    assert local.status("new-1")["runId"] == run and local.stored("new-1").origin.source


def test_keep_run_continues_a_finished_run_with_the_rest_of_its_spec(local):
    local.ctl("run", "a", "--wait", "--set", f"checkpoint={json.dumps(CHECKPOINT)}", "--", *worker("--steps", 10))
    assert local.ctl("run", "a", "--keep-run", "--follow").stdout == "job/a continued\nattempt 2 starts at step 10\n"
    assert (
        "attempt 3 starts at step 10"
        in local.ctl("run", "a", "--keep-run", "--follow", "--", *worker("--steps", 11)).stdout
    )


def test_a_grid_and_filters(local):
    local.ctl("run", "s", "--grid", "lr=1e-4,3e-4", "--grid", "seed=0..1", "--wait", "--", "echo", "{lr}", "{seed}")
    assert len(local.get("--where", "params.lr=0.0001", "--phase", "succeeded")["items"]) == 2
    assert len(local.get("--where", "params.lr!=1e-4", "--where", "params.seed=1")["items"]) == 1
    assert not local.get("--phase", "Failed")["items"]
    before = {run.id for run in local.trials("s")}
    local.ctl("run", "s", "--wait")
    assert not before & {run.id for run in local.trials("s")}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--gpus", "2", "--nodes", "2", "--", "x"], "--gpus is for one node"),
        (["--set", "resources.node=2", "--", "x"], "did you mean nodes?"),
        (["--set", "oops", "--", "x"], "write PATH=VALUE"),
        (["--time", "soon", "--", "x"], "spec.resources.time"),
        (["--at", "step-1", "--", "x"], "--at needs --from"),
        (["--grid", "x=1", "--grid", "x=2", "--", "x"], "names a param twice"),
        (["--grid", "x=0.1..0.3", "--", "x"], "takes whole numbers"),
        ([], "give a command"),
    ],
)
def test_a_quick_run_that_is_refused(local, words, said):
    assert said in local.ctl("run", *words, code=1).stderr and not local.get()["items"]


def test_the_same_name_under_way_and_a_branch(local):
    words = ("--set", f"checkpoint={json.dumps(CHECKPOINT)}", "--", *worker("--until", local.gate))
    local.ctl("run", "a", *words)
    local.started("a")
    assert "--restart" in local.ctl("run", "a", *words, code=1).stderr
    local.serve()
    local.ctl("run", "a", "--keep-run", *words)
    resumed = local.started("a", 2)
    checkpoint = local.status("a")["attempts"][1]["checkpoint"].rpartition("/")[2]
    assert "its newest: step-" in local.ctl("run", "b", "--from", "a", "--at", "step-none", code=1).stderr
    local.ctl("run", "b", "--from", "a", "--at", checkpoint)
    assert local.started("b")["step"] == resumed["step"]
    local.until(lambda: list(local.folder("a").glob(".ctl/holds/b-*")))
    local.finish()
    local.assert_nothing_redone("a")
    local.until(lambda: not list(local.folder("a").glob(".ctl/holds/*")))


def test_moving_lines_into_a_template_starts_no_run_and_an_edit_reaches_every_job(local):
    command = ["echo", "${{ ...flags }}"]
    local.job("a", command=command, params={"optimizer": {"lr": 1, "decay": 2}})
    local.apply("--wait")
    run = local.status("a")["runId"]

    def template(**spec):
        shared = {"command": command, "params": {"optimizer": {"lr": 1, "decay": 0}}, "stdin": "x", **spec}
        return local.write("specs/base.yaml", manifest("Template", "base", shared))

    template()
    local.job("a", extends="base", params={"optimizer": {"decay": 2}}, stdin=None)
    local.sweep("s", template={"extends": "a"}, grid={"x": [1]})
    local.apply("--wait")
    assert (
        local.status("a")["runId"] == run and "params.optimizer.lr   Template base" in local.ctl("describe", "a").stdout
    )
    assert "command is from Template base" in local.ctl("render", "specs").stdout
    path = template(params={"optimizer": {"lr": 5}})
    shown = local.ctl("diff", path, code=1).stdout
    assert "job/a would be configured: a new run" in shown and "sweep/s would be configured" in shown
    local.ctl("apply", path, "--wait")
    assert local.ctl("logs", "a").stdout == "--optimizer.lr=5 --optimizer.decay=2\n"
    assert local.ctl("run", "--from", "base", "--set", "stdin=null", "--follow").stdout.endswith("\n--optimizer.lr=5\n")
    path = template(setup="echo ${{ params.nope }}")
    line = next(at for at, each in enumerate(path.read_text().splitlines(), 1) if "nope" in each)
    assert f"specs/base.yaml:{line}: spec.setup: unknown placeholder" in local.apply(code=1).stderr
    template(extends="a")
    assert "in a circle" in local.apply(code=1).stderr
    template(extends="bass")
    assert 'no Template or Job "bass"; did you mean base?' in local.apply(code=1).stderr


def test_looking_inside_every_rank(anywhere):
    project = anywhere
    project.write("hang.py", HANGING)
    smi = project.write("bin/nvidia-smi", "#!/bin/sh\nfor i in 0 1 2 3; do echo $i, GPU-$i, 40, 1024, 2048; done")
    smi.chmod(0o755)
    project.env["PATH"] += f":{smi.parent}"
    (project.state / "config.yaml").write_text("localCpus: 8\nlocalGpus: 4\n")
    resources = {"nodes": 2, "gpusPerNode": 2}
    project.job(
        "a",
        command=[sys.executable, "hang.py"],
        launcher="srun",
        resources=resources,
        setup="export MINE=set; cd specs; cd ..",
    )
    project.apply()
    project.until(
        lambda: (
            project.ctl("logs", "a", "--rank", "all", code=None).stdout
            == "".join(f"[{rank}] up\n" for rank in range(4))
        )
    )
    first, second = project.ctl("stacks", "a").stdout.split("\n\n")
    assert first.startswith("Rank 2:") and "is_stuck (hang.py:5)" in first and second.startswith("Ranks 0, 1, 3:")
    rows = json.loads(project.ctl("top", "-o", "json").stdout)["items"]
    assert [row["rank"] for row in rows] == list("0123") and all(row["memory"] and row["gpus"] for row in rows)
    assert "40%, 1.0G of 2.0G" in project.ctl("top", "a").stdout
    script = 'echo "$MINE $CTL_ATTEMPT $PWD $1"; cat; exit 7'
    done = project.ctl("exec", "a", "--node", 1, "--", "sh", "-c", script, "-", 'it\'s "so"', stdin="in", code=7)
    assert done.stdout == f'set 1 {project.path} it\'s "so"\nin'
    assert project.outcomes("a") == [None]
    project.ctl("cp", "a:logs", "copied")
    assert (project.path / "copied/attempt-1.rank-3.log").read_text() == "up\n"
    assert "has no ../x" in project.ctl("cp", "a:../x", ".", code=1).stderr
    project.ctl("suspend", "a")
    project.until_phase("a", "Suspended")
    assert project.status("a")["attempts"][0]["peakMemory"] > 1 << 20


def test_stacks_are_saved_before_a_hung_attempt_is_killed(local):
    local.write("hang.py", HANGING)
    local.job(
        "a",
        command=[sys.executable, "hang.py"],
        env={"RANK": 2},
        liveness={"silentFor": "2s", "file": "logs/attempt-1.log", "startupGrace": "10s"},
    )
    local.apply("--wait", code=1)
    assert "is_stuck (hang.py:5)" in local.ctl("stacks", "a").stdout


def test_exec_in_a_pools_trial(on_slurm):
    template = {"command": worker("--until", on_slurm.gate), "env": {"X": "${{ params.x }}"}}
    on_slurm.sweep("s", template=template, grid={"x": [1, 2]}, pool={"cpusPerNode": 2})
    on_slurm.apply()
    on_slurm.serve()
    for trial in on_slurm.trials("s"):
        on_slurm.started(trial.job)
        on_slurm.until_phase(trial.job, "Running")
        assert on_slurm.ctl("exec", trial.job, "--", "printenv", "X").stdout == f"{trial.point['x']}\n"
        assert "worker.py" in on_slurm.ctl("stacks", trial.job).stdout
    on_slurm.finish()
