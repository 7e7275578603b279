"""The public Client. Whatever is here must keep working in every later release."""

import base64
import builtins
import json
import os
import pickle
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from controller.client.objects import Change, Job, Sweep, from_document
from controller.model.errors import CtlError, describe_os_error
from controller.remote import contexts

Row = dict[str, Any]


class Client:
    """A workspace, as the `ctl` command sees it. Every failure is a `CtlError` with the command's message.

    `state` is its folder, as `--state`. `context` names a cluster to reach over ssh, as `--context`. With neither,
    it is the one that `ctl` would use here. Calls block, and work where an event loop already runs.
    """

    def __init__(self, state: str | os.PathLike[str] | None = None, *, context: str | None = None) -> None:
        from controller.store.workspace import Workspace

        if state and context:
            raise CtlError("give either state or context: a context has its own state folder")
        self._context = None if state else contexts.chosen(context)
        self._workspace = Workspace.find(os.fspath(state) if state else None)

    def apply(
        self,
        *specs: str | os.PathLike[str] | Mapping[str, Any],
        restart: bool = False,
        keep_run: bool = False,
        prune: bool = False,
        dry_run: bool = False,
    ) -> builtins.list[Change]:
        """Apply files, folders, or dicts as in YAML, all or none, and submit what is missing."""
        paths = [os.fspath(each) for each in specs if not isinstance(each, Mapping)]
        documents = [dict(each) for each in specs if isinstance(each, Mapping)]
        flags = {"restart": restart, "keep_run": keep_run, "prune": prune, "dry_run": dry_run}
        return [Change(**each) for each in self._call("apply", paths=paths, documents=documents, **flags)]

    def get(self, name: str) -> Job | Sweep:
        """Return a Job or a Sweep by its name, or an earlier run by its id."""
        return from_document(self._call("get", name=name))

    def list(
        self, kind: str = "", *, selector: str = "", phase: str = "", where: Mapping[str, object] | None = None
    ) -> builtins.list[Job | Sweep]:
        """Return the Jobs and Sweeps. `kind="jobs"` includes trials, and `where` is like `{"params.lr": 1e-4}`."""
        terms = [
            f"{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in (where or {}).items()
        ]
        words, phases = [kind] if kind else [], [phase] if phase else []
        return [
            from_document(each)
            for each in self._call("find", words=words, selector=selector, phases=phases, where=terms)
        ]

    def wait(self, name: str, timeout: float | None = None) -> Job | Sweep:
        """Return a Job or a Sweep once it has succeeded, reconciling meanwhile. A failure or the timeout raises."""
        return from_document(self._call("wait", name=name, timeout=timeout))

    def logs(self, name: str, *, rank: int = 0, attempt: int | None = None, tail: int | None = None) -> str:
        """Return a Job's output: by default, all that rank 0 has written in the latest attempt."""
        return str(self._call("logs", name=name, rank=rank, attempt=attempt, tail=tail))

    def metrics(self, name: str) -> builtins.list[Row]:
        """Return a row for each step, with `name`, `step` and a key for each metric. NaN is a float."""
        rows = self._call("metrics", name=name)
        return [
            {**{key: float(value) for key, value in row["values"].items()}, "name": row["name"], "step": row["step"]}
            for row in rows
        ]

    def history(self, name: str) -> builtins.list[Row]:
        """Return every run that the name has had, newest first, as `ctl history -o json` lists them."""
        return builtins.list(self._call("history", name=name))

    def results(self, name: str) -> builtins.list[Row]:
        """Return a Sweep's leaderboard, with the columns of `ctl results -o csv`."""
        return builtins.list(self._call("results", name=name))

    def result(self, name: str) -> Any:
        """Return what rank 0 of a `python:` Job returned. This loads a pickle that the Job wrote."""
        content = base64.b64decode(self._call("result", name=name))
        try:
            outcome, value = pickle.loads(content)
        except Exception as error:
            raise CtlError(f"the result of job/{name} cannot be loaded in this Python: {error!r}") from error
        if outcome != "success":
            raise CtlError(f"job/{name}: {value}")
        return value

    def suspend(self, *names: str, selector: str = "") -> None:
        """Stop gracefully, and keep everything for `resume`."""
        self._call("steer", verb="suspend", names=names, selector=selector)

    def resume(self, *names: str, selector: str = "") -> None:
        """Continue what was suspended."""
        self._call("steer", verb="resume", names=names, selector=selector)

    def retry(self, *names: str, selector: str = "") -> None:
        """Continue a failed or cancelled run, with fresh budgets, environment and code."""
        self._call("steer", verb="retry", names=names, selector=selector)

    def rerun(self, *names: str, selector: str = "") -> None:
        """Start a new run in a new folder."""
        self._call("steer", verb="rerun", names=names, selector=selector)

    def requeue(self, *names: str, selector: str = "", new_code: bool = False) -> None:
        """Stop gracefully and continue the same run, if asked with a fresh snapshot."""
        self._call("steer", verb="renew_code" if new_code else "requeue", names=names, selector=selector)

    def delete(self, *names: str, selector: str = "", purge: bool = False) -> None:
        """Stop gracefully and forget. `purge` removes the run folders too."""
        self._call("steer", verb="purge" if purge else "delete", names=names, selector=selector)

    def _call(self, method: str, /, **arguments: Any) -> Any:
        try:
            arguments = json.loads(json.dumps(arguments, default=os.fspath))
        except (TypeError, ValueError) as error:
            raise CtlError(f"a spec can hold only what YAML can: {error}") from None
        try:
            if self._context:
                from controller.remote.commands import call as remote_call

                return remote_call(self._context, method, arguments)
            from controller.client.calls import call

            # ctl runs an event loop of its own, which it could not in a notebook's thread.
            abandoned = threading.Event()
            with ThreadPoolExecutor(1) as thread:
                try:
                    return thread.submit(call, self._workspace, method, arguments, abandoned.is_set).result()
                finally:
                    abandoned.set()
        except OSError as error:
            raise CtlError(describe_os_error(error)) from error
