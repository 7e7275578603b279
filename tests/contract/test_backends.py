"""One suite for every back end: first the protocol itself, then whole Jobs."""

import asyncio
import json
import os
import sys

import pytest

from controller.apply.environment import job_environment
from controller.backends.base import connect
from controller.backends.script import install_runner
from controller.model.config import Config
from controller.model.definition import RunContext, Target, define
from controller.model.queue import Answer
from controller.model.run import Role, Run, Submission
from controller.model.spec.job import JobSpec
from controller.plan.batches import Group
from controller.reconcile import orders
from tests.support import is_alive, until
from tests.support.project import read_journal, worker


@pytest.fixture(params=["local", "on_slurm", "on_rest"])
def project(request):
    return request.getfixturevalue(request.param)


class Bench:
    """A back end, with batches made as the controller makes them."""

    def __init__(self, target, folder):
        self.target = target
        self.loop = asyncio.new_event_loop()
        self.backend = connect(target, Config({"localCpus": 4, "localGpus": 2}), str(folder))
        self.context = RunContext(str(folder / "runs"), "abcdef", "me", str(folder), str(folder / "env.json"))
        (folder / "env.json").write_text(json.dumps(job_environment(os.environ)))

    def submit(self, command, size=1, throttle=0, **resources):
        spec, token = JobSpec({"command": command, "resources": resources}), "abcdef" + os.urandom(4).hex()
        definition = define(spec, spec, self.target, ())
        runs = tuple(
            Run(f"{token}-{n}", "job", definition, self.context, 0, sweep="sweep", role=Role.TRIAL) for n in range(size)
        )
        runner = install_runner(self.context.shared_dir.path)
        order, batch = orders.compose(
            Group(runs, throttle), Submission(token, self.target, 0, "", "", ""), runner, {}, ()
        )
        orders.publish(order, batch)
        return token, self.call(self.backend.submit(batch._replace(environment=job_environment(os.environ))))

    def call(self, coroutine):
        return self.loop.run_until_complete(coroutine)

    def jobs(self, token):
        return {each.task: each for each in self.call(self.backend.query()) if each.token == token}

    def states(self, token):
        return {task: each.state for task, each in self.jobs(token).items()}

    def cancel(self, token, *tasks):
        jobs = self.jobs(token)
        self.call(self.backend.cancel([jobs[task] for task in tasks], list(jobs.values())))


@pytest.fixture(params=["local", "slurm", "rest", "rest-socket"])
def bench(request, tmp_path, monkeypatch):
    target = Target(request.param)
    if request.param != "local":
        cluster = request.getfixturevalue("cluster")
        monkeypatch.setenv("SLURM_CONF", cluster.env["SLURM_CONF"])
    if request.param.startswith("rest"):
        target = Target(
            "rest", cluster.url if request.param == "rest" else f"unix:{cluster.dir}/rest/socket", "scontrol token"
        )
    bench = Bench(target, tmp_path)
    yield bench
    bench.loop.close()


def test_a_job_is_seen_under_its_token_until_after_it_ends(bench):
    good, reply = bench.submit(["true"])
    bad, _ = bench.submit(["false"])
    assert reply.answer is Answer.ACCEPTED
    assert bench.jobs(good)[None].job_id == reply.job_id
    until(lambda: (bench.states(good), bench.states(bad)) == ({None: "COMPLETED"}, {None: "FAILED"}))
    assert [bench.jobs(token)[None].exit_code for token in (good, bad)] == [0, 1]


def test_what_can_never_run_is_rejected_with_a_reason(bench):
    token, reply = bench.submit(["true"], gpusPerNode=64)
    assert reply.answer is Answer.REJECTED and reply.message
    assert not any(each.is_live for each in bench.jobs(token).values())


def test_an_array_is_throttled_and_its_tasks_are_cancelled_alone_or_together(bench):
    token, reply = bench.submit(["sleep", "100"], size=5, throttle=2)
    until(lambda: bench.states(token) == {0: "RUNNING", 1: "RUNNING", 2: "PENDING", 3: "PENDING", 4: "PENDING"})
    assert bench.jobs(token)[3].job_id == f"{reply.job_id}_3"

    def live():
        return {task: each.state for task, each in bench.jobs(token).items() if each.is_live}

    bench.cancel(token, 0, 2)
    until(lambda: live() == {1: "RUNNING", 3: "RUNNING", 4: "PENDING"})
    bench.cancel(token, 1, 3, 4)
    until(lambda: not live())


def test_values_arrive_as_typed(project):
    nasty = 'it\'s "$(touch pwned)" `touch pwned` {a,b} | é\nnext $HOME * \\ %j'
    dump = (
        "import json, os, sys; print(json.dumps([sys.argv[1:], os.environ['V'], os.environ.get('GONE'), "
        "os.environ['KEPT']]))"
    )
    spec = f"""
kind: Job
metadata: {{name: text}}
spec:
  params: {{lr: 1e-4, py: 3.10, nasty: {json.dumps(nasty)}}}
  env: {{V: "${{{{ params.nasty }}}}", GONE: null}}
  command: [{sys.executable}, -c, {json.dumps(dump)}, no, 010, 12:00:00, True,
            "${{{{ params.lr }}}}", "${{{{ params.py }}}}", "${{{{ params.nasty }}}}"]
"""
    project.write("specs/text.yaml", spec)
    project.apply("--wait", GONE="here", KEPT="from apply")
    words = ["no", "010", "12:00:00", "True", "1e-4", "3.10", nasty]
    assert json.loads(project.ctl("logs", "text").stdout) == [words, nasty, None, "from apply"]
    assert not (project.path / "pwned").exists()


def test_ranks_setup_and_files(project):
    show = (
        'echo "$RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $NODE_RANK ${{ rank }} $ONCE $EACH $(ulimit '
        '-n) ${PWD##*/}"; cat ${{ run.dir }}/c.json'
    )
    project.job(
        "ranks",
        command=show,
        launcher="srun",
        resources={"nodes": 2, "tasksPerNode": 2},
        setup='echo x >>"$CTL_RUN_DIR/setups"; export ONCE=once; ulimit -n 500; cd specs',
        taskSetup="export EACH=task$RANK",
        params={"off": False, "zero": 0},
        files={"c.json": {"a": {"off": "${{ params.off }}", "zero": "${{ params.zero }}", "words": "n=${{ nodes }}"}}},
    )
    project.apply("--wait")
    line, _, config = project.ctl("logs", "ranks", "--rank", 3).stdout.partition("\n")
    assert line == "3/4 1/2 1 3 once task3 500 specs"
    assert json.loads(config) == {"a": {"off": False, "zero": 0, "words": "n=2"}}
    assert (project.folder("ranks") / "setups").read_text() == "x\n"


def test_one_failing_rank_ends_the_rest_and_is_the_one_shown(project):
    script = 'if [ "$RANK" = 5 ]; then echo "rank five gives up"; exit 42; fi; sleep 600'
    project.job("ranks", command=script, launcher="srun", resources={"nodes": 2, "tasksPerNode": 3})
    assert "rank 5 exited with code 42: rank five gives up" in project.apply("--wait", code=1).stderr
    assert project.status("ranks")["attempts"][0]["exitCode"] == 42
    assert "Last lines of rank 5, attempt 1:\n  rank five gives up" in project.ctl("describe", "ranks").stdout


def test_suspend_saves_and_resume_continues(project):
    project.resumable("train")
    project.apply()
    project.started("train")
    project.ctl("suspend", "train")
    project.until_phase("train", "Suspended")
    assert "stays suspended" in project.apply().stderr
    project.ctl("resume", "train")
    project.finish()
    assert project.outcomes("train") == ["Stopped", "Succeeded"]
    project.assert_nothing_redone("train")


@pytest.mark.parametrize(
    ("project", "seconds"),
    [("local", 4), ("on_rest", 4), pytest.param("on_slurm", 60, marks=pytest.mark.long)],
    indirect=["project"],
)
def test_restart_waits_for_the_old_run_to_save(project, seconds):
    journal = project.path / "journal"
    project.resumable("train", "--journal", journal, "--save-seconds", seconds, "--tag", "old")
    project.apply()
    project.until(lambda: read_journal(journal))
    project.job("train", command=worker("--steps", 1, "--journal", journal, "--tag", "new"))
    assert "choose --restart" in project.apply(code=1).stderr
    project.apply("--restart", "--wait")
    story = [(each["tag"], each["event"]) for each in read_journal(journal)]
    assert story == [("old", "start"), ("old", "warned"), ("old", "saved"), ("new", "start"), ("new", "finish")]
    assert len(list(project.state.glob("runs/train-*"))) == 2


def test_leftover_processes_are_killed(project):
    project.job("litter", command='setsid sleep 600 >/dev/null 2>&1 &\necho $! >"$CTL_RUN_DIR/pid"')
    project.apply("--wait")
    assert not is_alive(int((project.folder("litter") / "pid").read_text()))


def test_a_sweep_is_held_to_max_parallel_and_a_failure_stops_no_sibling(project):
    journal = project.path / "journal"
    script = " ".join(worker("--steps", 5, "--journal", journal)) + "\n[ ${{ params.x }} != 3 ]"
    project.sweep("grid", template={"command": script}, grid={"x": list(range(7))}, maxParallel=2)
    assert "6 succeeded, 1 failed" in project.apply("--wait", code=1).stderr
    running, most = 0, 0
    for each in read_journal(journal):
        running += 1 if each["event"] == "start" else -1
        most = max(most, running)
    assert most <= 2 and len(read_journal(journal, "start")) == 7
