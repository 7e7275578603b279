"""Objects as rows."""

import time
from collections.abc import Sequence

import click

from controller.cli.common import printable
from controller.client.local import LocalClient
from controller.model.definition import Profile
from controller.model.run import Event, Run
from controller.model.source import Source
from controller.model.sweep import Sweep
from controller.model.units import format_age
from controller.protocol.phases import OVER, Phase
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
    work = [_work_row(client, each, wide) for each in found if isinstance(each, Run | Sweep)]
    profiles = [_profile_row(each) for each in found if isinstance(each, Profile)]
    sources = [_source_row(each) for each in found if isinstance(each, Source)]
    tables = {
        ("NAME", "PHASE", "PROGRESS", "JOB", "AGE", *(("NODES", "FOLDER") if wide else ()), "WHY"): work,
        ("NAME", "MATCH", "EXTENDS", "BACKEND"): profiles,
        ("SOURCE", "BRANCH", "PATH", "TRIED", "APPLIED", "ERROR"): sources,
    }
    return "\n\n".join(table(header, rows) for header, rows in tables.items() if rows)


def sweep_progress(client: LocalClient, sweep: Sweep) -> str:
    counts = client.progress.counts(sweep.name)
    parts = [f"{sum(counts[phase] for phase in OVER):,}/{counts.total():,} done"]
    parts += [f"{counts[phase]:,} {phase.lower()}" for phase in (Phase.RUNNING, Phase.FAILED) if counts[phase]]
    return ", ".join(parts)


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
    return f"{clock(event.time)} {event.kind}/{event.name} {reason}{message}"


def clock(seconds: float) -> str:
    is_today = time.localtime(seconds)[:3] == time.localtime()[:3]
    return time.strftime("%H:%M:%S" if is_today else "%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def _work_row(client: LocalClient, work: Run | Sweep, wide: bool) -> list[object]:
    age = format_age(time.time() - work.created)
    if isinstance(work, Sweep):
        return [
            reference(work),
            work.phase,
            sweep_progress(client, work),
            None,
            age,
            *([None, None] if wide else ()),
            why(work),
        ]
    nodes = ",".join(work.attempts[-1].nodes) if work.attempts else None
    progress = f"attempt {work.last_number}" if work.attempts else None
    return [
        reference(work),
        work.phase,
        progress,
        work.job_id,
        age,
        *([nodes, work.folder.path] if wide else ()),
        why(work),
    ]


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
