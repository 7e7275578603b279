"""The steps of a pipeline that fits the slope of a line."""

import json
import os
import signal
import sys
import time
from pathlib import Path

RUN = Path(os.environ["CTL_RUN_DIR"])


def log(**metrics):
    with open(RUN / "metrics.json", "a") as file:
        print(json.dumps(metrics), file=file)


def prepare(slope):
    (RUN / "data.json").write_text(json.dumps({"slope": float(slope)}))


def fit(data, lr, steps, checkpoint=None):
    state = json.loads(Path(checkpoint or data).read_text())
    warnings = []
    signal.signal(signal.SIGTERM, lambda *_: warnings.append(True))
    for step in range(state.get("step", 0) + 1, int(steps) + 1):
        weight = state.get("weight", 0)
        state.update(step=step, weight=weight - float(lr) * (weight - state["slope"]))
        log(step=step, loss=(state["weight"] - state["slope"]) ** 2)
        time.sleep(0.2)
        is_warned = bool(warnings)
        if step % 15 == 0 or is_warned:
            (RUN / f"step-{step}.json").write_text(json.dumps(state))
            (RUN / f"step-{step}.json.done").touch()
        if is_warned:
            return


def evaluate(checkpoint):
    state = json.loads(Path(checkpoint).read_text())
    log(error=abs(state["weight"] - state["slope"]))


def report(results):
    best = json.loads(Path(results).read_text())["items"][0]
    print(f"{Path(best['params']['checkpoint']).name} is best, with an error of {best['value']:.4f}")


if __name__ == "__main__":
    {"prepare": prepare, "fit": fit, "evaluate": evaluate, "report": report}[sys.argv[1]](*sys.argv[2:])
