"""Short trials in a pool, beside HyperQueue. Both are timed from the first trial's start to the last one's end."""

import sys
from pathlib import Path

from tests.bench.harness import row
from tests.support import until

HYPERQUEUE = """import os, sys
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig
with LocalCluster() as cluster:
    cluster.start_worker(WorkerConfig(cores=32))
    client, job = cluster.client(), Job(default_workdir=os.getcwd())
    for _ in range(int(sys.argv[1])):
        job.program(["bash", "-c", sys.argv[2]])
    client.wait_for_jobs([client.submit(job)])
"""


def short_trials(bench):
    for count, work in ((2000, "true"), (200, "sleep 0.2")):
        yield _compare(bench, count, work)


def _compare(bench, count, work):
    script, files = f"s=$EPOCHREALTIME; {work}; echo $s $EPOCHREALTIME >>times", []

    def span(project):
        times = project.path / "times"
        until(lambda: times.exists() and times.read_text().count("\n") == count, 600)
        stamps = list(map(float, times.read_text().split()))
        return max(stamps) - min(stamps)

    def ours():
        project = bench.project()
        template = {"command": ["bash", "-c", script], "env": {"X": "${{ params.x }}"}}
        project.sweep(
            "s", template=template, ranges={"x": {"from": 1, "to": count}}, pool={"nodes": 4, "cpusPerNode": 8}
        )
        project.apply()
        seconds = span(project)
        files[:] = [sum(path.is_file() for path in project.folder(project.trials("s")[0].job).rglob("*"))]
        return seconds

    def theirs():
        project = bench.project()
        # It listens on every interface, so it gets a network with only loopback.
        alone = ("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-")
        project.run(*alone, sys.executable, "-c", HYPERQUEUE, count, script)
        return span(project)

    def bare():
        project = bench.project()
        project.run(sys.executable, Path(__file__).with_name("bare_trials.py"), count, script)
        return span(project)

    a, b, least = bench.compare(ours, theirs, bare)
    also = f"{files[0]} files a trial; its folders and programs alone take {least:.3g} s"
    return row(f"{count:,} trials of `{work}` on 32 slots", a, "HyperQueue", b, 1.2, also)
