"""A user's project, driven through the real `ctl` command."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import yaml

from controller.store.store import Store
from controller.store.workspace import Workspace
from tests.support import PROGRAMS, is_alive, until

CHECKPOINT = {"path": "step-*", "resumeArgs": ["--resume", "${{ checkpoint }}"]}


def worker(*arguments):
    return [sys.executable, "-S", str(PROGRAMS / "worker.py"), *map(str, arguments)]


def manifest(kind, name, spec, **metadata):
    return {"apiVersion": "ctl/v1", "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


class Project:
    def __init__(self, path, env, host=()):
        self.host = list(host)  # a command that runs another on the head node
        self.path = Path(path)
        self.state = self.path / "state"
        self.gate = self.path / "gate"  # workers with `--until` finish once it exists
        (self.path / "specs").mkdir(parents=True)
        self.state.mkdir()
        (self.state / "config.yaml").write_text("localCpus: 8\n")
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("CTL_", "SLURM_", "GIT_", "PYTEST_", "PYTHONUNBUFFERED"))
        }
        identity = {
            f"GIT_{who}_{what}": "test@example.com" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
        }
        self.env = {**inherited, **identity, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", **env}
        self._children = []

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False))
        return path

    def job(self, name, **spec):
        return self.write(f"specs/{name}.yaml", manifest("Job", name, spec))

    def sweep(self, name, **spec):
        return self.write(f"specs/{name}.yaml", manifest("Sweep", name, spec))

    def profile(self, name, **spec):
        return self.write(f"specs/profile-{name}.yaml", manifest("Profile", name, spec))

    def resumable(self, name, *arguments, **spec):
        """A Job that runs until the gate opens."""
        return self.job(name, **{"command": worker("--until", self.gate, *arguments), "checkpoint": CHECKPOINT, **spec})

    def run(self, *argv, code=0, stdin=None, cwd=None, host=None, **env):
        done = subprocess.run(
            [*(self.host if host is None else host), *map(str, argv)],
            cwd=cwd or self.path,
            env=self.env | env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=300,
        )
        if code not in (None, done.returncode):
            raise AssertionError(
                f"{argv[3:]} exited {done.returncode}\n{done.stdout[-1500:]}{done.stderr}\n{self.report()}"
            )
        assert "a fault in ctl itself" not in done.stderr  # which a git hook or `code=None` would let pass
        return done

    def ctl(self, *arguments, **options):
        return self.run(sys.executable, "-m", "controller", *arguments, **options)

    def git(self, *arguments, **options):
        return self.run(
            "git", "-c", "protocol.file.allow=always", "-c", "init.defaultBranch=main", *arguments, **options
        )

    def commit(self, cwd=None):
        if not (Path(cwd or self.path) / ".git").exists():
            self.git("init", cwd=cwd)
            self.write(".gitignore", "state/\ngate\n*.log\n")
        self.git("add", "-A", cwd=cwd)
        self.git("commit", "--allow-empty", "-m", "work", cwd=cwd)
        return self.git("rev-parse", "HEAD", cwd=cwd).stdout.strip()

    def apply(self, *arguments, **options):
        return self.ctl("apply", "specs", *arguments, **options)

    def finish(self, *names, code=0):
        self.gate.touch()
        return self.ctl("wait", *names, "--timeout", "240", code=code)

    def start(self, *arguments, log="ctl.log"):
        with open(self.path / log, "ab") as output:
            child = subprocess.Popen(
                [*self.host, sys.executable, "-m", "controller", *map(str, arguments)],
                cwd=self.path,
                env=self.env,
                stdout=output,
                stderr=output,
            )
        self._children.append(child)
        return child

    def serve(self, *arguments):
        child = self.start("serve", "--interval", "2", *arguments)
        self.until(lambda: (self.store().get("lease") or {}).get("holder", {}).get("pid") == child.pid)
        return child

    def get(self, *words, **options):
        return json.loads(self.ctl("get", *words, "-o", "json", **options).stdout)

    def status(self, name):
        return self.get(name)["status"]

    def outcomes(self, name):
        return [attempt["outcome"] for attempt in self.status(name)["attempts"]]

    def store(self):
        return Store(Workspace(str(self.state)), create=False)

    def stored(self, name):
        """The run as the database has it. Unlike `get`, this makes no pass."""
        return self.store().runs.current([name]).get(name)

    def trials(self, sweep):
        return sorted(
            (run for run in self.store().runs.of_sweep(sweep) if run.role == "trial"), key=lambda run: run.position
        )

    def folder(self, name):
        return Path(self.stored(name).folder.path)

    def journal(self, name, event=None):
        return read_journal(self.folder(name) / "journal", event)

    def started(self, name, attempt=1, ranks=1):
        """Wait for the program to be up, with its signal handler in place."""

        def starts():
            found = [each for each in self.journal(name, "start") if each["attempt"] == attempt]
            return len(found) >= ranks and found

        self.until(lambda: self.stored(name))
        return self.until(starts)[0]

    def until(self, condition, timeout=120):
        return until(condition, timeout, self.report)

    def until_phase(self, name, phase):
        return self.until(lambda: (status := self.status(name))["phase"] == phase and status)

    def assert_nothing_redone(self, name):
        """Each attempt began at the step at which the one before it saved, alone, with an init file of its own."""
        journal = [each for each in self.journal(name) if each["rank"] == 0]
        starts, saves = ([each for each in journal if each["event"] == event] for event in ("start", "saved"))
        assert [each["step"] for each in starts[1:]] == [each["step"] for each in saves]
        self.assert_ran_cleanly(name)

    def assert_ran_cleanly(self, name):
        starts = [each for each in self.journal(name, "start") if each["rank"] == 0]
        assert not self.journal(name, "overlap")
        assert len([each for each in self.journal(name, "finish") if each["rank"] == 0]) == 1
        assert len({each["init"] for each in starts}) == len(starts)
        assert not list(self.folder(name).glob(".ctl/init/*"))

    def report(self):
        logs = [
            *self.path.glob("*.log"),
            *self.state.glob("local/*.log"),
            *self.state.glob("runs/.ctl/*/output/*"),
            *self.state.glob("runs/*/logs/*"),
        ]
        tails = [
            f"--- {log.relative_to(self.path)}\n{log.read_text(errors='replace')[-400:]}"
            for log in logs[:8]
            if log.stat().st_size
        ]
        with contextlib.suppress(Exception):
            tails += [
                f"{run.id} {run.phase} {run.reason} {run.message} {run.submission}"
                for run in self.store().runs.unfinished()[:10]
            ]
        return "\n".join(tails)

    def close(self):
        self.gate.touch()
        for child in self._children:
            child.kill()
            child.wait()
        with contextlib.suppress(OSError):
            jobs = json.loads((self.state / "local/table.json").read_text())["jobs"]
            for job in (job for batch in jobs.values() for job in batch.values()):
                if job["state"] == "RUNNING" and is_alive(job["pid"]):
                    os.kill(job["pid"], signal.SIGKILL)


def read_journal(path, event=None):
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [
        each for each in (json.loads(line) for line in lines if line.endswith("\n")) if event in (None, each["event"])
    ]
