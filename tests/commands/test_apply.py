"""apply and its companions, on the local back end."""

import json
import shutil

import pytest
import yaml

from tests.support.project import manifest, worker


def test_every_problem_at_once_and_nothing_stored(local):
    local.job("good", command=["true"])
    local.write(
        "specs/train.yaml",
        """\
kind: Job
metadata: {name: train}
spec:
  command: [python, "${{ params.lrr }}"]
  params: {lr: 1}
  time: 5m
  resources:
    time: 1:30
    gpus_per_node: 8
    memory: 64
""",
    )
    local.write("specs/tabs.yaml", "kind: Job\nmetadata:\n\tname: x\n")
    assert local.apply(code=1).stderr.splitlines() == [
        "error: specs/tabs.yaml:3: is indented with a tab; YAML needs spaces",
        "error: specs/train.yaml:4: spec.command[1]: unknown placeholder ${{ params.lrr }}; did you mean params.lr?",
        'error: specs/train.yaml:6: spec: unknown field "time"; it belongs under spec.resources',
        'error: specs/train.yaml:8: spec.resources.time: "1:30" could be 90 minutes or 90 seconds; write 1h30m or 90s',
        'error: specs/train.yaml:9: spec.resources: unknown field "gpus_per_node"; did you mean gpusPerNode?',
        'error: specs/train.yaml:10: spec.resources.memory: "64" has no unit; write 64G or 64M',
    ]
    assert local.get()["items"] == []


def test_looking_changes_nothing(local):
    local.job("a", command=["true"])
    assert "job/a would be created: a new run" in local.ctl("diff", "specs", code=1).stdout
    assert local.ctl("validate", "specs").stdout == "job/a is valid\n"
    assert "--requeue" in local.ctl("render", "specs").stdout
    assert local.apply("--dry-run").stdout == "job/a created (dry run)\n"
    local.ctl("diff", "nowhere", code=2)
    local.ctl("get")
    assert [each.name for each in local.state.iterdir()] == ["config.yaml"]


def test_an_edit_makes_a_new_run_and_going_back_repeats_nothing(local):
    local.job("a", command=worker("--steps", 1))
    local.apply("--wait")
    first = local.status("a")
    local.job("a", command=worker("--steps", 2))
    assert "a new run in a new folder" in local.ctl("diff", "specs", code=1).stdout
    local.apply("--wait")
    assert local.status("a")["runDir"] != first["runDir"]
    local.job("a", command=worker("--steps", 1), resources={"cpusPerTask": 2})
    assert "has already succeeded" in local.apply("--wait").stderr
    assert local.status("a")["attempts"] == first["attempts"]
    assert local.ctl("diff", "specs").stdout == ""


@pytest.mark.parametrize("how", ["rerun", "keep-run"])
def test_a_run_under_another_id_is_found_after_the_database_is_lost(local, how):
    local.resumable("a")
    local.apply()
    local.started("a")
    if how == "rerun":
        local.ctl("rerun", "a")
    else:
        local.resumable("a", "--tag", "new", onChange="KeepRun")
        local.apply()
    local.finish()
    before = local.status("a")
    (local.state / "ctl.db").unlink()
    local.apply("--wait")
    assert (local.status("a")["runId"], local.status("a")["attempts"]) == (before["runId"], before["attempts"])


def test_policy_is_edited_in_place_while_it_runs(local):
    local.job("a", command='echo up >"$CTL_RUN_DIR/up"; sleep 600')
    local.apply()
    local.until((local.folder("a") / "up").exists)
    local.job("a", command='echo up >"$CTL_RUN_DIR/up"; sleep 600', liveness={"silentFor": "1s"})
    assert "no sign of life" in local.apply("--wait", code=1).stderr
    assert local.outcomes("a") == ["Hung"]


def test_prune(local):
    local.resumable("a")
    local.job("b", command=["true"])
    local.write("elsewhere/c.yaml", manifest("Job", "c", {"command": ["true"]}))
    local.ctl("apply", "specs", "elsewhere")
    local.started("a")
    folder = local.folder("a")
    for name in ("a", "b"):
        (local.path / f"specs/{name}.yaml").unlink()
    local.profile("only")
    assert "add --allow-empty" in local.apply("--prune", code=1).stderr
    local.write("specs/deeper/renamed.YML", manifest("Job", "b", {"command": ["true"]}))
    assert local.apply("--prune").stdout == "profile/only created\njob/b unchanged\njob/a pruned\n"
    local.until(lambda: '"saved"' in (folder / "journal").read_text())
    assert local.ctl("get", "-o", "name").stdout == "job/b\njob/c\n"


def test_a_name_that_another_project_holds_is_refused(local, tmp_path):
    local.job("a", command=["true"])
    local.apply()
    shutil.copytree(local.path / "specs", tmp_path / "other")
    assert (
        "is held by the project"
        in local.ctl("apply", ".", "--state", local.state, cwd=tmp_path / "other", code=1).stderr
    )


def test_two_workspaces_never_share_a_run_folder(local, tmp_path):
    local.profile("default", storage=str(tmp_path / "shared"))
    local.job("a", command=["true"])
    local.apply("--wait")
    assert "belongs to the workspace" in local.apply("--state", tmp_path / "other", code=1).stderr
    assert "belongs to the workspace" in local.ctl("retry", "a", "--state", tmp_path / "other", code=1).stderr
    local.ctl("delete", "a", "--purge", "--state", tmp_path / "other")
    assert local.folder("a").exists()

    local.job("a", command=["true"], retain={"succeeded": "0"})
    local.apply()
    local.until(lambda: local.ctl("gc") and not local.folder("a").exists())
    assert "belongs to the workspace" in local.apply("--state", tmp_path / "third", code=1).stderr


def test_a_project_that_is_moved_repeats_nothing(local):
    local.job("a", command=["echo", "once"])
    local.apply("--wait")
    local.until(lambda: local.ctl("reconcile") and not local.store().runs.any_active())
    local.path = local.path.rename(local.path.with_name("moved"))
    local.state, local.gate = local.path / "state", local.path / "gate"
    assert local.apply("--wait").stdout == "job/a unchanged\n"
    assert local.ctl("logs", "a").stdout == "once\n"


def test_what_get_prints_can_be_applied(local):
    local.write(
        "specs/a.yaml",
        "kind: Job\nmetadata: {name: a}\nspec: {command: [echo, '010'], params: {a: 1e-4, b: 3.10, c: no, d: '5'}}",
    )
    local.apply()
    for form in ("json", "yaml"):
        assert (
            local.ctl("apply", "-f", "-", stdin=local.ctl("get", "a", "-o", form).stdout).stdout == "job/a unchanged\n"
        )


def test_profiles(local, tmp_path):
    local.profile(
        "base",
        storage=["/no/such/place", "relative/runs"],
        defaults={"env": {"A": "base", "B": "base"}, "resources": {"memory": "1G", "time": "5m"}},
    )
    local.profile("here", match={"hostname": "*"}, extends="base", defaults={"env": {"B": "here"}})
    local.profile("elsewhere", match={"kernelRelease": "*-none"}, priority=9, defaults={"env": {"B": "elsewhere"}})
    local.job("a", command="echo $A $B $C", env={"C": "own"}, resources={"memoryPerCpu": "2G", "time": None})
    rendered = json.loads(local.ctl("render", "specs", "-o", "json").stdout)["items"][0]
    assert [flag for flag in rendered["sbatch"] if flag.startswith(("--mem", "--time"))] == ["--mem-per-cpu=2G"]
    assert rendered["fromProfiles"] == {"storage": "base", "env.A": "base", "env.B": "here"}
    local.apply("--wait")
    assert local.ctl("logs", "a").stdout == "base here own\n"
    assert local.folder("a").parent == local.path / "relative/runs"
    assert "env.B     here" in local.ctl("describe", "a").stdout

    local.profile("here", match={"hostname": "*"}, storage=str(tmp_path / "new"), defaults={"env": {"B": "edited"}})
    local.apply("--wait")
    assert (local.ctl("logs", "a").stdout, local.outcomes("a")) == ("base here own\n", ["Succeeded"])
    local.profile("here", match={"hostname": "*"}, storage=["/no/such/place", "/nor/this"])
    assert "no storage can be used: /no/such/place, /nor/this" in local.apply(code=1).stderr


def test_it_never_trains_on_a_login_node_by_accident(local, tmp_path):
    del local.env["CTL_BACKEND"]
    local.job("small", command=["/bin/true"])
    local.apply("--wait", PATH="/nowhere")
    local.job("big", command=["true"], resources={"gpusPerNode": 8})
    assert "set CTL_BACKEND=local" in local.apply(code=1).stderr

    local.write("../other/site.json", '{"backend": "slurm"}')
    assert "sbatch is not on PATH" in local.apply("--state", tmp_path / "other", PATH="/nowhere", code=1).stderr


def test_secrets_reach_the_program_and_nothing_else(local):
    secret = "hf_" + "s3cr3t" * 4
    local.job(
        "a",
        command='set -x; [ ${#HF_TOKEN} = 27 ]; echo "is $HF_TOKEN"',
        setup="echo $HF_TOKEN",
        secrets={"HF_TOKEN": {"file": "token"}},
    )
    assert "spec.secrets.HF_TOKEN: cannot read token" in local.apply(code=1).stderr
    local.write("token", secret + "\n")
    local.apply("--wait", HF_TOKEN=secret)
    assert "is ***" in local.ctl("logs", "a").stdout
    assert [each for each in local.state.rglob("*") if each.is_file() and secret.encode() in each.read_bytes()] == []


def test_snapshots(local, tmp_path):
    library = local.write("../library/lib.txt", "from the submodule\n").parent
    local.commit(cwd=library)
    local.write("app/main.txt", "committed\n")
    local.commit()
    local.git("submodule", "add", library, "app/library")
    local.commit()
    local.write("app/main.txt", "dirty\n")
    local.write("app/data.log", "ignored by git\n")
    command = "cat main.txt library/lib.txt data.log; echo kept >output"
    for name in ("a", "b"):
        local.job(name, command=command, code={"subPath": "app", "include": ["app/*.log"], "uncommitted": "ignore"})
    local.job("strict", command=command, code={"uncommitted": "refuse"})
    assert "has uncommitted changes (app/main.txt)" in local.apply(code=1).stderr
    (local.path / "specs/strict.yaml").unlink()
    assert "uncommitted changes are left out: app/main.txt" in local.apply("--wait").stderr
    assert local.ctl("logs", "b").stdout == "committed\nfrom the submodule\nignored by git\n"
    (snapshot,) = local.state.glob("runs/.ctl/*/code/*/")
    local.until(lambda: str(snapshot) in local.ctl("gc").stdout)
    assert [each.name for each in snapshot.iterdir()] == ["output"]  # what the program wrote is not ours to remove


def test_a_link_in_a_commit_leads_nowhere(local, tmp_path):
    outside = local.write("../outside/job.yaml", manifest("Job", "outside", {"command": ["true"]}))
    local.ctl("git", "init", tmp_path / "remote.git")
    local.job("a", command="ls")
    (local.path / "escape").symlink_to(outside.parent)
    (local.path / "here").symlink_to(".")
    (local.path / "sly").symlink_to("here/..")
    local.commit()
    assert (
        "links that lead out of the repository are left out: escape, sly"
        in local.git("push", tmp_path / "remote.git", "main").stderr
    )
    local.ctl("wait")
    assert local.ctl("logs", "a").stdout.split() == ["here", "specs"]
    (local.path / "specs/b.yaml").symlink_to(outside)
    local.commit()
    assert "specs/b.yaml: is a link that leads out" in local.git("push", tmp_path / "remote.git", "main", code=1).stderr


def test_an_unreachable_remote_shows_no_credentials(local):
    service = local.serve("--git", "http://me:hunter2@127.0.0.1:1/repo.git")
    error = local.until(lambda: [each["status"]["error"] for each in local.get("sources")["items"]])[0]
    assert error.startswith("cannot fetch") and service.poll() is None
    assert [each for each in local.path.rglob("*") if each.is_file() and b"hunter2" in each.read_bytes()] == []


def test_a_sweep_is_edited_while_it_runs(local):
    template = {"command": worker("--until", local.gate, "--tag", "${{ params.x }}"), "checkpoint": {}}
    local.sweep("s", template=template, grid={"x": [1, 2]})
    local.apply()
    removed, kept = (run.job for run in local.trials("s"))
    assert removed.startswith("s-x-1-")
    local.started(removed)
    local.started(kept)
    journal = local.folder(removed) / "journal"
    local.sweep("s", template=template, grid={"x": [3, 2]})
    assert "trials added: 1, removed: 1" in local.ctl("diff", "specs", code=1).stdout
    local.apply()
    local.until(lambda: '"saved"' in journal.read_text())
    local.sweep("s", template={**template, "env": {"A": "b"}}, grid={"x": [3, 2]})
    assert "of its trials are under way" in local.apply(code=1).stderr
    local.ctl("suspend", "s")
    local.until_phase("s", "Suspended")
    local.ctl("resume", "s")
    local.finish()
    assert [run.point["x"] for run in local.trials("s")] == [3, 2]
    assert local.outcomes(kept) == ["Stopped", "Succeeded"]


def test_a_sweep_whose_first_trials_all_fail_stops_early(local):
    local.sweep(
        "s",
        template={"command": "[ -e fixed ] || { echo no module named tourch; exit 1; } # ${{ params.x }}"},
        grid={"x": list(range(60))},
        maxParallel=2,
    )
    assert "the first 5 trials failed" in (error := local.apply("--wait", code=1).stderr) and "tourch" in error
    assert local.status("s")["trials"]["Suspended"] > 20
    local.write("fixed", "")
    local.ctl("retry", "s")
    local.ctl("wait")


def test_results(local):
    values = {"zero": 0, "negative": -2.5, "nan": "NaN", "=cmd()": 7, "torn": "{", "crash": -99}
    script = 'echo "{\\"loss\\": ${{ params.value }}}" >${{ run.dir }}/metrics.json; [ ${{ params.name }} != crash ]'
    local.sweep(
        "s",
        template={"command": script},
        points=[{"name": name, "value": value} for name, value in values.items()],
        objective={"metric": "loss"},
    )
    local.apply("--wait")
    rows = json.loads(local.ctl("results", "s", "-o", "json").stdout)["items"]
    assert [(row["rank"], row["value"], row["problem"][:22]) for row in rows] == [
        (1, -2.5, ""),
        (2, 0, ""),
        (3, 7, ""),
        (None, None, "loss is NaN"),
        (None, None, "metrics.json is malfor"),
        (None, None, "exited with code 1"),
    ]
    table = local.ctl("results", "s", "-o", "csv").stdout
    assert ",-2.5,negative," in table and ",'=cmd()," in table
    winner = local.ctl("results", "s", "--best").stdout
    assert yaml.safe_load(winner)["spec"]["params"]["name"] == "negative"
    local.ctl("apply", "-", "--wait", stdin=winner)


def test_a_run_is_never_taken_for_other_work_than_it_did(local, tmp_path):
    local.resumable("a", "--tag", "first")
    local.apply()
    local.started("a")
    local.resumable("a", "--tag", "second")
    local.apply("--keep-run")
    local.until(lambda: local.journal("a", "saved"))
    local.finish()
    local.resumable("a", "--tag", "first")
    local.apply("--wait")
    assert [each["tag"] for each in local.journal("a", "finish")] == ["first"]

    folder = local.folder("a")
    shutil.copytree(local.path / "specs", tmp_path / "other")
    local.ctl("delete", "a")
    local.ctl("apply", ".", "--wait", "--state", local.state, cwd=tmp_path / "other")
    assert local.folder("a") != folder
    local.ctl("delete", "a")
    local.apply()
    assert local.folder("a") == folder


def test_a_copied_state_folder_is_refused_until_it_is_its_own(local, tmp_path):
    local.job("a", command=["true"])
    local.apply("--wait")
    local.run("cp", "-a", local.state, copy := tmp_path / "copy")
    assert "is a copy of" in local.ctl("delete", "a", "--purge", "--state", copy, code=1).stderr
    local.run("rm", copy / "ctl.db", copy / "site.json")
    local.apply("--wait", "--state", copy)
    local.ctl("delete", "a", "--purge", "--state", copy)
    assert local.folder("a").exists()


def test_a_new_objective_keeps_the_best_that_is_left_and_rerun_promotes_again(local):
    script = (
        """echo '{"loss": ${{ params.x }}, "error": 10${{ params.x }}}' >${{ run.dir }}/metrics.json; echo >>count"""
    )
    spec = {"template": {"command": script}, "grid": {"x": [1, 2, 3]}, "retain": {"best": 1}, "promote": {}}
    for metric in ("loss", "error"):
        local.sweep("s", objective={"metric": metric}, **spec)
        local.apply("--wait")
    assert local.status("s")["best"]["value"] == 101 and local.folder(local.status("s")["best"]["name"]).exists()
    local.ctl("rerun", "s")
    local.ctl("wait")
    assert (local.path / "count").read_text() == "\n" * 8


def test_hints_for_what_people_type_first(local):
    local.job("a", command=["echo", "{{ params.lr }}"], params={"lr": 1})
    assert "a placeholder is written ${{ params.lr }}" in local.apply().stderr
    assert "did you mean suspend or delete?" in local.ctl("cancel", "a", code=2).stderr
    assert local.ctl("--version").stdout == local.ctl("version").stdout
    local.job("a", command=["true"], resources={"gpus": 1, "mem": "1G"})
    error = local.apply(code=1).stderr
    assert "did you mean gpusPerNode?" in error and "did you mean memory?" in error


def test_wait_outlasts_a_winner_that_is_still_to_come(local):
    objective = {"logMatches": r"loss (\S+)"}
    local.sweep(
        "tune", template={"command": "echo loss ${{ params.x }}"}, grid={"x": [2, 1]}, objective=objective, promote={}
    )
    local.job("report", command="cat ${{ after.tune-best.dir }}/logs/attempt-1.log", after=["tune-best"])
    local.apply("--wait")
    assert local.ctl("logs", "report").stdout == "loss 1\n"


def test_a_checkpoint_whose_name_is_not_utf_8(local):
    script = r"""[ -n "$CTL_CHECKPOINT" ] || { echo >"$CTL_RUN_DIR/step-"$'\xff'; exit 1; }"""
    local.job("a", command=script, checkpoint={"path": "step-*"}, restart={"errors": 1, "backoff": "0"})
    local.apply("--wait")
    assert local.outcomes("a") == ["Error", "Succeeded"]
    assert "from step-\\udcff" in local.ctl("events").stdout and "step-" in local.ctl("describe", "a").stdout


@pytest.mark.parametrize("name", ["job", "sweep", "jobs"])
def test_a_job_may_be_named_like_a_kind(local, name):
    local.job(name, command=["echo", "reached"])
    local.job("other", command=["true"])
    local.apply("--wait")
    assert (local.get(name)["metadata"]["name"], local.ctl("logs", name).stdout) == (name, "reached\n")
    assert local.ctl("delete", name).stdout == f"job/{name} deleted\n"


def test_a_pushed_spec_may_take_its_code_from_a_clone(local, tmp_path):
    clone = local.write("../clone/say.sh", "echo from the clone").parent
    local.commit(cwd=clone)
    local.ctl("git", "init", tmp_path / "remote.git")
    local.job("a", command=["bash", "say.sh"], code={"git": str(clone)})
    local.commit()
    assert "ctl follows only the branch main" in local.git("push", tmp_path / "remote.git", "main:other").stderr
    local.commit()
    local.git("push", tmp_path / "remote.git", "main")
    local.ctl("wait")
    assert local.ctl("logs", "a").stdout == "from the clone\n"


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("job", {"command": "true", "resources": {"nodes": {"min": 1, "max": 2}, "gpusPerNode": 2}}),
        (
            "sweep",
            {"template": {"command": "true", "resources": {"gpusPerNode": "${{ params.x }}"}}, "grid": {"x": [1, 4]}},
        ),
        (
            "sweep",
            {
                "template": {"command": "true", "resources": {"gpusPerNode": "${{ params.x }}"}},
                "grid": {"x": [1, 2]},
                "objective": {"metric": "loss"},
                "promote": {"params": {"x": 4}},
            },
        ),
        ("sweep", {"template": {"command": "echo ${{ params.x }}"}, "grid": {"x": [1]}, "pool": {"gpusPerNode": 4}}),
    ],
)
def test_work_that_max_gpus_would_hold_for_ever_is_refused(local, kind, spec):
    complaint = "asks for 4 GPUs, and the Profile's maxGpus is 3"
    getattr(local, kind)("big", suspend=True, **spec)
    local.apply()
    profile = local.profile("default", maxGpus=3)
    assert complaint in local.ctl("validate", "specs", code=1).stderr
    assert complaint in local.ctl("apply", profile, code=1).stderr


def test_a_profiles_memory_growth_may_end_below_what_one_job_asks_for(local):
    local.profile("default", defaults={"restart": {"memory": {"max": "8G"}}})
    local.job("big", command="true", resources={"memory": "16G"})
    assert "job/big is valid" in local.ctl("validate", "specs").stdout


def test_a_job_whose_errors_may_need_a_controller_is_named(local):
    for name, errors in (("few", 2), ("many", 6)):
        local.resumable(name, restart={"errors": errors})
    said = local.apply().stderr
    assert "job/many needs a controller to restart after errors that blame a node" in said and "job/few" not in said
