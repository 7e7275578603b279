"""The entry point on a node. It is run by path, wherever this package has been copied and under whatever name."""

import importlib
import os
import sys

# The module whose `main` each role runs.
_ROLES = {
    "slurm": "supervise.slurm_runner",
    "local": "pools.local_runner",
    "agent": "launch.agent",
    "report-setup": "supervise.setup_script",
    "dispatch": "pools.local",
    "inspect": "inspection",
    "pool": "pools.pool",
}


def main(role: str, *arguments: str) -> int:
    parent, package = os.path.split(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    sys.path.insert(0, parent)
    return int(importlib.import_module(f"{package}.node.{_ROLES[role]}").main(*arguments))


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(70)  # records.EXIT_BROKEN, which may be what failed to import
