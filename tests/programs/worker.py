"""A resumable program that keeps a journal, by which the tests judge ctl.

It counts steps until --steps, or until the file --until exists. It holds a lock while it lives, so a second
live copy of the run shows up in the journal as `overlap`. Locks do not reach between hosts on the model of NFS, and a
paused copy keeps its lock, so with --witness it notes an overlap when it takes a step after a later attempt has begun.
"""

import argparse
import fcntl
import json
import os
import signal
import sys
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=10**9)
parser.add_argument("--until", type=Path)
parser.add_argument("--pace", type=float, default=0.1)
parser.add_argument("--save-every", type=int, default=10)
parser.add_argument("--save-seconds", type=float, default=0)
parser.add_argument("--signal", default="TERM")
parser.add_argument("--when-warned", default="0", help="an exit code, or `ignore`")
parser.add_argument("--crash-on", type=int, nargs="*", default=[], help="attempts")
parser.add_argument("--hang-on", type=int, nargs="*", default=[], help="attempts")
parser.add_argument("--print-steps", action="store_true")
parser.add_argument("--finish-on", type=int, help="an attempt")
parser.add_argument("--journal", type=Path)
parser.add_argument("--witness", type=Path, help="a folder that every host sees at once")
parser.add_argument("--tag", default="")
parser.add_argument("--resume", type=Path)
args = parser.parse_args()

warnings = []
signal.signal(signal.Signals[f"SIG{args.signal}"], lambda *_: warnings.append(True))
run_dir, attempt = Path(os.environ["CTL_RUN_DIR"]), int(os.environ["CTL_ATTEMPT"])
rank = int(os.environ.get("RANK", 0))
step = int(args.resume.read_text()) if args.resume else 0


def note(event, **more):
    line = {"event": event, "attempt": attempt, "rank": rank, "step": step, "time": time.monotonic(), "tag": args.tag}
    with open(args.journal or run_dir / "journal", "a") as journal:
        journal.write(json.dumps({**line, "run": run_dir.name, "pid": os.getpid(), **more}) + "\n")


def save():
    if rank == 0:
        (run_dir / ".partial").write_text(str(step))
        os.replace(run_dir / ".partial", run_dir / f"step-{step}")


def look_for_a_later_attempt():
    if args.witness and any(int(each.suffix[1:]) > attempt for each in args.witness.glob(f"{run_dir.name}.*")):
        note("overlap")


lock = os.open(run_dir / f"lock-{rank}", os.O_CREAT | os.O_RDWR)
try:
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    if not args.witness:
        note("overlap")
if args.witness:
    (args.witness / f"{run_dir.name}.{attempt}").touch()
Path(os.environ["CTL_INIT_FILE"]).touch()
note(
    "start",
    gpus=os.environ.get("CUDA_VISIBLE_DEVICES"),
    init=os.environ["CTL_INIT_FILE"],
    runner=os.environ.get("SLURM_TASK_PID"),
)
print(f"attempt {attempt} starts at step {step}", flush=True)
if attempt in args.crash_on:
    sys.exit("a crash, as asked")
if attempt in args.hang_on:
    note("hang")
    while True:  # silent, and deaf to warnings
        time.sleep(args.pace)
        look_for_a_later_attempt()

while step < args.steps and attempt != args.finish_on and not (args.until and args.until.exists()):
    time.sleep(args.pace)
    step += 1
    look_for_a_later_attempt()
    if args.print_steps:
        print(f"step {step}", flush=True)
    if warnings and args.when_warned != "ignore":
        note("warned")
        time.sleep(args.save_seconds)
        save()
        note("saved", warnings=len(warnings))
        sys.exit(int(args.when_warned))
    if step % args.save_every == 0:
        save()
note("finish")
