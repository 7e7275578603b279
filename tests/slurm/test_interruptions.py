"""A program that saves and exits 0 when warned finishes, with the right outcomes, whatever interrupts it."""

import itertools
import os
import re
import signal

import pytest

from tests.support import is_alive
from tests.support.project import CHECKPOINT, worker

both_trackings = pytest.mark.parametrize("cluster", ["linuxproc", "cgroup"], indirect=True)
everywhere = pytest.mark.parametrize("cluster", ["linuxproc", "cgroup", "netfs"], indirect=True)
TWO_RANKS = {"launcher": "srun", "resources": {"nodes": 2, "time": "5m"}}
SHAPES = {"once": {"resources": {"time": "5m"}}, "srun": TWO_RANKS}


@everywhere
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("partition", ["requeue", "cancel", "abrupt"])
def test_preemption_needs_no_controller(on_slurm, cluster, partition, shape):
    ranks = 2 if shape == "srun" else 1
    on_slurm.resumable("train", "--finish-on", 2, slurm={"partition": partition}, **SHAPES[shape])
    on_slurm.apply()
    on_slurm.started("train", ranks=ranks)
    cluster.preempt()
    on_slurm.until(lambda: len(on_slurm.journal("train", "finish")) == ranks)

    on_slurm.finish()
    attempts = on_slurm.status("train")["attempts"]
    assert [each["outcome"] for each in attempts] == ["Preempted", "Succeeded"]
    assert attempts[0]["slurmJobId"] == attempts[1]["slurmJobId"]
    assert [each["warnings"] for each in on_slurm.journal("train", "saved")] == [1] * ranks
    on_slurm.assert_nothing_redone("train")


@everywhere
def test_a_time_limit_needs_no_controller(on_slurm):
    on_slurm.resumable("train", "--finish-on", 2, resources={"time": "1m"}, checkpoint={**CHECKPOINT, "lead": "48s"})
    on_slurm.apply()
    on_slurm.until(lambda: on_slurm.journal("train", "finish"))
    on_slurm.finish()
    assert on_slurm.outcomes("train") == ["TimeLimit", "Succeeded"]
    on_slurm.assert_nothing_redone("train")


@everywhere
@pytest.mark.parametrize("shape", SHAPES)
def test_a_node_set_down_while_its_task_still_runs(on_slurm, cluster, shape):
    on_slurm.resumable("train", "--finish-on", 2, **SHAPES[shape])
    on_slurm.apply()
    old = on_slurm.started("train")
    on_slurm.until(lambda: list(on_slurm.folder("train").glob("step-*")))
    node = on_slurm.status("train")["attempts"][0]["nodes"][0]
    cluster.set_down(node)

    assert on_slurm.started("train", attempt=2)["step"] > 0
    assert not is_alive(old["pid"])
    on_slurm.finish()
    assert on_slurm.outcomes("train") == ["NodeFailure", "Succeeded"]
    on_slurm.assert_ran_cleanly("train")


@everywhere
def test_one_crash_within_budget(on_slurm):
    on_slurm.resumable("train", "--crash-on", 1, restart={"errors": 1, "backoff": "1s", "inPlace": False})
    assert re.search("needs a controller.* to restart after an error", on_slurm.apply().stderr)
    on_slurm.finish()
    assert on_slurm.outcomes("train") == ["Error", "Succeeded"]
    on_slurm.assert_ran_cleanly("train")


@both_trackings
@pytest.mark.parametrize("shape", SHAPES)
def test_scancel_stays_cancelled(on_slurm, cluster, shape):
    on_slurm.resumable("train", **SHAPES[shape])
    on_slurm.apply()
    on_slurm.started("train", ranks=2 if shape == "srun" else 1)
    cluster.run("scancel", on_slurm.status("train")["slurmJobId"])
    assert "is Cancelled" in on_slurm.ctl("wait", code=1).stderr
    assert "stays Cancelled; ctl retry" in on_slurm.apply().stderr
    on_slurm.until(lambda: not cluster.queue())
    assert on_slurm.outcomes("train") == ["Cancelled"]

    on_slurm.ctl("retry", "train")
    on_slurm.finish()
    on_slurm.assert_nothing_redone("train")


def test_scancel_during_grace_is_not_undone(on_slurm, cluster):
    on_slurm.resumable("train", "--save-seconds", 4, slurm={"partition": "patient"})
    on_slurm.apply()
    on_slurm.started("train")
    job = on_slurm.stored("train").submission.job_id
    cluster.preempt()
    on_slurm.until(lambda: on_slurm.journal("train", "warned"))
    cluster.run("scancel", job)
    on_slurm.ctl("wait", code=1)
    on_slurm.until(lambda: job not in cluster.queue())
    assert on_slurm.status("train")["phase"] == "Cancelled"


def test_scancel_while_queued_stays_cancelled(on_slurm, cluster):
    on_slurm.resumable("train", slurm={"sbatchArgs": ["--hold"]})
    on_slurm.apply()
    cluster.run("scancel", on_slurm.status("train")["slurmJobId"])
    on_slurm.ctl("wait", code=1)
    assert (on_slurm.status("train")["phase"], cluster.queue()) == ("Cancelled", [])


def test_exit_1_after_the_warning_is_still_a_preemption(on_slurm, cluster):
    on_slurm.resumable(
        "train", "--when-warned", 1, "--finish-on", 2, slurm={"partition": "cancel"}, restart={"via": "resubmit"}
    )
    on_slurm.apply()
    on_slurm.started("train")
    cluster.preempt()
    on_slurm.ctl("wait")
    first, second = on_slurm.status("train")["attempts"]
    assert (first["outcome"], first["exitCode"], second["outcome"]) == ("Preempted", 1, "Succeeded")
    assert first["slurmJobId"] != second["slurmJobId"]


@both_trackings
def test_the_chosen_signal_reaches_a_program_behind_a_script(on_slurm, cluster):
    script = " ".join(worker("--signal", "USR1", "--finish-on", 2)) + ' "$@" | tee -a "$CTL_RUN_DIR/copy"\necho after'
    checkpoint = {**CHECKPOINT, "signal": "USR1"}
    on_slurm.job("train", command=script, checkpoint=checkpoint, slurm={"partition": "cancel"}, **TWO_RANKS)
    on_slurm.apply()
    on_slurm.started("train", ranks=2)
    cluster.preempt()
    on_slurm.ctl("wait")
    assert on_slurm.outcomes("train") == ["Preempted", "Succeeded"]
    on_slurm.assert_nothing_redone("train")


@both_trackings
def test_a_script_that_calls_srun_itself_is_warned_too(on_slurm):
    script = "srun " + " ".join(worker("--finish-on", 2)) + ' "$@"'
    on_slurm.job(
        "train",
        command=script,
        checkpoint={**CHECKPOINT, "lead": "46s"},
        resources={"time": "1m", "gpusPerNode": 4, "cpusPerTask": 8},
    )
    on_slurm.apply("--wait")
    assert on_slurm.outcomes("train") == ["TimeLimit", "Succeeded"]
    assert on_slurm.journal("train", "start")[0]["gpus"] == "0,1,2,3"
    on_slurm.assert_nothing_redone("train")


@pytest.mark.long
def test_the_limit_with_no_checkpoint_block_or_with_a_deaf_program(on_slurm):
    on_slurm.job("plain", command=["sleep", "300"], resources={"time": "1m"})
    on_slurm.resumable("deaf", "--when-warned", "ignore", "--finish-on", 2, resources={"time": "1m"})
    on_slurm.apply()
    on_slurm.until(lambda: on_slurm.journal("deaf", "finish"))  # with no controller
    assert "add a checkpoint block" in on_slurm.ctl("wait", "plain", code=1).stderr
    on_slurm.ctl("wait", "deaf")
    assert (on_slurm.outcomes("plain"), on_slurm.outcomes("deaf")) == (["TimeLimit"], ["TimeLimit", "Succeeded"])
    step = on_slurm.journal("deaf", "start")[1]["step"]
    assert step > 0 and step % 10 == 0


@both_trackings
def test_a_runner_that_is_killed_takes_its_program_along(on_slurm, cluster):
    on_slurm.resumable("train", "--finish-on", 2, restart={"backoff": "1s"})
    on_slurm.apply()
    os.kill(int(on_slurm.started("train")["runner"]), signal.SIGKILL)
    on_slurm.ctl("wait")
    assert on_slurm.outcomes("train") == ["Lost", "Succeeded"]
    on_slurm.assert_ran_cleanly("train")


def test_a_site_that_refuses_requeue(on_slurm, cluster):
    on_slurm.resumable("train", "--finish-on", 2, slurm={"partition": "cancel"})
    on_slurm.apply()
    on_slurm.started("train")
    cluster.run("scontrol", "update", f"jobid={on_slurm.stored('train').submission.job_id}", "requeue=0")
    cluster.preempt()
    on_slurm.ctl("wait")
    assert len({each["slurmJobId"] for each in on_slurm.status("train")["attempts"]}) == 2
    on_slurm.assert_nothing_redone("train")


def test_time_suspended_by_slurm_is_no_hang(on_slurm, cluster):
    beat = 'until [ -e gate ]; do date +%s | tee -a "$CTL_RUN_DIR/beats"; sleep 0.2; done'
    on_slurm.job("train", command=beat, liveness={"silentFor": "8s"})
    on_slurm.job("clock", command=["sleep", "14"])
    on_slurm.ctl("apply", "specs/train.yaml")
    on_slurm.until((on_slurm.folder("train") / "beats").exists)
    job = on_slurm.stored("train").submission.job_id
    cluster.run("scontrol", "suspend", job)
    on_slurm.ctl("apply", "specs/clock.yaml", "--wait")
    assert on_slurm.until(lambda: on_slurm.status("train")["reason"] == "SuspendedBySlurm")
    cluster.run("scontrol", "resume", job)
    beats = on_slurm.folder("train") / "beats"
    on_slurm.until(
        lambda: (
            (times := list(map(int, beats.read_text().split())))
            and any(b - a > 8 for a, b in itertools.pairwise(times))
        )
    )
    on_slurm.finish()
    assert on_slurm.outcomes("train") == ["Succeeded"]
