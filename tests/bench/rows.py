"""The measurements. Each yields rows of a Markdown table."""

import base64
import json
import math
import os
import re
import shutil
import statistics
import sys
import time
from pathlib import Path

from controller.backends.slurm.parsing import SQUEUE_FORMAT
from controller.model.run import Score
from controller.model.spec.sweep import Objective
from controller.node.launch.output import Redactor
from controller.protocol.budget import Verdict
from controller.protocol.phases import Phase
from controller.protocol.records import Attempt, Outcome
from tests.bench.harness import row, timed, timed_and_weighed
from tests.support import until

HELD = {"sbatchArgs": ["--hold"]}
DONE = {"phase": Phase.SUCCEEDED, "verdict": Verdict("Succeeded", "Succeeded"), "finished": 1.0, "submission": None}
SUBMIT = "REQUEST_SUBMIT_BATCH_JOB"
CTL = str(Path(sys.executable).with_name("ctl"))


def held_sweep(bench, size):
    project = bench.project()
    template = {"command": ["echo", "${{ params.a }}", "${{ params.b }}"], "slurm": HELD}
    project.sweep("s", template=template, grid={"a": list(range(size // 100)), "b": list(range(100))})
    return project


def held_jobs(bench, count, slurm=HELD):
    project = bench.project()
    for number in range(count):
        project.job(f"j{number}", command=["echo", str(number)], slurm=slurm)
    return project


def submitit(project, body, **parameters):
    head = f"import submitit, time\nex = submitit.SlurmExecutor('logs')\nex.update_parameters(**{parameters!r})\n"
    return timed(project, sys.executable, "-c", head + body)


def sweep(bench):
    calls = []

    def ours():
        project = held_sweep(bench, 10_000)
        submits, everything = bench.rpcs(SUBMIT), bench.rpcs()
        seconds = timed(project, CTL, "apply", "specs")
        calls[:] = submits(), everything()
        return seconds

    def theirs():
        body = "for _ in range(10): ex.map_array(abs, range(1000))"
        return submitit(bench.project(), body, additional_parameters={"hold": True})

    a, b = bench.compare(ours, theirs)
    yield row(
        "A 10,000-trial sweep, from YAML to queued",
        a,
        "ten `map_array` calls",
        b,
        0.7,
        "{} sbatch calls, {} RPCs".format(*calls),
    )


def jobs(bench):
    loop = 'for n in $(seq 500); do sbatch --hold -J j$n --wrap "echo $n"; done'
    a, b = bench.compare(
        lambda: timed(held_jobs(bench, 500), CTL, "apply", "specs"), lambda: timed(bench.project(), "bash", "-c", loop)
    )
    yield row("500 Jobs, from YAML to queued", a, "a serial sbatch loop", b, 1)


def passes(project, count):
    return json.loads(project.run(sys.executable, Path(__file__).with_name("passes.py"), count).stdout)


def quiet_jobs(bench):
    project = held_jobs(bench, 10_000)
    project.apply()
    ours, bare, process = bench.compare(
        lambda: passes(project, 10)["seconds"],
        lambda: timed(project, "squeue"),
        lambda: timed(project, CTL, "reconcile"),
    )
    cost = passes(project, 10)
    also = "{} file operations, {} Jobs rewritten, {:.0f} MB"
    also = also.format(cost["files"], cost["writes"], cost["memory"][1])
    yield row("A service's pass, 10,000 Jobs queued, nothing changed", ours, "a bare squeue", bare, 2, also)
    yield row("That pass as a whole process, `ctl reconcile`", process, "a bare squeue", bare, None)


def quiet_pass(bench):
    def passes_with(saved):
        shutil.copyfile(saved, database)
        return passes(project, 30)["seconds"]

    project = held_sweep(bench, 10_000)
    project.apply()
    squeue = ("squeue", "--me", "--all", "--states=all", "--noheader", "-O", SQUEUE_FORMAT)
    bare, expanded, process = bench.compare(
        lambda: timed(project, *squeue),
        lambda: timed(project, "squeue", "--array"),
        lambda: timed(project, CTL, "reconcile"),
    )
    rpcs = bench.rpcs(r"REQUEST_JOB_\w*INFO\w*")
    cost = passes(project, 1000)
    also = f"{rpcs() / 1003:g} squeue, {cost['files']} file operations, {cost['writes']} Jobs rewritten"
    yield row("A service's pass, 10,000 trials queued as arrays", cost["seconds"], "its squeue alone", bare, 2, also)
    yield row("That pass as a whole process, `ctl reconcile`", process, "`squeue --array`", expanded, None)

    database = project.state / "ctl.db"
    plain = shutil.copy(database, project.path / "plain.db")
    old = project.trials("s")[0]._replace(sweep="", attempts=(Attempt(1, outcome=Outcome.SUCCEEDED),), **DONE)
    project.store().save([old._replace(id=f"old-{n}", job=f"old-{n}") for n in range(100_000)])
    crowded = shutil.copy(database, project.path / "crowded.db")
    a, b = bench.compare(lambda: passes_with(crowded), lambda: passes_with(plain))
    yield row("A service's pass with 100,000 finished runs in the store", a, "without them", b, 1.2)
    first, last = cost["memory"]
    yield (
        f"| Memory, 10,000 queued | {first:.0f} MB | after 1,000 passes: "
        f"{last:.0f} MB | | 150 MB, {'met' if last < 150 else 'MISSED'} | |"
    )


def pool(bench):
    counts = {}

    def last_end(project, start, name, rpcs):
        ends = project.path / "ends"
        until(lambda: ends.exists() and len(ends.read_text().split()) == 200)
        counts[name] = rpcs()
        return max(map(float, ends.read_text().split())) - start

    trial = "sleep 0.2; echo $EPOCHREALTIME >>ends"

    def ours():
        project = bench.project()
        project.sweep(
            "s",
            template={"command": trial + " # ${{ params.x }}"},
            grid={"x": list(range(200))},
            pool={"nodes": 4, "cpusPerNode": 8},
        )
        rpcs, start = bench.rpcs(), time.time()
        timed(project, CTL, "apply", "specs")
        return last_end(project, start, "ctl", rpcs)

    def theirs():
        project = bench.project()
        script = project.write("trial.sh", f"#!/bin/bash\n{trial}\n")
        rpcs, start = bench.rpcs(), time.time()
        timed(project, "sbatch", "--array=0-199", "-o", "/dev/null", script)
        return last_end(project, start, "array", rpcs)

    a, b = bench.compare(ours, theirs)
    yield row(
        "200 trials of 0.2 s on 32 slots, in a pool",
        a,
        "a bare job array",
        b,
        0.75,
        f"{counts['ctl']} RPCs, beside {counts['array']}",
    )


def start(bench):
    def delay(submit):
        project = bench.project()
        # Both batch scripts are bash, which reads this file before its first line.
        project.env["BASH_ENV"] = str(project.write("stamp.sh", f"echo $EPOCHREALTIME >>{project.path}/begun"))
        project.write("mine.py", "import time\ndef stamp():\n    print(time.time(), file=open('started', 'w'))")
        project.write("heavy.py", "import submitit\nfrom mine import stamp")
        submit(project)
        until(lambda: (project.path / "started").exists() and (project.path / "started").read_text())
        stamps = list(map(float, (project.path / "begun").read_text().split()))
        return float((project.path / "started").read_text()) - stamps[0]

    def with_ctl(**spec):
        return lambda: delay(lambda project: project.job("a", **spec) and project.apply())

    command, python, heavy, theirs = bench.compare(
        with_ctl(command=[sys.executable, "-c", "import mine; mine.stamp()"]),
        with_ctl(python={"callable": "mine:stamp"}),
        with_ctl(python={"callable": "heavy:stamp"}),
        lambda: delay(lambda project: submitit(project, "import mine; ex.submit(mine.stamp)")),
    )
    yield row("From job start to program start", python, "submitit", theirs, 1, "the same function, with `python:`")
    yield row("The same as a `command`", command, "submitit", theirs, 1, "needs no srun")
    yield row("The same function, in a module that imports submitit", heavy, "submitit", theirs, None)


def get(bench):
    project = held_jobs(bench, 100)
    project.serve("--interval", "30")
    project.apply()
    a, b = bench.compare(
        lambda: timed(project, CTL, "get"), lambda: timed(project, sys.executable, "-c", "import submitit")
    )
    yield row("`ctl get`, 100 Jobs, with a service", a, "`import submitit`", b, 2)


def idle(bench):
    def cpu_seconds():
        return sum(map(int, Path(f"/proc/{service.pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")

    project = held_jobs(bench, 1, slurm={})
    service = project.serve("--interval", "30")
    project.apply("--wait")
    until(lambda: not project.store().runs.any_active())
    time.sleep(5)
    rpcs, before = bench.rpcs(), cpu_seconds()
    time.sleep(35)
    share, calls = (cpu_seconds() - before) / 35, rpcs()
    yield (
        f"| The service with nothing to do | {share:.2%} of a core | | | 1%, "
        f"{'met' if share < 0.01 and not calls else 'MISSED'} | {calls} RPCs |"
    )


def busy(bench):
    project = bench.project()
    project.sweep(
        "s",
        template={"command": ["true", "${{ params.x }}"]},
        grid={"x": list(range(2000))},
        pool={"nodes": 4, "cpusPerNode": 8},
    )
    project.serve("--interval", "30")
    rpcs, begun, gets, imports = bench.rpcs("REQUEST_JOB_(?:USER_)?INFO"), time.time(), [], []
    project.apply()
    while project.store().sweeps.get("s").phase is not Phase.SUCCEEDED:
        gets.append(timed(project, CTL, "get"))
        imports.append(timed(project, sys.executable, "-c", "import submitit"))
    also = f"slowest {max(gets):.2f} s, beside {max(imports):.2f} s"
    also += f"; {rpcs()} squeue calls in {time.time() - begun:.0f} s"
    ours, theirs = statistics.median(gets), statistics.median(imports)
    yield row("`ctl get` while 2,000 trials finish", ours, "`import submitit`", theirs, None, also)


def dashboard(bench):
    from playwright.sync_api import sync_playwright

    project, goal = bench.project(), {"metric": "loss"}
    template, grid = {"command": "echo ${{ params.a }} ${{ params.b }}"}, {name: list(range(100)) for name in "ab"}
    project.sweep("s", template=template, grid=grid, objective=goal, suspend=True)
    project.apply()
    scores = (
        Score(Objective(goal).key, math.hypot(run.point["a"] - 30, run.point["b"])) for run in project.trials("s")
    )
    project.store().save([run._replace(score=next(scores), **DONE) for run in project.trials("s")])
    project.start("dashboard", "--listen", 0)
    link = until(lambda: re.search(r"http://\S+", (project.path / "ctl.log").read_text()))[0]

    def opening():
        project.store().save()  # or the server would answer from its cache
        page, start = browser.new_page(), time.perf_counter()
        page.goto(f"{link}#/sweep/s")
        page.locator(".plots > div").nth(1).locator(".point").first.wait_for(state="attached")
        seconds = time.perf_counter() - start
        page.close()
        return seconds

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        (seconds,) = bench.compare(opening)
    yield f"| The dashboard's leaderboard and plots of 10,000 trials | {seconds:.2f} s | | | | in Chromium |"


def redaction(_):
    redactor, chunk = Redactor([base64.b64encode(os.urandom(2250)).decode()]), b"step 1 loss 0.123456\n" * 3000
    start = time.perf_counter()
    size = sum(len(redactor.feed(chunk)) for _ in range(5000))
    yield (
        f"| Masking a 3 KB secret in a program's output | {size / (time.perf_counter() - start) / 1e6:,.0f} MB/s | "
        f"| | | |"
    )


def scale(bench):
    for work, make, size in (("A sweep of 100,000 trials", held_sweep, 10_000), ("5,000 spec files", held_jobs, 500)):
        small, large = (timed_and_weighed(make(bench, each), CTL, "apply", "specs") for each in (size, 10 * size))
        yield row(
            f"{work} (once)", large[0], "a tenth of that", small[0], 11, f"{large[1]:.0f} MB, beside {small[1]:.0f} MB"
        )


MEASURES = (sweep, jobs, quiet_jobs, quiet_pass, pool, start, get, idle, busy, dashboard, redaction, scale)
