"""Makes the service's own passes, back to back, and prints what they cost."""

import asyncio
import gc
import json
import os
import re
import statistics
import sys
import time
from pathlib import Path

from controller.cli.main import GC_THRESHOLD
from controller.reconcile import loop
from controller.store.store import Store
from controller.store.workspace import Workspace

operations = []


def megabytes():
    return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def counted(function):
    return lambda *arguments, **options: operations.append(1) or function(*arguments, **options)


async def main(count):
    gc.set_threshold(GC_THRESHOLD)
    loop.QueryRateLimit.spend = lambda *_: True
    controller = loop.Controller(Store(Workspace.find()))
    controller.lease.acquire(is_service=True)
    for _ in range(3):
        await controller.run_pass()
    for name in ("stat", "lstat", "readlink"):
        setattr(os, name, counted(getattr(os, name)))
    sys.addaudithook(lambda event, _: (event == "open" or event.startswith("os.")) and operations.append(1))
    revision, first, times = controller.store.revision, megabytes(), []
    for _ in range(count):
        operations.clear()
        start = time.perf_counter()
        await controller.run_pass()
        times.append(time.perf_counter() - start)
    files, writes = len(operations), controller.store.revision - revision
    print(
        json.dumps(
            {"seconds": statistics.median(times), "memory": [first, megabytes()], "files": files, "writes": writes}
        )
    )


asyncio.run(main(int(sys.argv[1])))
