"""A small resumable training: logistic regression by stochastic gradient descent, in plain Python."""

import argparse
import json
import math
import os
import random
import signal
import sys
import time

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--epochs", type=int, default=30)
parser.add_argument("--pace", type=float, default=0.3, help="seconds an epoch takes, so that there is time to watch")
parser.add_argument("--out", default=".")
parser.add_argument("--resume")
args = parser.parse_args()

# 1. Note the warning, and act on it between two epochs.
warned = []
signal.signal(signal.SIGTERM, lambda *_: warned.append(True))

# 2. Start from the checkpoint, if ctl passes one.
state = {"epoch": 0, "weights": [0.0] * 8, "loss": None}
if args.resume:
    with open(args.resume) as file:
        state = json.load(file)
    print(f"resumed at epoch {state['epoch']}", flush=True)


def save(name, content):
    # 3. Write under another name and rename, so that half a checkpoint is never taken for a whole one.
    with open(f"{args.out}/.partial", "w") as file:
        json.dump(content, file)
    os.replace(f"{args.out}/.partial", f"{args.out}/{name}")


def dot(left, right):
    return sum(a * b for a, b in zip(left, right))


world = random.Random(0)
truth = [world.gauss(0, 1) for _ in range(8)]
inputs = [[world.gauss(0, 1) for _ in truth] for _ in range(400)]
data = [(x, dot(x, truth) + world.gauss(0, 0.3) > 0) for x in inputs]

while state["epoch"] < args.epochs:
    weights, loss = state["weights"], 0.0
    for x, label in random.Random(state["epoch"]).sample(data, len(data)):
        chance = 1 / (1 + math.exp(-max(-30, min(30, dot(x, weights)))))
        loss -= math.log(chance if label else 1 - chance) / len(data)
        weights = [w - args.lr * (chance - label) * v for w, v in zip(weights, x)]
    state = {"epoch": state["epoch"] + 1, "weights": weights, "loss": loss}
    print(f"epoch {state['epoch']}: loss {loss:.4f}", flush=True)
    time.sleep(args.pace)
    if warned or state["epoch"] % 10 == 0:
        save(f"checkpoint-{state['epoch']}.json", state)
    if warned:
        print("warned: saved, and leaving", flush=True)
        sys.exit(0)

save("metrics.json", {"loss": state["loss"]})
print("finished")
