"""What ctl asks of a file server, and what a laptop waits for."""

import os
import subprocess
import time

from controller.remote.connection import ssh
from controller.remote.contexts import Context
from tests.bench.harness import row, timed
from tests.bench.rows import CTL, held_jobs
from tests.support.cluster import NODES, NetfsCluster
from tests.support.sshd import Sshd


def requests(bench):
    cluster = NetfsCluster()
    project = cluster.project(bench.folder)
    try:
        for name, nodes in (("one", "n1"), ("three", "n[2-4]")):
            placed = {"resources": {"nodes": 1 if name == "one" else 3}, "slurm": {"sbatchArgs": f"--nodelist={nodes}"}}
            project.job(name, command=["sleep", "999"], launcher="srun", checkpoint={}, **placed)
        project.apply()
        project.serve("--interval", 30)
        project.host = cluster.on("head2")
        project.start("wait")
        time.sleep(100)  # by when every poll has slowed to its longest interval
        parties = {
            "A running Job on one node": (NODES[:1], 120),
            "A running Job on three nodes": (NODES[1:], 240),
            "A service with those two": (["head1"], 430),
            "`ctl wait` beside it": (["head2"], 700),
        }
        before = {name: cluster.requests(*hosts) for name, (hosts, _) in parties.items()}
        time.sleep(120)
        for name, (hosts, earlier) in parties.items():
            count = (cluster.requests(*hosts) - before[name]) / 2
            verdict = "met" if count <= earlier / 4 else "MISSED"
            yield f"| {name} | {count:g} requests a minute | | | {earlier // 4}, {verdict} | on the model of NFS |"
    finally:
        project.close()
        cluster.clear()
        cluster.close()


def remote(bench):
    project = held_jobs(bench, 100)
    project.serve("--interval", "30")
    project.apply()
    server = Sshd(bench.folder / "sshd", project)
    os.environ["CTL_SSH"] = f"ssh -F {project.write('ssh_config', server.client_config('far'))}"
    project.env |= {"CTL_SSH": os.environ["CTL_SSH"], "XDG_CONFIG_HOME": str(bench.folder)}
    try:
        project.ctl("context", "add", "far", "far", "--dir", project.path)
        there, here = bench.compare(
            lambda: timed(project, CTL, "get"), lambda: timed(project, CTL, "get", "--context", "local")
        )
        yield row("`ctl get`, 100 Jobs, over an open ssh connection", there, "a local one", here, 3, "on loopback")
    finally:
        subprocess.run(ssh(Context("far", "far"), "-O", "exit"), capture_output=True)
        server.close()
