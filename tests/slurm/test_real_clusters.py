"""Network file systems, nodes that die silently, clocks that differ and second head nodes, on the model of NFS."""

import os
import re
import signal
import subprocess
import sys
import time

import pytest

from tests.support import until
from tests.support.project import CHECKPOINT, read_journal, worker

pytestmark = pytest.mark.parametrize("cluster", ["netfs"], indirect=True)


def test_the_model_hides_what_ctls_reads_see(on_slurm):
    script = """
import os, subprocess, sys
from controller.protocol import files
path = os.path.abspath("new/deep/file")
assert not os.path.exists(path)
subprocess.run([*sys.argv[1:], "sh", "-c", "mkdir -p new/deep; echo {} >new/deep/file"], check=True)
print(os.path.exists(path), files.read_json(path), list(files.matches(os.getcwd() + "/*/deep/file")) == [path])"""
    other_host = [*on_slurm.host[:-1], "n1"]
    assert on_slurm.run(sys.executable, "-c", script, *other_host).stdout == "False {} True\n"


def test_a_node_that_is_set_down_stays_down_though_it_answers(cluster):
    """Otherwise any of Slurm's pings could bring it back, and a requeued job would land on the node that has failed."""
    show = ("scontrol", "show", "node", "n1")

    def slurmd_start():
        return re.search(r"SlurmdStartTime=(\d*)", cluster.run("env", "SLURM_TIME_FORMAT=%s", *show))[1]

    cluster.set_down("n1")
    cluster.stop("n1")
    stopped = int(time.time())
    until(lambda: time.time() > stopped + 1)
    cluster.start("n1")
    until(lambda: int(slurmd_start() or 0) > stopped)
    assert "State=DOWN" in cluster.run(*show)


@pytest.mark.long
def test_a_stall_during_a_takeover_is_not_the_old_attempts_silence(on_slurm, cluster, tmp_path):
    journal = tmp_path / "journal"
    outside = ("--journal", journal, "--witness", tmp_path, "--save-every", 10**9, "--when-warned", "ignore")
    on_slurm.resumable("train", *outside, "--finish-on", 2, slurm={"sbatchArgs": ["--mincpus=1"]})
    on_slurm.apply()
    on_slurm.until(lambda: read_journal(journal, "start"))
    node = on_slurm.status("train")["attempts"][0]["nodes"][0]
    cluster.netfs("stall", node, 600)
    cluster.set_down(node)
    on_slurm.until(lambda: read_journal(journal, "finish"))
    assert not read_journal(journal, "overlap")
    cluster.netfs("stall", node, 0)
    on_slurm.ctl("wait")
    assert on_slurm.outcomes("train") == ["NodeFailure", "Succeeded"]


@pytest.mark.parametrize("launcher", ["once", "srun"])
def test_a_program_trains_through_a_stall_and_is_warned_in_one(on_slurm, cluster, tmp_path, launcher):
    journal = tmp_path / "journal"
    arguments = ("--journal", journal, "--save-every", 10**9, "--finish-on", 2)
    on_slurm.resumable("train", *arguments, launcher=launcher, slurm={"partition": "patient"})
    on_slurm.apply()
    on_slurm.until(lambda: read_journal(journal, "start"))
    on_slurm.until(
        lambda: (run := on_slurm.ctl("get") and on_slurm.stored("train")).attempts and run.attempts[0].time_limit
    )
    on_slurm.until(
        lambda: (
            launcher == "srun"
            or on_slurm.run("pgrep", "-f", f"{on_slurm.state}.*agent$", code=None).stdout.count("\n") > 1
        )
    )
    cluster.netfs("stall", "all", 600)
    cluster.preempt()
    on_slurm.until(lambda: read_journal(journal, "warned"), timeout=50)  # while the stall lasts, and within the grace
    cluster.netfs("stall", "all", 0)
    on_slurm.ctl("wait")
    assert on_slurm.outcomes("train") == ["Preempted", "Succeeded"]


PAUSED_WRITER = """
import os, signal
from controller.model.errors import StoreError
from controller.store.store import Store
from controller.store.workspace import Workspace
store = Store(Workspace.find())
store.set("acknowledged", 1)
store.db.query("PRAGMA cache_size = 5")  # so that half of the write is already in the file
try:
    with store.writing():
        for number in range(200):
            store.set(f"torn-{number}", "x" * 4000)
            if number == 100:
                os.kill(os.getpid(), signal.SIGSTOP)
except StoreError:
    print("not acknowledged")
"""
SUCCESSOR = """
from controller.store import locks
from controller.store.store import Store
from controller.store.workspace import Workspace
locks._ABANDONED_SECONDS = 1
store = Store(Workspace.find())
store.set("count", store.get("count", 0) + 1)
print(*store.db.query("PRAGMA integrity_check")[0], store.get("acknowledged"), store.get("count"), store.get("torn-0"))
"""


def test_a_writer_that_is_paused_on_one_head_node_cannot_harm_the_other(on_slurm, cluster):
    argv = [*cluster.on("head1"), sys.executable, "-c", PAUSED_WRITER]
    with subprocess.Popen(argv, cwd=on_slurm.path, env=on_slurm.env, stdout=subprocess.PIPE, text=True) as paused:
        os.waitpid(paused.pid, os.WUNTRACED)
        try:
            assert on_slurm.run(sys.executable, "-c", SUCCESSOR, host=cluster.on("head2")).stdout == "ok 1 1 None\n"
        finally:
            paused.send_signal(signal.SIGCONT)
        assert paused.stdout.read() == "not acknowledged\n"
    assert on_slurm.run(sys.executable, "-c", SUCCESSOR).stdout == "ok 1 2 None\n"


def test_what_another_node_has_just_written_is_seen_and_a_service_hears_at_once(on_slurm, cluster):
    script = """
        if [ "$RANK" = 0 ]; then ls $CTL_RUN_DIR/done $CTL_RUN_DIR/metrics.json || true; exit; fi
        sleep 2; cd "$CTL_RUN_DIR"; echo '{"loss": ${{ params.x }}}' >metrics.json; touch done"""
    template = {"command": script, "doneWhen": "done", "launcher": "srun", "resources": {"nodes": 2}}
    on_slurm.sweep("s", template=template, grid={"x": [2, 1]}, objective={"metric": "loss"})
    on_slurm.serve("--interval", "1h")  # so only the runners' notes can tell it
    on_slurm.apply(host=cluster.on("head2"))
    on_slurm.until(lambda: on_slurm.store().sweeps.get("s").phase == "Succeeded")
    assert [([each.outcome for each in run.attempts], run.score.value) for run in on_slurm.trials("s")] == [
        (["Succeeded"], 2),
        (["Succeeded"], 1),
    ]


@pytest.mark.long
@pytest.mark.parametrize("launcher", ["once", "srun"])
def test_a_node_that_dies_silently_is_blamed_and_a_real_crash_is_not(on_slurm, cluster, tmp_path, launcher):
    broken = tmp_path / "connection-broken"
    task = (
        f"touch {tmp_path}/up-$CTL_ATTEMPT-$SLURM_PROCID; until [ -e {broken} ]; do sleep 0.2; done; [ "
        f"$SLURM_PROCID = 1 ]"
    )
    command = (
        task
        if launcher == "srun"
        else f"srun --kill-on-bad-exit bash -c '{task}' & until [ -e {broken} ]; do sleep 0.2; done; exit 1"
    )
    on_slurm.job("train", command=command, launcher=launcher, resources={"nodes": 2}, restart={"backoff": "1s"})
    on_slurm.apply()
    on_slurm.until(lambda: len(list(tmp_path.glob("up-1-*"))) == 2)
    on_slurm.until(
        lambda: (
            launcher == "srun"
            or on_slurm.run("pgrep", "-f", f"^[^ ]*python.*{on_slurm.state}.*agent$", code=None).stdout.count("\n") == 2
        )
    )
    on_slurm.until(
        lambda: (run := on_slurm.ctl("get") and on_slurm.stored("train")).attempts and run.attempts[0].time_limit
    )
    dead = on_slurm.stored("train").attempts[0].nodes[1]
    cluster.netfs("freeze", dead)  # a kill would close its connections, from which srun learns of it
    broken.touch()
    try:
        on_slurm.until(lambda: on_slurm.outcomes("train")[0])
    finally:
        cluster.kill(dead)
    assert on_slurm.status("train")["attempts"][0]["message"] == f"node {dead} stopped answering"
    cluster.set_down(dead)  # as SlurmdTimeout would
    on_slurm.ctl("wait", code=1)
    assert on_slurm.outcomes("train") == ["NodeFailure", "Error"]
    assert f"node/{dead} Avoided" in on_slurm.ctl("events").stdout


@pytest.mark.parametrize("skew", [-240, 240])
def test_a_clock_that_is_minutes_off(on_slurm, cluster, skew):
    for node in ("n1", "n2", "n3", "n4"):
        cluster.netfs("skew", node, skew)
    cluster.netfs("skew", "head1", -skew)
    on_slurm.resumable("train", "--finish-on", 2, resources={"time": "1m"}, checkpoint={**CHECKPOINT, "lead": "36s"})
    template = {"command": worker("--until", on_slurm.gate, "--tag", "${{ params.x }}")}
    on_slurm.sweep("s", template=template, grid={"x": [1]}, pool={})
    on_slurm.apply()
    on_slurm.ctl("wait", "train")
    on_slurm.finish()
    first = on_slurm.stored("train").attempts[0]
    assert [each["step"] > 0 for each in on_slurm.journal("train", "saved")] == [True]  # neither at once nor never
    assert (first.outcome, round(first.clock_offset / 60)) == ("TimeLimit", skew / 60)
    assert on_slurm.outcomes(on_slurm.trials("s")[0].job) == ["Succeeded"]


def test_a_run_belongs_to_its_cluster(on_slurm, cluster, clusters):
    other = clusters("linuxproc")
    on_slurm.resumable("train")
    on_slurm.apply()
    on_slurm.started("train")
    # Both clusters keep their slurm.conf at the same path, so the other cannot reach ours.
    there = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" "$SLURM_CONF" && exec "$@"', other.env["SLURM_CONF"]]
    elsewhere = {"host": [*cluster.on("head2"), *there]}
    assert (
        "belongs to the cluster netfs, and this is sandbox, so it is left alone" in on_slurm.apply(**elsewhere).stderr
    )
    assert "runs of the cluster netfs are left alone here" in on_slurm.ctl("get", **elsewhere).stderr
    (on_slurm.state / "ctl.db").unlink()
    on_slurm.apply(**elsewhere)
    assert other.queue() == []
    on_slurm.finish()
    assert on_slurm.outcomes("train") == ["Succeeded"]


def test_the_probe_reports_the_file_system_its_delay_and_the_clocks(on_slurm, cluster):
    for node in ("n1", "n2", "n3", "n4"):
        cluster.netfs("skew", node, 120)
    start, report = time.monotonic(), on_slurm.ctl("doctor", "--probe").stdout
    assert "on fuse" in report and "is 2m ahead" in report
    # Only a job that took longer than the model's cache lasts can find the file there at once.
    assert "a node's new file showed here after" in report or time.monotonic() - start > 30
