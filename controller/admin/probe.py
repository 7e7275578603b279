"""`ctl doctor --probe`: a tiny Job, which only a node that sees the run folder and can start the runner finishes."""

import asyncio
import json
import os
import time
from collections.abc import Iterator

from controller.admin.doctor import OK, PROBLEM, WARNING, Finding
from controller.apply.applier import Applier
from controller.apply.options import Options
from controller.apply.steering import Steering
from controller.model.definition import Origin
from controller.model.run import Run
from controller.model.units import format_age
from controller.protocol import files
from controller.protocol.codec import Doc
from controller.protocol.phases import Phase, Reason
from controller.reconcile.driver import Driver
from controller.sources.folder import SpecFile
from controller.store.store import Store
from controller.views.progress import is_over

_LONGEST_DELAY = 75.0
_LARGE_OFFSET = 60.0


class Probe:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._name = f"ctl-probe-{os.urandom(3).hex()}"

    def run(self, timeout: float) -> list[Finding]:
        store, driver = self._store, Driver(self._store)
        spec: Doc = {
            "command": ["touch", "${{ run.dir }}/probe/unvisited/written"],
            "workingDir": "/",
            "code": None,
            "notify": None,
        }
        spec |= {"resources": {"nodes": 1, "time": "2m"}, "restart": {"nodeFailures": 0}, "suspend": True}
        job = json.dumps({"kind": "Job", "metadata": {"name": self._name}, "spec": spec})
        Applier(store).apply([SpecFile("the probe", job.encode(), Origin(os.getcwd()))], Options())
        try:
            # Two levels down, since a change to the run folder refreshes what this host knows of the one below it.
            marker = f"{self._current().folder.path}/probe/unvisited/written"
            os.makedirs(os.path.dirname(marker))
            time.sleep(0.1)  # file times are coarse, so what is known of a folder that has just changed is not cached
            files.revalidate_paths(os.path.dirname(marker))
            os.path.exists(marker)  # an ordinary program's look, which this host may now cache
            driver.settle(Steering(store).perform(Steering.resume, [self._name]).revision)
            asyncio.run(driver.drive(lambda: is_over(self._current()), timeout))
            return list(self._findings(self._current(), marker, timeout))
        finally:
            driver.settle(Steering(store).perform(Steering.purge, [self._name]).revision)

    def _current(self) -> Run:
        return self._store.runs.current([self._name])[self._name]

    def _findings(self, run: Run, marker: str, timeout: float) -> Iterator[Finding]:
        if run.phase is Phase.FAILED and run.reason == Reason.REJECTED:
            yield Finding(PROBLEM, "probe", run.message, "give a Profile's defaults what the site demands")
        elif run.phase is Phase.FAILED:
            remedy = "set a Profile's storage to a folder that nodes share, and see that they have Python 3.9"
            yield Finding(PROBLEM, "probe", run.message, remedy)
        elif run.phase is not Phase.SUCCEEDED:
            said = f"still {run.phase} after {timeout:g}s {run.message}".strip()
            yield Finding(WARNING, "probe", said, "try again with a longer --timeout")
        else:
            node = run.attempts[-1].nodes[0]
            yield Finding(OK, "probe", f"{node} sees the run folder, and starts the runner")
            yield _delay(marker)
            yield _clock(node, run.attempts[-1].clock_offset)
            yield _clock("this machine", time.time() - self._store.workspace.now())


def _delay(marker: str) -> Finding:
    end, was_hidden = time.monotonic() + _LONGEST_DELAY, not os.path.exists(marker)
    while not os.path.exists(marker) and time.monotonic() < end:
        time.sleep(0.5)
    if not was_hidden:
        return Finding(OK, "file delay", "a node's new file showed here by the time that its job had ended")
    delay = format_age(files.age(marker) or 0)
    return Finding(
        OK,
        "file delay",
        f"a node's new file showed here after {delay}",
        "ctl is not misled, but your own scripts can be",
    )


def _clock(host: str, offset: float) -> Finding:
    if abs(offset) < 5:
        return Finding(OK, "clock", f"that of {host} is within 5s of the file server's")
    said = (
        f"that of {host} is {format_age(round(abs(offset) / 5) * 5)} {'ahead of' if offset > 0 else 'behind'} the "
        f"file server's"
    )
    return Finding(
        WARNING if abs(offset) > _LARGE_OFFSET else OK, "clock", said, "ctl allows for it, but tell the site"
    )
