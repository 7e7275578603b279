"""What ctl says after it has changed something."""

from collections.abc import Sequence

import click

from controller.apply.applier import Applied
from controller.cli.common import complain, remark
from controller.model.run import Phase
from controller.plan.reasons import never_starts
from controller.reconcile import driver
from controller.store.store import Store
from controller.views import progress
from controller.views.selection import reference

_MOST_NOTES = 5


def announce(applied: Applied, suffix: str = "") -> None:
    if applied.changes:
        click.echo("\n".join(f"{change}{suffix}" for change in applied.changes))
    remark("note", *applied.notes)


def work_in(applied: Applied, *, changed_only: bool = False) -> list[str]:
    skipped = ("pruned", "unchanged") if changed_only else ("pruned",)
    return [
        f"{each.kind}/{each.name}" for each in applied.changes if each.kind != "profile" and each.verb not in skipped
    ]


def follow_up(store: Store, names: Sequence[str], revision: int, *, will_wait: bool = False) -> int:
    """Have the change acted on, and say what came of it. Returns the exit code."""
    driver.settle(store, revision)
    works = [work for work in progress.reload(store, names).values() if work]
    rejections = list(progress.rejections(store, works))
    complain(*rejections)
    if will_wait:
        return int(bool(rejections))
    warnings = driver.staleness(store)
    troubled = (
        work
        for work in works
        if never_starts(work.reason)
        or (work.phase is Phase.PENDING and work.reason.startswith("Submit") and work.message)
    )
    remark("warning", *warnings, *_few([f"{reference(work)}: {work.message}" for work in troubled]))
    if not driver.service(store):
        needs = {reference(work): needed for work in works if (needed := progress.needs_controller(store, work))}
        remark(
            "note",
            *_few([f"{name} needs a controller to {', and to '.join(needed)}" for name, needed in needs.items()]),
        )
        if needs:
            remark("note", "no service is running; ctl wait, ctl serve or ctl service install provides one")
    return int(bool(rejections))


def _few(lines: list[str]) -> list[str]:
    if len(lines) <= _MOST_NOTES:
        return lines
    return [*lines[: _MOST_NOTES - 1], f"likewise {len(lines) - _MOST_NOTES + 1} more"]
