"""What ctl says after it has changed something."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from controller.cli.common import complain, remark
from controller.client.local import LocalClient

if TYPE_CHECKING:
    from controller.apply.applier import Applied


def announce(applied: "Applied", suffix: str = "") -> None:
    if applied.changes:
        click.echo("\n".join(f"{change}{suffix}" for change in applied.changes))
    remark("note", *applied.notes)


def follow_up(client: LocalClient, names: Sequence[str], revision: int, *, will_wait: bool = False) -> int:
    """Have the change acted on, and say what came of it. Returns the exit code."""
    report = client.follow_up(names, revision)
    complain(*report.errors)
    if not will_wait:
        remark("warning", *report.warnings)
        remark("note", *report.notes)
    return int(bool(report.errors))
