"""Restarts, GC and logs, with the real runner on the local back end."""

import os
import pty
import shutil
import signal
import subprocess
import sys

import pytest

from controller.protocol import procfs
from controller.protocol.spool import Spool
from tests.support import EXAMPLES, REPOSITORY, is_alive, need
from tests.support.project import CHECKPOINT, worker


def runner_of(project):
    spool = Spool(str(project.state / "local"))
    return project.until(lambda: [job.pid for _, _, job in spool.table().each() if job.pid and is_alive(job.pid)])[-1]


def test_the_first_spec_of_a_new_workspace_runs(local):
    local.ctl("init", "new")
    local.ctl("apply", "specs/", "--wait", cwd=local.path / "new")
    assert local.ctl("logs", "hello", cwd=local.path / "new/specs").stdout == "Hello from attempt 1 of hello, lr 1e-4\n"


def test_the_repositorys_own_spec_is_interrupted_and_finishes(local):
    shutil.copytree(REPOSITORY / "specs", local.path / "specs", dirs_exist_ok=True)
    local.apply()
    followed = local.ctl("logs", "-f", "train")
    assert "--- attempt 2 ---" in followed.stderr
    assert [line.split(":")[0] for line in followed.stdout.splitlines() if line.startswith("epoch")] == [
        f"epoch {n}" for n in range(1, 31)
    ]
    assert local.ctl("logs", "train", "--attempt", 1, "--tail", 1).stdout == "warned: saved, and leaving\n"


def test_the_runner_works_on_python_3_9(local):
    candidates = [os.environ.get("CTL_TESTS_OLD_PYTHON"), shutil.which("python3.9")]
    old = next(
        (each for each in candidates if each and not subprocess.run([each, "-V"], capture_output=True).returncode), None
    )
    need(old, "Python 3.9")
    template = {
        "command": worker("--finish-on", 2, "--tag", "${{ params.x }}"),
        "checkpoint": CHECKPOINT,
        "resources": {"time": "4s"},
    }
    template |= {"setup": "true", "launcher": "srun", "files": {"a.yaml": {"b": 1}}, "liveness": {"silentFor": "1m"}}
    local.sweep("s", template=template, grid={"x": [1]}, pool={})
    local.job("which", command='readlink "/proc/$PPID/exe"')
    local.apply("--wait", CTL_RUNNER_PYTHON=old)
    assert "python3.9" in local.ctl("logs", "which").stdout
    assert local.outcomes(local.trials("s")[0].job) == ["TimeLimit", "Succeeded"]


def test_jobs_queue_for_gpus_and_outlive_their_dispatcher(local):
    local.write("state/config.yaml", "localCpus: 8\nlocalGpus: 3\n")
    for name, gpus in (("a", 2), ("b", 2), ("c", 1)):
        local.resumable(name, resources={"gpusPerNode": gpus})
    local.apply()
    assert (local.started("a")["gpus"], local.started("c")["gpus"]) == ("0,1", "2")
    with open(f"/proc/{runner_of(local)}/stat") as stat:
        os.kill(int(stat.read().rpartition(")")[2].split()[1]), signal.SIGKILL)
    local.ctl("reconcile")
    assert local.status("b")["phase"] == "Queued"
    local.finish()
    assert [local.outcomes(name) for name in "abc"] == [["Succeeded"]] * 3


def test_a_program_and_its_children_die_when_all_of_ctls_processes_are_killed_at_once(local):
    script = '[ "$CTL_ATTEMPT" = 2 ] && exit\nsleep 600 &\necho $$ $! $PPID >pids.new; mv pids.new pids; wait'
    local.job("a", command=script, restart={"backoff": "0"})
    local.apply()
    local.until((local.path / "pids").exists)
    *programs, keeper = map(int, (local.path / "pids").read_text().split())
    ours = [keeper, procfs.inspect(keeper).parent, runner_of(local)]
    for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none can clear up after another
        for pid in ours:
            os.kill(pid, number)
    local.until(lambda: not any(map(is_alive, programs)))
    local.finish()
    assert local.outcomes("a") == ["Lost", "Succeeded"]


def test_a_keeper_that_dies_as_its_program_starts_takes_it_along(local):
    script = "[ $CTL_ATTEMPT = 2 ] && exit; echo $$ >>pids; kill -9 $PPID; exec sleep 100 # ${{ params.x }}"
    template = {"command": ["sh", "-c", script], "restart": {"backoff": "0"}}
    local.sweep("s", template=template, grid={"x": list(range(20))}, pool={"cpusPerNode": 4})
    local.apply("--wait")
    pids = (local.path / "pids").read_text().split()
    assert len(pids) == 20 and not any(map(is_alive, pids))


def test_a_keeper_that_is_killed_leaves_no_worker_that_has_a_session_of_its_own(local):
    worker = "setsid sh -c 'echo $$ >pid.new; mv pid.new pid; exec sleep 600'"  # as torchrun starts its own
    script = f"[ $CTL_ATTEMPT = 2 ] && exit; {worker} & until [ -e pid ]; do sleep 0.1; done; kill -9 $PPID; wait"
    local.job("a", command=script, restart={"backoff": "0"})
    local.apply("--wait")
    assert local.outcomes("a") == ["Lost", "Succeeded"] and not is_alive((local.path / "pid").read_text().strip())


def test_a_pool_with_more_slots_than_open_files_leaves_its_trials_their_limit(local):
    script = "ulimit -Sn >>limits; until [ $(wc -l <limits) = 30 ]; do sleep 0.5; done # ${{ params.x }}"
    local.sweep("s", template={"command": script}, grid={"x": list(range(30))}, pool={"cpusPerNode": 30})
    local.write("state/config.yaml", "localCpus: 30\n")
    local.run("bash", "-c", "ulimit -Sn 50; ctl apply specs --wait --timeout 120")
    assert (local.path / "limits").read_text().split() == ["50"] * 30


def test_two_timeouts_with_no_new_checkpoint(local):
    local.job("a", command=["sleep", "600"], resources={"time": "1s"}, checkpoint={"path": "model-*.pt"})
    assert "no new checkpoint matching model-*.pt" in local.apply("--wait", code=1).stderr
    assert (local.status("a")["reason"], local.outcomes("a")) == ("NoProgress", ["TimeLimit"] * 2)


def test_done_when(local):
    local.job("a", command='[ "$CTL_ATTEMPT" = 1 ] || touch "$CTL_RUN_DIR/done"', doneWhen="done")
    local.job(
        "warned",
        command="trap 'touch ${{ run.dir }}/done; exit 0' TERM; sleep 600 & wait",
        doneWhen="done",
        checkpoint={},
        resources={"time": "3s"},
    )
    local.apply("--wait")
    assert (local.outcomes("a"), local.outcomes("warned")) == (["Unfinished", "Succeeded"], ["Succeeded"])


@pytest.mark.parametrize("good", ["step-100", "neither"])
def test_a_checkpoint_that_every_attempt_dies_on(local, good):
    script = (
        'cd "$CTL_RUN_DIR"; [ -n "$1" ] || '
        f'{{ echo >step-100; echo >step-200; echo >step-300; touch step-300.tmp; exit 1; }}; [ "${{1##*/}}" = {good} ]'
    )
    checkpoint = {"path": "step-*", "incompleteWhen": ".tmp", "resumeArgs": ["${{ checkpoint }}"]}
    local.job("a", command=script, checkpoint=checkpoint, restart={"errors": 9, "backoff": "0"})
    error = local.apply("--wait", code=int(good == "neither")).stderr
    tried = [each["checkpoint"] and each["checkpoint"][-8:] for each in local.status("a")["attempts"]]
    assert tried == [None, "step-200", "step-200", "step-100"]
    assert ("step-200, and then on the one before it" in error) == (good == "neither")


@pytest.mark.parametrize(("lead", "left"), [(None, ["saved", "warned"]), ("2s", ["warned"]), ("0s", [])])
def test_a_hung_program_has_the_time_to_save_that_liveness_gives_it(local, lead, left):
    script = "trap 'touch warned; sleep 8; touch saved; exit' TERM; echo up; sleep 600 & wait"
    local.job("a", command=script, checkpoint={"lead": "10m"}, liveness={"silentFor": "3s", "lead": lead})
    local.apply("--wait", code=1)
    assert local.outcomes("a") == ["Hung"] and (local.folder("a") / "logs/attempt-1.stacks.rank-0").exists()
    assert [name for name in ("saved", "warned") if (local.path / name).exists()] == left


def test_a_hang_is_restarted(local):
    local.job(
        "a",
        command='echo hi; [ "$CTL_ATTEMPT" = 2 ] || sleep 600',
        liveness={"silentFor": "2s"},
        restart={"errors": 1, "backoff": "0"},
    )
    local.apply("--wait")
    assert local.outcomes("a") == ["Hung", "Succeeded"]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"command": ["no-such-program"]}, "cannot run no-such-program: No such file"),
        ({"command": ["touch", "ran"], "setup": "echo bad module; false"}, "setup exited with code 1: bad module"),
        ({"command": ["touch", "ran"], "taskSetup": "exit 3"}, "exited with code 3"),
        ({"command": "kill -SEGV $$"}, "code 139 (SIGSEGV)"),
        (
            {"command": "exit 2", "restart": {"errors": 5, "rules": [{"exitCodes": [2], "action": "Fail"}]}},
            "a restart rule says Fail",
        ),
        ({"python": {"callable": "no_such:thing"}}, "No module named 'no_such'"),
    ],
)
def test_a_failure_names_its_cause(local, spec, words):
    local.job("a", **spec)
    local.job("b", command=["touch", "ran"], after=["a"])
    assert words in local.apply("--wait", code=1).stderr
    assert "waits for a, which is Failed" in local.ctl("wait", "b", code=1).stderr
    assert local.outcomes("a") == ["Error"] and not (local.path / "ran").exists()


TRAINER = """
import os, time, submitit

def function(rate, on, where):
    env = submitit.helpers.TorchDistributedEnvironment().export()
    print(repr(rate), on, where, env.rank, env.world_size, env.master_port == int(os.environ["CTL_MASTER_PORT"]))

class Trainer:
    def __init__(self, dist_url, resume, built="from the spec"):
        self.dist_url, self.resume, self.built = dist_url, resume, built

    def __call__(self):
        open(self.dist_url.removeprefix("file://"), "x").close()
        print(self.built, self.resume and os.path.basename(self.resume), submitit.JobEnvironment().job_id, flush=True)
        while os.environ["CTL_ATTEMPT"] != "3":
            time.sleep(0.05)

    def checkpoint(self):
        open(os.environ["CTL_RUN_DIR"] + "/saved", "w").write("x")
        return submitit.helpers.DelayedSubmission(Trainer(f"file://{os.getcwd()}/own-init", "saved", "handed over"))
"""


def test_a_python_function_gets_typed_args_and_torch_ranks(local):
    local.write("mine.py", TRAINER)
    args = "{rate: 1e-4, on: false, where: '${{ job.name }}'}"
    local.write(
        "specs/a.yaml",
        f"kind: Job\nmetadata: {{name: a}}\nspec:\n  python: {{callable: 'mine:function', args: {args}}}\n"
        f"  resources: {{tasksPerNode: 2}}",
    )
    local.apply("--wait")
    assert local.ctl("logs", "a", "--rank", 1).stdout == "0.0001 False a 1 2 True\n"


LATE = """
import logging, os

def function():
    logging.basicConfig(filename="mine.log", filemode="w", format="%(message)s")
    from submitit.helpers import TorchDistributedEnvironment
    assert TorchDistributedEnvironment().master_port == int(os.environ["CTL_MASTER_PORT"])
    logging.warning("still open")
"""


def test_importing_submitit_late_leaves_a_functions_log_open(local):
    local.write("mine.py", LATE)
    local.job("a", python={"callable": "mine:function"})
    local.apply("--wait")
    assert (local.path / "mine.log").read_text() == "still open\n"


def test_a_class_is_handed_over_when_warned_and_built_again_after_a_sudden_death(local):
    local.write("mine.py", TRAINER)
    python = {"callable": "mine:Trainer", "args": {"dist_url": "${{ initUrl }}", "resume": "${{ checkpoint }}"}}
    local.job("a", python=python, checkpoint={"path": "saved"}, restart={"backoff": "0"})
    local.apply()
    logs = [local.folder("a") / f"logs/attempt-{number}.log" for number in (1, 2, 3)]
    for log, how in zip(logs, (signal.SIGTERM, signal.SIGKILL), strict=False):
        local.until(lambda log=log: log.exists() and log.read_text())
        os.kill(runner_of(local), how)
    local.ctl("wait")
    run = local.stored("a").id
    assert [log.read_text() for log in logs] == [
        f"from the spec None {run}\n",
        f"handed over saved {run}\n",
        f"from the spec saved {run}\n",
    ]
    assert local.outcomes("a") == ["Preempted", "Lost", "Succeeded"]


def test_an_init_file_outside_our_folders_is_reported_and_left(local):
    local.write("mine.py", TRAINER.replace('!= "3"', '== "never"'))
    local.job(
        "a", python={"callable": "mine:Trainer", "args": {"dist_url": f"file://{local.path}/own-init", "resume": None}}
    )
    local.apply("--wait")
    assert "named its own init file" in local.ctl("events", "a").stdout and (local.path / "own-init").exists()


def test_gc(local):
    data = local.write("dataset/precious", "data")
    script = (
        f'cd "$CTL_RUN_DIR"; ln -s {data.parent} link; for n in 8 9 10 11; do echo >step-$n; done; '
        f"echo ran >>{local.path}/count"
    )
    local.job("expiring", command=script, retain={"succeeded": "0"})
    local.job(
        "later", command="until [ -e gate ]; do sleep 0.1; done; ls ${{ after.expiring.dir }}/link", after=["expiring"]
    )
    local.job("trimmed", command=script, checkpoint={"path": "step-*"}, retain={"checkpoints": 2})
    local.apply()
    local.ctl("wait", "expiring", "trimmed")
    assert sorted(each.name for each in local.folder("trimmed").glob("step-*")) == ["step-10", "step-11"]
    assert local.ctl("gc").stdout == "Nothing to collect.\n"  # `later` still needs it
    local.finish()
    local.until(lambda: local.ctl("gc") and not local.folder("expiring").exists())
    assert data.read_text() == "data"

    (local.state / "ctl.db").unlink()
    local.apply("--wait")
    assert local.status("expiring")["collected"] and (local.path / "count").read_text() == "ran\n" * 2
    local.ctl("delete", "expiring", "later", "--purge")
    local.apply("--wait")
    assert (local.path / "count").read_text() == "ran\n" * 3


def test_a_terminal_gets_live_progress_and_ctrl_c_leaves_the_job_running(local):
    local.resumable("a")
    ours, theirs = pty.openpty()
    argv = [sys.executable, "-m", "controller", "apply", "specs", "--wait"]
    child = subprocess.Popen(
        argv,
        cwd=local.path,
        env=local.env | {"TERM": "xterm"},
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    screen = b""
    while b"Running" not in screen:
        screen += os.read(ours, 4096)
    os.killpg(child.pid, signal.SIGINT)
    assert child.wait() == 130 and b"PHASE" in screen and b"\x1b[2K" in screen
    assert "timed out" in local.ctl("wait", "--timeout", 1, code=1).stderr
    local.finish()
    assert local.outcomes("a") == ["Succeeded"]


def test_installed_from_a_wheel_and_from_git(local, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        REPOSITORY,
        source,
        ignore=shutil.ignore_patterns(".*", "state", "build", "*.egg-info", "__pycache__", EXAMPLES.name),
    )
    local.commit(cwd=source)
    local.run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation", "-w", tmp_path, source)
    for name, what in (("wheel", next(tmp_path.glob("*.whl"))), ("git", f"git+file://{source}")):
        site = tmp_path / name
        local.run(
            sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "--target", site, what
        )
        assert (
            str(site)
            in local.run(sys.executable, "-c", "import controller; print(controller)", PYTHONPATH=str(site)).stdout
        )
        assert (site / "controller/web/static/app.js").exists()
        local.job(name, command=["true"])
        local.run(site / "bin/ctl", "apply", "specs", "--wait", PYTHONPATH=str(site))
