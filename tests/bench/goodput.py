"""Time lost by one training under one schedule of faults, with each launcher on a cluster of its own."""

import json
import random
import shutil
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from tests.bench.harness import row
from tests.support import PROGRAMS
from tests.support.cluster import NODES, Cluster, NetfsCluster
from tests.support.project import read_journal

HOLD, PACE, LEAD, SILENCE = 121, 0.5, 10, 10
SBATCH = f"""#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=1 --time=2 --partition=requeue --requeue --signal=B:USR1@{LEAD} --open-mode=append
trap 'scancel --signal=USR1 $SLURM_JOB_ID; wait; scontrol requeue $SLURM_JOB_ID' USR1
srun --kill-on-bad-exit {sys.executable} training.py . &
wait $!
[ $? != 3 ] || scontrol requeue $SLURM_JOB_ID
"""
SUBMITIT = f"""import submitit, training
executor = submitit.SlurmExecutor("logs", max_num_timeout=30)
executor.update_parameters(nodes=2, ntasks_per_node=1, time=2, partition="requeue", signal_delay_s={LEAD})
executor.submit(training.Training("."))
"""


def with_ctl(project, lead_when_hung="0s", via="requeue"):
    project.job(
        "train",
        command=[sys.executable, "training.py", "."],
        launcher="srun",
        resources={"nodes": 2, "time": "2m"},
        slurm={"partition": "requeue"},
        checkpoint={"lead": f"{LEAD}s"},
        restart={"errors": 10, "backoff": "1s", "via": via},
        liveness={"silentFor": f"{SILENCE}s", "lead": lead_when_hung},
    )
    project.apply()


def with_the_default_lead(project):
    with_ctl(project, None)


def with_a_controller(project, via="requeue"):
    project.serve("--interval", 30)
    with_ctl(project, via=via)


def with_resubmission(project):
    with_a_controller(project, "resubmit")


def with_sbatch(project):
    project.run("sbatch", project.write("train.sbatch", SBATCH))


def with_submitit(project):
    project.run(sys.executable, "-c", SUBMITIT)


def train(folder, launch, steps, faults):
    """Return the seconds lost, the faults that needed a person, and the journal. The person never keeps it waiting."""
    cluster = (NetfsCluster if "node" in faults.values() else Cluster)(requeue_delay=120)
    project = cluster.project(folder)
    try:
        shutil.copy(PROGRAMS / "training.py", project.path)
        project.write("plan", json.dumps({"steps": steps, "pace": PACE, "save every": 5, "faults": faults}))
        launch(project)
        is_ctl, helped, handled = launch not in (with_sbatch, with_submitit), [], 0
        while not (journal := read_journal(project.path / "journal")) or journal[-1]["event"] != "finish":
            time.sleep(0.2)
            for event in (each["event"] for each in journal[handled:]):
                if event == "preemption":
                    cluster.preempt()
                elif event == "node":
                    node = cluster.run("scontrol", "show", "hostnames", *cluster.queue("%N")).split()[0]
                    assert node in NODES
                    cluster.kill(node)
                    cluster.run("scontrol", "update", f"nodename={node}", "state=down", "reason=bench")
            handled = len(journal)
            if not is_ctl and journal and journal[-1]["event"] != "finish":
                is_hung = journal[-1]["event"] == "hang" and time.time() - journal[-1]["time"] > SILENCE
                live = cluster.queue("%i", "--partition=requeue", "--states=PENDING,RUNNING,COMPLETING")
                if (is_hung and "hang" not in helped) or not (live or read_journal(project.path / "journal", "finish")):
                    cluster.run("scancel", "--signal=KILL", *live, check=False)
                    helped.append([each["event"] for each in journal if each["event"] in faults.values()][-1])
                    launch(project)
        return journal[-1]["time"] - journal[0]["time"] - steps * PACE, helped, journal
    finally:
        project.close()
        cluster.close()


def goodput(bench):
    kinds = ["preemption", "preemption", "crash", "crash", "hang"]
    chance = random.Random(0)
    chance.shuffle(kinds)
    schedule = {str(40 * at + chance.randrange(6, 15)): kind for at, kind in enumerate(kinds)}
    # The last stretch is longer than the time limit.
    runs = [(each, 430, schedule) for each in (with_ctl, with_the_default_lead, with_submitit, with_sbatch)]
    runs += [(each, 40, {"13": "node"}) for each in (with_ctl, with_a_controller, with_resubmission, with_sbatch)]
    with ThreadPoolExecutor(len(runs)) as threads:
        started = [threads.submit(train, bench.folder / str(at), *each) for at, each in enumerate(runs)]
    ours, default, submitit, sbatch, alone, served, resubmitted, plain = (each.result() for each in started)
    work = "Lost to 2 preemptions, a time limit, 2 crashes and a hang, with no controller"
    for name, (lost, helped, _) in (("submitit", submitit), ("`sbatch --requeue`", sbatch)):
        yield row(work, ours[0], name, lost, 0.1, f"it needed a person for: {', '.join(helped) or 'nothing'}")
    best = min(submitit[0], sbatch[0])
    yield row("The same without `liveness.lead: 0s`", default[0], "the better of those", best, None)
    for event, what, target in (("warned", "a warned program's exit", 0.06), ("crash", "a crash", 0.03)):
        marks = [each for each in ours[2] if each["event"] in ("start", event)]
        gaps = [after["time"] - before["time"] for before, after in pairwise(marks) if before["event"] == event]
        yield row(
            f"From {what} to its next start", statistics.median(gaps), "Slurm's hold", HOLD, target, f"of {len(gaps)}"
        )
    yield row("Lost to the death of the first node, with no controller", alone[0], "`sbatch --requeue`", plain[0], None)
    yield row("The same with a service", served[0], "`sbatch --requeue`", plain[0], None)
    yield row("With a service and `restart.via: resubmit`", resubmitted[0], "`sbatch --requeue`", plain[0], None)
