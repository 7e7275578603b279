"""What the public Client can ask for, in plain data, so that the same call works here and over ssh."""

import asyncio
import base64
import os
from collections.abc import Callable, Sequence
from typing import Any

from controller.apply.options import Options
from controller.apply.steering import Result, Steering
from controller.client.local import LocalClient
from controller.manifests.writer import to_json
from controller.model.definition import Origin
from controller.model.errors import CtlError, NotFound, Refused
from controller.model.units import format_duration
from controller.protocol import files
from controller.protocol.codec import Doc
from controller.protocol.phases import Phase
from controller.protocol.values import typed
from controller.sources.folder import SpecFile, project_root
from controller.store.workspace import Workspace
from controller.views import logs, metrics, progress, results
from controller.views.selection import Subject, reference

_VERBS: dict[str, Callable[[Steering, Subject], Result]] = {
    verb.__name__: verb
    for verb in (
        Steering.suspend,
        Steering.resume,
        Steering.retry,
        Steering.rerun,
        Steering.requeue,
        Steering.renew_code,
        Steering.delete,
        Steering.purge,
    )
}


def call(workspace: Workspace, name: str, arguments: Doc, is_abandoned: Callable[[], bool] = bool) -> Any:
    """Make one call, and return its result as JSON data."""
    client = LocalClient(workspace, create=name == "apply" and not arguments["dry_run"])
    if name not in ("apply", "steer", "names", "param_names"):
        client.driver.refresh()
    return typed(getattr(_Calls(client, is_abandoned), name)(**arguments))


class _Calls:
    def __init__(self, client: LocalClient, is_abandoned: Callable[[], bool]) -> None:
        self._client = client
        self._is_abandoned = is_abandoned

    def apply(self, paths: Sequence[str], documents: Sequence[Doc], **flags: bool) -> list[Doc]:
        try:
            options = Options.of(paths, **flags)
        except ValueError as error:
            raise CtlError(str(error)) from None
        origin = Origin(project_root(os.getcwd()))
        given = [SpecFile("", to_json(each, None).encode(), origin) for each in documents]
        applied = self._client.applier.apply([*self._client.applier.gather(paths), *given], options)
        if applied.undecided:
            raise Refused(applied.undecided)
        if not options.dry_run:
            self._follow_up(applied.work(changed_only=True), applied.revision)
        return [
            {"kind": each.kind, "name": each.name, "action": each.verb, "effect": each.effect}
            for each in applied.changes
        ]

    def steer(self, verb: str, names: Sequence[str], selector: str) -> None:
        steered = self._client.steering.perform(_VERBS[verb], names, selector)
        self._follow_up(steered.names, steered.revision)

    def get(self, name: str) -> Doc:
        return self._client.documents.document(self._client.selector.select([name], run_ids=True).work[0])

    def find(self, words: Sequence[str], selector: str, phases: Sequence[str], where: Sequence[str]) -> list[Doc]:
        return self._client.documents.documents(self._client.selector.filtered(words, selector, phases, where).work)

    def wait(self, name: str, timeout: float | None) -> Doc:
        client = self._client
        awaited = reference(client.selector.select([name]).work[0])

        def is_done() -> bool:
            work = client.progress.reload([awaited])[awaited]
            if failure := progress.failure(awaited, work):
                raise CtlError(failure)
            return work is not None and progress.is_over(work)

        if not asyncio.run(client.driver.drive(is_done, timeout, is_abandoned=self._is_abandoned)):
            raise CtlError(
                f"timed out after {format_duration(timeout or 0)}, waiting for {awaited}; nothing was stopped"
            )
        return self.get(awaited)

    def logs(self, name: str, rank: int, attempt: int | None, tail: int | None) -> str:
        run = self._client.selector.one_run(name)
        path = logs.log_path(run, logs.chosen_attempt(run, attempt), rank)
        return b"".join(logs.read_from(path, 0 if tail is None else logs.start_of_tail(path, tail))).decode(
            errors="replace"
        )

    def metrics(self, name: str) -> list[Doc]:
        return metrics.by_step(name, metrics.Curves().refresh(self._client.selector.one_run(name)))

    def history(self, name: str) -> list[Doc]:
        return self._client.history.documents(name)

    def results(self, name: str) -> list[Doc]:
        return results.flat(self._client.results.leaderboard(self._client.selector.sweep_named(name)))

    def result(self, name: str) -> str:
        """Return the pickle as text. It is never loaded here."""
        run = self._client.selector.one_run(name)
        if not run.definition.spec.python:
            raise CtlError(f"job/{run.job} runs a command, and only a `python:` Job returns a value")
        if run.phase is not Phase.SUCCEEDED:
            raise CtlError(f"job/{run.job} is {run.phase}, so it has returned nothing")
        if (content := files.read(run.folder.result)) is None:
            raise NotFound(f"job/{run.job} has left no result in {run.folder.path}")
        return base64.b64encode(content).decode()

    def names(self, word: str) -> list[str]:
        return self._client.selector.completions(word)

    def param_names(self, word: str) -> list[str]:
        return self._client.selector.param_names(word)

    def _follow_up(self, names: Sequence[str], revision: int) -> None:
        if errors := self._client.follow_up(names, revision).errors:
            raise Refused(errors)
