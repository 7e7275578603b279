"""One submission a run, whatever sbatch says and whoever else is at work."""

import os
import signal

import pytest

from tests.support import need
from tests.support.project import manifest, read_journal, worker

forgetful = pytest.mark.parametrize("cluster", ["forgetful"], indirect=True)
SUBMIT = "REQUEST_SUBMIT_BATCH_JOB"


def test_apply_twice_runs_it_once(on_slurm, cluster):
    on_slurm.resumable("train")
    before = cluster.calls(SUBMIT)
    assert on_slurm.apply().stdout == "job/train created\n"
    assert on_slurm.apply().stdout == "job/train unchanged\n"
    on_slurm.finish()
    on_slurm.apply("--wait")
    assert cluster.calls(SUBMIT) - before == 1
    assert len(on_slurm.journal("train", "start")) == 1


@forgetful
def test_an_sbatch_that_times_out_but_creates_its_job(on_slurm, cluster):
    # This sbatch is the real one. It only freezes slurmctld first, after ctl's query has been answered.
    real = on_slurm.run("which", "sbatch").stdout.strip()
    script = (
        f'#!/bin/sh\nkill -STOP {cluster.pid("slurmctld")}\n{real} "$@"\ncode=$?\n'
        f"kill -CONT {cluster.pid('slurmctld')}\nexit $code\n"
    )
    on_slurm.write("bin/sbatch", script).chmod(0o755)
    on_slurm.resumable("train")
    before = cluster.calls(SUBMIT)
    said = on_slurm.apply(PATH=f"{on_slurm.path}/bin:{on_slurm.env['PATH']}").stderr
    words = "Unexpected message received" if cluster.version == (23, 2) else "Socket timed out"
    assert words in said and "looking for the job before trying again" in said
    on_slurm.started("train")
    on_slurm.finish()
    assert (on_slurm.outcomes("train"), cluster.calls(SUBMIT) - before) == (["Succeeded"], 1)


def test_a_twin_under_the_same_token_leaves(on_slurm, cluster):
    real = on_slurm.run("which", "sbatch").stdout.strip()
    twice = f'#!/bin/sh\ncat >script\n{real} "$@" <script\n{real} "$@" <script\n'
    on_slurm.write("bin/sbatch", twice).chmod(0o755)
    on_slurm.resumable("train")
    on_slurm.apply(PATH=f"{on_slurm.path}/bin:{on_slurm.env['PATH']}")
    on_slurm.started("train")
    on_slurm.until(lambda: len(cluster.queue()) == 1)
    on_slurm.finish()
    assert on_slurm.outcomes("train") == ["Succeeded"]
    on_slurm.assert_ran_cleanly("train")


@forgetful
def test_a_frozen_slurm_changes_nothing(on_slurm, cluster):
    on_slurm.resumable("train")
    on_slurm.apply()
    on_slurm.started("train")
    on_slurm.until_phase("train", "Running")
    with cluster.frozen():
        assert "squeue failed" in on_slurm.ctl("reconcile", code=1).stderr
        shown = on_slurm.ctl("get")
        assert "Running" in shown.stdout and "status is " in shown.stderr
    on_slurm.finish()
    assert on_slurm.outcomes("train") == ["Succeeded"]


@forgetful
@pytest.mark.long
def test_no_accounting_and_a_controller_that_was_off_past_min_job_age(on_slurm, cluster):
    on_slurm.job("good", command=["true"])
    on_slurm.job("bad", command="exit 3")
    on_slurm.apply()
    on_slurm.until(lambda: not cluster.queue("%i", "--states=all"))
    assert [on_slurm.status(name)["phase"] for name in ("good", "bad")] == ["Succeeded", "Failed"]
    assert on_slurm.status("bad")["attempts"][0]["exitCode"] == 3


def test_a_rejection_shows_slurms_reason_and_stops_no_other_job(on_slurm):
    on_slurm.job("bad", command=["true"], slurm={"partition": "nowhere"})
    on_slurm.job("good", command=["true"])
    assert "invalid partition specified: nowhere" in on_slurm.apply(code=1).stderr
    on_slurm.ctl("wait", "good")
    on_slurm.job("bad", command=["true"])
    on_slurm.profile("default", defaults={"slurm": {"partition": "neither"}})
    assert "invalid partition specified: neither" in on_slurm.apply(code=1).stderr
    on_slurm.profile("default", defaults={"slurm": {"partition": "main"}})
    on_slurm.apply("--wait")


def test_a_rejection_reaches_apply_through_a_service(on_slurm):
    on_slurm.serve()
    on_slurm.job("bad", command=["true"], resources={"gpusPerNode": 64})
    assert "Requested node configuration is not available" in on_slurm.apply(code=1).stderr


def test_a_request_that_can_never_start_is_flagged_and_an_edit_mends_it(on_slurm, cluster):
    on_slurm.job("train", command=["true"], resources={"time": "9d"})
    assert "warning: job/train: can never start" in on_slurm.apply().stderr
    on_slurm.until(lambda: "can never start: it asks for more time" in on_slurm.ctl("get").stdout)
    old = on_slurm.status("train")
    on_slurm.job("train", command=["true"], resources={"time": "1d"})
    on_slurm.apply("--wait")
    new = on_slurm.status("train")
    assert new["runId"] == old["runId"] and new["slurmJobId"] == old["slurmJobId"]


def test_a_job_that_a_person_holds_is_not_replaced(on_slurm, cluster):
    on_slurm.job("train", command=["true"], slurm={"sbatchArgs": ["--begin=now+1hour"]})
    on_slurm.apply()
    job = on_slurm.status("train")["slurmJobId"]
    cluster.run("scontrol", "uhold", job)
    on_slurm.job("train", command=["true"])
    on_slurm.apply()
    assert cluster.queue() == [job]


def test_the_database_is_lost(on_slurm, cluster):
    on_slurm.resumable("live")
    on_slurm.job("queued", command=["true"], slurm={"sbatchArgs": ["--hold"]})
    on_slurm.job("done", command=worker("--steps", 1))
    on_slurm.sweep(
        "held",
        template={"command": ["echo", "${{ params.x }}"], "slurm": {"sbatchArgs": ["--hold"]}},
        grid={"x": [1, 2, 3]},
    )
    on_slurm.apply()
    on_slurm.ctl("wait", "done")
    on_slurm.started("live")
    before, ids = cluster.calls(SUBMIT), [each["status"]["slurmJobId"] for each in on_slurm.get("jobs")["items"]]

    (on_slurm.state / "ctl.db").unlink()
    on_slurm.apply()
    assert [each["status"]["slurmJobId"] for each in on_slurm.get("jobs")["items"]] == ids
    on_slurm.finish("live", "done")
    assert cluster.calls(SUBMIT) == before
    assert len(on_slurm.journal("done", "start")) == len(on_slurm.journal("live", "start")) == 1


def test_other_peoples_jobs_are_untouched(on_slurm, cluster, tmp_path):
    on_slurm.job("train", command=["true"], slurm={"sbatchArgs": ["--hold"]})
    on_slurm.apply()
    on_slurm.apply("--state", tmp_path / "other")
    ours = on_slurm.status("train")["slurmJobId"]
    for name in ("train", cluster.queue("%j", "-j", ours)[0][:-1] + "g", "a|b\nc|d"):
        cluster.run("sbatch", "--hold", f"--job-name={name}", "--wrap", "true")
    others = set(cluster.queue()) - {ours}
    on_slurm.ctl("delete", "--all", "--purge")
    assert set(cluster.queue()) == others and len(others) == 4


@pytest.mark.parametrize("cluster", ["accounting"], indirect=True)
@pytest.mark.long
def test_a_submit_limit_of_five(on_slurm, cluster):
    journal = on_slurm.path / "journal"
    command = worker("--steps", 1, "--journal", journal)
    cluster.run("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxSubmitJobsPerUser=5")
    try:
        on_slurm.until(
            lambda: on_slurm.run("sbatch", "--test-only", "--array=0-5", "--wrap", "true", code=None).returncode
        )
        for number in range(20):
            on_slurm.write(f"specs/jobs/{number}.yaml", manifest("Job", f"j{number}", {"command": command}))
        before = cluster.calls(SUBMIT)
        on_slurm.apply("--wait")
        assert cluster.calls(SUBMIT) - before <= 20 + 12
        on_slurm.sweep(
            "grid", template={"command": [*command, "--tag", "${{ params.x }}"]}, grid={"x": list(range(30))}
        )
        on_slurm.apply("--wait")
    finally:
        cluster.run("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxSubmitJobsPerUser=-1")
    starts = read_journal(journal, "start")
    assert len(starts) == len({each["run"] for each in starts}) == 50
    assert {each["attempt"] for each in starts} == {1}
    assert max(run.attempts[0].task or 0 for run in on_slurm.trials("grid")) < 5


def test_an_idle_service_asks_nothing_and_term_leaves_jobs_alone(on_slurm, cluster):
    service = on_slurm.serve()
    on_slurm.job("first", command=["true"])
    on_slurm.apply("--wait")
    on_slurm.until(lambda: not on_slurm.store().runs.any_active())
    on_slurm.until(lambda: not list(on_slurm.state.glob("runs/.ctl/*/inbox/*")))  # the runner's last note is news

    def last_query_after_one_more_pass():
        store = on_slurm.store()
        last = store.get("pass")["time"]
        on_slurm.ctl("get")
        on_slurm.until(lambda: store.workspace.wake() or store.get("pass")["time"] > last)
        return store.get("pass")["asked"]

    assert len({last_query_after_one_more_pass() for _ in range(4)}) == 1

    on_slurm.resumable("train")
    on_slurm.apply()
    on_slurm.started("train")
    service.terminate()
    assert service.wait() == 0
    on_slurm.finish()
    assert on_slurm.outcomes("train") == ["Succeeded"]


def test_a_node_that_fails_every_start_is_avoided(on_slurm):
    script = 'if [ "$SLURMD_NODENAME" = n1 ]; then echo "CUDA error: no device"; exit 1; fi'
    on_slurm.job("train", command=script, restart={"errors": 5, "backoff": "1s"})
    on_slurm.apply("--wait")
    assert on_slurm.outcomes("train") == ["Error", "Error", "Succeeded"]
    assert "node/n1 Avoided" in on_slurm.ctl("events").stdout


def test_a_rule_can_blame_the_node_at_once(on_slurm):
    script = 'if [ "$SLURMD_NODENAME" = n1 ]; then echo "uncorrectable ECC error"; exit 1; fi'
    rules = [{"exitCodes": [2], "action": "Fail"}, {"logMatches": "ECC error", "action": "Restart", "avoidNode": True}]
    on_slurm.job("train", command=script, restart={"rules": rules, "backoff": "1s"})
    on_slurm.apply("--wait")
    assert [each["nodes"] for each in on_slurm.status("train")["attempts"]] == [["n1"], ["n2"]]


def test_a_runner_that_cannot_start_says_why(on_slurm):
    broken = on_slurm.write("python", "#!/bin/sh\necho 'libpython is missing' >&2; exit 127\n")
    broken.chmod(0o755)
    on_slurm.job("train", command=["true"], restart={"nodeFailures": 1, "backoff": "1s"})
    assert "libpython is missing" in on_slurm.apply("--wait", code=1, CTL_RUNNER_PYTHON=str(broken)).stderr
    on_slurm.ctl("retry", "train")
    on_slurm.ctl("wait")


def test_doctor_and_its_probe(on_slurm):
    report = on_slurm.ctl("doctor", "--probe").stdout
    assert "cluster sandbox" in report and "sees the run folder" in report and "sacct does not answer" in report
    assert on_slurm.get()["items"] == [] and not list(on_slurm.state.glob("runs/ctl-probe*"))


@pytest.mark.parametrize("cluster", ["accounting"], indirect=True)
def test_accounting_speaks_for_jobs_that_left_no_record(on_slurm, cluster):
    on_slurm.job("waiting", command=["true"], slurm={"sbatchArgs": ["--hold"]})
    on_slurm.resumable("killed", restart={"nodeFailures": 0})
    on_slurm.apply()
    ids = [on_slurm.stored(name).submission.job_id for name in ("waiting", "killed")]
    cluster.run("scancel", ids[0])
    os.kill(int(on_slurm.started("killed")["runner"]), signal.SIGKILL)
    on_slurm.until(lambda: not cluster.queue("%i", "--states=all"))
    on_slurm.until(lambda: cluster.run("sacct", "-nXj", ",".join(ids), "-o", "End").count("T") == 2)  # two times
    on_slurm.ctl("reconcile")  # `get` would not ask again so soon after apply
    assert [on_slurm.status(name)["phase"] for name in ("waiting", "killed")] == ["Cancelled", "Failed"]
    assert on_slurm.outcomes("killed") == ["Lost"]


def test_one_cluster_by_any_path_to_its_configuration(on_slurm, cluster):
    (link := on_slurm.path / "slurm.conf").symlink_to(cluster.env["SLURM_CONF"])
    on_slurm.job("queued", command=["true"], slurm={"sbatchArgs": ["--begin=now+1hour"]})
    on_slurm.apply()
    first = cluster.queue()
    on_slurm.job("second", command=["true"], slurm={"sbatchArgs": ["--begin=now+1hour"]})
    assert on_slurm.apply(SLURM_CONF=str(link)).stdout == "job/queued unchanged\njob/second created\n"
    on_slurm.ctl("reconcile")
    assert set(cluster.queue()) == {*first, on_slurm.stored("second").job_id}
    assert [each["status"]["phase"] for each in on_slurm.get()["items"]] == ["Queued", "Queued"]


def test_wait_outlasts_a_dependency_that_slurm_keeps(on_slurm, cluster):
    first = cluster.run("sbatch", "--parsable", "--hold", "-o", "/dev/null", "--wrap", "true").strip()
    on_slurm.job("second", command=["true"], slurm={"sbatchArgs": [f"--dependency=afterok:{first}"]})
    waiting = on_slurm.start("apply", "specs", "--wait")
    on_slurm.until(lambda: "waits for a dependency" in (on_slurm.path / "ctl.log").read_text())
    cluster.run("scontrol", "release", first)
    assert waiting.wait() == 0


@pytest.mark.parametrize("cluster", ["usual hold"], indirect=True)
@pytest.mark.long
def test_a_cluster_at_max_job_count_says_so_and_is_fed_as_there_is_room(on_slurm):
    template = {"command": f"until [ -e {on_slurm.gate} ]; do sleep 0.5; done # ${{{{ params.x }}}}"}
    on_slurm.sweep("s", template=template, grid={"x": list(range(14))})
    on_slurm.apply()
    waiting = [run for run in on_slurm.trials("s") if run.phase == "Pending"]
    assert 0 < len(waiting) < 14 and "MaxJobCount" in waiting[0].message
    on_slurm.finish()


def test_on_a_full_disk_a_job_is_stopped_through_slurm(on_slurm, cluster):
    need(
        not on_slurm.run("sh", "-c", "mkdir runs && mount -t tmpfs -o size=4m tmpfs runs", code=None).returncode,
        "the right to mount",
    )
    try:
        on_slurm.profile("default", storage=str(on_slurm.path / "runs"))
        on_slurm.job("train", command="touch up; sleep 600")
        on_slurm.apply()
        on_slurm.until((on_slurm.path / "up").exists)
        on_slurm.run("sh", "-c", "cat /dev/zero >runs/filler", code=1)
        assert "so the scheduler must stop the job" in on_slurm.ctl("suspend", "train").stderr
        assert cluster.queue("%i", "--states=RUNNING") == []
        (on_slurm.path / "runs/filler").unlink()
        on_slurm.until(lambda: on_slurm.ctl("reconcile") and not on_slurm.stored("train").submission)
        assert on_slurm.stored("train").phase == "Suspended"
    finally:
        on_slurm.run("umount", "--lazy", "runs")
