"""Objects as rows."""

import time
from collections.abc import Iterator, Sequence

import click

from controller.cli.common import printable
from controller.client.local import LocalClient
from controller.model.definition import Profile, Template
from controller.model.run import Event, Run
from controller.model.source import Source
from controller.model.sweep import Sweep
from controller.model.units import format_age
from controller.protocol.phases import OVER, Phase
from controller.views import metrics
from controller.views.selection import Subject, reference

_COLOURS = {"Succeeded": "green", "Running": "cyan", "Failed": "red", "Cancelled": "red", "Suspended": "yellow"}


def table(header: Sequence[str], rows: Sequence[Sequence[object]], indent: str = "") -> str:
    cells = [
        [" ".join(printable("-" if cell is None else cell).split("\n")) for cell in row] for row in (header, *rows)
    ]
    widths = [max(len(row[at]) for row in cells) for at in range(len(header))]

    def line(row: list[str]) -> str:
        padded = (coloured(cell) + " " * (width - len(cell)) for cell, width in zip(row, widths, strict=True))
        return indent + "   ".join(padded).rstrip()

    return "\n".join(map(line, cells))


def coloured(word: str) -> str:
    return click.style(word, fg=_COLOURS[word]) if word in _COLOURS else word


def overview(client: LocalClient, found: Sequence[Subject], *, wide: bool = False) -> str:
    works = [each for each in found if isinstance(each, Run | Sweep)]
    work = [_work_row(client, *each, wide) for each in zip(works, client.explainer.stale(works), strict=True)]
    templates: list[list[object]] = [
        [reference(each), ", ".join(each.spec.extends) or None] for each in found if isinstance(each, Template)
    ]
    profiles = [_profile_row(each) for each in found if isinstance(each, Profile)]
    sources = [_source_row(each) for each in found if isinstance(each, Source)]
    tables = {
        ("NAME", "PHASE", "PROGRESS", "JOB", "AGE", *(("NODES", "FOLDER") if wide else ()), "WHY"): work,
        ("NAME", "EXTENDS"): templates,
        ("NAME", "MATCH", "EXTENDS", "BACKEND"): profiles,
        ("SOURCE", "BRANCH", "PATH", "TRIED", "APPLIED", "ERROR"): sources,
    }
    return "\n\n".join(table(header, rows) for header, rows in tables.items() if rows)


def sweep_progress(client: LocalClient, sweep: Sweep) -> str:
    counts = client.progress.counts(sweep.name)
    parts = [f"{sum(counts[phase] for phase in OVER):,}/{counts.total():,} done"]
    parts += [f"{counts[phase]:,} {phase.lower()}" for phase in (Phase.RUNNING, Phase.FAILED) if counts[phase]]
    return ", ".join(parts + [f"{counts[Phase.EARLY_STOPPED]:,} stopped early"] * bool(counts[Phase.EARLY_STOPPED]))


def training_progress(run: Run) -> Iterator[str]:
    """Yield the step, the main metric and the time left, as far as they are known."""
    latest = metrics.latest(run)
    if latest.step is not None:
        yield f"step {latest.step:.12g}" + (f"/{latest.total}" if latest.total else "")
    judged = run.definition.rungs.judged_by if run.definition.rungs else ""
    if name := metrics.main_metric(run, latest.values, judged):
        yield f"{name} {value if isinstance(value := latest.values[name], str) else format(value, '.4g')}"
    if latest.seconds_left is not None:
        yield f"{format_age(latest.seconds_left)} left"


def why(work: Run | Sweep) -> str:
    reason = "" if work.reason == work.phase else work.reason
    return f"{reason}: {work.message}" if reason and work.message else reason or work.message


def event_line(event: Event) -> str:
    reason = (
        click.style(event.reason, fg="yellow")
        if event.warning and event.reason not in _COLOURS
        else coloured(event.reason)
    )
    message = f": {printable(event.message)}" if event.message else ""
    actor = f" (by {printable(event.actor)})" if event.actor else ""
    return f"{clock(event.time)} {event.kind}/{event.name} {reason}{message}{actor}"


def clock(seconds: float) -> str:
    is_today = time.localtime(seconds)[:3] == time.localtime()[:3]
    return time.strftime("%H:%M:%S" if is_today else "%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def _work_row(client: LocalClient, work: Run | Sweep, stale: str, wide: bool) -> list[object]:
    age, last = (
        format_age(time.time() - work.created),
        work.attempts[-1] if isinstance(work, Run) and work.attempts else None,
    )
    words = "; ".join(filter(None, (stale and f"Stale: {stale}", why(work), *(last.warnings if last else ()))))
    if isinstance(work, Sweep):
        return [reference(work), work.phase, sweep_progress(client, work), None, age, *[None, None] * wide, words]
    progress = last and ", ".join([f"attempt {last.number}", *training_progress(work)])
    more = [last and ",".join(last.nodes), work.folder.path] if wide else []
    return [reference(work), work.phase, progress, work.job_id, age, *more, words]


def _profile_row(profile: Profile) -> list[object]:
    match = ", ".join(f"{fact}={pattern}" for fact, pattern in profile.spec.match.data.items())
    return [reference(profile), match or None, profile.spec.extends or None, profile.spec.backend or None]


def _source_row(source: Source) -> list[object]:
    return [
        source.address,
        source.branch,
        source.path,
        source.tried[:10] or None,
        source.applied[:10] or None,
        source.error,
    ]
