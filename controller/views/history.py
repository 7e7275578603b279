"""Every run that a name has had, from the database and from the folders, and how two runs differ."""

import os
import re
from typing import NamedTuple

from controller.model.errors import NotFound
from controller.model.run import Run
from controller.protocol import files
from controller.protocol.codec import Doc
from controller.protocol.run_folder import RunFolder
from controller.protocol.values import leaves, text
from controller.reconcile import what_ran
from controller.store.store import Store
from controller.views.documents import history_document
from controller.views.metrics import latest

_RUN_ID = re.compile(r"([a-z0-9-]+?)-[0-9a-f]{8}(-\d+)?")


class Difference(NamedTuple):
    topic: str  # spec, params, code, after, environment or metrics
    name: str
    first: object
    second: object


class History:
    def __init__(self, store: Store) -> None:
        self._store = store

    def runs(self, name: str) -> list[Run]:
        """Return the runs of a Job, newest first."""
        known = {run.id: run for run in self._store.runs.of_job(name)}
        for root in self._roots():
            for run_id in files.names(root):
                if run_id not in known and re.fullmatch(rf"{re.escape(name)}-[0-9a-f]{{8}}(-\d+)?", run_id):
                    known |= {run.id: run for run in [what_ran.run_in(RunFolder(root, run_id), name)] if run}
        if not known and self._store.sweeps.get(name):
            raise NotFound(f"{name} is a Sweep; name one of its trials, which ctl get jobs -l sweep={name} lists")
        if not known:
            raise NotFound(f'no Job "{name}" has run in {self._store.workspace.path}; ctl get lists what there is')
        return sorted(known.values(), key=_began, reverse=True)

    def documents(self, name: str) -> list[Doc]:
        runs = self.runs(name)
        pairs = zip(runs, [*runs[1:], None], strict=True)
        return [history_document(run, changes(before, run) if before else []) for run, before in pairs]

    def run(self, run_id: str) -> Run | None:
        if not (match := _RUN_ID.fullmatch(run_id)):
            return None
        in_folders = (what_ran.run_in(RunFolder(root, run_id), match[1]) for root in self._roots())
        return self._store.runs.by_id([run_id]).get(run_id) or next(filter(None, in_folders), None)

    def _roots(self) -> list[str]:
        return list(dict.fromkeys([self._store.workspace.runs, *(each.root for each in self._store.shared_dirs)]))


def run_at(path: str) -> Run | None:
    """Return the run whose folder this is, with no help from any database."""
    folder = RunFolder(*os.path.split(os.path.realpath(path)))
    return what_ran.run_in(folder, folder.id)


def differences(first: Run, second: Run) -> list[Difference]:
    left, right = ({**_facts(run), "metrics": latest(run).values} for run in (first, second))
    return _differences(left, right)


def in_words(value: object) -> str:
    """Return one side of a difference as text, with a list's items as words."""
    return " ".join(map(text, value)) if isinstance(value, list) else text(value)


def changes(before: Run, after: Run) -> list[str]:
    """Return in a few words what a run does otherwise than the one before it."""
    found = [each for each in _differences(_facts(before), _facts(after)) if each.topic != "environment"]
    return [
        f"{each.name}: {_short(each.first)} > {_short(each.second)}" if each.topic != "code" else f"code: {each.name}"
        for each in found
    ]


def _differences(left: dict[str, Doc], right: dict[str, Doc]) -> list[Difference]:
    # Of a run that has not started, or that an earlier release started, the environment is not known.
    topics = [topic for topic in left if topic != "environment" or (left[topic] and right[topic])]
    return [
        Difference(topic, name, left[topic].get(name), right[topic].get(name))
        for topic in topics
        for name in left[topic] | right[topic]
        if left[topic].get(name) != right[topic].get(name)
    ]


def _facts(run: Run) -> dict[str, Doc]:
    what = what_ran.best_known(run)
    snapshot = os.path.basename(what.project) if what.code.changes else None
    return {
        "spec": leaves({key: value for key, value in what.spec.data.items() if key != "params"}),
        "params": leaves(what.params),
        "code": {"commit": what.commit or None, "uncommitted changes": snapshot},
        "after": {each.name: os.path.basename(each.folder) for each in what.inputs},
        "environment": dict.fromkeys(what.environment, "set"),
    }


def _short(value: object) -> str:
    words = in_words(value)
    return "-" if value is None else words if len(words) <= 40 else f"...{words[-37:]}"


def _began(run: Run) -> float:
    """Return when a run began. After the database has been lost, a run is older than its row."""
    return min(run.created, (run.attempts and run.attempts[0].start_time) or run.created)
