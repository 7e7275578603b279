"""`make chaos`: checkpointing Jobs and a sweep on real Slurm and the model of NFS, while everything around them fails.

The programs' own journals are the judge. See docs/promises.md.
"""

import argparse
import contextlib
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support import is_alive, until
from tests.support.cluster import NODES, NetfsCluster
from tests.support.project import CHECKPOINT, read_journal, worker

STEPS = 90
OWN_FAULTS = [(), ("--crash-on", 1), ("--crash-on", 2), ("--hang-on", 1), ("--hang-on", 2)]
SILENT_FOR = "20s"  # shorter than many stalls, which must not pass for hangs
SECONDS_TO_SETTLE = 2700  # a slurmctld that was killed can take 2,000 to notice a job whose end it forgot


class Chaos:
    def __init__(self, cluster, project, seed):
        self.cluster, self.project, self.random = cluster, project, random.Random(seed)
        self.faults = Counter()
        self._mendings = {}  # by what is broken: when to mend it, and how
        self._service = project.start("serve", "--interval", 10)

    def rage(self, seconds):
        end = time.monotonic() + seconds
        kinds = [self.preempt] * 3 + [self.kill_runner] * 3 + [self.kill_controller, self.fail_node] * 2
        kinds += [self.freeze_slurmctld, self.kill_slurmctld, self.stop_slurmdbd]
        kinds += [self.kill_node, self.stall, self.skew] * 2
        while time.monotonic() < end:
            time.sleep(self.random.uniform(2, 10))
            self.mend(time.monotonic())
            if (fault := self.random.choice(kinds))():
                self.faults[fault.__name__] += 1
        self.mend(float("inf"))
        self._resume_nodes()

    def is_calm(self):
        if self._service.poll() is not None:  # it stood down for the one on the other head node, which is dead
            self._service = self.project.start("serve", "--interval", 10)
        self.mend(time.monotonic())
        self._resume_nodes()
        return not self.project.store().runs.any_active()

    def mend(self, now):
        # Before Slurm 24.11.6, these faults can crash slurmctld. See docs/promises.md.
        if "slurmctld" not in self._mendings and not is_alive(self.cluster.pid("slurmctld")):
            self.faults["slurmctld_crashed"] += 1
            self._mendings["slurmctld"] = now, self._restart_slurmctld
        for what, (when, how) in sorted(self._mendings.items(), key=lambda each: each[0] != "slurmctld"):
            if when <= now and what in self._mendings:
                del self._mendings[what]
                how()

    def preempt(self):
        argv = (
            "sbatch",
            "-p",
            "urgent",
            f"-N{self.random.randint(1, 2)}",
            "--exclusive",
            "-o",
            "/dev/null",
            "--wrap",
            "true",
        )
        return "slurmctld" not in self._mendings and self.cluster.run(*argv, check=False)

    def fail_node(self):
        node = f"nodename=n{self.random.randint(1, 4)}"
        return "slurmctld" not in self._mendings and self._break(
            "node",
            lambda: self.cluster.run("scontrol", "update", node, "state=down", "reason=chaos", check=False),
            self._resume_nodes,
        )

    def kill_node(self):
        """Slurm is told only later, as by SlurmdTimeout or a reboot.

        A slurmd that merely restarts would not tell it.
        """

        def reboot():
            if "slurmctld" in self._mendings:
                self._mendings.pop("slurmctld")[1]()
            self.cluster.run("scontrol", "update", f"nodename={node}", "state=down", "reason=chaos")
            self.cluster.start(node)
            self._resume_nodes()

        node = self.random.choice(NODES)
        return self._break("dead node", lambda: self.cluster.kill(node), reboot)

    def stall(self):
        self.cluster.netfs("stall", self.random.choice(["all", "head1", *NODES]), self.random.randint(5, 40))
        return True

    def skew(self):
        self.cluster.netfs("skew", self.random.choice(["head1", "head2", *NODES]), self.random.choice([-120, 0, 120]))
        return True

    def kill_runner(self):
        starts = [
            each for path in self.project.state.glob("runs/*/journal") for each in read_journal(path, "start")[-1:]
        ]
        for pid in self.random.sample([each["runner"] for each in starts], len(starts)):
            with contextlib.suppress(OSError):
                if is_alive(pid) and str(self.project.state) in Path(f"/proc/{pid}/cmdline").read_text():
                    os.kill(int(pid), signal.SIGKILL)
                    return True
        return False

    def kill_controller(self):
        def restart():
            self._service.wait()
            self.project.host = self.cluster.on(self.random.choice(["head1", "head2"]))
            self._service = self.project.start("serve", "--interval", 10)

        return self._break("controller", self._service.kill, restart)

    def freeze_slurmctld(self):
        pid = self.cluster.pid("slurmctld")
        return self._break("slurmctld", lambda: os.kill(pid, signal.SIGSTOP), lambda: os.kill(pid, signal.SIGCONT))

    def kill_slurmctld(self):
        pid = self.cluster.pid("slurmctld")
        return self._break("slurmctld", lambda: os.kill(pid, signal.SIGKILL), self._restart_slurmctld)

    def stop_slurmdbd(self):
        return self._break("slurmdbd", lambda: self.cluster.stop("slurmdbd"), lambda: self.cluster.start("slurmdbd"))

    def _restart_slurmctld(self):
        if "slurmdbd" in self._mendings:  # after a kill, slurmctld may not start without it
            self._mendings.pop("slurmdbd")[1]()
        self.cluster.start("slurmctld")

    def _resume_nodes(self):
        for node in ("n1", "n2", "n3", "n4") if "slurmctld" not in self._mendings else ():
            self.cluster.run("scontrol", "update", f"nodename={node}", "state=resume", check=False)

    def _break(self, what, damage, mend):
        if what in self._mendings:
            return False
        damage()
        self._mendings[what] = time.monotonic() + self.random.uniform(5, 25), mend
        return True


def submit_work(project, seed, jobs, witness):
    choose = random.Random(seed).choice

    def spec(*more):
        restart = {"nodeFailures": "unlimited", "backoff": "2s", "via": choose(["requeue", "requeue", "resubmit"])}
        restart |= {"errors": 3}
        command = worker(
            "--steps", STEPS, "--pace", 1, "--print-steps", "--witness", witness, *choose(OWN_FAULTS), *more
        )
        return {
            "command": command,
            "checkpoint": CHECKPOINT,
            "liveness": {"silentFor": SILENT_FOR, "lead": choose(["0s", "5s"])},
            "restart": restart,
            "slurm": {"partition": choose(["requeue", "cancel", "abrupt"])},
        }

    for number in range(jobs):
        project.job(f"j{number}", **spec())
    project.sweep("s", template=spec("--tag", "${{ params.x }}"), grid={"x": list(range(jobs // 5))})
    project.apply()


def judge(project):
    runs = [*project.store().runs.of_sweep(""), *project.trials("s")]
    entries = {run.job: read_journal(Path(run.folder.path, "journal")) for run in runs}
    journals = {job: Counter(each["event"] for each in journal) for job, journal in entries.items()}
    print(f"{len(runs)} runs; attempts: {dict(Counter(str(each.outcome) for run in runs for each in run.attempts))}")
    finishers = {(job, each["attempt"]) for job in entries for each in entries[job] if each["event"] == "finish"}
    endings = Counter(str(each.outcome) for run in runs for each in run.attempts if (run.job, each.number) in finishers)
    print(f"attempts whose program reached its end: {dict(endings)}")
    in_place = Counter(str(each.outcome) for run in runs for each in run.attempts if each.restarts_in_place)
    print(f"restarts in place: {dict(in_place)}")
    return {
        "lost": [f"{run.job} ({run.phase}: {run.message})" for run in runs if run.phase != "Succeeded"],
        "run twice at once": [job for job, events in journals.items() if events["overlap"]],
        "run again after success": [run.job for run in runs if _started_after_success(run, entries[run.job])],
        "falsely Succeeded": [run.job for run in runs if run.phase == "Succeeded" and not journals[run.job]["finish"]],
        "falsely Hung": [run.job for run in runs if _was_falsely_hung(run, entries[run.job])],
        "init files left": list(map(str, project.state.glob("runs/*/.ctl/init/*"))),
    }


def _started_after_success(run, journal):
    successes = [each.number for each in run.attempts if each.outcome == "Succeeded"]
    return bool(successes) and any(each["attempt"] > successes[0] for each in journal)


def _was_falsely_hung(run, journal):
    hangs = {each["attempt"] for each in journal if each["event"] == "hang"}
    return any(each.outcome == "Hung" and each.number not in hangs for each in run.attempts)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--jobs", type=int, default=100)
    args = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="ctl-chaos-"))
    cluster = NetfsCluster(accounting=True, requeue_delay=20)
    project = cluster.project(folder)
    print(f"seed {args.seed}, in {folder}", flush=True)
    try:
        submit_work(project, args.seed, args.jobs, folder)
        chaos = Chaos(cluster, project, args.seed)
        chaos.rage(args.seconds)
        with contextlib.suppress(AssertionError):  # what has not settled by then counts as lost
            until(lambda: time.sleep(2) or chaos.is_calm(), SECONDS_TO_SETTLE)
        print(f"faults: {dict(chaos.faults)}")
        findings = judge(project)
    finally:
        project.close()
        shutil.copytree(cluster.dir / "log", folder / "slurm-logs")
        shutil.copytree(project.path, folder / "project", symlinks=True)
        cluster.close()
    for name, found in findings.items():
        print(f"{name}: {len(found)}", *found[:10])
    if any(findings.values()):
        sys.exit(f"the evidence is in {folder}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
