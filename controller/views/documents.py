"""Objects as `-o json` and the HTTP API show them. These keys are public: add to them, and never change one."""

import time
from typing import Any

from controller.model.definition import Profile
from controller.model.run import Event, Run
from controller.model.source import Source
from controller.model.spec.objects import API_VERSION
from controller.model.sweep import Sweep
from controller.protocol.codec import Doc
from controller.protocol.phases import Phase
from controller.protocol.records import Attempt
from controller.store.store import Store
from controller.views.selection import Subject


class Documents:
    """Gives objects their public form."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def document(self, subject: Subject) -> Doc:
        if isinstance(subject, Run):
            return _object("Job", subject.job, subject.definition.labels, subject.written.data, job_status(subject))
        if isinstance(subject, Sweep):
            return _object("Sweep", subject.name, subject.labels, subject.spec.data, self.sweep_status(subject))
        if isinstance(subject, Profile):
            return _object("Profile", subject.name, subject.labels, subject.spec.data, {})
        return _source(subject)

    def sweep_status(self, sweep: Sweep) -> Doc:
        counts = self._store.runs.counts(sweep.name)
        return {
            "phase": sweep.phase,
            "reason": sweep.reason,
            "message": sweep.message,
            "generation": sweep.generation,
            "observedGeneration": sweep.observed,
            "creationTime": timestamp(sweep.created),
            "trials": {phase: counts[phase] for phase in Phase},
            "best": sweep.best._asdict() if sweep.best else None,
        }


def job_status(run: Run) -> Doc:
    return {
        "phase": run.phase,
        "reason": run.reason,
        "message": run.message,
        "generation": run.generation,
        "observedGeneration": run.observed,
        "runId": run.id,
        "runDir": run.folder.path,
        "slurmJobId": run.job_id,
        "commit": run.context.commit or None,
        "creationTime": timestamp(run.created),
        "completionTime": timestamp(run.finished),
        "collected": run.collected,
        "attempts": list(map(_attempt, run.attempts)),
    }


def event_document(number: int, event: Event) -> Doc:
    return {
        "id": number,
        "time": timestamp(event.time),
        "type": "Warning" if event.warning else "Normal",
        "object": f"{event.kind}/{event.name}",
        "reason": event.reason,
        "message": event.message,
    }


def timestamp(seconds: float | None) -> str | None:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)) if seconds else None


def without_secrets(spec: Any) -> Any:
    """A webhook's address is as good as a password."""
    if not isinstance(spec, dict):
        return spec
    shown = {
        name: without_secrets(value) if name in ("template", "defaults", "spec") else value
        for name, value in spec.items()
    }
    if isinstance(shown.get("notify"), dict) and isinstance(shown["notify"].get("webhook"), str):
        shown["notify"] = {**shown["notify"], "webhook": "(hidden)"}
    return shown


def _object(kind: str, name: str, labels: Doc, spec: Doc, status: Doc) -> Doc:
    metadata = {"name": name, "labels": labels}
    return {
        "apiVersion": API_VERSION,
        "kind": kind,
        "metadata": metadata,
        "spec": without_secrets(spec),
        "status": status,
    }


def _attempt(attempt: Attempt) -> Doc:
    return {
        "number": attempt.number,
        "slurmJobId": attempt.job_id,
        "nodes": list(attempt.nodes),
        "startTime": timestamp(attempt.start_time),
        "endTime": timestamp(attempt.end_time),
        "exitCode": attempt.exit_code,
        "checkpoint": attempt.checkpoint,
        "outcome": attempt.outcome and attempt.outcome.value,
        "message": attempt.message,
    }


def _source(source: Source) -> Doc:
    spec = {"address": source.address, "branch": source.branch, "path": source.path}
    status = {"tried": source.tried or None, "applied": source.applied or None, "error": source.error or None}
    return _object("Source", source.name, {}, spec, {**status, "time": timestamp(source.time)})
