import shutil
import sys

import pytest

from tests.support import EXAMPLES, is_alive
from tests.support.project import CHECKPOINT, read_journal, worker


def resumable_template(project, **more):
    return {"command": worker("--until", project.gate, "--tag", "${{ params.x }}"), "checkpoint": CHECKPOINT, **more}


def all_started(project, sweep, count, attempt=1):
    names = project.until(lambda: len(trials := project.trials(sweep)) == count and [run.job for run in trials])
    for name in names:
        project.started(name, attempt)
    return names


def test_1500_points_take_two_calls_no_folders_and_one_cancel_each(on_slurm, cluster):
    template = {"command": ["echo", "${{ params.a }}", "${{ params.b }}"], "slurm": {"sbatchArgs": ["--hold"]}}
    on_slurm.sweep("big", template=template, grid={"a": list(range(50)), "b": list(range(30))}, maxParallel=9)
    before = cluster.calls("REQUEST_SUBMIT_BATCH_JOB"), cluster.calls("REQUEST_KILL_JOB")
    on_slurm.apply()
    assert len(cluster.queue()) == on_slurm.status("big")["trials"]["Queued"] == 1500
    assert sum(int(row.partition("%")[2]) for row in cluster.run("squeue", "-ho", "%K").split()) == 9
    assert [each.name for each in (on_slurm.state / "runs").iterdir()] == [".ctl"]
    assert len(on_slurm.ctl("get").stdout.splitlines()) == 2

    on_slurm.ctl("delete", "big")
    assert cluster.queue() == []
    assert (cluster.calls("REQUEST_SUBMIT_BATCH_JOB") - before[0], cluster.calls("REQUEST_KILL_JOB") - before[1]) == (
        2,
        2,
    )


@pytest.mark.parametrize("cluster", ["linuxproc", "netfs"], indirect=True)
def test_an_array_preempted_in_mid_flight(on_slurm, cluster):
    on_slurm.sweep("s", template=resumable_template(on_slurm, slurm={"partition": "cancel"}), grid={"x": [1, 2, 3, 4]})
    on_slurm.apply()
    names = all_started(on_slurm, "s", 4)
    cluster.preempt()
    all_started(on_slurm, "s", 4, attempt=2)
    on_slurm.finish()
    for name in names:
        assert on_slurm.outcomes(name) == ["Preempted", "Succeeded"]
        on_slurm.assert_nothing_redone(name)


def test_one_tasks_restart_or_cancel_leaves_its_siblings_alone(on_slurm, cluster):
    on_slurm.sweep("s", template=resumable_template(on_slurm), grid={"x": [1, 2, 3]})
    on_slurm.apply()
    first, second, last = all_started(on_slurm, "s", 3)
    # The last task's own id is the array's. A signal makes its runner ask for the requeue.
    cluster.run("scancel", "--batch", "--signal=USR1", on_slurm.status(last)["slurmJobId"])
    cluster.run("scancel", on_slurm.status(first)["slurmJobId"])
    on_slurm.started(last, attempt=2)
    on_slurm.finish(second, last)
    assert [on_slurm.outcomes(each) for each in (first, second, last)] == [
        ["Cancelled"],
        ["Succeeded"],
        ["Preempted", "Succeeded"],
    ]


def test_a_waiting_task_cancelled_alone_stays_cancelled(on_slurm, cluster):
    on_slurm.sweep("s", template=resumable_template(on_slurm, slurm={"sbatchArgs": ["--hold"]}), grid={"x": [1, 2, 3]})
    on_slurm.apply()
    name = on_slurm.trials("s")[1].job
    cluster.run("scancel", on_slurm.status(name)["slurmJobId"])
    assert "is Cancelled" in on_slurm.ctl("wait", name, code=1).stderr
    assert len(cluster.queue()) == 2


@pytest.mark.parametrize("cluster", ["linuxproc", "cgroup", "netfs"], indirect=True)
def test_a_pool_preempted_in_mid_flight_needs_no_controller(on_slurm, cluster):
    template = resumable_template(on_slurm, slurm={"partition": "cancel"}, resources={"gpusPerNode": 1})
    on_slurm.sweep("s", template=template, grid={"x": [1, 2, 3]}, pool={"nodes": 2, "gpusPerNode": 2})
    on_slurm.apply()
    names = all_started(on_slurm, "s", 3)
    assert len(cluster.queue()) == 1
    on_slurm.until(lambda: "1 of 2" in on_slurm.ctl("describe", "s").stdout.partition("Idle slots")[2])
    cluster.preempt()
    all_started(on_slurm, "s", 3, attempt=2)
    on_slurm.finish()
    for name in names:
        assert on_slurm.outcomes(name) == ["Preempted", "Succeeded"]
        on_slurm.assert_nothing_redone(name)
    on_slurm.until(lambda: not cluster.queue(), timeout=20)  # released, without lingering


def test_a_pool_that_times_out_hands_its_trials_to_the_next(anywhere):
    lead = "1s" if "CTL_BACKEND" in anywhere.env else "44s"
    template = resumable_template(anywhere, checkpoint={**CHECKPOINT, "lead": lead})
    template["command"] += ["--finish-on", "2"]
    anywhere.sweep(
        "s", template=template, grid={"x": [1, 2]}, pool={"cpusPerNode": 2, "time": "12s" if lead == "1s" else "1m"}
    )
    anywhere.apply("--wait")
    for run in anywhere.trials("s"):
        assert anywhere.outcomes(run.job) == ["TimeLimit", "Succeeded"]
        anywhere.assert_nothing_redone(run.job)


def test_no_two_trials_in_a_pool_ever_hold_one_slot(anywhere):
    journal, litter = anywhere.path / "journal", anywhere.path / "litter"
    tag = '"${SLURMD_NODENAME:-}:$MASTER_PORT"'
    script = (
        f"sleep 600 & echo $! >>{litter}\n"
        + " ".join(worker("--steps", 4, "--journal", journal, "--tag", tag))
        + " # ${{ params.x }}"
    )
    template = {
        "command": script,
        "launcher": "srun",
        "resources": {"nodes": "${{ params.nodes }}", "gpusPerNode": "${{ params.gpus }}"},
    }
    points = [{"nodes": 1, "gpus": 1}, {"nodes": 2, "gpus": 2}]
    anywhere.sweep(
        "s", template=template, points=points, grid={"x": list(range(6))}, pool={"nodes": 2, "gpusPerNode": 3}
    )
    anywhere.apply("--wait")

    nodes = {run.id: run.attempts[0].nodes for run in anywhere.trials("s")}
    is_real = len({node for each in nodes.values() for node in each}) == 2  # locally, both nodes are this machine
    held, ports, starts = {}, {}, read_journal(journal, "start")
    for each in read_journal(journal):
        task = each["run"], each["rank"]
        if each["event"] == "finish":
            del held[task], ports[task]
            continue
        slot = nodes[each["run"]][each["rank"] // 2], each["gpus"].split(",")[each["rank"] % 2]
        assert list(held.values()).count(slot) < (1 if is_real else 2)
        assert all(run == each["run"] or port != each["tag"] for (run, _), port in ports.items())
        held[task], ports[task] = slot, each["tag"]
    assert len(starts) == 6 + 6 * 4
    assert not any(map(is_alive, litter.read_text().split()))


def test_trials_that_follow_each_other_in_a_pool_inherit_nothing(anywhere):
    setup = "case ${{ params.x }} in 3) ulimit -n 300; export LEFT=over;; 5) umask 027;; esac"
    script = """
        echo ${{ params.x }} $(ulimit -n) $(umask) $LEFT $(ls /proc/self/fd) $(wc -l <$CTL_RUN_DIR/logs/*.ctl.log)
        echo $PPID >>keepers
        case ${{ params.x }} in 7) exit 1;; 9) kill -9 $PPID;; esac"""
    template = {"command": script, "setup": setup, "restart": {"nodeFailures": 0}}
    anywhere.sweep("s", template=template, grid={"x": list(range(12))}, pool={"cpusPerNode": 1})
    anywhere.apply("--wait", code=1)

    trials = anywhere.trials("s")
    seen = [(anywhere.folder(run.job) / "logs/attempt-1.log").read_text().split() for run in trials]
    _, files, umask, *rest = seen[0]
    expected = [[str(x), files, umask, *rest] for x in range(12)]
    expected[3], expected[5] = ["3", "300", umask, "over", *rest], ["5", files, "0027", *rest]
    assert seen == expected
    ends = {run.point["x"]: run.attempts[0].outcome for run in trials if run.phase != "Succeeded"}
    assert ends == {7: "Error", 9: "Lost"}
    assert len(set((anywhere.path / "keepers").read_text().split())) < 12


def test_the_autotuning_example(anywhere):
    shutil.copytree(EXAMPLES / "autotune", anywhere.path / "docs/examples/autotune")
    anywhere.ctl("apply", "docs/examples/autotune", "--wait")
    status = anywhere.status("autotune")
    assert status["reason"] == "OutOfPatience" and 6 <= sum(status["trials"].values()) < 50
    assert {run.point["nodes"] for run in anywhere.trials("autotune")} == {1, 2}
    winner = anywhere.get("autotune-best")
    assert winner["status"]["phase"] == "Succeeded" and winner["spec"]["params"] == {
        **status["best"]["params"],
        "steps": 100,
    }
    kept = [run for run in anywhere.trials("autotune") if run.phase == "Succeeded" and not run.collected]
    assert len(kept) == 3 and status["best"]["name"] in [run.job for run in kept]


def test_tpe_carries_on_after_its_controller_is_killed(anywhere):
    journal = anywhere.path / "journal"
    program = f"x = ${{{{ params.x }}}}; print(x, file=open('{journal}', 'a')); print('loss:', (x - 1) ** 2 - 3)"
    search = {"method": "tpe", "maxTrials": 12, "space": {"x": {"min": -4.0, "max": 4.0}}}
    anywhere.sweep(
        "s",
        template={"command": [sys.executable, "-Sc", program]},
        search=search,
        objective={"logMatches": r"loss: (\S+)"},
        maxParallel=3,
    )
    service = anywhere.serve()
    anywhere.apply()
    anywhere.until(lambda: len(anywhere.trials("s")) > 3)
    service.kill()
    service.wait()
    anywhere.ctl("wait")
    tried = list(map(float, journal.read_text().split()))
    assert len(tried) == len(set(tried)) == 12
    assert anywhere.status("s")["best"]["value"] == min((x - 1) ** 2 - 3 for x in tried)
