"""The training of the goodput benchmark. It knows no launcher, and crashes and hangs once at the steps in its plan."""

import json
import os
import signal
import sys
import time
from pathlib import Path

WARNED = 3


class Training:
    def __init__(self, folder):
        self.folder, self.step = Path(folder), 0

    def __call__(self, is_warned=lambda: False):
        plan, saved = json.loads((self.folder / "plan").read_text()), self.folder / "step"
        self.step = int(saved.read_text()) if saved.exists() else 0
        journal = self.folder / "journal"
        suffered = (
            {
                str(each["step"])
                for each in map(json.loads, journal.read_text().splitlines())
                if each["event"] in plan["faults"].values()
            }
            if journal.exists()
            else set()
        )
        self.note("start")
        while self.step < plan["steps"]:
            time.sleep(plan["pace"])
            self.step += 1
            print(self.step, flush=True)
            if is_warned():
                self.save("warned")
                sys.exit(WARNED)
            if self.step % plan["save every"] == 0:
                self.save("saved")
            if str(self.step) in plan["faults"].keys() - suffered:
                self.suffer(plan["faults"][str(self.step)])
        self.note("finish")

    def suffer(self, fault):
        self.note(fault)
        if fault == "crash" and os.environ["SLURM_PROCID"] == "0":
            raise RuntimeError("a crash, as planned")
        while fault in ("crash", "hang"):  # as the other ranks of a real training do
            time.sleep(1)

    def checkpoint(self):
        import submitit

        self.save("warned")
        return submitit.helpers.DelayedSubmission(Training(self.folder))

    def save(self, event):
        if os.environ["SLURM_PROCID"] == "0":
            (self.folder / "partial").write_text(str(self.step))
            (self.folder / "partial").replace(self.folder / "step")
        self.note(event)

    def note(self, event):
        if os.environ["SLURM_PROCID"] == "0":
            with open(self.folder / "journal", "a") as journal:
                print(json.dumps({"event": event, "step": self.step, "time": time.time()}), file=journal)


if __name__ == "__main__":
    warnings = []
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda *_: warnings.append(True))
    Training(sys.argv[1])(lambda: bool(warnings))
