"""From a laptop with no Slurm, over a real sshd, to two clusters: Slurm behind bash, and the local back end
behind tcsh.
"""

import json
import os
import re
import shlex
import subprocess
import sys

import httpx
import pytest

from controller.remote.connection import ssh
from controller.remote.contexts import Context
from tests.support import need, need_program
from tests.support.project import Project
from tests.support.sshd import Sshd

AWKWARD = 'it\'s a "b" $HOME ! `x` é'


@pytest.fixture
def laptop(tmp_path, on_slurm, monkeypatch):
    need_program("sshd"), need_program("tcsh"), need(os.geteuid() == 0, "root, for sshd")
    small = Project(tmp_path / "small one", {"CTL_BACKEND": "local"})
    servers = {"big": Sshd(tmp_path / "big", on_slurm), "small": Sshd(tmp_path / "small", small, "/bin/tcsh")}
    (tmp_path / "ssh_config").write_text("".join(server.client_config(name) for name, server in servers.items()))
    monkeypatch.setenv("CTL_SSH", f"ssh -F {tmp_path}/ssh_config")
    project = Project(
        tmp_path / "my laptop", {"XDG_CONFIG_HOME": str(tmp_path / "config"), "CTL_SSH": os.environ["CTL_SSH"]}
    )
    project.servers, project.far = servers, {"big": on_slurm, "small": small}
    project.drop = lambda name: subprocess.run(ssh(Context(name, name), "-O", "exit"), capture_output=True)
    for name, far in project.far.items():
        project.ctl("context", "add", name, name, "--dir", far.path)
    yield project
    for name, server in servers.items():
        project.drop(name)
        server.close()
    project.close()
    small.close()


def test_the_daily_loop(laptop):
    laptop.write("train.py", "import os, sys\nprint(sys.argv[1:], os.environ.get('SLURM_GPUS_ON_NODE'))\n")
    commit = laptop.commit()
    done = laptop.ctl("run", "--gpus", 1, "--follow", "--", "python", "train.py", AWKWARD)
    assert (done.stdout, "quota" in done.stderr) == (f"job/train-1 created\n{[AWKWARD]} 1\n", False)
    copy = next(laptop.far["big"].state.glob("projects/*/train.py"))
    sent = copy.stat().st_ino
    laptop.write("new.py", "")
    laptop.ctl("run", "--gpus", 1, "--wait", "--", "python", "train.py", "--lr=2")
    assert "--lr=2" in laptop.ctl("compare", "train-1", "train-2").stdout and copy.stat().st_ino == sent
    assert laptop.status("train-1")["commit"] == commit and laptop.servers["big"].logins == 1

    laptop.write("specs/train.yaml", laptop.ctl("run", "train-2", "--dry-run", "-o", "yaml").stdout)
    laptop.commit()
    assert laptop.ctl("apply", laptop.path / "specs").stdout == "job/train-2 unchanged\n"
    laptop.ctl("cp", "train-1:logs/attempt-1.log", "got.log")
    assert AWKWARD[7:] in (laptop.path / "got.log").read_text()
    laptop.ctl("export", "train-2", laptop.path.parent / "out")
    assert (laptop.path.parent / "out/new.py").exists()
    assert (
        laptop.ctl("run", "x", "--follow", "--context", "small", "--", "echo", AWKWARD).stdout
        == f"job/x created\n{AWKWARD}\n"
    )
    assert (
        "there is no Job or Sweep" in laptop.ctl("get", "x", code=1).stderr and not (laptop.state / "ctl.db").exists()
    )

    program = (
        "from controller import Client; c = Client(context='small'); c.apply('specs'); print(c.wait('x').status.phase)"
    )
    laptop.write("specs/train.yaml", "{kind: Job, metadata: {name: y}, spec: {command: [echo]}}")
    assert laptop.run(sys.executable, "-c", program).stdout == "Succeeded\n"
    assert (
        "train-2" in laptop.run("ctl", _CTL_COMPLETE="bash_complete", COMP_WORDS="ctl logs tr", COMP_CWORD="2").stdout
    )
    laptop.drop("small"), laptop.servers["small"].close()
    table = laptop.ctl("get", "--all-contexts").stdout
    assert re.search(r"big +job/train-1 +Succeeded", table) and re.search(r"small +- +Unreachable .*refused", table)


def test_following_survives_a_dropped_connection(laptop):
    far, log = laptop.far["big"], laptop.path.parent / "follow.log"
    script = f"echo before; until [ -e {far.gate} ]; do sleep 0.1; done; echo after"
    follower = laptop.start("run", "a", "--follow", "--", "sh", "-c", script, log=log)
    far.until(lambda: "before" in log.read_text())
    far.until_phase("a", "Running")
    assert laptop.ctl("exec", "a", "--", "cat", stdin=AWKWARD).stdout == AWKWARD
    on_a_terminal = shlex.join(
        [sys.executable, "-m", "controller", "exec", "a", "--", "sh", "-c", "test -t 0 && exit 5"]
    )
    laptop.run("script", "-qec", on_a_terminal, "/dev/null", code=5, stdin="")
    laptop.drop("big")
    far.until(lambda: "trying again" in log.read_text())
    far.gate.touch()
    assert follower.wait(120) == 0
    assert [line for line in log.read_text().splitlines() if line in ("before", "after")] == ["before", "after"]

    laptop.start("dashboard", "--listen", 0, log=log)
    link = far.until(lambda: re.search(r"Dashboard: (http://\S+)/(\?\S+)", log.read_text()))
    assert httpx.get(f"{link[1]}/api/v1/jobs/a{link[2]}").json()["status"]["phase"] == "Succeeded"


def test_a_far_side_that_is_not_ready_and_a_send_that_is_cut_off(laptop):
    assert "pip install" in laptop.ctl("context", "add", "other", "big", "--ctl", "/nowhere/ctl", code=1).stderr
    far = laptop.far["small"]
    project = {"name": "p", "files": {"a.yaml": [1, 1, 0o100644]}, "repositories": {}}
    request = json.dumps({"argv": ["apply", "."], "dir": str(far.path), "env": {}, "cwd": ".", "project": project})
    done = far.ctl("remote-end", stdin=f"{len(request)}\n{request}5000\nonly this much", code=1)
    assert "nothing was applied" in done.stderr and not list(far.state.glob("projects/p/*"))


def test_the_laptops_side_imports_nothing_that_needs_linux():
    check = "import sys, controller.cli.main, controller.remote.commands, controller.remote.mirror; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=True).stdout.split()
    assert not [
        name
        for name in loaded
        if name.startswith(("controller.node", "controller.backends", "controller.protocol.procfs"))
    ]
