"""`ctl submitit`: running a script, answering its executor, and reconciling for as long as it lives."""

import asyncio
import contextlib
import json
import os
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from typing import Any

from controller.apply.options import Options
from controller.apply.settings import with_setting
from controller.apply.steering import Steering
from controller.client.local import LocalClient
from controller.manifests.submitit_import import Submission, spec_of
from controller.manifests.writer import to_json
from controller.model.definition import Origin
from controller.model.errors import CtlError
from controller.model.run import Run
from controller.protocol.codec import Doc
from controller.protocol.phases import OVER, Phase
from controller.sources.folder import SpecFile, project_root
from controller.store.workspace import Workspace

_LONGEST_REQUEST = 16 << 20
_STATES = {Phase.RUNNING: "RUNNING", Phase.SUCCEEDED: "COMPLETED", Phase.FAILED: "FAILED", Phase.CANCELLED: "CANCELLED"}


class Requests:
    """The answers to bridge/executor.py. They come one at a time."""

    def __init__(self, workspace: Workspace, name: str, settings: Sequence[str], resume: str) -> None:
        self.references: list[str] = []
        self.is_closed = False
        self._client = LocalClient(workspace, create=True)
        self._name, self._settings, self._resume = name, settings, resume
        self._jobs: dict[str, str] = {}  # names, by the ids that the script knows
        self._cancelled: set[str] = set()
        self._known: tuple[object, Doc] = (None, {})

    def answer(self, line: bytes) -> Doc:
        request = json.loads(line)
        try:
            return {"result": getattr(self, f"_{request.pop('verb')}")(**request)}
        except (CtlError, OSError, ValueError) as error:
            return {"error": str(error)}

    def _submit(self, submission: Doc) -> Doc:
        asked = Submission(**submission)
        kind, number = "job" if asked.size == 1 else "sweep", len(self.references) + 1
        name = (
            self._name + f"-{number}" * (number > 1)
            if self._name
            else self._client.quick_runner.free_name(asked.parameters.get("job_name", "submitit"))
        )
        reference = f"{kind}/{name}"
        is_there = self._client.progress.reload([reference])[reference] is not None
        if not is_there:
            self._apply(kind, name, asked)
        print(f"{reference} {'attached' if is_there else 'created'}", file=sys.stderr, flush=True)
        self.references.append(reference)
        runs = self._submitted(kind, name)
        if len(runs) != asked.size:
            raise CtlError(
                f"{reference} has {len(runs)} tasks, and the script now gives {asked.size}; choose another --name"
            )
        self._jobs |= {run.first_job_id: run.job for run in runs}
        return {"ids": [run.first_job_id for run in runs], "tasks": runs[0].launch.world_size}

    def _apply(self, kind: str, name: str, asked: Submission) -> None:
        spec = spec_of(asked, self._resume)
        for setting in self._settings:
            spec = with_setting(spec, setting)
        document = to_json({"kind": kind.capitalize(), "metadata": {"name": name}, "spec": spec}, None)
        file = SpecFile("", document.encode(), Origin(project_root(asked.cwd)))
        self._client.applier.apply([file], Options(environment=asked.environment))

    def _submitted(self, kind: str, name: str) -> list[Run]:
        """Wait until each run has its first job's id, which scripts print and put in their folders' names."""
        self._client.nudge()
        said = ""
        while not self.is_closed:
            runs = self._client.selector.trials(name) if kind == "sweep" else [self._client.selector.job_named(name)]
            waiting = [run for run in runs if not run.first_job_id]
            if failed := next((run for run in waiting if run.phase in OVER), None):
                raise CtlError(f"job/{failed.job}: {failed.message}")
            if runs and not waiting:
                return runs
            if waiting and waiting[0].message not in ("", said):
                print(f"{kind}/{name} waits to be submitted: {(said := waiting[0].message)}", file=sys.stderr)
            time.sleep(0.1)
        raise CtlError("the script has ended")

    def _states_now(self) -> Doc:
        runs = self._client.progress.reload([f"job/{name}" for name in self._jobs.values()])
        return {job_id: self._info(job_id, runs[f"job/{name}"]) for job_id, name in self._jobs.items()}

    def _info(self, job_id: str, run: Any) -> Doc:
        if run is None:
            return {"JobID": job_id, "JobName": self._jobs[job_id], "State": "CANCELLED", "Reason": "it was deleted"}
        state = _STATES.get(run.phase, "PENDING")
        if job_id in self._cancelled and run.phase is Phase.SUSPENDED:
            state = "CANCELLED"
        nodes = ",".join(run.attempts[-1].nodes) if run.attempts else ""
        return {"JobID": job_id, "JobName": f"job/{run.job}", "State": state, "Reason": run.message, "NodeList": nodes}

    def _states(self) -> Doc:
        if self._known[0] != (moment := (self._client.stamp(), len(self._jobs))):
            self._known = (moment, self._states_now())
        return self._known[1]

    def _cancel(self, job_id: str) -> bool:
        """Stop a job gracefully. It is only suspended, so `ctl resume` can still continue it."""
        self._cancelled.add(job_id)
        return self._steer(Steering.suspend, job_id)

    def _requeue(self, job_id: str) -> bool:
        return self._steer(Steering.requeue, job_id)

    def _steer(self, verb: Any, job_id: str) -> bool:
        if job_id in self._jobs:
            self._client.steering.perform(verb, [f"job/{self._jobs[job_id]}"], refresh=False)
            self._client.nudge()
        return job_id in self._jobs


async def run_script(client: LocalClient, requests: Requests, command: Sequence[str]) -> int:
    """Run the command with the bridge in its Python, and return its exit code."""
    loop = asyncio.get_running_loop()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer):
            answer = await loop.run_in_executor(worker, requests.answer, await reader.readline())
            writer.write(json.dumps(answer).encode() + b"\n")
            with contextlib.suppress(ConnectionError):
                await writer.drain()

    with tempfile.TemporaryDirectory(prefix="ctl-", dir="/tmp") as private, ThreadPoolExecutor(1) as worker:
        path = ":".join(filter(None, (str(resources.files("controller.bridge")), os.environ.get("PYTHONPATH"))))
        environment = os.environ | {"PYTHONPATH": path, "CTL_SUBMITIT_SOCKET": f"{private}/socket"}
        async with await asyncio.start_unix_server(serve, f"{private}/socket", limit=_LONGEST_REQUEST):
            script = await asyncio.create_subprocess_exec(*command, env=environment)
            loop.add_signal_handler(signal.SIGINT, lambda: None)  # the terminal sends it to the script too
            loop.add_signal_handler(signal.SIGTERM, script.terminate)
            reconciling = asyncio.create_task(_reconcile(client))
            code = await script.wait()
            requests.is_closed = True
            reconciling.cancel()
            await asyncio.wait([reconciling])
    return code if code >= 0 else 128 - code


async def _reconcile(client: LocalClient) -> None:
    while True:
        try:
            await client.driver.drive(lambda: False)
        except (CtlError, OSError) as error:
            print(f"warning: {error}; ctl will try again", file=sys.stderr)
            await asyncio.sleep(10)
