"""The entry point on a node. It is run by path, wherever this folder has been copied and under whatever name."""

import importlib
import os
import sys
from typing import Any


def main(role: str, *arguments: str) -> int:
    parent, package = os.path.split(os.path.dirname(os.path.abspath(__file__)))
    sys.path.insert(0, parent)

    def module(name: str) -> Any:
        return importlib.import_module(f"{package}.{name}")

    roles: dict[str, Any] = {
        "slurm": lambda order: module("run").run(order, module("slurm_host").SlurmHost()),
        "local": lambda order: module("local").run_granted(order),
        "agent": lambda: module("agent").main(),
        "report-setup": lambda descriptor: module("setup_script").report(int(descriptor)),
        "dispatch": lambda *rest: module("local").main(*rest),
        "pool": lambda *rest: module("pool").main(*rest),
    }
    return int(roles[role](*arguments))


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except Exception:
        sys.excepthook(*sys.exc_info())
        sys.exit(70)  # records.EXIT_BROKEN, which may be what failed to import
