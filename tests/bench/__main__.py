"""`make bench`: ctl beside submitit and bare Slurm commands, on one sandbox cluster. See docs/performance.md."""

import argparse
import compileall
import shutil
import sys
import tempfile
from pathlib import Path

from tests.bench import goodput, pruning, rows, sharing, short_trials
from tests.bench.harness import Bench, stolen
from tests.support import REPOSITORY
from tests.support.cluster import Cluster

MEASURES = (
    goodput.goodput,
    *rows.MEASURES,
    short_trials.short_trials,
    sharing.requests,
    sharing.remote,
    pruning.pruning,
)
ROWS = {each.__name__: each for each in MEASURES}

parser = argparse.ArgumentParser()
parser.add_argument("rows", nargs="*", help=f"some of: {', '.join(ROWS)}")
parser.add_argument("--repeats", type=int, default=5)
args = parser.parse_args()

compileall.compile_dir(REPOSITORY / "controller", quiet=1)  # as pip has done for submitit
folder = Path(tempfile.mkdtemp(prefix="ctl-bench-"))
cluster = Cluster(conf="MaxJobCount=400000\nMinJobAge=5", requeue_delay=120)
try:
    print("| Work | ctl | Beside | Ratio | Target | Also |\n|---|---|---|---|---|---|")
    for name in args.rows or ROWS:
        bench, share = Bench(cluster, folder / name, args.repeats), stolen()
        try:
            for row in ROWS[name](bench):
                print(row, flush=True)
            if share() > 0.05:
                print(f"{name}: the host kept {share():.0%} of the CPU time; measure it again", file=sys.stderr)
        finally:
            bench.close()
finally:
    cluster.close()
    shutil.rmtree(folder, ignore_errors=True)
