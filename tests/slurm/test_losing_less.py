"""Restarts in seconds, edits in the queue, and runs that take what the cluster can give."""

import re
import shutil
import sys
import time

import pytest

from tests.support.cluster import NODES
from tests.support.project import CHECKPOINT, worker

usual_hold = pytest.mark.parametrize("cluster", ["usual hold"], indirect=True)
WAITING = {"sbatchArgs": ["--begin=now+1hour"]}


def hold(cluster, job):
    """Slurm's hold on a requeued job, in seconds, once its nodes have cleaned up."""
    rows = cluster.run(
        "env", "SLURM_TIME_FORMAT=%s", "squeue", "-hj", job, "-t", "PD", "-O", "RestartCnt,SubmitTime,EligibleTime"
    ).split()
    return rows and rows[0] != "0" and rows[2].isdecimal() and int(rows[2]) - int(rows[1])


def eligible_time(cluster, job):
    return int(cluster.run("env", "SLURM_TIME_FORMAT=%s", "squeue", "-hj", job, "-O", "EligibleTime"))


@usual_hold
@pytest.mark.parametrize(("delay", "least", "most"), [("60s", 1, 60), ("site", 120, 180), ("10m", 540, 600)])
def test_a_runner_sets_the_hold_with_no_controller(on_slurm, cluster, delay, least, most):
    # Slurm holds a job afresh if its nodes take longer than the delay to clean up, as they can on a busy machine.
    on_slurm.resumable("train", slurm={"partition": "patient"}, restart={"requeueDelay": delay})
    on_slurm.apply()
    on_slurm.started("train")
    cluster.preempt()
    assert least <= on_slurm.until(lambda: hold(cluster, on_slurm.stored("train").job_id)) <= most


@usual_hold
def test_a_controller_shortens_slurms_own_hold_but_never_a_persons(on_slurm, cluster):
    for name in ("train", "delayed"):
        on_slurm.resumable(name, "--finish-on", 2, restart={"requeueDelay": "site"})
    on_slurm.apply()
    jobs = [on_slurm.started(name) and on_slurm.stored(name).job_id for name in ("train", "delayed")]
    requeued = int(time.time())
    cluster.run("scontrol", "requeue", ",".join(jobs))
    on_slurm.until(lambda: all(hold(cluster, job) for job in jobs))
    cluster.run("scontrol", "update", f"JobId={jobs[1]}", "StartTime=now+1hour")
    for name in ("train", "delayed"):
        on_slurm.resumable(name, "--finish-on", 2)
    on_slurm.apply()
    # Slurm takes a start time that has passed, as it may have on a busy machine, for now.
    assert (hold(cluster, jobs[0]) or 0) <= max(5, time.time() - requeued) and hold(cluster, jobs[1]) > 3000
    on_slurm.ctl("wait", "train")
    assert on_slurm.status("train")["slurmJobId"] == jobs[0]


@pytest.mark.parametrize("cluster", ["netfs, usual hold"], indirect=True)
def test_the_hold_is_shortened_by_slurms_clock_and_not_the_hosts(on_slurm, cluster):
    def requeue_delays(**delays):
        for name, delay in delays.items():
            on_slurm.resumable(name, restart={"requeueDelay": delay})
        on_slurm.apply()

    for node in NODES:
        cluster.netfs("skew", node, 240)
    cluster.netfs("skew", "head1", -240)
    requeue_delays(runner="90s", controller="site")
    jobs = [on_slurm.started(name) and on_slurm.stored(name).job_id for name in ("runner", "controller")]
    requeued = int(time.time())
    cluster.run("scontrol", "requeue", ",".join(jobs))
    on_slurm.until(lambda: all(hold(cluster, job) for job in jobs))
    assert requeued + 90 <= eligible_time(cluster, jobs[0]) <= time.time() + 90
    assert hold(cluster, jobs[0]) <= 90 < hold(cluster, jobs[1])
    requeue_delays(controller="90s")
    assert hold(cluster, jobs[1]) == 90


@usual_hold
def test_the_hold_after_a_node_failure_stands(on_slurm, cluster):
    on_slurm.resumable("train")
    on_slurm.apply()
    on_slurm.started("train")
    job = on_slurm.stored("train").job_id
    cluster.set_down(cluster.queue("%N", "--jobs", job)[0])
    on_slurm.until(lambda: hold(cluster, job) and list(on_slurm.folder("train").glob(".ctl/attempts/1/end.json")))
    on_slurm.ctl("reconcile")
    assert on_slurm.outcomes("train") == ["NodeFailure"]
    assert hold(cluster, job) >= 120


@pytest.mark.parametrize("cluster", ["linuxproc", "netfs"], indirect=True)
def test_a_crash_and_a_hang_restart_in_place_with_no_controller(on_slurm, tmp_path):
    journal = tmp_path / "ports"
    script = f"""
        [ $RANK != 0 ] || echo $MASTER_PORT $CTL_INIT_FILE >>{journal}
        case $CTL_ATTEMPT.$RANK in
          1.1) until [ -e {tmp_path}/pid ]; do sleep 0.1; done; exit 3;;
          1.0) echo $$ >{tmp_path}/pid; exec sleep 600;;
          2.*) exec sleep 600;;
          3.0) ! kill -0 $(cat {tmp_path}/pid);;
        esac"""
    policy = {"checkpoint": {}, "liveness": {"silentFor": "15s"}, "restart": {"errors": 2, "backoff": "1s"}}
    on_slurm.job("train", command=script, launcher="srun", resources={"nodes": 2, "time": "30m"}, **policy)
    assert "needs a controller" not in on_slurm.apply().stderr
    on_slurm.until((on_slurm.folder("train") / ".ctl/attempts/3/end.json").exists)
    attempts = on_slurm.ctl("wait") and on_slurm.stored("train").attempts
    assert [(each.outcome, each.restarts) for each in attempts] == [("Error", 0), ("Hung", 0), ("Succeeded", 0)]
    assert (
        len({each.job_id for each in attempts}) == 1
        and len({line.split()[1] for line in journal.read_text().splitlines()}) == 3
    )


def test_an_edit_that_slurm_can_make_keeps_the_place_in_the_queue(on_slurm, cluster):
    blocker = fill(cluster)
    spec = {"command": "echo ${{ nodes }} $WORLD_SIZE", "launcher": "srun"}
    on_slurm.job("a", resources={"nodes": 3, "tasksPerNode": 2, "time": "2h"}, **spec)
    on_slurm.apply()
    job = on_slurm.stored("a").job_id
    on_slurm.job("a", resources={"nodes": 3, "tasksPerNode": 2, "time": "3h"}, **spec)
    assert "loses its place" in on_slurm.ctl("diff", "specs", code=1).stdout
    on_slurm.job("a", resources={"nodes": 2, "tasksPerNode": 2, "time": "1h"}, slurm={"partition": "cancel"}, **spec)
    assert "keeps its place" in on_slurm.ctl("diff", "specs", code=1).stdout
    on_slurm.apply()
    assert cluster.queue("%i %D %l %P", "-j", job) == [f"{job} 2 1:00:00 cancel"]
    cluster.run("scancel", blocker)
    on_slurm.ctl("wait")
    assert (on_slurm.status("a")["slurmJobId"], on_slurm.ctl("logs", "a").stdout) == (job, "2 4\n")


def test_a_job_that_the_site_will_not_edit_is_replaced_by_the_same_apply(on_slurm, cluster):
    on_slurm.job("a", command=["true"], resources={"time": "2h"}, slurm=WAITING)
    on_slurm.apply()
    refusing = (
        f'#!/bin/sh\n[ $1 != update ] || {{ echo Access denied >&2; exit 1; }}\nexec {shutil.which("scontrol")} "$@"'
    )
    on_slurm.write("bin/scontrol", refusing).chmod(0o755)
    old = cluster.queue()
    on_slurm.job("a", command=["true"], resources={"time": "1h"}, slurm=WAITING)
    said = on_slurm.apply(PATH=f"{on_slurm.path}/bin:{on_slurm.env['PATH']}").stderr
    assert "Access denied; so the queued job is replaced" in said
    assert cluster.queue("%l") == ["1:00:00"] and cluster.queue() != old


def fill(cluster):
    return cluster.run("sbatch", "--parsable", "-N4", "--exclusive", "-o", "/dev/null", "--wrap", "sleep 600").strip()


def test_an_edit_that_slurm_would_reject_is_refused_and_costs_no_place(on_slurm, cluster):
    fill(cluster)

    def write(**placed):
        on_slurm.job("a", command=["true"], **placed)
        on_slurm.sweep("s", template={"command": "echo ${{ params.x }}", **placed}, grid={"x": [1, 2]})

    write()
    on_slurm.apply()
    queue = sorted(cluster.queue("%i %P"))
    for placed in ({"slurm": {"partition": "nosuch"}}, {"resources": {"gpusPerNode": 99}}):
        write(**placed)
        errors = on_slurm.apply(code=1).stderr
        assert "job/a: Slurm would reject the edit" in errors and "sweep/s: Slurm would reject" in errors
    write()
    on_slurm.profile("default", defaults={"slurm": {"partition": "nosuch"}})
    assert "invalid partition" in on_slurm.apply(code=1).stderr
    assert on_slurm.status("a")["phase"] == "Queued" and sorted(cluster.queue("%i %P")) == queue


def test_a_new_max_parallel_keeps_an_arrays_place_and_a_replaced_array_stays_whole(on_slurm, cluster):
    blocker = fill(cluster)

    def edit(size, limit, time="10m"):
        template = {"command": "echo ${{ params.x }}", "resources": {"time": time}}
        on_slurm.sweep("s", template=template, grid={"x": list(range(size))}, maxParallel=limit)
        said = on_slurm.ctl("diff", "specs", code=1).stdout + on_slurm.apply().stderr
        return said, sorted(cluster.run("squeue", "-ho", "%i").replace(blocker, "").split())

    _, (first,) = edit(20, 4)
    array = first.partition("_")[0]
    for limit, shown in ((6, "%6"), (2, "%2"), (None, "")):
        said, queue = edit(20, limit)
        assert "lose their place: 0 of 20" in said and queue == [f"{array}_[0-19{shown}]"]
    assert "lose their place: 20 of 20" in edit(20, 4)[0]
    assert "needs a controller to submit 1 of its trials" in edit(21, 4)[0]
    said, (replaced,) = edit(21, 6, time="20m")
    assert replaced.endswith("_[0-20%6]") and "needs a controller" not in said


def test_a_higher_max_parallel_starts_more_of_a_running_array(on_slurm, cluster):
    template = {"command": f"[ ${{{{ params.x }}}} = 0 ] || until [ -e {on_slurm.gate} ]; do sleep 1; done"}
    for limit in (2, 5):  # the first trial ends at once, and Slurm then says that it could not update that one
        on_slurm.sweep("s", template=template, grid={"x": list(range(9))}, maxParallel=limit)
        assert "needs a controller" not in on_slurm.apply().stderr
        running = [str(task) for task in range(1, limit + 1)]
        on_slurm.until(lambda running=running: sorted(cluster.queue("%K", "--states=RUNNING")) == running)
    assert len(set(cluster.queue("%F"))) == 1 and len(cluster.queue()) == 8
    on_slurm.finish()


def test_an_edit_that_a_job_cannot_take_yet_is_said_to_wait(on_slurm, cluster):
    def write(gpus, time):
        resources = {"gpusPerNode": gpus, "time": time}
        on_slurm.resumable("running", resources=resources)
        on_slurm.job("held", command=["true"], resources=resources, slurm={"sbatchArgs": ["--hold"]})

    write(1, "10m")
    on_slurm.apply()
    on_slurm.until(lambda: on_slurm.ctl("get") and any(each.time_limit for each in on_slurm.stored("running").attempts))
    write(2, "20m")
    notes = on_slurm.apply().stderr
    assert "job/running needs a controller to take up its edit" in notes and "a person holds its job" in notes
    running, held = (on_slurm.ctl("describe", name).stdout for name in ("running", "held"))
    assert "still has the earlier request" in running and "Granted" not in running
    assert "still has the earlier request" in held and "scontrol release" in held
    on_slurm.ctl("requeue", "held")
    assert cluster.queue("%l", "--states=PENDING") == ["20:00"]


@pytest.mark.parametrize("cluster", ["cgroup"], indirect=True)
def test_more_memory_after_a_real_out_of_memory(on_slurm):
    command = [
        sys.executable,
        "-c",
        "import os; data = b'x' * (300 << 20); print(os.environ['SLURM_MEM_PER_NODE'], ${{ params.x }})",
    ]
    template = {
        "command": command,
        "resources": {"memory": "150M"},
        "restart": {"memory": {"factor": 4, "max": "500M"}, "backoff": "0"},
    }
    on_slurm.sweep("s", template=template, grid={"x": [1, 2]})
    on_slurm.apply("--wait")
    name = on_slurm.trials("s")[0].job
    assert (on_slurm.outcomes(name), on_slurm.ctl("logs", name).stdout) == (["OutOfMemory", "Succeeded"], "500 1\n")
    assert "500M of memory, raised after running out" in on_slurm.ctl("describe", name).stdout
    assert on_slurm.status(name)["attempts"][1]["peakMemory"] > 300 << 20


@pytest.mark.parametrize(
    "request_", [{"resources": {"nodes": {"min": 2, "max": 4}}}, {"slurm": {"sbatchArgs": ["--nodes=2-4"]}}]
)
def test_a_range_of_nodes_tells_the_program_what_was_granted(on_slurm, cluster, request_):
    cluster.run("sbatch", "-N1", "--exclusive", "-o", "/dev/null", "--wrap", "sleep 600")
    on_slurm.until(lambda: cluster.queue("%T") == ["RUNNING"])
    on_slurm.job("a", command="echo ${{ nodes }} ${{ worldSize }}", launcher="srun", **request_)
    on_slurm.apply("--wait")
    assert (
        on_slurm.ctl("logs", "a", "--rank", 2).stdout == "3 3\n" and "3 nodes" in on_slurm.ctl("describe", "a").stdout
    )


@pytest.mark.parametrize(
    ("launcher", "resources", "granted"),
    [
        ("srun", {"tasksPerNode": 1}, "4 4 1(x4)"),
        ("srun", {"gpusPerNode": 2, "cpusPerTask": 3}, "4 8 6(x4)"),
        ("once", {"cpusPerTask": 3}, "4 1 3(x4)"),
    ],
)
def test_a_range_gets_all_its_nodes_however_few_tasks_each_has(on_slurm, launcher, resources, granted):
    command = "echo ${{ nodes }} ${{ worldSize }} $SLURM_JOB_CPUS_PER_NODE"
    on_slurm.job("a", command=command, launcher=launcher, resources={"nodes": {"min": 1, "max": 4}, **resources})
    on_slurm.apply("--wait")
    assert on_slurm.ctl("logs", "a").stdout == f"{granted}\n"


def test_a_range_that_slurm_may_cut_short_is_warned_of(on_slurm, cluster):
    on_slurm.job(
        "a", command="srun true; echo ${{ nodes }}", resources={"nodes": {"min": 1, "max": 4}, "tasksPerNode": 2}
    )
    assert "grants at most 2 of the 4 nodes" in on_slurm.apply("--wait").stderr
    assert on_slurm.ctl("logs", "a").stdout == "2\n" or cluster.version > (22, 5)


def test_fewer_nodes_reach_a_waiting_job_as_they_would_a_new_one(on_slurm, cluster):
    def write(nodes, least):
        command = "echo ${{ nodes }} ${SLURM_NTASKS-unset}"
        on_slurm.job("fixed", command=command, resources={"nodes": nodes})
        on_slurm.job("range", command=command, resources={"nodes": {"min": least, "max": 4}})

    cluster.run("sbatch", "-N2", "--exclusive", "-o", "/dev/null", "--wrap", "sleep 600")
    on_slurm.until(lambda: cluster.queue("%T") == ["RUNNING"])
    write(4, 3)
    on_slurm.apply()
    write(2, 1)
    said = on_slurm.ctl("diff", "specs", code=1).stdout
    assert re.search("job/fixed .* keeps its place", said) and re.search("job/range .* loses its place", said)
    on_slurm.apply("--wait")
    assert [on_slurm.ctl("logs", name).stdout for name in ("fixed", "range")] == ["2 unset\n"] * 2


@pytest.mark.parametrize("project", ["on_slurm", "on_rest"])
def test_the_warning_follows_the_time_that_was_granted(request, cluster, project):
    project = request.getfixturevalue(project)
    reservation = ("ReservationName=soon", "StartTime=now+3minutes", "Duration=10", "Nodes=ALL", "Users=daemon")
    cluster.run("scontrol", "create", "reservation", *reservation)
    try:
        project.resumable("a", resources={"time": "1h", "minTime": "1m"})
        project.apply()
        project.until(lambda: project.ctl("get") and any(each.time_limit for each in project.stored("a").attempts))
        assert 60 <= project.stored("a").attempts[0].time_limit <= 180
        assert "of the 1h asked for" in project.ctl("describe", "a").stdout
    finally:
        cluster.run("scontrol", "delete", reservation[0])


def test_a_budget_stops_a_job_with_no_controller_and_raising_it_resumes(on_slurm, cluster):
    on_slurm.resumable("a", resources={"gpusPerNode": 4}, budget={"gpuHours": 0.02})
    on_slurm.apply()
    on_slurm.until(lambda: on_slurm.journal("a", "saved") and not cluster.queue())
    assert on_slurm.until_phase("a", "Suspended")["reason"] == "BudgetSpent"
    assert "raise budget.gpuHours" in on_slurm.ctl("resume", "a", code=1).stderr
    on_slurm.resumable("a", resources={"gpusPerNode": 4}, budget={"gpuHours": 10})
    on_slurm.apply()
    on_slurm.finish()
    on_slurm.assert_nothing_redone("a")


def test_a_sweeps_budget_and_a_profiles_most_gpus(on_slurm, cluster):
    on_slurm.profile("default", maxGpus=8)
    command = worker("--until", on_slurm.gate, "--tag", "${{ params.x }}")
    sweep = {
        "template": {"command": command, "checkpoint": CHECKPOINT, "resources": {"gpusPerNode": 4}},
        "grid": {"x": [1, 2, 3]},
    }
    on_slurm.sweep("s", budget={"gpuHours": 0.04}, **sweep)
    on_slurm.apply()
    assert len(cluster.queue()) == 2 and on_slurm.trials("s")[2].reason == "MaxGpus"
    on_slurm.serve()
    assert on_slurm.until_phase("s", "Suspended")["reason"] == "BudgetSpent"
    assert float(re.search(r"GPU-hours: +(\S+) used, of 0.04", on_slurm.ctl("describe", "s").stdout)[1]) >= 0.04
    on_slurm.sweep("s", budget={"gpuHours": 10}, **sweep)
    on_slurm.apply()
    on_slurm.finish()
