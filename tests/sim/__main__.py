"""`make sim`: many seeds, on every core."""

import argparse
import multiprocessing
import sys
from collections import Counter

from tests.sim.simulation import simulate


def attempt(seed):
    try:
        return simulate(seed).faults
    except AssertionError as error:
        return str(error)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, default=10_000)
    parser.add_argument("--replay", type=int, metavar="SEED", help="print everything that happens in one")
    args = parser.parse_args()
    if args.replay is not None:
        simulate(args.replay, show=True)
        sys.exit()
    faults, failures = Counter(), 0
    with multiprocessing.Pool() as pool:
        for result in pool.imap_unordered(attempt, range(args.seeds), chunksize=10):
            if isinstance(result, str):
                failures += 1
                print(result, flush=True)
            else:
                faults += result
    effects = {name: faults.pop(name, 0) for name in ("restart in place", "stale result")}
    print(f"{args.seeds} seeds, {failures} failures, {faults.total()} faults of {len(faults)} kinds:")
    print(", ".join(f"{name} {count}" for name, count in faults.most_common()))
    print("They led to:", ", ".join(f"{name} {count}" for name, count in effects.items()))
    sys.exit(bool(failures))
