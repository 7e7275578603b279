"""The least that a pool could do: each trial's run folder and its program, with no scheduler and no supervision."""

import os
import subprocess
import sys
from multiprocessing import Process

from controller.node.launch.output import open_log
from controller.protocol.records import Attempt, Outcome
from controller.protocol.run_folder import RunFolder

SLOTS = 32


def run_trials(numbers, script):
    for number in numbers:
        folder = RunFolder(os.path.abspath("runs"), f"trial-{number}")
        folder.claim(Attempt(1), {"command": script})
        os.close(open_log(folder.runner_log(1)))
        with open(open_log(folder.log(1)), "wb") as log:
            subprocess.run(["bash", "-c", script], stdout=log, stderr=log, check=True)
        folder.record(Attempt(1, outcome=Outcome.SUCCEEDED))


if __name__ == "__main__":
    for slot in range(SLOTS):
        Process(target=run_trials, args=(range(slot, int(sys.argv[1]), SLOTS), sys.argv[2])).start()
