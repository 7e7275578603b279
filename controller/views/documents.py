"""Objects as `-o json` and the HTTP API show them. These keys are public: add to them, and never change one."""

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from controller.model.definition import Profile, Template
from controller.model.run import Event, Run
from controller.model.source import Source
from controller.model.spec.objects import API_VERSION
from controller.model.sweep import Sweep
from controller.protocol.codec import Doc
from controller.protocol.phases import Phase
from controller.protocol.records import Attempt
from controller.reconcile.pipeline import Pipeline
from controller.store.store import Store
from controller.views import metrics

if TYPE_CHECKING:
    from controller.views.selection import Subject


class Documents:
    """Gives objects their public form."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def document(self, subject: "Subject") -> Doc:
        return self.documents([subject])[0]

    def documents(self, subjects: Iterable["Subject"]) -> list[Doc]:
        pipeline = Pipeline(self._store)
        return [self._document(each, pipeline) for each in subjects]

    def _document(self, subject: "Subject", pipeline: Pipeline) -> Doc:
        if isinstance(subject, Source):
            return _source(subject)
        if isinstance(subject, Profile | Template):
            return _object(type(subject).__name__, subject.name, subject.labels, subject.spec.data, {})
        stale = {"stale": bool(pipeline.stale_because(subject))}
        if isinstance(subject, Sweep):
            return _object("Sweep", subject.name, subject.labels, subject.spec.data, self.sweep_status(subject) | stale)
        return _object("Job", subject.job, subject.definition.labels, subject.written.data, job_status(subject) | stale)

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
    latest = metrics.latest(run)
    left = None if latest.seconds_left is None else round(latest.seconds_left)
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
        "metrics": latest.values,
        "progress": {"step": latest.step, "total": latest.total, "secondsLeft": left},
        "warnings": list(run.attempts[-1].warnings) if run.attempts else [],
        "attempts": list(map(_attempt, run.attempts)),
    }


def history_document(run: Run, changes: list[str]) -> Doc:
    last = run.attempts[-1] if run.attempts else None
    commit = (last and last.commit) or run.context.commit or None
    dirty = last.dirty if last else bool(run.context.code.changes)
    return job_status(run) | {
        "current": run.current,
        "params": run.params,
        "commit": commit,
        "dirty": dirty,
        "changes": changes,
    }


def event_document(number: int, event: Event) -> Doc:
    return {
        "id": number,
        "time": timestamp(event.time),
        "type": "Warning" if event.warning else "Normal",
        "object": f"{event.kind}/{event.name}",
        "reason": event.reason,
        "message": event.message,
        "actor": event.actor or None,
    }


def timestamp(seconds: float | None) -> str | None:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)) if seconds else None


def without_secrets(spec: Any) -> Any:
    """Return a spec with its webhook's address hidden, since that is as good as a password."""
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
    is_recorded = attempt.params is not None and bool(attempt.generation)  # runners of earlier releases kept less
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
        "params": attempt.params,
        "commit": attempt.commit or None,
        "dirty": attempt.dirty if is_recorded else None,
        "generation": attempt.generation or None,
        "peakMemory": attempt.usage.peak_memory if attempt.usage else None,
    }


def _source(source: Source) -> Doc:
    spec = {"address": source.address, "branch": source.branch, "path": source.path}
    status = {"tried": source.tried or None, "applied": source.applied or None, "error": source.error or None}
    return _object("Source", source.name, {}, spec, {**status, "time": timestamp(source.time)})
