"""A real Slurm, from tests/slurm-sandbox."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support import REPOSITORY, is_alive, until
from tests.support.project import Project

NODES = ("n1", "n2", "n3", "n4")


class Cluster:
    def __init__(self, *, accounting=False, proctrack="linuxproc", conf="", requeue_delay=8, **settings):
        self.dir = Path(tempfile.mkdtemp(prefix="slurm-"))  # short, since it holds sockets
        self.port, self._reservation = _reserve_ports()
        # Clusters on one machine share the cgroup tree, in which a job's folder is named for its id.
        conf = f"FirstJobId={(self.port - 9000) * 5000}\n{conf}"
        settings |= {
            "ACCOUNTING": int(accounting),
            "PROCTRACK": proctrack,
            "EXTRA_CONF": conf,
            "REQUEUE_DELAY": requeue_delay,
        }
        self._sandbox("up", self.dir, self.port, **{name: str(value) for name, value in settings.items()})
        self.env = {"SLURM_CONF": str(self.dir / "slurm.conf")}
        self.url = f"http://127.0.0.1:{self.port + 3}"
        self.version = tuple(map(int, re.findall(r"\d+", self.run("sinfo", "-V"))[:2]))

    def project(self, folder):
        return Project(folder, self.env)

    def close(self):
        self._sandbox("down", self.dir)
        self._reservation.close()
        shutil.rmtree(self.dir, ignore_errors=True)

    def run(self, *argv, check=True):
        done = subprocess.run(list(map(str, argv)), env=os.environ | self.env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def stop(self, daemon):
        self._sandbox("stop", self.dir, daemon)

    def start(self, daemon):
        self._sandbox("start", self.dir, daemon)

    def pid(self, daemon):
        return int((self.dir / f"run/{daemon}.pid").read_text())

    @contextlib.contextmanager
    def frozen(self):
        os.kill(self.pid("slurmctld"), signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pid("slurmctld"), signal.SIGCONT)

    def preempt(self, nodes=4):
        self.run("sbatch", "-p", "urgent", f"-N{nodes}", "--exclusive", "-o", "/dev/null", "--wrap", "true")

    def queue(self, fields="%i", *more):
        return self.run("squeue", "--noheader", "--array", f"--format={fields}", *more).splitlines()

    def calls(self, rpc=r"REQUEST_\w+"):
        """How many of these slurmctld has been sent, sdiag's own aside."""
        counts = re.findall(rf"^\s*({rpc})\s+\(\s*\d+\) count:(\d+)", self.run("sdiag"), re.M)
        return sum(int(count) for name, count in counts if "STATS" not in name and "REGISTRATION" not in name)

    def set_down(self, node):
        self.run("scontrol", "update", f"nodename={node}", "state=down", "reason=test")

    def report(self):
        """Slurm's side of a test that has failed."""
        shown = [self.run("timeout", 10, *argv, check=False) for argv in (["squeue"], ["sinfo", "--list-reasons"])]
        return "\n".join([*shown, *(self.dir / "log/slurmctld.log").read_text().splitlines()[-25:]])

    def clear(self):
        self.run("scancel", "--me", check=False)

        def is_clear():
            for node in self.run("sinfo", "-hN", "-p", "main", "-t", "down,drain", "-o", "%N").split():
                self.run("scontrol", "update", f"nodename={node}", "state=resume", check=False)
            if jobs := self.queue("%i", "--states=PENDING,RUNNING"):  # a runner may have requeued its job just then
                self.run("scancel", *jobs[:50], check=False)
            return not self.queue()

        until(is_clear, explain=lambda: self.run("squeue") + self.run("sinfo"))

    def _sandbox(self, *arguments, **env):
        argv = ["bash", REPOSITORY / "tests/slurm-sandbox", *map(str, arguments)]
        done = subprocess.run(argv, env=os.environ | env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


class NetfsCluster(Cluster):
    """Its nodes and two head nodes each have an NFS-like view of `shared`. The tests see the server's copy."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.shared = self.dir / "shared"
        self.netfs("up", self.shared)
        self._dead = set()
        for node in NODES:
            self.stop(node)
            self.start(node)

    def project(self, folder):
        """Its gate stays outside the model, where programs see it at once."""
        project = Project(tempfile.mkdtemp(dir=self.shared), self.env, self.on("head1"))
        folder.mkdir(parents=True, exist_ok=True)
        project.gate = folder / "gate"
        return project

    def on(self, host):
        return ["bash", str(REPOSITORY / "tests/netfs-sandbox"), "on", str(self.dir / "netfs"), host]

    def netfs(self, command, *arguments):
        return self.run("bash", REPOSITORY / "tests/netfs-sandbox", command, self.dir / "netfs", *arguments)

    def start(self, daemon):
        self._dead.discard(daemon)
        self.run(
            *self.on(daemon) * (daemon in NODES), "bash", REPOSITORY / "tests/slurm-sandbox", "start", self.dir, daemon
        )

    def kill(self, node):
        """Slurm is not told, and notices only when the node is set down or comes back."""
        self._dead.add(node)
        self.netfs("kill", node)
        until(lambda: not is_alive(self.pid(node)))

    def requests(self, *hosts):
        rows = (line.split() for line in self.netfs("count").splitlines())
        return sum(int(count) for host, _, count in rows if host in hosts)

    def clear(self):
        self.netfs("stall", "all", 0)
        for skew in self.dir.glob("netfs/*.skew"):
            skew.unlink()
        for node in sorted(self._dead):
            self.start(node)
        super().clear()

    def close(self):
        self.netfs("stall", "all", 0)
        self._sandbox("down", self.dir)
        self.netfs("down")
        super().close()


def _reserve_ports():
    """Twenty in a row. Holding an abstract socket of that name keeps other test processes off them."""
    for port in range(10000, 19000, 20):
        reservation = socket.socket(socket.AF_UNIX)
        with contextlib.suppress(OSError):
            reservation.bind(f"\0ctl-tests-{port}")
            for each in range(port, port + 20):
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", each))
            return port, reservation
        reservation.close()
    raise OSError("no ports are free for a cluster")
